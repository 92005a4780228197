"""Finding the saved fit that a command means, and tying results to the model behind them."""

from __future__ import annotations

import hashlib
import json
import shlex
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from stanflow.cli.folder import WAITING_FIT, Folder, outputs
from stanflow.cli.text import remark
from stanflow.errors import StanflowError
from stanflow.versions import FIT, REPORT, locate, origin

if TYPE_CHECKING:
    from stanflow.fit import Fit
    from stanflow.model import Model
    from stanflow.problem import Problem


def saved_fit(name: str) -> Path:
    """A fit's file, or a kept version's. A folder names its own, unless a newer one waits there."""
    path = locate(name)
    file = path / FIT if path.is_dir() else path
    waiting = file.parent / WAITING_FIT
    if file.name == FIT and waiting.exists():
        if path.is_dir():
            raise StanflowError(
                f"{path} holds a newer fit than {FIT}, whose report is not finished: {waiting}. "
                f"Finish it with `stanflow report {shlex.quote(name)}`, or name the file that "
                "you mean."
            )
        remark(f"Using {file}, although a newer fit waits beside it: {waiting}.")
    return file


def newest_fit(name: str) -> Path:
    """As `saved_fit`, but a folder stands for the fit that waits there, if one does."""
    if (waiting := Path(name, WAITING_FIT)).exists():
        remark(f"Using the newer fit, saved in {waiting}.")
        return waiting
    return saved_fit(name)


def folder_of(file: Path) -> Path:
    """Where what follows from a saved fit is written by default."""
    if kept := origin(file):
        return kept[0] / f"version-{kept[1]}"
    return file.parent if file.name in (FIT, WAITING_FIT) else Path("out", file.stem)


def name_of(file: Path) -> str:
    """What a saved fit is called among others."""
    if kept := origin(file.resolve()):
        return f"{kept[0].name}@{kept[1]}"
    return folder_of(file.resolve()).name


def report_of(file: Path) -> Path | None:
    """The report beside a saved fit, if it is known to be of that fit."""
    report = file.with_name(REPORT)
    known = report.is_file() if origin(file) else Folder(file.parent).follows(REPORT, file)
    return report if known else None


def model_checksum(problem: Problem) -> str:
    """A checksum of the program and its data, which all fits of them share."""
    parts = problem.source.text, problem.binding.to_json(), problem.chosen_outcomes
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def model_outputs(
    model: Model, target: Path, *names: str
) -> AbstractContextManager[Callable[..., Path]]:
    """Write results that stay beside any fit of the same program and data only."""
    return outputs(target, *names, sources=[model_checksum(model.problem)])


def are_trusted(fits: Mapping[str, Fit]) -> bool:
    """Whether every fit passed its checks of computation. Those that did not are named."""
    failed = [name for name, fit in fits.items() if not fit.diagnose().ok]
    for name in failed:
        remark(f"Do not rely on this: the computation of {name} failed its checks. See its report.")
    return not failed
