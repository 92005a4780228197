"""Work done in a forked copy of this process, on another core, while this one goes on."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

# Only the command line sets this: it alone knows that nothing else lives in its process.
may_fork = False
SMALL_DATA = 15_000  # values; beyond, a second process's memory matters more than its speed


@contextmanager
def beside[T](work: Callable[[], T], data: Mapping[str, object]) -> Iterator[Callable[[], T]]:
    """Yield a call that gives the result of `work` on `data`, which must have no other effect.

    With no fork, or if the copy fails, that call does the work here.
    """
    small = sum(getattr(value, "size", 1) for value in data.values()) < SMALL_DATA
    if not (may_fork and small and threading.active_count() == 1):
        yield work
        return
    source, sink = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(source)
            with os.fdopen(sink, "wb") as out:
                pickle.dump(work(), out)
        finally:
            os._exit(0)
    os.close(sink)

    def result() -> T:
        try:
            made: T = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            return work()
        return made

    try:
        with os.fdopen(source, "rb") as pipe:
            yield result
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
