"""Arguments and options that several commands share, each declared once."""

import inspect
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import stanflow
from stanflow.errors import StanflowError

type Command = Callable[..., None]
type Given = dict[str, Any]

FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
_SUMMARIES = {name: name for name in ("mean", "median", "min", "max", "sum")} | {"sd": "std"}

Program = Annotated[
    str, Argument(metavar="PROGRAM", help="A .stan file, or a name in the library.")
]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[DATA]... [NAME=VALUE]...",
        help="A table or a Stan JSON file, and any further tables of group-level columns; then a "
        "column, a number or a ~formula for each variable that has no column of its own name.",
    ),
]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="Where to write; default out/NAME.")
]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="DIR|FILE.csv", help="The default is the fit's folder."),
]
TableOrFigure = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="DIR|FILE",
        help="A .csv, .svg, .pdf or .png file, or a folder. The default is the fit's folder.",
    ),
]
SavedFit = Annotated[
    str, Argument(metavar="FIT", help="A saved fit, its folder, or a version such as out/bikes@3.")
]
Seed = Annotated[
    int | None, Option(min=0, max=2**32 - 1, metavar="N", help="The default is a fixed seed.")
]
Method = Annotated[
    str,
    Option(
        metavar="NAME",
        help="nuts, grid, quadratic, laplace, rejection, importance, metropolis, gibbs, slice, "
        "hmc, advi, pathfinder or abc.",
    ),
]
NewLevels = Annotated[
    bool, Option("--new-levels", help="Draw unseen groups from the fitted population.")
]
CiProb = Annotated[
    float, Option(help="The share inside each equal-tailed interval.", show_default="0.95")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the fits on this Dask scheduler.")
]


def _panel(title: str, **options: tuple[Any, str] | tuple[Any, str, str]) -> dict[str, Any]:
    """Options under one heading. Each is a type, its help, and perhaps a name for its value."""

    def option(name: str, kind: Any, text: str, metavar: str | None = None) -> Any:
        flag = "--" + name.replace("_", "-")
        details = Option(flag, help=text, metavar=metavar, rich_help_panel=title)
        return Annotated[kind | None, details]

    return {name: option(name, *parts) for name, parts in options.items()}


READING = _panel(
    "Reading the table",
    separator=(str, "What stands between cells, if the file does not make it plain."),
    decimal=(str, "The decimal mark: . or ,"),
    encoding=(str, "Such as cp1252; the default is UTF-8."),
    sheet=(str, "The sheet of an xlsx file, or the object in an R file."),
    skip_rows=(int, "Lines above the header."),
    exact_labels=(bool, "Take labels such as AA and Aa as different, not as slips."),
)
MODEL = READING | _panel(
    "Model",
    engine=(str, "cmdstan (the default), or stanli, which needs no compiler."),
    outcomes=(str, "The observed variables, as y,z, where the program does not decide."),
    drop_missing=(bool, "Drop the rows that lack a value, and say how many."),
)
SAMPLER = _panel(
    "Sampler",
    chains=(int, "How many chains."),
    draws=(int, "Kept from each chain; the default suits the method."),
    warmup=(int, "Steps before the first draw that is kept."),
    thin=(int, "Keep one draw in so many."),
    inits=(str, "A radius, a JSON file of values, a saved fit, or for nuts, pathfinder."),
    keep=(
        str,
        "The transformed parameters and generated quantities to store, as a,b; --keep= stores "
        "none. For abc, a number is the share to accept, instead of a tolerance.",
    ),
    adapt_delta=(float, "nuts: the target acceptance; raise it against divergences."),
    max_treedepth=(int, "nuts: at most 2 to this power steps a draw."),
    threads=(int, "nuts: for each chain, in reduce_sum and map_rect; default, the spare cores."),
    as_written=(bool, "nuts: never give a hierarchy other coordinates."),
    metric=(str, "nuts, hmc: diag_e, dense_e or unit_e."),
) | _panel(
    "Other methods",
    points=(int, "grid: how many along each parameter."),
    ranges=(str, "grid: such as mu=0:10,sigma=1:5."),
    proposals=(int, "rejection, importance: how many to make."),
    log_envelope=(float, "rejection: the log of the envelope's height."),
    step_size=(float, "metropolis, hmc: a fixed step."),
    steps=(int, "hmc: leapfrog steps a draw."),
    update=(str, "gibbs: slice or metropolis."),
    width=(float, "slice: the step out, in posterior sds."),
    algorithm=(str, "advi: fullrank or meanfield."),
    iterations=(int, "advi: how many."),
    paths=(int, "pathfinder: how many."),
    summaries=(str, f"abc: some of {','.join(_SUMMARIES)}."),
    tolerance=(float, "abc: the largest distance between summaries."),
)
SETTINGS = SAMPLER | _panel("Other methods", simulations=(int, "abc: how many data sets."))
QUESTION = _panel(
    "The question",
    at=(list[str], "Set a column in every row.", "COLUMN=VALUE"),
    over=(str, "The rows to average over, if not the fitted ones.", "TABLE"),
    by=(list[str], "Give an estimate for each of its labels.", "COLUMN"),
    weights=(str, "Weight the rows, as to poststratify.", "COLUMN"),
    outcome=(str, "The outcome, if the program has several."),
) | {"new_levels": NewLevels, "ci_prob": CiProb, "seed": Seed}


