"""Certifies forward simulation: a simulated series must be its own one-step-ahead replicate.

Given the simulated outcomes as data, and the same random numbers, the one-step-ahead simulator must
draw them again. Each y[t] then follows p(y[t] | y[1:t-1], theta) as the program defines it. The
identity is exact, so a few data sets show what a score test would need hundreds for.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.derive.emit.simulators.replay import replay
from stanflow.derive.result import Outcome
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities import terms

_MOST_DATA_SETS, _VALUES = 12, 600


@dataclass(frozen=True)
class Series:
    """Outcomes simulated at the parameters `draws`, each row on its own stream of `seed`.

    An element that is not drawn, such as the start of a series, is NaN.
    """

    draws: Mapping[str, Array]
    values: Draws
    seed: int


def rows_to_replay(series: Series, failed: Array) -> list[int]:
    """The first few rows, and fewer of a long table, since each needs a model of its own."""
    flat = np.hstack([value.reshape(len(failed), -1) for value in series.values.values()])
    wanted = int(np.clip(_VALUES // max(flat.shape[1], 1), 1, _MOST_DATA_SETS))
    return list(map(int, np.flatnonzero(~failed & ~np.isinf(flat).any(axis=1))[:wanted]))


def mismatch(
    problem: Problem, series: Series, rows: list[int], *, hold_summaries: bool
) -> Outcome | None:
    """An outcome that the one-step-ahead simulator of `problem` does not draw again, if any."""
    observed = {name: terms.observed(problem, name) for name in series.values}
    program = replay(
        problem.require(problem.derivation.replicates),
        problem.outcomes,
        {name: value.shape for name, value in observed.items()},
        hold_summaries=hold_summaries,
    )
    data = {copy: observed[name] for name, copy in program.copies.items()}
    for row in rows:
        for outcome in problem.outcomes:
            drawn = series.values[outcome.name][row]
            value = np.where(np.isnan(drawn), observed[outcome.name], drawn)
            data[program.inputs[outcome.name]] = value.astype(int) if outcome.is_integer else value
        try:
            evaluator = problem.with_data(**data).evaluator(program.code)
        except DataError:
            return problem.outcomes[0]
        draws = take(series.draws, slice(row + 1))
        again = evaluator.generate(draws, seed=series.seed, draws=row + 1, restart=True).values
        for outcome in problem.outcomes:
            first = series.values[outcome.name][row]
            key = f"{problem.derivation.prefix}{outcome.name}_rep"
            if first.size and not within_rounding(first.ravel(), again[key][row].ravel()).all():
                return outcome
    return None


def within_rounding(first: Array, second: Array) -> Array:
    """Where series along the last axis are equal, up to sums that are taken in another order."""
    sizes = np.abs(np.nan_to_num(first))
    scale = np.median(sizes, axis=-1, keepdims=True) if first.size else 0
    return np.asarray(np.isclose(first, second, rtol=1e-7, atol=1e-7 * scale, equal_nan=True))
