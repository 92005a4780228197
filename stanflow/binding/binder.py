"""Filling a program's data block from a table, from given values and from defaults."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from stanflow.arrays import Array
from stanflow.binding import feeds
from stanflow.binding.data_block import conform, declarations
from stanflow.binding.data_block.declarations import is_opaque, leading_size, size_names
from stanflow.binding.data_block.defaults import by_label, compute_default
from stanflow.binding.feeds import Feed, Source
from stanflow.binding.indexes.alignment import Keys
from stanflow.binding.indexes.arrangement import Arranger, Groups
from stanflow.binding.indexes.numbering import positions
from stanflow.binding.indexes.shared import SharedIndexes, number_indexes
from stanflow.binding.indexes.traits import Role
from stanflow.binding.kept_columns import kept_columns
from stanflow.binding.missing_rows import bind_complete_rows
from stanflow.binding.placeholders import may_be_absent
from stanflow.binding.record import Binding
from stanflow.binding.review import review_design
from stanflow.binding.table.columns import Column
from stanflow.binding.table.levels import encode, refuse_typos
from stanflow.binding.table.reading import read_table
from stanflow.binding.table.table import ReadOptions, Table
from stanflow.binding.unfed import absence_note, unfed_error
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.language.walk import names as variables
from stanflow.wording import closest, listed, listing, plural, suggestion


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
    an expression over earlier variables. An outcome that nothing feeds is left out of the data,
    and is listed in `Binding.absent`.
    """

    def bind_table(table: Table) -> Binding:
        return _Binder(program, table, bind or {}, defaults or {}).run()

    table = read_table(data, options)
    return bind_complete_rows(program, table, bind_table) if drop_missing else bind_table(table)


