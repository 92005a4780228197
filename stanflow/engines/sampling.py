"""Choosing between the two engines, and running NUTS with the one that is chosen."""

import sys
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from stanflow.engines.cmdstan import algorithms
from stanflow.engines.evaluator import Evaluator
from stanflow.engines.outputs import is_part_of
from stanflow.engines.run import Run, Sampler, cores
from stanflow.engines.stanli import sampling as stanli
from stanflow.engines.stanli.clearance.rewrites import without_generated
from stanflow.engines.stanli.hosted import validate
from stanflow.engines.toolchain.cache import build, is_built
from stanflow.engines.toolchain.configuration import is_parallel
from stanflow.engines.toolchain.installation import NoCompilerError, obstacle
from stanflow.errors import StanflowError

_announced: set[str] = set()


def usable(engine: str) -> str:
    """`engine`, or stanli if CmdStan is unavailable. The user is told of that once."""
    if engine not in ("cmdstan", "stanli"):
        raise StanflowError(f"unknown engine {engine!r}: use 'cmdstan' or 'stanli'")
    if engine == "stanli" or not (why := obstacle()):
        return engine
    if why not in _announced:
        _announced.add(why)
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


def wait_for_build(code: str, *, progress: bool) -> float:
    """Have `code` built by CmdStan, and return the seconds that this took."""
    began = time.perf_counter()
    build(code, progress=progress)
    return time.perf_counter() - began


def sample(
    code: str,
    data: Mapping[str, Any],
    sampler: Sampler,
    *,
    engine: str = "cmdstan",
    progress: bool = True,
    dropped: Collection[str] = (),
) -> Run:
    """Run NUTS on the program as written, and return all its variables but those `dropped`."""
    threads = sampler.threads or max(1, cores() // sampler.chains)
    sampler = replace(sampler, threads=threads if is_parallel(code) else None)
    if usable(engine) == "cmdstan":
        with suppress(NoCompilerError):  # the installation has just failed
            return algorithms.sample(code, data, sampler, progress=progress, dropped=dropped)
        usable(engine)  # tells the user
    run = _sample_with_stanli(code, data, sampler, progress)
    kept = {name: value for name, value in run.draws.items() if not is_part_of(name, dropped)}
    if len(kept) < len(run.draws):  # a view would hold on to the columns that were dropped
        return replace(run, draws={name: value.copy() for name, value in kept.items()})
    return run


def _sample_with_stanli(
    code: str, data: Mapping[str, Any], sampler: Sampler, progress: bool
) -> Run:
    """Generated quantities are computed afterwards: if they failed, stanli would blank the draw."""
    began, total, rejections = time.perf_counter(), sampler.chains * sampler.draws, {}
    validate(code)
    model_only = without_generated(code)
    evaluator = None
    if model_only != code:
        evaluator = Evaluator(code, data, seed=sampler.seed, fallback=False)
    values, stats = stanli.sample(model_only, data, sampler, progress=progress)
    if evaluator and evaluator.generated:
        outputs = evaluator.generate(values, seed=sampler.seed, draws=total)
        values |= outputs.values
        rejections = {outputs.error: int(outputs.failed.sum())} if outputs.failed.any() else {}
    info = {
        "engine": "stanli",
        "versions": {"stanli": version("stanli")},
        "settings": sampler.described(),
        "seconds": time.perf_counter() - began,
        "rejections": rejections,
    }
    lead = (sampler.chains, sampler.draws)
    return Run({name: v.reshape(lead + v.shape[1:]) for name, v in values.items()}, stats, info)
