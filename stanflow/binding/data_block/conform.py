"""Checking a value against its declaration, with errors that name the user's column and row."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.declarations import must_be_finite
from stanflow.binding.data_block.expressions import evaluate
from stanflow.binding.memory_limit import BYTES_PER_VALUE, require_memory
from stanflow.binding.table.columns import Column
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import to_stan, tree
from stanflow.language.walk import names
from stanflow.wording import exact, plural

_INT_LIMIT = 2**31


def written(declaration: tree.Declaration) -> str:
    """A declaration as Stan text, for a message."""
    return to_stan(declaration).strip().removesuffix(";")


def expected_shape(declared: tree.Type, data: Mapping[str, Any]) -> tuple[int | None, ...]:
    """The declared length of each axis, or None where it cannot be computed from `data`."""
    lengths = (evaluate(extent, data) for extent in shape(declared))
    return tuple(None if length is None else int(length) for length in lengths)


def conform(
    declaration: tree.Declaration,
    values: Array,
    source: Column,
    data: Mapping[str, Any],
    *,
    index: bool = False,
) -> int | float | Array:
    """`values` in the declared shape and type, within the declared bounds."""
    values = _reshape(declaration, values, source, data)

    def refuse(bad: Array, why: str) -> None:
        if bad.any():
            at = tuple(np.argwhere(bad)[0])
            others = f" ({plural(int(bad.sum()), 'such value')} in all)" if bad.sum() > 1 else ""
            raise DataError(
                f"{source.place(at)}: {exact(values[at])} {why}{others}. "
                f"The program declares `{written(declaration)}`.{_zero_based_hint(values, index)}"
            )

    if declaration.type.name == "int":
        refuse(values != np.round(values), "is not a whole number")
        refuse(
            (values < -_INT_LIMIT) | (values >= _INT_LIMIT),
            "is outside the range of Stan's 32-bit int; declare a real instead",
        )
    for bound, beyond, side in (
        (declaration.type.lower, np.less, "below the lower"),
        (declaration.type.upper, np.greater, "above the upper"),
    ):
        limit = None if bound is None else evaluate(bound, data)
        if limit is not None and np.shape(limit) == values.shape[values.ndim - np.ndim(limit) :]:
            shown = "" if np.ndim(limit) else f" {exact(limit)}"
            refuse(beyond(values, limit), f"is {side} bound{shown}")
    result = values.astype(int if declaration.type.name == "int" else float)
    return result if result.ndim else result.item()


def _zero_based_hint(values: Array, index: bool) -> str:
    if not index or values.min() > 0:
        return ""
    return (
        " The values look zero-based, but Stan counts from 1. Add 1, or give the labels "
        "themselves and let stanflow number them."
    )


def require_finite(
    program: tree.Program, name: str, values: Array, source: Column, tabular: bool
) -> None:
    """Refuse infinite values in a variable that holds measurements."""
    if len(bad := np.argwhere(np.isinf(values))) and must_be_finite(program, name, tabular):
        raise DataError(
            f"{source.place(bad[0])}: {values[tuple(bad[0])]} is not a finite number. "
            "Mend the cell, or empty it to mark it as missing."
        )


def check_index(name: str, values: Array, source: Column, length: float) -> None:
    """Refuse an index that points outside its size, whatever bounds it was declared with."""
    if len(bad := np.argwhere((values < 1) | (values > length))):
        allowed = f"from 1 to {length:g}" if np.isfinite(length) else "1 or more"
        raise DataError(
            f"{source.place(bad[0])}: {name} is {values[tuple(bad[0])]}, but as an index it must "
            f"be {allowed}.{_zero_based_hint(values, True)}"
        )


def _reshape(
    declaration: tree.Declaration, values: Array, source: Column, data: Mapping[str, Any]
) -> Array:
    """`values` in the declared shape. A single number is repeated to fill it."""
    wanted = expected_shape(declaration.type, data)
    known = [length for length in wanted if length is not None]
    if any(length < 0 for length in known):
        raise DataError(f"`{written(declaration)}` has the negative size {min(known)}.")
    if not wanted and values.size == 1:
        return values.reshape(())
    if len(known) == len(wanted):
        if values.ndim == 0:
            what = f"`{written(declaration)}`, with {_describe_shape(wanted)},"
            require_memory(BYTES_PER_VALUE * math.prod(known), what, "Check its size.")
            return np.full(known, values)
        if values.size == 0 and 0 in known and values.shape in (wanted[: values.ndim], (0,)):
            return values.reshape(known)  # JSON loses the axes that follow an empty one.
    if values.ndim == len(wanted) and all(
        expected in (None, actual) for expected, actual in zip(wanted, values.shape, strict=True)
    ):
        return values
    used = sorted(names(shape(declaration.type)) & set(data))
    where = ", ".join(f"{name} = {data[name]}" for name in used if not np.ndim(data[name]))
    transposed = values.ndim == 2 and values.shape == wanted[::-1]
    raise DataError(
        f"{source.title} has {_describe_shape(values.shape)}, but `{written(declaration)}` needs "
        f"{_describe_shape(wanted)}{f' ({where})' if where else ''}."
        + (" Its rows and columns are the other way round." if transposed else "")
    )


def _describe_shape(lengths: tuple[int | None, ...]) -> str:
    if len(lengths) > 1:
        return f"shape ({', '.join('?' if n is None else str(n) for n in lengths)})"
    if not lengths:
        return "a single number"
    return "an array" if lengths[0] is None else plural(lengths[0], "value")


def plain(value: Any) -> Any:
    """A value in Stan's JSON layout, for tuples and complex numbers."""
    if isinstance(value, tuple):
        return {str(slot): plain(item) for slot, item in enumerate(value, 1)}
    if isinstance(value, Mapping):
        return {str(slot): plain(item) for slot, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return [value.real, value.imag] if isinstance(value, complex) else value
