"""Notes on what an average holds fixed, and on what its outcome means."""

from collections.abc import Collection, Iterator

from stanflow.dialect import setting
from stanflow.estimands.outcome import Response
from stanflow.estimands.rows.columns import Predictors
from stanflow.estimands.rows.population import Population
from stanflow.quantities import terms
from stanflow.quantities.prediction.gathered import is_summarised_by_group
from stanflow.wording import listed


def on_columns(
    predictors: Predictors, asked: Collection[str], fixed: Collection[str]
) -> Iterator[str]:
    """`fixed` are the columns that were `asked` for, and those that go with their groups."""
    if traits := [name for name in fixed if name not in asked]:
        yield f"Rows that are moved to a group also get its own {listed(traits)}."
    for name in (name for name in asked if not predictors[name].is_index):
        by_row = set(predictors[name].variables) & set(predictors.template.row_wise)
        if is_summarised_by_group(predictors.problem, by_row):
            yield f"What the program computes for each group from its {name} stays as fitted."


def on_outcome(
    response: Response, predictors: Predictors, rows: Population, *, is_weighted: bool
) -> Iterator[str]:
    """`is_weighted` says that the user has chosen the rows or their weights."""
    outcome, title = response.law.outcome, response.title
    if held := [name for name in rows.cells if predictors[name].mediator and name != title]:
        yield (
            f"The outcome {listed(held)} is held at its given values. To let it change too, leave "
            f"it out of a table given as {setting('over')}."
        )
    if outcome.weighted and not is_weighted:
        yield (
            "The rows count equally here, although the model weights them: "
            f"see {setting('weights')}."
        )
    if outcome.censored:
        yield f"This describes {title} as it would be without censoring."
    elif terms.layout(response.problem)[outcome.name].censored.any():
        yield f"This describes {title} as it is recorded, with censored values at their limit."
