"""Coding the rows to predict exactly as the fitted rows were coded."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stanflow.binding import feeds
from stanflow.binding.data_block import declarations
from stanflow.binding.data_block.conform import check_index, conform, require_finite, written
from stanflow.binding.data_block.declarations import leading_size, size_names
from stanflow.binding.feeds import Feed, Source
from stanflow.binding.indexes.alignment import Keys, is_default
from stanflow.binding.indexes.arrangement import Arranger
from stanflow.binding.indexes.new_groups import NewGroups
from stanflow.binding.record import Binding
from stanflow.binding.table.columns import Column, MissingValuesError, label
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.language.walk import names
from stanflow.wording import listing


def bind_new_rows(
    fitted: Binding, program: tree.Program, table: Table, skip: Collection[str], new_levels: bool
) -> Binding:
    """The data for new rows, coded as `fitted` was, without the variables in `skip`.

    With `new_levels`, a label that the fit has not seen adds a group and is not an error.
    """
    worded = (name for name, cells in fitted.kept.items() if cells.dtype.kind == "U")
    logical = (name for name in worded if Column.of(name, np.unique(fitted.kept[name])).truths())
    table = replace(table, logical=frozenset(filter(None, map(table.find, logical))))
    try:
        return _bind(fitted, program, table, skip, new_levels)
    except MissingValuesError as error:
        raise DataError(f"{error.problem} Fill them in or remove those rows.") from error


def has_values_for(fitted: Binding, name: str, table: Table) -> bool:
    """Whether the new rows hold any value for a variable that they are allowed to leave out."""
    keys = [name] if name in table.values else fitted.feed(name).reads()
    present = bool(keys) and all(map(table.find, keys))
    return present and any(label(cell) for key in keys for cell in table.column(key).cells.flat)


def _bind(
    fitted: Binding, program: tree.Program, table: Table, skip: Collection[str], new_levels: bool
) -> Binding:
    outcome_sizes = [leading_size(d.type) for d in program.data if d.name in skip]
    rows = fitted.rows
    if rows not in outcome_sizes:
        rows = next(filter(None, outcome_sizes), rows)
    wanted = [d for d in program.data if d.name not in skip]
    by_row = [d for d in wanted if rows in names(shape(d.type))]
    settings = _settings(fitted, program, table, [d for d in wanted if d not in by_row], rows)
    if rows is None and not settings:
        raise DataError(
            "cannot tell which variables belong to a row: the outcome is not sized by a data "
            "variable. Declare `int N;` and use it as the size."
        )
    fed = [(d, fitted.feed(d.name)) for d in wanted]
    keys = [k for d, feed in fed if d in by_row or feed.per_group for k in (d.name, *feed.reads())]
    keys += [k for d, feed in fed if d not in by_row for k in feed.named if k not in fitted.data]
    table, length = _as_rows(table, rows, keys)
    sources = settings | {d.name: _source(fitted, d, table) for d in by_row}
    data = {name: value for name, value in fitted.data.items() if name not in skip}
    labels = {size: size_labels for size, size_labels in fitted.labels.items() if size != rows}
    if rows is not None:
        data[rows] = length

    groups = NewGroups(fitted, program, table, data, new_levels)
    values = {d.name: groups.values(d, sources[d.name]) for d in wanted if d.name in sources}
    axis_labels: dict[tree.Expr, Keys] = {tree.Variable(size): labels[size] for size in labels}
    given = {name: source for name, source in sources.items() if source.keys}
    arranger = Arranger({d.name: d for d in wanted}, given, table, {}, axis_labels)
    for declaration in wanted:
        if (name := declaration.name) in given:
            _require_fitted_columns(fitted, declaration, given[name])
            values[name] = arranger.arrange(name, values[name]).values
        if name in sources:
            column = sources[name].column
            require_finite(program, name, values[name], column, tabular=True)
            data[name] = conform(declaration, values[name], column, data)
            if name in fitted.indexes and not declarations.may_be_zero(program, declaration):
                check_index(name, data[name], column, data[fitted.indexes[name]])
    groups.set_group_data(by_row, [d for d in wanted if d.name not in sources])
    labels |= groups.extended
    return replace(fitted, data=data, labels=labels, rows=rows, row_labels=None, notes=table.notes)


def _require_fitted_columns(fitted: Binding, declaration: tree.Declaration, source: Source) -> None:
    expected = fitted.labels.get(str(size_names(declaration.type)[-1]), ())
    given = source.keys[1] if len(source.keys) == 2 else ()
    if not (is_default(given) or is_default(expected) or set(given) == set(expected)):
        raise DataError(f"{declaration.name} must have the columns {listing(expected, 20)}.")


def _settings(
    fitted: Binding,
    program: tree.Program,
    table: Table,
    others: list[tree.Declaration],
    rows: str | None,
) -> dict[str, Source]:
    """New values for single numbers that are not sizes, such as a number of trials."""
    sizes = declarations.sizes(program) | {rows}
    settings = {}
    for declaration in others:
        name = declaration.name
        feed = fitted.feed(name)
        key = table.find(feed.column) if feed.column else None
        key = key or feeds.column_for(name, fitted.data, table)
        if name in sizes or key is None:
            continue
        if shape(declaration.type):
            given_whole = table.length is None and not feed.per_group
            if given_whole and not np.array_equal(table.values[key], fitted.data[name]):
                raise DataError(f"{key!r} is not one value per row, so new data cannot change it.")
        else:
            column = table.column(key)
            values = np.unique(column.numbers())
            if len(values) != 1:
                raise DataError(f"{column.title} must hold one value: `{written(declaration)}`.")
            settings[name] = Source(Feed(), Column(column.title, values))
    return settings


def _as_rows(table: Table, rows: str | None, keys: list[str]) -> tuple[Table, int]:
    """The table and its number of rows. In a mapping, a single value is repeated for every row."""
    if table.length is not None:
        length = table.length
    else:
        keys = [key for key in keys if key in table.values]
        shapes = {key: table.column(key).cells.shape for key in keys or table.values}
        lengths = [each[0] for each in shapes.values() if each]
        stated = rows is not None and rows in table.values
        length = int(table.column(str(rows)).numbers()) if stated else max(lengths, default=1)
        single = {key: [table.values[key]] * length for key in keys if not shapes[key]}
        table = replace(table, values={**table.values, **single} or {"": np.zeros(length)})
    if length < 1:
        raise DataError("there are no rows to predict.")
    return table, length


def _source(fitted: Binding, declaration: tree.Declaration, table: Table) -> Source:
    """Where the new rows hold the values of a variable that has one value per row."""
    name = declaration.name
    feed = fitted.feed(name)
    reads = feed.reads()
    by_name = name in table.values and name not in reads
    # A column named like the variable is used only if the fitted columns are absent. A formula's
    # result can be given this way in a mapping, but not in a table, where it is a raw column.
    if by_name and not (reads and (all(map(table.find, reads)) or (feed.formula and table.length))):
        return feeds.read(Feed(column=name, levels=feed.levels), table)
    if reads or feed.formula:
        if feed.formula and not reads and table.length is None:
            table = replace(table, length=max(np.size(v) for v in table.values.values()))
        source = feeds.read(feed, table)
        if feed.column and table.length is None and source.column.cells.ndim == 1:
            return replace(source, headings=(feed.column,))
        return source
    if feed.constant is not None:
        return Source(feed, Column(name, np.array(feed.constant)))
    raise DataError(f"the new data must give {name!r}, for `{written(declaration)}`.")
