"""Progress bars, shown only in a terminal or a notebook."""

import html
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_ITERATION = re.compile(r"Iteration: +(\d+) / (\d+).*\((Warmup|Sampling)\)")


type Move = Callable[[int, float, str], None]


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def watched() -> bool:
    """Whether a person can see a live display."""
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def bars(labels: list[str], *, show: bool = True) -> AbstractContextManager[Move]:
    """A function of (bar, share done, phase) that moves one of the bars."""
    if not (show and watched()):
        return nullcontext(lambda bar, share, phase: None)
    return _notebook_bars(labels) if _in_notebook() else _terminal_bars(labels)


@contextmanager
def _notebook_bars(labels: list[str]) -> Iterator[Move]:
    """Plain HTML, since rich's bars need ipywidgets there."""
    from IPython.display import HTML, display

    rows = [f"<progress></progress> {html.escape(label)}" for label in labels]
    output, last_update = display(HTML("<br>".join(rows)), display_id=True), 0.0

    def move(bar: int, share: float, phase: str) -> None:
        nonlocal last_update
        caption = html.escape(f"{labels[bar]} {share:.0%} {phase}")
        rows[bar] = f'<progress value="{share:.3f}"></progress> {caption}'
        if share == 1 or time.monotonic() > last_update + 0.2:
            last_update = time.monotonic()
            output.update(HTML("<br>".join(rows)))

    try:
        yield move
    finally:
        output.update(HTML(""))


@contextmanager
def _terminal_bars(labels: list[str]) -> Iterator[Move]:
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
def chain_bars(chains: int, *, show: bool) -> Iterator[Callable[[tuple[int, str]], None]]:
    """A bar for each chain. Yields a function of (chain's index, line of Stan's output)."""
    with bars([f"Chain {chain + 1}" for chain in range(chains)], show=show) as move:

        def show_progress(note: tuple[int, str]) -> None:
            if match := _ITERATION.search(note[1]):
                phase = "warming up" if match[3] == "Warmup" else "sampling"
                move(note[0], int(match[1]) / int(match[2]), phase)

        yield show_progress
