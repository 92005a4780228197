"""Filling a program's data block from a table, values and defaults."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from stanflow.binding import declarations, feeds
from stanflow.binding.columns import Array, Column, MissingValuesError, label
from stanflow.binding.conform import (
    check_index,
    conform,
    expected_shape,
    plain,
    require_finite,
    written,
)
from stanflow.binding.declarations import extents, is_opaque, leading_size, size_names
from stanflow.binding.defaults import by_label, compute_default
from stanflow.binding.feeds import Feed, Source
from stanflow.binding.groups import number_groups, order_by_index
from stanflow.binding.levels import doubts, encode, per_group
from stanflow.binding.record import Binding
from stanflow.binding.review import review, unfed
from stanflow.binding.tables import ReadOptions, Table, read_table
from stanflow.binding.words import counted, listing, suggestion
from stanflow.errors import DataError
from stanflow.language import tree


def bind(
    program: tree.Program,
    data: Any = None,
    bind: Mapping[str, Any] | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    drop_missing: bool = False,
    **options: Unpack[ReadOptions],
) -> Binding:
    """Check and convert `data` for `program`.

    A variable is fed by its entry in `bind`, else by the column of its name, else by its entry in
    `defaults`. Sizes follow from what they size. A default may be anything that `bind` takes, or
    an expression over earlier variables.
    """
    table = read_table(data, options)
    gaps = []
    while True:
        try:
            binding = _Binder(program, table, bind or {}, defaults or {}).run()
            break
        except MissingValuesError as error:
            if not drop_missing:
                raise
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
    note = (
        f"Dropped {counted(len(dropped), 'row')} with missing values in "
        f"{listing(title for title, _ in gaps)}: {listing(dropped)}."
    )
    return replace(binding, notes=(note, *binding.notes))


class _Binder:
    """One pass over the data block."""

    def __init__(
        self,
        program: tree.Program,
        table: Table,
        given: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> None:
        self.program, self.table, self.given, self.defaults = program, table, given, defaults
        self.declared = {declaration.name: declaration for declaration in program.data}
        self.sizes = declarations.sizes(program)
        self.indexes = declarations.indexes(program)
        self.optional = {
            n for n in self.indexes if declarations.may_be_zero(program, self.declared[n])
        }
        self.sources: dict[str, Source] = {}
        self.values: dict[str, Array] = {}
        self.data: dict[str, Any] = {}
        self.labels: dict[str, tuple[str, ...]] = {}
        self.described: dict[str, str] = {}
        self.defaulted: list[str] = []
        self.notes = list(table.notes)

    def run(self) -> Binding:
        for name in self.given:
            if name not in self.declared:
                raise DataError(
                    f"the program has no data variable {name!r}.{suggestion(name, self.declared)} "
                    f"Its data block declares {listing(self.declared, 20) or 'nothing'}."
                )
        for declaration in self.program.data:
            self.choose_source(declaration)
        self.code_groups()
        for name, source in self.sources.items():
            if name not in self.values:
                self.values[name] = self.convert(self.declared[name], source)
        self.infer_sizes()
        self.require_all()
        self.label_matrices()
        for declaration in self.program.data:
            self.check(declaration)
        rows = self.row_size()
        row_labels = self.row_labels(rows)
        return Binding(
            data=self.data,
            labels=self.labels,
            columns={
                name: feed.formula.text[2:] if feed.formula else ", ".join(feed.reads())
                for name, source in self.sources.items()
                if (feed := source.feed).formula or feed.reads()
            },
            described={name: self.described[name] for name in self.declared},
            rows=rows,
            row_labels=row_labels,
            indexes={name: size for name, size in self.indexes.items() if size is not None},
            notes=tuple(dict.fromkeys(self.notes)),
            defaulted=tuple(name for name in self.declared if name in self.defaulted),
            feeds={name: source.feed for name, source in self.sources.items()},
        )

    def choose_source(self, declaration: tree.Declaration) -> None:
        name, table = declaration.name, self.table
        if is_opaque(declaration.type):
            if name in self.given or name in table.values:
                self.data[name] = plain(self.given.get(name, table.values.get(name)))
                self.described[name] = "given"
        elif isinstance(self.given.get(name), Mapping):
            pass  # Values by label wait for the labels.
        elif name in self.given:
            self.sources[name] = feeds.interpret(declaration, self.given[name], table)
        elif name in table.values:
            source = feeds.read(Feed(column=name), table)
            # A column that varies is no size, whatever its name.
            if name not in self.sizes or table.length is None or _is_constant(source.column):
                self.sources[name] = source
        elif name in self.defaults and not isinstance(self.defaults[name], tree.Expr):
            self.sources[name] = feeds.interpret(declaration, self.defaults[name], table)
            self.defaulted.append(name)

    def from_rows(self, name: str) -> bool:
        """Whether a variable was given one value for each row of a table."""
        feed = self.sources[name].feed
        return bool(feed.formula or feed.columns or (feed.column and self.table.length is not None))

    def code_groups(self) -> None:
        ordinals = declarations.ordinals(self.program)
        shared: dict[str, dict[str, Source]] = {}
        for name, size in self.indexes.items():
            if name in self.sources:
                shared.setdefault(size or name, {})[name] = self.sources[name]
        for members in shared.values():
            size = self.indexes[next(iter(members))]
            known = size in self.sources or any(
                size in size_names(self.declared[name].type)
                and source.column.cells.ndim
                and (name in members or not self.from_rows(name))
                for name, source in self.sources.items()
            )
            known = known or bool(self.optional & set(members))
            members, count = number_groups(
                members, size, size_known=known, ordinal=bool(ordinals & set(members))
            )
            self.sources |= members
            for name, source in members.items():
                self.values[name] = self.convert(self.declared[name], source)
            first = next(iter(members.values()))
            title, levels = first.column.title, first.feed.levels
            self.notes += doubts(title, levels)
            if levels[:2] == ("0", "1"):
                self.notes.append(
                    f"The values of {title} look zero-based; they are kept as labels."
                )
            if size is None or count is None:
                continue
            if size not in self.sources:
                self.values[size] = np.array(count)
                self.described[size] = f"the number of groups in {title}"
            elif (stated := self.sources[size].column.numbers().flat[0]) != count:
                raise DataError(
                    f"{title} has {counted(count, 'label')}, but {size} is given as {stated:g}. "
                    f"Leave {size} out: it follows from the labels."
                )
            if levels:
                self.labels[size] = levels

    def convert(self, declaration: tree.Declaration, source: Source) -> Array:
        name, feed = declaration.name, source.feed
        self.described[name] = source.describe()
        if feed.levels:
            coding = listing((f"{code} = {text}" for code, text in enumerate(feed.levels, 1)), 4)
            self.described[name] += f", numbered {coding}"
            return encode(source.column, feed.levels)
        values = source.numbers(declaration)
        if feed.formula is not None and values.ndim == 2:
            self.notes += review(self.program, name, feed.formula, values)
        if self.from_rows(name) and not declarations.may_be_infinite(self.program, name):
            require_finite(values, source.column)
        if not extents(declaration.type) and self.from_rows(name) and values.size > 1:
            if not _is_constant(source.column):
                raise DataError(
                    f"{source.column.title} has {len(values)} rows that differ, but "
                    f"`{written(declaration)}` is a single number. Give it as {name}=NUMBER, or "
                    "declare an array."
                )
            return np.asarray(values.flat[0])
        size = leading_size(declaration.type)
        index = next((i for i, s in self.indexes.items() if s == size and i in self.values), None)
        if size is None or index is None or size == leading_size(self.declared[index].type):
            return values
        if self.from_rows(name) and self.from_rows(index):
            codes = self.values[index].astype(int)
            groups = self.labels.get(size) or [str(j + 1) for j in range(codes.max(initial=0))]
            values = per_group(source.column, values, codes, groups)
            column = Column(f"{source.column.title} (by group)", values)
            self.sources[name] = Source(replace(feed, per_group=index), column, source.headings)
            self.described[name] += f", one value for each {index}"
        elif size in self.labels and values.ndim:
            order = order_by_index(name, source.keys, self.labels[size])
            if order is not None:
                return values[order]
            shown = listing(self.labels[size])
            self.notes.append(f"The values of {name} are taken in the order {shown}.")
        return values

    def infer_sizes(self) -> None:
        # A size that stands alone speaks before one with something added to it.
        for name in sorted(self.values, key=lambda n: None in size_names(self.declared[n].type)):
            values = self.values[name]
            lengths = extents(self.declared[name].type)
            for axis, (extent, length) in enumerate(zip(lengths, values.shape, strict=False)):
                match extent:
                    case tree.Variable(size):
                        pass
                    case tree.Binary("+" | "-" as op, tree.Variable(size), tree.Literal(shift)):
                        length += int(shift) if op == "-" else -int(shift)
                    case _:
                        continue
                if size in self.sizes and size not in self.values:
                    self.values[size] = np.array(length)
                    what = "columns" if axis else "rows"
                    self.described[size] = f"from the number of {what} of {name}"

    def require_all(self) -> None:
        lacking = [
            declaration
            for name, declaration in self.declared.items()
            if not any(
                name in found for found in (self.values, self.data, self.given, self.defaults)
            )
        ]
        follows = {
            size for d in lacking for size in (*size_names(d.type), self.indexes.get(d.name))
        }
        scalars = {
            name: int(v) for name, v in self.values.items() if name in self.sizes and not v.ndim
        }
        for declaration in list(lacking):
            shape = expected_shape(declaration.type, scalars)
            if 0 in shape and None not in shape:
                self.values[declaration.name] = np.empty(0)
                self.described[declaration.name] = "empty"
                lacking.remove(declaration)
        if needed := [d for d in lacking if d.name not in follows]:
            raise unfed(self.program, needed, self.values, self.table)

    def check(self, declaration: tree.Declaration) -> None:
        name = declaration.name
        if name in self.data:
            return
        if name not in self.values:
            self.fill(declaration)
        values = self.values[name]
        source = self.sources.get(name) or Source(
            Feed(), Column(f"{name} ({self.described[name]})", values)
        )
        if values.ndim == 0 and extents(declaration.type):
            self.sources[name] = replace(source, feed=Feed(constant=float(values)))
        if (
            name in self.defaulted
            and name in self.sources
            and "default" not in self.described[name]
        ):
            self.described[name] = f"default: {self.described[name].removeprefix('given as ')}"
        index = name in self.indexes
        value = self.data[name] = conform(
            declaration, values, source.column, self.data, index=index
        )
        if index and name not in self.optional:
            length = self.values.get(self.indexes[name] or "", np.inf)
            check_index(name, np.asarray(value), source.column, float(length))
        if values.ndim > 1 and None in expected_shape(declaration.type, self.data):
            self.notes.append(f"The shape of {name} could not be checked before running Stan.")

    def fill(self, declaration: tree.Declaration) -> None:
        """Take a default, and any values that were given by label."""
        name, rule = declaration.name, self.defaults.get(declaration.name)
        labels = self.labels.get(leading_size(declaration.type) or "", ())
        if isinstance(rule, tree.Expr):
            self.values[name], self.described[name] = compute_default(name, rule, self.data, labels)
        if name in self.given:
            found = by_label(name, self.given[name], labels, self.values.get(name))
            self.values[name], self.described[name] = found
        elif rule is None:
            raise DataError(f"nothing feeds `{written(declaration)}`. Give {name}=VALUE.")
        else:
            self.defaulted.append(name)

    def label_matrices(self) -> None:
        """Name a size after a matrix's columns, unless two matrices disagree about it."""
        offers: dict[str, set[tuple[str, ...]]] = {}
        for name, source in self.sources.items():
            axes = size_names(self.declared[name].type)
            if len(axes) == 2 and axes[1] is not None and source.headings:
                offers.setdefault(axes[1], set()).add(source.headings)
        for size, (headings, *others) in offers.items():
            if not others and len(set(headings)) == len(headings):
                self.labels.setdefault(size, headings)

    def row_size(self) -> str | None:
        """The size of what a table fed. Without a table, the size that most data share."""
        fed = [n for n, s in self.sources.items() if self.from_rows(n) and not s.feed.per_group]
        leading = [leading_size(self.declared[name].type) for name in fed or self.declared]
        uses = Counter(size for size in leading if size is not None and size in self.sizes)
        pointed = set(self.indexes.values())
        return max(uses, key=lambda s: (s not in pointed, uses[s], self.data[s]), default=None)

    def row_labels(self, rows: str | None) -> tuple[str, ...] | None:
        table = self.table
        if rows is None:
            return None
        used = {table.find(n) for source in self.sources.values() for n in source.feed.reads()}
        names = table.row_names(used)
        if names is None or len(names) != self.data[rows]:
            return None if table.kept is None else tuple(f"row {row + 1}" for row in table.kept)
        if any(rows in size_names(p.type) for p in self.program.parameters):
            self.labels.setdefault(rows, names)
        return names


def _is_constant(column: Column) -> bool:
    return len(set(map(label, column.cells.ravel().tolist()))) == 1
