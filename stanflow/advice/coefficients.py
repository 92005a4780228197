"""Weak priors for the intercept and the slopes of a linear predictor.

Independent priors suit only columns that are centred and not collinear. So each prior describes
what its column adds to the earlier ones, and where it matters its location names the later slopes.
"""

import math
from dataclasses import dataclass

import numpy as np

from stanflow.advice.scales import WEAK, rounded
from stanflow.arrays import Array
from stanflow.problem import Problem

# A prior names other slopes if they would move it by more than this many of its own scales.
_ENTANGLED = 2
_NEGLIGIBLE = 0.5


@dataclass(frozen=True)
class WeakPrior:
    """A weak prior as Stan `text`. Its draws seldom `reach` farther from 0.

    A precision makes the data wide when it is small, and its draws are seldom under a `floor`.
    """

    text: str
    reach: float
    scale: float = math.nan
    floor: float = 0.0


def normal(location: float, scale: float) -> WeakPrior:
    text = f"normal({rounded(location, scale)}, {rounded(scale)})"
    return WeakPrior(text, abs(location) + 2 * scale, scale)


def is_level(column: Array) -> bool:
    return bool(np.allclose(column, 1, rtol=0, atol=1e-4))


def coefficient_priors(
    problem: Problem, design: dict[str, Array], centre: float, unit: float, *, is_partial: bool
) -> dict[str, list[WeakPrior]]:
    """The priors of each parameter's elements, from their columns.

    The intercept is the first column of ones, or else a parameter whose columns add up to one.
    Where the design `is_partial`, other parameters, such as cutpoints or a rate, may act as one.
    """
    elements = {(name, k): x for name, columns in design.items() for k, x in enumerate(columns)}
    levels = [key for key, column in elements.items() if is_level(column)][:1]
    for name, columns in design.items():
        if not levels and is_level(columns.sum(axis=0)):
            levels = [(name, k) for k in range(len(columns))]
    slopes = [key for key in elements if key not in levels]
    if not elements:
        return {}
    if not levels and is_partial and not _spans_a_level(np.array([*elements.values()])):
        levels, elements = [("", 0)], {("", 0): elements[slopes[0]], **elements}
    keys = [*levels[:1], *slopes]
    x = np.array([np.ones_like(elements[key]) if key in levels else elements[key] for key in keys])
    loadings, spreads = _orthogonalised(x, has_intercept=bool(levels))
    scales = WEAK * (unit if levels else math.hypot(unit, centre)) / spreads
    marginal = np.linalg.norm(np.linalg.inv(loadings) * scales, axis=1)
    priors = {}
    for k, key in enumerate(keys):
        location = centre if key in levels else 0.0
        moves = np.triu(loadings, 1)[k] * marginal / scales[k]
        text = rounded(location, unit)
        if np.linalg.norm(moves) > _ENTANGLED:
            for j in np.flatnonzero(np.abs(moves) > _NEGLIGIBLE):
                name, place = keys[j]
                if element := _element(problem, name, place, len(design[name])):
                    factor = rounded(abs(loadings[k, j]), scales[k] / marginal[j])
                    text += f" {'-' if moves[j] > 0 else '+'} {factor} * {element}"
                    moves[j] = 0
        text = text.replace("0 - ", "-", 1) if text.startswith("0 -") else text.removeprefix("0 + ")
        text = f"normal({text}, {rounded(scales[k] * math.hypot(1, *moves))})"
        priors[key] = WeakPrior(text, abs(location) + 2 * marginal[k], scales[k])
    for key in levels[1:]:
        priors[key] = priors[levels[0]]
    return {name: [priors[name, k] for k in range(len(design[name]))] for name in design}


def _spans_a_level(x: Array) -> bool:
    return is_level(np.linalg.lstsq(x.T, np.ones(x.shape[1]), rcond=None)[0] @ x)


def _orthogonalised(x: Array, *, has_intercept: bool) -> tuple[Array, Array]:
    """Gram-Schmidt: how much of each column is in each later one, and the spread that it adds.

    Least squares cannot give what a column adds a slope above the outcome's sd over that spread.
    A column that adds nothing is taken as it stands. One of two values is measured by its range.
    """
    loadings, spreads, added = np.eye(len(x)), np.empty(len(x)), dict[int, Array]()
    for j, column in enumerate(x):
        left, varies = column, np.ptp(column) > 1e-7 * np.abs(column).max()
        size = column.std() if has_intercept and varies else math.sqrt(np.mean(column**2))
        for k, earlier in added.items():
            loadings[k, j] = left @ earlier / (earlier @ earlier)
            left = left - loadings[k, j] * earlier
        spreads[j] = math.sqrt(np.mean(left**2))
        if spreads[j] > 1e-5 * size:
            added[j] = left
        else:
            spreads[j], loadings[int(has_intercept and varies) : j, j] = size, 0
        if has_intercept and varies and len(np.unique((column / size).round(6))) == 2:
            spreads[j] *= np.ptp(column) / size
    return loadings, spreads


def _element(problem: Problem, name: str, k: int, columns: int) -> str | None:
    """The slope of a parameter's `k`th column in Stan, unless that column is many elements'."""
    declared = problem.declarations[name].type
    if not (declared.sizes or declared.dims):
        return name
    is_effect = any(name in p.parameters and not p.top_level for p in problem.derivation.priors)
    return f"{name}[{k + 1}]" if columns > 1 or not is_effect else None
