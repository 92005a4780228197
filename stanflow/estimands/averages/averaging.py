"""Expected values averaged over a population, in each of several scenarios.

A scenario sets some columns for every row. Stan evaluates blocks of rows and draws, and each block
is added to the averages at once, so memory does not grow with the number of rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, groupby

import numpy as np
from scipy import sparse

from stanflow.arrays import Array, Draws, count, take
from stanflow.binding.memory_limit import require_memory
from stanflow.binding.table.table import Table
from stanflow.dialect import expected_values
from stanflow.errors import DataError
from stanflow.estimands.averages.means import RowMeans
from stanflow.estimands.rows.columns import Cells, Predictors
from stanflow.estimands.rows.population import Population
from stanflow.estimands.rows.scenarios import Scenario
from stanflow.quantities.prediction.new_levels import NewLevels
from stanflow.quantities.prediction.new_rows import NewRows, at_new_rows
from stanflow.quantities.prediction.template import template_for
from stanflow.quantities.terms import spaced

_ROWS_AT_ONCE = 12_500  # stanli's memory grows with the rows of a program
_VALUES_AT_ONCE = 2_000_000
_ROWS_CERTIFIED = 200


@dataclass(frozen=True)
class Averager:
    """Evaluates a fit's `draws` at rows of its `predictors`."""

    predictors: Predictors
    draws: Draws
    new_levels: NewLevels
    seed: int
    certify: bool

    def certified(self, population: Population, scenarios: Sequence[Scenario]) -> NewRows:
        """Certify the predictions at a sample of the rows and scenarios, and return that sample."""
        alike = [each for each in scenarios if self._shared(each) == self._shared(scenarios[0])]
        rows = spaced(len(population), max(_ROWS_CERTIFIED // len(alike), 4))
        return self._at(population, rows, alike, certify=self.certify)

    def average(
        self,
        at: Callable[[NewRows], RowMeans],
        population: Population,
        scenarios: Sequence[Scenario],
        chosen: Array | None = None,
    ) -> Array:
        """The averages `(draws, scenarios, groups, parts)` of `at`, at the `chosen` draws or all.

        A part that is NaN in a row, as a proportion of no trials is, leaves that row out.
        """
        chosen = np.arange(count(self.draws)) if chosen is None else chosen
        groups = population.shares.shape[1]
        totals = weights = None
        for positions, rows in self._blocks(len(population), scenarios):
            batch, shares = [scenarios[k] for k in positions], population.shares[rows].T
            new = self._at(population, rows, batch)
            means, step = at(new), 1 + _VALUES_AT_ONCE // (shares.shape[1] * len(batch))
            for first in range(0, len(chosen), step):
                values = means(take(new.draws, chosen[first : first + step]))
                values = values.reshape(len(values), len(batch), shares.shape[1], -1)
                if totals is None or weights is None:
                    shape = len(chosen), len(scenarios), groups, values.shape[-1]
                    require_memory(16 * np.prod(shape), "the draws", "Ask for fewer estimates.")
                    totals, weights = np.zeros(shape), np.zeros(shape[1:])
                known = ~np.isnan(values[:1])
                if not first:
                    weights[positions] += _sum_rows(shares, known)[0]
                values = values if known.all() else np.where(known, values, 0)
                totals[first : first + step, positions] += _sum_rows(shares, values)
        assert totals is not None
        assert weights is not None
        with np.errstate(invalid="ignore"):
            return np.asarray(np.divide(totals, weights, out=totals))

    def _blocks(
        self, rows: int, scenarios: Sequence[Scenario]
    ) -> Iterator[tuple[list[int], Array]]:
        """Scenarios and rows that Stan can take together.

        The scenarios of a block agree in all that rows share. Unseen groups get the same effects
        only among the same rows, so with `new_levels` the rows are never divided.
        """
        step = rows if self.new_levels else min(rows, _ROWS_AT_ONCE)
        for _, alike in groupby(range(len(scenarios)), lambda k: self._shared(scenarios[k])):
            for batch in batched(alike, max(_ROWS_AT_ONCE // step, 1)):
                for first in range(0, rows, step):
                    yield list(batch), np.arange(first, min(first + step, rows))

    def _shared(self, scenario: Scenario) -> Scenario:
        return {name: value for name, value in scenario.items() if self.predictors.is_shared(name)}

    def _at(
        self,
        population: Population,
        rows: Array,
        scenarios: Sequence[Scenario],
        *,
        certify: bool = False,
    ) -> NewRows:
        """These rows once for each scenario, as Stan's data."""
        bind = partial(
            at_new_rows,
            self.predictors.problem,
            self.draws,
            new_levels=self.new_levels,
            seed=self.seed,
            group_values=self.predictors.group_values(scenarios[0]),
        )
        try:
            new = bind(_table(take(population.cells, rows), scenarios, len(rows)), certify=certify)
        except DataError:  # the rows as they were given raise it again, with their own numbers
            bind(_table(population.given, scenarios[:1], count(population.given)), certify=False)
            raise
        self._require_no_summaries(new)
        return new

    def _require_no_summaries(self, new: NewRows) -> None:
        """Rows are merged and repeated here, which would change an unseen group's size or mean."""
        old = self.predictors.binding
        for index, size in old.indexes.items():
            has_grown = size != new.problem.binding.rows and new.problem.data[size] > old.data[size]
            if has_grown and template_for(self.predictors.problem, [size]).summarised:
                raise DataError(
                    f"cannot average over an unseen group of {old.columns.get(index, index)}: the "
                    "program computes values for each group from its rows. Pass those values in "
                    f"as group-level columns, or use {expected_values()}."
                )


def _table(cells: Cells, scenarios: Sequence[Scenario], rows: int) -> Table:
    stacked = {name: np.concatenate([each] * len(scenarios)) for name, each in cells.items()}
    stacked |= {name: np.repeat([s[name] for s in scenarios], rows) for name in scenarios[0]}
    return Table("the rows", stacked, rows * len(scenarios), exact_labels=True)


def _sum_rows(shares: sparse.sparray, values: Array) -> Array:
    """Weighted sums over the third axis, one for each row of `shares`."""
    if shares.shape[0] == 1:  # not by `@`, whose threads stall on a busy machine
        return np.asarray(np.einsum("gr,dsrp->dsgp", shares.toarray(), values))
    by_row = np.moveaxis(values, 2, 0)
    sums = shares @ by_row.reshape(len(by_row), -1)
    return np.moveaxis(np.reshape(sums, (-1, *by_row.shape[1:])), 0, 2)
