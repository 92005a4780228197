"""The neck of a funnel: chains that are caught in it, and whether its mass has an end.

As a scale goes to 0 the likelihood tends to a constant, so only the scale's prior can make the
density fall. Under 1 / tau it does not, and a centred sampler diverges on its way down. Conditional
coordinates sample the bulk smoothly and may never go there, so the neck is measured instead.
"""

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.derive.reparameterize.programs import Reparameterization
from stanflow.engines import Evaluator
from stanflow.inference import mode
from stanflow.problem import Problem

_STEP = 3.0
_DISTANCES = np.arange(16, 44, _STEP)  # on the unconstrained scale, where a scale is its logarithm
_SHRINKS = 5.0  # the change in the log Jacobian by which a coordinate is known to be a scale
# These are slopes of the log density. Under a prior that is finite at 0, it falls at a slope of 1.
_FLAT, _STRAIGHT, _SLOW = 1e-4, 1e-3, 0.05
_NEGLIGIBLE = 10.0  # in the log of a mass
_CAUGHT = 0.1  # the spread of an effect in a chain, as a share of that in the widest chain


def escapes(problem: Problem, values: Draws, rng: np.random.Generator) -> Draws | None:
    """A start for each chain of `values`, `(chain, draw, ...)`. None if no chain is in a neck.

    On data of a large scale, Stan's starting points are all deep in the neck, and few chains get
    out. The others are given the widest chain's scales, and random effects of the same spread.
    """
    starts, moved = {name: value[:, -1].copy() for name, value in values.items()}, False
    form = problem.reparameterization
    scales = [d.name for d in problem.program.parameters if d.type.lower and d.name in values]
    for effect in (e for e in form.effects if e.centred and not e.positive) if form else ():
        spreads = values[effect.name].reshape(len(starts[effect.name]), -1).std(axis=1)
        caught, start = spreads < _CAUGHT * spreads.max(), starts[effect.name]
        start[caught] += rng.normal(0, spreads.max(), start[caught].shape)
        for name in scales:
            starts[name][caught] = starts[name][spreads.argmax()]
        moved |= bool(caught.any())
    return starts if moved else None


def endless_scale(sampled: Evaluator, form: Reparameterization, values: Draws) -> str | None:
    """The scale in whose neck the posterior is improper, or so long that no chain can cover it.

    `sampled` is the program in conditional coordinates, and `values` are one typical draw of it.
    """
    centre = sampled.unconstrain(values)[0]
    shifted = values | {effect.raw: values[effect.raw] + 1 for effect in form.effects}
    for index in np.flatnonzero(sampled.unconstrain(shifted)[0] == centre):
        axis = (np.arange(len(centre)) == index).astype(float)
        ends = sampled.constrain(centre + np.outer([-1, 1], _DISTANCES[0] * axis), transformed=True)
        if not abs(np.diff(ends[form.log_jacobian])[0]) > _SHRINKS:
            continue
        if any(_is_endless(sampled, centre, direction) for direction in (-axis, axis)):
            return next(name for name in sampled.parameters if np.any(np.diff(ends[name], axis=0)))
    return None


@np.errstate(invalid="ignore")
def _is_endless(sampled: Evaluator, centre: Array, direction: Array) -> bool:
    """Judge the farthest stretch on which the log density is straight.

    Nearer than that the likelihood may still change, and beyond it rounding spoils the density.
    """
    points = centre + np.outer(_DISTANCES, direction)
    slopes = np.diff(sampled.log_densities(points)) / _STEP
    straight = np.flatnonzero(np.abs(np.diff(slopes)) < _STRAIGHT)
    if not len(straight) or (slope := slopes[straight[-1]]) < -_SLOW:
        return False
    if abs(slope) < _FLAT or slope > _SLOW:
        return True
    neck = sampled.log_density(mode.quasi_newton(sampled, points[0], held=direction != 0))
    bulk = sampled.log_density(mode.quasi_newton(sampled, centre))
    return bool(neck - np.log(abs(slope)) > bulk - _NEGLIGIBLE)
