"""Whether the data lie in a tail of their replicates, and whether more replicates are needed."""

import numpy as np
from scipy.special import bdtr, bdtrc

from stanflow.arrays import Array
from stanflow.findings import PREDICTIVE_TAIL
from stanflow.predictive.statistics import Comparison

BOTH, UPPER = (1, -1), (1,)
_WRONG_SIDE_CHANCE = 0.001
# Data whose extrapolated tail probability is this many times under the limit settle the test.
_FAR_BEYOND = 50


def is_clear(share: float, count: int, limit: float) -> bool:
    """Whether a `share` of `count` trials is so far from `limit` that its side is not in doubt."""
    hits = round(share * count)
    return bool(
        bdtr(hits, count, limit) < _WRONG_SIDE_CHANCE
        or (hits and bdtrc(hits - 1, count, limit) < _WRONG_SIDE_CHANCE)
    )


class Tails:
    """Runs tail tests, and records whether there were enough replicates to decide them all.

    `settled` turns false once a test is so close that more replicates could change its answer.
    """

    def __init__(self) -> None:
        self.settled = True

    def side(
        self, comparison: Comparison, limit: float = PREDICTIVE_TAIL, signs: tuple[int, ...] = BOTH
    ) -> int:
        """1 if the data lie above all but `limit` of the replicates, -1 if below, and otherwise 0.

        Where the replicates are too few to show so small a share, their tail is also extended
        exponentially, and the data must lie beyond the limit there too.
        """
        count, side = len(comparison.replicated), 0
        for sign in signs:
            share = _share(comparison, sign)
            far_beyond = not share and _beyond(comparison, sign, limit / _FAR_BEYOND)
            self.settled &= far_beyond or is_clear(share, count, limit)
            if share < limit and (count * limit >= 2 or _beyond(comparison, sign, limit)):
                side = side or sign
        return side


def standardised(values: Array, least: float = 0) -> Array:
    """Put each column of discrepancies on one scale. Row 0 is the data's.

    The data and the replicates are standardised together, so that neither is favoured. The scale
    follows the upper tail, so that a skewed column does not dominate, and is never under `least`.
    """
    middle, upper = np.quantile(values, [0.5, 0.97], axis=0)
    scale = np.maximum(upper - middle, values[1:].std(axis=0)).clip(least)
    return np.asarray((values - middle) / np.where(scale > 0, scale, np.inf))


def standing_out(scores: Array, tails: Tails, limit: float) -> Array:
    """The columns in which the data (row 0) score too high, the worst first.

    The test is on each data set's largest score, so all columns share the false-alarm rate `limit`.
    """
    observed, replicated = scores[0], scores[1:].max(axis=1)
    if not tails.side(Comparison(observed.max(), replicated), limit, UPPER):
        return np.empty(0, int)
    order = np.argsort(-observed, kind="stable")
    threshold = min(observed.max(), np.quantile(replicated, 1 - limit))
    return np.asarray(order[observed[order] >= threshold])


def _share(comparison: Comparison, sign: int) -> float:
    """The share of replicates at or beyond the data. A statistic that is NaN is in no tail."""
    if np.isnan(comparison.observed):
        return 1.0
    return comparison.p_upper if sign > 0 else comparison.p_lower


def _beyond(comparison: Comparison, sign: int, limit: float) -> bool:
    """Whether an exponential fit to the replicates' tail leaves under `limit` beyond the data."""
    values, value = sign * comparison.replicated, sign * float(comparison.observed)
    tail = np.sort(values)[-max(2, len(values) // 20) :]
    # A statistic that moves in steps has a tail of that scale at least.
    step = np.diff(np.unique(np.append(values, value))).min(initial=np.inf)
    scale = max((tail[1:] - tail[0]).mean(), step)
    return bool(value > tail[0] + scale * np.log(len(tail) / len(values) / limit))
