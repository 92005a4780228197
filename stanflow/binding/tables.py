"""Files, DataFrames and mappings as named columns."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict
from zipfile import BadZipFile, ZipFile

import numpy as np

from stanflow.binding import layout
from stanflow.binding.columns import Array, Column, Notation, label
from stanflow.binding.memory import BYTES_PER_VALUE, require_room
from stanflow.binding.words import listing, suggestion
from stanflow.errors import DataError

_BYTES_PER_CELL = 90  # as a Python string in a list
_BYTES_PER_SHEET_CELL = 250
_SMALLER = "Keep only the rows and columns that the model uses."


class ReadOptions(TypedDict, total=False):
    """What a file cannot say about itself. None leaves an option unset."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    sheet: str | None
    skip_rows: int | None


@dataclass(frozen=True)
class Table:
    """Named values. `length` is None for a mapping, whose values may have any shape."""

    name: str = "the data"
    values: Mapping[str, Any] = field(default_factory=dict)
    length: int | None = None
    repeated: frozenset[str] = frozenset()
    notation: Notation = field(default_factory=Notation)
    lines: Array | None = None
    index: Any = None
    kept: Array | None = None
    notes: tuple[str, ...] = ()

    def find(self, name: str) -> str | None:
        """The column that the user means by `name`. Letter case matters only where it must."""
        name = label(name)
        if name in self.values:
            return name
        alike = [key for key in self.values if key.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 and self.length is not None else None

    def column(self, name: str) -> Column:
        key = self.find(name)
        if key is None and not self.values:
            raise DataError(f"{name!r} would be a column, but no table was given.")
        if key is None:
            raise DataError(
                f"{self.name} has no column {name!r}.{suggestion(name, self.values)} "
                f"It has {listing(map(repr, self.values), 20)}." + self.header_hint([name])
            )
        if key in self.repeated:
            raise DataError(f"{self.name} has more than one column named {key!r}. Rename one.")
        title = repr(key) if self.length is None else f"column {key!r}"
        return self.wrap(title, self.values[key])

    def header_hint(self, names: Collection[str]) -> str:
        """Advice, if a column that is sought is named in one of the first rows."""
        tops = (cells[:5] for cells in self.values.values()) if self.lines is not None else ()
        if any(label(cell) in names for top in tops for cell in top):
            return " The header seems to be further down: pass skip_rows (--skip-rows)."
        return ""

    def wrap(self, title: str, value: Any) -> Column:
        """`value`, which has one cell per original row, as a column of the rows that are kept."""
        column = replace(
            Column.of(title, value), notation=self.notation, lines=self.lines, tabular=True
        )
        return column if self.kept is None or not column.cells.ndim else column.take(self.kept)

    def row_names(self, used: Collection[str | None]) -> tuple[str, ...] | None:
        """A text index, or else the first unused text column in which nothing repeats."""
        if not self.length:
            return None
        unused = (value for key, value in self.values.items() if key not in used)
        for value in (self.index, *unused):
            column = self.wrap("", value)
            if column.cells.ndim == 1 and column.take(np.arange(1)).has_text():
                names = tuple(map(label, column.cells))
                if all(names) and len(set(names)) == len(names):
                    return names
        return None

    def without(self, rows: Array) -> Table | None:
        """The table less some original rows (from 1), or None if its values are not rows."""
        lengths = {np.shape(value)[:1] for value in self.values.values()} - {()}
        if len(lengths) != 1:
            return None
        kept = np.arange(lengths.pop()[0]) if self.kept is None else self.kept
        return replace(self, kept=np.setdiff1d(kept, rows - 1))


def read_table(data: Any, options: ReadOptions) -> Table:
    """Open a path, a DataFrame or a mapping."""
    if unknown := set(options) - set(ReadOptions.__annotations__):
        raise DataError(
            f"unknown option {listing(sorted(unknown))}; files are read with "
            f"{listing(ReadOptions.__annotations__)}."
        )
    if options.get("decimal") not in (None, ".", ","):
        raise DataError("decimal must be '.' or ','.")
    if data is None:
        return Table()
    if isinstance(data, Mapping):
        table = Table(values={label(key): value for key, value in data.items()})
    elif isinstance(data, str | os.PathLike):
        table = _from_file(Path(data).expanduser(), options)
    elif hasattr(data, "columns"):
        table = _from_frame(data.to_pandas() if hasattr(data, "to_pandas") else data, "the table")
    else:
        raise DataError(
            f"cannot use a {type(data).__name__} as data. Give a DataFrame, a mapping of names "
            "to values, or the path of a file. Values for one variable go by its name."
        )
    mark = options.get("decimal")
    return replace(table, notation=Notation(mark, stated=True)) if mark else table


def _from_file(path: Path, options: ReadOptions) -> Table:
    kind = path.suffix.lower()
    if kind in (".xls", ".ods", ".numbers", ".rds", ".rdata", ".r", ".sav", ".dta", ".gz", ".zip"):
        raise DataError(f"{path}: cannot read {kind} files. Save it as CSV, xlsx, Parquet or JSON.")
    try:
        if kind in (".xlsx", ".xlsm"):
            return _from_workbook(path, options)
        if kind in (".parquet", ".pq"):
            import pandas as pd
            from pyarrow.dataset import dataset

            stored = dataset(path.resolve(strict=True))
            require_room(8 * stored.count_rows() * len(stored.schema), str(path), _SMALLER)
            return _from_frame(pd.read_parquet(path), str(path))
        require_room(4 * path.stat().st_size, str(path), _SMALLER)
        text = path.read_text(encoding=options.get("encoding") or "utf-8").removeprefix("\ufeff")
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: the text is not in the {error.encoding} encoding. Save it as "
            "UTF-8, or name its encoding (--encoding): Excel on Windows writes "
            "encoding='cp1252', or 'utf-16' for Unicode text."
        ) from error
    except BadZipFile as error:
        raise DataError(
            f"cannot read {path}: it is damaged, has a password, or is not a workbook. Save it "
            "again as xlsx; if it is text, name it .csv."
        ) from error
    except (ValueError, LookupError, SyntaxError) as error:
        raise DataError(f"cannot read {path}: {error}") from error
    if not text.strip():
        raise DataError(f"{path} is empty.")
    if kind == ".json":
        require_room(BYTES_PER_VALUE * text.count(","), str(path), _SMALLER)
        return _from_json(text, str(path))
    separator = options.get("separator")
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and len(separator) != 1:
        raise DataError("separator must be one character, or 'tab'.")
    cells = text.count("\n") + max(map(text.count, separator or layout.SEPARATORS))
    advice = f"{_SMALLER} Parquet or a DataFrame takes a tenth as much."
    require_room(_BYTES_PER_CELL * cells, f"the {cells:,} cells of {path}", advice)
    rows, separator = layout.split(text, str(path), separator)
    table = _from_rows(rows, str(path), options)
    return replace(table, notation=layout.notation(rows, separator))


