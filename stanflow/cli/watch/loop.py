"""Waiting for saves, and starting and cancelling the runs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import watchfiles

from stanflow.cli.job import Job
from stanflow.cli.output.fit_folder import FILES
from stanflow.cli.output.folder import Folder
from stanflow.cli.output.live import is_watched, live, still, watch_lock
from stanflow.cli.text import remark
from stanflow.cli.watch.beacon import PAGES, Beacon
from stanflow.cli.watch.inputs import Inputs
from stanflow.cli.watch.runner import Runner, warm_up
from stanflow.engines.workers.starting import can_fork, uninterrupted
from stanflow.errors import StanflowError
from stanflow.storage.versions import WAITING_FIT
from stanflow.wording import listed

_QUIET_MS = 15  # an editor's save is several events, and is over once none comes for this long
_TICK_MS = 100


def watch(job: Job, *, force: bool) -> NoReturn:
    """Run now and after each save, until Ctrl-C. `force` is for the first run."""
    inputs = Inputs(job)
    with _alone(job.folder):
        names = [str(path) for path, content in inputs.snapshot().checksums.items() if content]
        remark(f"Watching {listed(names or [str(inputs.program)], 8)}. Ctrl-C ends the watch.")
        if can_fork():
            warm_up()
        with _live_pages(job.folder) as beacon, closing(_Watch(job, inputs, beacon)) as runs:
            runs.start(force=force)
            while True:
                runs.listen()


class _Watch:
    """The latest run, and the process that stands ready for the next."""

    def __init__(self, job: Job, inputs: Inputs, beacon: Beacon) -> None:
        self._job, self._inputs, self._beacon = job, inputs, beacon
        self._seen = inputs.snapshot()
        self._runners: list[Runner] = []
        self._due = False

    @uninterrupted()
    def start(self, *, force: bool = False) -> None:
        self._runners = self._runners or [Runner(self._job)]
        self._runners[0].go(force=force)
        self._runners.append(Runner(self._job))
        self._due = False

    def listen(self) -> None:
        """Follow the saves until the inputs lie in other folders."""
        folders = self._seen.folders
        events = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=2 * _TICK_MS,
            step=_QUIET_MS,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,  # stamps also show the saves on a drive that sends no events
            recursive=False,
            ignore_permission_denied=True,
        )
        with closing(events), suppress(FileNotFoundError):  # a folder went away just now
            for _ in events:
                self._tick()
                if self._seen.folders != folders:
                    return

    def close(self) -> None:
        while self._runners:
            self._runners.pop().end()
        _restore_terminal()

    @uninterrupted()
    def _tick(self) -> None:
        self._runners[0].poll()
        changes = self._look()
        running = self._runners[0].mistake is None
        # A save of the same content lets the run finish. It may have read half a file, though.
        if changes or (self._due and not running):
            self._runners.pop(0).end()
            if running:
                _restore_terminal()
            what = f"{listed(list(map(str, changes)))} changed" if changes else "Saved again"
            cancelled = ", so the run in progress is cancelled" if running else ""
            remark(f"\n[{time.strftime('%H:%M:%S')}] {what}{cancelled}.")
            self.start()
        mistake = self._runners[0].mistake
        self._beacon.send(running=mistake is None, mistake=mistake or "")

    def _look(self) -> list[Path]:
        if not self._seen.is_stale:
            return []
        before = self._seen
        self._seen, self._due = self._inputs.snapshot(), True
        return self._seen.changes(before)


@contextmanager
def _alone(folder: Folder) -> Iterator[None]:
    """Check that the folder can be written, and keep other watches out of it."""
    with ExitStack() as stack:
        with folder.claim((*FILES, WAITING_FIT)):
            if is_watched(folder.path):
                raise StanflowError(
                    f"another watch writes to {folder.path}. End it, or name another folder "
                    "with -o."
                )
            stack.enter_context(watch_lock(folder.path))
        yield


@contextmanager
def _live_pages(folder: Folder) -> Iterator[Beacon]:
    """Have the folder's pages refresh themselves until the block ends."""

    def rewrite(edit: Callable[[str], str]) -> None:
        with folder.claim(()):
            for name in PAGES:
                folder.amend(name, edit)

    beacon = Beacon(folder)
    try:
        rewrite(live)
        beacon.send(running=True)
        yield beacon
    finally:
        beacon.send(ended=True)
        if folder.path.exists():
            rewrite(still)


def _restore_terminal() -> None:
    """A run that is killed while it shows progress leaves the cursor hidden."""
    if sys.stderr.isatty():
        from rich.console import Console

        Console(stderr=True).show_cursor()
