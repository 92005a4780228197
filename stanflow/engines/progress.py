"""Progress bars, shown only in a terminal or a notebook."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ITERATION = re.compile(r"Iteration: +(\d+) / (\d+).*\((Warmup|Sampling)\)")


def watched() -> bool:
    """Whether a person can see a live display."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def bars(labels: list[str], *, show: bool = True) -> Iterator[Callable[[int, float, str], None]]:
    """A function of (bar, share done, phase) that moves one of the bars."""
    if not (show and watched()):
        yield lambda bar, share, phase: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.fields[phase]}")
    with Progress(
        "{task.description}", *columns, console=Console(stderr=True), transient=True
    ) as display:
        tasks = [display.add_task(label, total=None, phase="") for label in labels]
        yield lambda bar, share, phase: display.update(
            tasks[bar], completed=share, total=1, phase=phase
        )


@contextmanager
def chain_bars(chains: int, *, show: bool) -> Iterator[Callable[[int, str], bool]]:
    """A function of (chain, line of Stan's output) that says if the line was one of progress."""
    with bars([f"Chain {chain + 1}" for chain in range(chains)], show=show) as move:

        def read(chain: int, line: str) -> bool:
            if found := _ITERATION.search(line):
                phase = "warming up" if found[3] == "Warmup" else "sampling"
                move(chain, int(found[1]) / int(found[2]), phase)
            return found is not None

        yield read
