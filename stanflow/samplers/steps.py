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
    """A chain's position, and the log density there. Gibbs sampling needs no density."""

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
    """Propose a position, then move or stay (Metropolis et al. 1953; Hastings 1970).

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of random numbers.
    state : State
        The current position and its log density.
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    propose : callable
        `propose(rng, position)` returns the proposed position.
    log_proposal : callable, optional
        `log_proposal(to, start)` is the log density of proposing `to` from `start`. A symmetric
        proposal needs none.

    Returns
    -------
    tuple of State and Move
        The next state, and what happened in the step.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> state, move = metropolis_step(rng, State(2, -2), lambda x: -abs(x), lambda rng, x: -x)
    >>> state.position, move.accepted
    (-2, True)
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
    """Draw each variable in turn given the newest values of the others (Geman and Geman 1984).

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of random numbers.
    state : State
        Its position maps each variable's name to its current value.
    conditionals : mapping of str to callable
        `conditionals[name](rng, values)` draws `name` given the current `values` of all.

    Returns
    -------
    tuple of State and Move
        The next state, and what happened in the step.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> conditionals = {"heads": lambda rng, values: rng.binomial(10, values["p"])}
    >>> state, move = gibbs_step(rng, State({"p": 1.0}), conditionals)
    >>> state.position
    {'p': 1.0, 'heads': 10}
    """
    position = dict(state.position)
    for name, draw in conditionals.items():
        position[name] = copy(draw(rng, {k: copy(v) for k, v in position.items()}))
    return State(position), Move(True)


def slice_step(
    rng: Generator, state: State, log_density: LogDensity, directions: Iterable[Any]
) -> tuple[State, Move]:
    """Along each direction, step out to bracket the slice, then shrink onto it (Neal 2003).

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of random numbers.
    state : State
        The current position and its log density.
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    directions : iterable
        Numbers or arrays shaped like the position. The length of each is its stepping-out width.

    Returns
    -------
    tuple of State and Move
        The next state, and what happened in the step.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> state, move = slice_step(rng, State(0.0, 0.0), lambda x: -x**2 / 2, [1.0])
    >>> move.accepted
    True
    """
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

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of random numbers.
    state : State
        The current position and its log density.
    log_density_gradient : callable
        Maps a position to its log density and the gradient of that.
    step_size : float
        The size of a leapfrog step.
    steps : int
        The number of leapfrog steps.
    factor : ndarray, optional
        A square root of the inverse mass matrix. The default is the identity.

    Returns
    -------
    tuple of State and Move
        The next state, and what happened in the step.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> state, move = hmc_step(rng, State(0.0, 0.0), lambda x: (-x**2 / 2, -x), 0.1, 10)
    >>> move
    Move(accepted=True, diverging=False)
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
    """Repeat a step to make a Markov chain.

    Parameters
    ----------
    step : callable
        `step(rng, state)` returns the next `State` and a `Move`.
    state : State
        Where the chain starts.
    rng : numpy.random.Generator
        The source of random numbers.
    draws : int
        The number of steps.

    Returns
    -------
    tuple of two lists
        The `State` after each step, and the `Move` that led to it.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> def step(rng, state):
    ...     return slice_step(rng, state, lambda x: -x**2 / 2, [1.0])
    >>> states, moves = walk(step, State(0.0, 0.0), rng, 100)
    >>> len(states)
    100
    """
    states, moves = [], []
    for _ in range(draws):
        state, move = step(rng, state)
        states.append(state)
        moves.append(move)
    return states, moves
