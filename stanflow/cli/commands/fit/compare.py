"""`stanflow compare`: compare saved fits of the same observations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import stanflow
from stanflow.cli import options
from stanflow.cli.output.folder import outputs, place_of
from stanflow.cli.output.saved import are_trusted, name_of, report_of, saved_fit
from stanflow.cli.text import exit_with, show, to_csv, to_json
from stanflow.errors import StanflowError
from stanflow.files import address, checksum

if TYPE_CHECKING:
    import pandas as pd


def compare(
    fits: Annotated[
        list[str],
        Argument(metavar="[NAME=]FIT...", help="Saved fits, their folders, or kept versions."),
    ],
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="The default is out/comparison.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Refit for the rows that LOO cannot approximate.")
    ] = False,
    kfold: Annotated[
        int | None, Option(metavar="K", help="Cross-validate in K folds instead of by LOO.")
    ] = None,
    group_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Make the folds of whole groups.")
    ] = None,
    joint: Annotated[
        bool, Option("--joint", help="Score each left-out group by its joint density.")
    ] = False,
    test: Annotated[
        str | None, Option(metavar="TABLE", help="Score these held-out rows instead.")
    ] = None,
    new_levels: options.NewLevels = False,
    future: Annotated[
        int | None, Option(metavar="ROW", help="Score each row from this one on, given its past.")
    ] = None,
    bayes_factor: Annotated[
        bool, Option("--bayes-factor", help="Weigh the evidence instead of cross-validating.")
    ] = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare models of the same observations.

    For example: stanflow compare out/poisson out/negative_binomial
    """
    from stanflow.executors import dask_executor

    folds = kfold is not None or group_by is not None
    if refit + folds + (test is not None) + (future is not None) + bayes_factor > 1:
        raise StanflowError(
            "choose one of --refit, --kfold (or --group-by), --test, --future and --bayes-factor."
        )
    if new_levels and test is None:
        raise StanflowError("--new-levels is for the groups of held-out rows, so it needs --test.")
    if joint and group_by is None:
        raise StanflowError("--joint scores whole groups, so it needs --group-by.")
    files = _named(fits)
    sources = [checksum(file) for file in files.values()]
    loaded = {name: stanflow.load(file) for name, file in files.items()}
    target = output or Path("out", "comparison")
    if bayes_factor:
        with outputs(target, "evidence.csv", sources=sources) as write:
            write("evidence.csv", to_csv(_weigh(loaded).rename_axis("model").reset_index()))
        raise exit_with(are_trusted(loaded))
    keywords: options.Given = {"k": kfold, "group_by": group_by} if folds else {"refit": refit}
    keywords |= {"test": test, "new_levels": new_levels, "future": future}
    names = "comparison.html", "comparison.csv", "comparison.json"
    with outputs(target, *names, sources=sources) as write:
        with dask_executor(scheduler) as executor:
            result = stanflow.compare(
                loaded, executor=executor, joint=joint, warn=False, **keywords
            )
        show(result)
        place = place_of(target, *names)
        links = {name: address(page, place) for name, f in files.items() if (page := report_of(f))}
        write("comparison.html", result.linked(links).html)
        write("comparison.csv", to_csv(result.table.rename_axis("model").reset_index()))
        write("comparison.json", to_json(result.to_dict()))
    raise exit_with(result.ok)


def _weigh(fits: Mapping[str, stanflow.Fit]) -> pd.DataFrame:
    """Print the Bayes factor of two fits, or the probabilities of more; return the evidences."""
    import pandas as pd

    if len(fits) > 2:
        table = stanflow.model_probabilities(fits)
        show(table.to_string(float_format="{:.3f}".format))
        return table
    first, second = fits
    factor = replace(stanflow.bayes_factor(*fits.values()), names=(first, second))
    show(factor)
    rows = [(evidence.log_value, evidence.mcse) for evidence in factor.evidences]
    return pd.DataFrame(rows, list(fits), ["log_evidence", "log_evidence_mcse"])


def _named(arguments: Sequence[str]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for text in arguments:
        name, equals, path = text.partition("=")
        if equals and not any(Path(each).exists() for each in (text, text.rsplit("@", 1)[0])):
            file = saved_fit(path)
        else:
            file = saved_fit(text)
            name = name_of(file)
        if name in named:
            raise StanflowError(f"two fits are called {name!r}. Name them, as in a={text}.")
        named[name] = file
    if len(named) < 2:
        raise StanflowError("give two or more fits, as in: stanflow compare out/a out/b")
    return named
