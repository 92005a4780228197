"""The parent's handle on a worker: a child process for work that could hang or crash.

It leads its own process group, so that the compilers and chains which it starts end with it.
None of them outlives this process, and nor does the worker's scratch folder.
"""

from __future__ import annotations

import errno
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stanflow.engines.workers import serving
from stanflow.engines.workers.messages import Channel
from stanflow.engines.workers.starting import KEEP_MEMORY, Process, can_fork, fork, spawn
from stanflow.errors import EngineError, StanflowError

TICK = 0.1  # seconds between two checks on a busy worker
MOVE_TEMPORARY = "Set TMPDIR to a writable folder with free space."

_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()  # our ends of their sockets


class WorkerDiedError(EngineError):
    """The worker crashed, or was killed, in the middle of a call. The message says how."""


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"


class Worker:
    """A worker process. It starts at once, and imports the module `preload` in the background.

    With `scratch`, it has a folder of its own in there, as its working and temporary folder.
    """

    def __init__(self, preload: str, scratch: Path | None = None) -> None:
        self._folders_to_remove: list[str] = []
        environment = os.environ | KEEP_MEMORY
        if scratch:
            with explained(MOVE_TEMPORARY):
                self.folder = Path(tempfile.mkdtemp(prefix="stanflow-", dir=scratch))
            self._folders_to_remove.append(str(self.folder))
            environment["TMPDIR"] = str(self.folder)
        (ours, theirs), (lifeline, their_lifeline) = socket.socketpair(), socket.socketpair()
        _ends.update((ours, lifeline))
        start = fork if can_fork() else spawn
        self.process = start(
            (theirs, their_lifeline),
            "".join(self._folders_to_remove),
            preload,
            cwd=self.folder if scratch else Path(sys.executable).parent,
            environment=environment,
        )
        if sys.platform != "win32":  # there, the worker may not have taken over its ends yet
            theirs.close()
            their_lifeline.close()
        ours.settimeout(TICK)
        self._channel, ends = Channel(ours), (ours, lifeline, theirs, their_lifeline)
        self.stop = weakref.finalize(self, _end, self.process, ends, self._folders_to_remove)
        _workers.add(self)

    @property
    def alive(self) -> bool:
        return self.stop.alive and self.process.poll() is None

    def call[T](
        self,
        function: Callable[..., T],
        *arguments: object,
        hear: Callable[[Any], object] = lambda note: None,
        watch: Callable[[], None] = lambda: None,
    ) -> T:
        """`function(*arguments)` in the worker, whose exception is raised here.

        `hear` gets what the function passes to `serving.notify`, and `watch` is called at each
        tick of a long wait. An exception from either, or Ctrl-C, ends the worker.
        """

        def on_timeout() -> None:
            if sys.platform == "win32" and self.process.poll() is not None:
                raise ConnectionResetError  # we hold its end of the socket open too
            watch()

        self._channel.on_timeout = on_timeout
        try:
            self._channel.send((function, arguments))
            due = time.monotonic() + TICK
            while (answer := self._channel.receive())[0] == serving.NOTE:
                hear(answer[1])
                if time.monotonic() > due:  # a steady stream of notes leaves no wait to tick in
                    watch()
                    due = time.monotonic() + TICK
        except ConnectionError:
            self.stop()
            raise WorkerDiedError(how_it_ended(self.process.returncode or 0)) from None
        except BaseException:
            self.stop()
            raise
        finally:
            self._channel.on_timeout = lambda: None
        if answer[0] == serving.RESULT:
            result: T = answer[1]
            return result
        error, stack = answer[1]
        if not isinstance(error, StanflowError):
            error.add_note(f"In the worker process:\n{stack}")
        raise error

    def keep_folder(self) -> None:
        """Leave the folder in place when the worker is stopped."""
        self._folders_to_remove.clear()


def _end(process: Process, ends: tuple[socket.socket, ...], folders: list[str]) -> None:
    if process.returncode is None:  # or else its number may be another process's by now
        serving.end_group(process.pid)
    process.wait()
    for end in ends:
        end.close()
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _disown_all() -> None:
    """A fork of this process must neither use its workers nor keep them alive."""
    for worker in _workers:
        worker.stop.detach()
        worker.process.returncode = 0
    for end in _ends:
        end.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)


@contextmanager
def explained(advice: str) -> Iterator[None]:
    """Turn a failure of the file system into one clear message."""
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        why = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
        raise EngineError(f"cannot use a file{where}: {why}. {advice}") from None
