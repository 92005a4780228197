"""Which rows are neighbours, so that their residuals can be checked for dependence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from stanflow.checks.observed import Observed
from stanflow.inference.draws import Array

_FEWEST_PAIRS = 10
_CHANCE = 0.001


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Pairs of observations, and in words the order that makes them neighbours."""

    order: str
    before: Array
    after: Array


def neighbours(observed: Observed, outcomes: Sequence[Observed]) -> tuple[list[Neighbours], str]:
    """The orders to check, and the title of the outcome that the rows are sorted by, if any.

    Residuals that are sorted by an outcome resemble their neighbours under any model.
    """
    alike = (o for o in outcomes if o.axes[:1] == observed.axes[:1])
    sorted_by = next((o.title for o in alike if _is_sorted(o)), "")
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
    return {grouping.title: grouping.codes for grouping in observed.groupings} | observed.predictors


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
    """Whether a column runs as time does: without ties, and often by its smallest step."""
    return bool(steps.size and steps.min() > 0 and np.quantile(steps, 0.25) < 1.2 * steps.min())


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
