"""Metropolis-Hastings: a tuned random walk, a fixed one, or the user's own proposal."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.dialect import setting
from stanflow.errors import StanflowError
from stanflow.inference.mcmc.chains import Length, Tuning, sample, score_test, shaped
from stanflow.inference.target import ConstrainedScale, Target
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
    """Sample by a tuned random walk, unless `step_size` or `proposal` is given.

    Those two act on the constrained scale, and then nothing is tuned.
    """
    check_proposal(step_size, proposal, log_proposal, symmetric)
    target, length = Target(problem, "metropolis", seed), Length(chains, warmup, draws, thin)
    if step_size is None and proposal is None:
        # The best scale and acceptance rate for a normal target (Gelman, Roberts and Gilks 1996).
        size = target.size
        tuning = Tuning(target.rough_fit.factors[0], 2.38 / size**0.5, 0.234 + 0.21 / size)
        return sample(target, length, inits, _tuned_kernel, tuning)
    given = setting("step_size" if proposal is None else "proposal")
    scale = ConstrainedScale(target, f"leave out {given}")
    if proposal is None:
        step = _fixed_kernel(scale, step_size)
        return sample(target, length, inits, lambda _: step, scale=scale)
    step = _user_kernel(scale, proposal, log_proposal)
    tree = sample(target, length, inits, lambda _: step, scale=scale, calls_user_code=True)
    return score_test(target, tree)


def _tuned_kernel(tuning: Tuning) -> Kernel:
    return partial(random_walk, tuning.scale * tuning.factor)


def _fixed_kernel(scale: ConstrainedScale, step_size: Any) -> Kernel:
    by_name = isinstance(step_size, Mapping)
    sds = scale.per_coordinate("step_size", step_size) if by_name else [step_size]
    if None in sds:
        raise StanflowError(f"step_size has no value for {scale.names[sds.index(None)]}")
    return partial(random_walk, np.full(scale.size, sds, dtype=float))


def _user_kernel(
    scale: ConstrainedScale, proposal: Propose, log_proposal: LogProposal | None
) -> Kernel:
    """A kernel from the user's functions, which see the parameters by name.

    A parameter that the proposal leaves out keeps its value.
    """
    indices, named = scale.indices, scale.values

    def propose(rng: Generator, point: Array) -> Array:
        values, point = proposal(rng, named(point)), point.copy()
        if not isinstance(values, Mapping) or not values.keys() <= indices.keys():
            raise StanflowError(
                f"proposal must return values by name, of {', '.join(indices)}; not {values!r}"
            )
        for name, value in values.items():
            point[indices[name]] = shaped(value, indices[name].shape, f"proposed {name}")
        return point

    def hastings(to: Array, start: Array) -> float:
        return float(np.sum(log_proposal(named(to), named(start)))) if log_proposal else 0

    return lambda density, rng, state: metropolis_step(
        rng, state, density.log_density, propose, hastings
    )
