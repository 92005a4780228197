"""The textbook quadratic approximation: a normal at the mode, on the constrained scale."""

import numpy as np
import xarray as xr

from stanflow.dialect import setting
from stanflow.errors import StanflowError
from stanflow.inference.approximate.laplace import describe_normal, draw_normal
from stanflow.inference.correction import CHECKED_DRAWS, normal_fit
from stanflow.inference.mode import Mode, climb
from stanflow.inference.target import ConstrainedScale, Target
from stanflow.problem import Problem


def fit(problem: Problem, *, seed: int, chains: int = 4, draws: int = 1000) -> xr.DataTree:
    """Draw from the normal, leaving out what falls where the posterior is zero."""
    target = Target(problem, "quadratic", seed)
    scale = ConstrainedScale(target, f"use {setting('method', 'laplace')}")
    mode = _peak(target, scale)
    points, log_ratios = np.empty((0, scale.size)), np.empty(0)
    while np.isfinite(log_ratios).sum() < max(chains * draws, CHECKED_DRAWS):
        more, log_normal = draw_normal(target.rng, mode, CHECKED_DRAWS)
        points = np.concatenate([points, more])
        log_ratios = np.concatenate([log_ratios, scale.evaluator.log_densities(more) - log_normal])
        if np.isfinite(log_ratios).mean() < 0.02:
            raise StanflowError(
                "nearly all of the normal at the mode lies outside the parameters' bounds. "
                "Use 'laplace', which works on the unconstrained scale."
            )
    normal = describe_normal(mode, scale.names)
    return normal_fit(target, scale.values(points), log_ratios, chains, draws, normal)


def _peak(target: Target, scale: ConstrainedScale) -> Mode:
    """The mode on the constrained scale, sought from the nearby unconstrained modes."""
    spread = scale.convert(target.rough_fit.draw(target.rng, 200))
    spread = np.median(np.abs(spread - np.median(spread, axis=0)), axis=0)
    starts = scale.convert(target.rough_fit.centres)
    peaks = [mode for x in starts if (mode := climb(scale.evaluator, x, spread=spread)).found]
    if not peaks:
        raise StanflowError(
            "'quadratic' found no peak to put a normal on: the density is flat, or highest on a "
            "parameter's bound, or rises without limit. Try 'laplace', or 'nuts'."
        )
    return max(peaks, key=lambda mode: mode.log_mass)
