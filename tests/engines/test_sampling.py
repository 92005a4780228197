"""Both samplers, CmdStan's approximations, and runs made elsewhere."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats
from engine_programs import DATA, PROGRAM

from stanflow import engines
from stanflow.engines import Sampler, progress
from stanflow.engines.cmdstan.output import read_table
from stanflow.engines.toolchain import cache, installation
from stanflow.errors import DataError, EngineError, StanflowError

both = pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
SHORT = Sampler(chains=2, draws=20, warmup=50)


@both
def test_draws_are_right_exact_and_in_shape(engine, capfd):
    run = engines.sample(PROGRAM, DATA, Sampler(draws=500, warmup=300, thin=2), engine=engine)
    draws = run.draws
    assert draws["b"].shape == (4, 500, 1)
    for values, mean, sd in ((draws["mu"] - 1e9, 0, 0.01), (draws["b"][..., 0], 3, 2)):
        assert values.mean() == pytest.approx(mean, abs=4 * array_stats.mcse(values))
        assert values.std() == pytest.approx(sd, abs=4 * array_stats.mcse(values, method="sd"))
    assert np.abs(draws["w"].sum(axis=-1) - 1).max() < 1e-14
    assert draws["m"][3, 7, 1, 0, 2] == 213
    np.testing.assert_array_equal(draws["unset"][0, 0], [1, np.nan, np.nan])
    assert draws["turned"][0, 0].tolist() == [3, 1, 2]
    assert len(set(draws["b"][:, 0, 0])) == 4
    assert run.stats["diverging"].dtype == bool
    assert json.loads(json.dumps(run.info))["settings"]["thin"] == 2
    assert capfd.readouterr().out == ""


@both
def test_a_seed_fixes_the_draws_and_an_empty_variable_breaks_nothing(engine):
    first, again = (engines.sample(PROGRAM, DATA | {"K": 0}, SHORT, engine=engine) for _ in "12")
    assert "b" not in first.draws
    np.testing.assert_array_equal(first.draws["w"], again.draws["w"])


@both
def test_partial_inits_and_a_fixed_step_size_are_obeyed(engine):
    inits = [{"b": [50.0]}, {"b": [-50.0]}]
    sampler = Sampler(chains=2, draws=1, warmup=0, inits=inits, step_size=1e-7, max_treedepth=1)
    run = engines.sample(PROGRAM, DATA, sampler, engine=engine)
    assert run.draws["b"].ravel() == pytest.approx([50, -50], abs=1e-3)


@both
def test_failures_give_stans_own_reason(engine):
    with pytest.raises(DataError, match="fault is -1"):
        engines.sample(PROGRAM, DATA | {"fault": -1}, SHORT, engine=engine)
    with pytest.raises(EngineError, match="Scale parameter is -1"):
        engines.sample(PROGRAM, DATA | {"fault": 1}, SHORT, engine=engine)


def test_a_chain_that_stops_with_status_zero_is_a_failure():
    with pytest.raises(EngineError, match=r"index 2 out of range.*line 16"):
        engines.sample(PROGRAM, DATA | {"fault": 2}, SHORT)
    with pytest.raises(EngineError, match="moved"):
        engines.sample(PROGRAM, DATA | {"fault": 3}, Sampler(inits=0))


@both
def test_failed_generated_quantities_are_counted_and_spare_the_parameters(engine):
    run = engines.sample(PROGRAM, DATA | {"fault": 4}, SHORT, engine=engine)
    above = run.draws["b"][..., 0] > 3
    (count,) = (n for why, n in run.info["rejections"].items() if "above the mean" in why)
    assert count == above.sum() > 0
    np.testing.assert_array_equal(np.isnan(run.draws["turned"][..., 0]), above)


def test_a_program_without_parameters():
    code = """
    generated quantities {
      real z = normal_rng(0, 1);
    }
    """
    run = engines.sample(code, {}, SHORT, engine="stanli")
    assert (len(set(run.draws["z"].ravel())), run.stats) == (40, {})


@both
def test_progress_is_shown_to_a_watcher(engine, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert progress.watched()
    engines.sample(PROGRAM, DATA, SHORT, engine=engine)
    shown = capsys.readouterr()
    assert ("Chain 2" in shown.err, "100%" in shown.err, shown.out) == (True, True, "")


def test_progress_in_a_notebook_needs_no_widgets():
    import nbclient
    import nbformat

    cell = nbformat.v4.new_code_cell(
        "from stanflow.engines.progress import bars\n"
        "bar = bars(['a < b']); bar.__enter__()(0, 1, 'sampling')"
    )
    (output,) = nbclient.execute(nbformat.v4.new_notebook(cells=[cell])).cells[0].outputs
    assert "</progress> a &lt; b 100% sampling" in output["data"]["text/html"]


@pytest.mark.parametrize(
    "bad", [{"chains": 0}, {"draws": 1.5}, {"adapt_delta": 1}, {"metric": "x"}, {"inits": [{}]}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(StanflowError, match=next(iter(bad))):
        Sampler(**bad)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("pathfinder", {"num_paths": 1, "psis_resample": False}),
        ("meanfield", {"adapt_engaged": False, "eta": 0.1, "iter": 5000, "tol_rel_obj": 1e-6}),
    ],
)
def test_approximations_give_draws_with_their_densities(algorithm, options):
    run = engines.approximate(PROGRAM, DATA, algorithm, draws=400, inits={"b": [0]}, **options)
    assert run.draws["b"].shape == (1, 400, 1)
    model = engines.Evaluator(PROGRAM, DATA, fallback=False)
    lp = model.log_densities(model.unconstrain({k: v[0] for k, v in run.draws.items()}))
    assert np.ptp(lp - run.stats["lp"][0]) < 1e-3
    assert np.isfinite(run.stats["lp_approx"]).all()


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A run by cmdstanpy, with its warm-up and diagnostic files saved too."""
    import cmdstanpy

    folder = tmp_path_factory.mktemp("elsewhere")
    executable = cache.build(PROGRAM)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CMDSTAN", str(installation.require().cmdstan))
        settings = {"iter_warmup": 31, "iter_sampling": 21, "thin": 2, "save_warmup": True}
        fit = cmdstanpy.CmdStanModel(exe_file=executable).sample(
            DATA,
            chains=2,
            output_dir=folder,
            save_diagnostics=True,
            show_progress=False,
            **settings,
        )
    return fit, folder


