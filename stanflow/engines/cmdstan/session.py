"""A built program with its data, in the folder of a cmdstanpy worker."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stanflow.engines.cmdstan import driver
from stanflow.engines.cmdstan.driver import Ended
from stanflow.engines.cmdstan.output import in_chain_order
from stanflow.engines.toolchain.cache import build
from stanflow.engines.toolchain.discovery import Toolchain
from stanflow.engines.workers.pool import cmdstanpy_job
from stanflow.engines.workers.serving import use_environment
from stanflow.engines.workers.starting import KEEP_MEMORY
from stanflow.engines.workers.worker import MOVE_TEMPORARY, Worker, explained


class Session:
    """`data` is the path of the data file, and `output` the folder for CmdStan's own files."""

    def __init__(
        self, executable: Path, toolchain: Toolchain, worker: Worker, folder: Path, data: str
    ) -> None:
        self.executable, self.toolchain, self.worker = executable, toolchain, worker
        self.folder, self.output = folder, folder / "output"
        self.output.mkdir(exist_ok=True)
        self.data = self.write("data.json", data)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, encoding="utf-8")
        return str(self.folder / name)

    def run(
        self, method: str, hear: Callable[[Any], None] = lambda note: None, **arguments: Any
    ) -> list[Ended]:
        """Call a method of cmdstanpy's `CmdStanModel` on the data, and say how each chain ended."""
        arguments |= {"data": self.data, "output_dir": self.output}
        return self.call(driver.run, method, arguments, hear=hear)

    def call(
        self,
        function: Callable[..., list[Ended]],
        *arguments: object,
        hear: Callable[[Any], None] = lambda note: None,
    ) -> list[Ended]:
        """Call one of `driver`'s functions on the executable."""
        for earlier in self.output.iterdir():
            earlier.unlink()
        return self.worker.call(function, self.executable, *arguments, hear=hear)

    def tables(self) -> list[Path]:
        """The CSV files that the last call wrote, in the order of their chains."""
        return in_chain_order(self.output.glob("*.csv"))


@contextmanager
def session(code: str, data: str, *, progress: bool = False) -> Iterator[Session]:
    """Build `code` if need be, and lend a worker that can run it on the JSON text `data`."""
    executable, toolchain = build(code, progress=progress)
    with cmdstanpy_job("runs cmdstanpy") as (worker, folder), explained(MOVE_TEMPORARY):
        worker.call(use_environment, os.environ | KEEP_MEMORY | {"CMDSTAN": str(toolchain.cmdstan)})
        yield Session(executable, toolchain, worker, folder, data)
