"""Slice sampling, along directions in which the posterior is roughly uncorrelated."""

from functools import partial
from typing import Any

import xarray as xr

from stanflow.inference.mcmc.chains import Length, Tuning, sample
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.samplers.kernels import Kernel, slices


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    thin: int = 1,
    inits: Any = None,
    width: float = 3.0,
) -> xr.DataTree:
    """Step out by `width` posterior standard deviations at a time, then shrink."""
    target = Target(problem, "slice", seed)

    def step(tuning: Tuning) -> Kernel:
        return partial(slices, width * tuning.factor.T)

    length = Length(chains, warmup, draws, thin)
    return sample(target, length, inits, step, Tuning(target.rough_fit.factors[0]))
