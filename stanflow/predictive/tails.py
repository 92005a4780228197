"""Whether the data lie in a tail of their replicates, and whether more replicates could say
otherwise."""

import numpy as np
from scipy.special import bdtr, bdtrc

from stanflow.arrays import Array
from stanflow.findings import PREDICTIVE_TAIL
from stanflow.predictive.replicates.streaming import Comparison

BOTH, UPPER = (1, -1), (1,)
_DOUBT = 0.001
_GROSS = 50


def side(
    comparison: Comparison, limit: float = PREDICTIVE_TAIL, signs: tuple[int, ...] = BOTH
) -> int:
    """1 if the data lie above all but `limit` of the replicates, -1 if below, and otherwise 0.

    Where the replicates are too few to show so small a share, their tail is also extended
    exponentially, and the data must lie beyond the limit there too.
    """
    enough = len(comparison.replicated) * limit >= 2
    for sign in signs:
        if _share(comparison, sign) < limit and (enough or _beyond(comparison, sign, limit)):
            return sign
    return 0


def is_clear(share: float, count: int, limit: float) -> bool:
    """Whether a share of `count` trials is too far from `limit` to be on its side by chance."""
    hits = round(share * count)
    return bool(
        bdtr(hits, count, limit) < _DOUBT or (hits and bdtrc(hits - 1, count, limit) < _DOUBT)
    )


class Tails:
    """Judges comparisons. It stays `settled` while more replicates could not change an answer."""

    def __init__(self) -> None:
        self.settled = True

    def side(
        self, comparison: Comparison, limit: float = PREDICTIVE_TAIL, signs: tuple[int, ...] = BOTH
    ) -> int:
        for sign in signs:
            share = _share(comparison, sign)
            gross = not share and _beyond(comparison, sign, limit / _GROSS)
            self.settled &= gross or is_clear(share, len(comparison.replicated), limit)
        return side(comparison, limit, signs)


def standardised(values: Array, least: float = 0) -> Array:
    """Over the data and the replicates together, so that neither is favoured, and by the upper
    tail, so that a skewed column does not drown the others. No scale is under `least`."""
    middle, upper = np.quantile(values, [0.5, 0.97], axis=0)
    scale = np.maximum(upper - middle, values[1:].std(axis=0)).clip(least)
    return np.asarray((values - middle) / np.where(scale > 0, scale, np.inf))


def standing_out(scores: Array, tails: Tails, limit: float) -> Array:
    """The columns in which the data stand out, the worst first. They share one `limit`."""
    ours, theirs = scores[0], scores[1:].max(axis=1)
    if not tails.side(Comparison(ours.max(), theirs), limit, UPPER):
        return np.empty(0, int)
    order = np.argsort(-ours, kind="stable")
    return np.asarray(order[ours[order] >= min(ours.max(), np.quantile(theirs, 1 - limit))])


def _share(comparison: Comparison, sign: int) -> float:
    """A statistic that is not a number is in no tail."""
    if np.isnan(comparison.observed):
        return 1.0
    return comparison.p_upper if sign > 0 else comparison.p_lower


def _beyond(comparison: Comparison, sign: int, limit: float) -> bool:
    values, value = sign * comparison.replicated, sign * float(comparison.observed)
    tail = np.sort(values)[-max(2, len(values) // 20) :]
    # A statistic that moves in steps has a tail of that scale at least.
    step = np.diff(np.unique(np.append(values, value))).min(initial=np.inf)
    scale = max((tail[1:] - tail[0]).mean(), step)
    return bool(value > tail[0] + scale * np.log(len(tail) / len(values) / limit))
