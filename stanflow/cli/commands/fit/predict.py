"""`stanflow predict`: predictions from a saved fit."""

from __future__ import annotations

from typing import Annotated

from typer import Argument

from stanflow.cli import options
from stanflow.cli.commands.fit.predictions import briefly, tabulate
from stanflow.cli.output.folder import PREDICTIONS
from stanflow.cli.output.saved import Saved
from stanflow.cli.request import read_assignments, split_inputs
from stanflow.cli.text import show, to_csv
from stanflow.errors import StanflowError


@options.takes(reading=options.READING)
def predict(
    fit: options.SavedFit,
    inputs: Annotated[
        list[str],
        Argument(metavar="TABLE | COLUMN=VALUE...", help="The new rows, with no outcome column."),
    ],
    *,
    output: options.TableOutput = None,
    new_levels: options.NewLevels = False,
    ci_prob: options.CiProb = 0.95,
    seed: options.Seed = None,
    reading: options.Given,
) -> None:
    """Predict new observations and their expected values from a saved fit.

    For example: stanflow predict out temp_feel=75
    """
    from stanflow.samplers.settings import check_value

    check_value("ci_prob", ci_prob)
    table, assignments = split_inputs(inputs)
    if table and assignments:
        raise StanflowError("give the new rows as a table or as column=value, not both.")
    rows = table or {
        column: value.split(",") if isinstance(value, str) else value
        for column, value in read_assignments(assignments).items()
    }
    keywords: options.Given = {"new_levels": new_levels, **options.seeded(seed), **reading}
    saved = Saved(fit, output)
    with saved.finishing(), saved.outputs(PREDICTIONS) as write:
        predictions = tabulate(saved.fit, rows, keywords, ci_prob)
        write(PREDICTIONS, to_csv(predictions))
        show(f"New observations and their expected values, with {100 * ci_prob:g}% intervals:\n")
        show(briefly(predictions))
