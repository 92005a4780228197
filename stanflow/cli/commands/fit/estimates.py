"""What `stanflow effect` and `stanflow contrast` share: reading a question, and answering it."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanflow.cli.options import FIGURE_SUFFIXES, Given
from stanflow.cli.output.saved import Saved
from stanflow.cli.text import show, to_csv
from stanflow.errors import StanflowError

if TYPE_CHECKING:
    from stanflow.fit import Fit
    from stanflow.report.answer import Estimate


def read_values(assignments: Sequence[str] | None) -> dict[str, list[str]]:
    """`column=a,b` arguments. The values stay text, which each column reads in its own way."""
    values: dict[str, list[str]] = {}
    for text in assignments or ():
        name, equals, given = text.partition("=")
        if not (equals and name.strip()) or name.strip() in values:
            raise StanflowError(f"expected each column once, as COLUMN=VALUE, but got {text!r}.")
        values[name.strip()] = next(csv.reader([given], skipinitialspace=True))
    return values


def keywords(asked: Given) -> Given:
    """The QUESTION group as the keywords of `Fit.average`."""
    return asked | {"at": read_values(asked.get("at"))}


def answer(fit: str, ask: Callable[[Fit], Estimate], stem: str, output: Path | None) -> None:
    """Print the estimate, write its table and its figure, and exit."""
    from stanflow.report.figures.drawing.style import save

    saved = Saved(fit, output)
    target = saved.target
    stem = "".join(c if c.isalnum() or c in "-_" else "_" for c in stem)
    suffixes: Sequence[str] = (".csv", ".svg")
    if target.suffix and not target.is_dir():
        suffixes = (target.suffix,)
        if target.suffix not in (".csv", *FIGURE_SUFFIXES):
            raise StanflowError(f"cannot write {target}: name a .csv, .svg, .pdf or .png file.")
    with saved.finishing(), saved.outputs(*(stem + suffix for suffix in suffixes)) as write:
        estimate = ask(saved.fit)
        for suffix in suffixes:
            if suffix == ".csv":
                write(stem + suffix, to_csv(_table(estimate)))
            else:
                save(estimate.plot(), write(stem + suffix))
        show(estimate)


def _table(estimate: Estimate) -> Any:
    table = estimate.table
    if estimate.proportion:
        table = table.join(
            estimate.proportion.table.set_axis(table.index).add_prefix("proportion_")
        )
    names = [name or "estimate" for name in table.index.names]
    return table.reset_index(names=names, allow_duplicates=True)
