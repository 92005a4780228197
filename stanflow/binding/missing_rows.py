"""Dropping the rows that have missing values, unless that would change the model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.expressions import evaluate
from stanflow.binding.indexes.roles import IndexUse, row_use
from stanflow.binding.indexes.traits import Role
from stanflow.binding.record import Binding
from stanflow.binding.table.columns import MissingValuesError
from stanflow.binding.table.table import Table
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.language.walk import names
from stanflow.wording import listing, plural


def bind_complete_rows(
    program: tree.Program, table: Table, bind: Callable[[Table], Binding]
) -> Binding:
    """Call `bind`, dropping rows until no column that it reads has a missing value."""
    gaps = []
    while True:
        try:
            binding = bind(table)
            break
        except MissingValuesError as error:
            column = error.column
            rows = error.positions + 1 if column.rows is None else column.rows[error.positions]
            shorter = table.without(rows) if column.tabular else None
            if shorter is None or shorter.kept is None or not len(shorter.kept):
                why = "it is not part of a table" if shorter is None else "no row would be left"
                raise DataError(
                    f"cannot drop the rows where {column.title} is missing: {why}."
                ) from error
            table = shorter
            gaps.append((column.title, rows))
    if not gaps:
        return binding
    dropped = np.sort(np.concatenate([rows for _, rows in gaps]))
    if binding.rows and table.kept is not None:
        _refuse_moved_rows(program, binding, dropped[dropped <= table.kept[-1]], table.kept[0])
    note = (
        f"Dropped {plural(len(dropped), 'row')} with missing values in "
        f"{listing(title for title, _ in gaps)}: {listing(dropped)}."
    )
    return replace(binding, notes=(note, *binding.notes))


def _refuse_moved_rows(program: tree.Program, binding: Binding, dropped: Array, first: int) -> None:
    """Refuse to drop rows if the model depends on row positions, since later rows would move up."""
    use = row_use(program, str(binding.rows))
    pointers = [name for name, size in binding.indexes.items() if size == binding.rows]
    if pointers:
        why = f"{listing(pointers)} points to rows by their numbers"
    elif use.role == Role.EXCHANGEABLE:
        last = _last_named(use, binding)
        why, dropped = f"the program names row {last}", dropped[(dropped <= last) & (last > 1)]
    else:
        why = f"line {use.line} may rely on the order of the rows"
        if use.role == Role.ORDERED:  # A series may start later, but must not lose a middle row.
            dropped = dropped[dropped > first]
    if len(dropped):
        raise DataError(
            f"cannot drop row{'s' * (len(dropped) > 1)} {listing(dropped)}: {why}, and the later "
            "ones would move up. Give the program a time index, which keeps its gaps; or, if they "
            "may move, remove the rows yourself."
        )


def _last_named(use: IndexUse, binding: Binding) -> int:
    """The last row that the program names by its number, as `y[8]` does; 0 if it names none."""
    from_start = (position for position in use.named if binding.rows not in names(position))
    values = (evaluate(position, binding.data) for position in from_start)
    return max((int(np.max(value, initial=0)) for value in values if value is not None), default=0)
