"""`stanflow contrast`: the difference in the average outcome between two values of a column."""

from typing import Annotated

from typer import Argument, Option

from stanflow.cli import options
from stanflow.cli.commands.fit import estimates


@options.takes(reading=options.READING, asked=options.QUESTION)
def contrast(
    fit: options.SavedFit,
    pairs: Annotated[
        list[str], Argument(metavar="COLUMN=A,B...", help="Several columns change together.")
    ],
    *,
    ratio: Annotated[bool, Option("--ratio", help="Give B over A, and not B less A.")] = False,
    output: options.TableOrFigure = None,
    asked: options.Given,
    reading: options.Given,
) -> None:
    """Compare the expected outcome at two values of a column, averaged over the rows.

    For example: stanflow contrast out temp_feel=60,70
    """
    ends, keywords = estimates.read_values(pairs), estimates.keywords(asked) | reading
    stem = "-".join(["contrast", *ends, *keywords.get("by", ())])
    estimates.answer(fit, lambda f: f.contrast(ends, ratio=ratio, **keywords), stem, output)
