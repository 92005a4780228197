"""A built program with its data, in the folder of a cmdstanpy worker."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stanflow.engines.cmdstan import driver
from stanflow.engines.cmdstan.driver import Ended
from stanflow.engines.toolchain.cache import build
from stanflow.engines.toolchain.discovery import Toolchain
from stanflow.engines.workers.pool import cmdstanpy_worker
from stanflow.engines.workers.worker import (
    KEEP_MEMORY,
    MOVE_TEMPORARY,
    Worker,
    WorkerDiedError,
    explained,
)
from stanflow.errors import EngineError


class Session:
    """`data` is the path of the data file, and `output` the folder for CmdStan's own files."""

    def __init__(self, executable: Path, toolchain: Toolchain, worker: Worker, data: str) -> None:
        self.executable, self.toolchain, self.worker = executable, toolchain, worker
        self.folder = worker.folder / "run"
        self.output = self.folder / "output"
        self.output.mkdir(parents=True, exist_ok=True)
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
        return sorted(self.output.glob("*.csv"), key=lambda path: (len(path.name), path.name))


@contextmanager
def session(code: str, data: str, *, progress: bool = False) -> Iterator[Session]:
    executable, toolchain = build(code, progress=progress)
    # CmdStan reads a comma in a path as the end of a file's name.
    scratch = Path("/tmp") if "," in tempfile.gettempdir() else None
    with cmdstanpy_worker(scratch) as worker, explained(MOVE_TEMPORARY):
        variables = os.environ | KEEP_MEMORY | {"CMDSTAN": str(toolchain.cmdstan)}
        try:
            worker.call(driver.use_environment, variables)
            yield Session(executable, toolchain, worker, data)
        except WorkerDiedError as how:
            raise EngineError(f"the process that runs cmdstanpy {how}.") from None
        finally:
            if worker.alive:
                shutil.rmtree(worker.folder / "run", ignore_errors=True)
