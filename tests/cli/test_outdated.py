"""No result of another fit passes for current, and no command takes an older fit in silence."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import stanflow as sf

PROGRAM = """
data { int N; vector[N] x; vector[N] y; }
parameters { real b; }
model { b ~ normal(0, 100); y ~ normal(b * x, 0.1); }
"""
FILES = {"report.html", "fit.nc", "summary.csv", "results.json"}


def model(slope):
    return f"line.stan x=1,2,3,4 y={slope},{2 * slope},{3 * slope},{4 * slope} --engine stanli"


def names(folder="out"):
    return {file.name for file in Path(folder).iterdir() if file.is_file()}


def predicted(file="out/predictions.csv"):
    """The slope, to the nearest whole number; its posterior sd is 0.02."""
    return round(pd.read_csv(file)["expected_mean"].item())


@pytest.fixture
def shell(shell):
    """`out` holds a fit with a slope of 1, and its predictions."""
    Path("line.stan").write_text(PROGRAM)
    assert shell(f"run {model(1)} -o out").code == shell("predict out x=1").code == 0
    return shell


@pytest.fixture
def interrupted(shell, monkeypatch):
    """A fit with a slope of 2 waits in `out`."""

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("stanflow.workflow.reporting.report", interrupt)
        assert shell(f"run {model(2)} -o out").code == 130


@pytest.mark.slow
def test_a_new_fit_sets_aside_all_that_followed_from_the_old_one(shell):
    shell("predict out x=1 -o out/named.csv")
    shell("predict out x=1 -o elsewhere.csv")
    shell("compare a=out b=out/fit.nc -o out")
    Path("out/notes.txt").write_text("mine")
    Path("out/comparison.csv").write_text("edited")
    before = {name: Path("out", name).read_bytes() for name in names() - FILES - {"notes.txt"}}
    assert len(before) == 5

    result = shell(f"run {model(2)} -o out")
    aside = {name.replace(".", ".outdated-1."): content for name, content in before.items()}
    assert names() == {*FILES, "notes.txt", *aside}
    assert {name: Path("out", name).read_bytes() for name in aside} == aside
    assert all(name in result.err for name in aside)
    assert predicted("elsewhere.csv") == 1

    shell("predict out x=1")
    shell(f"run {model(3)} -o out")
    assert [predicted(f"out/predictions.outdated-{n}.csv") for n in (1, 2)] == [1, 2]


@pytest.mark.slow
def test_predictions_stay_for_as_long_as_their_fit_does(shell):
    shutil.copy("out/fit.nc", "copy.nc")
    for line in (f"run {model(1)} -o out", "report out", "report copy.nc -o out"):
        assert shell(line).code == 0
        assert names() == {*FILES, "predictions.csv"}


@pytest.mark.slow
def test_a_report_on_another_fit_sets_them_aside(shell):
    shell(f"run {model(2)} -o other")
    shell("report other -o out")
    assert names() == {*FILES, "predictions.outdated-1.csv"}


@pytest.mark.slow
def test_a_ledger_that_lists_no_sources_does_not_keep_them_current(shell):
    ledger = Path("out/.stanflow/ledger.json")
    recorded = json.loads(ledger.read_text())
    del recorded["sources"]
    ledger.write_text(json.dumps(recorded))
    shell(f"run {model(2)} -o out")
    assert names() == {*FILES, "predictions.outdated-1.csv"}


@pytest.mark.slow
def test_a_prior_check_stays_beside_fits_of_its_own_program_and_data_only(shell):
    shell(f"prior {model(2)} -o out")
    shell("predict out x=1")
    shell(f"run {model(2)} -o out")
    shell(f"run {model(2)} -o other --seed 2")
    shell("report other -o out")
    assert {"prior.html", "prior.json"} < names()
    shell(f"run {model(3)} -o out")
    assert {n for n in names() if "prior" in n} == {
        "prior.outdated-1.html",
        "prior.outdated-1.json",
    }


@pytest.mark.slow
def test_a_fit_saved_from_python_outdates_the_report_at_the_next_command(shell):
    data = {"x": [1, 2, 3], "y": [5, 10, 15]}
    sf.Model("line.stan", data, engine="stanli").fit().save("out/fit.nc")
    assert shell("predict out x=1").code == 0
    assert predicted() == 5
    assert names() & FILES == {"fit.nc"}
    assert shell("report out").code == 0
    assert {*FILES, "predictions.csv", "report.outdated-1.html"} < names()


@pytest.mark.slow
def test_predictions_do_not_pass_for_those_of_another_fit(shell):
    shell(f"run {model(2)} -o other")
    result = shell("predict other x=1 -o out")
    assert (result.code, predicted()) == (2, 1)
    assert "another fit" in result.err
    assert shell("predict other x=1 -o out/other.csv").code == 0
    shell("predict out x=1")
    assert predicted("out/other.csv") == 2


@pytest.mark.slow
@pytest.mark.usefixtures("interrupted")
def test_a_folder_with_a_waiting_fit_is_refused_until_its_report_is_made(shell, monkeypatch):
    for line in ("predict out x=1", "compare out a=out/fit.nc", "compare a=out b=out"):
        result = shell(line)
        assert result.code == 2
        assert "`stanflow report out`" in result.err
    assert shell("report out").code == 0
    assert names() == {*FILES, "predictions.outdated-1.csv"}
    assert shell("predict out x=1").code == 0
    assert predicted() == 2
    assert "up to date" in shell(f"run {model(2)} -o out").err


@pytest.mark.slow
@pytest.mark.usefixtures("interrupted")
def test_either_fit_may_be_named_by_its_file(shell):
    for line in ("predict out/fit.nc x=1 -o old.csv", "report out/fit.nc"):
        assert "a newer fit waits" in shell(line).err
    shell("predict out/fit.unreported.nc x=1 -o new.csv")
    assert (predicted("old.csv"), predicted("new.csv")) == (1, 2)
    assert shell("report out/fit.unreported.nc").code == 0
    assert sf.load("out/fit.nc").problem.data["y"][0] == 2


@pytest.mark.slow
@pytest.mark.usefixtures("interrupted")
def test_going_back_to_the_first_request_sets_the_waiting_fit_aside(shell):
    assert shell(f"run {model(1)} -o out").code == 0
    assert names() == {*FILES, "predictions.csv", "fit.unreported.outdated-1.nc"}
    assert shell("predict out x=1").code == 0
    assert predicted() == 1
