"""Independent proposals for rejection and importance sampling: fitted ones, or the user's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.errors import StanflowError
from stanflow.inference.mode import LARGEST
from stanflow.inference.target import ConstrainedScale, Target, finite
from stanflow.problem import Problem

type Proposer = Callable[[int], tuple[Array, Array]]


def proposer(
    target: Target, proposal: Any
) -> tuple[Proposer, Target | ConstrainedScale, float | None]:
    """A proposal function, the scale of its points, and the posterior mass that it never reaches.

    The function maps a count to that many points and log(posterior / proposal) at each. `proposal`
    maps each parameter, or element, to a SciPy distribution on the constrained scale; None asks for
    a fitted proposal. The unreached mass is None where it was not measured.
    """
    if proposal is None:
        return target.propose, target, None
    scale = ConstrainedScale(target, "leave out `proposal`")
    distributions = scale.per_coordinate("proposal", proposal)
    for name, distribution in zip(scale.names, distributions, strict=True):
        if not (hasattr(distribution, "rvs") and hasattr(distribution, "logpdf")):
            raise StanflowError(
                f"proposal needs a continuous SciPy distribution for {name}, such as "
                f"stats.norm(0, 1), not {distribution!r}"
            )

    def log_proposal(points: Array) -> Array:
        return np.asarray(sum(d.logpdf(x) for d, x in zip(distributions, points.T, strict=True)))

    uncovered = None
    if target.size <= LARGEST and not target.is_funnel:
        reference_points, weights = scale.reference
        uncovered = float(weights @ np.isneginf(log_proposal(reference_points)))

    def propose(count: int) -> tuple[Array, Array]:
        columns = [d.rvs(size=count, random_state=target.rng) for d in distributions]
        points = np.column_stack(columns)
        return points, finite(scale.evaluator.log_densities(points) - log_proposal(points))

    return propose, scale, uncovered


def dropped_constant(problem: Problem, values: Draws) -> float:
    """Log prior plus log likelihood, with their constants, less the program's log density."""
    from stanflow.quantities import terms

    evaluator = problem.evaluator()
    points = evaluator.unconstrain(values)
    totals = terms.totals(problem, values)
    full = totals.prior.sum(axis=1) + totals.likelihood + terms.log_jacobian(problem, points)
    return float(np.nanmedian(full - evaluator.log_densities(points)))
