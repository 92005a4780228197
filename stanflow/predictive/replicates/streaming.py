"""Replicates a block at a time, and statistics set against them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array, take
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.replicates import simulate

_BLOCK_VALUES = 500_000
_BLOCK_DRAWS = 250
_FEWEST = 200
_TIE = 1e-12


def _skew(y: Array) -> Array:
    centred = y - y.mean(axis=1, keepdims=True)
    squares = centred * centred
    spread = squares.mean(axis=1) ** 1.5
    return np.asarray((squares * centred).mean(axis=1) / np.where(spread > 0, spread, 1))


STATISTICS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda y: y.mean(axis=1),
    "median": lambda y: np.median(y, axis=1),
    "sd": lambda y: y.std(axis=1, ddof=1),
    "skew": _skew,
    "min": lambda y: y.min(axis=1),
    "max": lambda y: y.max(axis=1),
    "zeros": lambda y: (y == 0).mean(axis=1),
}
"""Each takes `(data sets, values)` to one number a data set."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """A statistic of the data, and of each replicated data set."""

    observed: float | Array
    replicated: Array

    @property
    def p_upper(self) -> float:
        """The share of replicates at or above the data."""
        return float(np.mean((self.replicated >= self.observed) | self._tied))

    @property
    def p_lower(self) -> float:
        """The share of replicates at or below the data."""
        return float(np.mean((self.replicated <= self.observed) | self._tied))

    @property
    def _tied(self) -> Array:
        return np.isclose(self.replicated, self.observed, rtol=_TIE, atol=0)


def _size(problem: Problem) -> int:
    """The values in one data set. An outcome may be computed, and so not be among the data."""
    return max(1, sum(laid.observed.size for laid in terms.layout(problem).values()))


def how_many(problem: Problem, *, most: int, values: int) -> int:
    """As many replicates as `values` numbers allow: enough to settle all but a close call."""
    return min(most, max(_FEWEST, values // _size(problem)))


def spaced(total: int, wanted: int) -> Array:
    """`wanted` evenly spaced places among `total`, both ends included."""
    return np.linspace(0, total - 1, wanted).round().astype(int)


def blocks(problem: Problem, rows: Array) -> list[Array]:
    """`rows` in runs whose replicates fit in a few megabytes."""
    step = int(np.clip(_BLOCK_VALUES // _size(problem), 1, _BLOCK_DRAWS))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def complete(outcomes: Iterable[Array]) -> Array:
    """The draws that gave a number for every value of every outcome."""
    return np.asarray(np.all([np.isfinite(y).reshape(len(y), -1).all(axis=1) for y in outcomes], 0))


def stream(
    problem: Problem,
    draws: Mapping[str, Array],
    rows: Array,
    *,
    seed: int,
    forward: bool = False,
    scaled: bool = True,
) -> Iterator[tuple[Array, simulate.Simulated]]:
    """Replicates at the draws `rows`, a block at a time: which draws, and what they gave."""
    simulator = simulate.Simulator(problem, forward=forward)
    seeds = np.random.default_rng(seed)
    for run in blocks(problem, rows):
        own = int(seeds.integers(1, 2**31))
        yield run, simulator.draw(take(draws, run), seed=own, scaled=scaled, count=len(run))
