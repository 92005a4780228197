"""One column or value, read as numbers or as labels according to what it feeds."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.table.notation import GROUPED, NUMBER, Notation
from stanflow.errors import DataError
from stanflow.wording import exact, listing, plural

MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "#na", "<na>", "n.a.", "nan", "null", "none", "\\n", ".", "-", "?"]
)
_TRUTHS = [("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t")]
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([ T].*)?")
_QUANTITY = re.compile(r"[-+(<>]?\s?[$€£¥]?\s?-?\d[\d.,\s']*[%$€£¥)-]?")
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")
_DROP_OR_FILL = (
    "Stan takes no missing values: fill them in, or leave those rows out with "
    "drop_missing=True (--drop-missing)."
)


class MissingValuesError(DataError):
    """Missing values, with the positions of their rows so that they can be dropped on request."""

    column: Column
    positions: Array
    problem: str
    """The part of the message that says which values are missing, without the advice."""


@dataclass(frozen=True)
class Coded:
    """A number with a value label, as Stata and SPSS keep them.

    `quantity` is what it is worth as a number: its code, NaN where the label says that there was
    no answer, or None where the code may be no point of the column's scale.
    """

    code: float
    text: str
    quantity: float | None

    def __str__(self) -> str:
        return self.text


def is_scale(cells: Collection[Coded]) -> bool:
    """Whether codes, given in increasing order, all stand for quantities and are evenly spaced."""
    steps = set(np.diff([cell.code for cell in cells]))
    return len(steps) == 1 and all(cell.quantity == cell.code for cell in cells)


@dataclass(frozen=True)
class Unreadable:
    """A value in a file that is an error only if it is used. `reason` completes the message."""

    reason: str


@dataclass(frozen=True)
class Column:
    """Cells as they were given: floats, or objects with None for what is missing.

    `title` names the column in messages. `rows` and `lines` give each cell's original row number
    and line in the file. `tabular` says that the cells came from a `Table`.
    """

    title: str
    cells: Array
    categories: tuple[str, ...] | None = None
    ordered: bool = False
    notation: Notation = field(default_factory=Notation)
    rows: Array | None = None
    lines: Array | None = None
    tabular: bool = False
    scale: tuple[str, ...] = ()
    """The value labels that are in order once the rows with no answer are left out."""
    places: Array | None = None
    """Each cell's row, in words, if the cells were spread over the rows from a further table."""
    logical: bool = False
    """Whether the column is known to hold truths, even if it has nothing but T or N."""

    @classmethod
    def of(cls, title: str, value: Any) -> Column:
        """Take any Python, NumPy or pandas value by position."""
        if isinstance(value, Unreadable):
            raise DataError(f"{title} {value.reason}")
        if isinstance(value, np.ma.MaskedArray):
            value = np.where(np.ma.getmaskarray(value), np.array(None), value.data.astype(object))
        categories = getattr(getattr(value, "dtype", None), "categories", None)
        ordered = categories is not None and bool(value.dtype.ordered)
        if hasattr(value, "isna") and not (
            isinstance(getattr(value, "dtype", None), np.dtype) and value.dtype.kind in "fiu"
        ):
            value = np.where(value.isna(), np.array(None), np.asarray(value.astype(object)))
        try:
            cells = np.asarray(value)
        except ValueError as error:
            raise DataError(f"{title} has rows of different lengths.") from error
        if cells.dtype.kind in "Mm":
            cells = cells.astype(f"{cells.dtype.kind}8[us]").astype(object)
        elif cells.dtype.kind not in "fiubc":
            cells = np.array(value, dtype=object)
        names = None if categories is None else tuple(map(label, categories))
        coded = [c for c in (() if categories is None else categories) if isinstance(c, Coded)]
        answers = [cell for cell in coded if not _is_missing(cell.quantity or 0)]
        scale = tuple(map(label, answers)) if is_scale(answers) else ()
        return cls(title, cells, names, ordered, scale=scale)

    def take(self, positions: Array) -> Column:
        """The cells at `positions`. They keep their original row and line numbers, for messages."""
        rows = np.arange(1, len(self.cells) + 1) if self.rows is None else self.rows
        lines = None if self.lines is None else self.lines[positions]
        places = None if self.places is None else self.places[positions]
        taken = replace(
            self, cells=self.cells[positions], rows=rows[positions], lines=lines, places=places
        )
        if self.scale and set(map(label, taken._coded())) <= set(self.scale):
            return replace(taken, categories=self.scale, ordered=True)
        return taken

    def place(self, index: Iterable[int | np.integer]) -> str:
        """`column 'y', row 2 (line 3)` for a zero-based index."""
        if self.cells.ndim == 0:
            return self.title
        first, *rest = [*index] or [0]
        within = f", entry {', '.join(str(i + 1) for i in rest)}" if rest else ""
        return f"{self.title}, row {self.row(int(first))}{within}"

    def row(self, position: int) -> str:
        """`2 (line 3)` for a zero-based position."""
        if self.places is not None:
            return str(self.places[position])
        row = position + 1 if self.rows is None else self.rows[position]
        return f"{row}" if self.lines is None else f"{row} (line {self.lines[position]})"

    def texts(self) -> list[str]:
        """The text of every cell, flattened and unchecked. A missing value gives an empty text."""
        read = cache(label) if self.cells.dtype.kind == "U" else label  # labels repeat
        return [read(cell) for cell in self.cells.ravel().tolist()]

    def is_constant(self) -> bool:
        return len(set(self.texts())) == 1

    def _words(self) -> set[str]:
        """The distinct texts that are not spellings of a missing value."""
        if self.cells.dtype != object:
            return set()
        texts = {cell.strip() for cell in self.cells.flat if isinstance(cell, str)}
        return {text for text in texts if text.casefold() not in MISSING}

    def _coded(self) -> list[Coded]:
        """The distinct cells that have a value label, in the order of their codes."""
        cells = self.cells.flat if self.cells.dtype == object else ()
        return sorted({c for c in cells if isinstance(c, Coded)}, key=lambda cell: cell.code)

    def truths(self) -> dict[str, float]:
        """The numbers that words stand for: TRUE and FALSE, yes and no, or value labels."""
        words = self._words()
        for pair in _TRUTHS:
            if words and all(word.casefold() in pair for word in words):
                is_one_letter = len(pair[0]) == 1 and len({word.casefold() for word in words}) == 1
                if is_one_letter and not self.logical:
                    break  # A column of nothing but F is as likely to mean female.
                return {word: float(pair.index(word.casefold())) for word in sorted(words)}
        return {cell.text: cell.code for cell in self._coded()}

    def has_text(self) -> bool:
        """Whether any cell is a date or a word, rather than a number."""
        return any(self.notation.read(word) is None for word in self._words()) or (
            self.cells.dtype == object
            and any(isinstance(cell, datetime.date) for cell in self.cells.flat)
        )

    def is_nominal(self) -> bool:
        """Whether the cells are category names. Dates are not, nor are numbers with a typo among
        them.
        """
        if self.categories is not None:
            return True
        words = self._words()
        return (
            bool(words)
            and not self.truths()
            and all(isinstance(cell, str) or _is_missing(cell) for cell in self.cells.flat)
            and not any(
                NUMBER.fullmatch(word) or _QUANTITY.fullmatch(word) or _DATE.fullmatch(word)
                for word in words
            )
        )

    def numbers(self, advice: str = "") -> Array:
        """Floats, or an error that names the first cell that is not one."""
        if self.cells.dtype.kind == "c":
            raise DataError(f"{self.title} holds complex numbers where real ones belong.")
        if self.cells.dtype != object:
            values = self.cells.astype(float)
        else:
            known: dict[str, float | None] = dict(self.truths())
            values = np.empty(self.cells.shape)
            for index, cell in np.ndenumerate(self.cells):
                value = None
                if isinstance(cell, str):
                    text = cell.strip()
                    if text not in known:
                        absent = text.casefold() in MISSING
                        known[text] = np.nan if absent else self.notation.read(text)
                    value = known[text]
                elif isinstance(cell, Coded):
                    value = cell.quantity
                elif _is_missing(cell):
                    value = np.nan
                elif isinstance(cell, Real | Decimal | np.bool_):
                    value = float(cell)
                if value is None:
                    self._refuse_mixed_truths(cell)
                    fault = self._why_not_a_number(cell, advice) + self._units_hint(index)
                    raise DataError(f"{self.place(index)}: {fault}")
                values[index] = value
        self._refuse_missing(np.isnan(values))
        return values

    def _refuse_mixed_truths(self, first: object) -> None:
        """In a column that has both yes and no, report the cell that is neither."""
        words = {word.casefold() for word in self._words()}
        for no, yes in _TRUTHS:
            if {no, yes} < words and label(first).casefold() in (no, yes):
                for index, cell in np.ndenumerate(self.cells):
                    if label(cell).casefold() not in {no, yes, *MISSING}:
                        raise DataError(
                            f"{self.place(index)}: {label(cell)!r} is neither {yes!r} nor {no!r}, "
                            "as other cells are. Mend it, or empty it to mark it as missing."
                        )

    def _units_hint(self, index: tuple[int, ...]) -> str:
        """Advice, if the cell below a file's header is the only text among numbers."""
        below = replace(self, cells=self.cells[1:]) if index == (0,) else self
        if self.lines is None or not below.cells.size or below.has_text():
            return ""
        return f" If line {self.lines[0]} holds units or descriptions, remove it."

    def _why_not_a_number(self, cell: object, advice: str) -> str:
        """Why a cell is not a number, and what to do about it."""
        text = str(cell).strip()
        if isinstance(cell, Coded):
            return (
                f"{exact(cell.code)} has the label {text!r}, so it may be a code and no quantity. "
                "Declare it missing in the file, or remove its label if it is a true value."
                f"{advice}"
            )
        if _SHEET_ERROR.fullmatch(text):
            return f"{text!r} is a spreadsheet's error. Mend its formula, or empty the cell."
        if isinstance(cell, datetime.date | datetime.time | datetime.timedelta) or (
            _DATE.fullmatch(text) and not GROUPED[","].fullmatch(text)
        ):
            return (
                f"{text!r} is a date or a time, not a number. Convert it to the unit you mean, "
                "such as days since the first date."
            )
        if re.fullmatch(r"[+-]?\d[\d.,\s']*", text):
            return (
                f"{text!r} has a decimal or thousands mark that the rest of the file does not "
                "settle. Mend the cell, or state the decimal mark with decimal=',' or "
                "decimal='.' (--decimal)."
            )
        if _QUANTITY.fullmatch(text) and text.endswith((")", "-")):
            return f"{text!r} is not a plain number. If it is negative, put a minus sign in front."
        if _QUANTITY.fullmatch(text):
            return f"{text!r} is not a plain number. Remove the unit or sign around it."
        return f"{text!r} is not a number.{advice}"

    def labels(self) -> Array:
        """Each cell as a label. `NA`, `None` and `007` are labels like any other."""
        labels = self.texts()
        words = {text for text in set(labels) if text.casefold() not in MISSING}
        if errors := set(filter(_SHEET_ERROR.fullmatch, words)):
            first = min(map(labels.index, errors))
            place = self.place(np.unravel_index(first, self.cells.shape))
            raise DataError(f"{place}: {self._why_not_a_number(labels[first], '')}")
        whole = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.0)?", word) for word in words)
        if self.categories is None and words and whole:  # Among integers, NA is missing.
            labels = [text.removesuffix(".0") if text in words else "" for text in labels]
        result = np.array(labels, dtype=object).reshape(self.cells.shape)
        self._refuse_missing(result == "")
        return result

    def _refuse_missing(self, missing: Array) -> None:
        if not np.any(missing):
            return
        if self.cells.ndim == 0:
            raise DataError(f"{self.title} is missing.")
        positions = np.flatnonzero(missing.reshape(len(missing), -1).any(axis=1))
        missing_codes = replace(self, cells=self.cells[missing])._coded()
        codes = listing(f"{exact(cell.code)} = {cell.text!r}" for cell in missing_codes)
        rows = dict.fromkeys(map(self.row, positions.tolist()))
        count = int(missing.sum()) if self.places is None else len(rows)
        problem = (
            f"{self.title} has {plural(count, 'missing value')}, in "
            f"row{'s' * (len(rows) > 1)} {listing(rows, 5)}"
            f"{codes and f', counting the codes {codes}'}."
        )
        error = MissingValuesError(f"{problem} {_DROP_OR_FILL}")
        error.column, error.positions, error.problem = self, positions, problem
        raise error


def _is_missing(cell: object) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def label(cell: object) -> str:
    """The same text for a label however its file stored it; empty where it is missing."""
    if _is_missing(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(cell)).strip()
