"""One simulated data set, in the columns and labels of its design table."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from stanflow.errors import StanflowError
from stanflow.wording import listing, number

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stanflow.binding.table.columns import Column
    from stanflow.problem import Problem

_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # as a number, it would lose digits


def tabulate(
    problem: Problem, tree: xr.DataTree, data: list[str] | None, reading: Any
) -> pd.DataFrame:
    """The table in the files `data`, with the simulated outcomes added or put in place."""
    import numpy as np
    import pandas as pd

    from stanflow.binding.table.reading import read_table
    from stanflow.quantities.draws import stored_name

    table, binding = read_table(data, reading), problem.binding
    simulated = tree["prior_predictive"].data_vars
    columns = {name: _cells(table.column(name)) for name in table.values}
    rows, outcomes = table.length, dict[str, Any]()
    for name in (outcome.name for outcome in problem.outcomes):
        values, feed = np.atleast_1d(simulated[stored_name(name)].values[0, 0]), binding.feed(name)
        titles = [table.find(c) or c for c in feed.reads()] or [binding.absent.get(name, name)]
        rows = rows or len(values)
        by_group = set(binding.axes(problem.declarations[name])[:1]) & {*binding.indexes.values()}
        if feed.formula or name not in binding.described:
            raise _unwritable(name, "it is computed from other columns")
        if by_group or len(values) != rows or values.size != rows * len(titles):
            raise _unwritable(
                name, "the model does not give it one value for each row of the table"
            )
        if np.isnan(values).any():
            raise _unwritable(name, "the program gives some of its values no distribution")
        if feed.levels:
            values = np.array(feed.levels)[values - 1]
        elif feed.column and len(words := table.column(feed.column).truths()) == 2:
            meanings = {code: word for word, code in words.items()}
            values = np.array([meanings.get(value, value) for value in values.tolist()], object)
        outcomes |= dict(zip(titles, values.reshape(rows, -1).T, strict=True))
    for name, cells in columns.items():
        if name not in outcomes and np.shape(cells) not in ((), (rows,)):
            raise _unwritable(name, "it does not have one value for each row")
    return pd.DataFrame(columns | outcomes)


def describe(problem: Problem, tree: xr.DataTree, given: Collection[str]) -> str:
    """The notes on the data, and the parameters that the data set was simulated from."""
    from stanflow.quantities.draws import parameters_of

    lines = [f"Note: {note}" for note in problem.binding.notes]
    lines.append("Simulated from:")
    for name, values in parameters_of(problem, tree["prior"]).items():
        drawn = "" if name in given else " (drawn from its prior)"
        lines.append(f"  {name} = {listing(map(number, values.flat))}{drawn}")
    return "\n".join(lines)


def _cells(column: Column) -> Any:
    """A column's cells, with its numbers in the notation of the file that is written."""
    import numpy as np

    def plain(cell: Any) -> Any:
        if isinstance(cell, str) and not _IDENTIFIER.fullmatch(text := cell.strip()):
            cell = cell if (value := column.notation.read(text)) is None else value
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    return column.cells if column.has_text() else np.frompyfunc(plain, 1, 1)(column.cells)


def _unwritable(name: str, why: str) -> StanflowError:
    return StanflowError(f"cannot write {name} as a column: {why}. Use `model.simulate` in Python.")
