"""`stanflow report`: report on a saved fit, or on CmdStan output made elsewhere."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stanflow
from stanflow.cli import options
from stanflow.cli.output.fit_folder import FILES, REPORTS, finish, keep_fit, write_report
from stanflow.cli.output.folder import Folder
from stanflow.cli.output.saved import folder_of, newest_fit
from stanflow.cli.request import Request
from stanflow.errors import StanflowError
from stanflow.storage.versions import FIT, WAITING_FIT


@options.takes(model=options.MODEL)
def report(
    source: Annotated[
        str,
        Argument(metavar="FIT|PROGRAM", help="A saved fit or its folder; with --from, a program."),
    ],
    inputs: options.Inputs = None,
    *,
    cmdstan_output: Annotated[
        Path | None,
        Option("--from", metavar="DIR", help="The output of a CmdStan run made elsewhere."),
    ] = None,
    output: options.Output = None,
    model: options.Given,
) -> None:
    """Report on a saved fit, or on CmdStan output made elsewhere."""
    if cmdstan_output:
        request = Request(source, inputs, model)
        fit, folder = request.model().adopt(cmdstan_output), Folder(request.folder(output))
        write: Callable[[Path], object] = fit.save
    elif inputs or model or source.endswith(".stan"):
        raise StanflowError(
            "a saved fit holds its own program and data, so give it alone. To report on "
            "CmdStan's output, give the program, its data and --from DIR."
        )
    else:
        file = newest_fit(source)
        folder = Folder(output or folder_of(file))
        for name in (FIT, WAITING_FIT):
            if file.exists() and file.resolve() == (folder.path / name).resolve():
                # The fit is read under the lock, so that no run replaces it meanwhile.
                with folder.claim(REPORTS if name == FIT else FILES):
                    key = folder.key_of(name) or ""
                    finish(folder, write_report(stanflow.load(file), folder, name, key))
        fit, write = stanflow.load(file), partial(shutil.copyfile, file)
    with folder.claim((*FILES, WAITING_FIT)):
        finish(folder, write_report(fit, folder, keep_fit(write, fit.problem, folder, ""), ""))
