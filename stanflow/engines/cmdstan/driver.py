"""The calls of cmdstanpy. They run in a worker, where they may change the process as they like."""

import io
import logging
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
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


@dataclass(frozen=True)
class Progress:
    """A line in which a chain counts its iterations."""

    chain: int
    line: str


def use_environment(variables: Mapping[str, str]) -> None:
    """cmdstanpy hands its own environment to make and to the chains."""
    os.environ.clear()
    os.environ.update(variables)


def compile_program(file: Path, stanc: dict[str, Any], cpp: dict[str, Any]) -> Ended:
    import cmdstanpy

    try:
        cmdstanpy.compile_stan_file(file, stanc_options=stanc, cpp_options=cpp)
    except ValueError as error:
        return Ended(1, str(error))
    return Ended(0, "")


def run(executable: Path, method: str, arguments: Mapping[str, Any]) -> list[Ended]:
    """Call a method of `CmdStanModel`. The parent hears of progress, and of a failure at once."""
    with _console() as console:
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
    """`CmdStanModel.log_prob` cannot serve: it takes no unconstrained points, and no seed."""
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


class _Console(logging.Handler):
    """Takes what cmdstanpy prints of each chain, and the exit status that it logs of one."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.lines: dict[int, deque[str]] = defaultdict(lambda: deque(maxlen=_KEPT_LINES))
        self.statuses: dict[int, int] = {}
        self.complaint = ""

    def write(self, text: str) -> int:
        if found := _CHAIN.match(text):
            chain, line = int(found[1]), text[found.end() :]
            if line.startswith("Iteration:"):
                notify(Progress(chain, line))
            elif line:
                self.lines[chain].append(line)
        return len(text)

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.match(rf"{_CHAIN.pattern}error: code '(-?\d+)'", record.getMessage()):
            self.statuses[int(found[1])] = int(found[2])
            notify(self._ended(int(found[1])))

    def endings(self) -> list[Ended]:
        """Each chain's. If they all ended well but cmdstanpy objects, so does the first."""
        endings = [self._ended(chain) for chain in sorted({1, *self.lines, *self.statuses})]
        if self.complaint and not self.statuses:
            return [Ended(1, "\n".join(end.text for end in endings) or self.complaint)]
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
        console.complaint = str(error)
    finally:
        get_logger().removeHandler(console)
