"""How cmdstanpy builds a program: the options, the environment, and our own `make/local`."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stanflow.engines.rejections import keeping_rejections
from stanflow.engines.toolchain.discovery import LINUX, LOCAL, Toolchain, conda_environment
from stanflow.files import overwrite
from stanflow.language import parse
from stanflow.language.tree import Call
from stanflow.language.walk import find

_PARALLEL = ("reduce_sum", "reduce_sum_static", "map_rect")
_TYPICAL = LOCAL.with_name("typical.stan")
_BOOST = LOCAL.with_name("boost_initializers.hpp")
_INSTANTIATE = """inline auto new_stanflow_typical(stan::io::var_context& data) {
  return new stanflow_typical_namespace::stanflow_typical(data);
}
"""
# A make that runs stanflow passes its own switches and variables down in these.
_OUTER_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "GNUMAKEFLAGS")
# conda's compilers are found only through the variables that its activation scripts set.
_ACTIVATE = """
export CONDA_PREFIX="$0" PATH="$0/bin:$PATH"
for script in "$0"/etc/conda/activate.d/*.sh; do . "$script" >/dev/null; done
exec "$1" -I -c 'import json, os; print(json.dumps(dict(os.environ)))'
"""


@dataclass(frozen=True)
class Recipe:
    """The options of a build: whether it uses stanc's optimiser, and whether it has threads."""

    optimise: bool
    threads: bool

    @classmethod
    def of(cls, toolchain: Toolchain, code: str) -> "Recipe":
        """stanc's optimiser speeds up gradients, but is not trusted with every program."""
        return cls(uses_clang(toolchain) and _may_be_optimised(code), is_parallel(code))


@lru_cache(maxsize=64)
def _may_be_optimised(code: str) -> bool:
    """Not if it would inline the user's functions, or drop a statement that may reject."""
    program = parse(code)
    return not program.functions and keeping_rejections(program) is program


@lru_cache(maxsize=64)
def is_parallel(code: str) -> bool:
    """Whether the program can share one gradient among several threads."""
    return any(call.name in _PARALLEL for call in find(Call, parse(code)))


def uses_clang(toolchain: Toolchain) -> bool:
    """Whether this is our own toolchain on Linux, whose `make/local` is ours."""
    return LINUX and toolchain.prefix is not None


def is_ready(toolchain: Toolchain, recipe: Recipe) -> bool:
    """Whether our own toolchain is configured, and make has precompiled Stan's headers in it."""
    header = "model_header_threads_[0-9]*.gch" if recipe.threads else "model_header_[0-9]*.gch"
    return _is_configured(toolchain) and any(_headers(toolchain).glob(header))


def configure(toolchain: Toolchain) -> None:
    """Bring our own toolchain's `make/local` up to date. The caller holds its lock."""
    if not _is_configured(toolchain):
        drop_headers(toolchain)
        _write_typical_header(toolchain)
        overwrite(toolchain.cmdstan / "make" / "local", LOCAL.read_text(encoding="utf-8"))


def _write_typical_header(toolchain: Toolchain) -> None:
    """Translate a typical program, so that the precompiled header holds the templates it uses.

    The code that would make it the executable's model is cut off. One line in its place has the
    compiler instantiate its methods.
    """
    stanc, header = toolchain.cmdstan / "bin" / "stanc", toolchain.cmdstan / "make" / "typical.hpp"
    options = "--O1", "--name=stanflow_typical", "--o=/dev/stdout"
    code = subprocess.run([stanc, *options, _TYPICAL], capture_output=True, check=True).stdout
    model = code.decode(errors="replace").partition("using stan_model")[0]
    overwrite(header, _BOOST.read_text(encoding="utf-8") + model + _INSTANTIATE)


def _is_configured(toolchain: Toolchain) -> bool:
    local, header = (toolchain.cmdstan / "make" / name for name in ("local", "typical.hpp"))
    with suppress(FileNotFoundError):
        has_settings = local.read_bytes() == LOCAL.read_bytes()
        return has_settings and header.read_bytes().startswith(_BOOST.read_bytes())
    return False


def drop_headers(toolchain: Toolchain) -> None:
    shutil.rmtree(_headers(toolchain), ignore_errors=True)
    for header in toolchain.cmdstan.parent.parent.glob("*.pch"):
        header.unlink(missing_ok=True)


def _headers(toolchain: Toolchain) -> Path:
    return toolchain.cmdstan / "stan/src/stan/model/model_header.hpp.gch"


def environment(toolchain: Toolchain) -> dict[str, str]:
    """The variables for make. Our own clang gets none of the user's, which could change a build."""
    variables = {name: value for name, value in os.environ.items() if name not in _OUTER_MAKE}
    if uses_clang(toolchain):
        variables = {
            "PATH": os.pathsep.join([f"{toolchain.prefix}/bin", os.environ.get("PATH", "")])
        }
    elif prefix := conda_environment(toolchain):
        command = ["bash", "-c", _ACTIVATE, str(prefix), sys.executable]
        variables = json.loads(subprocess.check_output(command, env=variables))
    return variables | {"CMDSTAN": str(toolchain.cmdstan)}
