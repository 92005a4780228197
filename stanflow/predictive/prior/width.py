"""Whether the priors are far too wide, for amounts and for probabilities."""

import numpy as np
from scipy.special import logit

from stanflow.arrays import Array, Draws, take
from stanflow.findings import (
    PRIOR_WIDTH_RATIO,
)
from stanflow.predictive.prior.replicates import PriorReplicates, quantiles
from stanflow.predictive.replicates.streaming import blocks
from stanflow.predictive.tails import Tails
from stanflow.problem import Problem
from stanflow.quantities.replicates.expectation import Expectation
from stanflow.wording import number, share

_FEWEST_FOR_WIDTH = 5
_CERTAIN = 1e-6
_CLOSE = 2


def too_wide(
    result: PriorReplicates, failed: float, tails: Tails
) -> tuple[str, Array, float] | None:
    """If the priors are far too wide: a message, how extreme each draw is, and the ratio."""
    measures, y = result.observed.measures, result.observed.values
    if len(y) < _FEWEST_FOR_WIDTH or not measures.has_distances:
        return None
    data, sample = measures.link(y), measures.link(result.sample)
    data_width = measures.width(*np.quantile(data, [0.05, 0.95]))
    ratio = float(np.ptp(_central(sample, failed)) / data_width) if data_width else 0.0
    if not _exceeds(ratio, tails):
        return None
    scale = "" if data is y else f" on the {measures.link_name} scale"
    message = (
        f"The priors are far too wide: {central_range(result, failed)}, "
        f"{number(round(ratio))} times the data's width{scale}."
    )
    return message, np.abs(sample - data.mean()).mean(axis=1), ratio


def too_certain(
    problem: Problem, parameters: Draws, result: PriorReplicates, tails: Tails
) -> tuple[str, Array, float] | None:
    """Like `too_wide`, for outcomes that are modelled by a probability.

    A probability cannot leave 0 to 1, so the width of its log odds is compared with that of the
    standard logistic distribution.
    """
    observed, trials = result.observed, np.asarray(result.observed.measures.trials)
    if not (parameters and trials.any()):
        return None
    by_block = []
    expectation = Expectation(problem)
    for block in blocks(problem, result.rows):
        expected = expectation.at(take(parameters, block)).values[observed.outcome.name]
        means = observed.select_expected(expected)
        means = means[:, trials > 0] / trials[trials > 0] if trials.ndim else means
        by_block.append(quantiles(means))
    probabilities = np.nan_to_num(np.concatenate(by_block), nan=0.5)
    limits = np.finfo(float).tiny, 1 - np.finfo(float).epsneg
    odds = logit(np.clip(probabilities, *limits))
    low, high = np.quantile(odds, [0.05, 0.95])
    if high > 36:  # a probability rounds to 1 at log odds near 37, but to 0 far later
        high = max(high, -low)
    if not _exceeds(ratio := float((high - low) / (2 * logit(0.95))), tails):
        return None
    certain = np.mean(np.minimum(probabilities, 1 - probabilities) < _CERTAIN)
    message = (
        f"The priors are far too wide: they put {share(certain)} of the chances of "
        f"`{observed.title}` within a millionth of 0 or 1."
    )
    return message, np.abs(odds).mean(axis=1), ratio


def central_range(result: PriorReplicates, failed: float) -> str:
    low, high = map(number, _central(result.sample, failed))
    return f"90% of their replicates of `{result.observed.title}` lie from {low} to {high}"


def _central(values: Array, failed: float) -> Array:
    """An interval that holds 90% of the replicates, wherever the failed ones would have lain."""
    ends = np.clip(np.array([0.05 - failed, 0.95]) / (1 - failed), 0, 1)
    return np.asarray(np.quantile(values, ends, method="nearest"))


def _exceeds(ratio: float, tails: Tails) -> bool:
    """Whether a ratio of widths is over the limit. One near the limit asks for more replicates."""
    tails.settled &= not PRIOR_WIDTH_RATIO / _CLOSE < ratio < PRIOR_WIDTH_RATIO * _CLOSE
    return ratio > PRIOR_WIDTH_RATIO
