"""`stanflow run`: fit a program, check it, and write the report."""

from typing import Annotated

from typer import Option

from stanflow.cli import options
from stanflow.cli.job import Job
from stanflow.cli.output.fit_folder import finish
from stanflow.cli.output.folder import Folder
from stanflow.cli.request import Request


@options.takes(settings=options.SETTINGS, model=options.MODEL)
def run(
    program: options.Program,
    inputs: options.Inputs = None,
    *,
    output: options.Output = None,
    method: options.Method = "nuts",
    seed: options.Seed = None,
    force: Annotated[bool, Option("--force", help="Fit even if nothing has changed.")] = False,
    watch: Annotated[
        bool, Option("--watch", help="Run again at each save of the program or the data.")
    ] = False,
    settings: options.Given,
    model: options.Given,
) -> None:
    """Fit a program, check it, and write the report.

    For example: stanflow run bikes.stan bikes.csv Y=rides X=temp_feel -o out
    """
    request = Request(program, inputs, model)
    job = Job(request, Folder(request.folder(output)), method, settings, seed)
    if watch:
        from stanflow.cli.watch import loop

        loop.watch(job, force=force)
    finish(job.folder, job.run(force=force))
