"""Putting a fit and its report into an output folder, so that neither can be lost."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import stanflow
from stanflow.cli.output.folder import Folder, show_paths
from stanflow.cli.output.kept import is_kept, keep, keep_earlier
from stanflow.cli.output.saved import model_checksum
from stanflow.cli.text import exit_with, remark, show, to_csv, to_json
from stanflow.files import checksum
from stanflow.storage.versions import FIT, REPORT, RESULTS, WAITING_FIT, Store

if TYPE_CHECKING:
    from stanflow.problem import Problem

REPORTS = (REPORT, "summary.csv", RESULTS)
FILES = (*REPORTS, FIT)
_LARGE_FIT = 2**28  # bytes; a second core would hold copies of the draws


def keep_fit(write: Callable[[Path], object], problem: "Problem", folder: Folder, key: str) -> str:
    """Make a fit safe before any check runs, and give its name in the folder.

    Earlier results stay until the new ones are whole.
    """
    name = WAITING_FIT if any((folder.path / n).exists() for n in (*FILES, WAITING_FIT)) else FIT
    write(folder.draft(FIT))
    folder.publish({name: folder.draft(FIT)}, key, model=partial(model_checksum, problem))
    return name


def write_report(
    fit: "stanflow.Fit", folder: Folder, saved_as: str, key: str, dress: Callable[[str], str] = str
) -> dict[str, Any]:
    """Check the fit, publish its report, and keep both as a version.

    `dress` has the last word on the page. Returns what the terminal shows, and the verdict.
    """
    from stanflow import engines
    from stanflow.workflow import reporting
    from stanflow.workflow.second_core import SecondCore

    engines.dismiss_idle()
    try:
        with SecondCore() as second_core:
            executor = second_core if fit.tree.nbytes < _LARGE_FIT else None
            report = reporting.report(fit._certificates, fit.tree, executor=executor)
            page = dress(report.html)
        summary = to_csv(report.summary.rename_axis("variable").reset_index())
        texts = zip(REPORTS, (page, summary, to_json(report.to_dict())), strict=True)
        files = {name: folder.draft(name, text) for name, text in texts}
        if saved_as != FIT:
            files[FIT] = folder.path / saved_as
            keep_earlier(folder, FILES)
        result = {"text": report.text, "ok": bool(report.ok)}
        sources, model = [checksum(folder.path / saved_as)], partial(model_checksum, fit._problem)
        folder.publish(files, key, result, sources=sources, model=model)
    except BaseException:
        remark(f"The report was not made, but the fit is saved in {folder.path / saved_as}.")
        raise
    keep(folder, FILES)
    return result


def announce(folder: Folder, result: dict[str, Any]) -> None:
    show(result["text"])
    show_paths(folder.path, FILES)
    if is_kept(store := Store(folder.path)):
        show(f"Kept as: {folder.path}@{store.versions()[-1].number}")


def finish(folder: Folder, result: dict[str, Any]) -> NoReturn:
    announce(folder, result)
    raise exit_with(result["ok"])
