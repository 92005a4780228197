"""A centred hierarchy's posterior in conditional coordinates, where a normal proposal fits it."""

from collections.abc import Callable

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.errors import StanflowError
from stanflow.inference.nuts.coordinates import conditional
from stanflow.problem import Problem

_TESTED = 200  # draws
_TOLERANCE = 1e-4


def without_funnels(
    problem: Problem, values: Draws, points: Array
) -> tuple[Callable[[Array], Array], Array] | None:
    """A log density with the same integral as the program's, and the draws in its coordinates.

    `points` are the unconstrained `values`. The result is None if no effect is centred, or
    unless the new draws map back to these, with the same density but for the Jacobian.
    """
    if problem.first_sampled() == problem.source.text:
        return None
    users, rows = problem.evaluator(), slice(None, None, len(points) // _TESTED + 1)
    densities = users.log_densities(points[rows])
    median = np.argsort(densities)[len(densities) // 2, None]
    if (coordinates := conditional(problem, take(take(values, rows), median))) is None:
        return None
    try:
        sampled, moved = coordinates.problem.evaluator(), coordinates.points(values)
        back = sampled.constrain(moved[rows], transformed=True)
        gaps = densities + back[coordinates.form.log_jacobian] - sampled.log_densities(moved[rows])
        missed = np.abs(users.unconstrain(back) - points[rows]) / points.std(axis=0)
    except StanflowError:
        return None
    if not (np.isfinite(moved).all() and missed.max() < _TOLERANCE and np.ptp(gaps) < _TOLERANCE):
        return None
    return lambda at: sampled.log_densities(at) + np.median(gaps), moved
