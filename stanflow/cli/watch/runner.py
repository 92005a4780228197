"""A process that gets ready, makes one run when told to, and ends.

So a run can be cancelled at any point, its workers end with it, and it leaves no memory behind.
Where forking is safe it inherits the watch's imports. Elsewhere it makes its own while it waits.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import stanflow
from stanflow import dialect, engines
from stanflow.cli.job import Job
from stanflow.cli.output.fit_folder import announce
from stanflow.cli.output.kept import HISTORY_PAGE, is_kept
from stanflow.cli.output.live import live
from stanflow.cli.request import installation
from stanflow.cli.text import FAULTS, describe_fault, escape_unprintable, remark, show
from stanflow.engines.workers.starting import can_fork, end_with
from stanflow.engines.workers.worker import how_it_ended
from stanflow.errors import StanflowError
from stanflow.storage.versions import FIT, Store

_GRACE_SECONDS = 2
_PANELS = 30


class Runner:
    """`mistake` is None until the run has ended, and then empty if the report was written."""

    def __init__(self, job: Job) -> None:
        forks = can_fork()
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        self._pipe, theirs = context.Pipe()
        self._folder = job.folder
        self._process = context.Process(target=_serve, args=(job, theirs, forks))
        self.mistake: str | None = None
        with theirs:
            self._process.start()

    def go(self, *, force: bool) -> None:
        with suppress(OSError):  # `poll` finds that it has died
            self._pipe.send(force)

    def poll(self) -> None:
        """Find out whether the run has ended."""
        if self.mistake is None and wait([self._pipe], 0):
            try:
                self.mistake = self._pipe.recv()
            except (EOFError, OSError):
                self._process.join()
                self.mistake = f"error: the run {how_it_ended(self._process.exitcode)}."
                remark(self.mistake)

    def end(self) -> None:
        """Kill the process, but not while it moves files into the output folder."""
        if self._process.is_alive():
            with self._folder.steady():
                self._process.kill()
                wait([self._process.sentinel], _GRACE_SECONDS)  # its forks hold its locks too
        self._process.join()
        self._process.close()
        self._pipe.close()


def warm_up() -> None:
    """Load all that a run needs, by making a small one that nobody sees."""
    for module in ("arviz_base", "cmdstanpy", "stanflow.cli.output.history"):
        import_module(module)
    from stanflow.report.figures.drawing.style import stock_panels

    installation()
    # The real run meets any fault here again, and reports it.
    with (
        suppress(*FAULTS),
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory(prefix="stanflow-") as folder,
    ):
        fit = stanflow.Model("bike_regression", engine="stanli").fit(draws=100, progress=False)
        fit.save(Path(folder, FIT))
        fit.report(Path(folder, "report.html"))
    engines.dismiss_all()
    stock_panels(_PANELS)
    gc.collect()
    gc.freeze()


def _serve(job: Job, pipe: Connection, forked: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not _follow_parent(forked):
        return
    escape_unprintable()
    with dialect.shell(), suppress(EOFError, ConnectionError):  # the watch has ended
        if not (forked or pipe.poll()):
            warm_up()
        engines.start_stanli()
        try:
            pipe.send(mistake := _run(job, force=pipe.recv()))
            if not mistake:
                _update_history(job)
        finally:
            engines.dismiss_all()


def _follow_parent(forked: bool) -> bool:
    """End when the watch does, even by SIGKILL. Returns whether it is still there."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow() -> None:
        parent.join()
        os._exit(1)

    if forked:  # a thread would forbid further forks
        end_with(parent.sentinel)
    else:
        threading.Thread(target=follow, daemon=True).start()
    return parent.is_alive()


def _run(job: Job, *, force: bool) -> str:
    """Run and print as `stanflow run` does. Returns the message of a mistake, or else ""."""
    try:
        result = job.run(force=force, dress=live)
    except FAULTS as error:
        remark(message := describe_fault(error))
        return message
    announce(job.folder, result)
    sys.stdout.flush()
    return ""


def _update_history(job: Job) -> None:
    """Say how the new version compares, and write the page. The report does not wait for this."""
    from stanflow.cli.output.history import Reader

    folder, store = job.folder, Store(job.folder.path)
    try:
        if not is_kept(store):
            return
        reader = Reader(store, installation())
        if len(reader.versions) > 1:
            newest = reader.versions[-1]
            show(f"Version {newest.number}: {reader.entry(newest).sentence}")
        page = live(reader.history().html(folder.path))
        with folder.claim([HISTORY_PAGE]):
            folder.write({HISTORY_PAGE: page})
    except (StanflowError, OSError) as error:
        remark(f"{HISTORY_PAGE} was not written: {error}")