def test_a_run_is_read_from_its_fit_or_its_folder(elsewhere):
    fit, _ = elsewhere
    for source in elsewhere:
        run = engines.read_run(source)
        np.testing.assert_array_equal(run.draws["w"].reshape(22, 5), fit.stan_variable("w"))
        assert run.info["sig_figs"] == 8


def test_booleans_in_the_header_may_be_words_or_digits(elsewhere, tmp_path):
    source = Path(elsewhere[0].csv_files[0])
    text = source.read_text()
    assert "save_warmup = true" in text
    (tmp_path / "old.csv").write_text(text.replace("save_warmup = true", "save_warmup = 1"))
    old, new = engines.read_run(tmp_path), engines.read_run(source)
    np.testing.assert_array_equal(old.draws["b"], new.draws["b"])


def test_a_file_cut_in_mid_row_is_not_a_fit(elsewhere, tmp_path):
    text = Path(elsewhere[0].csv_files[0]).read_text()
    (tmp_path / "cut.csv").write_text(text[: text.rindex(",")] + ",1")
    with pytest.raises(DataError, match=r"cut\.csv is incomplete"):
        engines.read_run(tmp_path)


def test_two_runs_in_one_folder_are_not_mixed(elsewhere, tmp_path):
    with pytest.raises(DataError, match="no CSV file"):
        engines.read_run(tmp_path)
    for k, file in enumerate(elsewhere[0].csv_files * 2):
        shutil.copy(file, tmp_path / f"{k}.csv")
    with pytest.raises(DataError, match="several runs"):
        engines.read_run(tmp_path)


def test_a_table_is_read_exactly_and_a_damaged_one_is_refused(tmp_path):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(300, 400)) * 10.0 ** rng.integers(-300, 300, (300, 400))
    values[0, :3] = np.nan, np.inf, -np.inf
    path = tmp_path / "draws.csv"
    header = ",".join(f"x.{k}" for k in range(400))
    np.savetxt(path, values, "%.17g", ", ", "\r\n", header, comments="")
    np.testing.assert_array_equal(read_table(path).rows, values)
    for body in ("1,2,3\n4\n", "1,two\n", "1,\n"):
        path.write_text(f"a,b\n{body}")
        with pytest.raises(DataError, match=r"draws\.csv is damaged"):
            read_table(path)
