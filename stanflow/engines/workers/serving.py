"""The inside of a worker process: it calls the functions that its parent sends."""

import os
import pickle
import shutil
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module

from stanflow.engines.workers.messages import Channel

NOTE, RESULT, ERROR = range(3)

_parent: Channel
_sending = threading.Lock()


def serve(handles: list[int], folder: str, preload: str) -> None:
    """Answer requests on the first socket until the second closes, as when the parent dies."""
    global _parent
    requests, lifeline = _sockets(handles)
    _parent = Channel(requests)
    follower = threading.Thread(target=_follow_parent, args=(lifeline, folder))
    follower.start()
    with suppress(Exception):  # the first request meets the same error, and reports it
        import_module(preload)
    with suppress(ConnectionError):
        while True:
            _answer()
    follower.join()


def notify(note: object) -> None:
    """Send the parent a note, such as progress, in the middle of a call. Any thread may."""
    _send(NOTE, note)


def use_environment(variables: Mapping[str, str]) -> None:
    """Replace the worker's environment, which cmdstanpy hands on to make and to the chains."""
    os.environ.clear()
    os.environ.update(variables)


def end_group(leader: int) -> None:
    """Kill a worker with all the processes that it started."""
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error):
            worker = psutil.Process(leader)
            for process in (*worker.children(recursive=True), worker):
                with suppress(psutil.Error):
                    process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _answer() -> None:
    try:
        function, arguments = _parent.receive()
        _send(RESULT, function(*arguments))
    except Exception as error:
        _send(ERROR, (error, traceback.format_exc()))


def _send(kind: int, value: object) -> None:
    with _sending:
        _parent.send((kind, value))


def _sockets(handles: list[int]) -> list[socket.socket]:
    if sys.platform == "win32":
        ends = [socket.fromshare(shared) for shared in pickle.load(sys.stdin.buffer)]
    else:
        ends = [socket.socket(fileno=handle) for handle in handles]
    for end in ends:
        end.set_inheritable(False)
        end.setblocking(True)
    return ends


def _follow_parent(lifeline: socket.socket, folder: str) -> None:
    """Wait for the parent to end, then remove the folder and kill this process group.

    A signal handler in the parent could not do this: it would miss SIGKILL and crashes.
    """
    with suppress(OSError):
        lifeline.recv(1)
    for _ in range(3 if folder else 0):  # a chain may open a file as the folder goes
        shutil.rmtree(folder, ignore_errors=True)
    end_group(os.getpid())
