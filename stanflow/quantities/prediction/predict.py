"""New observations, or their expected values, at new rows."""

from contextlib import suppress
from typing import Any, cast

import numpy as np
import xarray as xr

from stanflow.binding import ReadOptions
from stanflow.binding.table.reading import Table, read_table
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities.arviz_groups import labelled, typed
from stanflow.quantities.draws import parameters_of, stored_name
from stanflow.quantities.kinds import OutcomeLaw, laws
from stanflow.quantities.prediction import mediation
from stanflow.quantities.prediction.new_levels import NewLevels
from stanflow.quantities.prediction.new_rows import at_new_rows


def predict(
    problem: Problem,
    tree: xr.DataTree,
    table: Any,
    *,
    new_levels: NewLevels,
    expected: bool,
    seed: int,
    **reading: Any,
) -> xr.Dataset:
    """Draws of the outcomes at the rows of `table`, or with `expected` their expected values."""
    fitted = laws(problem)
    if expected and not all(law.is_categorical for law in fitted.values()):
        problem.require(problem.derivation.expected)
    problem.require(problem.derivation.replicates)
    draws = parameters_of(problem, tree["posterior"])
    table = read_table(table, cast(ReadOptions, reading))
    new = at_new_rows(problem, draws, table, new_levels=new_levels, seed=seed + 1)
    predicted = (mediation.expected if expected else mediation.drawn)(problem, new, seed)
    if predicted.failed.all():
        raise DataError(f"the model cannot be evaluated at the new rows: {predicted.error}")
    predicted = predicted if expected else typed(problem, predicted)
    chains = tree["posterior"].sizes.get("chain", 1)
    dataset = labelled(new.problem, predicted, chains, "prediction")
    for law in fitted.values():
        dataset = _by_label(problem, law, dataset) if expected and law.is_categorical else dataset
    return with_columns(dataset, table, str(new.problem.binding.rows))


def with_columns(dataset: xr.Dataset, table: Table, rows: str) -> xr.Dataset:
    """Attach the table's columns as coordinates along `rows`, unless a name is taken already."""
    length, columns = dataset.sizes.get(rows, 0), {}
    for name in table.values:
        with suppress(DataError):  # the model does not read this column, so its faults do no harm
            column = table.column(name)
            if name not in dataset.variables and column.cells.shape in ((), (length,)):
                cells = np.array(column.texts())
                with suppress(DataError):
                    cells = cells if column.has_text() or column.categories else column.numbers()
                columns[name] = (rows, np.resize(cells, length))
    return dataset.assign_coords(columns) if length else dataset


def _by_label(problem: Problem, law: OutcomeLaw, dataset: xr.Dataset) -> xr.Dataset:
    """Label the axis of categories, and name it after the size that counts them if there is one."""
    name, labels = stored_name(law.outcome.name), np.array(law.labels)
    size = problem.binding.indexes.get(law.outcome.name)
    if size is None or size in dataset[name].dims or problem.data.get(size) != len(labels):
        size = f"{law.outcome.name}_category"
    codes = np.array(law.codes)
    ticks = codes if (labels == codes.astype(str)).all() else labels
    by_label = dataset[name].rename({dataset[name].dims[-1]: size}).assign_coords({size: ticks})
    return dataset.assign({name: by_label}).drop_vars([dataset[name].dims[-1]])
