"""Converting R objects, from any of R's file formats, to arrays, pandas values and tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.table.columns import Unreadable, label
from stanflow.binding.table.files.value_labels import with_value_labels
from stanflow.binding.table.table import Table, repeated_names
from stanflow.errors import DataError
from stanflow.wording import quoted

_PLAIN_CLASSES = frozenset(
    ["AsIs", "array", "matrix", "table", "ts", "labelled", "numeric", "integer", "character"]
)
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}
ATTRIBUTES = frozenset(
    {"names", "class", "dim", "dimnames", "row.names", "levels", "tzone", "units"}
    | {"labels", "na_values", "na_range"}
)
"""The attributes that affect what a value means. Others are not read."""


@dataclass(frozen=True)
class RObject:
    """A vector of floats (NaN for NA) or of text (None for NA), a list, or None for all else."""

    content: Array | list[RObject] | None
    attributes: Mapping[str, RObject] = field(default_factory=dict)

    def attribute(self, name: str) -> list[Any]:
        content = self.attributes[name].content if name in self.attributes else None
        return content.tolist() if isinstance(content, np.ndarray) else content or []

    def members(self) -> list[tuple[str, RObject]]:
        """The named parts of a data frame or a plain list."""
        classes = self.attribute("class")
        if not isinstance(self.content, list) or (
            classes and not {"data.frame", "list"} & {*classes}
        ):
            return []
        names = map(label, self.attribute("names"))
        return [(name, part) for name, part in zip(names, self.content, strict=False) if name]


def from_workspace(objects: Mapping[str, RObject], name: str, choice: str | None) -> Table:
    """The data frame or list that `choice` names or that stands alone, or else all the objects."""
    tables = [key for key, value in objects.items() if value.members()]
    if choice in objects:
        return from_object(objects[str(choice)], f"{choice!r} in {name}")
    variables = {key: _value(value) for key, value in objects.items() if key not in tables}
    variables = {key: value for key, value in variables.items() if not key.startswith(".")}
    arrays = any(np.ndim(value) for value in variables.values())
    if choice or (len(tables) > 1 and not arrays):
        raise DataError(
            f"{name} holds {quoted(tables or objects, 20)}. Choose one with sheet=... (--sheet)."
        )
    if tables and not arrays:
        table = from_object(objects[tables[0]], name)
        single = {
            key: value if table.length is None else np.full(table.length, value)
            for key, value in variables.items()
            if isinstance(value, float) and not table.find(key)
        }
        return replace(table, values={**table.values, **single})
    values = variables | {key: _value(objects[key]) for key in tables}
    for key in tables:
        nested = Unreadable(
            f"is part of {key!r}, one of several objects in {name}. Choose that one with "
            f"sheet={key!r} (--sheet), or save only what the model uses."
        )
        values |= {member: nested for member, _ in objects[key].members()}
    return Table(name, values)


def from_object(value: RObject, name: str) -> Table:
    """A data frame or a matrix with column names as rows; a named list as variables."""
    members = value.members()
    repeated = repeated_names([key for key, _ in members])
    if members and "data.frame" in value.attribute("class"):
        length, index = _rows(value)
        columns = {key: _column(column) for key, column in members}
        return Table(name, columns, length, repeated, index=index)
    if members:
        return Table(name, {key: _value(member) for key, member in members}, repeated=repeated)
    match value.attribute("dimnames"), _cells(value):
        case [RObject(rows), RObject(np.ndarray() as headings)], np.ndarray() as cells:
            names = list(map(label, headings))
            columns = dict(zip(names, cells.T, strict=True))
            return Table(name, columns, len(cells), repeated_names(names), index=rows)
    raise DataError(
        f"{name} is not a data frame, a named list, or a matrix with column names. In R, name "
        "its values, as in list(y = y), and save that."
    )


def _rows(frame: RObject) -> tuple[int, list[str] | None]:
    """The number of a data frame's rows, and their names if they are text."""
    match frame.attribute("row.names"):
        case [float(gap), float(count)] if np.isnan(gap):  # R's short form of 1 to count
            return abs(int(count)), None
        case names:
            return len(names), names if names and isinstance(names[0], str) else None


