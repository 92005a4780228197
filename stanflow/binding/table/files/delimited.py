"""Reading CSV and TSV files: finding the separator and splitting the lines."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

from stanflow.binding.memory_limit import SMALLER_TABLE, require_memory
from stanflow.binding.table.files.find_table import Row, from_rows, texts
from stanflow.binding.table.notation import Notation
from stanflow.binding.table.table import ReadOptions, Table
from stanflow.errors import DataError

_SEPARATORS = "\t;,|"
_BYTES_PER_CELL = 90  # as a Python string in a list


def read_delimited(text: str, name: str, options: ReadOptions) -> Table:
    separator = options.get("separator")
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and len(separator) != 1:
        raise DataError("separator must be one character, or 'tab'.")
    count = text.count("\n") + max(map(text.count, separator or _SEPARATORS))
    advice = f"{SMALLER_TABLE} Parquet or a DataFrame takes a tenth as much."
    require_memory(_BYTES_PER_CELL * count, f"the {count:,} cells of {name}", advice)
    rows, separator = _split(text, name, separator)
    # No cell of an unquoted CSV holds a comma. In a single column, a comma may be a separator.
    if (separator == "," and '"' not in text) or all(len(cells) < 2 for _, cells in rows):
        notation = Notation()
    else:
        notation = Notation.shown_by(texts(rows), commas_separate=separator == ",")
    return from_rows(rows, name, notation, options)


def _split(text: str, name: str, separator: str | None) -> tuple[list[Row], str]:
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
    if not set(first) & set(_SEPARATORS) and all(re.fullmatch(r"-?\d*(,\d+)?", x) for x in rest):
        return "\t"  # One column, whose commas may belong to its numbers.

    def agreement(separator: str) -> int:
        widths = Counter(map(len, islice(_reader(sample, separator, strict=False), 200)))
        return max((lines for width, lines in widths.items() if width > 1), default=0)

    return max(_SEPARATORS, key=agreement)
