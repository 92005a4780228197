"""Two executors for the steps of a report: one runs them here, and one on a second core.

A step must depend on its arguments alone, so that both give the same results.
"""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from multiprocessing.connection import Connection

from stanflow.engines.run import cores
from stanflow.engines.workers.starting import can_fork, end_with, uninterrupted
from stanflow.errors import EngineError


class InlineExecutor(Executor):
    """Runs each task at once, in the caller's thread."""

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class SecondCore(InlineExecutor):
    """Runs each task in a fork of this process, which has all of its imports.

    Where forking is not safe, and on one core, the task runs inline. The standard library's process
    pool would not serve, since its thread makes any later fork unsafe.
    """

    def __init__(self) -> None:
        self._processes: list[multiprocessing.process.BaseProcess] = []

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if cores() == 1 or not can_fork():
            return super().submit(fn, *args, **kwargs)
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_run, args=(partial(fn, *args, **kwargs), theirs))
        with theirs, uninterrupted():
            process.start()
            self._processes.append(process)
        return _ForkedFuture[T](ours)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End any task that is still running, as after Ctrl-C."""
        while self._processes:
            process = self._processes.pop()
            process.kill()
            process.join()


class _ForkedFuture[T](Future[T]):
    """A result that is read from the task's pipe when it is first asked for."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def result(self, timeout: float | None = None) -> T:
        if not self.done():
            try:
                with self._pipe:
                    value, error = self._pipe.recv()
            except (EOFError, OSError):
                raise EngineError(
                    "a process that worked on the report died, most often for lack of memory."
                ) from None
            if error is None:
                self.set_result(value)
            else:
                self.set_exception(error)
        return super().result(timeout)


def _run(task: Callable[[], object], pipe: Connection) -> None:
    """Leave Ctrl-C to the parent, end at once if it is killed, and send it the task's outcome."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if parent := multiprocessing.parent_process():
        end_with(parent.sentinel)
    try:
        pipe.send((task(), None))
    except Exception as error:
        pipe.send((None, error))
