"""The time and memory that stanli may take before its worker is ended.

The limits are far beyond ordinary use, so that the same seed keeps giving the same draws.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from stanflow.binding.memory_limit import memory_limit_bytes
from stanflow.derive.syntax.flow import root
from stanflow.engines.stanli.clearance.analysis import integer_arrays, per_draw
from stanflow.engines.workers.worker import TICK, Worker
from stanflow.errors import EngineError
from stanflow.language import parse
from stanflow.language.tree import Assignment, For, Index, Slice
from stanflow.language.walk import find, names, walk

SECONDS = 15.0  # of processor time: a few builds by CmdStan
SECONDS_PER_VALUE = 5e-6  # in one evaluation; twice what stanli's slowest path takes
MEMORY, MEMORY_PER_VALUE = 400e6, 3000
_BYTES_PER_OUTPUT = 24
_TIME_FACTOR_WITHOUT_FALLBACK = 100
_IDLE_SHARE = 0.1  # of a processor: a worker that gets less is taken to be stuck


class OverBudgetError(EngineError):
    """The message says which limit was passed."""


@dataclass(frozen=True)
class Budget:
    """The limits for the program `code`. `values` counts the numbers in its data.

    With no `fallback`, the limits are far wider, unless a known fault explains the memory.
    """

    values: int
    fallback: bool
    code: str

    def watch(
        self, worker: Worker, evaluations: float, outputs: float = 0, seconds: float = 0
    ) -> Callable[[], None]:
        """A function to call at each tick of one call. It raises once a limit is passed.

        A call with `seconds` of its own runs chains. Their wild first steps can fill any memory
        with the gradient of a series, such as a Bessel function's, and would do so in CmdStan too.
        """
        replaceable = self.fallback and not seconds
        seconds += SECONDS + SECONDS_PER_VALUE * (evaluations * self.values + outputs)
        seconds *= 1 if self.fallback else _TIME_FACTOR_WITHOUT_FALLBACK
        memory = MEMORY + MEMORY_PER_VALUE * self.values + _BYTES_PER_OUTPUT * outputs
        readings: list[tuple[float, int]] = []

        def check() -> None:
            import psutil

            with suppress(psutil.Error):  # the call itself notices a worker that has died
                process = psutil.Process(worker.process.pid)
                readings.append((sum(process.cpu_times()[:2]), process.memory_info().rss))
                spent, grown = (b - a for a, b in zip(readings[0], readings[-1], strict=True))
                if max(spent, _IDLE_SHARE * TICK * len(readings)) > seconds:
                    raise OverBudgetError(f"it took over {seconds:.0f} seconds")
                if grown > memory:
                    where = _growing_loop(self.code)
                    if replaceable or where or grown > memory_limit_bytes() / 2:
                        raise OverBudgetError(f"it took {grown / 1e9:.1f} GB of memory{where}")

        return check


def _growing_loop(code: str) -> str:
    """Where a program has a loop for which stanli's memory grows with the square of the rows."""
    body = per_draw(parse(code))
    integers = integer_arrays(body)
    for loop in find(For, body):
        for node in walk(loop.body):
            if isinstance(node, Assignment) and root(node.target) in integers:
                return f" for a loop that fills an array of integers (line {node.span.line})"
            for part in find(Slice, node.indices if isinstance(node, Index) else ()):
                if (loop.variable in names(part.lower)) != (loop.variable in names(part.upper)):
                    return f" for a loop over slices of changing length (line {node.span.line})"
    return ""
