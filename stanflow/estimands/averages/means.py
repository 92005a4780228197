"""One outcome's expected values at given rows, by formula or else by simulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.dialect import expected_values
from stanflow.engines import Generated
from stanflow.errors import DataError, NotDerivableError
from stanflow.problem import Problem
from stanflow.quantities.kinds import Kind, OutcomeLaw, laws
from stanflow.quantities.prediction import mediation
from stanflow.quantities.prediction.certificate import few_draws
from stanflow.quantities.prediction.new_rows import NewRows
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.expectation import Expectation
from stanflow.quantities.replicates.simulate import Simulator

_TAIL_DRAWS, _TAIL_ROWS = 2000, 5
_HEAVIEST_TAIL = 0.5  # the Pareto k beyond which an average has no standard error
_POLYNOMIAL_TAILS = {"cauchy", "student_t"}

type RowMeans = Callable[[Draws], Array]
"""From draws to values `(draws, rows, parts)`."""


@dataclass(frozen=True)
class Means:
    """How to compute the means of the outcome `law` in a `fitted` problem.

    The parts of a row are the probabilities of its labels, the elements of its vector, or its
    successes and their proportion. With a `seed`, one simulated value stands for each mean.
    """

    fitted: Problem
    law: OutcomeLaw
    seed: int | None = None

    @classmethod
    def choose(cls, fitted: Problem, law: OutcomeLaw, new: NewRows, seed: int) -> "Means":
        """The formula if there is one at the rows `new`, or else simulation if that converges."""
        if law.circle:
            remedy = f"use {expected_values()} for the mean direction of each row"
            raise cannot(fitted, "average", law.outcome, "it is an angle", remedy)
        try:
            if not all(each.is_categorical for each in laws(fitted).values()):
                fitted.require(fitted.derivation.expected)
            cls(fitted, law).at(new)(few_draws(new.draws))
        except NotDerivableError:
            simulated = cls(fitted, law, seed)
            if law.is_categorical or not simulated._has_light_tails(new):
                raise
            return simulated
        return cls(fitted, law)

    def at(self, new: NewRows) -> RowMeans:
        """The means at these rows, ready for any draws."""
        name, generate = self.law.outcome.name, self._generator(new)
        trials = self._trials(new) if self.law.kind == Kind.SUCCESSES else None

        def means(draws: Draws) -> Array:
            generated = generate(draws)
            values = generated.values[name]
            if generated.failed.any() or np.isnan(values.sum()):
                why = generated.error or f"'{name}' has no mean there"
                raise DataError(
                    f"at some draws, the model cannot be evaluated at these rows: {why}"
                )
            values = values.reshape(*values.shape[:2], -1)
            return values if trials is None else np.concatenate([values, values / trials], axis=-1)

        return means

    def _generator(self, new: NewRows) -> Callable[[Draws], Generated]:
        fitted, seeds = self.fitted, np.random.default_rng(self.seed)
        if new.chain:
            through = mediation.expected if self.seed is None else mediation.drawn
            seeds = np.random.default_rng(self.seed or 0)
            return lambda draws: through(fitted, replace(new, draws=draws), _next(seeds))
        if self.seed is None:
            return Expectation(new.problem, laws(fitted)).at
        simulator = Simulator(new.problem, fitted=laws(fitted))
        return lambda draws: simulator.draw(draws, seed=_next(seeds))

    def _trials(self, new: NewRows) -> Array:
        """Each row's number of trials, with NaN for none. Stan leaves them out if all are one."""
        name = self.law.outcome.name
        trials, shape = laws(new.problem)[name].trials, np.shape(new.problem.data[name])
        trials = np.broadcast_to(1.0 if trials is None else trials, shape).reshape(shape[0], -1)
        return np.where(trials > 0, trials, np.nan)

    def _has_light_tails(self, new: NewRows) -> bool:
        """Whether averages of simulated values settle down.

        The exponential of a Student-t has no mean, although no sample may show it.
        """
        from arviz_stats.base import array_stats

        outcome = self.law.outcome
        if outcome.transform and _POLYNOMIAL_TAILS.intersection(outcome.families):
            return False
        draws = take(few_draws(new.draws), np.zeros(_TAIL_DRAWS, int))
        values = self.at(new)(draws)[:, :_TAIL_ROWS].reshape(_TAIL_DRAWS, -1)
        long_tailed = (each for each in values.T if len(np.unique(each)) > _TAIL_DRAWS / 20)
        return all(array_stats.pareto_khat(each[None]) < _HEAVIEST_TAIL for each in long_tailed)


def _next(seeds: np.random.Generator) -> int:
    return int(seeds.integers(1, 2**30))
