"""`run` and `report`: the commands that fill a folder with a fit and its report."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Option

import stanflow
from stanflow import engines
from stanflow.cli import options as o
from stanflow.cli.folder import FIT, WAITING_FIT, Folder, checksum, show_paths
from stanflow.cli.request import Request, start_build
from stanflow.cli.saved import folder_of, model_checksum, newest_fit
from stanflow.cli.text import show, tell, to_csv, to_json, verdict
from stanflow.errors import StanflowError

if TYPE_CHECKING:
    from stanflow.problem import Problem

REPORTS = ("report.html", "summary.csv", "results.json")
FILES = (*REPORTS, FIT)


@o.takes(settings=o.SETTINGS, model=o.MODEL)
def run(
    program: o.Program,
    inputs: o.Inputs = None,
    *,
    output: o.Output = None,
    method: o.Method = "nuts",
    seed: o.Seed = None,
    force: Annotated[bool, Option("--force", help="Fit even if nothing has changed.")] = False,
    settings: o.Given,
    model: o.Given,
) -> None:
    """Fit a program, check it, and write the report.

    For example: stanflow run bikes.stan bikes.csv Y=rides X=temp_feel -o out
    """
    request = Request(program, inputs, model)
    settings = o.read_settings(settings, seed)
    folder, key = Folder(request.folder(output)), request.key(method, settings)
    settled = not (force or (folder.path / WAITING_FIT).exists())
    if settled and (result := folder.recall(FILES, key)):
        tell(f"{folder.path} is up to date.")
    else:
        engines.start_workers(model.get("engine", "cmdstan") if method == "nuts" else "stanli")
        bound = request.model()
        with folder.claim((*FILES, WAITING_FIT)):
            saved = [n for n in (WAITING_FIT, FIT) if not force and folder.key_of(n) == key]
            if saved:
                tell(f"Using the fit saved in {folder.path / saved[0]}.")
                fit, name = stanflow.load(folder.path / saved[0]), saved[0]
            else:
                start_build(bound, method)
                fit = bound.fit(method, **settings)
                name = _keep(fit.save, bound.problem, folder, key)
            if name == FIT:
                folder.retire(WAITING_FIT)  # this request has overtaken it
            result = _report(fit, folder, name, key)
    _finish(folder, result)


@o.takes(model=o.MODEL)
def report(
    source: Annotated[
        str,
        Argument(metavar="FIT|PROGRAM", help="A saved fit or its folder; with --from, a program."),
    ],
    inputs: o.Inputs = None,
    *,
    cmdstan_output: Annotated[
        Path | None,
        Option("--from", metavar="DIR", help="The output of a CmdStan run made elsewhere."),
    ] = None,
    output: o.Output = None,
    model: o.Given,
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
                    _finish(folder, _report(stanflow.load(file), folder, name, key))
        fit, write = stanflow.load(file), partial(shutil.copyfile, file)
    with folder.claim((*FILES, WAITING_FIT)):
        _finish(folder, _report(fit, folder, _keep(write, fit.problem, folder, ""), ""))


def _keep(write: Callable[[Path], object], problem: "Problem", folder: Folder, key: str) -> str:
    """Make a fit safe before any check runs, and give its name in the folder.

    Earlier results stay until the new ones are whole.
    """
    name = WAITING_FIT if any((folder.path / n).exists() for n in (*FILES, WAITING_FIT)) else FIT
    write(folder.draft(FIT))
    folder.publish({name: folder.draft(FIT)}, key, model=partial(model_checksum, problem))
    return name


def _report(fit: "stanflow.Fit", folder: Folder, saved_as: str, key: str) -> dict[str, Any]:
    try:
        made = fit.report()
        summary = to_csv(made.summary.rename_axis("variable").reset_index())
        texts = zip(REPORTS, (made.html, summary, to_json(made.to_dict())), strict=True)
        files = {name: folder.draft(name, text) for name, text in texts}
        if saved_as != FIT:
            files[FIT] = folder.path / saved_as
        result = {"text": made.text, "ok": bool(made.ok)}
        sources, model = [checksum(folder.path / saved_as)], partial(model_checksum, fit.problem)
        folder.publish(files, key, result, sources=sources, model=model)
    except BaseException:
        tell(f"The report was not made, but the fit is saved in {folder.path / saved_as}.")
        raise
    return result


def _finish(folder: Folder, result: dict[str, Any]) -> NoReturn:
    show(result["text"])
    show_paths(folder.path, FILES)
    raise verdict(result["ok"])
