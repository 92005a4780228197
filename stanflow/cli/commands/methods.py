"""`stanflow methods`: fit one model by several methods."""

from typing import Annotated

from typer import Option

import stanflow
from stanflow.cli import options as o
from stanflow.cli.request import Request, start_build
from stanflow.cli.saved import model_outputs
from stanflow.cli.text import show, to_csv

_USUAL_METHODS = ("nuts", "metropolis", "laplace", "importance")


@o.takes(model=o.MODEL)
def methods(
    program: o.Program,
    inputs: o.Inputs = None,
    *,
    output: o.Output = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="The methods; default nuts,metropolis,laplace,importance."),
    ] = None,
    seed: o.Seed = None,
    model: o.Given,
) -> None:
    """Fit one model by several methods and put the answers side by side."""
    names = [name.strip() for name in ",".join(method or _USUAL_METHODS).split(",")]
    request = Request(program, inputs, model)
    bound = request.model()
    with model_outputs(bound, request.folder(output), "methods.html", "methods.csv") as write:
        start_build(bound, *names)
        result = stanflow.compare_methods(bound, names, **o.seeded(seed))
        show(result)
        result.report(write("methods.html"))
        write("methods.csv", to_csv(result.table.reset_index()))
