"""All that the examples use beside the public API: `panel` starts a figure, `show` ends it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanflow.report.figures.drawing import style
from stanflow.report.figures.drawing.style import Picture

__all__ = ["panel", "show"]

_SHOWN: ContextVar[list[Picture]] = ContextVar("shown")


def panel(
    title: str, xlabel: str, ylabel: str, *, width: float = 4.6, height: float = 3
) -> tuple[Figure, Axes]:
    """A matplotlib figure with one set of axes; sizes are in inches."""
    return style.panel(title, xlabel, ylabel, width=width, height=height, left=0.72)


def show(figure: Figure, caption: str) -> None:
    """Put a figure on the example's page. A script run by itself saves it as a new PNG file."""
    if (shown := _SHOWN.get(None)) is not None:
        shown.append(Picture(figure, caption))
        return
    path = next(path for n in count(1) if not (path := Path(f"figure-{n}.png")).exists())
    figure.savefig(path, dpi=150)
    print(f"{path}: {caption}")


@contextmanager
def collected() -> Iterator[list[Picture]]:
    """The figures that are shown inside this block."""
    token = _SHOWN.set([])
    try:
        yield _SHOWN.get()
    finally:
        _SHOWN.reset(token)
