"""The time and memory that stanli may take before its worker is ended.

The limits are far beyond ordinary use, so that the same seed keeps giving the same draws.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from stanflow.binding.memory import capacity
from stanflow.engines.worker import TICK, Worker
from stanflow.errors import EngineError

SECONDS = 15.0  # of processor time: a few builds by CmdStan
SECONDS_PER_VALUE = 5e-6  # in one evaluation; twice what stanli's slowest path takes
MEMORY, MEMORY_PER_VALUE = 400e6, 3000
_BYTES_PER_OUTPUT = 24
_PATIENCE_WITHOUT_FALLBACK = 100
_IDLE_SHARE = 0.1  # of a processor: a worker that gets less is taken to be stuck


class OverBudgetError(EngineError):
    """The message says which limit was passed."""


@dataclass(frozen=True)
class Budget:
    """For a program whose data hold so many `values`. With no `fallback`, limits are wider."""

    values: int
    fallback: bool

    def watch(
        self, worker: Worker, evaluations: float, outputs: float, seconds: float
    ) -> Callable[[], None]:
        """A check, for each tick, on a call that writes so many numbers and may add `seconds`."""
        seconds += SECONDS + SECONDS_PER_VALUE * (evaluations * self.values + outputs)
        seconds *= 1 if self.fallback else _PATIENCE_WITHOUT_FALLBACK
        memory = MEMORY + MEMORY_PER_VALUE * self.values + _BYTES_PER_OUTPUT * outputs
        readings: list[tuple[float, int]] = []

        def check() -> None:
            import psutil

            with suppress(psutil.Error):  # the call itself notices a worker that has died
                launched = psutil.Process(worker.process.pid)
                # In a virtual environment on Windows, Python is the child of a launcher.
                process = [launched, *(launched.children() if psutil.WINDOWS else ())][-1]
                readings.append((sum(process.cpu_times()[:2]), process.memory_info().rss))
                spent, grown = (b - a for a, b in zip(readings[0], readings[-1], strict=True))
                if max(spent, _IDLE_SHARE * TICK * len(readings)) > seconds:
                    raise OverBudgetError(f"it took over {seconds:.0f} seconds")
                if grown > (memory if self.fallback else max(memory, capacity() / 2)):
                    raise OverBudgetError(f"it took over {grown / 1e9:.1f} GB of memory")

        return check
