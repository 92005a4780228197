"""Stan's flat formats: JSON for data, and rows of named columns for draws."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.errors import StanflowError

type Shapes = dict[str, tuple[int, ...]]

# All the columns of one variable; the last one's indices are its shape.
_VARIABLE = re.compile(r"([\w:]+)((?:\.\d+)*)(?:,\1((?:\.\d+)+))*+(?:,|$)")


def to_json(values: Mapping[str, Any]) -> str:
    """Stan JSON, with infinities and NaN as the strings that both engines read."""
    text = json.dumps(dict(values), default=_plain, separators=(",", ":"))
    if "NaN" in text or "Infinity" in text:
        return re.sub(r"(?<=[\[,:])(NaN|-?Inf)(?:inity)?", r'"\1"', text)
    return text


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return (array.astype(int) if array.dtype.kind == "b" else array).tolist()


def shapes_of(header: str) -> Shapes:
    """The variables in comma-separated column names such as `mu,theta.1,theta.2`."""
    return {
        match[1].replace(":", "."): tuple(map(int, (match[3] or match[2]).split(".")[1:]))
        for match in _VARIABLE.finditer(header)
    }


def regroup(names: Sequence[str]) -> tuple[Shapes, Array | slice]:
    """The real variables in CmdStan's columns, and the column order that `split` needs.

    Tuples and complex values interleave their parts; each becomes a variable (`t.1`, `z.real`).
    """
    header = ",".join(names)
    if ":" not in header and ".real" not in header:
        return shapes_of(header), slice(None)
    parts = [re.sub(r"\.\d+", "", name).replace(".", ":") for name in names]
    indices = [re.findall(r"\.\d+", name) for name in names]
    rank = {part: k for k, part in enumerate(dict.fromkeys(parts))}
    order = sorted(
        range(len(names)), key=lambda k: (rank[parts[k]], [int(i[1:]) for i in indices[k][::-1]])
    )
    return shapes_of(",".join(parts[k] + "".join(indices[k]) for k in order)), np.array(order)


def width(shapes: Shapes) -> int:
    """How many columns the variables take."""
    return sum(map(math.prod, shapes.values()))


def split(rows: Array, shapes: Shapes) -> dict[str, Array]:
    """Views of (..., columns) by variable. Stan writes the first index fastest."""
    lead, start, values = rows.ndim - 1, 0, {}
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        block = rows[..., start:stop].reshape(rows.shape[:-1] + shape[::-1])
        values[name] = block.transpose([*range(lead), *range(block.ndim - 1, lead - 1, -1)])
        start = stop
    return values


def join(values: Mapping[str, Any], shapes: Shapes, draws: int | None = None) -> Array:
    """The inverse of `split`, for one leading axis: (draws, columns)."""
    if missing := [name for name in shapes if name not in values]:
        raise StanflowError(f"the draws hold no values for {', '.join(missing)}.")
    if draws is None:
        draws = next((len(values[name]) for name in (*shapes, *values)), 1)
    rows = np.empty((draws, width(shapes)))
    for name, view in split(rows, shapes).items():
        if np.shape(values[name]) != view.shape:
            raise StanflowError(
                f"the draws of '{name}' have shape {np.shape(values[name])}, "
                f"but the program needs {view.shape}."
            )
        view[...] = values[name]
    return rows
