"""What is expected of each outcome, given the parameters: a mean, a direction or probabilities."""

from collections.abc import Mapping

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.result import Refusal
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import Law, laws
from stanflow.quantities.replicates.simulate import Simulated, Simulator

_MASS_TOLERANCE = 1e-6
_REMEDY = "predict new observations instead, and count each label"


class Expectation:
    """A categorical outcome has the probability of each label, along a last axis.

    An angle has its mean direction, and any other outcome its mean. `fitted` are the laws of the
    problem that was fitted, if `problem` holds other rows, each of which stands alone.
    """

    def __init__(self, problem: Problem, fitted: Mapping[str, Law] | None = None) -> None:
        self.problem, self.laws = problem, fitted or laws(problem)
        self.row_wise = fitted is not None
        self.categorical = {n: law for n, law in self.laws.items() if law.is_categorical}
        only = self.laws and len(self.categorical) == len(self.laws)
        self.means = None if only else Simulator(problem, means=True, fitted=self.laws)
        self.supposed = {name: self._suppose(law) for name, law in self.categorical.items()}

    def at(self, draws: Mapping[str, Array]) -> Simulated:
        made = self._with_undefined(self.means.draw(draws, seed=1)) if self.means else None
        chances = {name: self._chances(name, draws) for name in self.categorical}
        if made:
            return Simulated(made.values | chances, made.failed, made.error)
        lost = [np.isnan(p).reshape(len(p), -1).all(axis=1) for p in chances.values()]
        failed = np.any(lost, axis=0)
        return Simulated(chances, failed, "Stan rejects the draw" if failed.any() else "")

    def _with_undefined(self, made: Simulated) -> Simulated:
        """A draw at which a modelled value has no finite mean counts as failed."""
        failed, error = made.failed, made.error
        for name in made.values.keys() - self.categorical.keys():
            means, modelled = made.values[name], terms.layout(self.problem)[name].modelled
            modelled = modelled.reshape(modelled.shape + (1,) * (means.ndim - 1 - modelled.ndim))
            total = means.sum(axis=tuple(range(1, means.ndim)), where=modelled)
            undefined = ~np.isfinite(total) & ~failed
            if undefined.any():
                failed, error = failed | undefined, error or f"'{name}' has no finite mean"
        return Simulated(made.values, failed, error)

    def _suppose(self, law: Law) -> list[Problem]:
        """The problem with every observation in one category, for each category."""
        problem, outcome = self.problem, law.outcome
        if outcome.name not in problem.data or (outcome.feeds and not self.row_wise):
            raise self._refuse(law, "it is computed, or its values enter other terms")
        y, modelled = problem.data[outcome.name], terms.layout(problem)[outcome.name].modelled
        codes = (np.where(modelled, code, y) for code in law.codes)
        return [problem.with_data(**{outcome.name: c if c.ndim else int(c)}) for c in codes]

    def _chances(self, name: str, draws: Mapping[str, Array]) -> Array:
        layout = terms.layout(self.problem)[name]
        weight = np.where(layout.modelled & (layout.weight != 0), layout.weight, np.nan)
        logs = [terms.pointwise(supposed, draws)[name] for supposed in self.supposed[name]]
        chances = np.exp(np.stack(logs, axis=-1) / weight[..., None])
        if np.any(np.abs(chances.sum(axis=-1) - 1) > _MASS_TOLERANCE) or (
            np.isnan(layout.weight).any()
        ):
            raise self._refuse(self.laws[name], "its terms do not add up to 1 over its categories")
        return np.asarray(chances)

    def _refuse(self, law: Law, why: str) -> Exception:
        reason = f"cannot give the probability of each label of '{law.outcome.name}': {why}"
        return self.problem.error(Refusal(law.outcome.span, reason, _REMEDY))


def expected(problem: Problem, draws: Mapping[str, Array]) -> dict[str, Array]:
    return Expectation(problem).at(draws).values
