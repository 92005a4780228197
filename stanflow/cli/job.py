"""One `stanflow run`: from the request to the files in the output folder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import stanflow
from stanflow.cli import options
from stanflow.cli.output.fit_folder import FILES, keep_fit, write_report
from stanflow.cli.output.folder import Folder
from stanflow.cli.request import Request, start_build
from stanflow.cli.text import remark
from stanflow.errors import StanflowError
from stanflow.storage.versions import FIT, WAITING_FIT


@dataclass(frozen=True)
class Job:
    """All is as it was typed, so each run reads the files afresh."""

    request: Request
    folder: Folder
    method: str
    settings: options.Given
    seed: int | None

    def run(self, *, force: bool, dress: Callable[[str], str] = str) -> dict[str, Any]:
        """Bring the folder up to date, and return what `write_report` does."""
        folder, settings = self.folder, options.read_settings(dict(self.settings), self.seed)
        stamps, key = self.request.stamps(), self.request.key(self.method, settings)
        settled = not (force or (folder.path / WAITING_FIT).exists())
        if settled and (result := folder.recall(FILES, key)):
            remark(f"{folder.path} is up to date.")
            return dict(result)
        model = self.request.model()
        if self.request.stamps() != stamps:  # the fit could pass for that of other data
            raise StanflowError("the data were saved while they were being read. Run again.")
        with folder.claim((*FILES, WAITING_FIT)):
            saved = [n for n in (WAITING_FIT, FIT) if not force and folder.key_of(n) == key]
            if saved:
                remark(f"Using the fit saved in {folder.path / saved[0]}.")
                fit, name = stanflow.load(folder.path / saved[0]), saved[0]
            else:
                start_build(model, self.method, settings=settings)
                fit = model.fit(self.method, **settings)
                name = keep_fit(fit.save, model.problem, folder, key)
            if name == FIT:
                folder.retire(WAITING_FIT)  # this request has overtaken it
            return write_report(fit, folder, name, key, dress)
