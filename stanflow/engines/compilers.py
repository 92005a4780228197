"""The two ways from `model.stan` to the executable `model`, inside a workspace."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

from stanflow.engines.processes import Ended, Workspace, explained
from stanflow.engines.progress import bars
from stanflow.engines.toolchain import FAST, MOVE_TOOLCHAIN, Toolchain, digest, locked
from stanflow.errors import EngineError

STALE_HEADER = re.compile(r"\bPCH\b|precompiled (header|file)|AST file|\.gch|\.pch")
_FLAGS = (
    "-std=c++17 -O2 -fPIC -w -ffp-contract=off -pthread -D_REENTRANT -DNDEBUG "
    "-DBOOST_DISABLE_ASSERTS -DTBB_INTERFACE_NEW"
)
_CMDSTANPY = """
import sys, cmdstanpy
cmdstanpy.disable_logging()
try:
    cmdstanpy.compile_stan_file("model.stan")
except ValueError as error:
    sys.exit(str(error))
"""
# conda's compilers are found only through the variables that its activation scripts set.
_ACTIVATE = """
export CONDA_PREFIX="$0" PATH="$0/bin:$PATH"
named=$CMDSTAN
for script in "$0"/etc/conda/activate.d/*.sh; do . "$script" >/dev/null; done
CMDSTAN=$named exec "$@"
"""


def is_fast(toolchain: Toolchain) -> bool:
    return FAST and toolchain.prefix is not None


def recipe(toolchain: Toolchain, code: str) -> str:
    """The flags that `compile_model` uses."""
    return f"{_level(code)} {_FLAGS}" if is_fast(toolchain) else "make"


def compile_model(toolchain: Toolchain, code: str, space: Workspace) -> Ended:
    (space.folder / "model.stan").write_text(code, encoding="utf-8")
    if not is_fast(toolchain):
        return _with_cmdstanpy(toolchain, space)
    ended = _with_clang(toolchain, _level(code), space)
    if ended.status and STALE_HEADER.search(ended.text):
        _header_path(toolchain).unlink(missing_ok=True)
        ended = _with_clang(toolchain, _level(code), space)
    if ended.status and _level(code) != "--O0":
        ended = _with_clang(toolchain, "--O0", space)
    return ended


def _level(code: str) -> str:
    """stanc's optimiser speeds up gradients, but is not trusted to inline a user's functions."""
    return "--O0" if re.search(r"\bfunctions\b", code) else "--O1"


def _with_cmdstanpy(toolchain: Toolchain, space: Workspace) -> Ended:
    command: list[str | Path] = [sys.executable, "-c", _CMDSTANPY]
    if environment := conda_environment(toolchain):
        command = ["bash", "-c", _ACTIVATE, environment, *command]
    elif missing := missing_tool(toolchain):
        raise EngineError(missing)
    return space.run(command, env={"CMDSTAN": str(toolchain.cmdstan), "PYTHONUTF8": "1"})


def conda_environment(toolchain: Toolchain) -> Path | None:
    """The conda environment that holds this CmdStan and its compiler, if there is one."""
    prefix = toolchain.cmdstan.parent.parent
    return prefix if (prefix / "etc/conda/activate.d/cmdstan_activate.sh").exists() else None


def missing_tool(toolchain: Toolchain) -> str:
    """What a user's own CmdStan lacks, with the remedy; empty if nothing."""
    make = (os.environ.get("MAKE") or "make").split()[0]
    if conda_environment(toolchain) or shutil.which(make):
        return ""
    return (
        f"the CmdStan in {toolchain.cmdstan} needs `{make}`, which is not on the PATH. Install "
        "make and a C++ compiler, or unset CMDSTAN and run `stanflow setup`, which brings both."
    )


def _with_clang(toolchain: Toolchain, level: str, space: Workspace) -> Ended:
    cmdstan, libraries = toolchain.cmdstan, toolchain.cmdstan.parent.parent / "lib"
    header = precompiled_header(toolchain, space)
    sundials = sorted(cmdstan.glob("stan/lib/stan_math/lib/sundials_*/lib/*.a"))
    ended = space.run([cmdstan / "bin" / "stanc", level, "--o=model.cpp", "model.stan"])
    if ended.status:
        return ended
    return space.run(
        [
            *_clang(toolchain),
            *("-include-pch", header, "model.cpp", cmdstan / "src/cmdstan/main.o"),
            *("-L", libraries, "-Xlinker", "-rpath", "-Xlinker", libraries),
            *("-Wl,--disable-new-dtags,--gc-sections,--allow-shlib-undefined", "-s"),
            *sundials,
            *("-ltbb", "-o", "model"),
        ],
        env=dict.fromkeys(("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"), ""),
    )


def _clang(toolchain: Toolchain) -> list[str]:
    cmdstan, prefix = toolchain.cmdstan, toolchain.cmdstan.parent.parent
    target, math = f"{platform.machine()}-conda-linux-gnu", "stan/lib/stan_math"
    patterns = ["src", "stan/src", math, f"{math}/lib/eigen_*", f"{math}/lib/boost_*"]
    patterns += [f"{math}/lib/sundials_*/include", f"{math}/lib/sundials_*/src/sundials"]
    includes = [prefix / "include", *(path for p in patterns for path in cmdstan.glob(p))]
    return [
        str(prefix / "bin" / "clang++"),
        "--no-default-config",
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix / target / 'sysroot'}",
        f"--target={target}",
        *_FLAGS.split(),
        *(f"-I{path}" for path in includes),
    ]


def _header_path(toolchain: Toolchain) -> Path:
    key = digest(toolchain.identity.encode(), _FLAGS.encode())
    return toolchain.cmdstan.parent.parent / f"model-header-{key}.pch"


def precompiled_header(toolchain: Toolchain, space: Workspace) -> Path:
    """Stan's headers, parsed once for all programs: most of the time of a plain build."""
    path = _header_path(toolchain)
    if path.exists():
        return path
    with explained(MOVE_TOOLCHAIN), locked(path), bars(["Preparing the compiler (once)"]):
        if not path.exists():
            source = toolchain.cmdstan / "stan/src/stan/model/model_header.hpp"
            flags = [
                "-fpch-instantiate-templates",
                "-Xclang",
                "-fno-pch-timestamp",
                "-fno-temp-file",
            ]
            part = path.with_suffix(".part")
            ended = space.run([*_clang(toolchain), *flags, "-x", "c++-header", source, "-o", part])
            if ended.status:
                part.unlink(missing_ok=True)
                raise EngineError(
                    f"the compiler {ended.how} while preparing Stan's headers:\n"
                    f"{ended.text[-600:].strip()}\nCheck the free disk space and memory, or "
                    f"delete {path.parent} and run `stanflow setup`."
                )
            part.replace(path)
    return path
