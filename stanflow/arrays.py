"""Plain arrays of draws, as they pass between the layers."""

from collections.abc import Mapping
from typing import Any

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
