"""`run` and `report`: the commands that fill a folder with a fit and its report."""

from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

import stanflow
from stanflow.cli import options as o
from stanflow.cli.folder import Folder, show_paths
from stanflow.cli.request import Request, start_build
from stanflow.cli.text import show, tell, to_csv, to_json, verdict
from stanflow.errors import StanflowError

FIT = "fit.nc"
WAITING_FIT = "fit.unreported.nc"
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
    if not force and (result := folder.recall(FILES, key)):
        tell(f"{folder.path} is up to date.")
    else:
        bound = request.model()
        with folder.claim((*FILES, WAITING_FIT)):
            saved = [n for n in (WAITING_FIT, FIT) if not force and folder.holds(n, key)]
            if saved:
                tell(f"Using the fit saved in {folder.path / saved[0]}.")
                result = _report(stanflow.load(folder.path / saved[0]), folder, saved[0], key)
            else:
                start_build(bound, method)
                result = _save_and_report(bound.fit(method, **settings), folder, key)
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
    elif inputs or model or source.endswith(".stan"):
        raise StanflowError(
            "a saved fit holds its own program and data, so give it alone. To report on "
            "CmdStan's output, give the program, its data and --from DIR."
        )
    else:
        file = saved_fit(source)
        fit, folder = stanflow.load(file), Folder(output or folder_of(file))
        if (folder.path / FIT).resolve() == file.resolve():
            with folder.claim(REPORTS):
                _finish(folder, _report(fit, folder, FIT, ""))
    with folder.claim((*FILES, WAITING_FIT)):
        _finish(folder, _save_and_report(fit, folder, ""))


def saved_fit(path: str) -> Path:
    """A fit may be named by its folder."""
    return Path(path, FIT) if Path(path).is_dir() else Path(path)


def folder_of(file: Path) -> Path:
    """Where what follows from a saved fit is written by default."""
    return file.parent if file.name in (FIT, WAITING_FIT) else Path("out", file.stem)


def _save_and_report(fit: "stanflow.Fit", folder: Folder, key: str) -> dict[str, Any]:
    """The fit is safe before any check runs, and earlier results stay until the new are whole."""
    name = WAITING_FIT if any((folder.path / n).exists() for n in FILES) else FIT
    fit.save(folder.draft(FIT))
    folder.publish({name: folder.draft(FIT)}, key)
    return _report(fit, folder, name, key)


def _report(fit: "stanflow.Fit", folder: Folder, saved_as: str, key: str) -> dict[str, Any]:
    try:
        made = fit.report()
        summary = to_csv(made.summary.rename_axis("variable").reset_index())
        texts = zip(REPORTS, (made.html, summary, to_json(made.to_dict())), strict=True)
        files = {name: folder.draft(name, text) for name, text in texts}
        if saved_as != FIT:
            files[FIT] = folder.path / saved_as
        result = {"text": made.text, "ok": bool(made.ok)}
        folder.publish(files, key, result)
    except BaseException:
        tell(f"The report was not made, but the fit is saved in {folder.path / saved_as}.")
        raise
    return result


def _finish(folder: Folder, result: dict[str, Any]) -> NoReturn:
    show(result["text"])
    show_paths(folder.path, FILES)
    raise verdict(result["ok"])
