"""The two ways to start a worker's process: a new Python anywhere, or a fork where that is safe.

A fork already has NumPy and pandas, which take a new Python a tenth of a small run to import.
Either way the process leads its own group, so that Ctrl-C does not reach it.
"""

import faulthandler
import locale
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from socket import socket
from typing import Any, BinaryIO, cast

from stanflow.engines.workers.serving import serve

_SETTINGS = {"PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
_HOME = str(Path(__file__).parents[3])
_START = f"import sys; sys.path[:] = {{!a}}; from {serve.__module__} import serve; serve{{!a}}"

_owns_process = False


class Fork:
    """A forked process, with the part of `subprocess.Popen` that a worker needs."""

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
    """Declare that only stanflow lives in this process, as the command line alone can know."""
    global _owns_process
    _owns_process = True


def can_fork() -> bool:
    """Whether a fork is safe now, and would read text as a new Python does."""
    alone = _owns_process and threading.active_count() == 1
    return alone and sys.platform == "linux" and locale.getencoding() == "UTF-8"


def end_with(lifeline: int) -> None:
    """On Linux, have SIGIO end this process when the other end of a pipe closes."""
    import fcntl

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def fork(
    ends: Sequence[socket], folder: str, preload: str, *, cwd: Path, environment: Mapping[str, str]
) -> Process:
    """Start a copy of this process that serves on these sockets."""
    if pid := os.fork():
        os.setpgid(pid, pid)
        for end in ends:
            end.close()
        return Fork(pid)
    try:
        faulthandler.disable()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        os.chdir(cwd)
        os.environ.update(environment)
        tempfile.tempdir = None
        serve([end.detach() for end in ends], folder, preload)
    finally:
        os._exit(1)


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
        for end in ends:
            end.close()
    return process
