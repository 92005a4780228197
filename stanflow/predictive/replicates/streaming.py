"""Draw replicates a block at a time, so that a long table's never have to fit in memory."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.engines import Generated
from stanflow.errors import NotDerivableError
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.replicates import simulate

_BLOCK_VALUES = 500_000
_BLOCK_DRAWS = 250
_FEWEST = 200
_VALUE_BUDGET = 2_000_000
_WITHOUT_PARAMETERS = 4000


def _size(problem: Problem) -> int:
    """The values in one data set. An outcome may be computed, and so not be among the data."""
    return max(1, sum(layout.observed.size for layout in terms.layout(problem).values()))


def one_per_draw(draws: Draws) -> int:
    """The number of posterior draws, or a fixed number for a program with no parameters."""
    return count(draws) if draws else _WITHOUT_PARAMETERS


def how_many(problem: Problem, *, most: int) -> int:
    """How many replicates to start with: `most`, or fewer if the data set is large."""
    return min(most, max(_FEWEST, _VALUE_BUDGET // _size(problem)))


def blocks(problem: Problem, rows: Array) -> list[Array]:
    """Split the draws `rows` into blocks whose replicates fit in a few megabytes."""
    step = int(np.clip(_BLOCK_VALUES // _size(problem), 1, _BLOCK_DRAWS))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def complete(outcomes: Iterable[Array]) -> Array:
    """A mask of the draws that gave a finite number for every value of every outcome."""
    return np.asarray(np.all([np.isfinite(y).reshape(len(y), -1).all(axis=1) for y in outcomes], 0))


def stream(
    problem: Problem,
    draws: Mapping[str, Array],
    rows: Array,
    *,
    seed: int,
    forward: bool = False,
    scaled: bool = True,
    means: bool = False,
) -> Iterator[tuple[Array, Generated]]:
    """Yield each block of the draws `rows` with its replicates, which are NaN where they fail."""
    simulator = simulate.Simulator(problem, forward=forward, means=means)
    seeds = np.random.default_rng(seed)
    for block in blocks(problem, rows):
        chosen, block_seed = take(draws, block), int(seeds.integers(1, 2**31))
        yield block, simulator.draw(chosen, seed=block_seed, scaled=scaled, count=len(block))


def replicate_batches(
    problem: Problem, draws: Draws, total: int, *, seed: int, scaled: bool, means: bool = False
) -> Iterator[dict[str, Array]]:
    """Yield each outcome's replicates, or its expected values, as `(draw, value)` batches.

    Cross-validation pairs every draw with a replicate, so here a draw that fails is an error.
    """
    everything = stream(problem, draws, np.arange(total), seed=seed, scaled=scaled, means=means)
    for block, simulated in everything:
        if simulated.failed.any():
            raise NotDerivableError(f"some draws could not be simulated: {simulated.error}")
        yield {name: value.reshape(len(block), -1) for name, value in simulated.values.items()}