def takes(**groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Give a command whole groups of options; those that the user typed arrive as dictionaries."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**typed: Any) -> None:
            for group, options in groups.items():
                values = {name: typed.pop(name) for name in options}
                typed[group] = {name: v for name, v in values.items() if v is not None}
            command(**typed)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [p for p in own if p.name not in groups] + [
            inspect.Parameter(name, keyword, default=None, annotation=annotation)
            for options in groups.values()
            for name, annotation in options.items()
        ]
        vars(gather)["__signature__"] = inspect.Signature(parameters)
        gather.__annotations__ = {p.name: p.annotation for p in parameters}
        return gather

    return decorate


def seeded(seed: int | None) -> Given:
    """The keyword for a seed, if the user gave one."""
    return {} if seed is None else {"seed": seed}


def read_settings(typed: Given, seed: int | None) -> Given:
    """The SETTINGS group as the keywords of `Model.fit`."""
    readers = {
        "inits": _read_inits,
        "keep": _read_keep,
        "ranges": _read_ranges,
        "summaries": _read_summaries,
    }
    read = {name: reader(typed[name]) for name, reader in readers.items() if name in typed}
    if typed.pop("as_written", False):
        read["reparameterize"] = False
    return typed | read | seeded(seed)


def _read_keep(text: str) -> list[str] | float:
    if re.match(r"[-+.\d]", text):  # no variable's name starts so
        with suppress(ValueError):
            return float(text)
    return sorted({name.strip() for name in text.split(",")} - {""})


def names_a_fit(text: str) -> bool:
    """Whether `--inits` is a saved fit, an output folder, or a version such as `out@3`."""
    return bool(re.search(r"(\.nc|@\d+)$", text)) or os.path.isdir(text)  # noqa: PTH112


def _read_inits(text: str) -> Any:
    if text == "pathfinder":
        return text
    with suppress(ValueError):
        return json.loads(text)
    if names_a_fit(text):
        return stanflow.load(text)
    try:
        return json.loads(Path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise StanflowError(
            f'cannot read --inits {text}: {error}. Give a number, a file like {{"mu": 3}}, '
            "a saved fit, or pathfinder."
        ) from None


def _read_ranges(text: str) -> dict[str, tuple[float, float]]:
    ranges = {}
    for part in re.split(r",(?![^\[]*\])", text):  # but not at the comma of `m[1,2]`
        name, _, ends = part.rpartition("=")
        lower, _, upper = ends.partition(":")
        try:
            ranges[name.strip()] = float(lower), float(upper)
        except ValueError:
            raise StanflowError(f"cannot read {part!r} in --ranges. Write it as mu=0:10.") from None
    return ranges


def _read_summaries(text: str) -> list[Any]:
    import numpy as np

    try:
        return [getattr(np, _SUMMARIES[name.strip()]) for name in text.split(",")]
    except KeyError as name:
        raise StanflowError(
            f"--summaries has no {name}. Choose from {', '.join(_SUMMARIES)}, or use Python."
        ) from None
