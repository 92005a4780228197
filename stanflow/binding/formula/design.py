"""The design matrix of a formula, on its first table and on new rows."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.formula.arithmetic import Expression, Name, walk
from stanflow.binding.formula.bases import Learned
from stanflow.binding.formula.factors import FactorCoder, require_matrix_fits
from stanflow.binding.formula.terms import read_terms, write_terms
from stanflow.binding.formula.vocabulary import CONSTANTS, read_factor
from stanflow.binding.table.table import Table
from stanflow.errors import DataError


@dataclass
class Formula:
    """The right-hand side of a formula, with the levels and moments of the data it was fitted to.

    The matrix has a column of ones only where the formula says `1`. The first level of a
    categorical predictor is the reference, unless the formula says `0` or `-1`. New rows are
    coded from `terms`, never from `text`, so a saved fit keeps the transforms it was fitted with.
    """

    text: str
    terms: list[list[str]]
    ones: bool
    """Whether the matrix has a column of ones."""
    contrasts: bool
    """Whether reference levels are left out, as they are when the model has an intercept."""
    moments: dict[str, list[float]] = field(default_factory=dict)
    """The mean that each `center` or `scale` call subtracts, and the number it divides by."""
    levels: dict[str, list[str]] = field(default_factory=dict)
    truths: dict[str, list[str]] = field(default_factory=dict)
    """The words for false and true, such as no and yes, in each logical factor."""
    constants: list[str] = field(default_factory=list)
    """The names, such as `pi`, that stand for a number and not a column."""
    bases: dict[str, Learned] = field(default_factory=dict)
    """The knots of each `bs` factor, and the coefficients of each `poly`."""
    learned: bool = False
    """Whether the five fields above have been filled from a first table."""
    faithful: bool = False
    """Whether `terms` are known to be what `text` says. It is False in fits saved by 0.1.0."""

    @classmethod
    def parse(cls, text: str) -> Formula:
        body = text.strip().removeprefix("~").strip()
        terms, intercept = read_terms(body)
        return cls(f"~ {body}", terms, intercept is True, intercept is not False, faithful=True)

    def predictors(self) -> str:
        """The terms written out, without the intercept."""
        return write_terms(self.terms)

    def misreading(self) -> str | None:
        """A warning for a saved fit whose terms differ from what its formula says, or None."""
        if self.faithful:
            return None
        with suppress(DataError):
            if Formula.parse(self.text)._meaning() == self._meaning():
                return None
        intercept = "1 + " if self.ones else "" if self.contrasts else "0 + "
        return (
            f"The stanflow that saved this fit read {self.text} as ~ {intercept}"
            f"{self.predictors()}. The estimates and predictions are those of the latter. If that "
            "is not what you meant, fit the model again."
        )

    def _meaning(self) -> tuple[set[frozenset[Expression]], bool, bool]:
        terms = {frozenset(map(read_factor, term)) for term in self.terms}
        return terms, self.ones, self.contrasts

    def matrix(self, table: Table, length: int) -> tuple[Array, tuple[str, ...]]:
        """The design matrix and its column names.

        A factor drops its reference label where earlier terms span the rest of its term
        (Chambers and Hastie 1992, section 2.4.1).
        """
        if misreading := self.misreading():
            warnings.warn(misreading, stacklevel=2)
        coder = FactorCoder(self, table, length)
        codings = {text: coder.code(text) for text in self._factors()}
        columns = {"Intercept": np.ones(length)} if self.ones else {}
        spanned: set[frozenset[str]] = {frozenset()} if self.contrasts else set()
        for term in self.terms:
            blocks = []
            for text in term:
                coding, margin = codings[text], frozenset(term) - {text}
                blocks.append(
                    coding.reduced if coding.reduced and margin in spanned else coding.full
                )
                if coding.reduced:
                    spanned.add(margin)
            spanned.add(frozenset(term))
            require_matrix_fits(":".join(term), length, len(columns) + math.prod(map(len, blocks)))
            for parts in product(*blocks):
                name = ":".join(name for name, _ in parts)
                if name in columns:
                    raise DataError(
                        f"the formula {self.text!r} gives two columns named {name!r}. Leave one "
                        "term out, or rename the table's column."
                    )
                columns[name] = np.prod([values for _, values in parts], axis=0)
        self.learned = True
        matrix = np.column_stack(list(columns.values())) if columns else np.empty((length, 0))
        return matrix, tuple(columns)

    def column_names(self) -> list[str]:
        """The columns that the formula reads. `pi` is one only if the first table had such a
        column.
        """
        numbers = self.constants if self.learned else CONSTANTS
        nodes = (node for text in self._factors() for node in walk(read_factor(text)))
        names = dict.fromkeys(node.name for node in nodes if isinstance(node, Name))
        return [name for name in names if name not in numbers]

    def _factors(self) -> list[str]:
        return list(dict.fromkeys(text for term in self.terms for text in term))
