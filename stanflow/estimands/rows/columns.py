"""The columns that a model reads, as the user's table had them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from stanflow.arrays import Array
from stanflow.binding import feeds
from stanflow.binding.data_block.conform import conform
from stanflow.binding.data_block.declarations import leading_size, size_names
from stanflow.binding.feeds import Feed
from stanflow.binding.table.columns import Column, label
from stanflow.binding.table.levels import encode, find_levels
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language.walk import names
from stanflow.problem import Problem
from stanflow.quantities.prediction.gathered import gathered
from stanflow.quantities.prediction.mediators import mediators
from stanflow.quantities.prediction.new_rows import read_by_simulator
from stanflow.quantities.prediction.template import Data, template_for, with_sizes
from stanflow.wording import quoted, suggestion

_FEWEST_REPEATS = 5

type Cells = dict[str, Array]
"""Columns of one length, by name. Labels are strings, and all else is floats."""


@dataclass(frozen=True)
class Predictor:
    """A column, the Stan `variables` that it feeds, and its value in each fitted row.

    `cells` is None if the fit did not keep the column. `levels` are its labels in order, if it has
    any. A column that is `by_row` must be in any table of rows, unless it is a `mediator`. Else it
    belongs to the groups, or has one value for all rows. One that `is_plain` is a variable as it
    stands.
    """

    name: str
    variables: tuple[str, ...]
    cells: Array | None
    levels: tuple[str, ...]
    by_row: bool = False
    is_index: bool = False
    is_integer: bool = False
    is_plain: bool = False
    mediator: bool = False

    def value(self, given: Any, *, may_be_new: bool = False) -> float | str:
        """One value that the user gave for the column, checked."""
        column = Column.of(f"the value of {self.name!r}", given)
        self.require_single()
        if column.cells.ndim:
            raise DataError(f"{self.name!r} cannot be set to {given!r}: it takes single values.")
        value = self.read(column)
        if self.levels and not may_be_new:
            encode(Column(column.title, value), self.levels)
        return cast(float | str, value.item())

    def require_single(self) -> None:
        if self.cells is not None and self.cells.ndim > 1:
            raise DataError(
                f"{self.name!r} is a matrix that was given whole. To vary one of its columns, bind "
                "it to the table's columns, or to a formula."
            )

    def read(self, column: Column) -> Array:
        """The cells of this column in another table. Yes, true and 1 stand for each other."""
        truths = {} if self.is_index else Column.of(self.name, self.levels).truths()
        if sorted(truths.values()) == [0, 1]:
            with suppress(DataError):
                if np.isin(numbers := column.numbers(), (0, 1)).all():
                    return np.where(numbers, *sorted(truths, key=lambda word: -truths[word]))
        may_have_labels = self.is_index or self.cells is None
        if column.cells.ndim < 2 and (self.levels or (may_have_labels and column.has_text())):
            return column.labels().astype(str)
        return column.numbers()


class Predictors(Mapping[str, Predictor]):
    """The columns on which a fit's predictions depend."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.template = problem, template_for(problem)
        self.program, self.binding = with_sizes(problem)
        self.declared = {declaration.name: declaration for declaration in self.program.data}
        self.length = int(self.binding.data[self.template.size])

    def __getitem__(self, name: str) -> Predictor:
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def named(self, name: Any, advice: str = "") -> Predictor:
        """The predictor that the user means, or an error that lists them."""
        if (found := Table(values=self, length=self.length).find(name)) is None:
            raise DataError(
                f"the model's predictions use no column {name!r}.{suggestion(label(name), self)} "
                f"They use {quoted(self, 20) or 'none'}.{advice}"
            )
        return self[found]

    def fitted(self, name: str) -> Array:
        """A predictor's value in each fitted row."""
        if (cells := self[name].cells) is None:
            raise DataError(
                f"this fit did not keep the column {name!r}, which a formula reads. Give the "
                "fitted table as `over` (--over)."
            )
        return cells

    def bound(self, name: str, advice: str) -> Array:
        """The fitted rows' values of any column that was bound, such as one of weights."""
        columns = (
            self._columns(variable)
            for variable in self.template.row_wise
            if variable in self.declared
        )
        cells = next((each[name] for each in columns if name in each), None)
        return self.fitted(self.named(name, advice).name) if cells is None else cells

    def group_values(self, at: Mapping[str, float | str]) -> Data:
        """The Stan values of the group-level variables when the columns in `at` are set."""
        values = {}
        for name in {v for column in at for v in self[column].variables if self._is_of_groups(v)}:
            groups, columns = len(self.binding.data[name]), self._columns(name)
            columns |= {c: np.full(groups, at[c]) for c in self._feed(name).reads() if c in at}
            if lost := set(self._feed(name).reads()) - columns.keys():
                raise DataError(f"this fit did not keep {quoted(lost)}: fit the model again.")
            values[name] = self._coded(name, columns)
        return values

    def traits_of(self, index: str) -> dict[str, dict[Any, Any]]:
        """The row-level columns that have one value in each group of an index column, by label.

        Where hardly a group has a second row, that says nothing about a column.
        """
        if (groups := self[index].cells) is None or groups.ndim > 1 or not self[index].is_index:
            return {}
        labels, first, group = np.unique(groups, return_index=True, return_inverse=True)
        return {
            name: dict(zip(labels.tolist(), each.cells[first].tolist(), strict=True))
            for name, each in self.items()
            if name != index and each.by_row and each.cells is not None and each.cells.ndim == 1
            if self.length - len(labels) >= _FEWEST_REPEATS and len(np.unique(each.cells)) > 1
            if np.array_equal(each.cells[first][group], each.cells)
        }

    def is_shared(self, name: str) -> bool:
        """Whether a column feeds a variable that does not have a value for each row."""
        return not set(self[name].variables) <= set(self.template.row_wise)

    @cached_property
    def _found(self) -> dict[str, Predictor]:
        found: dict[str, Predictor] = {}
        for variable in self._variables():
            feed, by_row = self._feed(variable), variable in self.template.row_wise
            columns = self._columns(variable)
            for name in feed.reads():
                cells = columns.get(name)
                known = found.get(name) or Predictor(
                    name, (), self._by_row(variable, cells), _levels(feed, name, cells)
                )
                found[name] = replace(
                    known,
                    variables=(*known.variables, variable),
                    by_row=known.by_row or by_row,
                    is_index=known.is_index or variable in self.binding.indexes,
                    is_integer=known.is_integer or self.declared[variable].type.name == "int",
                    is_plain=feed.column is not None and not known.variables,
                    mediator=known.mediator or variable in mediators(self.template),
                )
        return found

    def _variables(self) -> Iterator[str]:
        """The data variables that belong to rows or groups, or that a column fed, and are read."""
        program = self.program
        read = read_by_simulator(self.template) | {
            *mediators(self.template),
            *gathered(self.problem),
        }
        in_model = names((program.transformed_data, program.transformed_parameters, program.model))
        sizes = names([shape(each.type) for each in program.data])
        for name, declaration in self.declared.items():
            feed = self.binding.feed(name)
            if name in self.binding.defaulted and not feed.reads():
                continue
            if name in self.template.row_wise:
                wanted = name in read and feed.constant is None
            elif self._is_of_groups(name):
                wanted = name in in_model and feed.constant is None
            else:
                is_number = not shape(declaration.type) and name not in sizes
                wanted = is_number and name in read and feed.column is not None
            if wanted:
                yield name

    def _feed(self, name: str) -> Feed:
        """A variable that was given whole stands for a column of its own name."""
        feed = self.binding.feed(name)
        return feed if feed.reads() or feed.formula else replace(feed, column=name)

    def _is_of_groups(self, name: str) -> bool:
        size = leading_size(self.declared[name].type)
        return size != self.template.size and size in self._groups

    @cached_property
    def _groups(self) -> dict[str | None, Array]:
        """For each size of the groups, the position of each row's group, also through nesting."""
        groups: dict[str | None, Array] = {self.template.size: np.arange(self.length)}
        for _ in self.binding.indexes:
            for index, size in self.binding.indexes.items():
                codes = np.asarray(self.binding.data[index])
                inner = groups.get(leading_size(self.declared[index].type))
                if inner is not None and codes.ndim == 1 and codes.all():
                    groups.setdefault(size, codes[inner] - 1)
        return groups

    def _columns(self, variable: str) -> Cells:
        """The columns that fed a variable, with one value for each of its elements.

        They are taken from the Stan data, or else from the kept columns if those give that data.
        """
        feed, values = self._feed(variable), np.asarray(self.binding.data[variable])
        kept = {name: self.binding.kept[name] for name in feed.reads() if name in self.binding.kept}
        if kept and values.ndim:
            with suppress(DataError, IndexError):
                if any(len(cells) != len(values) for cells in kept.values()):
                    groups = self._groups[leading_size(self.declared[variable].type)]
                    first = np.unique(groups, return_index=True)[1]
                    kept = {name: cells[first] for name, cells in kept.items()}
                if np.array_equal(self._coded(variable, kept), values):
                    return kept
        if feed.formula:
            headings = self.binding.labels.get(
                str(size_names(self.declared[variable].type)[-1]), ()
            )
            plain = [name for name in feed.reads() if name in headings and values.ndim == 2]
            return {name: values[:, headings.index(name)] for name in plain}
        if feed.columns:
            return dict(zip(feed.columns, values.reshape(len(values), -1).T * 1.0, strict=True))
        values = values[:, 0] if values.shape[1:] == (1,) else values
        return {
            str(feed.column): np.array(feed.levels)[values - 1] if feed.levels else 1.0 * values
        }

    def _coded(self, variable: str, columns: Cells) -> Any:
        """The Stan values that these columns give a variable."""
        feed, declaration = self._feed(variable), self.declared[variable]
        table = Table(values=columns, length=len(self.binding.data[variable]))
        source = feeds.read(feed, table)
        numbers = encode(source.column, feed.levels) if feed.levels else source.numbers(declaration)
        return conform(declaration, numbers, source.column, self.binding.data)

    def _by_row(self, variable: str, cells: Array | None) -> Array | None:
        if self.template.axes(variable, self.template.size) not in ([], [0]):
            raise DataError(
                f"cannot average over rows that are not the first axis of {variable!r}."
            )
        if cells is None or variable in self.template.row_wise:
            return cells
        if not cells.ndim:
            return np.full(self.length, cells)
        return np.asarray(cells[self._groups[leading_size(self.declared[variable].type)]])


def _levels(feed: Feed, name: str, cells: Array | None) -> tuple[str, ...]:
    """A column's labels, in the order of the fit where it has one."""
    if feed.levels:
        return feed.levels
    coded = feed.formula.levels | feed.formula.truths if feed.formula else {}
    if cells is None:
        return tuple(coded.get(name) or coded.get(f"C({name})", ()))
    if cells.dtype.kind != "U":
        return ()
    present = set(cells.tolist())
    ordered = (tuple(levels) for levels in coded.values() if set(levels) == present)
    return next(ordered, None) or find_levels([Column.of(name, cells)])


def as_written(labels: Array) -> Array:
    """Values as the table had them: whole numbers and truth values lose their quotes and points."""
    if labels.dtype.kind == "f":
        return labels.astype(int) if np.all(labels == np.rint(labels)) else labels
    texts = set(labels.tolist())
    if texts <= {"False", "True"}:
        return np.asarray(labels == "True")
    whole = all(text.removeprefix("-").isdecimal() and str(int(text)) == text for text in texts)
    return labels.astype(int) if whole and max(map(len, texts)) < 19 else labels
