"""Evaluating a formula's factors on one table, as numeric or indicator columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.formula import vocabulary
from stanflow.binding.formula.arithmetic import (
    Call,
    Expression,
    Keyword,
    Name,
    Number,
    Operation,
    spell,
)
from stanflow.binding.formula.bases import Basis, read_basis
from stanflow.binding.formula.vocabulary import CONNECTIVES, CONSTANTS, FUNCTIONS, function_of
from stanflow.binding.memory_limit import BYTES_PER_VALUE, require_memory
from stanflow.binding.table.columns import Column, label
from stanflow.binding.table.levels import encode, find_levels
from stanflow.binding.table.table import Table
from stanflow.errors import DataError
from stanflow.wording import quoted, suggestion

if TYPE_CHECKING:
    from stanflow.binding.formula.design import Formula

type Block = list[tuple[str, Array]]

_FEWER_LABELS = (
    "Each label gets a column: leave that term out, or give it to the program as a group."
)


@dataclass(frozen=True)
class Coding:
    """The named columns of a factor. For a categorical one, `reduced` leaves out the reference."""

    full: Block
    reduced: Block | None = None


def require_matrix_fits(term: str, rows: int, columns: int, remedy: str = _FEWER_LABELS) -> None:
    require_memory(
        BYTES_PER_VALUE * rows * columns,
        f"with {term!r}, the formula's {rows:,} rows and {columns:,} columns",
        remedy,
    )


@dataclass
class FactorCoder:
    """Evaluates factors. On the first table, it stores their levels and moments in the formula."""

    formula: Formula
    table: Table
    length: int
    used: list[Column] = field(default_factory=list)
    """The columns that the current factor has read."""
    standardized: dict[str, Expression] = field(default_factory=dict)

    def code(self, text: str) -> Coding:
        node, formula = vocabulary.read_factor(text), self.formula
        self.used.clear()
        if column_and_reference := vocabulary.categorical(node):
            return self.indicators(text, *column_and_reference)
        if isinstance(node, Name) and (
            text in formula.levels if formula.learned else self.column(node.name).is_nominal()
        ):
            return self.indicators(text, node.name, None)
        with np.errstate(all="ignore"):
            if basis := read_basis(node):
                return self.expand(text, basis)
            values = self.finite(node)
        name = spell(node, backticks=False)
        if isinstance(node, Name) and not formula.learned:
            self.learn_truths(text, self.used[0], values)
        if text not in formula.truths:
            return Coding([(name, values)])
        no, yes = formula.truths[text]
        return Coding([(f"{name}={no}", 1 - values), (f"{name}={yes}", values)], [(name, values)])

    def column(self, name: str) -> Column:
        column = self.table.column(name)
        if column.cells.shape != (self.length,):
            raise DataError(
                f"in the formula {self.formula.text!r}, {name} does not have {self.length} rows."
            )
        self.used.append(column)
        return column

    def learn_truths(self, text: str, column: Column, values: Array) -> None:
        """Record a logical column's two words, so that it is coded like a categorical one."""
        logical = column.truths() or any(isinstance(c, bool | np.bool_) for c in column.cells[:1])
        if logical and set(values) == {0, 1}:
            self.formula.truths[text] = [label(column.cells[values == v][0]) for v in (0, 1)]

    def indicators(self, text: str, name: str, reference: str | None) -> Coding:
        """One 0/1 column for each level, with the reference level first."""
        column = self.column(name)
        if not self.formula.learned:
            present = set(column.labels().flat)
            levels = [level for level in find_levels([column]) if level in present]
            _require_labels(column, levels, reference)
            self.formula.levels[text] = sorted(levels, key=lambda level: level != reference)
        levels = self.formula.levels[text]
        require_matrix_fits(text, self.length, len(levels))
        codes = encode(column, levels)
        full: Block = [
            (f"{name}={level}", (codes == code).astype(float))
            for code, level in enumerate(levels, 1)
        ]
        return Coding(full, full[1:])

    def expand(self, text: str, basis: Basis) -> Coding:
        """The columns of a spline or a polynomial, named as `bs(x)[1]` is."""
        x, name = self.finite(basis.x), f"{basis.call.function}({spell(basis.x, backticks=False)})"
        require_matrix_fits(text, self.length, basis.width, "Ask for fewer columns.")
        if not self.formula.learned:
            self.formula.bases[text] = basis.learn(x)
        columns = basis.columns(x, self.formula.bases[text])
        for values in columns:
            self.require(np.isfinite(values), basis.call, values, "not a finite number.")
        return Coding([(f"{name}[{k}]", values) for k, values in enumerate(columns, 1)])

    def finite(self, node: Expression) -> Array:
        values = self.value(node)
        if not values.ndim:
            raise DataError(f"in the formula {self.formula.text!r}, {spell(node)} names no column.")
        self.require(np.isfinite(values), node, values, "not a finite number.")
        return values

    def require(self, holds: Array, node: Expression, values: Array, fault: str) -> None:
        if len(bad := np.flatnonzero(~holds)):
            place = self.used[-1].place([bad[0]]) if values.ndim else self.formula.text
            raise DataError(f"{place}: {spell(node)} is {values.flat[bad[0]]:g}, {fault}")

    def value(self, node: Expression) -> Array:
        if test := vocabulary.label_test(node):
            return self.has_label(*test)
        match node:
            case Number(number):
                values = np.asarray(number)
            case Name(name) if self.is_constant(name):
                values = np.asarray(CONSTANTS[name])
            case Name(name):
                advice = f" If the column holds labels, write C({spell(node)})."
                values = self.column(name).numbers(advice)
            case Keyword(_, argument):
                values = self.value(argument)
            case Operation(operator, arguments) if operator in CONNECTIVES:
                values = CONNECTIVES[operator](*map(self.truth, arguments))
            case Operation(operator, arguments):
                operations = vocabulary.SIGNS if len(arguments) == 1 else vocabulary.OPERATORS
                values = operations[operator](*map(self.value, arguments))
            case Call(_, arguments) if function_of(node) in FUNCTIONS:
                values = FUNCTIONS[function_of(node)](*map(self.value, arguments))
            case Call():
                values = self.standardize(node)
        return np.asarray(values, dtype=float)

    def is_constant(self, name: str) -> bool:
        """Whether a name such as `pi` is a number. A column of that name hides it, as in R.

        The first table decides this for new rows too.
        """
        if name in CONSTANTS and not self.formula.learned:
            key = self.table.find(name)
            if key is None and name not in self.formula.constants:
                self.formula.constants.append(name)
            elif key not in (None, name):
                raise DataError(
                    f"in the formula {self.formula.text!r}, {name} may be the number or the "
                    f"column {key!r}. Write np.pi or {key}."
                )
        return name in self.formula.constants

    def truth(self, node: Expression) -> Array:
        values = self.value(node)
        fault = "but &, | and ! take only true and false, as in I((a > 1) & (b < 2))."
        self.require((values == 0) | (values == 1), node, values, fault)
        return values

    def has_label(self, name: str, text: str, equal: bool) -> Array:
        column, key = self.column(name), f"{name} == {text!r}"
        if not self.formula.learned:
            self.formula.levels[key] = list(find_levels([column]))
            _require_labels(column, self.formula.levels[key], label(text))
        levels = self.formula.levels[key]
        same = encode(column, levels) == levels.index(label(text)) + 1
        return np.asarray(same == equal, dtype=float)

    def standardize(self, call: Call) -> Array:
        values, key = self.finite(call.arguments[0]), spell(call, backticks=False, carets=False)
        if self.standardized.setdefault(key, call) != call:
            raise DataError(
                f"in the formula {self.formula.text!r}, {spell(self.standardized[key])} and "
                f"{spell(call)} would both be named {key}. Rename the column in backticks."
            )
        if not self.formula.learned:
            scales = function_of(call) == ("scale", 1)
            if scales and np.ptp(values) == 0:
                raise DataError(f"cannot compute {key}: every row has the same value.")
            spread = float(np.std(values, ddof=1)) if scales else 1.0
            self.formula.moments[key] = [float(np.mean(values)), spread]
        centre, spread = self.formula.moments[key]
        return np.asarray((values - centre) / spread)


def _require_labels(column: Column, levels: list[str], sought: str | None) -> None:
    if sought is not None and sought not in levels:
        hint = suggestion(sought, levels) or f" It has {quoted(levels)}."
        raise DataError(f"{column.title} has no label {sought!r}.{hint}")
    if len(levels) < 2:
        raise DataError(f"{column.title} has only one label, so it can predict nothing.")
