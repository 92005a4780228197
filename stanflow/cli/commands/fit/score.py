"""`stanflow score`: how well a saved fit predicts rows that it has not seen."""

import warnings
from typing import Annotated

from typer import Argument

from stanflow.cli import options
from stanflow.cli.output.saved import Saved
from stanflow.cli.text import exit_with, show, to_csv
from stanflow.errors import StanflowError
from stanflow.findings import Verdict, worst

_TABLE, _POINTWISE = "score.csv", "score_pointwise.csv"


@options.takes(reading=options.READING)
def score(
    fit: options.SavedFit,
    test: Annotated[str, Argument(metavar="TABLE", help="Held-out rows, with their outcomes.")],
    *,
    output: options.TableOutput = None,
    new_levels: options.NewLevels = False,
    seed: options.Seed = None,
    reading: options.Given,
) -> None:
    """Score a saved fit's predictions of rows that it has not seen.

    For example: stanflow score out test.csv
    """
    if output and output.suffix.lower() in options.FIGURE_SUFFIXES:
        raise StanflowError("a score has no figure. Name a folder or a .csv file with -o.")
    saved = Saved(fit, output)
    with saved.outputs(_TABLE, _POINTWISE) as write:
        with warnings.catch_warnings(action="ignore"):  # the findings are printed
            result = saved.fit.score(test, new_levels=new_levels, **options.seeded(seed), **reading)
        write(_TABLE, to_csv(result.table.rename_axis("outcome").reset_index()))
        write(_POINTWISE, to_csv(result.pointwise.to_series().rename("elpd").reset_index()))
        show(result)
    raise exit_with(worst(result.findings) is not Verdict.FAIL)
