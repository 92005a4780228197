"""The `Table`: named columns or values, whichever file, DataFrame or mapping they came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.table.columns import Column, Unreadable, label
from stanflow.binding.table.notation import Notation
from stanflow.errors import DataError
from stanflow.wording import quoted, suggestion


class ReadOptions(TypedDict, total=False):
    """How to read a file, where that cannot be detected. None leaves an option unset."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    sheet: str | None
    skip_rows: int | None
    exact_labels: bool | None


@dataclass(frozen=True)
class Joined:
    """A further table's column, with a cell for each row, and the columns that matched the rows."""

    column: Column
    keys: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Named values. `length` is None for a mapping, whose values may have any shape.

    `repeated` holds the names that occur more than once, `lines` each row's line in its file, and
    `kept` the positions of the rows that remain after some were dropped. `joined` says where the
    values that came from further tables lay, and how those wrote their numbers. `logical`
    names the columns that are known to hold truths, since they did in the fitted table.
    """

    name: str = "the data"
    values: Mapping[str, Any] = field(default_factory=dict)
    length: int | None = None
    repeated: frozenset[str] = frozenset()
    notation: Notation = field(default_factory=Notation)
    lines: Array | None = None
    index: Any = None
    kept: Array | None = None
    notes: tuple[str, ...] = ()
    exact_labels: bool = False
    joined: Mapping[str, Joined] = field(default_factory=dict)
    logical: frozenset[str] = frozenset()

    def find(self, name: str) -> str | None:
        """The column that the user means by `name`. In a table, an unambiguous match may differ in
        case.
        """
        name = label(name)
        if name in self.values:
            return name
        alike = [key for key in self.values if key.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 and self.length is not None else None

    def column(self, name: str) -> Column:
        key = self.find(name)
        if key is None and not self.values:
            raise DataError(f"{name!r} would be a column, but no table was given.")
        if key is None:
            raise DataError(
                f"{self.name} has no column {name!r}.{suggestion(name, self.values)} "
                f"It has {quoted(self.values, 20)}." + self.header_hint([name])
            )
        if key in self.repeated:
            raise DataError(f"{self.name} has more than one column named {key!r}. Rename one.")
        if joined := self.joined.get(key):
            for match in joined.keys:
                self.column(match).labels()  # This raises if a row does not say its group.
            column = joined.column if self.kept is None else joined.column.take(self.kept)
        else:
            title = repr(key) if self.length is None else f"column {key!r}"
            column = self.wrap(title, self.values[key])
        return replace(column, logical=key in self.logical)

    def header_hint(self, names: Collection[str]) -> str:
        """Advice, if a column that is sought is named in the first rows, or in the only name."""
        own = (cells for cells in self.values.values() if not isinstance(cells, Unreadable))
        first_rows = (cells[:5] for cells in own) if self.lines is not None else ()
        if any(label(cell) in names for head in first_rows for cell in head):
            return " The header seems to be further down: pass skip_rows (--skip-rows)."
        lone = list(self.values) if self.lines is not None and len(self.values) == 1 else []
        if any(word in names for name in lone if " " in name for word in name.split()):
            return ' Spaces seem to separate the columns: pass separator=" " (--separator " ").'
        return ""

    def wrap(self, title: str, value: Any) -> Column:
        """`value`, which has one cell per original row, as a column of the rows that are kept."""
        column = replace(
            Column.of(title, value), notation=self.notation, lines=self.lines, tabular=True
        )
        return column if self.kept is None or not column.cells.ndim else column.take(self.kept)

    def label_columns(self, used: Collection[str | None]) -> Iterator[Column]:
        """What could name the rows: the index, then each readable column that is not in `used`."""
        unused = (value for key, value in self.values.items() if key not in used)
        for value in unused if self.index is None else (self.index, *unused):
            if not isinstance(value, Unreadable):
                yield self.wrap("", value)

    def row_names(self, used: Collection[str | None]) -> tuple[str, ...] | None:
        """A text index, or else the first unused text column in which nothing repeats."""
        for column in self.label_columns(used) if self.length else ():
            if column.cells.ndim == 1 and column.take(np.arange(1)).has_text():
                names = tuple(map(label, column.cells))
                if all(names) and len(set(names)) == len(names):
                    return names
        return None

    def shared_length(self) -> int | None:
        """The length of all the values that are arrays, or None unless they have just one."""
        lengths = {np.shape(value)[:1] for value in self.values.values()} - {()}
        return lengths.pop()[0] if len(lengths) == 1 else None

    def without(self, rows: Array) -> Table | None:
        """The table less some original rows (from 1), or None if its values are not rows."""
        if (length := self.length or self.shared_length()) is None:
            return None
        kept = np.arange(length) if self.kept is None else self.kept
        return replace(self, kept=np.setdiff1d(kept, rows - 1))


def from_frame(frame: Any, name: str) -> Table:
    """A DataFrame's columns, and the named levels of its index."""
    names = [label(key) for key in frame.columns]
    levels = {
        label(key): frame.index.get_level_values(i)
        for i, key in enumerate(frame.index.names)
        if key is not None
    }
    values = levels | {key: frame.iloc[:, i] for i, key in enumerate(names)}
    index = frame.index if frame.index.nlevels == 1 else None
    return Table(name, values, len(frame), repeated_names(names), index=index)


def repeated_names(names: Sequence[str]) -> frozenset[str]:
    return frozenset(name for name, count in Counter(names).items() if count > 1)
