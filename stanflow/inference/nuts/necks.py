"""Whether the neck of a funnel holds mass without end, as it does under the prior 1 / tau.

As a scale goes to 0 the likelihood tends to a constant, so only the scale's prior can make the
density fall. Where it does not, a centred sampler diverges on its way down. Conditional coordinates
sample the bulk smoothly and may never go there, so the neck is measured instead.
"""

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.derive.reparameterize.programs import Reparameterization
from stanflow.engines import Evaluator
from stanflow.inference import mode

_STEP = 3.0
_DISTANCES = np.arange(16, 44, _STEP)  # on the unconstrained scale, where a scale is its logarithm
_SHRINKS = 5.0  # the change in the log Jacobian by which a coordinate is known to be a scale
# These are slopes of the log density. Under a prior that is finite at 0, it falls at a slope of 1.
_FLAT, _STRAIGHT, _SLOW = 1e-4, 1e-3, 0.05
_NEGLIGIBLE = 10.0  # in the log of a mass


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
