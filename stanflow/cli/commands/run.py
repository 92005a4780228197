"""`stanflow run`: fit a program, check it, and write the report."""

from typing import Annotated

from typer import Option

import stanflow
from stanflow.cli import options
from stanflow.cli.fit_folder import FILES, finish, keep_fit, write_report
from stanflow.cli.folder import FIT, WAITING_FIT, Folder
from stanflow.cli.request import Request, start_build
from stanflow.cli.text import remark


@options.takes(settings=options.SETTINGS, model=options.MODEL)
def run(
    program: options.Program,
    inputs: options.Inputs = None,
    *,
    output: options.Output = None,
    method: options.Method = "nuts",
    seed: options.Seed = None,
    force: Annotated[bool, Option("--force", help="Fit even if nothing has changed.")] = False,
    settings: options.Given,
    model: options.Given,
) -> None:
    """Fit a program, check it, and write the report.

    For example: stanflow run bikes.stan bikes.csv Y=rides X=temp_feel -o out
    """
    request = Request(program, inputs, model)
    settings = options.read_settings(settings, seed)
    folder, key = Folder(request.folder(output)), request.key(method, settings)
    settled = not (force or (folder.path / WAITING_FIT).exists())
    if settled and (result := folder.recall(FILES, key)):
        remark(f"{folder.path} is up to date.")
    else:
        bound_model = request.model()
        with folder.claim((*FILES, WAITING_FIT)):
            saved = [n for n in (WAITING_FIT, FIT) if not force and folder.key_of(n) == key]
            if saved:
                remark(f"Using the fit saved in {folder.path / saved[0]}.")
                fit, name = stanflow.load(folder.path / saved[0]), saved[0]
            else:
                start_build(bound_model, method, settings=settings)
                fit = bound_model.fit(method, **settings)
                name = keep_fit(fit.save, bound_model.problem, folder, key)
            if name == FIT:
                folder.retire(WAITING_FIT)  # this request has overtaken it
            result = write_report(fit, folder, name, key)
    finish(folder, result)
