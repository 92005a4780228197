"""One step of each Markov chain, and the loop that repeats it."""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stanflow.arrays import Array

type LogDensity = Callable[[Any], float]
type Propose = Callable[[Generator, Any], Any]
type LogProposal = Callable[[Any, Any], float]
type Step = Callable[[Generator, State], tuple[State, Move]]

DIVERGENCE = 1000.0
_MOST_STEPS_OUT = 100


class State(NamedTuple):
    """Where a chain is."""

    position: Any
    log_density: float = math.nan


class Move(NamedTuple):
    """What happened in one step."""

    accepted: Any
    diverging: bool = False


def metropolis_step(
    rng: Generator,
    state: State,
    log_density: LogDensity,
    propose: Propose,
    log_proposal: LogProposal | None = None,
) -> tuple[State, Move]:
    """Propose, then move or stay (Metropolis et al. 1953; Hastings 1970).

    `log_proposal(to, start)` is the log density of proposing `to` from `start`; a symmetric
    proposal needs none.
    """
    position = propose(rng, state.position)
    proposed = State(position, log_density(position))
    log_ratio = proposed.log_density - state.log_density
    if log_proposal is not None and log_ratio > -math.inf:
        log_ratio += log_proposal(state.position, position) - log_proposal(position, state.position)
    accepted = -rng.standard_exponential() < log_ratio < math.inf  # the log of a uniform draw
    return (proposed if accepted else state), Move(accepted)


def gibbs_step(
    rng: Generator, state: State, conditionals: Mapping[str, Propose]
) -> tuple[State, Move]:
    """Draw each variable in turn given the newest values of the others (Geman and Geman 1984)."""
    position = dict(state.position)
    for name, draw in conditionals.items():
        position[name] = copy(draw(rng, {k: copy(v) for k, v in position.items()}))
    return State(position), Move(True)


def slice_step(
    rng: Generator, state: State, log_density: LogDensity, directions: Iterable[Any]
) -> tuple[State, Move]:
    """Along each direction, whose length is the width: step out, then shrink (Neal 2003)."""
    for direction in directions:
        here, level = state.position, state.log_density - rng.standard_exponential()
        left = -rng.random()
        right = left + 1
        to_the_left = int(_MOST_STEPS_OUT * rng.random())
        for _ in range(to_the_left):
            if not log_density(here + left * direction) > level:
                break
            left -= 1
        for _ in range(_MOST_STEPS_OUT - 1 - to_the_left):
            if not log_density(here + right * direction) > level:
                break
            right += 1
        while True:
            distance = left + (right - left) * rng.random()
            position = here + distance * direction
            state = State(position, log_density(position))
            if level <= state.log_density < math.inf:
                break
            left, right = (distance, right) if distance < 0 else (left, distance)
    return state, Move(True)


@np.errstate(over="ignore", invalid="ignore")
def hmc_step(
    rng: Generator,
    state: State,
    log_density_gradient: Callable[[Any], tuple[float, Any]],
    step_size: float,
    steps: int,
    factor: Array | None = None,
) -> tuple[State, Move]:
    """Leapfrog from a fresh momentum, then accept by the change in energy (Neal 2011).

    `factor` is a square root of the inverse mass matrix.
    """
    position = state.position
    momentum = rng.standard_normal(np.shape(position))
    energy = np.sum(momentum**2) / 2 - state.log_density
    shape = 1.0 if factor is None else factor
    value, gradient = log_density_gradient(position)
    for _ in range(steps):
        momentum = momentum + step_size / 2 * np.dot(gradient, shape)
        position = position + step_size * np.dot(shape, momentum)
        value, gradient = log_density_gradient(position)
        if not math.isfinite(value):
            return state, Move(False, diverging=True)
        momentum = momentum + step_size / 2 * np.dot(gradient, shape)
    error = float(np.sum(momentum**2) / 2 - value - energy)
    accepted = -rng.standard_exponential() < -error
    return (State(position, value) if accepted else state), Move(accepted, not error < DIVERGENCE)


def walk(step: Step, state: State, rng: Generator, draws: int) -> tuple[list[State], list[Move]]:
    """The loop under every chain: the state after each step, and what each step did."""
    states, moves = [], []
    for _ in range(draws):
        state, move = step(rng, state)
        states.append(state)
        moves.append(move)
    return states, moves
