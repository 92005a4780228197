"""Finding a CmdStan to use, and checking that it is recent and complete."""

import hashlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from stanflow.errors import EngineError

VERSION = "2.39"
OLDEST = (2, 37)
LINUX = sys.platform == "linux"
EXTENSION = ".exe" if sys.platform == "win32" else ""
MOVE_TOOLCHAIN = "Set STANFLOW_TOOLCHAIN to a writable folder with 3 GB free."
LOCAL = Path(__file__).with_name("local.mk")  # our own toolchain's `make/local` on Linux
MARKER = "stanflow-packages.txt"  # written last, so it marks a finished installation


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan. `prefix` is set if it is stanflow's own, which has a compiler beside it."""

    cmdstan: Path
    origin: str
    prefix: Path | None = None

    @property
    def version(self) -> str:
        match = re.search(rb"CMDSTAN_VERSION := (\S+)", (self.cmdstan / "makefile").read_bytes())
        return match[1].decode() if match else "unknown"

    @property
    def identity(self) -> str:
        """Changes whenever the same program could compile to something else."""
        settings = self.prefix / MARKER if self.prefix else self.cmdstan / "make" / "local"
        flags = () if self.prefix else ("CXX", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "STANCFLAGS")
        switches = () if self.prefix else sorted(n for n in os.environ if n.startswith("STAN_"))
        return digest(
            os.fsencode(self.cmdstan),
            self.version.encode(),
            settings.read_bytes() if settings.exists() else b"",
            LOCAL.read_bytes(),
            *(os.fsencode(f"{name}={os.environ.get(name, '')}") for name in (*flags, *switches)),
        )


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def own_prefix() -> Path:
    """Where stanflow's own toolchain is, or would be."""
    # macOS's data folder has a space in its name, which make cannot take.
    default = platformdirs.user_data_path("stanflow") if LINUX else Path.home() / ".stanflow"
    home = Path(os.environ.get("STANFLOW_TOOLCHAIN") or default).expanduser().absolute()
    return home / f"cmdstan-{VERSION}-{platform.machine()}"


def is_named() -> bool:
    """Whether the user has named a CmdStan in the environment."""
    return bool(os.environ.get("CMDSTAN"))


def find() -> Toolchain | None:
    """The CmdStan that CMDSTAN names, else stanflow's own, else one that cmdstanpy finds."""
    if is_named():
        named = Path(os.environ["CMDSTAN"]).expanduser().absolute()
        return _checked(Toolchain(named, "named by CMDSTAN"))
    if toolchain := installed():
        return toolchain
    if not (Path.home() / ".cmdstan").is_dir():  # spares the import
        return None
    import cmdstanpy

    try:
        return _checked(Toolchain(Path(cmdstanpy.cmdstan_path()), "found by cmdstanpy"))
    except (ValueError, EngineError):
        return None
    finally:
        os.environ.pop("CMDSTAN", None)  # cmdstanpy sets it, which would change the order above


def _checked(toolchain: Toolchain) -> Toolchain:
    where = f"{toolchain.cmdstan} ({toolchain.origin})"
    advice = "Point CMDSTAN at a recent CmdStan, or unset it to use stanflow's own."
    if not (toolchain.cmdstan / "makefile").is_file():
        raise EngineError(f"{where} is not a CmdStan folder: it has no makefile. {advice}")
    if tuple(map(int, re.findall(r"\d+", toolchain.version))) < OLDEST:
        raise EngineError(
            f"{where} is CmdStan {toolchain.version}; "
            f"stanflow needs {OLDEST[0]}.{OLDEST[1]} or later. {advice}"
        )
    return toolchain


def installed() -> Toolchain | None:
    """stanflow's own toolchain, if its installation is complete."""
    prefix = own_prefix()
    needed = [MARKER, "bin/cmdstan/makefile", "bin/cmdstan/bin/stanc", *["bin/clang++"] * LINUX]
    if all(os.access(prefix / name, os.F_OK) for name in needed):
        return Toolchain(prefix / "bin" / "cmdstan", "stanflow's own", prefix)
    return None


def conda_environment(toolchain: Toolchain) -> Path | None:
    """The conda environment that holds this CmdStan and its compiler, if there is one."""
    prefix = toolchain.cmdstan.parent.parent
    return prefix if (prefix / "etc/conda/activate.d/cmdstan_activate.sh").exists() else None


def missing_tool(toolchain: Toolchain) -> str:
    """What a user's own CmdStan lacks, with the remedy; empty if nothing.

    On Windows, cmdstanpy looks for make in places of its own.
    """
    make = (os.environ.get("MAKE") or "make").split()[0]
    if sys.platform == "win32" or conda_environment(toolchain) or shutil.which(make):
        return ""
    return (
        f"the CmdStan in {toolchain.cmdstan} needs `{make}`, which is not on the PATH. Install "
        "make and a C++ compiler, or unset CMDSTAN and run `stanflow setup`, which brings both."
    )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock beside `path`. The system frees it if this process dies."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        yield
