"""Reading Excel workbooks: finding the sheet that holds the data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from stanflow.binding.memory_limit import require_memory
from stanflow.binding.table.columns import label
from stanflow.binding.table.files.find_table import Row, from_rows, texts
from stanflow.binding.table.notation import NUMBER, Notation
from stanflow.binding.table.table import ReadOptions, Table
from stanflow.errors import DataError
from stanflow.wording import quoted

_BYTES_PER_CELL = 250


def read_workbook(path: Path, options: ReadOptions) -> Table:
    sheets = {sheet.title: _rows(sheet, path) for sheet in _open(path).worksheets}
    filled = {title: rows for title, rows in sheets.items() if any(any(row) for _, row in rows)}
    title = options.get("sheet") or _data_sheet(filled or dict([next(iter(sheets.items()))]))
    if title is None or title not in sheets:
        raise DataError(
            f"{path} has the sheets {quoted(filled)}. Choose one with sheet=... (--sheet)."
        )
    rows = sheets[title]
    name = f"sheet {title!r} of {path}" if len(filled) > 1 else str(path)
    table = from_rows(rows, name, Notation.shown_by(texts(rows)), options)
    if len(filled) > 1 and not options.get("sheet"):
        return replace(table, notes=(f"The data were found on {name}.", *table.notes))
    return table


def _open(path: Path) -> Any:
    import openpyxl

    try:
        with ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
        require_memory(8 * size, path)  # openpyxl takes several times the XML
        return openpyxl.load_workbook(path, data_only=True)
    except BadZipFile as error:
        raise DataError(
            f"cannot read {path}: it is damaged, has a password, or is not a workbook. Save it "
            "again as xlsx; if it is text, name it .csv."
        ) from error


def _rows(sheet: Any, path: Path) -> list[Row]:
    """A sheet's values. A label in cells merged down a column stands for each of their rows."""
    require_memory(
        _BYTES_PER_CELL * sheet.max_row * sheet.max_column,
        f"the cells {sheet.dimensions} of sheet {sheet.title!r} in {path}",
        "Delete any stray or formatted cells beyond the table, or save it as CSV.",
    )
    rows = [list(cells) for cells in sheet.iter_rows(values_only=True)]
    for merged in sheet.merged_cells.ranges:
        value = rows[merged.min_row - 1][merged.min_col - 1]
        for cells in rows[merged.min_row : merged.max_row]:
            if isinstance(value, str) and any(cell is not None for cell in cells):
                cells[merged.min_col - 1] = value
    return list(enumerate(rows, 1))


def _data_sheet(sheets: Mapping[str, list[Row]]) -> str | None:
    """The only sheet, or the only one with numbers if no other sheet has a similar header."""
    if len(sheets) == 1:
        return next(iter(sheets))
    numeric = [title for title, rows in sheets.items() if _has_numbers(rows)]
    if len(numeric) != 1:
        return None
    words = texts(sheets[numeric[0]])
    others = (rows for title, rows in sheets.items() if title != numeric[0])
    alike = any(len(words & texts([row])) > 1 for rows in others for row in rows)
    return None if alike else numeric[0]


def _has_numbers(rows: list[Row]) -> bool:
    return any(NUMBER.fullmatch(label(cell)) for _, cells in rows for cell in cells)
