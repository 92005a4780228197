"""Perturbations of some observations, chosen so that the program is likely to accept them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.errors import StanflowError
from stanflow.problem import Problem
from stanflow.quantities.certificates.trial import Trial


def rearranged(values: Array, rows: Array) -> list[Array]:
    """`values` with these `rows` permuted, which keeps summaries such as `mean(y)`."""
    order = rows[np.lexsort(values[rows].T)]
    return _put(values, order, [values[np.roll(order, len(order) // 2)]])


def altered(values: Array, rows: Array) -> list[Array]:
    """Candidate copies of `values` in which only `rows` change, the safest first.

    The first moves them down, which keeps a count within its trials. Later ones move them up, or
    give them their neighbours' values.
    """
    old = values[rows]
    least, most = values.min(axis=0), values.max(axis=0)
    if values.dtype.kind != "f":
        floor = old.min(axis=0, initial=most.max())  # stays above a code for "missing"
        candidates = [np.maximum(old - 1, least), np.minimum(old + 1, most), old - 1, old + 1]
        candidates.append(np.maximum(old - 1, floor))
    else:
        candidates = [old + 0.3 * (end - old) for end in (least, most, np.zeros_like(old), old + 1)]
    candidates.insert(2, values[(rows + 1) % len(values)])
    return _put(values, rows, candidates)


def _put(values: Array, rows: Array, candidates: Sequence[Array]) -> list[Array]:
    """A copy of `values` for each candidate that would change these `rows`."""
    changed = []
    for new in (new for new in candidates if not np.array_equal(new, values[rows], equal_nan=True)):
        changed.append(values.copy())
        changed[-1][rows] = new
    return changed


def first_accepted(
    trial: Trial, candidates: Mapping[str, Sequence[Array]], evaluate: Callable[[Problem], Draws]
) -> tuple[Draws, Draws]:
    """The first candidate change at which `evaluate` is finite, and the result of `evaluate`.

    A change applies to all the outcomes at once. Both are empty if the program accepts none.
    """
    for k in range(max(map(len, candidates.values()), default=0)):
        change = {name: each[min(k, len(each) - 1)] for name, each in candidates.items() if each}
        with suppress(StanflowError):
            result = evaluate(trial.changed(change))
            if all(np.isfinite(value).all() for value in result.values()):
                return change, result
    return {}, {}


def differ(before: Array, after: Array) -> Array:
    """Where two arrays `(draws, observations, ...)` differ by more than rounding, at any draw."""
    same = np.isclose(before, after, rtol=1e-8, atol=1e-8, equal_nan=True)
    return np.asarray(~same.all(axis=(0, *range(2, same.ndim))))
