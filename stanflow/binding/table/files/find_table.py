"""Finding the table among the rows of a text file or a sheet: its header, body and totals."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stanflow.binding.table.columns import MISSING, label
from stanflow.binding.table.notation import NUMBER, Notation, are_numbers
from stanflow.binding.table.table import ReadOptions, Table, repeated_names
from stanflow.errors import DataError
from stanflow.wording import plural

type Row = tuple[int, Sequence[Any]]
"""A line number and the cells on that line."""

_TITLE_LINES = 20
_SUMMARIES = frozenset(["total", "totals", "sum", "grand total"])


def from_rows(rows: Sequence[Row], name: str, notation: Notation, options: ReadOptions) -> Table:
    """The table in `rows`, without any title lines above it or a row of totals below it."""
    (line, names), body = _header_and_body(rows, name, options.get("skip_rows"))
    notes = [f"The header of {name} was found on line {line}."] if line > 1 else []
    if _ends_in_totals(body, name, notation):
        notes.append(f"Line {body.pop()[0]} of {name} holds the totals, and is left out.")
    values = {
        key: np.array([cells[i] for _, cells in body], dtype=object)
        for i, key in enumerate(names)
        if key
    }
    lines = np.array([number for number, _ in body])
    repeated = repeated_names(names)
    return Table(name, values, len(body), repeated, notation, lines, notes=tuple(notes))


def texts(rows: Sequence[Row]) -> set[str]:
    """The distinct cells that are text."""
    return {cell for _, cells in rows for cell in cells if isinstance(cell, str)}


def _filled(cells: Sequence[Any]) -> list[int]:
    return [i for i, cell in enumerate(cells) if cell is not None and str(cell).strip()]


def _header_and_body(rows: Sequence[Row], name: str, skip: int | None) -> tuple[Row, list[Row]]:
    """The header and the rows of data below it, each as wide as the header."""
    rows = [row for row in rows if row[0] > (skip or 0)]
    used = [i for i, (_, cells) in enumerate(rows) if _filled(cells)]
    if not used:
        raise DataError(f"{name} is empty.")
    start = used[0] if skip is not None else _header(rows, used)
    line, header = rows[start]
    names = [label(cell) for cell in header]
    if skip is None and are_numbers(filter(None, names)):
        raise DataError(
            f"{name}, line {line}: found numbers where the column names belong. Add a header, "
            f"or pass skip_rows={line - 1} (--skip-rows) if these are the names."
        )
    if len(names) == 1:  # With one column, an empty line between values is a missing value.
        below = [i for i in used if i > start]
        span = rows[below[0] : below[-1] + 1] if below else []
        body = [(number, cells or [""]) for number, cells in span]
    else:
        body = [rows[i] for i in used if i > start]
    width = _filled(names)[-1] + 1
    for number, cells in body:
        if len(cells) < width or (len(cells) > len(names) and _filled(cells[len(names) :])):
            raise DataError(
                f"{name}, line {number}: {plural(len(cells), 'cell')}, starting with "
                f"{label(cells[0])[:40]!r}, but the header on line {line} has {width}. Remove any "
                "note or stray separator, put quotes round text that holds one, or pass skip_rows "
                "(--skip-rows) if the header is further down."
            )
    if not body:
        raise DataError(f"{name} has a header on line {line} and no rows below it.")
    return (line, names[:width]), body


def _header(rows: Sequence[Row], used: Sequence[int]) -> int:
    """The first row that is not a title, a comment, or in a narrow block above an empty line."""
    top = used[:_TITLE_LINES]
    width = Counter(len(_filled(rows[i][1])) for i in used[:200]).most_common(1)[0][0]
    widest = 0
    start = None
    for i in top:
        cells = rows[i][1]
        filled = _filled(cells)
        widest = max(widest, len(filled))
        is_title = len(filled) == 1 < width and (
            width > 2 or filled != [len(cells) - 1] or not filled[0]
        )
        is_comment = str(cells[0]).startswith("#") and len(filled) != width
        if start is None and not (is_title or is_comment):
            start = i
        if widest < width and i + 1 not in used[: _TITLE_LINES + 1]:
            start = None
    if start is None:
        return used[0]
    below = [i for i in top if i > start]
    spans = len(below) > 1 and _spans_names(rows[start][1], *(rows[i][1] for i in below[:2]))
    return below[0] if spans else start


def _spans_names(upper: Sequence[Any], lower: Sequence[Any], first: Sequence[Any]) -> bool:
    """Whether `upper` only groups the column names in `lower`. `first` is the row below both."""
    names = [label(lower[i]) for i in _filled(lower)]
    return (
        bool(set(_filled(lower)[1:]) - set(_filled(upper)))
        and set(_filled(first)) <= set(_filled(lower))
        and not any(NUMBER.fullmatch(name) or name.casefold() in MISSING for name in names)
        and any(
            NUMBER.fullmatch(label(first[i])) and not label(lower[i])[0].isdigit()
            for i in _filled(first)
        )
    )


def _ends_in_totals(body: Sequence[Row], name: str, notation: Notation) -> bool:
    """Whether the last row is labelled as a total and also sums the others.

    A row that does only one of the two is ambiguous, and raises a DataError.
    """
    *above, (line, last) = body
    if len(above) < 2:
        return False

    def column(i: int) -> list[Any]:
        return [cells[i] for _, cells in above if i < len(cells)]

    def amount(cell: Any) -> float | None:
        if isinstance(cell, str):
            return notation.read(cell.strip())
        return cell if isinstance(cell, int | float) else None

    def is_sum(i: int, total: float) -> bool:
        parts = [part for part in map(amount, column(i)) if part]
        return len(parts) > 1 and math.isclose(sum(parts), total)

    labelled = any(
        text.casefold().rstrip(":") in _SUMMARIES and text not in map(label, column(i))
        for i, text in enumerate(map(label, last))
    )
    totals = {i: total for i, cell in enumerate(last) if (total := amount(cell))}
    adds_up = bool(totals) and all(is_sum(i, total) for i, total in totals.items())
    if labelled and adds_up:
        return True
    # A few small counts add up by chance, so a sum needs a second one or an empty label.
    blanks = (i for i, cell in enumerate(last) if not label(cell))
    unlabelled = (all(map(label, column(i) or [None])) for i in blanks)
    if labelled or (adds_up and len(above) > 2 and (len(totals) > 1 or any(unlabelled))):
        remedy = "give it another label" if labelled else "move it up"
        raise DataError(
            f"{name}, line {line}: the last row looks like a total, not an observation. "
            f"Remove it, or {remedy} if it is one."
        )
    return False
