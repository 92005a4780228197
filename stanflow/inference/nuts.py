"""The No-U-Turn sampler, run on the user's program as written."""

from typing import Any

import xarray as xr

from stanflow import engines
from stanflow.engines.run import Inits
from stanflow.inference.draws import to_tree
from stanflow.problem import Problem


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
    progress: bool = True,
) -> xr.DataTree:
    """Sample the posterior, keeping `draws` draws of each chain."""
    optional = {
        "draws": draws,
        "warmup": warmup,
        "inits": inits,
        "adapt_delta": adapt_delta,
        "max_treedepth": max_treedepth,
        "metric": metric,
    }
    given: dict[str, Any] = {name: value for name, value in optional.items() if value is not None}
    sampler = engines.Sampler(chains=chains, thin=thin, seed=seed, **given)
    run = engines.sample(
        problem.source.text, problem.data, sampler, engine=problem.engine, progress=progress
    )
    return to_tree(problem, run.draws, run.stats, method="nuts", seed=sampler.seed, info=run.info)
