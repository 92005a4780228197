"""The rows to average over, with their weights and their groups. Identical rows are merged."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stanflow.arrays import Array, take
from stanflow.binding.table.columns import Column, MissingValuesError, label
from stanflow.binding.table.levels import find_levels
from stanflow.binding.table.table import Table
from stanflow.dialect import setting
from stanflow.errors import DataError
from stanflow.estimands.rows.columns import Cells, Predictors, as_written
from stanflow.wording import exact

_GIVE_A_TABLE = " For another column, give a table that has it as `over` (--over)."


@dataclass(frozen=True)
class Population:
    """Distinct rows. Each column of `shares`, `(rows, groups)`, holds the weights of one average.

    `groups` labels those averages, and is None if there is just the one. `given` are the rows
    before they were merged.
    """

    cells: Cells
    shares: sparse.csr_array
    groups: pd.Index | None
    given: Cells
    group_of_given: Array

    def __len__(self) -> int:
        return int(self.shares.shape[0])

    def each_of(self, rows: Array) -> "Population":
        """Some of the rows, each a group of its own."""
        shares = sparse.eye_array(len(rows), format="csr")
        return replace(self, cells=take(self.cells, rows), shares=shares)

    def repeated(self, times: int) -> "Population":
        """The same averages, over so many copies of each row."""
        rows = np.tile(np.arange(len(self)), times)
        return replace(self, cells=take(self.cells, rows), shares=self.shares[rows] / times)


def population(
    predictors: Predictors,
    over: Table | None,
    fixed: Collection[str],
    by: Sequence[Any],
    weights: Any,
) -> Population:
    """The rows of `over` or of the fitted table, without the columns that are `fixed`."""
    try:
        cells, length = _read(predictors, over, fixed)
        labels = [_labels(predictors, over, name, length) for name in by]
        weight = _weights(predictors, over, weights, length)
    except MissingValuesError as error:
        raise DataError(f"{error.problem} Fill them in or remove those rows.") from error
    group, groups = _groups(labels, length)
    totals = np.bincount(group, weight)
    if not totals.all():
        where = "" if groups is None else f" of {groups[int(totals.argmin())]!r}"
        raise DataError(f"the weights{where} add up to 0, so there is nothing to average.")
    counted = np.flatnonzero(weight)
    first, row = _distinct(take(cells, counted), len(counted))
    shares = sparse.csr_array(((weight / totals[group])[counted], (row, group[counted])))
    return Population(take(cells, counted[first]), shares, groups, cells, group)


def _read(predictors: Predictors, over: Table | None, fixed: Collection[str]) -> tuple[Cells, int]:
    """The columns to give the model. A row that is moved to another group leaves its own behind."""
    moves = any(predictors[name].is_index for name in fixed)
    free = [p for p in predictors.values() if p.name not in fixed and (p.by_row or not moves)]
    if over is None:
        kept = (p.name for p in free if p.by_row or p.cells is not None)
        return {name: predictors.fitted(name) for name in kept}, predictors.length
    keys = {p: _key(over, predictors, p) for p in (each.name for each in free)}
    given = [p.name for p in free if keys[p.name] or (p.by_row and not p.mediator)]
    columns = {name: over.column(keys[name] or name) for name in given}
    length = _length(over)
    return {
        name: _spread(predictors[name].read(c), c, length) for name, c in columns.items()
    }, length


def _key(over: Table, predictors: Predictors, name: str) -> str | None:
    """The column of a predictor. As in `predict`, it may have the name of its Stan variable."""
    variables = predictors[name].variables if predictors[name].is_plain else ()
    keys = (name, *(variable for variable in variables if variable not in predictors))
    return next(filter(None, map(over.find, keys)), None)


def _length(over: Table) -> int:
    """The number of rows. The values of a mapping are matched by position."""
    axes = [value.axes for value in over.values.values() if hasattr(value, "axes")]
    if over.length is None and any(len(a) > 1 or not a[0].equals(axes[0][0]) for a in axes):
        raise DataError("the labelled values in `over` may be in different orders: give one table.")
    lengths = (len(value) for value in over.values.values() if np.ndim(value))
    if not (length := max(lengths, default=1) if over.length is None else over.length):
        raise DataError(f"{setting('over')} has no rows.")
    return length


def _spread(cells: Array, column: Column, length: int) -> Array:
    """One value for each row. A single value serves them all."""
    if cells.ndim and len(cells) != length:
        raise DataError(f"{column.title} has {len(cells):,} values, but there are {length:,} rows.")
    return cells if cells.ndim else np.full(length, cells)


def _labels(predictors: Predictors, over: Table | None, name: Any, length: int) -> pd.Series:
    """The label of each row in a column of `by`, as a categorical in the column's own order."""
    if over is None:
        known = predictors.named(name, _GIVE_A_TABLE)
        column = Column(f"column {name!r}", predictors.fitted(known.name), known.levels or None)
        name = known.name
    else:
        column, name = over.column(name), over.find(name)
    if column.categories or column.has_text() or column.cells.dtype.kind in "bO":
        values = _spread(column.labels(), column, length)
        levels = np.array(find_levels([column]))
        coded = pd.Categorical(values, levels).rename_categories(as_written(levels))
    else:
        coded = pd.Categorical(as_written(_spread(column.numbers(), column, length)))
    return pd.Series(coded, name=label(name))


def _groups(labels: list[pd.Series], length: int) -> tuple[Array, pd.Index | None]:
    """The number of each row's group, and the groups that have rows."""
    if not labels:
        return np.zeros(length, int), None
    codes = np.column_stack([each.cat.codes for each in labels])
    _, first, group = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    levels = [pd.Index(np.asarray(each)[first], name=each.name) for each in labels]
    return group.ravel(), pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]


def _weights(predictors: Predictors, over: Table | None, weights: Any, length: int) -> Array:
    if weights is None:
        return np.ones(length)
    if not isinstance(weights, str):
        is_labelled = isinstance(weights, pd.Series)
        column = Column.of("weights", _aligned(weights, over) if is_labelled else weights)
    elif over is None:
        column = Column.of(f"column {weights!r}", predictors.bound(weights, _GIVE_A_TABLE))
    else:
        column = over.column(weights)
    values = _spread(column.numbers(), column, length)
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        raise DataError(
            f"{column.place(bad[:1])}: a weight is {exact(values.flat[bad[0]])}, but weights must "
            "be finite and not negative."
        )
    return values


def _aligned(weights: pd.Series, over: Table | None) -> pd.Series:
    """A Series in the order of the rows. A fit does not keep its table's index."""
    indexes = (v.index for v in (over.values.values() if over else ()) if isinstance(v, pd.Series))
    index = next(indexes, None)
    if index is not None and weights.index.is_unique:
        return weights.reindex(index)
    if not weights.index.equals(pd.RangeIndex(len(weights)) if index is None else index):
        raise DataError(
            "cannot match the labels of `weights` to the rows. Give the table as `over`, or pass "
            "weights.to_numpy() to go by position."
        )
    return weights


def _distinct(cells: Cells, length: int) -> tuple[Array, Array]:
    """The first row of each kind, and the kind of each row."""
    kind = np.zeros(length, int)
    for column in (column for values in cells.values() for column in values.reshape(length, -1).T):
        kind = pd.factorize(kind * length + pd.factorize(column)[0])[0]
    return np.unique(kind, return_index=True)[1], kind
