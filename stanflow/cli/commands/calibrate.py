"""`stanflow calibrate`: test the computation by simulation-based calibration."""

from typing import Annotated

from typer import Option

from stanflow.cli import options as o
from stanflow.cli.request import Request
from stanflow.cli.saved import model_outputs
from stanflow.cli.text import show, to_json, verdict


@o.takes(settings=o.SAMPLER, model=o.MODEL)
def calibrate(
    program: o.Program,
    inputs: o.Inputs = None,
    *,
    output: o.Output = None,
    simulations: Annotated[
        int, Option(min=1, help="How many data sets to simulate and fit.")
    ] = 200,
    method: o.Method = "nuts",
    seed: o.Seed = None,
    scheduler: o.Scheduler = None,
    settings: o.Given,
    model: o.Given,
) -> None:
    """Test the computation by simulation-based calibration. An interrupted run resumes."""
    from stanflow.executors import dask_executor

    request = Request(program, inputs, model)
    settings = o.read_settings(settings, seed)
    bound = request.model()
    with model_outputs(
        bound, request.folder(output), "calibration.html", "calibration.json"
    ) as write:
        with dask_executor(scheduler) as executor:
            result = bound.calibrate(
                simulations=simulations, executor=executor, method=method, **settings
            )
        show(result)
        result.report(write("calibration.html"))
        write("calibration.json", to_json(result.to_dict()))
    raise verdict(result.ok)
