"""`stanflow prior`: check what the priors imply, without fitting."""

from typing import Annotated

from typer import Option

from stanflow.cli import options as o
from stanflow.cli.request import Request
from stanflow.cli.saved import model_outputs
from stanflow.cli.text import show, to_json, verdict


@o.takes(model=o.MODEL)
def prior(
    program: o.Program,
    inputs: o.Inputs = None,
    *,
    output: o.Output = None,
    draws: Annotated[int, Option(min=1, help="How many data sets to simulate.")] = 1000,
    seed: o.Seed = None,
    model: o.Given,
) -> None:
    """Check what the priors imply about the data, without fitting."""
    request = Request(program, inputs, model)
    bound = request.model()
    with model_outputs(bound, request.folder(output), "prior.html", "prior.json") as write:
        report = bound.prior_report(draws=draws, **o.seeded(seed))
        write("prior.html", report.html)
        write("prior.json", to_json(report.to_dict()))
        show(report)
    raise verdict(report.ok)
