"""Finding the table in a text file or a sheet: separator, header and decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from stanflow.binding.columns import NUMBER, Notation, label
from stanflow.binding.words import counted
from stanflow.errors import DataError

type Row = tuple[int, Sequence[Any]]
"""A line number and the cells on that line."""

SEPARATORS = "\t;,|"
_TITLE_LINES = 20


def split(text: str, name: str, separator: str | None) -> tuple[list[Row], str]:
    """The cells of each line, and the separator between them."""
    if stated := re.match(r"sep=(.)(?=[\r\n])", text):  # Excel's own hint
        separator, text = separator or stated[1], text[stated.end() :]
    separator = separator or _separator(text)
    reader = _reader(text, separator, strict=True)
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{name}, line {line}: cannot split the line ({error}). Is a quotation mark astray?"
        ) from error
    return rows, separator


def _reader(text: str, separator: str, *, strict: bool) -> Any:
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(text: str) -> str:
    """The separator under which most lines have the same number of cells, above one."""
    sample = text[:100_000]
    first, *rest = sample.splitlines()[:200] or [""]
    if not set(first) & set(SEPARATORS) and all(re.fullmatch(r"-?\d*(,\d+)?", x) for x in rest):
        return "\t"  # One column, whose commas may belong to its numbers.

    def agreement(separator: str) -> int:
        widths = Counter(map(len, islice(_reader(sample, separator, strict=False), 200)))
        return max((lines for width, lines in widths.items() if width > 1), default=0)

    return max(SEPARATORS, key=agreement)


def notation(rows: Sequence[Row], separator: str) -> Notation:
    """The decimal mark that the file's own numbers prove. `1,234` and `1.234` prove nothing."""
    if separator == "," or all(len(cells) < 2 for _, cells in rows):
        return Notation()
    decimal = re.compile(
        r"\s*(?![+-]?[1-9]\d{0,2}[.,]\d{3}\s*$)[+-]?\d+([.,])\d+([eE][+-]?\d+)?\s*"
    )
    marks = {found[1] for _, cells in rows for cell in cells if (found := decimal.fullmatch(cell))}
    if len(marks) == 1:
        return Notation(marks.pop())
    return Notation(None if separator == ";" else ".")


def _filled(cells: Sequence[Any]) -> list[int]:
    return [i for i, cell in enumerate(cells) if cell is not None and str(cell).strip()]


def frame(rows: Sequence[Row], name: str, skip: int | None) -> tuple[Row, list[Row]]:
    """The header and the rows of data below it, each as wide as the header."""
    rows = [row for row in rows if row[0] > (skip or 0)]
    used = [i for i, (_, cells) in enumerate(rows) if _filled(cells)]
    if not used:
        raise DataError(f"{name} is empty.")
    start = used[0] if skip is not None else _header(rows, used)
    line, header = rows[start]
    names = [label(cell) for cell in header]
    if skip is None and all(NUMBER.fullmatch(text) for text in names if text):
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
                f"{name}, line {number}: {counted(len(cells), 'cell')}, but the header on line "
                f"{line} has {width}. Remove any note or stray separator, put quotes round text "
                "that holds one, or pass skip_rows (--skip-rows) if the header is further down."
            )
    if not body:
        raise DataError(f"{name} has a header on line {line} and no rows below it.")
    _refuse_totals(body, name)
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
        lone = len(filled) == 1 < width and (
            width > 2 or filled != [len(cells) - 1] or not filled[0]
        )
        comment = str(cells[0]).startswith("#") and len(filled) != width
        if start is None and not (lone or comment):
            start = i
        if widest < width and i + 1 not in used[: _TITLE_LINES + 1]:
            start = None
    return used[0] if start is None else start


def _refuse_totals(body: Sequence[Row], name: str) -> None:
    line, last = body[-1]
    totals = {"total", "totals", "sum", "grand total"}
    if len(body) > 2 and any(
        label(cell).casefold().rstrip(":") in totals
        and all(label(cells[i]) != label(cell) for _, cells in body[:-1] if i < len(cells))
        for i, cell in enumerate(last)
    ):
        raise DataError(
            f"{name}, line {line}: the last row looks like a total, not an observation. "
            "Remove it, or give it another label if it is one."
        )