def _column(value: RObject) -> Any:
    if isinstance(value.content, list) and not value.attribute("class"):
        return Unreadable("is a list. In R, make it a plain column.")
    cells = _cells(value)
    return cells[:, 0] if np.shape(cells)[1:] == (1,) else cells  # as scale() leaves a column


def _value(value: RObject) -> Any:
    """One variable. Names along its axes are kept, and a vector of one is a single value."""
    import pandas as pd

    if "data.frame" in value.attribute("class"):
        table = from_object(value, "a data frame")
        if not table.repeated and all(np.ndim(column) == 1 for column in table.values.values()):
            return pd.DataFrame(
                {k: pd.Series(v).array for k, v in table.values.items()}, table.index
            )
    elif isinstance(value.content, list) and not value.attribute("class"):
        parts = [_value(part) for part in value.content]
        plain = all(
            isinstance(part, float | np.ndarray | pd.Series | pd.DataFrame) for part in parts
        )
        if plain and len(set(map(np.shape, parts))) == 1 and not value.attribute("dim"):
            return _named(np.array(parts), [value.attribute("names")])
        return Unreadable("is a list whose parts are not numbers of one shape.")
    cells = _cells(value)
    if isinstance(cells, np.ndarray) and cells.shape == (1,) and not value.attribute("dim"):
        return cells.tolist()[0]
    axes = [axis.content for axis in value.attribute("dimnames")] or [value.attribute("names")]
    return _named(cells, axes)


def _named(cells: Any, axes: list[Any]) -> Any:
    import pandas as pd

    rows, columns, *_ = [None if axis is None else list(axis) or None for axis in [*axes, None]]
    if np.ndim(cells) == 1 and rows:
        return pd.Series(cells, rows)
    if np.ndim(cells) == 2 and (rows or columns):
        return pd.DataFrame(cells, rows, columns or range(1, cells.shape[1] + 1))
    return cells


def _cells(value: RObject) -> Any:
    """A vector converted according to its R class, and in its shape. R is column-major."""
    import pandas as pd

    cells, classes = value.content, set(value.attribute("class"))
    shape = [int(length) for length in value.attribute("dim")]
    if not isinstance(cells, np.ndarray):
        return Unreadable("is not a vector, matrix or array of real numbers or text.")
    if "factor" in classes and len(shape) < 2:
        levels = value.attribute("levels")
        names = np.array([None, *levels], dtype=object)[np.nan_to_num(cells).astype(int)]
        known = [level for level in dict.fromkeys(levels) if level is not None]
        return pd.Categorical(names, known, "ordered" in classes)
    if "haven_labelled" in classes:
        return _labelled(value, cells)
    if classes & {"Date", "POSIXct"}:
        times = pd.to_datetime(cells, unit="D" if "Date" in classes else "s", errors="coerce")
        zone = next(iter(value.attribute("tzone")), "")
        return times if zone in ("", "UTC", "GMT") else times.tz_localize("UTC").tz_convert(zone)
    if "difftime" in classes:
        return pd.to_timedelta(cells * _SECONDS[value.attribute("units")[0]], unit="s")
    if "integer64" in classes:  # 64-bit integers in the bytes of doubles; the least is NA
        whole = cells.view(np.int64)
        return np.where(whole == np.iinfo(np.int64).min, np.array(None), whole.astype(object))
    if classes and not classes & _PLAIN_CLASSES:
        return Unreadable(
            f"has the R class {value.attribute('class')[0]!r}, which stanflow does not know. "
            "In R, convert it with as.numeric(), as.matrix() or factor()."
        )
    return cells.reshape(shape, order="F") if shape else cells


def _labelled(value: RObject, cells: Array) -> Any:
    """A column that the haven package read from Stata or SPSS."""
    na_values, na_range = value.attribute("na_values"), value.attribute("na_range")

    def is_missing(code: Any) -> bool:
        in_range = bool(label(code) and na_range) and na_range[0] <= code <= na_range[1]
        return not label(code) or code in na_values or in_range

    texts = value.attributes.get("labels", RObject(None)).attribute("names")
    pairs = zip(value.attribute("labels"), texts, strict=True)
    present = np.array([None if is_missing(code) else code for code in cells.tolist()], cells.dtype)
    return with_value_labels(present, {code: text for code, text in pairs if not is_missing(code)})
