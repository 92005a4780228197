"""Averages over very many rows, from a few of them.

Expected values are smooth in the parameters, so the average over all the rows is very nearly a
fixed linear combination of the values at some of them. Least squares finds that combination from
exact averages at a few draws and scenarios. It is used only if it also gives the exact averages at
other draws, and if a second combination, of other rows, agrees with it in every scenario.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from stanflow.arrays import Array, count
from stanflow.estimands.averaging import Averager
from stanflow.estimands.means import RowMeans
from stanflow.estimands.population import Population
from stanflow.estimands.scenarios import Scenario
from stanflow.quantities.prediction.new_rows import NewRows
from stanflow.quantities.terms import spaced

TOLERANCE = 1e-3  # of a posterior sd; the Monte Carlo error of 4,000 draws is 0.016 or more
_FEWEST_VALUES = 300_000_000  # below this, the exact sums take a few seconds at most
_FEWEST_SCENARIOS = 10
_SUBSETS = (48, 200, 500)  # rows
_SCENARIOS_FITTED, _DRAWS_FITTED, _DRAWS_TESTED = 4, 300, 100


def from_subsets(
    averager: Averager,
    at: Callable[[NewRows], RowMeans],
    population: Population,
    scenarios: Sequence[Scenario],
) -> tuple[Array, list[Array]] | None:
    """A close approximation of `averager.average`, or None if it is to be exact.

    With it come some of its draws, and the same draws from other rows.
    """
    draws, rng = count(averager.draws), np.random.default_rng(averager.seed)
    if (
        draws * len(population) * len(scenarios) < _FEWEST_VALUES
        or len(scenarios) < _FEWEST_SCENARIOS
        or draws < 2 * (_DRAWS_FITTED + _DRAWS_TESTED)
        or len(population) < 4 * _SUBSETS[-1]
        or averager.new_levels
    ):
        return None
    chosen = rng.choice(draws, _DRAWS_FITTED + _DRAWS_TESTED, replace=False)
    known = spaced(len(scenarios), _SCENARIOS_FITTED)
    exact = averager.average(at, population, [scenarios[k] for k in known], chosen)
    for size in _SUBSETS if np.isfinite(exact).all() else ():
        subsets = rng.choice(len(population), (2, size), replace=False)
        both = population.each_of(subsets.ravel())
        values = averager.average(at, both, [scenarios[k] for k in known], chosen)
        weights = [_combination(half, exact) for half in np.split(values, 2, axis=2)]
        if weights[0] is None or weights[1] is None:
            continue
        first, second = (
            replace(population.each_of(rows), shares=sparse.csr_array(each))
            for rows, each in zip(subsets, weights, strict=True)
        )
        averages = averager.average(at, first, scenarios)
        check = averager.average(at, second, scenarios, chosen)
        if _is_close(averages[chosen], check):
            return averages, [averages[chosen], check]
    return None


def _combination(values: Array, exact: Array) -> Array | None:
    """Weights `(rows, groups)` that add up to 1 and give `exact`, or None if there are none."""
    rows, groups = values.shape[2], exact.shape[2]
    if not np.isfinite(values).all():
        return None
    base = values[:, :, :1]  # differences from one row make the weights add up to 1
    design, target = (
        np.moveaxis(x - base, 2, -1)[:_DRAWS_FITTED] for x in (values[:, :, 1:], exact)
    )
    rest = np.linalg.lstsq(design.reshape(-1, rows - 1), target.reshape(-1, groups), 1e-11)[0]
    weights = np.vstack([1 - rest.sum(axis=0), rest])
    tested = weights.T @ values[_DRAWS_FITTED:]
    return weights if _is_close(exact[_DRAWS_FITTED:], tested) else None


def _is_close(first: Array, second: Array) -> bool:
    return bool(np.all(np.abs(first - second) <= TOLERANCE * first.std(axis=0)))
