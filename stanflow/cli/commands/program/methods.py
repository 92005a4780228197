"""`stanflow methods`: fit one model by several methods."""

from typing import Annotated

from typer import Option

import stanflow
from stanflow.cli import options
from stanflow.cli.output.saved import model_outputs
from stanflow.cli.request import Request, start_build
from stanflow.cli.text import show, to_csv

_USUAL_METHODS = ("nuts", "metropolis", "laplace", "importance")


@options.takes(model=options.MODEL)
def methods(
    program: options.Program,
    inputs: options.Inputs = None,
    *,
    output: options.Output = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="The methods; default nuts,metropolis,laplace,importance."),
    ] = None,
    seed: options.Seed = None,
    model: options.Given,
) -> None:
    """Fit one model by several methods and put the answers side by side."""
    names = [name.strip() for name in ",".join(method or _USUAL_METHODS).split(",")]
    request = Request(program, inputs, model)
    bound_model = request.model()
    with model_outputs(bound_model, request.folder(output), "methods.html", "methods.csv") as write:
        start_build(bound_model, *names)
        result = stanflow.compare_methods(bound_model, names, **options.seeded(seed))
        show(result)
        result.report(write("methods.html"))
        write("methods.csv", to_csv(result.table.reset_index()))
