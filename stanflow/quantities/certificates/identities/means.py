"""Each expected value is the mean of the replicates: E[y_rep - expected | theta] = 0.

This is a z-test on replicates at fixed parameters. For angles it is the sine of the difference that
has mean 0.
"""

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.result import Outcome
from stanflow.quantities.certificates.trial import EFFORTS, FailedError, Tested, Trial
from stanflow.quantities.kinds import laws
from stanflow.quantities.replicates.simulate import Simulator

_FEWEST = 40
_LIMIT = 4.5
_LARGEST_SHARE = 0.1  # of the variance, from one replicate; above it, the tails count as heavy


def are_means(trial: Trial) -> Tested:
    means = Simulator(trial.problem, means=True).draw(trial.draws, seed=1)
    tested = {}
    for outcome in trial.outcomes:
        law, shape = laws(trial.problem)[outcome.name], trial.values(outcome.name).shape
        if law.is_categorical:
            tested[outcome.name] = "the probabilities of labels are their terms"
        elif _are_centred(trial, outcome, means.values[outcome.name].reshape(-1, *shape)):
            tested[outcome.name] = "they are the means of the replicates"
    return tested


def _are_centred(trial: Trial, outcome: Outcome, expected: Array) -> bool:
    """Raises if the identity fails, and returns False if the tails are too heavy to test it."""
    circle = laws(trial.problem)[outcome.name].circle
    for effort in EFFORTS:
        biased, testable = False, False
        for point in trial.points:
            drawn = trial.replicates(point, effort)[outcome.name]
            if len(drawn) < _FEWEST:
                continue
            with np.errstate(all="ignore"):
                gaps = (drawn - expected[point]).reshape(len(drawn), -1)
                gaps = gaps[:, np.isfinite(gaps).all(axis=0)]
                for series in _series(circle.vectors(gaps).imag if circle else gaps):
                    biased = biased or _is_biased(series)
                    testable = testable or bool(_is_light(series).any())
        if not biased:
            return testable
    raise FailedError(outcome, "they are not the means of the replicates")


def _series(gaps: Array) -> tuple[Array, Array]:
    """The residuals of each value, and three sums of them. Half of the replicates set the weights.

    A sum that cancels, as counts with a fixed total do, is only rounding error and is set to 0.
    """
    pilot, rest = np.array_split(gaps, 2)
    light = _is_light(pilot)
    scaled, signs = rest[:, light] / pilot[:, light].std(axis=0), np.sign(pilot.mean(axis=0))
    pooled = (rest, scaled, scaled * signs[light])
    pools = np.column_stack([part.sum(axis=1) for part in pooled])
    rounding = 1e-9 * np.column_stack([np.abs(part).sum(axis=1) for part in pooled])
    return gaps, np.where(np.abs(pools) > rounding, pools, 0)


def _is_biased(gaps: Array) -> bool:
    """Whether a mean is far from 0.

    A sample can miss a heavy tail, so there only a mean that errs towards that tail counts.
    """
    mean, centred = gaps.mean(axis=0), gaps - gaps.mean(axis=0)
    towards = mean * np.sum(centred * centred * centred, axis=0) > 0
    one_tail = np.abs(gaps.max(axis=0) + gaps.min(axis=0) - 2 * mean) > np.ptp(gaps, axis=0) / 2
    far = np.abs(mean) > _LIMIT * gaps.std(axis=0) / np.sqrt(len(gaps))
    varies = np.ptp(gaps, axis=0) > 0  # otherwise the skewness and standard error are only rounding
    return bool(np.any(far & varies & (_is_light(gaps) | (towards & one_tail))))


def _is_light(values: Array) -> Array:
    """Whether each column's tails are light enough for its mean to have a standard error."""
    squares = (values - values.mean(axis=0)) ** 2
    share = max(_LARGEST_SHARE, 10 / len(values))
    return np.asarray((np.ptp(values, axis=0) > 0) & (squares.max(axis=0) < share * squares.sum(0)))