class _Binder:
    """One pass over the data block. `run` lists its steps.

    `values` holds each variable as an unchecked array, and `data` holds it once it is checked.
    """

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
        self.sources: dict[str, Source] = {}
        self.values: dict[str, Array] = {}
        self.data: dict[str, Any] = {}
        self.labels: dict[str, tuple[str, ...]] = {}
        self.described: dict[str, str] = {}
        self.groups: dict[tree.Expr, Groups] = {}
        self.axis_labels: dict[tree.Expr, Keys] = {}
        self.defaulted: list[str] = []
        self.notes = list(table.notes)
        self.optional = may_be_absent(program)
        self.absent: dict[str, str] = {}
        self.unfed = ""

    def run(self) -> Binding:
        for name in self.given:
            if name not in self.declared:
                raise DataError(
                    f"the program has no data variable {name!r}.{suggestion(name, self.declared)} "
                    f"Its data block declares {listing(self.declared, 20) or 'nothing'}."
                )
        for declaration in self.program.data:
            if not self.awaits_column(declaration.name):
                self.choose_source(declaration)
        for shared in list(number_indexes(self.program, self.sources)):
            self.code_indexes(shared)
        for name, source in self.sources.items():
            if name not in self.values:
                self.values[name] = self.convert(self.declared[name], source)
        self.arrange()
        self.infer_sizes()
        self.require_all()
        self.do_without_outcomes()
        self.label_matrices()
        for declaration in self.program.data:
            if declaration.name not in self.absent:
                self.check(declaration)
            elif None in conform.expected_shape(declaration.type, self.data):
                raise DataError(self.unfed)
        rows = self.row_size()
        row_labels = self.row_labels(rows)
        return Binding(
            data=self.data,
            labels=self.labels,
            columns={
                name: feed.formula.text[2:] if feed.formula else ", ".join(feed.reads())
                for name, source in self.sources.items()
                if (feed := source.feed).formula or feed.reads()
            }
            | self.absent,
            described={name: self.described[name] for name in self.declared},
            rows=rows,
            row_labels=row_labels,
            indexes={name: size for name, size in self.indexes.items() if size is not None},
            notes=tuple(dict.fromkeys(self.notes)),
            defaulted=tuple(name for name in self.declared if name in self.defaulted),
            feeds={name: source.feed for name, source in self.sources.items()},
            kept=kept_columns((source.feed for source in self.sources.values()), self.table),
            absent=self.absent,
            unfed=self.unfed,
        )

    def awaits_column(self, name: str) -> bool:
        """Whether an outcome is to come from a column that the table does not have yet.

        A name that is close to a column's is taken for a slip, and is an error at once.
        """
        table = self.table
        has_own = feeds.column_for(name, self.declared, table) is not None
        wanted = self.given.get(name, None if has_own else self.defaults.get(name))
        if name not in self.optional or not isinstance(wanted, str):
            return False
        if "," in wanted or "~" in wanted or table.find(column := wanted.strip().strip("`")):
            return False
        try:
            table.column(column)
        except DataError as error:
            if closest(column, set(table.values) - {*self.declared, *self.named_columns()}):
                raise
            self.absent[name], self.unfed = column, self.unfed or str(error)
        return True

    def named_columns(self) -> list[str]:
        return [value for value in self.given.values() if isinstance(value, str)]

    def choose_source(self, declaration: tree.Declaration) -> None:
        """Decide what feeds a variable: its entry in `bind`, a column, or a default."""
        name, table = declaration.name, self.table
        if is_opaque(declaration.type):
            if name in self.given or name in table.values:
                self.data[name] = conform.plain(self.given.get(name, table.values.get(name)))
                self.described[name] = "given"
        elif isinstance(self.given.get(name), Mapping) and name not in self.indexes:
            pass  # Values given by label are placed by `fill`, once the labels are known.
        elif name in self.given:
            self.sources[name] = feeds.interpret(declaration, self.given[name], table)
        elif name in table.values:
            source = feeds.read(Feed(column=name), table)
            # A column whose values vary cannot be a size, even if it is named like one.
            if name not in self.sizes or table.length is None or source.column.is_constant():
                self.sources[name] = source
        elif alike := self.in_another_case(declaration):
            self.sources[name] = alike
            self.notes.append(f"{name} is fed by {alike.column.title}, in another letter case.")
        elif name in self.defaults and not isinstance(self.defaults[name], tree.Expr):
            self.sources[name] = feeds.interpret(declaration, self.defaults[name], table)
            self.defaulted.append(name)

    def in_another_case(self, declaration: tree.Declaration) -> Source | None:
        """The column `Mass` for `mass`, if it suits and nothing else could be meant."""
        name, default = declaration.name, self.defaults.get(declaration.name)
        key = feeds.column_for(name, self.declared, self.table)
        has_default_column = isinstance(default, str) and self.table.find(default)
        if key is None or name in self.sizes or has_default_column:
            return None
        source = feeds.read(Feed(column=key), self.table)
        if shape(declaration.type):
            return source if source.column.cells.ndim else None
        return source if source.column.is_constant() else None

    def code_indexes(self, shared: SharedIndexes) -> None:
        """Code the indexes that point into one size, and set that size if it was not given."""
        members, size, numbering = shared.members, shared.size, shared.numbering
        sources = [self.sources[name] for name in members]
        columns, title = [source.column for source in sources], sources[0].column.title
        levels, count = numbering.levels, numbering.count
        self.notes += numbering.notes
        for name, source in zip(members, sources, strict=True):
            self.sources[name] = replace(source, feed=replace(source.feed, levels=levels))
            self.values[name] = self.convert(self.declared[name], self.sources[name])
        if size is not None and count is not None:
            if size not in self.sources:
                self.values[size] = np.array(count)
                what = "groups" if shared.role == Role.EXCHANGEABLE else "steps"
                self.described[size] = f"the number of {what} in {title}"
            elif (stated := self.sources[size].column.numbers().flat[0]) != count:
                raise DataError(
                    f"{title} has {plural(count, 'label')}, but {size} is given as {stated:g}. "
                    f"Leave {size} out: it follows from the labels."
                )
            if levels:
                self.labels[size] = levels
        codes = {name: self.values[name] for name in members}
        highest = max(int(min(index.max(initial=0), index.size)) for index in codes.values())
        by_sorting = shared.role == Role.EXCHANGEABLE and all(c.categories is None for c in columns)
        if size is not None:
            group_names = levels or positions(highest)
            self.groups[tree.Variable(size)] = Groups(group_names, codes, bool(levels), by_sorting)
        elif levels:
            lengths = declarations.lengths_picked(self.program, members[0])
            self.axis_labels |= dict.fromkeys(lengths, levels)

    def convert(self, declaration: tree.Declaration, source: Source) -> Array:
        """The numbers that a source gives, with an index's labels as codes from 1."""
        name, feed = declaration.name, source.feed
        if not self.table.exact_labels:
            for levels in (feed.levels, *(feed.formula.levels.values() if feed.formula else ())):
                refuse_typos(source.column.title, levels)
        if feed.levels:
            return encode(source.column, feed.levels)
        values = source.numbers(declaration)
        if feed.formula is not None and values.ndim == 2:
            self.notes += review_design(self.program, name, feed.formula, values)
        conform.require_finite(self.program, name, values, source.column, source.from_rows)
        if not shape(declaration.type) and source.from_rows and values.size > 1:
            if not source.column.is_constant():
                raise DataError(
                    f"{source.column.title} has {len(values)} rows that differ, but "
                    f"`{conform.written(declaration)}` is a single number. Give it as "
                    f"{name}=NUMBER, or declare an array."
                )
            return np.asarray(values.flat[0])
        return values

    def arrange(self) -> None:
        """Put each variable in the order of its groups or rows, and describe where it came from."""
        sources = dict(self.sources)
        arranger = Arranger(self.declared, sources, self.table, self.groups, self.axis_labels)
        for name, given in sources.items():
            arranged = arranger.arrange(name, self.values[name])
            self.sources[name], self.values[name] = arranged.source, arranged.values
            self.notes += arranged.notes
            shown = given if arranged.source.feed.per_group else arranged.source
            self.described[name] = shown.describe(default=name in self.defaulted) + arranged.how

    def infer_sizes(self) -> None:
        """Set each size that was not given from the shape of a variable that it sizes."""
        # An axis sized by `N` alone takes precedence over one sized by `N + 1`.
        for name in sorted(self.values, key=lambda n: None in size_names(self.declared[n].type)):
            values = self.values[name]
            lengths = shape(self.declared[name].type)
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
        """Refuse variables that nothing feeds, except outcomes and those with no elements."""
        supplied = {*self.values, *self.data, *self.given, *self.defaults} - self.absent.keys()
        lacking = [d for d in self.declared.values() if d.name not in supplied]
        inferable = {n for d in lacking for n in (*size_names(d.type), self.indexes.get(d.name))}
        scalars = {n: int(v) for n, v in self.values.items() if n in self.sizes and not v.ndim}
        for declaration in list(lacking):
            lengths = conform.expected_shape(declaration.type, scalars)
            if 0 in lengths and None not in lengths and declaration.name not in self.absent:
                self.values[declaration.name] = np.empty(0)
                self.described[declaration.name] = "empty"
                lacking.remove(declaration)
        if needed := [d for d in lacking if d.name not in {*inferable, *self.absent}]:
            error = str(unfed_error(self.program, needed, self.values, self.table))
            self.unfed = self.unfed or error
            if any(d.name not in self.optional for d in needed):
                raise DataError(self.unfed if self.absent else error)
            self.absent |= {d.name: d.name for d in needed}

    def do_without_outcomes(self) -> None:
        """Refuse a design that lacks what would have followed from its outcomes."""
        if self.table.header_hint(list(self.absent.values())):  # the outcome is there, misread
            raise DataError(self.unfed)
        for name, column in self.absent.items():
            self.described[name] = "not given"
            self.notes.append(absence_note(column, set(self.table.values) - set(self.declared)))
            size, rows = leading_size(self.declared[name].type), self.table.length
            is_unread = not any(source.from_rows for source in self.sources.values())
            if size in self.sizes and size not in self.values and rows and is_unread:
                self.values[size], self.described[size] = np.array(rows), "the number of rows"
        unset = [n for n in self.declared if n not in {*self.values, *self.data, *self.absent}]
        rules = {n: rule for n in unset if isinstance(rule := self.defaults.get(n), tree.Expr)}
        wanted = [name for name in unset if name not in {*rules, *self.given}]
        wanted += [name for name, rule in rules.items() if variables(rule) & self.absent.keys()]
        if wanted and self.absent:
            outcomes = listed(list(self.absent))
            raise DataError(
                f"{self.unfed}\nTo simulate without {outcomes}, give what would follow from it: "
                f"{listing(f'{name}=VALUE' for name in wanted)}."
            )

    def check(self, declaration: tree.Declaration) -> None:
        """Check a variable against its declaration, and put it in `data`."""
        name = declaration.name
        if name in self.data:
            return
        if name not in self.values:
            self.fill(declaration)
        values = self.values[name]
        source = self.sources.get(name) or Source(
            Feed(), Column(f"{name} ({self.described[name]})", values)
        )
        if values.ndim == 0 and shape(declaration.type):
            self.sources[name] = replace(source, feed=Feed(constant=float(values)))
        column, index = source.column, name in self.indexes
        self.data[name] = conform.conform(declaration, values, column, self.data, index=index)
        if index and not declarations.may_be_zero(self.program, declaration):
            length = self.values.get(self.indexes[name] or "", np.inf)
            conform.check_index(name, np.asarray(self.data[name]), column, float(length))
        if values.ndim > 1 and None in conform.expected_shape(declaration.type, self.data):
            self.notes.append(f"The shape of {name} could not be checked before running Stan.")

    def fill(self, declaration: tree.Declaration) -> None:
        """Take a default, and any values that were given by label."""
        name, rule = declaration.name, self.defaults.get(declaration.name)
        labels = self.labels.get(leading_size(declaration.type) or "", ())
        if isinstance(rule, tree.Expr):
            self.values[name], self.described[name] = compute_default(name, rule, self.data, labels)
        if name in self.given:
            labelled = by_label(name, self.given[name], labels, self.values.get(name))
            self.values[name], self.described[name] = labelled
        elif rule is None:
            raise DataError(f"nothing feeds `{conform.written(declaration)}`. Give {name}=VALUE.")
        else:
            self.defaulted.append(name)

    def label_matrices(self) -> None:
        """Label a size with a matrix's column names, unless two matrices disagree about them."""
        candidates: dict[str, set[tuple[str, ...]]] = {}
        for name, source in self.sources.items():
            axes = size_names(self.declared[name].type)
            if len(axes) == 2 and axes[1] is not None and source.headings:
                candidates.setdefault(axes[1], set()).add(source.headings)
        for size, (headings, *others) in candidates.items():
            if not others and len(set(headings)) == len(headings):
                self.labels.setdefault(size, headings)

    def row_size(self) -> str | None:
        """The size that counts the table's rows. Without a table, the size that most data share."""
        fed = [n for n, s in self.sources.items() if s.from_rows and not s.feed.per_group]
        leading = [leading_size(self.declared[name].type) for name in fed or self.declared]
        uses = Counter(size for size in leading if size is not None and size in self.sizes)
        group_sizes = set(self.indexes.values())
        return max(uses, key=lambda s: (s not in group_sizes, uses[s], self.data[s]), default=None)

    def row_labels(self, rows: str | None) -> tuple[str, ...] | None:
        """The names of the rows, which also label any parameter that has one element per row."""
        table = self.table
        if rows is None:
            return None
        if tree.Variable(rows) in self.groups and rows in self.labels:
            return self.labels[rows]
        used = {table.find(n) for source in self.sources.values() for n in source.feed.reads()}
        names = table.row_names(used)
        if names is None or len(names) != self.data[rows]:
            return None if table.kept is None else tuple(f"row {row + 1}" for row in table.kept)
        if any(rows in size_names(p.type) for p in self.program.parameters):
            self.labels.setdefault(rows, names)
        return names
