"""Ranks, and simultaneous bands for their ECDF (Talts et al. 2018; Säilynoja et al. 2022)."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, poisson

from stanflow.arrays import Array

RANKED_DRAWS = 99
LEVELS = np.arange(1, RANKED_DRAWS + 1) / (RANKED_DRAWS + 1)


@dataclass(frozen=True)
class Band:
    """The fewest and the most ranks that may be at or below 0, 1, ..., `RANKED_DRAWS` - 1."""

    lower: Array
    upper: Array

    def excess(self, counts: Array) -> Array:
        """How far each row of `counts` goes, in half-widths of the band; above 1 is outside."""
        middle, half = (self.upper + self.lower) / 2, (self.upper - self.lower + 1) / 2
        return np.asarray((np.abs(counts - middle) / half).max(axis=-1))


def rank(truth: Array, draws: Array, rng: np.random.Generator) -> Array:
    """The rank of each of `truth` among (draw, quantity) values; ties are broken at random."""
    return np.asarray((draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1))


def cumulative(ranks: Array) -> Array:
    """From (simulation, quantity) ranks, the (quantity, level) counts that a band limits."""
    return np.asarray((ranks.T[:, :, None] <= np.arange(RANKED_DRAWS)).sum(axis=1))


def simultaneous_band(count: int, false_alarms: float) -> Band:
    """The narrowest band that `count` uniform ranks leave with probability <= `false_alarms`."""
    safe, unsafe = false_alarms / RANKED_DRAWS, 1.0
    for _ in range(25):
        level = (safe * unsafe) ** 0.5
        if coverage(_pointwise(count, level), count) >= 1 - false_alarms:
            safe = level
        else:
            unsafe = level
    return _pointwise(count, safe)


def coverage(band: Band, count: int) -> float:
    """The exact probability that `count` uniform ranks stay inside `band`.

    The numbers of each rank are independent Poisson variables, given that they add up to `count`.
    """
    step = np.trim_zeros(poisson.pmf(np.arange(count + 1), count / (RANKED_DRAWS + 1)), "b")
    inside = np.eye(1, count + 1)[0]
    for lower, upper in zip(band.lower, band.upper, strict=True):
        inside = np.convolve(inside, step)[: count + 1]
        inside[:lower] = inside[upper + 1 :] = 0
    return float(np.convolve(inside, step)[count] / poisson.pmf(count, count))


def _pointwise(count: int, level: float) -> Band:
    lower, upper = binom.interval(1 - level, count, LEVELS)
    return Band(lower.astype(int), upper.astype(int))
