"""Expected values are the means of the replicates."""

import numpy as np

from stanflow.arrays import Array, count
from stanflow.derive.result import Outcome
from stanflow.quantities.certificates.trial import EFFORTS, FailedError, Tested, Trial
from stanflow.quantities.kinds import laws
from stanflow.quantities.replicates.simulate import Simulator

_FEWEST = 40
_LIMIT = 4.5
_LARGEST_SHARE = 0.1  # of the variance, from one replicate; beyond it a mean has no usable error


def are_means(trial: Trial) -> Tested:
    made = Simulator(trial.problem, means=True).draw(trial.draws, seed=1, count=count(trial.draws))
    tested = {}
    for outcome in trial.outcomes:
        law, shape = laws(trial.problem)[outcome.name], trial.values(outcome.name).shape
        if law.is_categorical:
            tested[outcome.name] = "the probabilities of labels are their terms"
        elif _are_centred(trial, outcome, made.values[outcome.name].reshape(-1, *shape)):
            tested[outcome.name] = "they are the means of the replicates"
    return tested


def _are_centred(trial: Trial, outcome: Outcome, expected: Array) -> bool:
    """False if no replicates have tails light enough to tell."""
    circle = laws(trial.problem)[outcome.name].circle
    for effort in EFFORTS:
        off, told = False, False
        for point in trial.points:
            drawn = trial.replicates(point, effort)[outcome.name]
            if len(drawn) < _FEWEST:
                continue
            with np.errstate(all="ignore"):
                gaps = (drawn - expected[point]).reshape(len(drawn), -1)
                gaps = gaps[:, np.isfinite(gaps).all(axis=0)]
                for series in _series(circle.vectors(gaps).imag if circle else gaps):
                    off, told = off or _is_off(series), told or bool(_is_light(series).any())
        if not off:
            return told
    raise FailedError(outcome, "they are not the means of the replicates")


def _series(gaps: Array) -> tuple[Array, Array]:
    """The gaps of each value, and pools of them. Half of the draws choose the pools.

    A pool that cancels, as the counts of a fixed total do, holds only rounding errors.
    """
    pilot, rest = np.array_split(gaps, 2)
    light = _is_light(pilot)
    scaled, lean = rest[:, light] / pilot[:, light].std(axis=0), np.sign(pilot.mean(axis=0))
    pooled = (rest, scaled, scaled * lean[light])
    pools = np.column_stack([part.sum(axis=1) for part in pooled])
    rounding = 1e-9 * np.column_stack([np.abs(part).sum(axis=1) for part in pooled])
    return gaps, np.where(np.abs(pools) > rounding, pools, 0)


def _is_off(gaps: Array) -> bool:
    """A sample can miss a heavy tail, so then only a mean that lies towards that tail tells."""
    mean, centred = gaps.mean(axis=0), gaps - gaps.mean(axis=0)
    towards = mean * np.sum(centred * centred * centred, axis=0) > 0
    one_tail = np.abs(gaps.max(axis=0) + gaps.min(axis=0) - 2 * mean) > np.ptp(gaps, axis=0) / 2
    far = np.abs(mean) > _LIMIT * gaps.std(axis=0) / np.sqrt(len(gaps))
    varies = np.ptp(gaps, axis=0) > 0  # or else the skew and the error are rounding errors
    return bool(np.any(far & varies & (_is_light(gaps) | (towards & one_tail))))


def _is_light(values: Array) -> Array:
    squares = (values - values.mean(axis=0)) ** 2
    share = max(_LARGEST_SHARE, 10 / len(values))
    return np.asarray((np.ptp(values, axis=0) > 0) & (squares.max(axis=0) < share * squares.sum(0)))
