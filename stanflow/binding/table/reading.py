"""Reading whatever the user gives as data, a path, a DataFrame or a mapping, into a `Table`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stanflow.binding.table.columns import label
from stanflow.binding.table.joining import join
from stanflow.binding.table.notation import Notation
from stanflow.binding.table.table import ReadOptions, Table, from_frame
from stanflow.errors import DataError
from stanflow.wording import listing

__all__ = ["Table", "read_table"]


def read_table(data: Any, options: ReadOptions) -> Table:
    """Open a path, a DataFrame or a mapping; or a list of them, the rows and then their groups."""
    if unknown := set(options) - set(ReadOptions.__annotations__):
        raise DataError(
            f"unknown option {listing(sorted(unknown))}; files are read with "
            f"{listing(ReadOptions.__annotations__)}."
        )
    if options.get("decimal") not in (None, ".", ","):
        raise DataError("decimal must be '.' or ','.")
    if not (isinstance(data, list | tuple) and any(map(_is_table, data))):
        return _read_one(data, options)
    if len(data) == 1:
        return _read_one(data[0], options)
    return join([_read_one(one, options, f"table {k}") for k, one in enumerate(data, 1)])


def _is_table(data: Any) -> bool:
    return isinstance(data, Mapping | str | os.PathLike) or hasattr(data, "columns")


def _read_one(data: Any, options: ReadOptions, name: str | None = None) -> Table:
    """One table. `name` is for messages, if it is not a file."""
    if data is None:
        table = Table()
    elif isinstance(data, Mapping):
        table = Table(name or "the data", {label(key): value for key, value in data.items()})
    elif isinstance(data, str | os.PathLike):
        from stanflow.binding.table.files import read_file  # slow to import

        table = read_file(Path(data).expanduser(), options)
    elif hasattr(data, "columns"):
        frame = data.to_pandas() if hasattr(data, "to_pandas") else data
        table = from_frame(frame, name or "the table")
    else:
        raise DataError(
            f"cannot use a {type(data).__name__} as data. Give a DataFrame, a mapping of names "
            "to values, the path of a file, or a list of tables. Values for one variable go by "
            "its name."
        )
    table = replace(table, exact_labels=bool(options.get("exact_labels")))
    mark = options.get("decimal")
    return replace(table, notation=Notation(mark, grouped=True)) if mark else table
