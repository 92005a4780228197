"""Draws whole rows, such as detection histories, by enumerating every value that a row can take."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.expressions import evaluate
from stanflow.derive.result import Outcome
from stanflow.errors import DataError, EngineError
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.refusals import cannot

MOST_PATTERNS = 1024
_TOLERANCE = 1e-6


class Enumeration:
    """Draws the rows of one discrete outcome from their enumerated probabilities.

    Each possible row (a pattern) is put in every row of the data, so the program's pointwise
    log-likelihood gives its probability.
    """

    def __init__(self, problem: Problem, outcome: Outcome) -> None:
        self.problem, self.outcome = problem, outcome
        self.observed, declared = terms.observed(problem, outcome.name), outcome.declaration.type
        row = self.observed.shape[self.observed.ndim - outcome.unit_rank :]
        ends = [evaluate(end, problem.data) for end in (declared.lower, declared.upper) if end]
        if outcome.feeds or outcome.weighted or any(end is None or np.ndim(end) for end in ends):
            raise self._refuse("its rows are weighted, or depend on each other")
        values = range(ends[0], ends[1] + 1)
        if len(values) ** int(np.prod(row)) > MOST_PATTERNS:
            why = f"a row can take more than {MOST_PATTERNS:,} values, too many to list"
            raise self._refuse(why)
        self.patterns = np.reshape([*product(values, repeat=int(np.prod(row)))], (-1, *row))
        self.code = problem.require(problem.derivation.pointwise)

    def fill(self, values: Array, draws: Mapping[str, Array], seed: int | None) -> Array:
        """Draws in the shape of `values`, or means if there is no `seed`."""
        name, count = self.outcome.name, len(values)
        modelled = terms.layout(self.problem)[name].modelled
        fitted = self._log_lik(self.observed, draws, count)
        uniforms = np.random.default_rng(seed).uniform(size=fitted.shape)
        cdf, drawn = np.zeros_like(uniforms), np.zeros_like(values)
        for pattern in self.patterns:
            logs = self._log_lik(np.broadcast_to(pattern, self.observed.shape), draws, count)
            matching = (self.observed == pattern).reshape(*modelled.shape, -1).all(axis=-1)
            if not np.allclose(logs[:, matching], fitted[:, matching], equal_nan=True):
                raise self._refuse("a row's probability depends on the other rows")
            previous, cdf = cdf, cdf + np.exp(logs)
            share = np.exp(logs) if seed is None else (previous <= uniforms) & (uniforms < cdf)
            drawn += np.multiply.outer(share, pattern)
        totals = cdf[~np.isnan(fitted) & modelled]
        if not np.all(np.abs(totals - 1) < _TOLERANCE):
            worst = totals[np.argmax(np.nan_to_num(np.abs(totals - 1), nan=np.inf))]
            raise self._refuse(f"the probabilities of a row add up to {worst:.4g}, not to 1")
        drawn[np.isnan(fitted) | ~modelled] = np.nan
        return drawn

    def _log_lik(self, outcome: Array, draws: Mapping[str, Array], count: int) -> Array:
        problem, name = self.problem, self.outcome.name
        try:
            evaluator = problem.with_data(**{name: np.array(outcome)}).evaluator(self.code)
            generated = evaluator.generate(draws, draws=count)
        except (DataError, EngineError):
            why = "the program rejects some of the values that a row can take"
            raise self._refuse(why) from None
        return generated.values[f"{problem.derivation.prefix}{name}_log_lik"]

    def _refuse(self, why: str) -> Exception:
        remedy = "define `y_rep` in generated quantities"
        return cannot(self.problem, "simulate", self.outcome, why, remedy)
