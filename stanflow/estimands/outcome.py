"""The outcome that a question is about: its name in the table, its parts, and its fitted values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanflow.arrays import Array
from stanflow.dialect import setting
from stanflow.errors import DataError
from stanflow.estimands.rows.columns import as_written
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import Kind, OutcomeLaw, laws
from stanflow.wording import quoted, suggestion


@dataclass(frozen=True)
class Response:
    problem: Problem
    law: OutcomeLaw

    @classmethod
    def named(cls, problem: Problem, outcome: str | None) -> "Response":
        """The outcome with this name in the table or the program. None means the only one."""
        problem.require(problem.derivation.replicates)
        every = [cls(problem, law) for law in laws(problem).values()]
        by_name = {r.law.outcome.name: r for r in every} | {r.title: r for r in every}
        titles = [each.title for each in every]
        if outcome is None and len(every) > 1:
            raise DataError(
                f"the program has the outcomes {quoted(titles)}. Name one as {setting('outcome')}."
            )
        if outcome is not None and outcome not in by_name:
            raise DataError(
                f"{outcome!r} is not an outcome.{suggestion(outcome, by_name)} The program has "
                f"{quoted(titles)}."
            )
        return every[0] if outcome is None else by_name[outcome]

    @property
    def name(self) -> str:
        return self.law.outcome.name

    @property
    def title(self) -> str:
        return self.problem.binding.columns.get(self.name, self.name)

    @property
    def noun(self) -> str:
        """What its expected value is called."""
        is_chance = self.law.is_categorical or self.law.kind == Kind.BINARY
        return f"chance of {self.title}" if is_chance else f"expected {self.title}"

    @property
    def parts(self) -> pd.Index | None:
        """The labels of a categorical outcome, or of the elements in one row of a vector."""
        if self.law.is_categorical:
            return pd.Index(as_written(np.array(self.law.labels)), name=self.title)
        binding, shape = self.problem.binding, terms.observed(self.problem, self.name).shape[1:]
        axes = binding.axes(self.law.outcome.declaration)[1:]
        labels = [binding.coordinates(axis, n) for axis, n in zip(axes, shape, strict=True)]
        if len(labels) > 1:
            return pd.MultiIndex.from_product(labels, names=axes)
        return pd.Index(labels[0], name=axes[0]) if labels else None

    def observed(self) -> Array | None:
        """The fitted values `(rows, parts)`, NaN where a row has none, unless they are censored."""
        if self.law.outcome.censored:
            return None
        layout = terms.layout(self.problem)[self.name]
        values = layout.observed.reshape(len(layout.observed), -1)
        values = values == np.array(self.law.codes) if self.law.is_categorical else values
        return np.where(layout.counted.reshape(len(values), -1), values, np.nan)
