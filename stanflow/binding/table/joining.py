"""Giving each row of a table the columns of its group, from further tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.table.columns import MISSING, Column, MissingValuesError, Unreadable
from stanflow.binding.table.table import Joined, Table
from stanflow.errors import DataError
from stanflow.wording import exact, listed, listing, quoted, suggestion

type Key = tuple[str, ...]
"""The labels of one row in the columns that are matched, or nothing if one is missing."""

_UNMATCHED = -1
_UNNAMED = ("", "Unnamed: 0")  # Row numbers that were saved with a table match nothing.


def join(tables: Sequence[Table]) -> Table:
    """The first table with the columns of the others, which may come in any order."""
    rows, *waiting = map(_with_rows, tables)
    while waiting:
        k = next((k for k, groups in enumerate(waiting) if _shared(rows, groups)), None)
        if k is None:
            raise DataError(
                f"{waiting[0].name} shares no column with {rows.name}, so its rows cannot be "
                f"matched. Give the group's column one name in both. They have "
                f"{quoted(waiting[0].values, 20)}; and {quoted(rows.values, 20)}."
            )
        rows = _add(rows, waiting.pop(k))
    return rows


def _with_rows(table: Table) -> Table:
    """A mapping as a table, in which a single value stands for every row."""
    if table.length == 0:
        raise DataError(f"{table.name} has no rows.")
    if table.length is not None:
        return table
    single = {key for key in table.values if not table.column(key).cells.ndim}
    if not (length := table.shared_length()):
        raise DataError(f"{table.name} is in a list of tables, so it needs columns of one length.")
    values = {key: [v] * length if key in single else v for key, v in table.values.items()}
    return replace(table, values=values, length=length)


def _shared(rows: Table, groups: Table) -> list[str]:
    return [name for name in groups.values if name not in _UNNAMED and rows.find(name)]


def _add(rows: Table, groups: Table) -> Table:
    shared = _shared(rows, groups)
    added = [name for name in groups.values if name not in (*shared, *_UNNAMED)]
    if not added:
        raise DataError(
            f"{groups.name} has no column that {rows.name} lacks. A further table adds columns of "
            "groups; to add rows, put them in one table."
        )
    names, matches = _match(rows, groups, shared)
    for name in (name for name in shared if name not in names):
        _require_same(rows, groups, name, matches)
    keys = _keys(groups, names)
    whose, key_column = [_show(names, key) for key in keys], groups.column(names[0])
    places = np.array([f"{key_column.row(k)} for {group}" for k, group in enumerate(whose)], object)
    values, joined = dict(rows.values), dict(rows.joined)
    for name in added:
        values[name] = groups.values[name]
        if not isinstance(values[name], Unreadable):
            column = groups.wrap(f"column {name!r} of {groups.name}", values[name])
            joined[name] = Joined(_spread(replace(column, places=places), matches), names)
            values[name] = joined[name].column.cells
    note = f"The rows of {groups.name} are matched by {listed([repr(name) for name in names])}."
    if unused := [whose[k] for k in np.setdiff1d(range(len(keys)), matches) if keys[k]]:
        note += f" Left out, with no rows in {rows.name}: {listing(unused, 4)}."
    notes, repeated = (*rows.notes, *groups.notes, note), rows.repeated | groups.repeated
    return replace(rows, values=values, joined=joined, repeated=repeated, notes=notes)


def _match(rows: Table, groups: Table, shared: list[str]) -> tuple[list[str], Array]:
    """The columns of the key, and the position in `groups` of each row's group.

    The key is a shared column in which `groups` repeats no label, or else all of them together.
    """
    candidates = [[name] for name in shared if not _repeats(_keys(groups, [name]))] or [shared]
    found, errors = [], []
    for names in candidates:
        keys, sought = _keys(groups, names), _keys(rows, names)
        if repeats := _repeats(keys):
            raise DataError(
                f"{groups.name} has more than one row for {_show(names, repeats[0])}: rows "
                f"{listing(k + 1 for k, key in enumerate(keys) if key == repeats[0])}. A further "
                "table has one row for each group, and the table of observations goes first."
            )
        position = {key: k for k, key in enumerate(keys) if key}
        if lacking := [key for key in dict.fromkeys(sought) if key and key not in position]:
            hint = suggestion(lacking[0][-1], (key[-1] for key in position)) * (len(names) == 1)
            errors.append(
                f"{groups.name} has no row for {listing((_show(names, k) for k in lacking), 4)}, "
                f"which {rows.name} has.{hint}"
            )
        else:
            found.append((names, np.array([position.get(key, _UNMATCHED) for key in sought], int)))
    if not found:
        raise DataError(" ".join(errors))
    names, matches = max(found, key=lambda match: np.count_nonzero(match[1] != _UNMATCHED))
    for other, rival in found:
        if len(differs := np.flatnonzero((rival != matches) & (rival != _UNMATCHED))):
            raise DataError(
                f"{groups.name} could be matched by {names[0]!r} or by {other[0]!r}, which give "
                f"row {differs[0] + 1} of {rows.name} different groups. If they mean different "
                "things, rename or remove one in either table."
            )
    return names, matches


def _spread(column: Column, matches: Array) -> Column:
    """Each row's cell from its group. It is missing where the row does not say its group."""
    spread = column.take(matches)
    cells = spread.cells
    if _UNMATCHED in matches:
        cells = cells.astype(object)
        cells[matches == _UNMATCHED] = None
    return replace(spread, cells=cells, rows=None, lines=None)


