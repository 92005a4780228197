"""Each command besides `run`, from the arguments to the numbers in its files."""

import json
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stanli
from scipy import stats

import stanflow as sf
from stanflow import library
from stanflow.engines.toolchain.cache import build

LINE = """
data { int N; vector[N] x; vector[N] y; }
parameters { real b; }
model { b ~ normal(0, %s); y ~ normal(b * x, 1); }
"""
TABLE = pd.DataFrame({"x": [-2, -1, 0, 1, 2] * 2, "y": [-4, -3, 1, 2, 4, -5, -1, 0, 2, 3]})


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits")
    for name, sd, draws in (("wide", 10, 1000), ("tight", 0.1, 1000), ("short", 10, 30)):
        model = sf.Model.from_code(LINE % sd, TABLE, engine="stanli")
        model.fit(draws=draws).save(folder / f"{name}.nc")
    return folder


@pytest.fixture
def shell(shell, fits):
    shutil.copytree(fits, ".", dirs_exist_ok=True)
    return shell


def test_explain_prints_words_or_json_and_emits_valid_programs(shell):
    assert "beta(2, 2)" in shell("explain coin.stan Y=9").out
    result = shell("explain coin.stan Y=9 --json --emit derived")
    assert result.code == 0
    assert "Y" in json.dumps(json.loads(result.out)["outcomes"])
    programs = list(Path("derived").glob("*.stan"))
    assert programs
    assert all(stanli.stan_to_mir(program.read_text()) for program in programs)


def test_prior_flags_a_prior_that_the_data_contradict(shell):
    Path("prior.stan").write_text("pi ~ beta(1, 200);")
    assert shell("prior coin.stan Y=9 --engine stanli").code == 0
    written = json.loads(Path("out/coin/prior.json").read_text())
    assert written["verdicts"]["priors"]["verdict"] == "warning"
    assert Path("out/coin/prior.html").exists()


def test_predict_matches_the_exact_predictive_distribution(shell):
    precision = 1 / 10**2 + (TABLE.x**2).sum()
    mean, sd = 3 * (TABLE.x @ TABLE.y) / precision, 3 / math.sqrt(precision)
    Path("new.csv").write_text("day;x\na;0,0\nb;3,0\n")
    assert shell("predict wide.nc new.csv --decimal , --ci-prob 0.8 -o p.csv").code == 0
    row = pd.read_csv("p.csv").iloc[1]
    for prefix, spread in (("", math.hypot(sd, 1)), ("expected_", sd)):
        error = spread / math.sqrt(1000)
        assert row[f"{prefix}mean"] == pytest.approx(mean, abs=4 * error)
        assert row[f"{prefix}upper"] == pytest.approx(
            stats.norm(mean, spread).ppf(0.9), abs=4 * 1.71 * error
        )


def test_what_follows_from_a_failed_computation_exits_3(shell):
    result = shell("predict short.nc x=3")
    assert result.code == 3
    assert "failed its checks" in result.err
    assert len(pd.read_csv("out/short/predictions.csv")) == 1
    assert shell("compare wide.nc short.nc").code == 3


def test_compare_ranks_by_name(shell):
    assert shell("compare tight.nc better=wide.nc -o c").code == 0
    assert list(pd.read_csv("c/comparison.csv").model) == ["better", "tight"]


def test_compare_gives_the_exact_evidence(shell):
    result = shell("compare tight.nc wide.nc --bayes-factor -o c")
    assert "favour wide over tight" in result.out
    table = pd.read_csv("c/evidence.csv", index_col=0)
    for name, sd in (("wide", 10), ("tight", 0.1)):
        x = TABLE[["x"]].to_numpy()
        exact = stats.multivariate_normal(cov=sd**2 * x @ x.T + np.eye(10)).logpdf(TABLE.y)
        found = table.loc[name]
        assert found.log_evidence == pytest.approx(exact, abs=4 * found.log_evidence_mcse + 1e-6)


