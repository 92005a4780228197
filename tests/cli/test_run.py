"""`stanflow run`: its outputs, its exit codes, and what it does when things go wrong."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import stanflow as sf
from stanflow.engines.stanli import sampling

RUN = "run coin.stan Y=9 --engine stanli -o out"
FILES = {"report.html", "fit.nc", "summary.csv", "results.json"}


def contents():
    return {file.name: file.read_bytes() for file in Path("out").iterdir() if file.is_file()}


def mean_is(expected):
    pi = pd.read_csv("out/summary.csv", index_col=0).loc["pi"]
    return pi["mean"] == pytest.approx(expected, abs=4 * pi["mcse_mean"])


def fail_with(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "stanflow", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    modules = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    return done, modules & {"numpy", "pandas", "xarray", "scipy", "matplotlib", "stanli"}


def test_a_run_writes_four_files_and_repeats_itself_without_work(shell):
    first = shell(RUN)
    assert (first.code, set(contents())) == (0, FILES)
    assert mean_is(stats.beta(11, 3).mean())
    assert json.loads(contents()["results.json"], parse_constant=pytest.fail)
    assert str(Path("out/report.html")) in first.out

    before = contents()
    Path("coin.stan").touch()
    again, heavy = imported(*RUN.split())
    assert (again.returncode, again.stdout, heavy) == (0, first.out, set())
    assert contents() == before


def test_a_failed_computation_exits_3_also_when_up_to_date(shell):
    first, again = shell(RUN, "--draws", 20), shell(RUN, "--draws", 20)
    assert (first.code, again.code, again.out, set(contents())) == (3, 3, first.out, FILES)
    assert "up to date" in again.err


@pytest.mark.slow
def test_an_edit_that_keeps_the_time_and_size_is_not_up_to_date(shell):
    def edit(name, text):
        times = Path(name).stat()
        Path(name).write_text(text)
        os.utime(name, ns=(times.st_atime_ns, times.st_mtime_ns))

    run = "run coin.stan y.json --engine stanli -o out"
    Path("y.json").write_text('{"Y": 9}')
    shell(run)
    edit("prior.stan", "pi ~ beta(2, 9);\n")
    shell(run)
    assert mean_is(11 / 21)
    edit("y.json", '{"Y": 1}')
    shell(run)
    assert mean_is(3 / 21)


def test_a_saved_fit_gives_starting_values_and_is_part_of_the_key(shell, monkeypatch):
    model = sf.Model("coin.stan", {"Y": 9}, engine="stanli")
    model.fit("grid").save("start.nc")
    assert shell(RUN, "--inits", "start.nc").code == 0
    other = model.fit("grid", seed=2)
    monkeypatch.setattr(sf.Model, "fit", fail_with(sf.EngineError("would fit")))
    assert shell(RUN, "--inits", "start.nc").code == 0
    other.save("start.nc")
    assert "would fit" in shell(RUN, "--inits", "start.nc").err


def test_any_argument_is_part_of_the_key(shell, monkeypatch):
    Path("start.json").write_text('{"pi": 0.5}')
    shell(RUN, "--inits", "start.json")
    monkeypatch.setattr(sf.Model, "fit", fail_with(sf.EngineError("would fit")))
    assert shell(RUN, "--inits", "start.json").code == 0
    for more in ("--seed 2", "--thin 2", "--method slice", "--outcomes Y", "--force"):
        assert "would fit" in shell(f"{RUN} --inits start.json {more}").err
    Path("start.json").write_text('{"pi": 0.6}')
    assert shell(RUN, "--inits", "start.json").code == 1


def test_a_fit_survives_a_failed_report_and_is_not_made_again(shell, monkeypatch):
    shell(RUN)
    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr("stanflow.workflow.reporting.report", fail_with(KeyboardInterrupt()))
        stopped = shell(RUN.replace("Y=9", "Y=1"))
    assert stopped.code == 130
    assert "fit.unreported.nc" in stopped.err
    assert before.items() < contents().items()

    monkeypatch.setattr(sf.Model, "fit", fail_with(AssertionError("sampled again")))
    assert shell(RUN.replace("Y=9", "Y=1")).code == 0
    assert set(contents()) == FILES
    assert mean_is(3 / 14)
    assert sf.load("out/fit.nc").problem.data["Y"] == 1


def test_a_full_disk_leaves_the_earlier_results(shell):
    resource = pytest.importorskip("resource")
    shell(RUN)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        result = shell(RUN, "--seed", 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.code, contents()) == (1, before)
    assert "cannot save the fit" in result.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_sampler_and_leaves_nothing(shell, monkeypatch, number):
    sample, sender = sampling.sample, threading.Timer(0.5, os.kill, (os.getpid(), number))

    def signalled(*args, **kwargs):
        sender.start()
        return sample(*args, **kwargs)

    monkeypatch.setattr(sampling, "sample", signalled)
    result = shell(RUN, "--warmup", 1000, "--draws", 1_000_000)
    assert (result.code, result.out, result.err, contents()) == (128 + number, "", "", {})


@pytest.mark.parametrize("name", sorted(FILES))
def test_a_strangers_file_stops_the_run_before_sampling(shell, monkeypatch, name):
    monkeypatch.setattr(sf.Model, "fit", fail_with(AssertionError("sampled")))
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    result = shell(RUN, "--force")
    assert (result.code, contents()) == (2, {name: b"mine"})
    assert list(Path("out").iterdir()) == [Path("out", name)]
    assert name in result.err


def test_an_unwritable_folder_stops_the_run_before_sampling(shell, monkeypatch):
    monkeypatch.setattr(sf.Model, "fit", fail_with(AssertionError("sampled")))
    result = shell("run coin.stan Y=9 --engine stanli -o prior.stan/out")
    assert result.code == 2
    assert "cannot write to the folder" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gone.stan", "neither a file nor a program"),
        ("prior.stan", "prior.stan:1:1"),
        ("coin.stan Y=11", "11"),
        ("coin.stan Y=1 Y=2", "given twice"),
        ("coin.stan gone.csv", "gone.csv"),
        ("coin.stan Y = 9", "no spaces"),
        ("coin.stan Y=9 --method nutz", "nuts"),
        ("coin.stan Y=9 --chains 0", "chains"),
        ("coin.stan Y=9 --points 10", "no setting"),
        ("coin.stan Y=9 --method grid --ranges pi=0", "mu=0:10"),
        ("coin.stan Y=9 --method abc --summaries mode", "Choose from"),
        ("coin.stan Y=9 --inits gone.json", "gone.json"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(shell, arguments, words):
    result = shell(f"run {arguments} --engine stanli")
    assert (result.code, result.out) == (2, "")
    assert words in result.err
    assert not list(Path("out").glob("*/[a-z]*"))


def test_a_methods_own_options_reach_it(shell):
    assert shell(RUN, "--method", "grid", "--points", 5, "--ranges", "pi=0.1:0.9").code in (0, 3)
    drawn = set(sf.load("out/fit.nc").posterior["pi"].values.round(9).ravel())
    assert {0.7, 0.9} <= drawn <= {0.1, 0.3, 0.5, 0.7, 0.9}


def test_help_and_data_errors_load_little(shell):
    done, heavy = imported("run", "--help")
    assert (done.returncode, heavy) == (0, set())
    done, heavy = imported("run", "coin.stan", "Y=11")
    assert (done.returncode, heavy) == (2, {"numpy"})


def test_keep_chooses_the_estimates_and_is_part_of_the_key(shell):
    more = "generated quantities { real odds = pi / (1 - pi); real twice = 2 * pi; }"
    Path("coin.stan").write_text(Path("coin.stan").read_text() + more)
    for keep, names in (("--keep=odds", ["pi", "odds"]), ("--keep=", ["pi"])):
        assert shell(RUN, keep).code == 0
        rows = Path("out/summary.csv").read_text().splitlines()[1:]
        assert [row.split('"')[1] for row in rows] == names
    assert "keep names 'odd'" in shell(RUN, "--keep", "odd").err
