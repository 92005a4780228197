"""Gibbs sampling: one coordinate at a time on any program, or by the user's full conditionals."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, by_chain
from stanflow.engines.run import starts
from stanflow.errors import StanflowError
from stanflow.inference.mcmc.chains import (
    Length,
    Tuning,
    chain_tree,
    initial_values,
    sample,
    score_test,
    shaped,
)
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.runs import ChainRun
from stanflow.samplers.kernels import Kernel, along_axes, slices
from stanflow.samplers.settings import check_choice
from stanflow.samplers.steps import Propose, State, gibbs_step, walk


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 2000,
    warmup: int = 500,
    thin: int = 1,
    inits: Any = None,
    update: str = "slice",
    conditionals: Mapping[str, Propose] | None = None,
) -> xr.DataTree:
    """`conditionals[name](rng, values)` draws a parameter, or a latent variable, given the rest."""
    check_choice("update", update, ("slice", "metropolis"))
    target, length = Target(problem, "gibbs", seed), Length(chains, warmup, draws, thin)
    if conditionals is not None:
        return score_test(target, _by_conditionals(target, length, inits, conditionals))
    factor = target.rough_fit.factors[0]
    if update == "slice":
        return sample(target, length, inits, _slices, Tuning(factor))
    tuning = Tuning(factor, np.full(target.size, 2.4), 0.44)
    return sample(target, length, inits, _jumps, tuning)


def _axes(tuning: Tuning) -> Array:
    """Each coordinate's axis, as long as its sd given the others."""
    return np.diag(tuning.scale / np.linalg.norm(np.linalg.inv(tuning.factor), axis=0))


def _slices(tuning: Tuning) -> Kernel:
    return partial(slices, 3 * _axes(tuning))


def _jumps(tuning: Tuning) -> Kernel:
    return partial(along_axes, _axes(tuning))


def _by_conditionals(target: Target, length: Length, inits: Any, conditionals: Any) -> xr.DataTree:
    shapes = target.evaluator.parameters
    if not isinstance(conditionals, Mapping) or not all(map(callable, conditionals.values())):
        raise StanflowError("conditionals must map names to functions of (rng, values)")
    if missing := [name for name in shapes if name not in conditionals]:
        raise StanflowError(f"conditionals has no function for {', '.join(missing)}")
    first = initial_values(target, inits, length.chains, latent=conditionals)
    step, positions = partial(gibbs_step, conditionals=conditionals), []
    for chain, rng in enumerate(target.rng.spawn(length.chains)):
        start = {**starts(inits, length.chains)[1][chain], **{k: first[k][chain] for k in shapes}}
        try:
            states, _ = walk(step, State(start), rng, length.warmup + length.draws * length.thin)
        except KeyError as error:
            if not error.args or error.args[0] not in conditionals.keys() - start.keys():
                raise
            raise StanflowError(
                f"a conditional needs {error} before it is drawn: list it first, or give it `inits`"
            ) from None
        for name, shape in shapes.items():
            shaped(states[0].position[name], shape, f"a draw of {name}")
        positions += [state.position for state in states]
    values = {
        name: np.array([p[name] for p in positions], dtype=float if name in shapes else None)
        for name in conditionals
    }
    broken = np.isnan(target.evaluator.unconstrain(values)).any(axis=1)
    if broken.any():
        drawn = ", ".join(f"{name} = {values[name][broken.argmax()]}" for name in shapes)
        raise StanflowError(f"the conditionals drew values that the declarations forbid: {drawn}")
    return chain_tree(target, length, first, by_chain(values, length.chains), {}, ChainRun())
