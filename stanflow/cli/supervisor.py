"""Ending cleanly: on Ctrl-C, on SIGTERM, and after a crash in native code."""

import atexit
import faulthandler
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from stanflow.cli.text import Status, remark
from stanflow.engines.workers.starting import end_with, own_process

_STOPS = (signal.SIGINT, signal.SIGTERM)
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
_GRACE_SECONDS = 5
_INNERMOST_FRAME = re.compile(r'^(Current thread|Thread) .*\n  File "(.*)", line (\d+)', re.M)


@contextmanager
def stoppable() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C, so that both leave the output folder in order."""
    terminated, deaf_until = False, 0.0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:  # Ctrl-C comes from the terminal, then from the parent
            deaf_until = time.monotonic() + 1
            raise KeyboardInterrupt

    def terminate(number: int, frame: FrameType | None) -> None:
        nonlocal terminated
        terminated = True
        signal.raise_signal(signal.SIGINT)

    before = list(map(signal.signal, _STOPS, (interrupt, terminate)))
    try:
        yield
    finally:
        list(map(signal.signal, _STOPS, before))
        if terminated:
            sys.exit(128 + signal.SIGTERM)


@contextmanager
def quick_exit() -> Iterator[None]:
    """After a `SystemExit`, run the exit handlers, but do not take a thousand modules apart."""
    status: object = None

    def leave() -> None:
        if isinstance(status, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    atexit.register(leave)  # it runs after the handlers that are registered later
    try:
        yield
    except SystemExit as stop:
        status = stop.code
        raise


def supervise() -> None:
    """Return in a new child process; this one exits as the child does. Call before any thread."""
    if sys.platform != "linux":
        return
    lifeline, held = os.pipe()
    stacks = os.memfd_create("stacks")
    if child := os.fork():
        os._exit(_watch(child, stacks))
    faulthandler.enable(stacks)
    os.close(held)
    end_with(lifeline)
    own_process()


def _watch(child: int, stacks: int) -> int:
    """Pass signals on, insist if the child is stuck in native code, and give the exit code."""
    asked: list[int] = []

    def forward(number: int, frame: FrameType | None) -> None:
        if not asked:
            signal.alarm(_GRACE_SECONDS)
        asked.append(number)
        os.kill(child, number)

    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    for number in _STOPS:
        signal.signal(number, forward)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status >= 0:
        return status
    if asked:
        return 128 + asked[0]
    name = signal.Signals(-status).name
    if name in _CRASHES:
        written = os.pread(stacks, os.fstat(stacks).st_size, 0).decode()
        remark(f"error: native code crashed ({name}){_blame(written)} Earlier results are intact.")
    elif name == "SIGKILL":
        remark("error: the process was killed, probably for lack of memory. Ask for fewer draws.")
    else:
        return 128 - status
    return Status.COULD_NOT_RUN


def _blame(stacks: str) -> str:
    """Where the crash was and what to do, from the stacks that faulthandler wrote last."""
    frames = _INNERMOST_FRAME.findall(stacks.rpartition("Fatal Python error")[2])
    crashed = [frame for frame in frames if frame[0] == "Current thread"]
    place = "".join(f" in a call from {file}, line {line}" for _, file, line in crashed)
    return f"{place}. If it happens again, report it to stanflow's authors."
