"""A centred hierarchy's posterior in conditional coordinates, where a normal proposal fits it."""

from collections.abc import Callable

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.errors import StanflowError
from stanflow.inference.nuts.coordinates import AsWritten, Conditional, conditional
from stanflow.problem import Problem

_TESTED = 200  # draws
_TOLERANCE = 1e-4


def coordinates_for(problem: Problem, values: Draws, points: Array) -> AsWritten:
    """Conditional coordinates at the draw of median density, if an effect is centred."""
    if problem.first_sampled() == problem.source.text:
        return AsWritten(problem)
    rows = _tested(points)
    densities = problem.evaluator().log_densities(points[rows])
    median = np.argsort(densities)[len(densities) // 2, None]
    return conditional(problem, take(take(values, rows), median)) or AsWritten(problem)


def without_funnels(
    coordinates: AsWritten, values: Draws, points: Array
) -> tuple[Callable[[Array], Array], Array] | None:
    """A log density with the same integral as the program's, and the draws in its coordinates.

    `points` are the unconstrained `values`. The result is None for the user's coordinates, or
    unless the new draws map back to these, with the same density but for the Jacobian.
    """
    if not isinstance(coordinates, Conditional):
        return None
    users, rows = coordinates.users.evaluator(), _tested(points)
    densities = users.log_densities(points[rows])
    try:
        sampled, moved = coordinates.density, coordinates.points(values)
        back = sampled.constrain(moved[rows], transformed=True)
        gaps = densities + back[coordinates.form.log_jacobian] - sampled.log_densities(moved[rows])
        missed = np.abs(users.unconstrain(back) - points[rows]) / points.std(axis=0)
    except StanflowError:
        return None
    if not (np.isfinite(moved).all() and missed.max() < _TOLERANCE and np.ptp(gaps) < _TOLERANCE):
        return None
    return lambda at: sampled.log_densities(at) + np.median(gaps), moved


def _tested(points: Array) -> slice:
    return slice(None, None, len(points) // _TESTED + 1)