def test_report_needs_only_the_saved_fit(shell):
    assert shell("report wide.nc -o r").code == 0
    fit, summary = Path("r/fit.nc").read_bytes(), pd.read_csv("r/summary.csv", index_col=0)
    assert summary.loc["b", "mean"] == pytest.approx(sf.load("wide.nc").posterior.b.mean().item())
    Path("r/report.html").unlink()
    assert shell("report r").code == 0
    assert Path("r/report.html").exists()
    assert Path("r/fit.nc").read_bytes() == fit


@pytest.mark.slow
def test_calibrate_exits_3_for_a_sampler_that_hardly_moves(shell, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would cost more than the fits
    stuck = "--method metropolis --step-size 1e-6 --warmup 0 --draws 200"
    result = shell(f"calibrate coin.stan Y=9 --engine stanli --simulations 20 {stuck} -o c")
    assert result.code == 3
    assert "20 simulations, fitted by metropolis" in result.out
    assert json.loads(Path("c/calibration.json").read_text())["ok"] is False
    assert Path("c/calibration.html").exists()


def test_methods_are_put_side_by_side(shell):
    assert shell("methods coin.stan Y=9 --engine stanli --method grid,laplace -o m").code == 0
    assert list(pd.read_csv("m/methods.csv").iloc[:, 0]) == ["grid", "laplace"]


def test_models_lists_the_library_and_copies_without_overwriting(shell):
    assert [line.split()[0] for line in shell("models").out.splitlines()] == library.names()
    assert shell("models normal -o mine.stan").code == 0
    assert Path("mine.stan").read_text() == library.path("normal").read_text()
    before = Path("coin.stan").read_text()
    assert shell("models normal -o coin.stan").code == 2
    assert Path("coin.stan").read_text() == before


def test_doctor_exits_1_for_a_missing_cmdstan(shell, monkeypatch, tmp_path):
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "gone"))
    result = shell("doctor")
    assert result.code == 1
    assert "gone" in result.out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report", "Missing argument"),
        ("compare wide.nc", "two or more"),
        ("compare wide.nc wide.nc", "two fits are called 'wide'"),
        ("compare wide.nc tight.nc --refit --kfold 5", "choose one"),
        ("predict coin.stan x=1", "not a fit"),
        ("predict wide.nc z=1", "x"),
        ("predict wide.nc x=1 --ci-prob 95", "between 0 and 1"),
        ("report coin.stan Y=9", "--from"),
        ("report coin.stan Y=9 --from gone", "gone"),
        ("models norml", "normal"),
    ],
)
def test_bad_arguments_exit_2(shell, line, words):
    result = shell(line)
    assert result.code == 2
    assert words in result.err


def test_course_runs_one_example_and_refuses_an_unknown_one(shell):
    assert "hemophilia" in shell("course --list").out
    assert shell("course hemophilia --engine stanli").code == 0
    assert "hemophilia" in Path("out/course/index.html").read_text(encoding="utf-8")
    assert shell("course haemophilia").code == 2


@pytest.mark.slow
def test_report_adopts_a_cmdstan_run_of_the_same_data_only(shell):
    executable, _ = build(sf.Model("coin.stan", {"Y": 9}).code)
    Path("made").mkdir()
    Path("y.json").write_text('{"Y": 9}')
    arguments = "sample num_chains=4 random seed=1 data file=y.json output file=made/coin.csv"
    subprocess.run([executable, *arguments.split()], check=True, capture_output=True)
    assert shell("report coin.stan Y=2 --from made").code == 2
    assert shell("report coin.stan y.json --from made").code == 0
    theirs = pd.concat(pd.read_csv(file, comment="#") for file in Path("made").glob("*.csv"))
    ours = pd.read_csv("out/coin/summary.csv", index_col=0)
    assert ours.loc["pi", "mean"] == pytest.approx(theirs["pi"].mean())
