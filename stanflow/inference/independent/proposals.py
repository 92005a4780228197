"""Independent proposals for rejection and importance sampling: fitted ones, or the user's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.errors import StanflowError
from stanflow.inference.mode import LARGEST
from stanflow.inference.target import OwnScale, Target, finite
from stanflow.problem import Problem

type Proposer = Callable[[int], tuple[Array, Array]]


def proposer(target: Target, proposal: Any) -> tuple[Proposer, Target | OwnScale]:
    """A function from a count to points and their log(posterior / proposal), and their scale.

    `proposal` maps each parameter, or element, to a SciPy distribution on its own scale. The
    share of the posterior that it can never propose goes into the target's notes.
    """
    if proposal is None:
        return target.propose, target
    own = OwnScale(target, "leave out `proposal`")
    distributions = own.each("proposal", proposal)
    for name, distribution in zip(own.names, distributions, strict=True):
        if not (hasattr(distribution, "rvs") and hasattr(distribution, "logpdf")):
            raise StanflowError(
                f"proposal needs a continuous SciPy distribution for {name}, such as "
                f"stats.norm(0, 1), not {distribution!r}"
            )

    def log_proposal(points: Array) -> Array:
        return np.asarray(sum(d.logpdf(x) for d, x in zip(distributions, points.T, strict=True)))

    if target.size <= LARGEST and not target.funnel:
        weights = target.reference.weights
        seen = own.points(target.values(target.reference.proposed[weights > 0]))
        target.notes["uncovered"] = float(weights[weights > 0] @ np.isneginf(log_proposal(seen)))

    def propose(count: int) -> tuple[Array, Array]:
        columns = [d.rvs(size=count, random_state=target.rng) for d in distributions]
        points = np.column_stack(columns)
        return points, finite(own.evaluator.log_densities(points) - log_proposal(points))

    return propose, own


def dropped_constant(problem: Problem, values: Draws) -> float:
    """Log prior plus log likelihood, with their constants, less the program's log density."""
    from stanflow.quantities import terms

    evaluator = problem.evaluator()
    points = evaluator.unconstrain(values)
    totals = terms.totals(problem, values)
    full = totals.prior.sum(axis=1) + totals.likelihood + terms.log_jacobian(problem, points)
    return float(np.nanmedian(full - evaluator.log_densities(points)))
