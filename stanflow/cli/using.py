"""`predict` and `compare`: what follows from saved fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import stanflow
from stanflow.cli import options as o
from stanflow.cli.folder import PREDICTIONS, checksum, outputs
from stanflow.cli.predictions import briefly, tabulate
from stanflow.cli.request import read_assignments, split_inputs
from stanflow.cli.saved import folder_of, saved_fit
from stanflow.cli.text import show, tell, to_csv, to_json, verdict
from stanflow.errors import StanflowError

if TYPE_CHECKING:
    import pandas as pd


@o.takes(reading=o.READING)
def predict(
    fit: Annotated[str, Argument(metavar="FIT", help="A saved fit, or its folder.")],
    inputs: Annotated[
        list[str],
        Argument(metavar="TABLE | COLUMN=VALUE...", help="The new rows, with no outcome column."),
    ],
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR|FILE.csv", help="The default is the fit's folder."),
    ] = None,
    new_levels: Annotated[
        bool, Option("--new-levels", help="Draw unseen groups from the fitted population.")
    ] = False,
    ci_prob: Annotated[float, Option(help="The share inside each equal-tailed interval.")] = 0.95,
    seed: o.Seed = None,
    reading: o.Given,
) -> None:
    """Predict new observations and their expected values from a saved fit.

    For example: stanflow predict out temp_feel=75
    """
    if not 0 < ci_prob < 1:
        raise StanflowError(f"--ci-prob must lie between 0 and 1, not {ci_prob}.")
    table, assignments = split_inputs(inputs)
    if table and assignments:
        raise StanflowError("give the new rows as a table or as column=value, not both.")
    rows = table or {
        column: value.split(",") if isinstance(value, str) else value
        for column, value in read_assignments(assignments).items()
    }
    options: o.Given = {"new_levels": new_levels, **o.seeded(seed), **reading}
    file = saved_fit(fit)
    sources, loaded = [checksum(file)], stanflow.load(file)
    with outputs(output or folder_of(file), PREDICTIONS, sources=sources) as write:
        predictions = tabulate(loaded, rows, options, ci_prob)
        write(PREDICTIONS, to_csv(predictions))
        show(f"New observations and their expected values, with {100 * ci_prob:g}% intervals:\n")
        show(briefly(predictions))
    raise verdict(_trusted({fit: loaded}))


def compare(
    fits: Annotated[
        list[str],
        Argument(metavar="[NAME=]FIT...", help="Two or more saved fits, or their folders."),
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
    bayes_factor: Annotated[
        bool, Option("--bayes-factor", help="Weigh the evidence instead of cross-validating.")
    ] = False,
    scheduler: o.Scheduler = None,
) -> None:
    """Compare models of the same observations.

    For example: stanflow compare out/poisson out/negative_binomial
    """
    from stanflow.inference.many import dask_executor

    folds = kfold is not None or group_by is not None
    if refit + folds + bayes_factor > 1:
        raise StanflowError("choose one of --refit, --kfold (or --group-by) and --bayes-factor.")
    files = _named(fits)
    sources = [checksum(file) for file in files.values()]
    loaded = {name: stanflow.load(file) for name, file in files.items()}
    target = output or Path("out", "comparison")
    if bayes_factor:
        with outputs(target, "evidence.csv", sources=sources) as write:
            write("evidence.csv", to_csv(_weigh(loaded).rename_axis("model").reset_index()))
        raise verdict(_trusted(loaded))
    options: o.Given = {"k": kfold, "group_by": group_by} if folds else {"refit": refit}
    names = "comparison.html", "comparison.csv", "comparison.json"
    with outputs(target, *names, sources=sources) as write:
        with dask_executor(scheduler) as executor:
            result = stanflow.compare(loaded, executor=executor, warn=False, **options)
        show(result)
        write("comparison.html", result.html)
        write("comparison.csv", to_csv(result.table.rename_axis("model").reset_index()))
        write("comparison.json", to_json(result.to_dict()))
    raise verdict(result.ok)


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
        if equals and not Path(text).exists():
            file = saved_fit(path)
        else:
            file = saved_fit(text)
            name = folder_of(file.resolve()).name
        if name in named:
            raise StanflowError(f"two fits are called {name!r}. Name them, as in a={text}.")
        named[name] = file
    if len(named) < 2:
        raise StanflowError("give two or more fits, as in: stanflow compare out/a out/b")
    return named


def _trusted(fits: Mapping[str, stanflow.Fit]) -> bool:
    failed = [name for name, fit in fits.items() if not fit.diagnose().ok]
    for name in failed:
        tell(f"Do not rely on this: the computation of {name} failed its checks. See its report.")
    return not failed
