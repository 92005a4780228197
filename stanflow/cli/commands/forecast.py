"""`stanflow forecast`: the coming values of a series, from a saved fit."""

from typing import Annotated

from typer import Argument

import stanflow
from stanflow.cli import options
from stanflow.cli.folder import outputs
from stanflow.cli.predictions import briefly, tabulate_draws
from stanflow.cli.saved import are_trusted, folder_of, saved_fit
from stanflow.cli.text import exit_with, show, to_csv
from stanflow.files import checksum

_TABLE = "forecast.csv"


@options.takes(reading=options.READING)
def forecast(
    fit: options.SavedFit,
    future: Annotated[
        str, Argument(metavar="STEPS|TABLE", help="A number of steps, or the coming rows.")
    ],
    *,
    output: options.TableOrFigure = None,
    new_levels: options.NewLevels = False,
    ci_prob: options.CiProb = 0.95,
    seed: options.Seed = None,
    reading: options.Given,
) -> None:
    """Forecast a series from a saved fit.

    For example: stanflow forecast out 12
    """
    from stanflow.report.figures import forecast as figures
    from stanflow.report.figures import style
    from stanflow.samplers.settings import check_value

    check_value("ci_prob", ci_prob)
    coming = int(future) if future.isdecimal() else future
    file = saved_fit(fit)
    sources, loaded, target = [checksum(file)], stanflow.load(file), output or folder_of(file)
    figure = f"forecast{target.suffix if target.suffix in options.FIGURE_SUFFIXES else '.svg'}"
    with outputs(target, _TABLE, figure, sources=sources) as write:
        paths = loaded.forecast(coming, new_levels=new_levels, **options.seeded(seed), **reading)
        table = tabulate_draws(loaded, paths, None, ci_prob)
        columns = {k: v for k, v in paths.coords.items() if k not in paths.dims and k not in table}
        for place, (name, column) in enumerate(columns.items(), 2):
            by_row = column.to_series().rename(str)
            table.insert(place, name, [by_row[str(row).split(",")[0]] for row in table["row"]])
        write(_TABLE, to_csv(table))
        style.save(figures.forecast(loaded.problem, paths, ci_prob), write(figure))
        show(f"The forecast, with {100 * ci_prob:g}% intervals:\n")
        show(briefly(table, *map(str, columns)))
    raise exit_with(are_trusted({fit: loaded}))
