"""`stanflow run --watch`, as a process of its own and in a real browser."""

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import stanflow as sf
from stanflow.cli.job import Job
from stanflow.cli.output.folder import Folder
from stanflow.cli.request import Request
from stanflow.cli.watch.inputs import Inputs
from stanflow.files import checksum
from stanflow.storage.versions import Store

PATIENCE = 120  # seconds; only a failing test waits so long
WATCH = "run coin.stan y.json --watch -o out"
ENDLESS = "pi ~ beta(2, 2); for (i in 1:2000000000) { target += 1e-30 * sin(i * pi); }"
REPORT, STORE = Path("out/report.html"), Store(Path("out"))

pytestmark = pytest.mark.usefixtures("shell")  # for its folder


class Watch:
    def __init__(self, process):
        self.process, self._lines = process, queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def until(self, words):
        """All that it prints up to the line with these words."""
        said = ""
        while words not in said:
            line = self._lines.get(timeout=PATIENCE)
            assert line is not None and "Traceback" not in line, said
            said += line
        return said

    def family(self):
        return [self.process, *self.process.children(recursive=True)]


@contextmanager
def watching(engine="stanli", **environment):
    Path("y.json").write_text('{"Y": 9}')
    command = [sys.executable, "-m", "stanflow", *WATCH.split(), "--engine", engine]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(command, env=os.environ | environment, **streams) as process:
        try:
            yield Watch(process)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def save(name, text):
    """Save as most editors do, by putting a new file in the old one's place."""
    Path(f"{name}~").write_text(text)
    Path(f"{name}~").replace(name)


def eventually(condition):
    for _ in range(20 * PATIENCE):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def have_ended(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(runs, processes))


def assert_posterior(name, a, b):
    row = sf.load(name).summary().loc["pi"]
    assert row["mean"] == pytest.approx(a / (a + b), abs=4 * row["mcse_mean"])


def assert_whole():
    for version in STORE.versions():
        assert {name: checksum(version.path / name) for name in version.checksums} == dict(
            version.checksums
        )
        fit = sf.load(f"out@{version.number}")
        results = json.loads((version.path / "results.json").read_bytes())
        assert results["estimates"]["pi"]["mean"] == pytest.approx(fit.posterior.pi.mean().item())
        page = (version.path / "report.html").read_text(encoding="utf-8")
        assert page.rstrip().endswith("</html>") and "data-live" not in page


@pytest.mark.slow
def test_each_save_is_run_and_a_mistake_keeps_the_last_report(shell):
    with watching() as watch:
        assert "Watching coin.stan, prior.stan and y.json" in watch.until("Written:")
        assert "another watch writes to out" in shell(WATCH).err

        save("prior.stan", "pi ~ beta(20, 20);")
        assert "prior.stan changed" in watch.until("Written:")
        watch.until("Version 2:")

        good = REPORT.read_bytes()
        save("y.json", '{"Y": 11}')
        assert "11" in watch.until("error:")
        Path("y.json").write_text('{"Y": 1}')
        save("prior.stan", '#include "priors/later.stan"')
        watch.until("cannot include 'priors/later.stan'")
        assert REPORT.read_bytes() == good

        Path("priors").mkdir()
        Path("priors/later.stan").write_text("pi ~ beta(1, 30);")
        watch.until("Written:")
        save("coin.stan", Path("coin.stan").read_text().replace("binomial(10", "binomial(60"))
        assert "coin.stan changed" in watch.until("Written:")
        os.utime("coin.stan")
        watch.until("out is up to date")

        watch.process.send_signal(signal.SIGINT)
        assert watch.process.wait(PATIENCE) == 130
    for number, shape in enumerate([(11, 3), (29, 21), (2, 39), (2, 89)], 1):
        assert_posterior(f"out@{number}", *shape)
    watched = REPORT.read_text(encoding="utf-8")
    assert "data-live" not in watched
    figures = [re.findall('src="data:.*?"', p) for p in (watched, sf.load("out").report().html)]
    assert figures[0] and figures[0] == figures[1]
    assert "up to date" in shell("run coin.stan y.json --engine stanli -o out").err
    assert_whole()


# Outside a UTF-8 locale nothing is forked, as on Windows and macOS.
@pytest.mark.parametrize(("engine", "locale"), [("cmdstan", "C.UTF-8"), ("stanli", "C")])
def test_a_newer_save_cancels_the_run_and_a_kill_ends_every_process(engine, locale):
    def find_busy_workers():
        with suppress(psutil.NoSuchProcess):  # above a worker are its run and the watch
            workers = [each for each in watch.family() if watch.process in each.parents()[2:]]
            busy.extend(worker for worker in workers if worker.cpu_times().user > 0.8)
        return busy

    busy = []
    save("prior.stan", ENDLESS)
    with watching(engine, LC_ALL=locale) as watch:
        watch.until("Watching")
        eventually(find_busy_workers)
        save("prior.stan", "pi ~ beta(2, 2);\n")
        assert "the run in progress is cancelled" in watch.until("Written:")
        assert_posterior("out@1", 11, 3)
        assert "fit.summary()" not in REPORT.read_text(encoding="utf-8")  # but the shell's words
        eventually(lambda: have_ended(busy))
        family = watch.family()
        watch.process.kill()
        eventually(lambda: have_ended(family))


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.set_default_timeout(1000 * PATIENCE)
        yield page
        browser.close()


