"""The steps that the methods of `Model.fit` take, in a form that can go to another process.

A kernel takes the density as an argument, so that a whole segment of a chain can run in the process
that evaluates the density.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.samplers.steps import Move, State, hmc_step, metropolis_step, slice_step, walk


class Density(Protocol):
    def log_density(self, point: Array) -> float: ...

    def log_density_gradient(self, point: Array) -> tuple[float, Array]: ...


type Kernel = Callable[[Density, Generator, State], tuple[State, Move]]


class Segment(NamedTuple):
    """Part of a chain: each step's position and outcome, and the state and generator after it."""

    positions: Array
    accepted: Array
    diverging: Array
    state: State
    rng: Generator


def run_segment(
    density: Density, kernel: Kernel, state: State, rng: Generator, steps: int
) -> Segment:
    states, moves = walk(partial(kernel, density), state, rng, steps)
    return Segment(
        np.array([each.position for each in states]),
        np.array([move.accepted for move in moves], dtype=float),
        np.array([move.diverging for move in moves]),
        states[-1],
        rng,
    )


def random_walk(
    factor: Array, density: Density, rng: Generator, state: State
) -> tuple[State, Move]:
    """A Metropolis step by a normal jump.

    `factor` is a square root of the jump's covariance, or a vector of standard deviations.
    """
    noise = rng.standard_normal(factor.shape[-1])
    jump = factor * noise if factor.ndim == 1 else factor.dot(noise)
    return metropolis_step(rng, state, density.log_density, lambda _, point: point + jump)


def along_axes(axes: Array, density: Density, rng: Generator, state: State) -> tuple[State, Move]:
    """A Metropolis step along each of `axes` in turn."""
    accepted = []
    for axis in axes:
        state, move = random_walk(axis[:, None], density, rng, state)
        accepted.append(move.accepted)
    return state, Move(accepted)


def slices(directions: Array, density: Density, rng: Generator, state: State) -> tuple[State, Move]:
    return slice_step(rng, state, density.log_density, directions)


def leapfrog(
    step_size: float,
    steps: int,
    factor: Array | None,
    density: Density,
    rng: Generator,
    state: State,
) -> tuple[State, Move]:
    return hmc_step(rng, state, density.log_density_gradient, step_size, steps, factor)
