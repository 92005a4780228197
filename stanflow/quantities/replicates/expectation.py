"""Each outcome's expected value given the parameters: a mean, a direction or probabilities."""

from collections.abc import Mapping

import numpy as np

from stanflow.arrays import Array
from stanflow.engines import Generated
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import OutcomeLaw, laws
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.simulate import Simulator

_MASS_TOLERANCE = 1e-6


class Expectation:
    """Computes the expected values of a problem's outcomes at draws of the parameters.

    A categorical outcome has the probability of each label along a last axis, an angle has its mean
    direction, and any other outcome has its mean. If `problem` holds new rows, `fitted` are the
    outcomes' kinds in the fit, and the rows are taken to be independent of each other.
    """

    def __init__(self, problem: Problem, fitted: Mapping[str, OutcomeLaw] | None = None) -> None:
        self.problem, self.laws = problem, fitted or laws(problem)
        self.row_wise = fitted is not None
        self.categorical = {n: law for n, law in self.laws.items() if law.is_categorical}
        has_means = not self.laws or len(self.categorical) < len(self.laws)
        self.simulator = Simulator(problem, means=True, fitted=self.laws) if has_means else None
        self.by_category = {name: self._recoded(law) for name, law in self.categorical.items()}

    def at(self, draws: Mapping[str, Array]) -> Generated:
        means = self._with_undefined(self.simulator.draw(draws, seed=1)) if self.simulator else None
        by_label = {name: self._probabilities(name, draws) for name in self.categorical}
        if means:
            return Generated(means.values | by_label, means.failed, means.error)
        lost = [np.isnan(p).reshape(len(p), -1).all(axis=1) for p in by_label.values()]
        failed = np.any(lost, axis=0)
        return Generated(by_label, failed, "Stan rejects the draw" if failed.any() else "")

    def _with_undefined(self, means: Generated) -> Generated:
        """A draw at which a modelled value has no finite mean counts as failed."""
        failed, error = means.failed, means.error
        for name in means.values.keys() - self.categorical.keys():
            values, modelled = means.values[name], terms.layout(self.problem)[name].modelled
            modelled = modelled.reshape(modelled.shape + (1,) * (values.ndim - 1 - modelled.ndim))
            total = values.sum(axis=tuple(range(1, values.ndim)), where=modelled)
            undefined = ~np.isfinite(total) & ~failed
            if undefined.any():
                failed, error = failed | undefined, error or f"'{name}' has no finite mean"
        return Generated(means.values, failed, error)

    def _recoded(self, law: OutcomeLaw) -> list[Problem]:
        """For each category, the problem in which every observation is in that category."""
        problem, outcome = self.problem, law.outcome
        if outcome.name not in problem.data or (outcome.feeds and not self.row_wise):
            raise self._refuse(law, "it is computed, or its values enter other terms")
        y, modelled = problem.data[outcome.name], terms.layout(problem)[outcome.name].modelled
        codes = (np.where(modelled, code, y) for code in law.codes)
        return [terms.with_values(problem, {outcome.name: values}) for values in codes]

    def _probabilities(self, name: str, draws: Mapping[str, Array]) -> Array:
        layout = terms.layout(self.problem)[name]
        weight = np.where(layout.counted, layout.weight, np.nan)
        logs = [terms.pointwise(problem, draws)[name] for problem in self.by_category[name]]
        probabilities = np.exp(np.stack(logs, axis=-1) / weight[..., None])
        errors = np.abs(probabilities.sum(axis=-1) - 1)
        if np.any(errors > _MASS_TOLERANCE) or np.isnan(layout.weight).any():
            raise self._refuse(self.laws[name], "its terms do not add up to 1 over its categories")
        return np.asarray(probabilities)

    def _refuse(self, law: OutcomeLaw, why: str) -> Exception:
        remedy = "predict new observations instead, and count each label"
        action = "give the probability of each label of"
        return cannot(self.problem, action, law.outcome, why, remedy)


def expected(problem: Problem, draws: Mapping[str, Array]) -> dict[str, Array]:
    """The expected value of each outcome at each draw."""
    return Expectation(problem).at(draws).values
