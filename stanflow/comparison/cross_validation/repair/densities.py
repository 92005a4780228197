"""The densities that a repair evaluates, as functions of unconstrained points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stanflow import engines
from stanflow.arrays import Array
from stanflow.comparison.cross_validation.observations import Observations
from stanflow.derive.emit.densities.log_densities import prior_only
from stanflow.derive.syntax.scope import unshifted
from stanflow.language import to_stan


@dataclass(frozen=True)
class Densities:
    """The `posterior` and the `prior` both include the Jacobian of the parameters' constraints."""

    observed: Observations

    @cached_property
    def posterior(self) -> engines.Evaluator:
        """The user's density, without offsets and multipliers, as the derived programs are."""
        problem, program = self.observed.problem, self.observed.problem.program
        plain = replace(program, parameters=unshifted(program.parameters), generated_quantities=())
        return problem.evaluator(to_stan(plain))

    @cached_property
    def prior(self) -> engines.Evaluator:
        """The density without its likelihood. Only an effect's own prior has to be proper."""
        problem = self.observed.problem
        return problem.evaluator(prior_only(problem.observations()))

    def log_lik(self, points: Array, rows: Array | slice = slice(None)) -> Array:
        """The terms `(point, observation)` of `rows`. They are NaN where Stan rejects the point."""
        batches = self.observed.log_lik_by_draw(self.posterior.constrain(points))
        return np.concatenate([batch[:, rows] for batch in batches])
