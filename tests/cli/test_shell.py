"""The command as a newcomer types it, with the default engine and real signals."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cmdstanpy
import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from nbclient import NotebookClient

import stanflow as sf
from stanflow.engines.toolchain.cache import build

COIN = """data {
  int<lower=0, upper=10> Y;
}
parameters {
  real<lower=0, upper=1> pi;
}
model {
  pi ~ beta(2, 2);
  Y ~ binomial(10, pi);
}
"""
CONSTRAINED = """
data { int N; array[N] int<lower=1, upper=40> k; array[N] vector[3] y; }
parameters { simplex[40] w; cholesky_factor_corr[3] L; }
model {
  w ~ dirichlet(rep_vector(0.5, 40));
  L ~ lkj_corr_cholesky(2);
  k ~ categorical(w);
  y ~ multi_normal_cholesky(rep_vector(0, 3), L);
}
"""
GROUPS = """
data { int N; int J; array[N] int<lower=1, upper=J> g; vector[N] y; }
parameters { vector[J] a; }
model {
  #include parts/prior.stan
  y ~ normal(a[g], 100); // σ is the scale
}
"""
STANFLOW = [sys.executable, "-m", "stanflow"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("coin.stan").write_text(COIN)


def shell(line):
    return subprocess.run([*STANFLOW, *line.split()], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "advi", "pathfinder"])
def test_a_number_is_all_the_data(method):
    done = shell(f"run coin.stan Y=9 --method {method}")
    assert done.returncode in ((0,) if method == "nuts" else (0, 3)), done.stderr
    row = pd.read_csv("out/coin/summary.csv", index_col=0).loc["pi"]
    allowed = 5 * row["mcse_mean"] if method == "nuts" else 0.5 * row["sd"]
    assert row["mean"] == pytest.approx(11 / 14, abs=allowed)


@pytest.mark.slow
def test_a_right_model_is_calibrated_with_exit_0():
    done = shell("calibrate coin.stan Y=9 --engine stanli --simulations 50")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_ends_cmdstans_chains_and_leaves_no_file(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    line = "run coin.stan Y=9 --warmup 1000000000"
    with psutil.Popen(
        [*STANFLOW, *line.split()],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        while command.poll() is None and not list(scratch.rglob("*_1.csv")):
            time.sleep(0.05)
        family = command.children(recursive=True)
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        assert (command.stderr.read(), command.wait()) == ("", 130)
    assert not psutil.wait_procs(family, timeout=30)[1]
    assert not list(scratch.iterdir())
    assert not list(Path().glob("out/coin/[!.]*"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_cmdstanpys_own_rounded_output_is_adopted_whole(monkeypatch):
    Path("m.stan").write_text(CONSTRAINED)
    rng = np.random.default_rng(1)
    data = {"N": 60, "k": rng.integers(1, 41, 60), "y": rng.normal(size=(60, 3))}
    cmdstanpy.write_stan_json("d.json", data)
    executable, toolchain = build(CONSTRAINED)
    monkeypatch.setenv("CMDSTAN", str(toolchain.cmdstan))
    theirs = cmdstanpy.CmdStanModel(exe_file=executable).sample(
        "d.json", seed=1, output_dir="made", show_progress=False
    )
    fit = sf.Model("m.stan", "d.json").adopt(theirs)
    w = theirs.stan_variable("w")
    assert np.abs(w.sum(axis=1) - 1).max() > 1e-9
    np.testing.assert_allclose(
        fit.log_likelihood()["k"].values.reshape(4000, 60), np.log(w[:, data["k"] - 1]), atol=1e-6
    )
    done = shell("report m.stan d.json --from made")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"elpd_loo is {fit.loo().elpd:.1f}" in done.stdout
    ours = pd.read_csv("out/m/summary.csv", index_col=0)
    assert ours.loc["L[3,2]", "mean"] == pytest.approx(theirs.stan_variable("L")[:, 2, 1].mean())


@pytest.mark.slow
def test_a_disk_that_is_really_full_leaves_the_earlier_results():
    Path("disk").mkdir()
    mount = "mount -t tmpfs -o size=2m tmpfs disk"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("cannot mount a small file system")
    run = f"{shlex.join(STANFLOW)} run coin.stan --engine stanli -o disk/out"
    script = (
        f"{mount} && {run} Y=9 && cp -r disk/out before && ! cat /dev/zero > disk/filler && "
        f"{{ {run} Y=2; code=$?; diff -r -x .stanflow before disk/out && exit $((10 + code)); }}"
    )
    done = subprocess.run([*private, script], capture_output=True, text=True)
    assert done.returncode == 11, done.stderr
    assert "cannot save the fit" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_a_notebook_sees_each_chain_advance(engine, tmp_path):
    cell = (
        f"import stanflow as sf\nfit = sf.Model('coin.stan', {{'Y': 9}}, engine={engine!r}).fit()"
    )
    notebook, seen = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)]), []

    class Watcher(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            seen.append(msg["content"].get("data", {}).get("text/html", ""))
            return super().process_message(msg, cell, cell_index)

    Watcher(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert all(f"Chain {chain} 100%" in "".join(seen) for chain in range(1, 5))
    assert not any(output.get("text") for output in notebook.cells[0].outputs)


@pytest.mark.slow
def test_odd_paths_labels_and_an_edited_include_in_the_c_locale(monkeypatch):
    home = Path("field notes/größe")
    (home / "parts").mkdir(parents=True)
    program, prior = home / "2nd+try(b).stan", home / "parts/prior.stan"
    program.write_text(GROUPS, encoding="utf-8")
    labels = ["=1+1", "<b>$x$</b>", "東京"]
    pd.DataFrame({"g": labels * 2, "y": range(6)}).to_csv("t.csv", index=False)
    monkeypatch.setenv("LC_ALL", "C")
    for centre in (0, 40):
        prior.write_text(f"a ~ normal({centre}, 1);\n")
        os.utime(prior, (0, 0))
        done = subprocess.run([*STANFLOW, "run", program, "t.csv", "-o", "o"], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        table = pd.read_csv("o/summary.csv", index_col=0)
        assert set(table.index) == {f"a[{label}]" for label in labels}
        assert ((table["mean"] - centre).abs() < 5 * table["mcse_mean"] + 0.01).all()
    assert all(label.encode() in done.stdout for label in labels)
    assert "<b>$x$" not in Path("o/report.html").read_text(encoding="utf-8")
    files = [path for path in Path("o").rglob("*") if path.is_file()]
    assert not any(path.read_bytes().startswith(b"\x80") for path in files)  # as a pickle does


@pytest.mark.slow
def test_fits_of_one_program_at_one_time_keep_their_own_draws():
    def summary(successes):
        return sf.Model("coin.stan", {"Y": successes}).fit().summary().loc["pi"]

    with ThreadPoolExecutor(4) as pool:
        rows = dict(zip(range(0, 10, 3), pool.map(summary, range(0, 10, 3)), strict=True))
    for successes, row in rows.items():
        assert row["mean"] == pytest.approx((2 + successes) / 14, abs=5 * row["mcse_mean"])
