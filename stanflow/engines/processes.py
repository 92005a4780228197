"""Child processes and their scratch folder, neither of which can outlive this process."""

import errno
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stanflow.errors import EngineError

# Leads the children's process group and waits on a pipe that closes when this process ends,
# however it ends. Signal handlers could not do this: they miss SIGKILL, crashes and threads.
_WATCHDOG = 'trap "" TERM; read _; kill -TERM 0; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }'
_KEPT_LINES = 2000
# By default glibc hands each gradient's temporary vectors back to the system, and asks for them
# again at the next: half of the sampler's time on 10,000 rows. See mallopt(3).
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


@dataclass(frozen=True)
class Ended:
    """A finished command: its exit status, and the end of what it printed."""

    status: int
    text: str

    @property
    def how(self) -> str:
        if self.status < 0:
            return f"was ended by {signal.Signals(-self.status).name}"
        return f"exited with status {self.status}"


class Workspace:
    """A scratch folder in which any thread may run commands. `keep` spares it from removal."""

    def __init__(self, folder: Path, group: int) -> None:
        self.folder, self.keep = folder, False
        self._group, self._lock, self._open = group, threading.Lock(), True

    def run(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        consume: Callable[[str], bool] = lambda line: False,
    ) -> Ended:
        """Run `command` to its end. Lines for which `consume` is true are not kept."""
        with self._lock:
            if not self._open:
                return Ended(-signal.SIGKILL, "")
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env={**os.environ, **(env or {}), "TMPDIR": str(self.folder)},
                process_group=self._group,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        with child:
            try:
                lines = deque((x for x in child.stdout or () if not consume(x)), _KEPT_LINES)
            except BaseException:
                self.stop()
                raise
        return Ended(child.returncode, "".join(lines))

    def stop(self) -> None:
        """End every command, and start no more."""
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if self._open:
                self._open = False
                os.killpg(self._group, signal.SIGKILL)


@contextmanager
def workspace() -> Iterator[Workspace]:
    if os.name != "posix":
        raise EngineError("the CmdStan engine needs Linux, macOS or WSL. Use the stanli engine.")
    with explained("Set TMPDIR to a writable folder with free space."):
        folder = Path(tempfile.mkdtemp(prefix="stanflow-"))
        with subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        ) as watchdog:
            space = Workspace(folder, watchdog.pid)
            try:
                yield space
            finally:
                space.stop()
                if not space.keep:
                    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def explained(advice: str) -> Iterator[None]:
    """Turn a failure of the file system into one clear message."""
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        why = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
        raise EngineError(f"cannot use a file{where}: {why}. {advice}") from None
