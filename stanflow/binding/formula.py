"""Formulas to design matrices. Text is parsed, never run; what is learned is plain data."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from stanflow.binding.columns import Array, Column, label
from stanflow.binding.levels import encode, find_levels
from stanflow.binding.memory import BYTES_PER_VALUE, require_room
from stanflow.binding.tables import Table
from stanflow.binding.words import listing, suggestion
from stanflow.errors import DataError

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "I": np.asarray,
}
_OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
TRANSFORMS = (*_FUNCTIONS, "center", "scale", "C")
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""


@dataclass
class Formula:
    """A right-hand side, and what its first table taught it.

    The matrix has a column of ones only where the formula says `1`. The first level of a
    categorical predictor is the reference, unless the formula says `0` or `-1`.
    """

    text: str
    terms: list[list[str]]
    ones: bool
    contrasts: bool
    moments: dict[str, list[float]] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    learned: bool = False

    @classmethod
    def parse(cls, text: str) -> Formula:
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        body = text.strip().removeprefix("~").strip()
        bare = re.sub(_QUOTED, "q", body)
        if "|" in bare or "~" in bare:
            raise DataError(
                f"cannot read the formula {text!r}: it takes predictors only, with no | and no "
                "second ~. For a varying intercept, give the column as group."
            )
        if re.search(r"\w\s*(\^|\*\*)", re.sub(r"\{.*?\}|\(.*\)", "()", bare)):
            raise DataError(f"in the formula {text!r}, write a power as I(x^2).")
        try:
            implied, written = (
                DefaultFormulaParser(include_intercept=intercept).get_terms(body).root
                for intercept in (True, False)
            )
        except (FormulaicError, SyntaxError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise DataError(f"cannot read the formula {text!r}: {reason}") from error
        terms = [[_spelling(factor) for factor in term.factors] for term in implied if term != "1"]
        ones, contrasts = (any(term == "1" for term in found) for found in (written, implied))
        return cls(f"~ {body}", sorted(terms, key=len), ones, contrasts)

    def matrix(self, table: Table, length: int) -> tuple[Array, tuple[str, ...]]:
        """The design matrix and its column names."""
        factors = {text: self._factor(text, table, length) for term in self.terms for text in term}
        columns = {"Intercept": np.ones(length)} if self.ones else {}
        spanned: set[frozenset[str]] = {frozenset()} if self.contrasts else set()
        for term in self.terms:
            blocks = []
            for text in term:
                margin = frozenset(term) - {text}
                blocks.append(factors[text][text in self.levels and margin in spanned :])
                if text in self.levels:
                    spanned.add(margin)
            spanned.add(frozenset(term))
            _require_room(":".join(term), length, len(columns) + math.prod(map(len, blocks)))
            for parts in product(*blocks):
                name = ":".join(name for name, _ in parts)
                columns[name] = np.prod([values for _, values in parts], axis=0)
        self.learned = True
        matrix = np.column_stack(list(columns.values())) if columns else np.empty((length, 0))
        return matrix, tuple(columns)

    def _factor(self, text: str, table: Table, length: int) -> list[tuple[str, Array]]:
        """One named column, or one for each level."""
        node, quoted = _parse_factor(text)
        reader = _Reader(self, table, quoted)
        nominal = reader.nominal(text, node)
        if nominal is None:
            with np.errstate(all="ignore"):
                values = np.asarray(reader.value(node), dtype=float)
            if not reader.used:
                raise DataError(f"in the formula {self.text!r}, {text!r} names no column.")
            if len(bad := np.flatnonzero(~np.isfinite(values))):
                place = reader.used[0].place([bad[0]])
                raise DataError(f"{place}: {text} is {values[bad[0]]}, not a finite number.")
            named = [(text.replace("`", ""), values)]
        else:
            name, column = nominal
            _require_room(text, length, len(self.levels[text]))
            codes = encode(column, self.levels[text])
            named = [
                (f"{name}={level}", (codes == code).astype(float))
                for code, level in enumerate(self.levels[text], 1)
            ]
        if named[0][1].shape != (length,):
            raise DataError(f"in the formula {self.text!r}, {text} does not have {length} rows.")
        return named

    def column_names(self) -> list[str]:
        """The columns that the formula reads."""
        found = []
        for text in (text for term in self.terms for text in term):
            node, quoted = _parse_factor(text)
            called = [call.func for call in ast.walk(node) if isinstance(call, ast.Call)]
            names = [n for n in ast.walk(node) if isinstance(n, ast.Name) and n not in called]
            found += [quoted.get(name.id, name.id) for name in names]
        return list(dict.fromkeys(found))


def _require_room(term: str, rows: int, columns: int) -> None:
    require_room(
        BYTES_PER_VALUE * rows * columns,
        f"with {term!r}, the formula's {rows:,} rows and {columns:,} columns",
        "Each label gets a column: leave that term out, or give it to the program as a group.",
    )


def _spelling(factor: Any) -> str:
    return f"`{factor.expr}`" if factor.eval_method.value == "lookup" else str(factor.expr)


def _parse_factor(text: str) -> tuple[ast.expr, dict[str, str]]:
    """The factor's syntax tree, and the column behind each stand-in for a quoted name."""
    quoted: dict[str, str] = {}

    def respell(found: re.Match[str]) -> str:
        if not found[0].startswith("`"):
            return "**" if found[0] == "^" else found[0]
        stand_in = f"_quoted_{len(quoted)}"
        quoted[stand_in] = found[0][1:-1]
        return stand_in

    try:
        return ast.parse(re.sub(rf"{_QUOTED}|\^", respell, text), mode="eval").body, quoted
    except SyntaxError as error:
        raise DataError(f"cannot read {text!r} in a formula: {error.msg}.") from error