def _from_json(text: str, name: str) -> Table:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := _repeated([key for key, _ in pairs]):
            raise DataError(f"{name} gives {listing(map(repr, sorted(twice)))} more than once.")
        return dict(pairs)

    try:
        values = json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{name}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from error
    except RecursionError:
        raise DataError(f"{name} nests its brackets too deeply to be Stan data.") from None
    if not isinstance(values, dict):
        raise DataError(f'{name} must hold one object, such as {{"N": 2, "y": [1, 0]}}.')
    return Table(name, values)


def _from_workbook(path: Path, options: ReadOptions) -> Table:
    import openpyxl

    with ZipFile(path) as archive:  # openpyxl takes several times the size of the XML
        require_room(8 * sum(part.file_size for part in archive.infolist()), str(path), _SMALLER)
    book = openpyxl.load_workbook(path, data_only=True)
    for sheet in book.worksheets:
        require_room(
            _BYTES_PER_SHEET_CELL * sheet.max_row * sheet.max_column,
            f"the cells {sheet.dimensions} of sheet {sheet.title!r} in {path}",
            "Delete any stray or formatted cells beyond the table, or save it as CSV.",
        )
    sheets = {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in book.worksheets}
    filled = [title for title, rows in sheets.items() if any(map(any, rows))] or list(sheets)[:1]
    title = options.get("sheet") or (filled[0] if len(filled) == 1 else None)
    if title is None or title not in sheets:
        raise DataError(
            f"{path} has the sheets {listing(map(repr, filled))}. "
            "Choose one with sheet=... (--sheet)."
        )
    return _from_rows(list(enumerate(sheets[title], 1)), str(path), options)


def _from_rows(rows: Sequence[layout.Row], name: str, options: ReadOptions) -> Table:
    (line, names), body = layout.frame(rows, name, options.get("skip_rows"))
    values = {
        key: np.array([cells[i] for _, cells in body], dtype=object)
        for i, key in enumerate(names)
        if key
    }
    notes = (f"The header of {name} was found on line {line}.",) if line > 1 else ()
    lines = np.array([number for number, _ in body])
    return Table(name, values, len(body), _repeated(names), lines=lines, notes=notes)


def _from_frame(frame: Any, name: str) -> Table:
    names = [label(key) for key in frame.columns]
    levels = {
        label(key): frame.index.get_level_values(i)
        for i, key in enumerate(frame.index.names)
        if key is not None
    }
    values = levels | {key: frame.iloc[:, i] for i, key in enumerate(names)}
    index = frame.index if frame.index.nlevels == 1 else None
    return Table(name, values, len(frame), _repeated(names), index=index)


def _repeated(names: Sequence[str]) -> frozenset[str]:
    return frozenset(name for name, count in Counter(names).items() if count > 1)
