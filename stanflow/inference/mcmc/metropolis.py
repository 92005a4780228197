"""Metropolis-Hastings: a tuned random walk, a fixed one, or the user's own proposal."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.errors import StanflowError
from stanflow.inference.mcmc.chains import Length, Tuning, sample, score_test, shaped
from stanflow.inference.target import OwnScale, Target
from stanflow.problem import Problem
from stanflow.samplers.chains import check_proposal
from stanflow.samplers.kernels import Kernel, random_walk
from stanflow.samplers.steps import LogProposal, Propose, metropolis_step


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 5000,
    warmup: int = 2000,
    thin: int = 1,
    inits: Any = None,
    step_size: float | Mapping[str, float] | None = None,
    proposal: Propose | None = None,
    log_proposal: LogProposal | None = None,
    symmetric: bool = False,
) -> xr.DataTree:
    """`step_size` and `proposal` act on the parameters' own scale, and nothing is tuned."""
    check_proposal(step_size, proposal, log_proposal, symmetric)
    target, length = Target(problem, "metropolis", seed), Length(chains, warmup, draws, thin)
    if step_size is None and proposal is None:
        # The best scale and acceptance rate for a normal target (Gelman, Roberts and Gilks 1996).
        size = target.size
        tuning = Tuning(target.outline.factors[0], 2.38 / size**0.5, 0.234 + 0.21 / size)
        return sample(target, length, inits, _tuned, tuning)
    own = OwnScale(target, "leave out `step_size` and `proposal`")
    if proposal is None:
        step = _fixed(own, step_size)
        return sample(target, length, inits, lambda _: step, scale=own)
    step = _users(own, proposal, log_proposal)
    tree = sample(target, length, inits, lambda _: step, scale=own, by_user=True)
    return score_test(target, tree)


def _tuned(tuning: Tuning) -> Kernel:
    return partial(random_walk, tuning.scale * tuning.factor)


def _fixed(own: OwnScale, step_size: Any) -> Kernel:
    given = own.each("step_size", step_size) if isinstance(step_size, Mapping) else [step_size]
    if None in given:
        raise StanflowError(f"step_size has no value for {own.names[given.index(None)]}")
    return partial(random_walk, np.diag(np.broadcast_to(given, own.size)))


def _users(own: OwnScale, proposal: Propose, log_proposal: LogProposal | None) -> Kernel:
    """The user's functions see parameters by name. One that a proposal leaves out stays put."""

    def propose(rng: Generator, point: Array) -> Array:
        values, point = proposal(rng, own.values(point)), point.copy()
        if not isinstance(values, Mapping) or not values.keys() <= own.places.keys():
            raise StanflowError(
                f"proposal must return values by name, of {', '.join(own.places)}; not {values!r}"
            )
        for name, value in values.items():
            point[own.places[name]] = shaped(value, own.places[name].shape, f"proposed {name}")
        return point

    def hastings(to: Array, start: Array) -> float:
        return float(np.sum(log_proposal(own.values(to), own.values(start)))) if log_proposal else 0

    return lambda density, rng, state: metropolis_step(
        rng, state, density.log_density, propose, hastings
    )
