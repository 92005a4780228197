"""`stanflow prior`: check what the priors imply, without fitting."""

from typing import Annotated

from typer import Option

from stanflow.cli import options
from stanflow.cli.output.saved import model_outputs
from stanflow.cli.request import Request
from stanflow.cli.text import exit_with, show, to_json


@options.takes(model=options.MODEL)
def prior(
    program: options.Program,
    inputs: options.Inputs = None,
    *,
    output: options.Output = None,
    draws: Annotated[int, Option(min=1, help="How many data sets to simulate.")] = 1000,
    seed: options.Seed = None,
    model: options.Given,
) -> None:
    """Check what the priors imply about the data, without fitting."""
    request = Request(program, inputs, model)
    bound_model = request.design()
    with model_outputs(bound_model, request.folder(output), "prior.html", "prior.json") as write:
        report = bound_model.prior_report(draws=draws, **options.seeded(seed))
        write("prior.html", report.html)
        write("prior.json", to_json(report.to_dict()))
        show(report)
    raise exit_with(report.ok)
