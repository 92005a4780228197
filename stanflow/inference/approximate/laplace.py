"""Laplace's approximation: a normal at the mode, on the unconstrained scale."""

import numpy as np
import xarray as xr
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.errors import StanflowError
from stanflow.inference.correction import CHECKED_DRAWS, normal_fit
from stanflow.inference.mode import LARGEST, Mode
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.quantities.draws import element_name


def fit(problem: Problem, *, seed: int, chains: int = 4, draws: int = 1000) -> xr.DataTree:
    """Draw from the normal with the log density's peak and curvature, then constrain."""
    target = Target(problem, "laplace", seed)
    if not target.modes:
        raise StanflowError(
            "'laplace' found no peak to put a normal on: the density is flat or rises without "
            f"limit (as in a centred hierarchy), or has over {LARGEST} parameters. Use 'nuts'."
        )
    mode = target.modes[0]
    points, log_normal = draw_normal(target.rng, mode, max(chains * draws, CHECKED_DRAWS))
    log_ratios = target.evaluator.log_densities(points) - log_normal
    normal = describe_normal(mode, [element_name("u", [k + 1]) for k in range(target.size)])
    return normal_fit(target, target.values(points), log_ratios, chains, draws, normal)


def draw_normal(rng: Generator, mode: Mode, count: int) -> tuple[Array, Array]:
    """Points from the normal at `mode`, and its log density there up to a constant."""
    z = rng.standard_normal((count, len(mode.point)))
    return mode.point + z @ mode.factor.T, -0.5 * np.sum(z**2, axis=1)


def describe_normal(mode: Mode, names: list[str]) -> xr.Dataset:
    """The normal itself, free of Monte Carlo error."""
    covariance = mode.factor @ mode.factor.T
    sd = np.sqrt(np.diag(covariance))
    return xr.Dataset(
        {
            "mode": ("parameter", mode.point),
            "sd": ("parameter", sd),
            "correlation": (("parameter", "other"), covariance / sd / sd[:, None]),
        },
        {"parameter": names, "other": names},
    )
