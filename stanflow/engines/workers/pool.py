"""The workers that stay from one call to the next: stanli's and cmdstanpy's."""

import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from stanflow.engines.workers.worker import MOVE_TEMPORARY, Worker, WorkerDiedError, explained
from stanflow.errors import EngineError

_thread_state = threading.local()
_idle: list[Worker] = []  # at most one


def stanli_worker() -> Worker:
    """This thread's stanli worker. A new one is started if the last has ended."""
    worker: Worker | None = getattr(_thread_state, "worker", None)
    if worker is None or not worker.alive:
        worker = _thread_state.worker = Worker("stanflow.engines.stanli.preload")
    return worker


@contextmanager
def cmdstanpy_worker(*, runs_make: bool = False) -> Iterator[Worker]:
    """Lend the caller a worker that has cmdstanpy and a temporary folder of its own.

    That folder is in /tmp if the tools cannot take the usual path. CmdStan reads a comma as the
    end of a file's name, and make and the shell cannot take spaces or most punctuation.
    """
    with explained(MOVE_TEMPORARY):
        usual = tempfile.gettempdir()
    unsafe = r"[^\w./+-]" if runs_make else ","
    can_move = sys.platform != "win32"
    scratch = Path("/tmp" if can_move and re.search(unsafe, usual, re.ASCII) else usual)
    worker = None
    with suppress(IndexError):
        worker = _idle.pop()
    if not (worker and worker.alive and worker.folder.parent == scratch and worker.folder.exists()):
        worker = Worker("cmdstanpy", scratch)
    try:
        yield worker
    finally:
        _idle[:] = [worker]


@contextmanager
def cmdstanpy_job(task: str, *, runs_make: bool = False) -> Iterator[tuple[Worker, Path]]:
    """A cmdstanpy worker, and a folder that is removed afterwards. `task` is for the error."""
    with cmdstanpy_worker(runs_make=runs_make) as worker:
        folder = worker.folder / "job"
        try:
            with explained(MOVE_TEMPORARY):
                folder.mkdir(exist_ok=True)
            yield worker, folder
        except WorkerDiedError as how:
            raise EngineError(f"the process that {task} {how}.") from None
        finally:
            if worker.alive:  # one that was stopped has removed its folder, or kept it on purpose
                shutil.rmtree(folder, ignore_errors=True)


def start_stanli() -> None:
    """Let stanli's worker load its library while this process goes on."""
    import_module("numpy")  # first, so that a forked worker has it
    stanli_worker()


def start_cmdstanpy() -> None:
    """Let a worker import cmdstanpy while this process goes on."""
    import_module("pandas")  # first, so that a forked worker has it
    with suppress(EngineError), cmdstanpy_worker():  # the sampler meets the same error
        pass


def dismiss_idle() -> None:
    """Free the memory of a cmdstanpy worker that has nothing to do."""
    _idle.clear()


def dismiss_all() -> None:
    """End this thread's stanli worker too. Later calls start new workers."""
    dismiss_idle()
    if worker := getattr(_thread_state, "worker", None):
        worker.stop()
