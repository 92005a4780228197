"""Summaries of draws, each with its Monte Carlo standard error.

Draws are `(chain, draw)`, or one chain. Effective sample sizes are ArviZ's.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from stanflow.arrays import Array

_SLOPE_WINDOW = 0.2


@dataclass(frozen=True)
class Estimate:
    """A value and its Monte Carlo `error`, which for n independent draws is `spread / sqrt(n)`."""

    value: float
    error: float = 0.0
    spread: float = 0.0


def mean(draws: Any) -> Estimate:
    """The mean. For boolean draws this is the share that are true."""
    x = _chains(draws)
    return linearised(x.mean(), x)


def sd(draws: Any) -> Estimate:
    x = _chains(draws)
    return linearised(x.std(ddof=1), (x - x.mean()) ** 2 / (2 * x.std()))


def quantile(draws: Any, level: float) -> Estimate:
    """A quantile. Its error is that of the share of draws below it, over the density there."""
    x = _chains(draws)
    step = _SLOPE_WINDOW * min(level, 1 - level)
    low, value, high = np.quantile(x, [level - step, level, level + step])
    return linearised(value, (x <= value) * (high - low) / (2 * step))


def linearised(value: Any, terms: Any) -> Estimate:
    """An estimate that varies from run to run as the mean of `terms` does (the delta method)."""
    x = _chains(terms)
    spread = float(x.std(ddof=1))
    effective = float(array_stats.ess(x, method="mean")) if spread else math.inf
    return Estimate(float(value), spread / math.sqrt(effective), spread)


def describe(name: str, draws: Any, wanted: str) -> dict[str, Estimate]:
    """The summaries named in `wanted`, such as "mean sd median 2.5%", by label."""

    def estimate(word: str) -> Estimate:
        if word.endswith("%"):
            return quantile(draws, float(word[:-1]) / 100)
        return quantile(draws, 0.5) if word == "median" else {"mean": mean, "sd": sd}[word](draws)

    return {f"{name}: {word}": estimate(word) for word in wanted.split()}


def describe_exactly(name: str, distribution: Any, wanted: str) -> dict[str, float]:
    """What `describe` gives, for a SciPy distribution."""

    def value(word: str) -> float:
        if word.endswith("%"):
            return float(distribution.ppf(float(word[:-1]) / 100))
        return float(getattr(distribution, {"sd": "std", "variance": "var"}.get(word, word))())

    return {f"{name}: {word}": value(word) for word in wanted.split()}


def _chains(draws: Any) -> Array:
    return np.atleast_2d(np.squeeze(np.asarray(draws, float)))
