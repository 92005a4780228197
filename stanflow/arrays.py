"""Plain arrays of draws, as they pass between the layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Draws = dict[str, Array]
"""Values by the name of their variable. The first axis counts the draws."""


def by_chain(values: Mapping[str, Array], chains: int) -> Draws:
    """`(chain * draw, ...)` arrays as `(chain, draw, ...)`."""
    return {k: v.reshape(chains, len(v) // chains, *v.shape[1:]) for k, v in values.items()}


def take(values: Mapping[str, Array], rows: Array | slice) -> Draws:
    """Some of the draws."""
    return {name: value[rows] for name, value in values.items()}


def count(values: Mapping[str, Array]) -> int:
    """How many draws there are; a program with no parameters has one."""
    return len(next(iter(values.values()))) if values else 1


def draw_size(values: Mapping[str, Array]) -> int:
    """How many numbers one draw has."""
    return sum(value[0].size for value in values.values())


def spaced(total: int, wanted: int) -> Array:
    """`wanted` evenly spaced indices below `total`, with both ends included."""
    return np.linspace(0, total - 1, wanted).round().astype(int)
