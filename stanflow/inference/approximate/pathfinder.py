"""Pathfinder (Zhang et al. 2022), by CmdStan: normals along optimisation paths, then resampling."""

import math

import xarray as xr

from stanflow.inference.approximate.variational import approximate
from stanflow.inference.correction import CHECKED_DRAWS
from stanflow.inference.independent.importance import resampled_fit
from stanflow.inference.target import Target
from stanflow.problem import Problem


def fit(
    problem: Problem, *, seed: int, chains: int = 4, draws: int = 1000, paths: int = 4
) -> xr.DataTree:
    """Pool the draws of `paths` approximations, and resample them by importance."""
    target = Target(problem, "pathfinder", seed)
    per_path = math.ceil(max(2 * chains * draws, CHECKED_DRAWS) / paths)
    points, log_ratios = approximate(
        target,
        "pathfinder",
        draws=per_path,
        num_paths=paths,
        psis_resample=False,
        num_elbo_draws=200,
    )
    return resampled_fit(target, target.values(points), log_ratios, chains, draws)
