"""The versions that a folder keeps, and `stanflow history`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import browsing
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanflow as sf
from stanflow.cli import main
from stanflow.cli.output.folder import Folder
from stanflow.cli.output.kept import keep
from stanflow.files import checksum
from stanflow.storage.versions import FIT, RESULTS, Limits, Store

MEAN = """data { int N; vector[N] y; }
parameters { real mu; }
model {
  mu ~ normal(0, %s); // <b>&
  y ~ normal(mu, 1);
}
"""
Y = np.random.default_rng(3).normal(1, 1, 30)
RUN = "run mean.stan y.csv --engine stanli -o out"


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """A wide prior; a fit that fails; a tight prior; and then a changed observation."""
    folder = tmp_path_factory.mktemp("versions")
    runs = [(10, Y, ""), (10, Y, "--draws 10"), (0.1, Y, ""), (0.1, [5, *Y[1:]], "")]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for scale, y, more in runs:
            Path("mean.stan").write_text(MEAN % scale)
            pd.DataFrame({"y": y}).to_csv("y.csv", index=False)
            with pytest.raises(SystemExit):
                main(f"{RUN} {more}".split())
    return folder


@pytest.fixture
def shell(shell, versions, capsys):
    shutil.copytree(versions, Path.cwd(), dirs_exist_ok=True)
    capsys.readouterr()
    return shell


def exact_loo(scale):
    variance = 1 / (len(Y) - 1 + scale**-2)
    return stats.norm(variance * (Y.sum() - Y), np.sqrt(1 + variance)).logpdf(Y)


def links(page):
    found = re.findall(r'href="([^"#]*report\.html)"', Path(page).read_text(encoding="utf-8"))
    return {(Path(page).parent / unquote(link)).resolve() for link in found}


@pytest.mark.slow
def test_the_history_shows_each_change_and_what_it_did(shell):
    text = shell("history out -o pages").out
    first, failed, tight, changed = (" ".join(p.split()) for p in re.split(r"out@\d,", text)[1:])
    assert "no earlier version is kept" in first
    assert "draws (from 1000 to 10)" in failed
    assert "Not compared, because its computation failed" in failed
    assert "4 - mu ~ normal(0, 10); // <b>& 4 + mu ~ normal(0, 0.1);" in tight
    assert "Computation pass" in tight and "Priors warning" in tight
    assert "the data (`y`)" in changed
    assert "Not compared: cannot compare 'version 3' with 'version 4'" in changed

    mean = float(re.search(r"97.5% mu (\S+)", tight)[1])
    assert mean == pytest.approx(Y.sum() / 130, abs=4 * (130 * 1000) ** -0.5)
    gaps = exact_loo(0.1) - exact_loo(10)
    gap, se = map(float, re.search(r"is (\S+) \(SE (\S+)\) against version 1\.", tight).groups())
    # The score moves with mu by the sum of the residuals, and mu has about 1,000 effective draws.
    error = 4 * (Y - mean).sum() * (130 * 1000) ** -0.5 + 0.05
    assert gap == pytest.approx(gaps.sum(), abs=error)
    assert se == pytest.approx(np.sqrt(len(Y)) * gaps.std(ddof=1), abs=error)

    page = Path("pages/history.html").read_text(encoding="utf-8")
    assert f"{gap:+.1f} (SE {se:.1f}) against version 1" in page
    assert "<b>&" not in page and "data-live" not in page
    assert links("pages/history.html") == {
        (version.path / "report.html").resolve() for version in Store(Path("out")).versions()
    }


@pytest.mark.slow
def test_the_page_fits_a_phone_prints_whole_and_leads_to_the_reports(shell):
    shell("history out")
    with browsing.chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.goto(Path("out/history.html").resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert browsing.lost_in_print(page, "p, pre:not(.diff), del, ins, tbody tr") == []
        page.get_by_role("link", name="@1").click()
        assert "normal(0, 10)" in page.locator("#priors").inner_text()


def test_a_damaged_version_is_named_and_passed_over(shell):
    Path("out/.stanflow/history/1/fit.nc").write_bytes(b"mine")
    text = " ".join(shell("history out").out.split())
    assert "This version cannot be read" in text
    assert "no earlier version has a score" in text


def test_a_version_can_be_named_wherever_a_fit_can(shell):
    assert "normal(0, 10)" in sf.load("out@1").problem.source.text
    assert sf.compare({"a": sf.load("out@1"), "b": sf.load(Path("out@3"))}).table.index[0] == "a"
    assert sf.load("out").posterior.equals(sf.load("out@4").posterior)
    Path("new.csv").write_text("y\n0.5\n1.5\n")
    for line, file in [("score out@1 new.csv", "score.csv"), ("report out@1", "report.html")]:
        assert shell(line).code == 0
        assert Path("out/version-1", file).is_file()
    assert checksum(Path("out/version-1/fit.nc")) == Store(Path("out")).versions()[0].checksums[FIT]
    result = shell("predict out@9 new.csv")
    assert result.code == 2
    assert "out keeps no version 9. Its oldest is 1 and its newest is 4." in result.err


@pytest.mark.slow
def test_a_comparison_links_to_the_reports_of_its_fits_only(shell):
    shell("report out@3 -o tight")
    shutil.copy("out/.stanflow/history/1/fit.nc", "tight/other.nc")
    assert shell("compare out@1 tight other=tight/other.nc -o", "a b/c.html").code == 0
    reports = "out/.stanflow/history/1/report.html", "tight/report.html"
    assert links("a b/c.html") == {Path(report).resolve() for report in reports}
    page = Path("a b/c.html").read_text(encoding="utf-8")
    assert "The report on out@1" in page and "The report on other" not in page


def test_lower_limits_remove_the_oldest_and_say_so_and_leave_the_users_files(shell):
    first, second = (version.path for version in Store(Path("out")).versions()[:2])
    (first / "notes.txt").write_text("mine")
    (first / "summary.csv").write_text("edited")
    said = shell("history out --max-versions 2").err
    assert re.findall(r"Removed out@(\d)", said) == ["1", "2"]
    assert "notes.txt and summary.csv" in said
    assert {file.read_text() for file in first.iterdir()} == {"mine", "edited"}
    assert not second.exists()

    result = shell(f"{RUN} --seed 2")
    assert "Kept as: out@5" in result.out and "Removed out@3" in result.err
    assert "Kept as: out@5" in shell(f"{RUN} --seed 2").out
    assert [version.number for version in Store(Path("out")).versions()] == [4, 5]


def test_results_that_were_not_kept_are_kept_before_they_are_replaced(shell):
    shutil.rmtree("out/.stanflow/history")
    before = checksum(Path("out", FIT))
    shell(f"{RUN} --seed 2")
    kept = [version.checksums[FIT] for version in Store(Path("out")).versions()]
    assert kept == [before, checksum(Path("out", FIT))]


def test_a_folder_without_runs_has_no_history(shell):
    result = shell("history elsewhere")
    assert (result.code, Path("elsewhere").exists()) == (2, False)
    assert "not an output folder" in result.err


def test_the_versions_stay_within_their_size(tmp_path, capsys):
    folder, store, names = Folder(tmp_path), Store(tmp_path), (FIT, RESULTS)
    for k, size in enumerate([200_000, 200_000, 200_000, 600_000]):
        with folder.claim(names):
            store.set_limits(Limits(megabytes=1))
            folder.publish({name: folder.draft(name, str(k) * size) for name in names})
            keep(folder, names)
    assert [version.number for version in store.versions()] == [2, 3]
    assert sum(file.stat().st_size for file in store.path.rglob("*.*")) < 10**6
    said = capsys.readouterr().err
    assert "@1 (0.4 MB" in said and "takes 1.2 MB, so it is not kept" in said


# Publishes and keeps a fourth run, which removes the oldest version, in one copy of a folder after
# another. The process for copy n is killed at its nth call on the file system.
KILLS = """
import os, shutil, signal, sys
from itertools import count
from pathlib import Path
from stanflow.cli.output.fit_folder import FILES
from stanflow.cli.output.folder import Folder
from stanflow.cli.output.kept import keep
from stanflow.storage.versions import Limits, Store

