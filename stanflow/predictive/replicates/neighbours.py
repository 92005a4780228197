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
    """The orders to check, and the outcome, or function of one, that the rows are sorted by.

    Residuals that are sorted by an outcome resemble their neighbours under any model.
    """
    alike = (o for o in outcomes if o.axes[:1] == observed.axes[:1])
    sorted_by = next(filter(None, map(_sorted_by, alike)), "")
    keys, rows = _keys(observed), np.arange(len(observed.values))
    groups = {"": np.zeros_like(rows)}
    groups |= {f" within `{g.title}`": g.codes for g in observed.groupings}
    found: list[Neighbours] = []
    if len(observed.axes) > 1:
        found += _along_axes(observed)[bool(sorted_by) :]
    else:
        for within, codes in groups.items():
            found += [] if sorted_by else [_pairs(f"in row order{within}", rows, codes)]
            along = ((x, _pairs(f"along `{title}`{within}", x, codes)) for title, x in keys.items())
            found += [pairs for x, pairs in along if _is_clock(x[pairs.after] - x[pairs.before])]
    distinct: dict[bytes, Neighbours] = {}
    for pairs in found:
        if len(pairs.before) >= _FEWEST_PAIRS:
            low, high = np.sort([pairs.before, pairs.after], axis=0)
            both = np.sort(low * len(rows) + high)
            distinct.setdefault(both.tobytes(), pairs)
    return list(distinct.values()), sorted_by if len(rows) > _FEWEST_PAIRS else ""


def _keys(observed: Observed) -> dict[str, Array]:
    """The columns that may have ordered the rows. Mere row numbers follow any order."""
    return {g.title: g.codes for g in observed.groupings if not g.names_rows} | observed.predictors


def _pairs(order: str, along: Array, within: Array) -> Neighbours:
    ranked = np.lexsort((along, within))
    same = within[ranked[1:]] == within[ranked[:-1]]
    return Neighbours(order, ranked[:-1][same], ranked[1:][same])


def _along_axes(observed: Observed) -> list[Neighbours]:
    found = []
    for k, axis in enumerate(observed.axes):
        others = np.array([at for j, at in enumerate(observed.places) if j != k])
        lines = np.unique(others, axis=1, return_inverse=True)[1].ravel()
        found.append(_pairs(f"along `{axis}`", observed.places[k], lines))
    return found


def _is_clock(steps: Array) -> bool:
    """Whether a column runs as time does: without ties, and by its smallest step or multiples."""
    if not (steps.size and steps.min() > 0):
        return False
    ticks = steps / steps.min()
    return bool(np.quantile(ticks, 0.25) < 1.2 or np.allclose(ticks, ticks.round(), 0, 1e-6))


def _sorted_by(observed: Observed) -> str:
    """The outcome, or a rate, a change or a standardised value that is made of it."""
    if _is_sorted(observed):
        return observed.title
    if len(observed.axes) > 1 or not observed.measures.on_a_line:
        return ""
    rows, keys = np.arange(len(observed.values)), _keys(observed).values()
    orders = [
        _pairs("", rows, codes) for codes in (0 * rows, *(g.codes for g in observed.groupings))
    ]
    for title, values in _against_predictors(observed):
        for pairs in (pairs for pairs in orders if len(pairs.before) >= _FEWEST_PAIRS):
            steps = values[pairs.after] - values[pairs.before]
            steps[np.abs(steps) <= _ROUNDING * np.abs(values[pairs.after])] = 0
            moves = (x[pairs.after] - x[pairs.before] for x in keys)
            if np.isfinite(steps).all() and _one_way(steps) and _follows(steps, moves):
                return title
    return ""


def _against_predictors(observed: Observed) -> Iterator[tuple[str, Array]]:
    """A predictor may be a baseline, a standard error, an exposure or the logarithm of one."""
    y, name = observed.values, observed.title
    for title, x in observed.predictors.items():
        yield f"{name} - {title}", y - x
        if x.min() > 0:
            yield f"{name} / {title}", y / x
        if y.min() >= 0:
            yield f"{name} / exp({title})", y * np.exp(x.min() - x)


def _is_sorted(observed: Observed) -> bool:
    """Whether the rows follow the outcome: overall, within groups, or among ties of a column."""
    rows = np.arange(len(observed.values))
    if len(observed.axes) > 1:
        return _is_sorted_matrix(observed)
    keys = list(_keys(observed).values())
    ties = [x[1:] == x[:-1] for x in keys]
    ties += list(np.logical_and.accumulate(sorted(ties, key=np.sum, reverse=True))) if ties else []
    stretches = [rows[:-1], *(rows[:-1][tied] for tied in ties if 4 * tied.sum() >= len(rows))]
    pairs = [(before, before + 1) for before in stretches]
    pairs += [(p.before, p.after) for g in observed.groupings for p in [_pairs("", rows, g.codes)]]
    return any(
        _follows(steps, (x[after] - x[before] for x in keys))
        for before, after in pairs
        if len(before) >= _FEWEST_PAIRS / 2
        for steps in observed.measures.steps(before, after)
    )


def _is_sorted_matrix(observed: Observed) -> bool:
    """The same for an outcome with several axes: its rows follow one column, or their totals."""
    values = observed.values.reshape(len(observed.values), -1)[:, 0]
    pairs = _along_axes(observed)[0]
    ends = np.flatnonzero(pairs.before[1:] != pairs.after[:-1]) + 1
    columns = np.split(values[pairs.after] - values[pairs.before], ends)
    totals = np.diff(np.bincount(observed.places[0], values))
    return any(_one_way(steps) for steps in (*columns, totals) if len(steps) >= _FEWEST_PAIRS)


def _one_way(steps: Array) -> bool:
    return bool((steps > 0).any() != (steps < 0).any())


def _follows(steps: Array, columns: Iterable[Array]) -> bool:
    """Whether steps go one way, or do so between a few returns to the start.

    A trend goes one way too, but then a column such as time does, at least as steadily.
    """
    steps = steps if (steps > 0).sum() >= (steps < 0).sum() else -steps
    rises, falls = steps[steps > 0], steps[steps < 0]
    seldom = bdtr(len(falls), len(rises) + len(falls), 0.5) < _CHANCE
    restarts = seldom and 2 * len(falls) <= len(rises) and -2 * falls.sum() >= rises.sum()
    trends = (min((x <= 0).sum(), (x >= 0).sum()) <= len(falls) for x in columns)
    return bool(_one_way(steps) or restarts) and not any(trends)
