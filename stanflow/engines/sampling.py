"""The choice between the two engines."""

import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stanflow.engines.cmdstan import algorithms
from stanflow.engines.memory import require_room_for_draws
from stanflow.engines.run import Run, Sampler, cores
from stanflow.engines.stanli import sampling as stanli
from stanflow.engines.stanli.hosted import validate
from stanflow.engines.toolchain.cache import build, is_built
from stanflow.engines.toolchain.configuration import is_parallel
from stanflow.engines.toolchain.installation import NoCompilerError, obstacle
from stanflow.errors import StanflowError
from stanflow.language import parse

_told: set[str] = set()


def usable(engine: str) -> str:
    """`engine`, or stanli where CmdStan cannot be had; that is said once."""
    if engine not in ("cmdstan", "stanli"):
        raise StanflowError(f"unknown engine {engine!r}: use 'cmdstan' or 'stanli'")
    if engine == "stanli" or not (why := obstacle()):
        return engine
    if why not in _told:
        _told.add(why)
        print(f"Using stanli, which needs no compiler. {why}", file=sys.stderr)
    return "stanli"


def prepare(code: str, engine: str = "cmdstan") -> threading.Thread | None:
    """Start to build `code` in the background, unless `engine` needs no build or has one."""

    def quietly() -> None:
        with suppress(StanflowError):  # `sample` meets the same error, and raises it
            build(code)

    if usable(engine) != "cmdstan" or is_built(code):
        return None
    validate(code)  # here, or else the thread would start a worker of its own for it
    thread = threading.Thread(target=quietly, name="stanflow-build", daemon=True)
    thread.start()
    return thread


def sample(
    code: str,
    data: Mapping[str, Any],
    sampler: Sampler,
    *,
    engine: str = "cmdstan",
    progress: bool = True,
) -> Run:
    """Run NUTS on the program as written."""
    require_room_for_draws(parse(code), data, sampler.chains * sampler.draws)
    threads = sampler.threads or max(1, cores() // sampler.chains)
    sampler = replace(sampler, threads=threads if is_parallel(code) else None)
    if usable(engine) == "cmdstan":
        with suppress(NoCompilerError):  # the installation has just failed
            return algorithms.sample(code, data, sampler, progress=progress)
        usable(engine)
    return stanli.sample(code, data, sampler, progress=progress)
