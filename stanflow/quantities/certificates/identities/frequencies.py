"""The frequency of replicates near each observation matches its pointwise likelihood.

For a discrete outcome the identity is P(y_rep = y | theta) = p(y | theta). For a continuous one it
is P(y < y_rep < y + h | theta) ≈ h p(y | theta) for a small h, and likewise below y: the
probability integral transform over a short interval. It needs no other data, so it also holds for a
series drawn one step ahead, for heavy tails, for a support that depends on the parameters, and for
a single observation.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.result import Outcome, Refusal
from stanflow.errors import StanflowError
from stanflow.quantities import terms
from stanflow.quantities.certificates.identities.transforms import neighbours, transformed
from stanflow.quantities.certificates.trial import EFFORTS, FailedError, Trial
from stanflow.quantities.kinds import laws

_WINDOWS = (0.06, 0.02, 0.006)  # the probability on each side of a value, at each effort
_CURVATURE = 0.02  # a density's relative change within a window that is put down to its shape
_BEND = 2.0  # the largest ratio between two slopes of a transform within a window
_LOPSIDED = 4.0  # standard errors between the hits in the two windows of a cell
_LEVEL = 0.01
_CORRELATION_LIMIT = 2.5
_ENOUGH_HITS = 20


class _Cells(NamedTuple):
    """Counts of replicates near the data, with one cell for each observation and parameter draw.

    `hits` has one row for the window below the value and one for the window above. At a point mass,
    each row counts half of the replicates. The first quarter of the replicates is a pilot sample.
    `rank` is the value's rank in it, from 0 to 1, `excess` says whether it hit the value more often
    than expected, and `beyond` whether the value lies outside its range.
    """

    hits: Array
    expected: Array
    rank: Array
    excess: Array
    beyond: Array


def agree(trial: Trial, outcome: Outcome) -> bool | None:
    """Whether the frequencies match the terms; None if too few hits are expected to judge.

    A disagreement counts only if it persists with more replicates and narrower windows.
    """
    derivation = trial.problem.derivation
    refused = any(isinstance(c, Refusal) for c in (derivation.pointwise, derivation.replicates))
    if refused or outcome.shares_terms or (outcome.unit_rank and not outcome.discrete):
        return None
    for effort, window in zip(EFFORTS, _WINDOWS, strict=True):
        parts = list(_cells(trial, outcome, effort, window))
        if not parts:
            return None
        cells = _Cells(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))
        if not _disagree(cells):
            return True if cells.expected[~cells.beyond].sum() >= _ENOUGH_HITS else None
    return False


def _cells(trial: Trial, outcome: Outcome, effort: int, window: float) -> Iterator[_Cells]:
    name = outcome.name
    layout, y = trial.layout(name), trial.values(name)
    if circle := laws(trial.problem)[name].circle:
        y = circle.wrap(y)
    for point in trial.points:
        drawn = trial.replicates(point, effort)[name]
        # The pilot sets the windows, so that these do not depend on the replicates in them.
        pilot, first = drawn[: len(drawn) // 4, :, 0], len(drawn) // 4
        if first < 10:
            continue
        with np.errstate(all="ignore"):
            term = trial.terms[name][point] / layout.weight.ravel()
            on = (np.abs(drawn - y) <= 1e-12 * np.abs(y)).all(axis=2)
            mass = layout.mass.ravel() | on.any(axis=0)
            density = np.exp(term + np.where(mass, 0, layout.log_jacobian.ravel()))
            margin = np.minimum(y[:, 0] - pilot.min(axis=0), pilot.max(axis=0) - y[:, 0])
            beyond = ~mass & ~(margin > 0)
            width = np.minimum(window / density, np.where(beyond, np.inf, 2 * window * margin))
            gap = (drawn - y)[..., 0]
            near = np.abs(gap) <= width
            straight = np.ones(len(y), dtype=bool)
            if outcome in transformed(trial):
                scaled = trial.replicates(point, effort, scaled=True)[name]
                near &= _on_the_branch(layout.scaled.reshape(y.shape), scaled, drawn, width)
                straight = _is_straight((scaled[..., 0] - layout.scaled.ravel()) / gap, near)
            odd = (np.arange(len(drawn)) % 2 == 1)[:, None]
            hits = np.where(mass, [on & odd, on & ~odd], [near & (gap < 0), near & (gap > 0)])
            chance = np.where(mass, density / 2, density * width)
        usable = layout.modelled.ravel() & np.isfinite(chance) & straight
        usable &= _is_comparable(trial, outcome, drawn, margin)
        yield _Cells(
            hits[:, first:].sum(axis=1)[:, usable],
            (len(drawn) - first) * chance[usable],
            ((pilot < y[:, 0]).mean(axis=0) + on[:first].mean(axis=0) / 2)[usable],
            (hits[:, :first].mean(axis=(0, 1)) > chance)[usable],
            beyond[usable],
        )


def _on_the_branch(observed: Array, scaled: Array, drawn: Array, width: Array) -> Array:
    """The replicates that are near on the transformed scale too, unlike one that has wrapped."""
    reach = 3 * width * neighbours(observed, scaled, drawn).slope[:, 0]
    return np.asarray(~(np.abs(scaled - observed)[..., 0] > reach))


def _is_straight(secants: Array, near: Array) -> Array:
    """Whether the transform is nearly linear over each window, unlike a square root near 0."""
    within = near & np.isfinite(secants)
    steepest = np.abs(secants).max(axis=0, where=within, initial=0)
    return np.asarray(steepest <= _BEND * np.abs(secants).min(axis=0, where=within, initial=np.inf))


def _is_comparable(trial: Trial, outcome: Outcome, drawn: Array, margin: Array) -> Array:
    """The observations whose term should match the frequency of their value.

    A tail probability is that of the value only if censoring follows from the value, not from a
    flag. Even then the value may be a code that no replicate comes near, and not the censoring
    limit.
    """
    layout = trial.layout(outcome.name)
    side, tails = layout.censored.ravel(), layout.censored.ravel() != 0
    if outcome.weighted and outcome.transform:
        return np.asarray(~tails & (layout.weight.ravel() == 1))
    reached = (margin >= 0) & (outcome.discrete | (np.abs(side) == 1))
    if not outcome.censored:
        return np.asarray(~tails | reached)
    past = (np.abs(side) == 1) & (side * (drawn - trial.values(outcome.name))[..., 0] > 0)
    if np.any(reached & past) and _censors_by_value(trial, outcome, tails):
        raise FailedError(outcome, "they pass the limit at which its values are censored")
    return np.asarray(~tails)


def _censors_by_value(trial: Trial, outcome: Outcome, tails: Array) -> bool:
    """Whether the censored rows cease to be so when they are given an uncensored value."""
    name, values = outcome.name, trial.values(outcome.name).copy()
    plain = trial.layout(name).modelled.ravel() & ~tails
    if name in trial.problem.data and plain.any():
        values[tails] = values[plain][0]
        with suppress(StanflowError):
            return not terms.layout(trial.changed({name: values}))[name].censored.any()
    return False


def _disagree(cells: _Cells) -> bool:
    """Whether a cell or a pool of cells has too many hits, or too few, in both of its windows.

    One window alone may hold an edge of the support or a narrow peak, so a cell whose windows
    differ joins no pool. Beyond the pilot's range a window can be very wide, so there only a lack
    of hits counts, and only if most values lie there.
    """
    hits, expected, inside = cells.hits, cells.expected, ~cells.beyond
    fifths = np.minimum(5 * cells.rank, 4).astype(int)
    halves = (cells.excess, ~cells.excess, cells.rank < 0.5, cells.rank > 0.5)
    smooth = np.abs(hits[0] - hits[1]) <= _LOPSIDED * np.sqrt(hits.sum(axis=0))
    pools = [inside & smooth & pool for pool in (*(fifths == k for k in range(5)), *halves, inside)]
    capped = np.minimum(hits, expected + 5 * np.sqrt(expected) + 5)
    pooled = np.array([[*capped[:, pool].sum(axis=1), expected[pool].sum()] for pool in pools]).T
    outer = np.minimum(hits, expected)[:, ~inside].sum(axis=1), expected[~inside].sum() / 2
    return (
        (bool(cells.beyond.sum() > inside.sum()) and _is_surprising(*outer, either_way=False))
        or _is_surprising(pooled[:2], pooled[2])
        or _is_surprising(hits[:, inside], expected[inside])
        or _err_together(hits[:, inside], expected[inside])
    )


def _err_together(hits: Array, expected: Array) -> bool:
    """Whether a cell's two errors are correlated, as small faults that vary by cell make them."""
    below, above = np.clip((hits - expected) / np.sqrt(1 + expected), -4, 4)
    return bool(below @ above > _CORRELATION_LIMIT * np.sqrt(1 + np.sum((below * above) ** 2)))


def _is_surprising(hits: Array, expected: Array, *, either_way: bool = True) -> bool:
    """A Chernoff bound for a sum of independent trials, with a Bonferroni correction."""
    allowed = np.clip(hits, (1 - _CURVATURE) * expected, (1 + _CURVATURE) * expected)
    with np.errstate(all="ignore"):
        exponent = np.where(hits > 0, hits * np.log(hits / allowed), 0) - hits + allowed
    far = 2 * exponent > np.log(max(1, np.size(expected)) / _LEVEL)
    too_few = (far & (hits < allowed)).all(axis=0).any()
    too_many = (far & (hits > allowed)).all(axis=0).any()
    return bool(too_few or (too_many and either_way))
