"""A child process that does what could hang or crash, and that can be ended at any moment.

It leads its own process group, so that the compilers and chains which it starts end with it.
None of them outlives this process, and nor does the worker's scratch folder.
"""

from __future__ import annotations

import errno
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from stanflow.engines.workers import serving
from stanflow.engines.workers.messages import Channel
from stanflow.errors import EngineError, StanflowError

TICK = 0.1  # seconds between two looks at a busy worker
MOVE_TEMPORARY = "Set TMPDIR to a writable folder with free space."
# By default glibc hands each gradient's temporary vectors back to the system, and asks for them
# again at the next: half of the sampler's time on 10,000 rows. See mallopt(3).
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_SETTINGS = {"PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
_HOME = str(Path(__file__).parents[3])
_START = (
    "import sys; sys.path[:] = {!a}; from stanflow.engines.workers.serving import serve; serve{!a}"
)

_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class WorkerDiedError(EngineError):
    """The worker crashed, or was killed, in the middle of a call. The message says how."""


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"


class Worker:
    """Starts at once, and imports the module `preload` while this process goes on.

    With `scratch`, it has a folder of its own in there, as its working and temporary folder.
    """

    def __init__(self, preload: str, scratch: Path | None = None) -> None:
        self._removed: list[str] = []
        environment = os.environ | _SETTINGS
        if scratch:
            with explained(MOVE_TEMPORARY):
                self.folder = Path(tempfile.mkdtemp(prefix="stanflow-", dir=scratch))
            self._removed.append(str(self.folder))
            environment["TMPDIR"] = str(self.folder)
        (ours, theirs), (held, watched) = socket.socketpair(), socket.socketpair()
        self.process = _start(
            (theirs, watched),
            "".join(self._removed),
            preload,
            cwd=self.folder if scratch else Path(sys.executable).parent,
            env=environment,
        )
        ours.settimeout(TICK)
        self._channel, self._ends = Channel(ours), (ours, held, theirs, watched)
        self.stop = weakref.finalize(self, _end, self.process, self._ends, self._removed)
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

        def waiting() -> None:
            if sys.platform == "win32" and self.process.poll() is not None:
                raise ConnectionResetError  # we hold its end of the socket open too
            watch()

        self._channel.waiting = waiting
        try:
            self._channel.send((function, arguments))
            while (answer := self._channel.receive())[0] == serving.NOTE:
                hear(answer[1])
        except ConnectionError:
            self.stop()
            raise WorkerDiedError(how_it_ended(self.process.returncode)) from None
        except BaseException:
            self.stop()
            raise
        finally:
            self._channel.waiting = lambda: None
        if answer[0] == serving.RESULT:
            result: T = answer[1]
            return result
        error, stack = answer[1]
        if not isinstance(error, StanflowError):
            error.add_note(f"In the worker process:\n{stack}")
        raise error

    def keep_folder(self) -> None:
        """Leave the folder in place when the worker is stopped."""
        self._removed.clear()

    def _disown(self) -> None:
        """In a forked copy of the parent, which must neither use this worker nor keep it alive."""
        self.stop.detach()
        self.process.returncode = 0
        for end in self._ends:
            end.close()


def _start(
    ends: tuple[socket.socket, ...], folder: str, preload: str, **options: Any
) -> subprocess.Popen[bytes]:
    """A Python with our own import path and these sockets, which Ctrl-C does not reach."""
    paths = [str(Path(path).absolute()) for path in (*sys.path, _HOME) if path]
    handles = [end.fileno() for end in ends]
    arguments = ["-P", "-c", _START.format(paths, (handles, folder, preload))]
    options |= {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    if sys.platform == "win32":
        # A socket is shared with one process, and a virtual environment's Python only starts it.
        command = [getattr(sys, "_base_executable", sys.executable), *arguments]
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        process = subprocess.Popen(command, stdin=subprocess.PIPE, creationflags=flags, **options)
        with cast(BinaryIO, process.stdin) as pipe:
            pickle.dump([end.share(process.pid) for end in ends], pipe)
    else:
        options |= {"stdin": subprocess.DEVNULL, "process_group": 0, "pass_fds": handles}
        process = subprocess.Popen([sys.executable, *arguments], **options)
        for end in ends:
            end.close()
    return process


def _end(
    process: subprocess.Popen[bytes], ends: tuple[socket.socket, ...], folders: list[str]
) -> None:
    if process.returncode is None:  # or else its number may be another process's by now
        serving.end_group(process.pid)
    process.wait()
    for end in ends:
        end.close()
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _disown_all() -> None:
    for worker in _workers:
        worker._disown()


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
