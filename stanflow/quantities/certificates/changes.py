"""Other values for some observations, which the program is likely to accept."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.errors import StanflowError
from stanflow.problem import Problem
from stanflow.quantities.certificates.trial import Trial


def rearranged(values: Array, rows: Array) -> list[Array]:
    """The values of `rows` passed round among them, which keeps summaries such as `mean(y)`."""
    order = rows[np.lexsort(values[rows].T)]
    return _put(values, order, [values[np.roll(order, len(order) // 2)]])


def altered(values: Array, rows: Array) -> list[Array]:
    """Ways to move `rows` alone: down, as a count within its trials can go, or up, or over."""
    own = values[rows]
    least, most = values.min(axis=0), values.max(axis=0)
    if values.dtype.kind != "f":
        ways = [np.maximum(own - 1, least), np.minimum(own + 1, most), own - 1, own + 1]
        ways += [np.maximum(own - 1, own.min(axis=0, initial=most.max()))]  # above a missing code
    else:
        ways = [own + 0.3 * (end - own) for end in (least, most, np.zeros_like(own), own + 1)]
    ways.insert(2, values[(rows + 1) % len(values)])
    return _put(values, rows, ways)


def _put(values: Array, rows: Array, ways: Sequence[Array]) -> list[Array]:
    changed = []
    for way in (way for way in ways if not np.array_equal(way, values[rows], equal_nan=True)):
        changed.append(values.copy())
        changed[-1][rows] = way
    return changed


def first_accepted(
    trial: Trial, ways: Mapping[str, Sequence[Array]], evaluate: Callable[[Problem], Draws]
) -> tuple[Draws, Draws]:
    """The first change to every outcome at which `evaluate` is finite, and what that gave.

    Both are empty if the program accepts none.
    """
    for k in range(max(map(len, ways.values()), default=0)):
        change = {name: each[min(k, len(each) - 1)] for name, each in ways.items() if each}
        with suppress(StanflowError):
            made = evaluate(trial.changed(change))
            if all(np.isfinite(value).all() for value in made.values()):
                return change, made
    return {}, {}


def differ(before: Array, after: Array) -> Array:
    """Where two arrays `(draws, observations, ...)` differ by more than rounding, at any draw."""
    same = np.isclose(before, after, rtol=1e-8, atol=1e-8, equal_nan=True)
    return np.asarray(~same.all(axis=(0, *range(2, same.ndim))))
