"""Independent proposals for rejection and importance sampling: fitted ones, or the user's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stanflow.errors import StanflowError
from stanflow.inference.draws import Array, Draws
from stanflow.inference.methods.target import OwnScale, Target, finite
from stanflow.problem import Problem

type Proposer = Callable[[int], tuple[Array, Array]]


def proposer(target: Target, proposal: Any) -> tuple[Proposer, Target | OwnScale]:
    """A function from a count to points and their log(posterior / proposal), and their scale.

    `proposal` maps each parameter, or element, to a SciPy distribution on its own scale.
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

    def propose(count: int) -> tuple[Array, Array]:
        columns = [d.rvs(size=count, random_state=target.rng) for d in distributions]
        log_proposal = sum(d.logpdf(x) for d, x in zip(distributions, columns, strict=True))
        points = np.column_stack(columns)
        return points, finite(own.evaluator.log_densities(points) - log_proposal)

    return propose, own


def dropped_constant(problem: Problem, values: Draws) -> float:
    """Log prior plus log likelihood, with their constants, less the program's log density."""
    from stanflow.inference import terms

    evaluator = problem.evaluator()
    points = evaluator.unconstrain(values)
    totals = terms.totals(problem, values)
    full = totals.prior.sum(axis=1) + totals.likelihood + terms.log_jacobian(problem, points)
    return float(np.nanmedian(full - evaluator.log_densities(points)))
