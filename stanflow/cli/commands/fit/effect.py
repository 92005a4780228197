"""`stanflow effect`: the average outcome along one column."""

from typing import Annotated

from typer import Argument, Option

from stanflow.cli import options
from stanflow.cli.commands.fit import estimates


@options.takes(reading=options.READING, asked=options.QUESTION)
def effect(
    fit: options.SavedFit,
    column: Annotated[str, Argument(metavar="COLUMN", help="The column to vary.")],
    *,
    values: Annotated[
        str | None, Option(metavar="A,B,...", help="By default its labels, or its fitted range.")
    ] = None,
    output: options.TableOrFigure = None,
    asked: options.Given,
    reading: options.Given,
) -> None:
    """Follow the expected outcome along one column, averaged over the rows.

    For example: stanflow effect out temp_feel
    """
    chosen = estimates.read_values([f"values={values}"])["values"] if values else None
    keywords = estimates.keywords(asked) | reading
    stem = "-".join(["effect", column, *keywords.get("by", ())])
    estimates.answer(fit, lambda f: f.effect(column, values=chosen, **keywords), stem, output)