def run(path, text):
    folder = Folder(Path(path))
    with folder.claim(FILES):
        Store(folder.path).set_limits(Limits(versions=2))
        folder.publish({name: folder.draft(name, text) for name in FILES})
        keep(folder, FILES)

def kill_at(n, calls=count()):
    changes = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir")
    def hook(event, arguments):
        if event in changes and next(calls) == n:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

for text in "123":
    run("start", text)
for n in count():
    shutil.copytree("start", f"killed/{n}")
    if not os.fork():
        kill_at(n)
        run(f"killed/{n}", "4")
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
    shutil.copytree(f"killed/{n}", f"resumed/{n}")
    run(f"resumed/{n}", "5")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs a fork for each kill")
def test_a_kill_at_any_step_leaves_every_version_whole(tmp_path):
    subprocess.run([sys.executable, "-c", KILLS], cwd=tmp_path, check=True, capture_output=True)

    def runs_kept(folder):
        contents = [
            [(version.path / name).read_text() for name in version.checksums]
            for version in Store(folder).versions()
        ]
        assert all(texts == [texts[0]] * 4 for texts in contents)
        return "".join(texts[0] for texts in contents)

    assert set(map(runs_kept, tmp_path.glob("killed/*"))) == {"23", "234", "34"}
    assert set(map(runs_kept, tmp_path.glob("resumed/*"))) == {"35", "45"}
    for folder in tmp_path.glob("resumed/*"):
        assert len(list(Store(folder).path.glob("*/*"))) == 2 * 5  # nothing is left over
