"""Finding the saved fit that a command means, and tying results to the model behind them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import stanflow
from stanflow.cli.output.folder import Folder, outputs
from stanflow.cli.text import exit_with, remark
from stanflow.files import checksum
from stanflow.storage.versions import FIT, REPORT, WAITING_FIT, locate, origin

if TYPE_CHECKING:
    from stanflow.fit import Fit
    from stanflow.model import Model
    from stanflow.problem import Problem


class Saved:
    """The fit that a command names, and the `target` of what follows from it."""

    def __init__(self, name: str, output: Path | None) -> None:
        file = saved_fit(name)
        self._name, self._sources = name, [checksum(file)]
        self.fit, self.target = stanflow.load(file), output or folder_of(file)

    def outputs(self, *names: str) -> AbstractContextManager[Callable[..., Path]]:
        """Write results that stay beside this fit only."""
        return outputs(self.target, *names, sources=self._sources)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Exit after the block, by the fit's diagnosis, which a second core makes meanwhile."""
        from stanflow.workflow.second_core import SecondCore

        with SecondCore() as second_core:
            ok = second_core.submit(lambda: self.fit.diagnose().ok)
            yield
            raise exit_with(_all_passed({self._name: ok.result()}))


def saved_fit(name: str) -> Path:
    """The file of a fit, of an output folder's, or of a kept version."""
    file = locate(name)
    if file.name == FIT and (waiting := file.with_name(WAITING_FIT)).exists():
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
    return _all_passed({name: fit.diagnose().ok for name, fit in fits.items()})


def _all_passed(passed: Mapping[str, bool]) -> bool:
    failed = [name for name, ok in passed.items() if not ok]
    for name in failed:
        remark(f"Do not rely on this: the computation of {name} failed its checks. See its report.")
    return not failed
