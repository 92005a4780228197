"""The two ways to start a worker's process: a new Python anywhere, or a fork where that is safe.

A fork already has NumPy and pandas, which take a new Python a tenth of a small run to import.
Either way the process leads its own group, so that Ctrl-C does not reach it.
"""

import ctypes
import faulthandler
import gc
import locale
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import socket
from typing import Any, BinaryIO, cast

from stanflow.engines.workers.serving import serve

# By default glibc hands each gradient's temporary vectors back to the system, and asks for them
# again at the next: half of the sampler's time on 10,000 rows. See mallopt(3).
_MMAP_THRESHOLD, _TRIM_THRESHOLD = 2**25, 2**28
_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -3, -1
KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(_MMAP_THRESHOLD),
    "MALLOC_TRIM_THRESHOLD_": str(_TRIM_THRESHOLD),
}
_SETTINGS = {"PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
_HOME = str(Path(__file__).parents[3])
_START = f"import sys; sys.path[:] = {{!a}}; from {serve.__module__} import serve; serve{{!a}}"

_owns_process = False


class Fork:
    """A forked process, with the methods of `subprocess.Popen` that a worker needs. Linux only."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, options))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode


type Process = subprocess.Popen[bytes] | Fork


def own_process() -> None:
    """Allow forks. The command line calls this, since only stanflow's code runs in its process."""
    global _owns_process
    _owns_process = True


def can_fork() -> bool:
    """Whether a fork is safe now, and would read text as a new Python does."""
    is_alone = _owns_process and threading.active_count() == 1
    return is_alone and sys.platform == "linux" and locale.getencoding() == "UTF-8"


def end_with(lifeline: int) -> None:
    """On Linux, have SIGIO end this process when the other end of a pipe closes."""
    import fcntl

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Python drops it in a finalizer or a fork's hooks."""
    caught: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            signal.raise_signal(signal.SIGINT)


def fork(
    ends: Sequence[socket], folder: str, preload: str, *, cwd: Path, environment: Mapping[str, str]
) -> Process:
    """Start a copy of this process that serves on these sockets."""
    # Until the child has its own handlers, Ctrl-C would make it run the parent's clean-up code.
    stops = (signal.SIGINT, signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        if pid := os.fork():
            os.setpgid(pid, pid)
            return Fork(pid)
        try:
            os.setpgid(0, 0)  # in both processes, since either may run first
            for stop in stops:
                signal.signal(stop, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            handles = [end.detach() for end in ends]
            _leave_parent(handles)
            os.chdir(cwd)
            os.environ.update(environment)
            serve(handles, folder, preload)
        finally:
            os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _leave_parent(kept_handles: Sequence[int]) -> None:
    """Make a fork as independent of its parent as a new Python would be."""
    faulthandler.disable()
    gc.freeze()  # the parent's garbage may have finalizers, which must not run twice
    tempfile.tempdir = None
    # An inherited descriptor would keep the parent's locks and pipes open. It is redirected and
    # not closed, because a Python object may still hold its number.
    null = os.open(os.devnull, os.O_RDWR)
    inherited = {0, 1, 2, *(int(path.name) for path in Path("/proc/self/fd").glob("*"))}
    for handle in inherited - {null, *kept_handles}:
        os.dup2(null, handle, inheritable=handle <= 2)
    with suppress(AttributeError):  # glibc reads KEEP_MEMORY only at start; musl has no mallopt
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD)


def spawn(
    ends: Sequence[socket], folder: str, preload: str, *, cwd: Path, environment: Mapping[str, str]
) -> Process:
    """Start a new Python, with our import path, that serves on these sockets."""
    paths = [str(Path(path).absolute()) for path in (*sys.path, _HOME) if path]
    handles = [end.fileno() for end in ends]
    arguments = ["-P", "-c", _START.format(paths, (handles, folder, preload))]
    options: dict[str, Any] = {"cwd": cwd, "env": {**environment, **_SETTINGS}}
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
    return process
