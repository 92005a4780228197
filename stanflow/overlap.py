"""Work done in a forked copy of this process, on another core, while this one goes on."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Only the command line sets this: it alone knows that nothing else lives in its process.
may_fork = False


@contextmanager
def beside[T](work: Callable[[], T], *, wanted: bool = True) -> Iterator[Callable[[], T]]:
    """Yield a call that gives the result of `work`, which must have no other effect.

    With no fork, or if the copy fails, that call does the work here.
    """
    if not (may_fork and wanted and threading.active_count() == 1):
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
