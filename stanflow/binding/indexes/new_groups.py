"""The groups of new rows: known ones keep their fitted values, and unseen ones add theirs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding import feeds
from stanflow.binding.data_block import declarations
from stanflow.binding.data_block.conform import conform, written
from stanflow.binding.data_block.declarations import leading_size
from stanflow.binding.feeds import Feed, Source
from stanflow.binding.indexes.numbering import place_unseen, positions
from stanflow.binding.indexes.roles import IndexUse, index_use
from stanflow.binding.indexes.traits import Role
from stanflow.binding.record import Binding
from stanflow.binding.table.columns import Column
from stanflow.binding.table.levels import encode, find_levels, per_group, refuse_typos
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.language.walk import names
from stanflow.wording import exact, quoted

_NEW_GROUP = " To predict for a new group, pass new_levels=True (--new-levels)."


@dataclass
class NewGroups:
    """Codes the new rows' indexes into `data`, whose sizes grow with any unseen groups.

    `old` is the fit's binding. `extended` holds all the labels of each size that has grown.
    """

    old: Binding
    program: tree.Program
    table: Table
    data: dict[str, Any]
    new_levels: bool
    extended: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def labels(self, size: str) -> tuple[str, ...]:
        labels = self.extended.get(size) or self.old.labels.get(size)
        return labels or positions(self.old.data[size])

    def values(self, declaration: tree.Declaration, source: Source) -> Array:
        """The numbers that a source gives, with an index's labels coded as they were in the fit."""
        name, column, feed = declaration.name, source.column, source.feed
        size = self.old.indexes.get(name)
        if feed.formula or feed.columns or not column.cells.ndim:
            return source.numbers(declaration)
        if size is None or size == self.old.rows:
            return encode(column, feed.levels) if feed.levels else source.numbers(declaration)
        may_grow = self.new_levels and not declarations.may_be_zero(self.program, declaration)
        if not (feed.levels or may_grow or column.has_text()):
            return source.numbers(declaration)
        levels = self.extended.get(size) or feed.levels or positions(self.old.data[size])
        known = set(levels)
        unseen = [x for x in find_levels([replace(column, categories=None)]) if x not in known]
        use = index_use(self.program, name) if unseen else IndexUse()
        if unseen and (self.new_levels or use.role != Role.EXCHANGEABLE):
            if use.role == Role.EXCHANGEABLE and not self.table.exact_labels:
                refuse_typos(column.title, (*levels, *unseen), known=len(levels))
            longer, aliases = place_unseen(levels, unseen, column, use)
            cells = [aliases.get(text, text) for text in column.labels().flat]
            column = replace(column, cells=np.array(cells, object).reshape(column.cells.shape))
            if self.new_levels and len(longer) > len(levels):
                self.extended[size], self.data[size], levels = longer, len(longer), longer
        return encode(column, levels, _NEW_GROUP)

    def set_group_data(
        self, by_row: list[tree.Declaration], others: list[tree.Declaration]
    ) -> None:
        """Check or extend the variables with one value per group, nested indexes first."""
        codes = {d.name: self.data[d.name] for d in by_row if d.name in self.old.indexes}
        waiting = list(others)
        while ready := [(d, i) for d in waiting if (i := self.index_of(d, codes))]:
            declaration, index = min(ready, key=lambda pair: pair[0].name not in self.old.indexes)
            waiting.remove(declaration)
            name = declaration.name
            self.data[name] = self.by_group(declaration, index, codes[index])
            if name in self.old.indexes and codes[index].all():
                codes[name] = self.data[name][codes[index] - 1]
        for declaration in others:
            if names(shape(declaration.type)) & set(self.extended):
                name, feed = declaration.name, self.old.feed(declaration.name)
                if feed.constant is None and declaration in waiting:
                    raise _no_values(declaration, feed)
                values = self.data[name] if feed.constant is None else np.array(feed.constant)
                self.data[name] = conform(declaration, values, Column(name, values), self.data)

    def index_of(self, declaration: tree.Declaration, codes: dict[str, Array]) -> str | None:
        """The index that gives each new row its element of a variable, if one does."""
        size, feed = leading_size(declaration.type), self.old.feed(declaration.name)
        if feed.constant is not None or size in names(shape(declaration.type)[1:]):
            return None
        candidates = [i for i in codes if self.old.indexes[i] == size and np.ndim(codes[i]) == 1]
        return next((i for i in candidates if feed.per_group in (None, i)), None)

    def feed_in_new_rows(self, declaration: tree.Declaration) -> Feed | None:
        """The new rows' columns for a group-level variable, under any name that it has had."""
        feed, table = self.old.feed(declaration.name), self.table
        if feed.per_group and any(map(table.find, feed.reads())):
            return feed
        key = feeds.column_for(declaration.name, self.old.data, table)
        if key and (table.length is not None or feed.per_group):
            return Feed(column=key, levels=feed.levels)
        taken = {key for other in self.old.feeds.values() for key in other.reads()}
        taken |= self.old.data.keys()
        if not any(table.find(key) for key in feed.named if key not in taken):
            return None
        if len(shape(declaration.type)) > 1:
            return Feed(columns=feed.named)
        return Feed(column=feed.named[0], levels=feed.levels)

    def by_group(self, declaration: tree.Declaration, index: str, codes: Array) -> Array:
        """The fitted values of a group-level variable, followed by those of any new groups."""
        name, size = declaration.name, self.old.indexes[index]
        fitted: Array = self.old.data[name]
        feed = self.feed_in_new_rows(declaration)
        if feed is None:
            if size in self.extended:
                raise _no_values(declaration, self.old.feed(declaration.name))
            return fitted
        source = feeds.read(feed, self.table)
        column, values = source.column, self.values(declaration, source)
        if values.shape != (len(codes), *fitted.shape[1:]):
            raise DataError(f"{column.title} must give {name} for each new row's {index}.")
        known = np.flatnonzero((codes >= 1) & (codes <= len(fitted)))
        expected = fitted[codes[known] - 1]
        if len(differs := np.argwhere(~np.isclose(values[known], expected, rtol=1e-6, atol=1e-12))):
            row, fitted_value = known[differs[0][0]], expected[tuple(differs[0])]
            target = self.old.indexes.get(name)
            shown = repr(self.labels(target)[fitted_value - 1]) if target else exact(fitted_value)
            raise DataError(
                f"{column.place([row])}: group {self.labels(size)[codes[row] - 1]!r} was "
                f"fitted with {name} = {shown}, and keeps that value. Leave the column out, or "
                "name an unseen group and pass new_levels=True (--new-levels)."
            )
        if size not in self.extended:
            return fitted
        unseen = np.flatnonzero(codes > len(fitted))
        groups = self.extended[size][len(fitted) :]
        added = per_group(column.take(unseen), values[unseen], codes[unseen] - len(fitted), groups)
        return np.concatenate([fitted, added])


def _no_values(declaration: tree.Declaration, feed: Feed) -> DataError:
    name = declaration.name
    columns = (feed.reads() if feed.per_group else feed.named) or [name]
    advice = f"Give the new rows as a table with {quoted(columns)}."
    if columns == [name] and len(shape(declaration.type)) > 1:
        advice = f"Fit the model with {name} made from columns, so that new rows can bring theirs."
    return DataError(
        f"cannot add groups: `{written(declaration)}` has no values for them. {advice}"
    )
