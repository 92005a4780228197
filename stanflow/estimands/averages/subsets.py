"""Averages over very many rows in many scenarios, from a few of each.

Expected values are smooth, so a row's value in any scenario is very nearly a fixed linear
combination of its values in a few, the *nodes*. The same then holds for an average. At the nodes,
the average over all the rows is often also a fixed combination of the values at some rows. Least
squares finds each combination from some draws. They are used only if, at other draws, they give the
exact averages in seven scenarios, and a second combination of rows agrees in all the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from stanflow.arrays import Array, count
from stanflow.estimands.averages.averaging import Averager
from stanflow.estimands.averages.means import RowMeans
from stanflow.estimands.rows.population import Population
from stanflow.estimands.rows.scenarios import Scenario
from stanflow.quantities.prediction.new_rows import NewRows

TOLERANCE = 5e-3  # of a posterior sd; the Monte Carlo error of 4,000 draws is 0.016 or more
_FEWEST_VALUES = 300_000_000  # below this, the exact sums take a few seconds at most
_FEWEST_SCENARIOS = 10
_MOST_NODES = 40
_ROWS_INTERPOLATED, _ROWS_WEIGHTED = 100, (120, 500)  # at random, beside the unusual ones
_NODES_FITTED, _DRAWS_FITTED, _DRAWS_TESTED = 4, 300, 60
_CHECKED = 3  # further scenarios with exact averages
_MOST_LABELS = 100
_RIDGE = 1e-15


@dataclass(frozen=True)
class Approximation:
    """The `averages`, and at some draws their values beside better ones: `tested` and `wanted`."""

    averages: Array
    tested: Array
    wanted: Array
    method: str


def from_subsets(
    averager: Averager,
    at: Callable[[NewRows], RowMeans],
    population: Population,
    scenarios: Sequence[Scenario],
) -> Approximation | None:
    """A close approximation of `averager.average`, or None if it is to be exact."""
    draws, rng = count(averager.draws), np.random.default_rng(averager.seed)
    if (
        draws * len(population) * len(scenarios) < _FEWEST_VALUES
        or len(scenarios) < _FEWEST_SCENARIOS
        or draws < 2 * (_DRAWS_FITTED + _DRAWS_TESTED)
        or len(population) < 4 * _ROWS_WEIGHTED[-1]
        or averager.new_levels
    ):
        return None
    chosen = rng.choice(draws, _DRAWS_TESTED + _DRAWS_FITTED, replace=False)
    tested, fitted = np.split(chosen, [_DRAWS_TESTED])
    every, unusual = range(len(scenarios)), _unusual(population)

    def average(rows: Population, which: Sequence[int], at_draws: Array | None) -> Array:
        return averager.average(at, rows, [scenarios[k] for k in which], at_draws)

    def sample(size: int) -> Population:
        return population.each_of(np.union1d(unusual, rng.choice(len(population), size, False)))

    curves = average(sample(_ROWS_INTERPOLATED), every, chosen[: 2 * _DRAWS_TESTED])
    curves = np.where(np.isnan(curves).all(axis=1, keepdims=True), 0, curves)  # as of no trials
    if not np.isfinite(curves).all():
        return None
    order, rule, misses = _interpolation(curves[_DRAWS_TESTED:], curves[:_DRAWS_TESTED])
    nodes, others = order[: rule.shape[1]], order[rule.shape[1] :]
    first, checked = nodes[:_NODES_FITTED], (others or nodes[_NODES_FITTED:])[:_CHECKED]
    at_first, known = np.split(average(population, first, chosen), [_DRAWS_TESTED])
    exact = np.concatenate([at_first, average(population, checked, tested)], axis=1)

    def weighted(size: int) -> Population:
        rows = sample(size)
        return replace(rows, shares=sparse.csr_array(_weights(average(rows, first, fitted), known)))

    between = [f"interpolating between {len(nodes)} of the values"] if others else []
    for size in (*_ROWS_WEIGHTED, None) if between else _ROWS_WEIGHTED:
        rows = weighted(size) if size else population
        found = _spread(rule, average(rows, nodes, tested))
        if not _is_close(found[:, first + checked], exact):
            continue
        wanted = average(weighted(size), every, tested) if size else found + misses
        wanted[:, first + checked] = exact
        if _is_close(found, wanted):
            method = ", and by ".join(between + ["weighting some of the rows"] * bool(size))
            return Approximation(_spread(rule, average(rows, nodes, None)), found, wanted, method)
    return None


def _is_close(found: Array, wanted: Array) -> bool:
    return bool(np.all(np.abs(found - wanted) <= TOLERANCE * wanted.std(axis=0)))


def _unusual(population: Population) -> Array:
    """A row with each value of each column, or with its two ends if it has many values.

    A rare kind of row may behave in its own way in one scenario, and random rows would miss it.
    """
    rows = [np.zeros(1, int)]
    for cells in population.cells.values():
        for column in cells.reshape(len(population), -1).T:
            each = np.unique(column, return_index=True)[1]
            rows.append(each if len(each) <= _MOST_LABELS else each[[0, -1]])
    return np.concatenate(rows)


def _interpolation(fitted: Array, tested: Array) -> tuple[list[int], Array, Array]:
    """An order of the scenarios, a rule `(scenarios, nodes)` for the first, and its mean misses.

    Each next node is the scenario that those before it give worst, until the rule gives every row
    of the `tested` curves. If none does, all the scenarios are nodes.
    """
    scenarios = fitted.shape[1]
    values = np.moveaxis(fitted, 1, -1).reshape(-1, scenarios)
    scale = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
    triangle, order = linalg.qr(values / scale, mode="r", pivoting=True)
    triangle, back = triangle[:scenarios] * scale[order], np.argsort(order)
    allowed = TOLERANCE * tested.mean(axis=2, keepdims=True).std(axis=0)
    for n in range(_NODES_FITTED, min(_MOST_NODES, scenarios)):
        rule = np.linalg.lstsq(triangle[:n, :n], triangle[:n, back])[0].T
        misses = tested - _spread(rule, tested[:, order[:n]])
        if np.all(np.sqrt(np.mean(misses**2, axis=0)) <= allowed):
            return order.tolist(), rule, misses.mean(axis=2, keepdims=True)
    return order.tolist(), np.eye(scenarios)[back], np.zeros(1)


def _spread(rule: Array, at_nodes: Array) -> Array:
    """Values `(draws, nodes, groups, parts)`, in every scenario."""
    flat = at_nodes.reshape(*at_nodes.shape[:2], -1)
    return np.reshape(rule @ flat, (len(at_nodes), len(rule), *at_nodes.shape[2:]))


def _weights(values: Array, exact: Array) -> Array:
    """The weights `(rows, groups)` that add up to 1 and come closest to giving `exact`."""
    values, exact = np.nan_to_num(values), np.nan_to_num(exact)
    rows, groups = values.shape[2], exact.shape[2]
    base = values[:, :, :1]  # differences from one row make the weights add up to 1
    design, target = (np.moveaxis(x - base, 2, -1) for x in (values[:, :, 1:], exact))
    design, target = design.reshape(-1, rows - 1), target.reshape(-1, groups)
    gram = design.T @ design  # far quicker than a decomposition, and the result is tested anyway
    ridge = _RIDGE * (gram.trace() or 1) * np.eye(rows - 1)
    rest = np.linalg.solve(gram + ridge, design.T @ target)
    return np.vstack([1 - rest.sum(axis=0), rest])
