"""Two executors for the steps of a report: one runs them here, and one on a second core.

A step must depend on its arguments alone, so that both give the same results.
"""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from types import TracebackType

from stanflow.engines.run import cores
from stanflow.engines.workers.starting import can_fork, end_with
from stanflow.errors import EngineError


class InlineExecutor(Executor):
    """Runs each task at once, in the caller's thread."""

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class SecondCore(InlineExecutor):
    """Runs one task at a time in a fork of this process, which has all of its imports.

    Where forking is not safe, and on one core, the task runs inline.
    """

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._pool:
            self._pool.shutdown()
        if cores() == 1 or not can_fork():
            return super().submit(fn, *args, **kwargs)
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _follow_parent)
        return self._pool.submit(fn, *args, **kwargs)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """End a task that is still running, as after Ctrl-C."""
        if self._pool:
            for child in multiprocessing.active_children():
                child.kill()
            self._pool.shutdown()
        if isinstance(error, BrokenExecutor):
            raise EngineError(
                "a process that worked on the report died, most often for lack of memory."
            ) from error


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end at once if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if parent := multiprocessing.parent_process():
        end_with(parent.sentinel)
