"""LOO of a long table from every draw, without keeping a term for each observation and draw.

No subset of the draws can show that an observation's weights are even, since one rare draw may
outweigh all the others. So every draw is visited once, for sums that need no memory, and only
the observations with uneven weights have their terms kept and smoothed.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stanflow.arrays import Array, Draws, count
from stanflow.comparison.cross_validation import psis, tails
from stanflow.comparison.cross_validation.observations import Observations

_KEPT_TERMS = 4_000_000


def leave_out(
    observed: Observations, draws: Draws, r_eff: float, rough: psis.LeftOut, *, smoothed: int
) -> psis.LeftOut:
    """`psis.leave_out` of all observations, smoothing the uneven and about `smoothed` others.

    `rough` comes from some of the draws. It only guesses whose terms will be wanted: where it
    guesses wrong, they are computed a second time.
    """
    likely = np.sort(_least_even(rough.unevenness, _KEPT_TERMS // count(draws)))
    estimates, terms = _unsmoothed(observed, draws, rough.lppd, likely)
    wanted = ~((estimates.unevenness < psis.EVEN) & np.isfinite(estimates.elpd + estimates.lppd))
    wanted[likely[_least_even(estimates.unevenness[likely], smoothed)]] = True
    kept = wanted[likely] & np.isfinite(terms).all(axis=1)
    estimates.update(likely[kept], psis.leave_out(terms[kept], r_eff)[0])
    wanted[likely[kept]] = False
    if (others := np.flatnonzero(wanted)).size:
        estimates.update(others, tails.leave_out(observed, draws, r_eff, others))
    return estimates


def _least_even(unevenness: Array, most: int) -> Array:
    return np.argsort(-unevenness, kind="stable")[:most]


@np.errstate(all="ignore")
def _unsmoothed(
    observed: Observations, draws: Draws, typical: Array, kept: Array
) -> tuple[psis.LeftOut, Array]:
    """The estimates from raw weights, and the terms of the observations `kept`.

    Weights are relative to each observation's `typical` term. Where they overflow even so, or a
    term is not finite, the estimates are not finite either.
    """
    total, done = count(draws), 0
    terms = np.empty((len(kept), total))
    sums = np.zeros((3, observed.size))
    with ThreadPoolExecutor(1) as thread:  # it adds up one batch while the engine computes the next
        adding = thread.submit(lambda: None)
        for batch in observed.log_lik_by_draw(draws):
            terms[:, done : (done := done + len(batch))] = batch[:, kept].T
            adding.result()
            adding = thread.submit(_add_weights, sums, typical, batch)
        adding.result()
    largest, weight, likelihood = sums
    elpd, lppd = typical - np.log(weight / total), typical + np.log(likelihood / total)
    return psis.LeftOut(elpd, lppd, np.full(observed.size, np.nan), total * largest / weight), terms


@np.errstate(all="ignore")
def _add_weights(sums: Array, typical: Array, batch: Array) -> None:
    """Update the largest weight, the sum of the weights and the sum of their reciprocals."""
    weights = np.exp(np.subtract(typical, batch, out=batch), out=batch)
    np.maximum(sums[0], weights.max(axis=0), out=sums[0])
    sums[1] += weights.sum(axis=0)
    sums[2] += np.reciprocal(weights, out=weights).sum(axis=0)
