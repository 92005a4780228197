"""How every figure looks, and how it gets into a page.

Figures are plain matplotlib objects whose margins follow from counting characters: pyplot and
layout engines, which measure text, are too slow.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import matplotlib.style
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, blended_transform_factory
from rich.cells import cell_len

from stanflow.report.figures.drawing import svg, ticks
from stanflow.report.pages.blocks import Image
from stanflow.report.text import distinct, printable, wrapped
from stanflow.wording import listed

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
_FEW_ROWS = 8
_USUAL_TICKS = 5
_LINE = 0.15
_LABEL_AND_TICKS = 0.37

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
_stock: list[tuple[Figure, Axes]] = []


@dataclass(frozen=True)
class Picture:
    """A matplotlib figure, with a caption that says what to see in it."""

    figure: Figure
    caption: str = ""

    @cached_property
    def image(self) -> Image:
        width, height = (round(_PIXELS_PER_INCH * side) for side in self.figure.get_size_inches())
        with styled():
            address = svg.address(self.figure)
        return Image(address, width, height, self.caption, str(self.figure.get_label()))


@contextmanager
def styled() -> Iterator[None]:
    """Apply our style inside a block or a decorated function, then restore the user's."""
    if matplotlib.rcParams["svg.hashsalt"] == _RC["svg.hashsalt"]:  # inside it already
        yield
        return
    with matplotlib.style.context(_RC, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@styled()
def stock_panels(count: int) -> None:
    """Make blank panels ahead of need. Axes and their ticks are a third of a figure's cost."""
    for _ in range(count):
        figure, axes = _blank()
        for axis in (axes.xaxis, axes.yaxis):
            axis.get_major_ticks(_USUAL_TICKS)
        _stock.append((figure, axes))


def _blank() -> tuple[Figure, Axes]:
    figure = Figure()
    return figure, figure.add_axes((0, 0, 1, 1))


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
    """A figure with one set of axes; sizes are in inches. `below` adds room for tall ticks.

    Long titles and labels wrap. The figure's own label describes it in full.
    """
    titles = wrapped(title, int(width * 12.5), 4)
    xlabels = wrapped(xlabel, int((width - left - right + 0.18) * 13), 2)
    ylabels = wrapped(ylabel, int((height - 0.5) * 13), 3)
    above, under, beside = (_LINE * (len(lines) - 1) for lines in (titles, xlabels, ylabels))
    height += below + above + under + beside
    figure, axes = _stock.pop() if _stock else _blank()
    figure.set_size_inches(width, height)
    drawn = " against ".join(filter(None, (ylabel, xlabel)))
    figure.set_label(printable(": ".join(filter(None, (title, drawn)))))
    bottom, top = below + under + (0.5 if xlabel else 0.3), above + (0.32 if title else 0.12)
    box = Bbox.from_extents(left / width, bottom / height, 1 - right / width, 1 - top / height)
    axes.set_position(box.bounds)
    axes.set_in_layout(True)
    # Labels at fixed places spare matplotlib from measuring every tick.
    figure.text(0.08 / width, 1 - (0.2 + above) / height, "\n".join(titles), size=9.5)
    axes.set(xlabel="\n".join(xlabels), ylabel="\n".join(ylabels))
    axes.xaxis.set_label_coords(0.5, -(0.28 + below) / (height - bottom - top))
    at_edge = blended_transform_factory(figure.transFigure, axes.transAxes)
    axes.yaxis.set_label_coords((0.19 + beside) / width, 0.5, at_edge)
    ticks.readable(axes)
    if ylabel:
        axes.set_axes_locator(partial(_clear_of_ticks, box, width, _LABEL_AND_TICKS + beside))
    return figure, axes


def axis_name(element: str) -> str:
    """An element's name for an axis, or its variable's if the name is too long."""
    return element if cell_len(element) <= 22 else element.partition("[")[0]


def _clear_of_ticks(box: Bbox, width: float, margin: float, axes: Axes, _: object) -> Bbox:
    """The place of the axes when they are drawn, with room for the vertical ticks' labels."""
    left = max(box.x0, (margin + ticks.width_of_y(axes)) / width)
    return Bbox.from_extents(left, box.y0, box.x1, box.y1)


def rows_panel(
    labels: Sequence[str],
    title: str = "",
    xlabel: str = "",
    *,
    width: float = 4.4,
    row: float = 0.17,
    counts: Iterable[int] | None = None,
) -> tuple[Figure, Axes]:
    """A panel with one named row for each label, at y = 0, 1, ... from the top.

    Long labels wrap, and longer ones are cut where they are alike. `counts` follow the labels.
    """
    names = distinct(labels, (4 if len(labels) <= _FEW_ROWS else 2) * LABEL_CELLS - 14)
    if counts is not None:
        names = [f"{name} (n = {n:,})" for name, n in zip(names, counts, strict=True)]
    lines = [wrapped(name, LABEL_CELLS + 2) for name in names]
    shown = ["\n".join(each) for each in lines]
    left = 0.25 + 0.068 * max((cell_len(line) for each in lines for line in each), default=0)
    row = max(row, 0.03 + 0.14 * max(map(len, lines), default=1))
    height = 0.95 + row * max(len(shown), 3)
    figure, axes = panel(title, xlabel, width=max(width, left + 2.3), height=height, left=left)
    figure.set_label(f"{figure.get_label()}, for {printable(listed(list(labels), 3))}")
    axes.set_yticks([])
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    beside = axes.get_yaxis_transform()
    for k, label in enumerate(shown):
        axes.text(
            -0.02, k, label, transform=beside, ha="right", va="center", size=8, linespacing=1.05
        )
    return figure, axes


@styled()
def save(figure: Figure, path: Path) -> None:
    """Write SVG, PDF or PNG, by the suffix."""
    figure.savefig(path, dpi=200)
