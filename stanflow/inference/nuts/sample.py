"""The No-U-Turn sampler, run on the user's program as written."""

import time
from dataclasses import replace
from typing import Any

import xarray as xr

from stanflow import engines
from stanflow.engines.progress import bars
from stanflow.engines.run import Inits, starts
from stanflow.errors import DataError, EngineError
from stanflow.inference.nuts import pilot
from stanflow.problem import Problem
from stanflow.quantities.draws import to_tree
from stanflow.runs import NutsRun
from stanflow.samplers.settings import require_known


def fit(
    problem: Problem,
    *,
    chains: int = 4,
    draws: int | None = None,
    seed: int,
    warmup: int | None = None,
    thin: int = 1,
    inits: Inits = None,
    adapt_delta: float | None = None,
    max_treedepth: int | None = None,
    metric: str | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Sample the posterior, keeping `draws` draws of each chain.

    A pilot run does the warm-up, under the settings given. With `warmup` or `inits`, Stan does.
    """
    optional = {
        "draws": draws,
        "warmup": warmup,
        "inits": inits,
        "adapt_delta": adapt_delta,
        "max_treedepth": max_treedepth,
        "metric": metric,
        "threads": threads,
    }
    given: dict[str, Any] = {name: value for name, value in optional.items() if value is not None}
    asked = engines.Sampler(chains=chains, thin=thin, seed=seed, **given)
    _check_inits(problem, asked)
    code = problem.source.text
    engines.prepare(code, problem.engine)
    began = time.perf_counter()
    if warmup is not None or inits is not None or metric == "unit_e":
        tuned = pilot.Tuned(asked, "Stan's standard warm-up, with the settings given.")
    else:
        with bars(["Pilot run"], show=progress):
            tuned = pilot.tune(problem, asked, metric=metric)
    sampler, chosen, several_modes = tuned
    seconds = time.perf_counter() - began
    try:
        run = engines.sample(code, problem.data, sampler, engine=problem.engine, progress=progress)
    except (DataError, EngineError) as error:
        raise type(error)(problem.source.locate(str(error))) from None
    record = replace(
        NutsRun(**run.info),
        chosen=chosen,
        several_modes=several_modes,
        given={name: value for name, value in asked.described().items() if name in given},
        seconds=run.info["seconds"] + seconds,
        rejections={problem.source.locate(k): n for k, n in run.info["rejections"].items()},
    )
    tree = to_tree(problem, run.draws, run.stats, method="nuts", seed=asked.seed, info=record)
    tree.attrs["chosen"] = chosen
    return tree


def _check_inits(problem: Problem, sampler: engines.Sampler) -> None:
    """Stan would ignore a misspelled name without a word."""
    named = {name for values in starts(sampler.inits, sampler.chains)[1] for name in values}
    parameters = [declaration.name for declaration in problem.program.parameters]
    require_known("inits", sorted(map(str, named)), parameters, problem.declarations)