@pytest.mark.slow
def test_an_open_report_follows_the_watch_and_rests_after_it(page, shell):
    def shows(selector, words):
        expect(page.locator(selector)).to_contain_text(words, timeout=1000 * PATIENCE)

    def requests_within(seconds):
        requests.clear()
        page.wait_for_timeout(1000 * seconds)
        return len(requests)

    requests, everything, address = [], [], REPORT.resolve().as_uri()
    page.on("request", lambda r: "live.js" in r.url and requests.append(r.url))
    page.on("request", lambda r: everything.append(r.url.partition(":")[0]))
    page.on("pageerror", everything.append)
    with watching() as watch:
        watch.until("Written:")
        page.goto(address)
        page.evaluate("document.querySelector('details').open = true; scrollTo(0, 300)")
        save("prior.stan", "pi ~ beta(7, 7);")
        shows("body", "beta(7, 7)")
        page.wait_for_function("() => scrollY === 300 && document.querySelector('details').open")

        save("prior.stan", "pi ~ beta(7, 7) <b>")
        shows("#watch", "pi ~ beta(7, 7) <b>")
        shows("#watch", "last good run")
        shell("history out")
        assert "data-live" in Path("out/history.html").read_text(encoding="utf-8")
        watch.process.kill()
    shows("#watch", "The watch has ended.")
    assert requests_within(0.6) == 0

    requests.clear()
    page.goto("about:blank")
    page.goto(address)  # the killed watch could not take the script out
    page.wait_for_timeout(2500)
    assert len(requests) <= 2

    save("prior.stan", "pi ~ beta(7, 7);")
    with watching() as watch:
        watch.until("Written:")
        page.reload()
        save("y.json", "{")
        shows("#watch", "y.json")
        watch.process.terminate()
        watch.process.wait(PATIENCE)
    page.wait_for_function("() => !document.querySelector('#watch.mistake')")
    assert requests_within(0.6) == 0
    page.reload()
    assert requests_within(0.6) == 0 and page.locator("script[data-live]").count() == 0
    assert set(everything) <= {"file", "data"}


def test_a_run_without_a_watch_writes_a_still_page_in_the_shells_words(shell):
    shell("run coin.stan Y=9 --engine stanli -o out")
    page = REPORT.read_text(encoding="utf-8")
    assert "live.js" not in page
    assert "summary.csv" in page and "fit.summary()" not in page


def test_what_cannot_be_watched_is_refused(shell):
    assert "stanflow models normal -o normal.stan" in shell("run normal --watch").err
    assert "not a regular file" in shell("run coin.stan . --watch").err


@pytest.mark.parametrize("name", ["x" * 300 + "/a", "a\0b", "coin.stan", "coin.stan/a", "loop"])
def test_an_include_that_no_file_can_satisfy_does_not_end_the_watch(name):
    Path("loop").symlink_to("loop")
    save("prior.stan", f'#include "{name}"')
    job = Job(Request("coin.stan", [], {}), Folder(Path("out")), "nuts", {}, None)
    snapshot = Inputs(job).snapshot()
    assert snapshot.folders == {Path.cwd()} and not snapshot.is_stale


def test_data_that_are_saved_while_they_are_read_are_not_fitted(shell, monkeypatch):
    def read_late(request, read=Request.model):
        save("y.json", '{"Y": 1}')
        return read(request)

    save("y.json", '{"Y": 9}')
    monkeypatch.setattr(Request, "model", read_late)
    assert "saved while they were being read" in shell("run coin.stan y.json -o out").err
    assert not Path("out").exists()


@pytest.mark.validate
def test_kills_at_random_moments_leave_every_version_whole():
    for k, share in enumerate(np.random.default_rng(1).uniform(0, 1.3, 20)):
        save("prior.stan", f"pi ~ beta(2, {k + 2});")
        with watching() as watch:
            watch.until("Watching")
            watch.until("Written:")
            began = time.monotonic()
            save("prior.stan", f"pi ~ beta(3, {k + 2});")
            watch.until("Written:")
            seconds = time.monotonic() - began
            save("prior.stan", f"pi ~ beta(4, {k + 2});")
            time.sleep(share * seconds)
            family = watch.family()
            watch.process.kill()
        eventually(lambda family=family: have_ended(family))
        assert len(STORE.versions()) >= min(2 * (k + 1), STORE.limits.versions)
        assert_whole()


@pytest.mark.validate
def test_memory_stays_flat_over_200_edits():
    """Of four saves, one is a mistake, two are cancelled or overtaken, and one is finished."""
    sizes, handles, members = [], [], []
    with watching() as watch:
        watch.until("Written:")
        loop = watch.process.children()[0] if sys.platform == "linux" else watch.process
        for k in range(50):
            save("prior.stan", f"pi ~ beta({k}")
            watch.until("error:")
            for a in (3, 4, 5):
                save("prior.stan", f"pi ~ beta({a}, {k + 2});")
                watch.until("changed")
            watch.until("Written:")
            sizes.append(loop.memory_info().rss / 1e6)
            handles.append(loop.num_fds())
            members.append(len(loop.children()))
    print(f"MB after 4, 20 and 200 edits: {sizes[0]:.1f}, {sizes[4]:.1f}, {sizes[-1]:.1f}")
    assert max(sizes) - sizes[4] < 2
    assert max(handles[5:]) <= max(handles[:5]) + 1
    assert max(members) == 2
