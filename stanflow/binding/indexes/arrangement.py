"""Putting each variable's values in the order of the groups, rows or columns that they are for."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.feeds import Source
from stanflow.binding.indexes import alignment
from stanflow.binding.indexes.alignment import Keys, Order, is_default, order_of
from stanflow.binding.indexes.numbering import positions
from stanflow.binding.table.columns import Column
from stanflow.binding.table.levels import per_group
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.wording import listing


@dataclass(frozen=True)
class Groups:
    """The groups that some indexes point to, named by their labels or else by numbers from 1.

    `codes` holds each index as it was given, row by row. `sorted` says that the labels were put in
    order by sorting, since they have no order of their own.
    """

    names: Keys
    codes: dict[str, Array]
    labelled: bool
    sorted: bool


@dataclass(frozen=True)
class Arranged:
    """A variable in its final order. `how` is appended to the description of its source."""

    source: Source
    values: Array
    how: str = ""
    notes: tuple[str, ...] = ()


@dataclass
class Arranger:
    """Orders each axis by its index's groups, else the table's rows, else the first labelled value.

    `axis_labels` holds the labels that each size has been given so far.
    """

    declared: Mapping[str, tree.Declaration]
    sources: Mapping[str, Source]
    table: Table
    groups: Mapping[tree.Expr, Groups]
    axis_labels: dict[tree.Expr, Keys]

    def __post_init__(self) -> None:
        self.axes = {name: shape(d.type) for name, d in self.declared.items()}
        for name, source in self.sources.items():
            if source.from_rows and len(axes := self.axes[name]) == 2:
                self.axis_labels.setdefault(axes[1], source.headings)

    def arrange(self, name: str, values: Array) -> Arranged:
        source, axes = self.sources[name], self.axes[name]
        if not axes or values.ndim != len(axes) or not values.size:
            return Arranged(source, values)
        if index := self.grouping_index(name, values):
            return self.by_group(name, values, index)
        keys = [*source.keys, *[()] * len(axes)][: len(axes)]
        if source.from_rows:
            keys = [self.row_keys(name, axes[0]), *[source.headings] * (len(axes) - 1)]
        if len(axes) == 2 and axes[0] == axes[1]:  # the labels on one side serve for both
            keys = [keys[1 - k] if is_default(keys[k]) else keys[k] for k in (0, 1)]
        return self.by_labels(name, source, values, dict(enumerate(keys)))

    def grouping_index(self, name: str, values: Array) -> str | None:
        """The index, if any, whose rows repeat a variable's one value per group."""
        source, size = self.sources[name], self.axes[name][0]
        if (groups := self.groups.get(size)) is None:
            return None
        for index, codes in groups.codes.items():
            if codes.shape != values.shape[:1] or self.axes[index][:1] == (size,):
                continue
            if source.from_rows and self.sources[index].from_rows:
                return index
            if not groups.labelled or (source.keys and order_of(source.keys[0], groups.names)):
                continue
            if len(codes) > len(groups.names):
                return index
            one_each = len(np.unique(codes)) == len(codes) == len(groups.names)
            unlabelled = all(map(is_default, source.keys))
            if one_each and unlabelled and (values[codes - 1] != values).any():
                raise DataError(
                    f"{source.column.title} could follow the rows of {index} or its sorted groups "
                    f"({listing(groups.names)}). Give both as columns of a DataFrame, or give "
                    f"{name} by label."
                )
        return None

    def by_group(self, name: str, values: Array, index: str) -> Arranged:
        """Reduce a variable that was given row by row to one value for each group of `index`."""
        source, axes = self.sources[name], self.axes[name]
        groups = self.groups[axes[0]]
        rows = self.axes[index][0]
        codes = self.in_row_order(index, groups.codes[index].astype(int), rows)
        values = self.in_row_order(name, values, rows)
        advice = ""
        if any(name in other.codes for other in self.groups.values()):
            advice = f" If labels of {index} repeat across {name}, give each a name of its own."
        values = per_group(source.column, values, codes, groups.names, advice)
        column = Column(f"{source.column.title} (by group)", values)
        reduced = replace(source, feed=replace(source.feed, per_group=index), column=column)
        keys = dict.fromkeys(range(1, len(axes)), source.headings)
        unnamed = axes[1:] == axes[:1] and not order_of(source.headings, groups.names)
        if unnamed and groups.labelled and not np.array_equal(codes, np.sort(codes)):
            raise DataError(
                f"the columns of {name} could follow the table's rows or the sorted groups "
                f"({listing(groups.names)}). Name each column after its group."
            )
        return self.by_labels(name, reduced, values, keys, f", one value for each {index}")

    def in_row_order(self, name: str, values: Array, rows: tree.Expr) -> Array:
        keys = self.sources[name].keys
        order = self.by_references(f"the row labels of {name}", keys[0] if keys else (), rows)
        return values if order is None else values[order]

    def by_labels(
        self, name: str, source: Source, values: Array, keys: Mapping[int, Keys], how: str = ""
    ) -> Arranged:
        """Reorder each axis of `values` whose `keys` name its groups or rows in another order."""
        axes = self.axes[name]
        notes, reordered, unmatched = [], False, False
        for axis, labels in keys.items():
            size = axes[axis]
            groups = self.groups.get(size)
            what = f"the {'column' if axis else 'row'} labels of {name}"
            if groups and groups.labelled:
                order = alignment.by_groups(what, labels, groups.names, strict=not axis)
                if order is None and not source.feed.formula and np.ptp(values, axis).any():
                    if groups.sorted:
                        alignment.require_plain_order(source.column.title, groups.names)
                    shown = listing(groups.names)
                    notes.append(f"The values of {name} are taken in the order {shown}.")
            elif not (order := order_of(labels, positions(len(labels))) if groups else None):
                order = None if source.from_rows else self.by_references(what, labels, size)
            if order and order != sorted(order):
                source, values = _reordered(name, source, axis, order), values.take(order, axis)
                reordered = True
            unmatched |= order is None
        square = len(keys) == 2 and axes[0] == axes[1]
        if square and unmatched and reordered and set(keys[0]) != set(keys[1]):
            raise DataError(
                f"the rows of {name} are labelled {listing(keys[0], 4)}, but its columns "
                f"{listing(keys[1], 4)}. Give both sides the same labels."
            )
        return Arranged(source, values, how + ", matched by label" * reordered, tuple(notes))

    def by_references(self, what: str, keys: Keys, size: tree.Expr) -> Order | None:
        if not keys:
            return None
        if any(s.from_rows and self.axes[n][:1] == (size,) for n, s in self.sources.items()):
            names = self.table_labels(self.table.values if is_default(keys) else ())
            return alignment.by_references(what, keys, names, strict=True)
        first = self.axis_labels.setdefault(size, keys)
        return alignment.by_references(what, keys, [first], strict=False)

    def table_labels(self, used: Collection[str]) -> Iterator[Keys]:
        """The table's index, and each column that is not in `used`, as labels of its rows."""
        return (tuple(column.texts()) for column in self.table.label_columns(used))

    def row_keys(self, name: str, size: tree.Expr) -> Keys:
        """The labels of a table that has one row for each group."""
        if (groups := self.groups.get(size)) is None:
            return ()
        used = [key for source in self.sources.values() for key in source.feed.reads()]
        columns = list(self.table_labels(used))
        names = groups.names if groups.labelled else positions(self.table.length or 0)
        matches = [keys for keys in dict.fromkeys(columns) if order_of(keys, names)]
        matches = [keys for keys in matches if not is_default(keys)] or matches
        if not groups.labelled and matches and names not in matches:
            raise DataError(
                f"the table's rows are numbered {listing(matches[0])}, so {listing(groups.codes)} "
                "could point to those numbers or to the rows' positions. Sort the table by those "
                "numbers, or remove them."
            )
        if (
            groups.labelled
            and not matches
            and (texts := list(filter(alignment.are_names, columns)))
        ):
            nearest = max(texts, key=lambda keys: len(set(keys) & set(names)))
            raise alignment.mismatch(f"the names of the rows of {name}", nearest, names, "group")
        return matches[0] if groups.labelled and matches else ()


def _reordered(name: str, source: Source, axis: int, order: Order) -> Source:
    """The source with one axis reordered. Its feed keeps the new column order, for new rows."""
    column, feed = source.column, source.feed
    if not axis:
        return replace(source, column=column.take(np.array(order)))
    headings = source.headings and tuple(source.headings[k] for k in order)
    if feed.formula:
        raise DataError(
            f"write the terms of {name} in the order of its groups: {listing(headings)}."
        )
    feed = replace(feed, columns=feed.columns and headings, named=feed.named and headings)
    column = replace(column, cells=column.cells.take(order, axis))
    return replace(source, feed=feed, column=column, headings=headings)
