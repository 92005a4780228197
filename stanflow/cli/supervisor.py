"""A crash in native code ends in a message: the command runs in a child, and the parent waits."""

import os
import signal
import sys
import time
from types import FrameType

from stanflow.cli.text import Status, tell

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")


def supervise() -> None:
    """Return in a new child process; this one exits as the child does. Call before any thread."""
    if sys.platform != "linux":
        return
    import fcntl

    lifeline, held = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(held)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # SIGIO ends us if the parent is killed
        signal.signal(signal.SIGINT, _interrupt_once)
        return
    for forwarded in (signal.SIGINT, signal.SIGTERM):
        signal.signal(forwarded, lambda number, _: os.kill(child, number))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status >= 0:
        os._exit(status)
    name = signal.Signals(-status).name
    if name in _CRASHES:
        why = (
            f"native code crashed ({name}), most likely in stanli, the Stan interpreter. Earlier "
            "results are intact. Write the program another way, or report it to stanli's authors."
        )
    elif name == "SIGKILL":
        why = "the process was killed, probably for lack of memory. Ask for fewer draws."
    else:
        os._exit(128 - status)
    tell(f"error: {why}")
    os._exit(Status.COULD_NOT_RUN)


def _interrupt_once(number: int, frame: FrameType | None) -> None:
    """Ctrl-C arrives twice, from the terminal and from the parent; a later one counts again."""
    deaf_until = time.monotonic() + 1

    def again(number: int, frame: FrameType | None) -> None:
        if time.monotonic() > deaf_until:
            _interrupt_once(number, frame)

    signal.signal(signal.SIGINT, again)
    raise KeyboardInterrupt
