"""The workers that stay from one call to the next: stanli's and cmdstanpy's."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from stanflow.engines.workers.worker import MOVE_TEMPORARY, Worker, explained
from stanflow.errors import EngineError

_own = threading.local()
_idle: list[Worker] = []  # at most one


def stanli_worker() -> Worker:
    """This thread's, started afresh if the last one has ended."""
    worker: Worker | None = getattr(_own, "worker", None)
    if worker is None or not worker.alive:
        worker = _own.worker = Worker("stanflow.engines.stanli.preload")
    return worker


@contextmanager
def cmdstanpy_worker(scratch: Path | None = None) -> Iterator[Worker]:
    """A worker with its folder in `scratch`, or in the temporary folder, for this caller alone."""
    with explained(MOVE_TEMPORARY):
        scratch = scratch or Path(tempfile.gettempdir())
    worker = None
    with suppress(IndexError):
        worker = _idle.pop()
    if not (worker and worker.alive and worker.folder.parent == scratch and worker.folder.exists()):
        worker = Worker("cmdstanpy", scratch)
    try:
        yield worker
    finally:
        _idle[:] = [worker]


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
