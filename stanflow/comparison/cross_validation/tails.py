"""PSIS-LOO in one pass over the draws, keeping only each observation's largest weights.

Pareto smoothing changes those alone, so the others are needed only as sums. The estimates are
those of `psis.leave_out`, from about a tenth of the memory.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from stanflow.arrays import Array, Draws, count
from stanflow.comparison.cross_validation import psis
from stanflow.comparison.cross_validation.observations import Observations
from stanflow.executors import run_all

_BLOCK = 250  # observations that stay in the processor's cache
_WORTH_A_PROCESS = 12_500  # observations
_TAIL_SHARE = 5  # the tail is a fifth of the draws at most, and just that if few are effective


def leave_out(observed: Observations, draws: Draws, r_eff: float, which: Array) -> psis.LeftOut:
    """The estimates for the sorted observations `which`, each with its Pareto k."""
    total = count(draws)
    length = min(total // _TAIL_SHARE, math.floor(3 * math.sqrt(total / r_eff)))
    runs = observed.log_lik_in_runs(draws, which, length + 1)
    tails = Tails.of(next(runs), total)
    with ThreadPoolExecutor(1) as thread:  # it takes in one run while the engine computes the next
        adding = thread.submit(lambda: None)
        for run in runs:
            adding.result()
            adding = thread.submit(tails.add, run)
        adding.result()
    parts = [tails[rows] for rows in _slices(len(which), _WORTH_A_PROCESS)]
    return psis.LeftOut.join(run_all(_estimates, parts, progress=False))


@dataclass(frozen=True)
class Tails:
    """Each observation's `lowest` terms, which have the largest weights, and sums of the others.

    `lowest` holds the tail and the one term beyond it. `weight` and `density` are the logs of the
    others' sums of exp(-term) and exp(term).
    """

    lowest: Array
    highest: Array
    weight: Array
    density: Array
    draws: int

    @classmethod
    def of(cls, first_run: Array, draws: int) -> "Tails":
        weight, density = np.full((2, first_run.shape[1]), -np.inf)
        return cls(first_run.T.copy(), first_run.max(axis=0), weight, density, draws)

    def __getitem__(self, rows: slice) -> "Tails":
        each = self.lowest[rows], self.highest[rows], self.weight[rows], self.density[rows]
        return Tails(*each, self.draws)

    def add(self, run: Array) -> None:
        """Take in more terms, `(draw, observation)`."""
        kept = self.lowest.shape[1]
        np.maximum(self.highest, run.max(axis=0), out=self.highest)
        for rows in _slices(len(self.lowest), _BLOCK):
            terms = np.hstack([self.lowest[rows], run[:, rows].T])
            terms.partition(kept - 1)
            self.lowest[rows], others = terms[:, :kept], terms[:, kept:]
            self.weight[rows] = np.logaddexp(self.weight[rows], _log_sum_exp(-others))
            self.density[rows] = np.logaddexp(self.density[rows], _log_sum_exp(others))


def _estimates(tails: Tails) -> psis.LeftOut:
    return psis.LeftOut.join(_of_block(tails[rows]) for rows in _slices(len(tails.lowest), _BLOCK))


def _of_block(tails: Tails) -> psis.LeftOut:
    terms, total = np.sort(tails.lowest), tails.draws
    log_weights, pareto_k = -terms, np.full(len(terms), np.nan)
    unevenness = total * np.exp(-terms[:, 0] - np.logaddexp(tails.weight, _log_sum_exp(-terms)))
    exact = tails.highest - terms[:, 0] < psis.CONSTANT
    is_tied = (terms[:, :-1] == terms[:, :1]).all(axis=1)
    if (fitted := ~exact & ~is_tied).any():
        log_weights[fitted], pareto_k[fitted] = _smooth(terms[fitted])
    pareto_k = np.where(np.isfinite(pareto_k), pareto_k, psis.k_of_ties(unevenness / total))
    others = np.log(total - terms.shape[1]) if total > 1 else -np.inf  # each has weight x density 1
    weighted = np.logaddexp(others, _log_sum_exp(log_weights + terms))
    elpd = weighted - np.logaddexp(tails.weight, _log_sum_exp(log_weights))
    lppd = np.logaddexp(tails.density, _log_sum_exp(terms)) - math.log(total)
    return psis.LeftOut(elpd, lppd, np.where(exact, 0, pareto_k), unevenness)


@np.errstate(all="ignore")
def _smooth(terms: Array) -> tuple[Array, Array]:
    """ArviZ's smoothed log weights of sorted tails, on the scale of `-terms`, and each k.

    Lighter draws are added until ArviZ takes the same tail from these. It does not smooth them, so
    they also show how it has normalised the weights.
    """
    kept, lighter = terms.shape[1], terms[:, -1:] + 1
    padded = np.hstack([terms, lighter.repeat(_TAIL_SHARE * (kept - 1) - kept, axis=1)])
    log_weights, pareto_k = array_stats.psislw(padded, r_eff=1 / padded.shape[1])
    return log_weights[:, :kept] - log_weights[:, -1:] - lighter, pareto_k


def _log_sum_exp(values: Array) -> Array:
    return np.asarray(psis.log_mean_exp(values) + math.log(values.shape[-1]))


def _slices(size: int, step: int) -> list[slice]:
    return [slice(first, first + step) for first in range(0, size, step)]
