"""Run a whole Markov chain on a log density that is a plain Python function."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.errors import StanflowError
from stanflow.samplers.settings import check_value
from stanflow.samplers.steps import (
    LogDensity,
    LogProposal,
    Propose,
    State,
    Step,
    gibbs_step,
    hmc_step,
    metropolis_step,
    slice_step,
    walk,
)


@dataclass(frozen=True, repr=False)
class Chain:
    """A finished chain.

    `draws` holds the position after each step, without `start`. It is an array, or for Gibbs
    sampling a dict of arrays. `accepted` and `diverging` have one flag for each step.
    """

    start: Any
    draws: Any
    accepted: Array
    diverging: Array

    @property
    def acceptance_rate(self) -> float:
        return float(self.accepted.mean())

    def __repr__(self) -> str:
        return f"<Chain of {len(self.accepted):,} draws, {self.acceptance_rate:.1%} accepted>"


def metropolis(
    log_density: LogDensity,
    start: Any,
    *,
    draws: int = 5000,
    step_size: float | None = None,
    proposal: Propose | None = None,
    log_proposal: LogProposal | None = None,
    symmetric: bool = False,
    seed: int = 1,
) -> Chain:
    """Sample by Metropolis-Hastings, with normal jumps or with a proposal of your own.

    Parameters
    ----------
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    start : object
        The first position. With `proposal`, positions may be numbers, arrays or labels.
    draws : int
        The number of steps. All are kept, so discard any warm-up yourself.
    step_size : float, optional
        The standard deviation of normal jumps. Give this or `proposal`.
    proposal : callable, optional
        `proposal(rng, current)` returns a position. It needs `log_proposal` or `symmetric`.
    log_proposal : callable, optional
        `log_proposal(to, start)` is the log density of proposing `to` from `start`.
    symmetric : bool
        Whether every move is as likely to be proposed as its reverse.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    Chain
        The position after each step, and whether each step was accepted.

    Examples
    --------
    >>> chain = metropolis(lambda x: -x**2 / 2, 0.0, step_size=2.4)
    >>> round(float(chain.draws.std()))
    1
    """
    check_proposal(step_size, proposal, log_proposal, symmetric)
    if step_size is None and proposal is None:
        raise StanflowError("give step_size, for normal jumps, or a proposal of your own")
    sd = 0.0 if step_size is None else check_value("step_size", step_size)

    def propose(rng: Generator, current: Any) -> Any:
        return proposal(rng, copy(current)) if proposal else rng.normal(current, sd)

    step = partial(
        metropolis_step, log_density=log_density, propose=propose, log_proposal=log_proposal
    )
    start = start if proposal else np.asarray(start, dtype=float)[()]
    return _chain(step, _start(log_density, start), draws, seed)


def gibbs(
    conditionals: Mapping[str, Propose],
    start: Mapping[str, Any],
    *,
    draws: int = 5000,
    seed: int = 1,
) -> Chain:
    """Sample by drawing each variable in turn from its full conditional distribution.

    Parameters
    ----------
    conditionals : mapping of str to callable
        `conditionals[name](rng, values)` draws `name` given the current `values` of all.
    start : mapping
        The first value of each variable.
    draws : int
        The number of steps. All are kept, so discard any warm-up yourself.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    Chain
        Its `draws` are a dict with an array for each variable.

    Examples
    --------
    >>> conditionals = {
    ...     "x": lambda rng, values: rng.normal(0.8 * values["y"], 0.6),
    ...     "y": lambda rng, values: rng.normal(0.8 * values["x"], 0.6),
    ... }
    >>> gibbs(conditionals, {"x": 0, "y": 0}, draws=100).draws["x"].shape
    (100,)
    """
    return _chain(partial(gibbs_step, conditionals=conditionals), State(dict(start)), draws, seed)


def slice_sampler(
    log_density: LogDensity, start: Any, *, draws: int = 5000, width: float = 1.0, seed: int = 1
) -> Chain:
    """Sample by slice sampling, one coordinate at a time.

    Parameters
    ----------
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    start : float or array_like
        The first position.
    draws : int
        The number of steps. All are kept, so discard any warm-up yourself.
    width : float
        The length by which the interval around the slice steps out.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    Chain
        The position after each step, and whether each step was accepted.

    Examples
    --------
    >>> chain = slice_sampler(lambda x: -((x - 3) ** 2) / 2, 0.0, draws=500)
    >>> round(float(chain.draws.mean()))
    3
    """
    start, width = np.asarray(start, dtype=float)[()], check_value("width", width)
    directions = width * np.eye(np.size(start)).reshape(-1, *np.shape(start))
    step = partial(slice_step, log_density=log_density, directions=directions)
    return _chain(step, _start(log_density, start), draws, seed)


def hmc(
    log_density: LogDensity,
    gradient: Callable[[Any], Any],
    start: Any,
    *,
    step_size: float,
    steps: int,
    draws: int = 1000,
    seed: int = 1,
) -> Chain:
    """Sample by Hamiltonian Monte Carlo, with a fixed step size and path length.

    Parameters
    ----------
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    gradient : callable
        Maps a position to the gradient of the log density.
    start : float or array_like
        The first position.
    step_size : float
        The size of a leapfrog step.
    steps : int
        The number of leapfrog steps for each draw.
    draws : int
        The number of draws. All are kept, so discard any warm-up yourself.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    Chain
        The draws, and whether each transition was accepted or diverged.

    Examples
    --------
    >>> chain = hmc(lambda x: -x**2 / 2, lambda x: -x, 0.0, step_size=0.5, steps=3)
    >>> int(chain.diverging.sum())
    0
    """
    step = partial(
        hmc_step,
        log_density_gradient=lambda position: (log_density(position), gradient(position)),
        step_size=check_value("step_size", step_size),
        steps=check_value("steps", steps),
    )
    return _chain(step, _start(log_density, np.asarray(start, dtype=float)[()]), draws, seed)


def check_proposal(step_size: Any, proposal: Any, log_proposal: Any, symmetric: bool) -> None:
    """Refuse a proposal that has neither a Hastings correction nor a promise of symmetry."""
    if proposal is None:
        if log_proposal is not None or symmetric:
            raise StanflowError("log_proposal and symmetric describe a proposal: give one too")
    elif step_size is not None:
        raise StanflowError("give step_size or a proposal, not both")
    elif not callable(proposal) or not (log_proposal is None or callable(log_proposal)):
        raise StanflowError("proposal(rng, current) and log_proposal(to, start) must be functions")
    elif (log_proposal is None) != bool(symmetric):
        raise StanflowError(
            "a proposal needs either log_proposal(to, start), for the Hastings correction, or "
            "symmetric=True if going there is always as likely as coming back"
        )


def _start(log_density: LogDensity, position: Any) -> State:
    value = log_density(position)
    if np.ndim(value) or not math.isfinite(value):
        raise StanflowError(f"the log density at the start must be one finite number, not {value}")
    return State(position, value)


def _chain(step: Step, start: State, draws: int, seed: int) -> Chain:
    rng = np.random.default_rng(check_value("seed", seed))
    states, moves = walk(step, start, rng, check_value("draws", draws))
    positions = [state.position for state in states]
    stacked = (
        {name: np.array([position[name] for position in positions]) for name in positions[0]}
        if isinstance(positions[0], Mapping)
        else np.array(positions)
    )
    accepted, diverging = np.array(moves, dtype=bool).T
    return Chain(start.position, stacked, accepted, diverging)
