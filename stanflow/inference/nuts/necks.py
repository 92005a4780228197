"""The neck of a funnel: chains that are caught in it, and whether its mass has an end.

As a scale goes to 0 the likelihood tends to a constant, so only the scale's prior can make the
density fall. Under 1 / tau it does not. Chains may sample the bulk smoothly and never go there, in
any coordinates, so the neck is measured instead.
"""

from contextlib import suppress

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.errors import StanflowError
from stanflow.inference import mode
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.problem import Problem

# These are on the unconstrained scale, where a scale is its logarithm. Precise data that lie far
# apart put the neck of a variance 50 or more below the bulk.
_DISTANCES = np.arange(16, 140, 3.0)
_MOST_ELEMENTS = 30  # of a scale, that are measured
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


@np.errstate(invalid="ignore")
def endless_scale(coordinates: AsWritten, values: Draws) -> str | None:
    """The scale in whose neck the posterior is improper, or so long that no chain can cover it.

    `values` are one typical draw of the user's parameters. The effects must be standardised in
    these `coordinates`, so that they shrink with their scale.
    """
    with suppress(StanflowError):
        for name in coordinates.scales:
            centre = coordinates.density.unconstrain(coordinates.nearby(values))[0]
            for index in coordinates.density.positions.get(name, [])[:_MOST_ELEMENTS]:
                axis = (np.arange(len(centre)) == index).astype(float)
                if any(_is_endless(coordinates, centre, way) for way in (-axis, axis)):
                    return name
    return None


def _is_endless(coordinates: AsWritten, centre: Array, way: Array) -> bool:
    """Judge the farthest stretch on which the log density is straight.

    Nearer than that the likelihood may still change. If the density falls beyond it, that is its
    end, unless rounding has spoiled the effects by then. The slopes are gradients, since
    differences of a log density that is very low would be lost to rounding too.
    """
    sampled, points = coordinates.density, centre + np.outer(_DISTANCES, way)
    slopes = sampled.log_densities_and_gradients(points)[1] @ way
    is_straight = np.abs(np.diff(slopes)) < _STRAIGHT
    straight = np.flatnonzero(is_straight[:-1] & is_straight[1:])
    if not len(straight) or (slope := slopes[last := straight[-1] + 1]) < -_SLOW:
        return False
    falls = last + np.flatnonzero(slopes[last:] < -_SLOW)
    if len(falls) and coordinates.resolves(points[falls[:1]]):
        return False
    if abs(slope) < _FLAT or slope > _SLOW:
        return True
    first = max(np.flatnonzero(~is_straight[:last]) + 1, default=0)
    neck = sampled.log_density(mode.quasi_newton(sampled, points[first], units=1.0 * (way == 0)))
    bulk = sampled.log_density(mode.quasi_newton(sampled, centre))
    return bool(neck - np.log(abs(slope)) > bulk - _NEGLIGIBLE)
