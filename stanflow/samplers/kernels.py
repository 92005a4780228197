"""The steps that the methods of `Model.fit` take, in a form that can go to another process.

A kernel gets the density as an argument, so that a whole stretch of a chain can run beside it.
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


class Leg(NamedTuple):
    """Each step's position and outcome, and the state and generator to go on from."""

    positions: Array
    accepted: Array
    diverging: Array
    state: State
    rng: Generator


def travel(density: Density, kernel: Kernel, state: State, rng: Generator, steps: int) -> Leg:
    states, moves = walk(partial(kernel, density), state, rng, steps)
    return Leg(
        np.array([each.position for each in states]),
        np.array([move.accepted for move in moves], dtype=float),
        np.array([move.diverging for move in moves]),
        states[-1],
        rng,
    )


def random_walk(
    factor: Array, density: Density, rng: Generator, state: State
) -> tuple[State, Move]:
    """A Metropolis step by a normal jump, whose covariance has the square root `factor`."""
    jump = factor.dot(rng.standard_normal(factor.shape[1]))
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
