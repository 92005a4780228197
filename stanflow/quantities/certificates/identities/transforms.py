"""For an outcome modelled as g(y), such as `log(y)`: tests of the inverse and the Jacobian of g.

The identities are g⁻¹(g(y)) = y, and that the log Jacobian is log |g'(y)|.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.distributions import density_of
from stanflow.derive.result import Outcome
from stanflow.errors import StanflowError
from stanflow.language import parse
from stanflow.language.tree import Assignment, Call
from stanflow.language.walk import find, names
from stanflow.quantities import terms
from stanflow.quantities.certificates.trial import (
    EFFORTS,
    FailedError,
    Trial,
    has_built_in_families,
)
from stanflow.quantities.kinds import laws

_FOLDED_SHARE = 0.1
_SINGLE_ROWS = 4
_STEP = 1e-3
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Neighbours:
    """For each value, the replicates just below and just above it on the model's scale.

    Both arrays are `(2, observations, elements)`, and NaN where there is no such replicate.
    """

    scaled: Array
    plain: Array

    @property
    def slope(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.abs(np.diff(self.scaled, axis=0) / np.diff(self.plain, axis=0))[0])


def neighbours(observed: Array, scaled: Array, plain: Array) -> Neighbours:
    """`observed` and `scaled` are on the model's scale, and `plain` is `scaled` mapped back."""
    with np.errstate(invalid="ignore"):
        gaps = np.stack([observed - scaled, scaled - observed], axis=1)
    gaps[~(gaps >= 0)] = np.inf
    nearest, exists = gaps.argmin(axis=0), np.isfinite(gaps.min(axis=0))
    ends = (np.where(exists, np.take_along_axis(v, nearest, 0), np.nan) for v in (scaled, plain))
    return Neighbours(*ends)


def transformed(trial: Trial) -> list[Outcome]:
    """The outcomes that the model describes through a transform, on these data."""
    return [o for o in trial.outcomes if laws(trial.problem)[o.name].outcome.transform]


def require_inverse(trial: Trial) -> None:
    """Replicates that enclose g(y) must enclose y once they are mapped back.

    A few may fail to, because the inverse of a square root folds at 0 and angles wrap.
    """
    for outcome in transformed(trial):
        name, y = outcome.name, trial.values(outcome.name)
        scaled, plain = (trial.replicates(0, EFFORTS[0], scaled=s)[name] for s in (True, False))
        if not len(plain):
            continue
        ends = neighbours(trial.layout(name).scaled.reshape(y.shape), scaled, plain)
        enclosed, slack = np.isfinite(ends.scaled).all(axis=0), 1e-9 * (1 + np.abs(y))
        inside = (ends.plain.min(axis=0) <= y + slack) & (y - slack <= ends.plain.max(axis=0))
        near_least = np.abs(y - plain.min(axis=0)) < np.ptp(ends.plain, 0)
        folded = (ends.plain > y).all(axis=0) & near_least
        if np.sum(enclosed & ~inside & ~folded) > _FOLDED_SHARE * enclosed.sum():
            raise FailedError(outcome, f"the way back from {outcome.left_side} does not undo it")


def may_add_jacobian(trial: Trial, outcome: Outcome) -> bool:
    """Whether the program may add a Jacobian itself, in a term such as `target += -log(y)`."""
    derivation = trial.problem.derivation
    if not (has_built_in_families(outcome) and isinstance(derivation.pointwise, str)):
        return True
    output = f"{derivation.prefix}{outcome.name}_log_lik"
    added = (s for s in find(Assignment, parse(derivation.pointwise)) if output in names(s.target))
    return not all(any(map(density_of, find(Call, each.value))) for each in added)


def is_the_slope(trial: Trial, outcome: Outcome) -> bool | None:
    """Whether `Layout.log_jacobian` matches finite differences; None if there are none to take."""
    key = f"slope of {outcome.name}"
    return trial.problem.cache.get(key, lambda: _is_the_slope(trial, outcome))


def _is_the_slope(trial: Trial, outcome: Outcome) -> bool | None:
    name = outcome.name
    values, rows = trial.values(name), trial.rows(name)
    if outcome.discrete:
        return bool(np.allclose(trial.layout(name).log_jacobian, 0))
    if name not in trial.problem.data:
        return None
    current, moved = values[rows], values.copy()
    inward = np.where(current == current.mean(axis=0), current / 2, current.mean(axis=0) - current)
    moved[rows] = current + (np.sign(inward) if outcome.is_integer else _STEP * inward)
    if direct := _matches(trial, name, values, moved):
        return direct
    if "likelihood" in outcome.feeds and _each_matches(trial, name, values, moved):
        return True
    # That step also moved any summaries, such as `sd(y)`. Two rows that trade values keep them.
    left, right = rows[: len(rows) - 1 : 2], rows[1::2]
    first, second = values.copy(), values.copy()
    first[right], second[left], second[right] = moved[left], moved[left], values[left]
    traded = _matches(trial, name, first, second)
    return direct if traded is None else traded


def _each_matches(trial: Trial, name: str, values: Array, moved: Array) -> bool:
    """Move a few rows one at a time, since a transform such as a difference reads its neighbour."""
    rows, places = trial.rows(name), np.arange(len(values))[:, None]
    return all(
        _matches(trial, name, values, np.where(places == row, moved, values))
        for row in rows[terms.spaced(len(rows), _SINGLE_ROWS)]
    )


def _matches(trial: Trial, name: str, first: Array, second: Array) -> bool | None:
    """By the mean value theorem, the slope between two values lies between the slopes at them."""
    with suppress(StanflowError), np.errstate(divide="ignore", invalid="ignore"):
        a, b = (terms.layout(trial.changed({name: values}))[name] for values in (first, second))
        slopes = (b.scaled - a.scaled).reshape(first.shape) / (second - first)
        ends = np.stack([a.log_jacobian.ravel(), b.log_jacobian.ravel()])
        usable = np.isfinite(slopes).all(axis=1) & np.isfinite(ends).all(axis=0)
        logs, ends = np.log(np.abs(slopes[usable])).sum(axis=1), ends[:, usable]
        slack = _TOLERANCE + np.ptp(ends, axis=0) / 2
        within = (ends.min(axis=0) - slack <= logs) & (logs <= ends.max(axis=0) + slack)
        return bool(within.all()) if usable.any() else None
    return None
