"""`stanflow simulate`: a design table, with outcomes simulated at chosen parameter values."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stanflow import library
from stanflow.cli import options
from stanflow.cli.commands.program.simulated import describe, tabulate
from stanflow.cli.output.folder import outputs
from stanflow.cli.request import Request, read_assignments, split_inputs
from stanflow.cli.text import show, to_csv, to_json
from stanflow.errors import StanflowError

_LIBRARY_SETTINGS = {"formula", "offset"}


@options.takes(model=options.MODEL)
def simulate(
    program: options.Program,
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="[DESIGN] [NAME=VALUE]...",
            help="A table, which needs no outcome column; then data as for run, and the values of "
            "parameters. Those left out are drawn from their priors.",
        ),
    ] = None,
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR|FILE.csv", help="Where to write; default out/NAME."),
    ] = None,
    seed: options.Seed = None,
    model: options.Given,
) -> None:
    """Simulate outcomes at chosen parameter values, as a table that run can read.

    For example: stanflow simulate trial.stan design.csv effect=0.5 sigma=1 -o fake.csv
    """
    from stanflow.problem import read_program

    parsed = read_program(library.resolve(program)[0])
    data = {declaration.name for declaration in parsed.data}
    data |= _LIBRARY_SETTINGS - {declaration.name for declaration in parsed.parameters}
    table, assignments = split_inputs(inputs)
    chosen = [text for text in assignments if text.partition("=")[0].strip() not in data]
    values = {name: _by_label(name, value) for name, value in read_assignments(chosen).items()}
    request = Request(program, [text for text in inputs or () if text not in chosen], model)
    design = request.design()
    with outputs(request.folder(output), "simulated.csv", "parameters.json") as write:
        tree = design.simulate(values, **options.seeded(seed))
        reading = {name: value for name, value in model.items() if name in options.READING}
        write("simulated.csv", to_csv(tabulate(design.problem, tree, table, reading)))
        used = {name: v.values[0, 0].tolist() for name, v in tree["prior"].data_vars.items()}
        write("parameters.json", to_json(used))
        show(describe(design.problem, tree, values))


def _by_label(name: str, value: Any) -> Any:
    if not (isinstance(value, str) and value.startswith("{")):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise StanflowError(f'cannot read {name}. Write labels as {{"a": 1, "b": 2}}.') from None