@dataclass
class _Reader:
    """Evaluates one factor on one table."""

    formula: Formula
    table: Table
    quoted: dict[str, str]
    used: list[Column] = field(default_factory=list)

    def column(self, name: str) -> Column:
        self.used.append(self.table.column(self.quoted.get(name, name)))
        return self.used[-1]

    def nominal(self, text: str, node: ast.expr) -> tuple[str, Column] | None:
        """The column behind a categorical factor, whose levels are learned on first sight."""
        formula, reference = self.formula, None
        match node:
            case ast.Call(ast.Name("C"), [ast.Name(name)], []):
                pass
            case ast.Call(ast.Name("C"), [ast.Name(name), ast.Constant(first)], []):
                reference = label(first)
            case ast.Name(name) if (
                text in formula.levels if formula.learned else self.column(name).is_nominal()
            ):
                pass
            case _:
                return None
        column = self.column(name)
        if not formula.learned:
            present = set(column.labels().flat)
            levels = [level for level in find_levels([column]) if level in present]
            if len(levels) < 2:
                raise DataError(f"{column.title} has only one label, so it can predict nothing.")
            if reference is not None:
                self.require(reference, column)
            formula.levels[text] = sorted(levels, key=lambda level: level != reference)
        return self.quoted.get(name, name), column

    def require(self, level: str, column: Column) -> None:
        levels = find_levels([column])
        if level not in levels:
            hint = suggestion(level, levels) or f" It has {listing(map(repr, levels))}."
            raise DataError(f"{column.title} has no label {level!r}.{hint}")

    def value(self, node: ast.expr) -> Array:
        match node:
            case ast.Name(name):
                shown = self.quoted.get(name, name)
                return self.column(name).numbers(f" If the column holds labels, write C({shown}).")
            case ast.Constant(int() | float() as constant):
                return np.asarray(float(constant))
            case ast.Compare(
                ast.Name(name), [ast.Eq() | ast.NotEq() as op], [ast.Constant(str(x))]
            ):
                column = self.column(name)
                key = f"{self.quoted.get(name, name)} == {x!r}"
                if not self.formula.learned:
                    self.require(x, column)
                    self.formula.levels[key] = list(find_levels([column]))
                levels = self.formula.levels[key]
                same = encode(column, levels) == levels.index(x) + 1
                return np.asarray(same == isinstance(op, ast.Eq), dtype=float)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return np.asarray(_OPERATORS[type(op)](self.value(a), self.value(b)), dtype=float)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self.value(argument))
            case ast.Call(ast.Name("center" | "scale" as name), [argument], []):
                return self.standardise(name, argument)
        raise DataError(
            f"the formula {self.formula.text!r} may use columns, numbers, arithmetic and "
            f"{listing(TRANSFORMS, 20)}, but not {self.spell(node)!r}. Put a column's name in "
            "backticks if it has spaces or punctuation."
        )

    def spell(self, node: ast.expr) -> str:
        return re.sub(r"_quoted_\d+", lambda n: self.quoted.get(n[0], n[0]), ast.unparse(node))

    def standardise(self, name: str, argument: ast.expr) -> Array:
        values = self.value(argument)
        key = f"{name}({self.spell(argument)})"
        if not self.formula.learned:
            if not np.isfinite(values).all():
                return values
            if name == "scale" and np.ptp(values) == 0:
                raise DataError(f"cannot compute {key}: every row has the same value.")
            spread = float(np.std(values, ddof=1)) if name == "scale" else 1.0
            self.formula.moments[key] = [float(np.mean(values)), spread]
        centre, spread = self.formula.moments[key]
        return np.asarray((values - centre) / spread)
