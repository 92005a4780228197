"""Reading R's .rds and .RData files.

rdata parses them. Its conversion to pandas is not used, because it takes dates for numbers,
cuts a descending sequence short, and fails on a workspace that also holds a function.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stanflow.binding.memory_limit import BYTES_PER_VALUE, require_memory
from stanflow.binding.table.columns import label
from stanflow.binding.table.files.extras import import_extra
from stanflow.binding.table.files.r_objects import ATTRIBUTES, RObject, from_object, from_workspace
from stanflow.binding.table.table import ReadOptions, Table
from stanflow.errors import DataError

_LATIN1, _UTF8 = 1 << 2, 1 << 3  # R's marks on a string


def read_r_saved(path: Path, options: ReadOptions) -> Table:
    rdata = import_extra("rdata", "r", path)
    require_memory(4 * path.stat().st_size, path)
    content = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):  # rdata warns of misleading suffixes.
            parsed = rdata.parser.parse_data(content, expand_altrep=False)
    except MemoryError:
        raise
    except Exception as error:  # The parser has no error of its own.
        raise DataError(
            f"cannot read {path}: it is damaged, was not saved by R, or holds more than data "
            f"({error!r}). In R, save the data alone with saveRDS()."
        ) from error
    encoding = options.get("encoding") or parsed.extra.encoding or "utf-8"
    try:
        if parsed.object.info.type.name == "LIST":  # the pairs of names and objects of save()
            objects = {
                key: _object(node, encoding) for key, node in _pairs(parsed.object, encoding)
            }
            return from_workspace(objects, str(path), options.get("sheet"))
        return from_object(_object(parsed.object, encoding), str(path))
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path}: the text {error.object!r} is not in the {error.encoding} encoding. Name "
            "its encoding (--encoding): R on Windows wrote encoding='cp1252'."
        ) from error


def _object(node: Any, encoding: str) -> RObject:
    content: Any = None
    attributes = node.attributes
    match node.info.type.name:
        case "LGL" | "INT" | "REAL":
            content = np.ma.filled(node.value.astype(float), np.nan)
        case "STR":
            content = np.array([_string(item, encoding) for item in node.value], dtype=object)
        case "VEC":
            content = [_object(item, encoding) for item in node.value]
        case "ALTREP":
            kind, state, attributes = node.value
            content = _expand(_symbol(kind.value[0], encoding), state, encoding).content
    pairs = _pairs(attributes, encoding) if content is not None else ()
    return RObject(content, {k: _object(item, encoding) for k, item in pairs if k in ATTRIBUTES})


def _expand(kind: str, state: Any, encoding: str) -> RObject:
    """A vector that R stored in a compact form (ALTREP)."""
    if kind in ("compact_intseq", "compact_realseq"):
        length, start, step = state.value
        require_memory(BYTES_PER_VALUE * length, f"a sequence of {length:,.0f}")
        return RObject(start + step * np.arange(length))
    if kind.startswith("wrap_"):
        return _object(state.value[0], encoding)
    if kind == "deferred_string":  # as.character() of numbers, which keeps 15 digits
        numbers = _object(state.value[0], encoding)
        texts = [label(float(f"{x:.15g}")) or None for x in np.asarray(numbers.content)]
        return replace(numbers, content=np.array(texts, dtype=object))
    return RObject(None)


def _pairs(node: Any, encoding: str) -> Iterator[tuple[str, Any]]:
    while node is not None and node.info.type.name == "LIST":
        yield _symbol(node.tag, encoding), node.value[0]
        node = node.value[1]


def _symbol(node: Any, encoding: str) -> str:
    return label(_string((node.referenced_object or node).value, encoding))


def _string(node: Any, encoding: str) -> str | None:
    marked = "utf-8" if node.info.gp & _UTF8 else "cp1252" if node.info.gp & _LATIN1 else encoding
    return None if node.value is None else str(node.value, marked)
