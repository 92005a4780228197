"""Applies a fitted problem to held-out rows, with their observed outcomes."""

from dataclasses import dataclass
from typing import Any

from stanflow.arrays import Draws
from stanflow.binding.table.reading import read_table
from stanflow.comparison.cross_validation.observations import LaterObservations
from stanflow.errors import DataError, NotDerivableError
from stanflow.findings import Finding, Verdict
from stanflow.problem import Problem
from stanflow.quantities.forecast.coming_rows import is_series
from stanflow.quantities.forecast.extension import extend
from stanflow.quantities.prediction.new_rows import at_new_rows
from stanflow.quantities.prediction.template import template_for


@dataclass(frozen=True)
class HeldOut(LaterObservations):
    """The observations of held-out rows, and `draws` with any effects or states that they add.

    If they continue a series, `problem` has the fitted rows before them.
    """

    fitted: Problem
    draws: Draws

    def __post_init__(self) -> None:
        """Held-out rows have shaped no parameter's bounds, so nothing is refused."""

    def caveats(self) -> list[Finding]:
        """What the scores are of."""
        notes = self.notes(self.fitted.outcomes, self.meaning)
        if self.earlier_rows:
            lagged = any("likelihood" in outcome.feeds for outcome in self.problem.outcomes)
            message = (
                f"The held-out rows are taken to follow the {self.earlier_rows:,} fitted ones. "
                + "Lags are at their observed values, so these scores are one step ahead. " * lagged
                + "No parameter or latent state learns from the held-out rows."
            )
            notes.append(Finding("score", Verdict.NOTE, message))
        shapes = self.fitted.evaluator().parameters
        if grown := [name for name, shape in shapes.items() if self.draws[name].shape[1:] != shape]:
            message = (
                f"New elements of `{grown[0]}` were drawn from their prior. Rows that share them "
                "succeed or fail together, so the standard error may be too small."
            )
            notes.append(Finding("score", Verdict.NOTE, message))
        return notes


def held_out(
    fitted: Problem, draws: Draws, test: Any, *, new_levels: bool, seed: int, **reading: Any
) -> HeldOut:
    """The rows of `test` on their own, or after the fitted ones if they depend on those."""
    table = read_table(test, reading)  # type: ignore[arg-type]
    try:
        new = at_new_rows(fitted, draws, test, new_levels=new_levels, seed=seed, **reading)
    except (DataError, NotDerivableError):
        if not is_series(fitted):
            raise
    else:
        template = template_for(fitted)
        given = template.bind(table, template.unused, new_levels).data
        problem = new.problem.with_data(**{n: given[n] for n in template.row_wise if n in given})
        return HeldOut(problem, fitted, new.draws)
    series = extend(fitted, draws, table, new_levels=new_levels, seed=seed)
    problem = series.with_outcomes_of(table)
    return HeldOut(problem, fitted, series.draws, earlier_rows=series.fitted_rows)
