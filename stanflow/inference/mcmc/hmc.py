"""Hamiltonian Monte Carlo with a fixed step size and path length, both of which NUTS adapts."""

import math
from functools import partial
from typing import Any

import xarray as xr

from stanflow.errors import StanflowError
from stanflow.inference.mcmc.chains import Length, sample
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.samplers.kernels import leapfrog
from stanflow.samplers.settings import check_choice


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 200,
    thin: int = 1,
    inits: Any = None,
    step_size: float | None = None,
    steps: int | None = None,
    metric: str | None = None,
) -> xr.DataTree:
    """A given `step_size` is in unconstrained units; the default is in posterior sds.

    `metric` says which: "unit_e", or "dense_e" for the curvature at the mode. The default path
    is a quarter of an orbit, after which a normal target has forgotten where it began.
    """
    metric = metric or ("dense_e" if step_size is None else "unit_e")
    check_choice("metric", metric, ("unit_e", "dense_e"))
    if isinstance(step_size, dict):
        raise StanflowError("'hmc' takes one step_size for all parameters")
    target = Target(problem, "hmc", seed)
    step_size = step_size or 0.2 / target.size**0.25
    steps = steps or min(math.ceil(math.pi / 2 / step_size), 100)
    factor = target.rough_fit.factors[0] if metric == "dense_e" else None
    step = partial(leapfrog, step_size, steps, factor)
    settings = {"step_size": step_size, "steps": steps, "metric": metric}
    length = Length(chains, warmup, draws, thin)
    return sample(target, length, inits, lambda _: step, settings=settings)
