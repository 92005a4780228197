"""The integral of an unnormalised density, from draws of it: bridge sampling.

The optimal bridge is Meng and Wong's (1996), the symmetrised target Meng and Schilling's (2002)
warp III, and the error Frühwirth-Schnatter's (2004).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from stanflow.arrays import Array

_FEWEST_PROPOSALS = 4000


@dataclass(frozen=True)
class Integral:
    """The log of an integral and its Monte Carlo standard error; `draws` is 0 if none were used."""

    log_value: float
    mcse: float
    draws: int = 0


def bridge(
    log_density: Callable[[Array], Array], draws: Array, rng: np.random.Generator
) -> Integral:
    """Integrate exp(`log_density`) over all of R^d, given (chain, draw, d) draws of that density.

    A normal proposal is fitted to the first half of each chain, and only the second half enters the
    estimate. Draws that did both would bias the estimate and hide its error.
    """
    chains, length, size = draws.shape
    first_half, second_half = draws[:, : length // 2].reshape(-1, size), draws[:, length // 2 :]
    centre, factor = _normal_fit(first_half)
    log_scale = np.log(np.diag(factor)).sum() + size / 2 * math.log(2 * math.pi)

    def log_ratios(points: Array, standard: Array) -> Array:
        both = np.stack([log_density(points), log_density(2 * centre - points)])
        symmetrised = np.logaddexp(*np.where(np.isnan(both), -np.inf, both)) - math.log(2)
        return np.asarray(symmetrised + 0.5 * np.square(standard).sum(axis=1) + log_scale)

    points = second_half.reshape(-1, size)
    at_draws = log_ratios(points, solve_triangular(factor, (points - centre).T, lower=True).T)
    standard = rng.standard_normal((max(len(points), _FEWEST_PROPOSALS), size))
    at_proposals = log_ratios(centre + standard @ factor.T, standard)
    if not np.isfinite(at_draws).all() or not np.isfinite(at_proposals.max()):
        return Integral(math.nan, math.inf, chains * length)
    return Integral(*_solve(at_draws.reshape(chains, -1), at_proposals), chains * length)


def _normal_fit(points: Array) -> tuple[Array, Array]:
    """The mean and a Cholesky factor, with the correlations shrunk by cross-validation."""
    centre, spread = points.mean(axis=0), points.std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    standard = (points - centre) / spread
    count, size = standard.shape
    halves = standard[: count // 2], standard[count // 2 :]
    values, vectors = np.linalg.eigh(halves[0].T @ halves[0] / len(halves[0]))
    held_out = np.square(halves[1] @ vectors).mean(axis=0)
    weights = np.logspace(-12, 0, 97)[:, None]
    shrunk = (1 - weights) * np.maximum(values, 0) + weights
    weight = weights[np.argmin((np.log(shrunk) + held_out / shrunk).sum(axis=1)), 0]
    correlation = (1 - weight) * standard.T @ standard / count + weight * np.eye(size)
    return centre, spread[:, None] * np.linalg.cholesky(correlation)


def _solve(at_draws: Array, at_proposals: Array) -> tuple[float, float]:
    """The root of the bridge identity and its error, from log(target / proposal) at both sets."""
    odds = math.log(_effective(at_draws) / len(at_proposals))
    middle = float(np.median(at_draws))
    at_draws, at_proposals = at_draws - middle + odds, at_proposals - middle + odds

    def imbalance(log_value: float) -> float:
        proposed = logsumexp(log_expit(at_proposals - log_value)) - math.log(at_proposals.size)
        drawn = logsumexp(log_expit(log_value - at_draws)) - math.log(at_draws.size)
        return float(proposed - drawn - odds)

    reach = max(np.abs(at_draws).max(), abs(at_proposals.max())) + 100
    root = brentq(imbalance, -reach, reach, xtol=1e-10, maxiter=1000)
    proposed = _relative(log_expit(at_proposals - root))
    drawn = _relative(log_expit(root - at_draws))
    variance = proposed.var(ddof=1) / proposed.size + drawn.var(ddof=1) / _effective(drawn)
    return middle + root, math.sqrt(variance)


def _relative(logs: Array) -> Array:
    """exp(`logs`) over its mean."""
    return np.asarray(np.exp(logs - logsumexp(logs)) * logs.size)


def _effective(chains: Array) -> float:
    """The effective sample size for a mean, never more than the number of draws."""
    return float(np.fmin(array_stats.ess(chains, method="mean"), chains.size))
