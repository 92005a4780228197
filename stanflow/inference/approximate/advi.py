"""Automatic differentiation variational inference (Kucukelbir et al. 2017), by CmdStan."""

import xarray as xr

from stanflow.inference.approximate.variational import approximate
from stanflow.inference.correction import CHECKED_DRAWS, normal_fit
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.samplers.settings import check_choice


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    algorithm: str = "fullrank",
    iterations: int = 2000,
) -> xr.DataTree:
    """The nearest normal on the unconstrained scale; "meanfield" leaves out correlations.

    All `iterations` are run: Stan's stopping rule is relative to the size of the log density,
    so with much data it stops at once.
    """
    check_choice("algorithm", algorithm, ("fullrank", "meanfield"))
    target = Target(problem, "advi", seed)
    points, log_ratios = approximate(
        target,
        algorithm,
        draws=max(chains * draws, CHECKED_DRAWS),
        iter=iterations,
        grad_samples=20,
        eta=0.1,
        adapt_engaged=False,
        tol_rel_obj=1e-15,
    )
    return normal_fit(target, target.values(points), log_ratios, chains, draws)