def _column(table: Table, name: str) -> Column:
    """A column, even if some rows have no group to take it from."""
    joined = table.joined.get(table.find(name) or name)
    return joined.column if joined else table.column(name)


def _keys(table: Table, names: Sequence[str]) -> list[Key]:
    labels = [_labels(_column(table, name)) for name in names]
    return [key if all(key) else () for key in zip(*labels, strict=True)]


def _labels(column: Column) -> list[str]:
    """Each row's label, which is empty where it is missing."""
    if column.cells.ndim != 1:
        raise DataError(f"{column.title} is in two tables, so it must have one value in each row.")
    try:
        return list(column.labels())
    except MissingValuesError as error:
        labels = np.full(len(column.cells), "", dtype=object)
        present = np.setdiff1d(range(len(labels)), error.positions)
        labels[present] = column.take(present).labels()
        return list(labels)


def _repeats(keys: Sequence[Key]) -> list[Key]:
    return [key for key, count in Counter(keys).items() if key and count > 1]


def _show(names: Sequence[str], key: Key) -> str:
    return " and ".join(f"{name} {text!r}" for name, text in zip(names, key, strict=False))


def _require_same(rows: Table, groups: Table, name: str, matches: Array) -> None:
    """Refuse a column that both tables have, unless they agree wherever both have a value."""
    ours, theirs = _column(rows, name), _column(groups, name)
    stated = _meanings(theirs)
    for row, (meaning, match) in enumerate(zip(_meanings(ours), matches, strict=True)):
        if match != _UNMATCHED and meaning and stated[match] not in ("", meaning):
            raise DataError(
                f"column {name!r} is in two tables with different values: {meaning!r} in row "
                f"{row + 1} of {rows.name}, but {stated[match]!r} for its group, in row "
                f"{theirs.row(match)} of {groups.name}. Rename or remove one of them."
            )


def _meanings(column: Column) -> list[str]:
    """Each cell in a spelling that does not depend on its file; empty where it is missing."""
    texts, truths, spelled = column.texts(), column.truths(), {}
    for text, cell in dict(zip(texts, column.cells.tolist(), strict=True)).items():
        number = column.notation.read(text) if isinstance(cell, str) else cell
        number = truths.get(text, number) if isinstance(cell, str) else number
        spelled[text] = exact(number) if isinstance(number, int | float) else text
    return ["" if text.casefold() in MISSING else spelled[text] for text in texts]
