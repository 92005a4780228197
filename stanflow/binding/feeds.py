"""Where one variable's values come from: a column, several columns, a formula, or a value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.conform import written
from stanflow.binding.formula import Formula
from stanflow.binding.table.columns import Column, label
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.wording import exact, listing, plural, quoted


@dataclass(frozen=True)
class Feed:
    """How a variable was filled, kept so that new rows can be filled the same way."""

    column: str | None = None
    columns: tuple[str, ...] = ()
    formula: Formula | None = None
    constant: float | None = None
    levels: tuple[str, ...] = ()
    per_group: str | None = None
    """The index by which the rows were reduced to one per group."""
    named: tuple[str, ...] = ()
    """The name of a Series, or the columns of a DataFrame, that was given whole."""

    def reads(self) -> list[str]:
        """The names of the columns that the feed needs."""
        if self.formula is not None:
            return self.formula.column_names()
        return list(self.columns) if self.column is None else [self.column]


@dataclass(frozen=True)
class Source:
    """A feed together with the cells that it gave. `headings` name the columns of a matrix."""

    feed: Feed
    column: Column
    headings: tuple[str, ...] = ()
    keys: tuple[tuple[str, ...], ...] = ()
    """The labels along each axis of a pandas or xarray value that was given whole."""
    from_rows: bool = False
    """Whether it has one value for each row of a table."""

    def numbers(self, declaration: tree.Declaration) -> Array:
        """The cells as numbers, with a single column shaped to suit the declaration."""
        name, rank = declaration.name, len(shape(declaration.type))
        advice = f" The program declares `{written(declaration)}`."
        if (key := self.feed.column) is not None and self.column.is_nominal():
            column = key if key.isidentifier() else f"`{key}`"
            advice += (
                f" To code its labels as columns, write {name}=~{column}."
                if rank == 2
                else f" To code one label as 1, write \"{name}=~I({column}=='label')\". To number "
                "groups, declare an int array with <lower=1, upper=J> and use J as a size."
            )
        values = self.column.numbers(advice)
        if rank == 1 and len(self.headings) == 1 and values.ndim == 2:
            return values[:, 0]
        if rank == 2 and self.headings and values.ndim == 1:
            return values[:, None]
        return values

    def describe(self, *, default: bool = False) -> str:
        """Where the values came from, in words. `default` says that a default supplied them."""
        coding = listing((f"{code} = {text}" for code, text in enumerate(self.feed.levels, 1)), 4)
        origin = f"default: {self._origin('')}" if default else self._origin("given as ")
        return origin + (f", numbered {coding}" if coding else "")

    def _origin(self, before_values: str) -> str:
        formula, cells = self.feed.formula, self.column.cells
        if formula is not None:
            parts = [self.column.title]
            if self.headings != (formula.text[2:],):
                parts[0] += f", giving {listing(self.headings) or 'no columns'}"
            for key, (centre, spread) in formula.moments.items():
                divides = f" and divides by {spread:.6g}" if key.startswith("scale") else ""
                parts.append(f"{key} subtracts {centre:.6g}{divides}")
            for key, learned in formula.bases.items():
                if knots := [f"{knot:.6g}" for knot in learned.get("knots", ())]:
                    parts.append(f"{key} has its knots at {listing(knots, 20)}")
            for levels in formula.levels.values():
                first, second = (any(f"={x}" in h for h in self.headings) for x in levels[:2])
                if second and not first:
                    parts.append(f"the reference is {levels[0]!r}")
            return "; ".join(parts)
        if self.feed.reads():
            coding = ", ".join(f"{word} = {v:g}" for word, v in self.column.truths().items())
            return self.column.title + (f" ({coding})" if coding and not self.feed.levels else "")
        if cells.ndim > 1 or cells.dtype == object:
            return f"{plural(cells.size, 'value')} given"
        return before_values + (listing(map(exact, cells.flat)) or "empty")


def interpret(declaration: tree.Declaration, value: Any, table: Table) -> Source:
    """The source that an entry of `bind` stands for: columns, a formula, or given values."""
    name = declaration.name
    if isinstance(value, Mapping):
        column = Column.of(f"the value of {name}", list(value.values()))
        return Source(Feed(), column, keys=(tuple(map(label, value)),))
    if isinstance(value, str):
        text = value.strip()
        if text.startswith("~"):
            formula = Formula.parse(text)
            if not formula.contrasts and len(shape(declaration.type)) < 2:
                raise DataError(
                    f"in {name}={text}, 0 or - 1 removes an intercept, but {name} is not a matrix. "
                    "Leave it out, or put arithmetic inside I(), as in I(a - 1)."
                )
            return read(Feed(formula=formula), table)
        if "," not in text or table.find(text.strip("`")):
            return read(Feed(column=text.strip("`")), table)
        value = [part.strip().strip("`") for part in text.split(",")]
        if all(map(table.find, value)):
            return read(Feed(columns=tuple(value)), table)
    all_text = isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)
    takes_labels = declaration.type.name == "int" and len(shape(declaration.type)) == 1
    if all_text and not takes_labels:
        return read(Feed(columns=tuple(value)), table)
    if isinstance(value, Real) and shape(declaration.type) and label(value) in table.values:
        raise DataError(
            f"{name}={label(value)} could be a number or the column of that name. "
            f"For the column, write {name}='`{label(value)}`'."
        )
    return _given(Feed(), Column.of(f"the value of {name}", value), value)


def _given(feed: Feed, column: Column, value: Any) -> Source:
    """The source for a value that was given whole, with any pandas or xarray labels that it has."""
    headings = tuple(map(label, getattr(value, "columns", ())))
    if hasattr(value, "iloc"):
        axes = value.axes
        name = label(value.name) if len(axes) == 1 else ""
        feed = replace(feed, named=headings or ((name,) if name else ()))
    else:
        axes = [value.indexes.get(dim, ()) for dim in getattr(value, "dims", ())]
    return Source(feed, column, headings, tuple(tuple(map(label, axis)) for axis in axes))


def read(feed: Feed, table: Table) -> Source:
    """Take from `table` what `feed` names."""
    columns = [table.column(name) for name in feed.reads()]
    if feed.column is not None:
        key = table.find(feed.column) or feed.column
        if table.length is None:
            return _given(feed, columns[0], table.values[key])
        return Source(replace(feed, column=key), columns[0], (key,), from_rows=True)
    for column in columns:
        if column.cells.ndim != 1 or len(column.cells) != len(columns[0].cells):
            raise DataError(f"{listing(c.title for c in columns)} must be columns of one length.")
    first = columns[0] if columns else table.wrap("", np.zeros(_length(table)))
    if feed.formula is not None:
        cells, headings = feed.formula.matrix(table, len(first.cells))
        title = f"the formula {feed.formula.text}"
    else:
        advice = " To code labels as columns, give a formula such as ~a+b."
        cells = np.column_stack([column.numbers(advice) for column in columns])
        headings, title = feed.columns, f"columns {quoted(feed.columns)}"
    column = Column(title, cells, rows=first.rows, lines=first.lines)
    return Source(feed, column, headings, from_rows=True)


def column_for(name: str, variables: Collection[str], table: Table) -> str | None:
    """The column named like a variable, in another letter case if nothing else could be meant."""
    if name in table.values:
        return name
    alike = [key for key in table.values if key.casefold() == name.casefold()]
    rivals = [other for other in variables if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 and rivals == [name] else None


def _length(table: Table) -> int:
    """The number of rows, for a formula that names no column."""
    length = table.shared_length() if table.length is None else table.length
    if length is None:
        raise DataError("a formula without columns needs a table to take its rows from.")
    return length
