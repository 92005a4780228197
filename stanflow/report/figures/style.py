"""How every figure looks, and how it gets into a page.

Figures are plain matplotlib objects with fixed margins: pyplot and layout engines are never used.
They are written as SVG whose text is left to the browser, which has fonts for every script.
"""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib.style
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from stanflow.report.pages.blocks import Image
from stanflow.report.text import shorten

INK = "#1f2933"
GREY = "#7b8794"
BLUE = "#2563a8"
MID = "#7fa9d6"
PALE = "#c3d8ee"
RED = "#c2372b"
AMBER = "#c77c02"
COLOURS = (BLUE, "#e08a1e", "#2a9270", "#a8559b", "#56b4e9", "#8c6d31", RED, GREY)
LABEL_CELLS = 34
_PIXELS_PER_INCH = 96

_RC: dict[str, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica Neue", "Arial"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.formatter.limits": (-4, 7),
    "axes.prop_cycle": cycler(color=COLOURS),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.loc": "upper right",
    "svg.fonttype": "none",
    "svg.hashsalt": "stanflow",
}


@dataclass(frozen=True)
class Picture:
    """A matplotlib figure, with a caption that says what to see in it."""

    figure: Figure
    caption: str = ""

    @cached_property
    def image(self) -> Image:
        width, height = (round(_PIXELS_PER_INCH * side) for side in self.figure.get_size_inches())
        return Image(image(self.figure), width, height, self.caption)


@contextmanager
def styled() -> Iterator[None]:
    """Apply our style inside a block or a decorated function, then restore the user's."""
    if matplotlib.rcParams["svg.hashsalt"] == _RC["svg.hashsalt"]:  # inside it already
        yield
        return
    with matplotlib.style.context(_RC, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panel(
    title: str = "",
    xlabel: str = "",
    ylabel: str = "",
    *,
    width: float = 3.55,
    height: float = 2.6,
    left: float = 0.7,
    right: float = 0.18,
    below: float = 0,
) -> tuple[Figure, Axes]:
    """A figure with one set of axes; sizes are in inches. `below` adds room for tall ticks."""
    height += below
    figure = Figure((width, height))
    bottom, top = below + (0.5 if xlabel else 0.3), 0.32 if title else 0.12
    axes = figure.add_axes(
        (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    )
    # Labels at fixed places spare matplotlib from measuring every tick.
    figure.text(0.08 / width, 1 - 0.2 / height, shorten(title, int(width * 13.5)), size=9.5)
    axes.set_xlabel(shorten(xlabel, int(width * 12)))
    axes.set_ylabel(shorten(ylabel, int(height * 12)))
    axes.xaxis.set_label_coords(0.5, -(0.28 + below) / (height - bottom - top))
    axes.yaxis.set_label_coords((0.19 - left) / (width - left - right), 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, axes


def rows_panel(
    labels: Sequence[str],
    title: str = "",
    xlabel: str = "",
    *,
    width: float = 4.4,
    row: float = 0.17,
) -> tuple[Figure, Axes]:
    """A panel with one named row for each label, at y = 0, 1, ... from the top."""
    shown = [shorten(label, LABEL_CELLS) for label in labels]
    left = 0.25 + 0.068 * max(map(cell_len, shown), default=0)
    height = 0.95 + row * max(len(shown), 3)
    figure, axes = panel(title, xlabel, width=max(width, left + 2.3), height=height, left=left)
    axes.set_yticks([])
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    beside = axes.get_yaxis_transform()
    for k, label in enumerate(shown):
        axes.text(-0.02, k, label, transform=beside, ha="right", va="center", size=8)
    return figure, axes


@styled()
def save(figure: Figure, path: Path) -> None:
    """Write SVG, PDF or PNG, by the suffix."""
    figure.savefig(path, dpi=200)


def image(figure: Figure) -> str:
    """The figure as a `data:` address for an `<img>`."""
    text = io.StringIO()
    with styled():
        FigureCanvasSVG(figure).print_svg(text, metadata={"Date": None, "Creator": None})  # type: ignore[no-untyped-call]
    return "data:image/svg+xml;base64," + base64.b64encode(text.getvalue().encode()).decode()
