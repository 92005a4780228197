"""Installing stanflow's own CmdStan and compiler, on the systems that allow it."""

import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from stanflow.engines.progress import bars
from stanflow.engines.toolchain import discovery, installer
from stanflow.engines.toolchain.discovery import LINUX, MOVE_TOOLCHAIN, VERSION, Toolchain, locked
from stanflow.engines.workers.worker import Worker, explained
from stanflow.errors import EngineError
from stanflow.files import overwrite

_MACHINES = ("x86_64", "aarch64", "arm64")
_failures: dict[Path, str] = {}  # an installation that failed is tried again only by `setup`


class NoCompilerError(EngineError):
    """There is no CmdStan, and none can be installed. The message says why, and what to do."""


def require() -> Toolchain:
    """The CmdStan to use, installed now if there is none."""
    if why := obstacle():
        raise NoCompilerError(why)
    return discovery.find() or install()


def obstacle() -> str:
    """Why CmdStan is unavailable here, with the remedy, or else "". Nothing is downloaded."""
    if sys.platform == "darwin" and not _has_command_line_tools():
        return (
            "CmdStan needs Apple's Command Line Tools, which are not installed. "
            "To get them, run `xcode-select --install`."
        )
    why = _platform_obstacle() or _failures.get(discovery.own_prefix(), "")
    return "" if not why or discovery.is_named() or discovery.find() else why


def _platform_obstacle() -> str:
    if sys.platform == "win32":
        return (
            "CmdStan is not installed, and stanflow cannot install it on Windows. "
            "To get it, run `install_cmdstan --compiler`, or use WSL."
        )
    supported = sys.platform == "darwin" or (LINUX and platform.libc_ver()[0] == "glibc")
    if supported and platform.machine() in _MACHINES:
        return ""
    return (
        "CmdStan is not installed, and conda-forge has none for this system. "
        "To get it, install make and a C++ compiler, and run `install_cmdstan`."
    )


@cache
def _has_command_line_tools() -> bool:
    """Asking the compiler itself would open a dialogue that offers to install them."""
    return subprocess.run(["xcode-select", "-p"], capture_output=True).returncode == 0


def install(*, again: bool = False) -> Toolchain:
    """Install stanflow's own toolchain. It counts as installed only once its marker is written."""
    prefix = discovery.own_prefix()
    with explained(MOVE_TOOLCHAIN), locked(prefix):
        if not again and (done := discovery.installed()):
            return done
        if why := _failures.get(prefix):
            raise NoCompilerError(why)
        try:
            packages = fetch(prefix, [f"cmdstan={VERSION}", *["clangxx=23"] * LINUX])
        except NoCompilerError as error:
            _failures[prefix] = str(error)
            raise
        overwrite(prefix / discovery.MARKER, "".join(sorted(packages)))
    return Toolchain(prefix / "bin" / "cmdstan", "stanflow's own", prefix)


def forget_failures() -> None:
    _failures.clear()


def fetch(prefix: Path, specs: Sequence[str]) -> list[str]:
    """Replace `prefix` by conda-forge's packages, and return a line for each.

    Nothing is announced or removed until the channel has answered.
    """
    worker = Worker("rattler", Path(tempfile.gettempdir()))
    try:
        size = worker.call(installer.solve, specs)
        print(
            f"Installing CmdStan and a C++ compiler from conda-forge into {prefix} "
            f"(once; {size / 1e6:.0f} MB to download).",
            file=sys.stderr,
        )
        (prefix / discovery.MARKER).unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        with bars(["Installing CmdStan"]) as move:
            return worker.call(installer.install, prefix, hear=lambda share: move(0, share, ""))
    except EngineError as error:
        raise NoCompilerError(
            f"CmdStan could not be installed from conda-forge: {error}. Check the network and the "
            "free disk space, then run `stanflow setup`. Or set CMDSTAN to a CmdStan that you have."
        ) from None
    finally:
        worker.stop()
