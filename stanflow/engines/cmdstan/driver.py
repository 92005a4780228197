"""The calls of cmdstanpy. They run in a worker, where they may change the process as they like."""

import io
import logging
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stanflow.engines.workers.serving import notify

_KEPT_LINES = 2000
_CHAIN = re.compile(r"Chain \[(\d+)\] ?")


@dataclass(frozen=True)
class Ended:
    """A finished chain or command: its exit status, and the end of what it printed."""

    status: int
    text: str
    chain: int = 1


def run(executable: Path, method: str, arguments: Mapping[str, Any]) -> list[Ended]:
    """Call a method of `CmdStanModel`, and return how each chain ended.

    Meanwhile the parent is notified of each line of progress, with its chain's index, and of a
    failed chain's `Ended`.
    """
    is_nuts = method == "sample" and not arguments.get("fixed_param")
    with _console() as console, _draws_unread() if is_nuts else nullcontext():
        getattr(_model(executable), method)(show_console=True, sig_figs=17, **arguments)
    return console.endings()


def generate(executable: Path, given: Path, arguments: Mapping[str, Any]) -> list[Ended]:
    """The generated quantities of the draws in the CSV file `given`.

    cmdstanpy takes draws only as a fit, so they go into the file of a fit of no draws.
    """
    with _console() as console:
        model = _model(executable)
        fit = model.sample(
            arguments["data"],
            chains=1,
            seed=arguments["seed"],
            fixed_param=True,
            iter_sampling=0,
            output_dir=given.parent / "stand-in",
            show_console=True,
        )
        given.replace(fit.csv_files[0])
        console.lines.clear()
        model.generate_quantities(previous_fit=fit, show_console=True, sig_figs=17, **arguments)
    return console.endings()


def count_unconstrained(executable: Path, draw: str, data: str) -> int:
    """The length of the gradient at the one draw in a CSV file."""
    return len(_model(executable).log_prob(draw, data).columns) - 1


def log_densities(executable: Path, points: str, data: str, seed: int, out: Path) -> list[Ended]:
    """Run CmdStan's `log_prob`. cmdstanpy's method takes no unconstrained points, and no seed."""
    from cmdstanpy.utils import do_command

    command = [_model(executable).exe_file, "log_prob", f"unconstrained_params={points}", "data"]
    command += [f"file={data}", "random", f"seed={seed}", "output", f"file={out}", "sig_figs=17"]
    printed = io.StringIO()
    try:
        do_command(command, fd_out=printed)
    except RuntimeError:
        return [Ended(1, printed.getvalue())]
    return [Ended(0, printed.getvalue())]


def _model(executable: Path) -> Any:
    import cmdstanpy

    return cmdstanpy.CmdStanModel(exe_file=executable)


@contextmanager
def _draws_unread() -> Iterator[None]:
    """Have `sample` make no fit, for which it would hold two chains' whole files in memory.

    The parent reads and checks those files itself, a few rows at a time.
    """
    from cmdstanpy import CmdStanMCMC

    from_files = vars(CmdStanMCMC)["from_files"]
    CmdStanMCMC.from_files = lambda *_, **__: None
    try:
        yield
    finally:
        CmdStanMCMC.from_files = from_files


class _Console(logging.Handler):
    """Collects each chain's output as cmdstanpy prints it, and the exit statuses that it logs."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.lines: dict[int, deque[str]] = defaultdict(lambda: deque(maxlen=_KEPT_LINES))
        self.statuses: dict[int, int] = {}
        self.error = ""

    def write(self, text: str) -> int:
        if match := _CHAIN.match(text):
            chain, line = int(match[1]), text[match.end() :]
            if line.startswith("Iteration:"):
                notify((chain - 1, line))
            elif line:
                self.lines[chain].append(line)
        return len(text)

    def emit(self, record: logging.LogRecord) -> None:
        if match := re.match(rf"{_CHAIN.pattern}error: code '(-?\d+)'", record.getMessage()):
            self.statuses[int(match[1])] = int(match[2])
            notify(self._ended(int(match[1])))

    def endings(self) -> list[Ended]:
        """How each chain ended. An error of cmdstanpy's alone counts as the first chain's."""
        endings = [self._ended(chain) for chain in sorted({1, *self.lines, *self.statuses})]
        if self.error and not self.statuses:
            return [Ended(1, "\n".join(end.text for end in endings) or self.error)]
        return endings

    def _ended(self, chain: int) -> Ended:
        return Ended(self.statuses.get(chain, 0), "\n".join(self.lines[chain]), chain)


@contextmanager
def _console() -> Iterator[_Console]:
    from cmdstanpy.utils import get_logger

    console = _Console()
    get_logger().addHandler(console)
    try:
        with redirect_stdout(console):
            yield console
    except (RuntimeError, ValueError) as error:
        console.error = str(error)
    finally:
        get_logger().removeHandler(console)
