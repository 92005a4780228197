"""What an identity is tested on: a problem, or a sample of its rows, at a few draws."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.distributions import FAMILIES
from stanflow.derive.result import Outcome
from stanflow.derive.syntax.scope import shape
from stanflow.language.tree import Variable
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.replicates.simulate import Simulator

SAMPLED_ROWS = 100
EFFORTS = (1, 5, 25)
"""A statistical identity fails only if it does so on fresh draws at each of these sizes."""

_SIMULATED_VALUES = 100_000
_FEWEST_REPLICATES, _MOST_REPLICATES = 60, 1000

type Tested = dict[str, str]
"""The outcomes that an identity applied to, each with a clause that says what held."""


class FailedError(Exception):
    """An identity does not hold for an outcome."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome = outcome


def is_built_in(outcome: Outcome) -> bool:
    """Whether only Stan's built-in distributions, or their tail probabilities, describe it."""
    return outcome.censored or all(clause.family in FAMILIES for clause in outcome.clauses)


def has_built_in_families(outcome: Outcome) -> bool:
    """Whether its distributions are built in. It may have hand-written weights, as in a hurdle."""
    return bool(outcome.families) and {*outcome.families} <= FAMILIES.keys()


@dataclass(frozen=True, eq=False)
class Trial:
    """A problem and a few draws. Its arrays for an outcome have one flat axis of observations."""

    problem: Problem
    draws: Draws
    _replicates: dict[tuple[int, bool], Draws] = field(default_factory=dict)

    def layout(self, name: str) -> terms.Layout:
        return terms.layout(self.problem)[name]

    def values(self, name: str) -> Array:
        """An outcome's values, `(observations, elements of one observation)`."""
        layout = self.layout(name)
        is_integer = any(o.is_integer for o in self.problem.outcomes if o.name == name)
        values = layout.observed if is_integer else layout.observed.astype(float)
        return values.reshape(layout.sites.size, -1 if layout.sites.size else 1)

    def rows(self, name: str) -> Array:
        """The observations that have a term."""
        return np.flatnonzero(self.layout(name).modelled)

    def repeats(self, outcome: Outcome) -> bool:
        """Whether an element has two densities. Weighted terms may, as shares of one weight."""
        return not outcome.weighted and bool(self.layout(outcome.name).sites.max(initial=0) > 1)

    @property
    def outcomes(self) -> list[Outcome]:
        """The outcomes that have a term on these data."""
        return [outcome for outcome in self.problem.outcomes if len(self.rows(outcome.name))]

    @property
    def size(self) -> int:
        return max(1, sum(self.values(outcome.name).size for outcome in self.problem.outcomes))

    def changed(self, values: Draws) -> Problem:
        """The problem with other `values` for some data variables."""
        return terms.with_values(self.problem, values)

    def terms_of(self, problem: Problem) -> Draws:
        """The pointwise terms of this problem, or of a changed one."""
        each = terms.pointwise(self.problem, self.draws, on=problem)
        return {name: value.reshape(len(value), -1) for name, value in each.items()}

    @cached_property
    def terms(self) -> Draws:
        return self.terms_of(self.problem)

    @property
    def points(self) -> list[int]:
        """The indices of the draws at which `replicates` are simulated."""
        return sorted({0, count(self.draws) - 1})

    def replicates(self, point: int, effort: int, *, scaled: bool = False) -> Draws:
        """Many replicates at one draw. Those of the first effort are cached for reuse."""
        if effort == EFFORTS[0] and (point, scaled) in self._replicates:
            return self._replicates[point, scaled]
        wanted = effort * min(_SIMULATED_VALUES // self.size, _MOST_REPLICATES)
        points = np.full(max(wanted, _FEWEST_REPLICATES), point)
        output = self.simulate(points, effort, scaled=scaled)
        if effort == EFFORTS[0]:
            self._replicates[point, scaled] = output
        return output

    def simulate(self, points: Array, seed: int, *, scaled: bool = False) -> Draws:
        """One replicate at each of these draws, without those that failed."""
        simulator = self.problem.cache.get("simulator", lambda: Simulator(self.problem))
        draws, seed = take(self.draws, points), 1000 * seed + int(points[0])
        output = simulator.draw(draws, seed=seed, scaled=scaled)
        return {
            name: value.reshape(len(points), *self.values(name).shape)[~output.failed]
            for name, value in output.values.items()
        }

    def sample(self) -> "Trial | None":
        """The same trial on fewer rows, since stanli's time to load changed data grows with them.

        There is none if the table is short, or if a parameter has a value for each row. A program
        may also reject the shorter table, and then the whole one is used.
        """
        problem, data = self.problem, dict[str, Any]()
        if any(map(self.repeats, problem.outcomes)):
            return None
        sizes = {size for o in problem.outcomes for size in shape(o.declaration.type)[:1]}
        sizes -= {size for d in problem.program.parameters for size in shape(d.type)}
        for size in (size for size in sizes if isinstance(size, Variable)):
            if problem.data.get(size.name, 0) <= 1.5 * SAMPLED_ROWS:
                continue
            rows = self._sampled_rows(size)
            data[size.name] = len(rows)
            for declaration in problem.program.data:
                for axis in np.flatnonzero([each == size for each in shape(declaration.type)]):
                    whole = (problem.data | data)[declaration.name]
                    data[declaration.name] = np.take(whole, rows, int(axis))
        return Trial(problem.with_data(**data), self.draws) if data else None

    def _sampled_rows(self, size: Variable) -> Array:
        """The start of a series; otherwise random rows, and some that reach each branch."""
        problem = self.problem
        if any("likelihood" in outcome.feeds for outcome in problem.outcomes):
            return np.arange(SAMPLED_ROWS)
        length = problem.data[size.name]
        rows = {0, length - 1, *np.random.default_rng(0).choice(length, SAMPLED_ROWS, False)}
        columns = [problem.data[d.name] for d in problem.program.data if shape(d.type) == (size,)]
        for outcome in (o for o in problem.outcomes if shape(o.declaration.type) == (size,)):
            layout = self.layout(outcome.name)
            columns += [layout.sites, layout.censored, layout.mass]
        for column in (np.asarray(c) for c in columns if np.shape(c) == (length,)):
            firsts = np.unique(column, return_index=True)[1]
            rows.update(firsts if len(firsts) <= 10 else firsts[[0, -1]])
        return np.array(sorted(rows))
