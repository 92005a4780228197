"""Leave-one-out estimates for a block of observations, from ArviZ's smoothed weights.

Arrays have a row for each observation and a column for each draw. See Vehtari, Gelman and
Gabry (2017), "Practical Bayesian model evaluation using leave-one-out cross-validation and WAIC".
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
from arviz_stats.base import array_stats

from stanflow.arrays import Array, Draws, count

# While no draw has twice the mean weight, leaving the observation out changes next to nothing.
EVEN = 2.0
CONSTANT = 1e-9
_TIED_WEIGHT = 0.01


@dataclass(frozen=True)
class LeftOut:
    """For each observation: its log score left out and left in, and how its weights behave.

    `unevenness` is the largest raw weight over the mean. `pareto_k` is 0 where the estimate is
    exact, and NaN where smoothing was skipped.
    """

    elpd: Array
    lppd: Array
    pareto_k: Array
    unevenness: Array

    @classmethod
    def join(cls, blocks: Iterable["LeftOut"]) -> "LeftOut":
        parts = list(blocks)
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def update(self, rows: Array, better: "LeftOut") -> None:
        for f in fields(self):
            getattr(self, f.name)[rows] = getattr(better, f.name)


def leave_out(log_lik: Array, r_eff: float, *, smoothed: float = 1) -> tuple[LeftOut, Array]:
    """The estimates and the normalised weights, from finite log-likelihoods.

    Fitting a Pareto tail costs thirty times as much as the rest. It is done for every observation
    whose weights are uneven, and for the share `smoothed` of the block whose weights are least
    even.
    """
    lowest, highest = log_lik.min(axis=1), log_lik.max(axis=1)
    weights = np.exp(lowest[:, None] - log_lik)
    mean = weights.mean(axis=1)
    weights /= weights.sum(axis=1, keepdims=True)
    elpd, unevenness = lowest - np.log(mean), 1 / mean
    exact = highest - lowest < CONSTANT
    pareto_k = np.where(exact, 0.0, np.nan)
    tails = unevenness >= EVEN
    tails[np.argsort(-unevenness)[: math.ceil(smoothed * len(tails))]] = True
    for i in np.flatnonzero(tails & ~exact):
        log_weights, pareto_k[i] = _smooth(log_lik[i], r_eff)
        if log_weights is None:
            pareto_k[i] = k_of_ties(weights[i].max())
        else:
            weights[i] = np.exp(log_weights)
            elpd[i] = log_mean_exp(log_weights + log_lik[i]) + math.log(log_lik.shape[1])
    return LeftOut(elpd, log_mean_exp(log_lik), pareto_k, unevenness), weights


def k_of_ties(largest_weight: Array) -> Array:
    """The k to give where tied draws leave no tail to fit. Many equal weights are safe."""
    return np.where(largest_weight <= _TIED_WEIGHT, 0.0, np.inf)


def _smooth(log_lik: Array, r_eff: float) -> tuple[Array | None, float]:
    try:
        with np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(log_lik, r_eff)  # which negates its input
    except ValueError:
        return None, math.nan
    return (log_weights if np.isfinite(k) else None), float(k)


def log_mean_exp(values: Array) -> Array:
    """The log of the mean over draws; several times as fast as SciPy's `logsumexp`."""
    top = values.max(axis=-1)
    return np.asarray(top + np.log(np.exp(values - top[..., None]).mean(axis=-1)))


def relative_efficiency(draws: Draws, chains: int) -> float:
    """The mean ESS of the parameters over the number of draws, as ArviZ takes it for LOO."""
    if chains == 1 or not draws:
        return 1.0
    flat = [value.reshape(chains, len(value) // chains, -1) for value in draws.values()]
    ess = [array_stats.ess(v, chain_axis=0, draw_axis=1, method="mean") for v in flat if v.size]
    ratio = float(np.mean(np.concatenate(ess))) / count(draws) if ess else 1.0
    return ratio if math.isfinite(ratio) else 1.0
