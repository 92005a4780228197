"""Draws of whole rows, such as detection histories, by listing every value that a row can take."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.expressions import evaluate
from stanflow.derive.result import Refusal
from stanflow.errors import DataError, EngineError
from stanflow.problem import Problem
from stanflow.quantities import terms

MOST_PATTERNS = 1024
_TOLERANCE = 1e-6


class Listing:
    """Each pattern is put in every row of the data, so the program itself gives its probability."""

    def __init__(self, problem: Problem, name: str) -> None:
        self.problem, self.outcome = problem, next(o for o in problem.outcomes if o.name == name)
        self.observed, declared = terms.observed(problem, name), self.outcome.declaration.type
        row = self.observed.shape[self.observed.ndim - self.outcome.unit_rank :]
        ends = [evaluate(end, problem.data) for end in (declared.lower, declared.upper) if end]
        if (
            self.outcome.feeds
            or self.outcome.weighted
            or any(e is None or np.ndim(e) for e in ends)
        ):
            raise self._refuse("its rows are weighted, or depend on each other")
        values = range(ends[0], ends[1] + 1)
        if len(values) ** int(np.prod(row)) > MOST_PATTERNS:
            raise self._refuse(
                f"a row can take more than {MOST_PATTERNS:,} values, too many to list"
            )
        self.patterns = np.reshape([*product(values, repeat=int(np.prod(row)))], (-1, *row))
        self.code = problem.require(problem.derivation.pointwise)

    def fill(self, values: Array, draws: Mapping[str, Array], seed: int | None) -> Array:
        """Draws in the shape of `values`, or means if there is no `seed`."""
        name, count = self.outcome.name, len(values)
        modelled = terms.layout(self.problem)[name].modelled
        fitted = self._log_lik(self.observed, draws, count)
        goal = np.random.default_rng(seed).uniform(size=fitted.shape)
        below, drawn = np.zeros_like(goal), np.zeros_like(values)
        for pattern in self.patterns:
            logs = self._log_lik(np.broadcast_to(pattern, self.observed.shape), draws, count)
            own = (self.observed == pattern).reshape(*modelled.shape, -1).all(axis=-1)
            if not np.allclose(logs[:, own], fitted[:, own], equal_nan=True):
                raise self._refuse("a row's probability depends on the other rows")
            before, below = below, below + np.exp(logs)
            share = np.exp(logs) if seed is None else (before <= goal) & (goal < below)
            drawn += np.multiply.outer(share, pattern)
        totals = below[~np.isnan(fitted) & modelled]
        if not np.all(np.abs(totals - 1) < _TOLERANCE):
            worst = totals[np.argmax(np.nan_to_num(np.abs(totals - 1), nan=np.inf))]
            raise self._refuse(f"the probabilities of a row add up to {worst:.4g}, not to 1")
        drawn[np.isnan(fitted) | ~modelled] = np.nan
        return drawn

    def _log_lik(self, supposed: Array, draws: Mapping[str, Array], count: int) -> Array:
        problem, name = self.problem, self.outcome.name
        try:
            made = (
                problem.with_data(**{name: np.array(supposed)})
                .evaluator(self.code)
                .generate(draws, draws=count)
            )
        except (DataError, EngineError):
            raise self._refuse(
                "the program rejects some of the values that a row can take"
            ) from None
        return made.values[f"{problem.derivation.prefix}{name}_log_lik"]

    def _refuse(self, why: str) -> Exception:
        reason = f"cannot simulate '{self.outcome.name}': {why}"
        return self.problem.error(
            Refusal(self.outcome.span, reason, "define `y_rep` in generated quantities")
        )
