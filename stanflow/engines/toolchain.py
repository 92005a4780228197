"""Finding CmdStan, and installing stanflow's own where there is none."""

import hashlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from stanflow.engines.processes import explained, workspace
from stanflow.engines.progress import bars
from stanflow.errors import EngineError

VERSION = "2.39"
OLDEST = (2, 37)
FAST = sys.platform == "linux"
MOVE_TOOLCHAIN = "Set STANFLOW_TOOLCHAIN to a writable folder with 3 GB free."
_MARKER = "stanflow-packages.txt"


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan. `prefix` is set if it is stanflow's own, which has a compiler beside it."""

    cmdstan: Path
    origin: str
    prefix: Path | None = None

    @property
    def version(self) -> str:
        found = re.search(rb"CMDSTAN_VERSION := (\S+)", (self.cmdstan / "makefile").read_bytes())
        return found[1].decode() if found else "unknown"

    @property
    def identity(self) -> str:
        """Changes whenever the same program could compile to something else."""
        settings = self.prefix / _MARKER if self.prefix else self.cmdstan / "make" / "local"
        flags = () if self.prefix else ("CXX", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "STANCFLAGS")
        switches = () if self.prefix else sorted(n for n in os.environ if n.startswith("STAN_"))
        return digest(
            os.fsencode(self.cmdstan),
            self.version.encode(),
            settings.read_bytes() if settings.exists() else b"",
            *(os.fsencode(f"{name}={os.environ.get(name, '')}") for name in (*flags, *switches)),
        )


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def own_prefix() -> Path:
    """Where stanflow's own toolchain is, or would be."""
    # macOS's data folder has a space in its name, which make cannot take.
    default = platformdirs.user_data_path("stanflow") if FAST else Path.home() / ".stanflow"
    home = Path(os.environ.get("STANFLOW_TOOLCHAIN") or default).expanduser().absolute()
    return home / f"cmdstan-{VERSION}-{platform.machine()}"


def find() -> Toolchain | None:
    """The CmdStan that CMDSTAN names, else stanflow's own, else one that cmdstanpy finds."""
    if named := os.environ.get("CMDSTAN"):
        return _checked(Toolchain(Path(named).expanduser().absolute(), "named by CMDSTAN"))
    if own := _installed():
        return own
    import cmdstanpy

    try:
        found = Toolchain(Path(cmdstanpy.cmdstan_path()), "found by cmdstanpy")
        return _checked(found)
    except (ValueError, EngineError):
        return None
    finally:
        os.environ.pop("CMDSTAN", None)  # cmdstanpy sets it, which would change the order above


def require() -> Toolchain:
    return find() or install()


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


def _installed() -> Toolchain | None:
    prefix = own_prefix()
    needed = [_MARKER, "bin/cmdstan/makefile", "bin/cmdstan/bin/stanc", *["bin/clang++"] * FAST]
    if all(os.access(prefix / name, os.F_OK) for name in needed):
        return Toolchain(prefix / "bin" / "cmdstan", "stanflow's own", prefix)
    return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock beside `path`. The system frees it if this process dies."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        yield


def install(*, again: bool = False) -> Toolchain:
    """Install stanflow's own toolchain. It counts as whole only once its marker is written."""
    prefix = own_prefix()
    with explained(MOVE_TOOLCHAIN), locked(prefix):
        if not again and (done := _installed()):
            return done
        print(
            f"Installing CmdStan {VERSION} and a C++ compiler from conda-forge into {prefix} "
            "(once; 360 MB to download).",
            file=sys.stderr,
        )
        (prefix / _MARKER).unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        packages = fetch(prefix, [f"cmdstan={VERSION}", *["clangxx=23"] * FAST])
        (prefix / "marker.part").write_text("".join(sorted(packages)))
        (prefix / "marker.part").replace(prefix / _MARKER)
    return Toolchain(prefix / "bin" / "cmdstan", "stanflow's own", prefix)


def fetch(prefix: Path, specs: Sequence[str]) -> list[str]:
    """Put conda-forge's packages into `prefix`, and return a line for each."""
    packages = []
    with workspace() as space, bars(["Installing CmdStan"]) as move:

        def consume(line: str) -> bool:
            if line.startswith("progress "):
                move(0, float(line.split()[1]), "")
            elif line.startswith("package "):
                packages.append(line)
            return line.startswith(("progress ", "package "))

        script = Path(__file__).with_name("installer.py")
        ended = space.run([sys.executable, "-P", script, prefix, *specs], consume=consume)
    if ended.status:
        why = " ".join(ended.text.split())[-400:] or f"the installer {ended.how}"
        raise EngineError(
            f"could not install CmdStan from conda-forge: {why}\n"
            "Check the network and the free disk space, then run `stanflow setup`. Or set CMDSTAN "
            "to a CmdStan that you have, or use the stanli engine, which needs no compiler."
        )
    return packages
