"""`stanflow forecast`: the coming values of a series, from a saved fit."""

from typing import Annotated

from typer import Argument

from stanflow.cli import options
from stanflow.cli.commands.fit.predictions import briefly, tabulate_draws
from stanflow.cli.output.saved import Saved
from stanflow.cli.text import show, to_csv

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
    from stanflow.report.figures.drawing import style
    from stanflow.samplers.settings import check_value

    check_value("ci_prob", ci_prob)
    coming = int(future) if future.isdecimal() else future
    saved = Saved(fit, output)
    loaded, suffix = saved.fit, saved.target.suffix
    figure = f"forecast{suffix if suffix in options.FIGURE_SUFFIXES else '.svg'}"
    with saved.finishing(), saved.outputs(_TABLE, figure) as write:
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
