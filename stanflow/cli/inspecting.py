"""`explain`, `prior`, `calibrate` and `methods`: questions about a program and its data."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Option

import stanflow
from stanflow.cli import options as o
from stanflow.cli.folder import Folder, outputs
from stanflow.cli.request import Request, start_build
from stanflow.cli.saved import model_checksum
from stanflow.cli.text import show, tell, to_csv, to_json, verdict

_USUAL_METHODS = ("nuts", "metropolis", "laplace", "importance")


@o.takes(model=o.MODEL)
def explain(
    program: o.Program,
    inputs: o.Inputs = None,
    *,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    emit: Annotated[
        Path | None, Option(metavar="DIR", help="Write the derived Stan programs there.")
    ] = None,
    model: o.Given,
) -> None:
    """Show what was read, and what can be derived or why not."""
    explanation = Request(program, inputs, model).model().explain()
    show(to_json(explanation.to_dict()).rstrip() if as_json else explanation)
    if emit:
        programs = {f"{name}.stan": text for name, text in explanation.programs.items()}
        folder = Folder(emit)
        with folder.claim(list(programs)):
            folder.publish({name: folder.draft(name, text) for name, text in programs.items()})
        tell(f"\nWritten to {emit}: {', '.join(programs) or 'nothing'}")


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
    with _outputs(bound, request.folder(output), "prior.html", "prior.json") as write:
        report = bound.prior_report(draws=draws, **o.seeded(seed))
        write("prior.html", report.html)
        write("prior.json", to_json(report.to_dict()))
        show(report)
    raise verdict(report.ok)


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
    from stanflow.inference.many import dask_executor

    request = Request(program, inputs, model)
    settings = o.read_settings(settings, seed)
    bound = request.model()
    with _outputs(bound, request.folder(output), "calibration.html", "calibration.json") as write:
        with dask_executor(scheduler) as executor:
            result = bound.calibrate(
                simulations=simulations, executor=executor, method=method, **settings
            )
        show(result)
        result.report(write("calibration.html"))
        write("calibration.json", to_json(result.to_dict()))
    raise verdict(result.ok)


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
    with _outputs(bound, request.folder(output), "methods.html", "methods.csv") as write:
        start_build(bound, *names)
        result = stanflow.compare_methods(bound, names, **o.seeded(seed))
        show(result)
        result.report(write("methods.html"))
        write("methods.csv", to_csv(result.table.reset_index()))


def _outputs(
    model: "stanflow.Model", target: Path, *names: str
) -> AbstractContextManager[Callable[..., Path]]:
    """These results stay beside any fit of the same program and data, and beside no other."""
    return outputs(target, *names, sources=[model_checksum(model.problem)])
