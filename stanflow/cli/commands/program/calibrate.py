"""`stanflow calibrate`: test the computation by simulation-based calibration."""

from typing import Annotated

from typer import Option

from stanflow.cli import options
from stanflow.cli.output.saved import model_outputs
from stanflow.cli.request import Request
from stanflow.cli.text import exit_with, show, to_json


@options.takes(settings=options.SAMPLER, model=options.MODEL)
def calibrate(
    program: options.Program,
    inputs: options.Inputs = None,
    *,
    output: options.Output = None,
    simulations: Annotated[
        int, Option(min=1, help="How many data sets to simulate and fit.")
    ] = 200,
    method: options.Method = "nuts",
    seed: options.Seed = None,
    scheduler: options.Scheduler = None,
    settings: options.Given,
    model: options.Given,
) -> None:
    """Test the computation by simulation-based calibration. An interrupted run resumes."""
    from stanflow.executors import dask_executor

    request = Request(program, inputs, model)
    settings = options.read_settings(settings, seed)
    bound_model = request.design()
    with model_outputs(
        bound_model, request.folder(output), "calibration.html", "calibration.json"
    ) as write:
        with dask_executor(scheduler) as executor:
            result = bound_model.calibrate(
                simulations=simulations, executor=executor, method=method, **settings
            )
        show(result)
        result.report(write("calibration.html"))
        write("calibration.json", to_json(result.to_dict()))
    raise exit_with(result.ok)
