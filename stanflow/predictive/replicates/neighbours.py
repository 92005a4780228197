"""Which rows are neighbours, so that their residuals can be checked for dependence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from stanflow.arrays import Array
from stanflow.predictive.observed import Observed

_FEWEST_PAIRS = 10
_CHANCE = 0.001
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Pairs of observations, and in words the order that makes them neighbours."""

    order: str
    before: Array
    after: Array


def neighbours(observed: Observed, outcomes: Sequence[Observed]) -> tuple[list[Neighbours], str]:
    """The orders in which to check for dependence, and the name of what the rows are sorted by.

    The name is that of an outcome or of a function of one, and is empty if there is none. Rows that
    are sorted by an outcome have similar neighbouring residuals under any model, so their order is
    not checked.
    """
    alike = (o for o in outcomes if o.axes[:1] == observed.axes[:1])
    sorted_by = next(filter(None, map(_sorted_by, alike)), "")
    keys, rows = _sort_keys(observed), np.arange(len(observed.values))
    groups = {"": np.zeros_like(rows)}
    groups |= {f" within `{g.title}`": g.codes for g in observed.groupings}
    orders: list[Neighbours] = []
    if len(observed.axes) > 1:
        orders += _along_axes(observed)[bool(sorted_by) :]
    else:
        for within, codes in groups.items():
            orders += [] if sorted_by else [_pairs(f"in row order{within}", rows, codes)]
            along = ((x, _pairs(f"along `{title}`{within}", x, codes)) for title, x in keys.items())
            orders += [pairs for x, pairs in along if _is_time(x[pairs.after] - x[pairs.before])]
    distinct: dict[bytes, Neighbours] = {}
    for pairs in orders:
        if len(pairs.before) >= _FEWEST_PAIRS:
            low, high = np.sort([pairs.before, pairs.after], axis=0)
            both = np.sort(low * len(rows) + high)
            distinct.setdefault(both.tobytes(), pairs)
    return list(distinct.values()), sorted_by if len(rows) > _FEWEST_PAIRS else ""


def _sort_keys(observed: Observed) -> dict[str, Array]:
    """The columns that may have ordered the rows. Row identifiers fit any order, so are omitted."""
    return {g.title: g.codes for g in observed.groupings if not g.names_rows} | observed.predictors


def _pairs(order: str, along: Array, within: Array) -> Neighbours:
    """Consecutive observations in the order of `along`, within each group of `within`."""
    ranked = np.lexsort((along, within))
    same = within[ranked[1:]] == within[ranked[:-1]]
    return Neighbours(order, ranked[:-1][same], ranked[1:][same])


def _along_axes(observed: Observed) -> list[Neighbours]:
    """For an outcome with several axes, the neighbours along each."""
    orders = []
    for k, axis in enumerate(observed.axes):
        others = np.array([at for j, at in enumerate(observed.positions) if j != k])
        lines = np.unique(others, axis=1, return_inverse=True)[1].ravel()
        orders.append(_pairs(f"along `{axis}`", observed.positions[k], lines))
    return orders


def _is_time(steps: Array) -> bool:
    """Whether a column runs as time does: without ties, and by its smallest step or multiples."""
    if not (steps.size and steps.min() > 0):
        return False
    ticks = steps / steps.min()
    return bool(np.quantile(ticks, 0.25) < 1.2 or np.allclose(ticks, ticks.round(), 0, 1e-6))


def _sorted_by(observed: Observed) -> str:
    """What the rows are sorted by: the outcome, a rate or change that is made of it, or nothing."""
    if _is_sorted(observed):
        return observed.title
    if len(observed.axes) > 1 or not observed.measures.has_distances:
        return ""
    rows, keys = np.arange(len(observed.values)), _sort_keys(observed).values()
    orders = [
        _pairs("", rows, codes) for codes in (0 * rows, *(g.codes for g in observed.groupings))
    ]
    for title, values in _adjusted_outcomes(observed):
        for pairs in (pairs for pairs in orders if len(pairs.before) >= _FEWEST_PAIRS):
            steps = values[pairs.after] - values[pairs.before]
            steps[np.abs(steps) <= _ROUNDING * np.abs(values[pairs.after])] = 0
            moves = (x[pairs.after] - x[pairs.before] for x in keys)
            if np.isfinite(steps).all() and _is_monotone(steps) and _suggests_sorting(steps, moves):
                return title
    return ""


def _adjusted_outcomes(observed: Observed) -> Iterator[tuple[str, Array]]:
    """The outcome adjusted for each predictor as a baseline, a divisor or a log exposure."""
    y, name = observed.values, observed.title
    for title, x in observed.predictors.items():
        yield f"{name} - {title}", y - x
        if x.min() > 0:
            yield f"{name} / {title}", y / x
        if y.min() >= 0 and np.ptp(x) < 700:  # beyond which `exp` gives zeros, which look sorted
            yield f"{name} / exp({title})", y * np.exp(x.min() - x)


def _is_sorted(observed: Observed) -> bool:
    """Whether the rows are sorted by the outcome: overall, in groups, or among a column's ties."""
    rows = np.arange(len(observed.values))
    if len(observed.axes) > 1:
        return _is_sorted_matrix(observed)
    keys = list(_sort_keys(observed).values())
    ties = [x[1:] == x[:-1] for x in keys]
    ties += list(np.logical_and.accumulate(sorted(ties, key=np.sum, reverse=True))) if ties else []
    stretches = [rows[:-1], *(rows[:-1][tied] for tied in ties if 4 * tied.sum() >= len(rows))]
    pairs = [(before, before + 1) for before in stretches]
    pairs += [(p.before, p.after) for g in observed.groupings for p in [_pairs("", rows, g.codes)]]
    return any(
        _suggests_sorting(steps, (x[after] - x[before] for x in keys))
        for before, after in pairs
        if len(before) >= _FEWEST_PAIRS / 2
        for steps in observed.measures.steps(before, after)
    )


def _is_sorted_matrix(observed: Observed) -> bool:
    """Whether an outcome with several axes is sorted by one column, or by its row totals."""
    values = observed.values.reshape(len(observed.values), -1)[:, 0]
    pairs = _along_axes(observed)[0]
    ends = np.flatnonzero(pairs.before[1:] != pairs.after[:-1]) + 1
    columns = np.split(values[pairs.after] - values[pairs.before], ends)
    totals = np.diff(np.bincount(observed.positions[0], values))
    return any(_is_monotone(steps) for steps in (*columns, totals) if len(steps) >= _FEWEST_PAIRS)


def _is_monotone(steps: Array) -> bool:
    return bool((steps > 0).any() != (steps < 0).any())


def _suggests_sorting(steps: Array, columns: Iterable[Array]) -> bool:
    """Whether the `steps` between rows all go one way, apart from a few returns to the start.

    A real trend goes one way too, but then one of the `columns`, such as time, does so at least as
    steadily.
    """
    steps = steps if (steps > 0).sum() >= (steps < 0).sum() else -steps
    rises, falls = steps[steps > 0], steps[steps < 0]
    seldom = bdtr(len(falls), len(rises) + len(falls), 0.5) < _CHANCE
    restarts = seldom and 2 * len(falls) <= len(rises) and -2 * falls.sum() >= rises.sum()
    trends = (min((x <= 0).sum(), (x >= 0).sum()) <= len(falls) for x in columns)
    return bool(_is_monotone(steps) or restarts) and not any(trends)
