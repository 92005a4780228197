"""Pathfinder (Zhang et al. 2022), by CmdStan: normals along optimisation paths, then resampling."""

import math
from typing import Any

import numpy as np
import xarray as xr

from stanflow.engines.run import Inits, starts
from stanflow.inference.approximate.variational import approximate
from stanflow.inference.correction import CHECKED_DRAWS
from stanflow.inference.independent.importance import resampled_fit
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.samplers.settings import require_known

_MOST_WORK = 5_000_000  # parameters times values of data, to which a Hessian's cost is proportional
_RADIUS = 0.1  # from Stan's own, a large model's paths end far below the bulk


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    paths: int = 4,
    inits: Inits = None,
) -> xr.DataTree:
    """Pool the draws of `paths` approximations, and resample them by importance.

    With `inits`, or where a search for the mode would cost far more than the paths, they run on
    the program as written.
    """
    named = {name for values in starts(inits, paths)[1] for name in values}
    parameters = [declaration.name for declaration in problem.program.parameters]
    require_known("inits", sorted(map(str, named)), parameters, problem.declarations)
    work = problem.evaluator().size * sum(map(np.size, problem.data.values()))
    target = Target(problem, "pathfinder", seed, searched=inits is None and work <= _MOST_WORK)
    options: dict[str, Any] = {"num_elbo_draws": 200}
    if not target.searched:
        options = {"inits": _RADIUS if inits is None else inits}
    per_path = math.ceil(max(2 * chains * draws, CHECKED_DRAWS) / paths)
    points, log_ratios = approximate(
        target, "pathfinder", draws=per_path, num_paths=paths, psis_resample=False, **options
    )
    return resampled_fit(target, target.values(points), log_ratios, chains, draws)
