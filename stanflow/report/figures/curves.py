"""Figures of an `Estimate`: curves with their bands and the data, or a row for each interval."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from rich.cells import cell_len

from stanflow.arrays import Array
from stanflow.errors import StanflowError
from stanflow.estimands.estimand import Estimand, Observed
from stanflow.report.figures.drawing import style, ticks
from stanflow.report.text import distinct, printable

MOST_FACETS, MOST_NAMED_ROWS = 120, 150
_MOST_OVERLAID = 4
_MOST_DOTS, _BINS, _ROWS_IN_A_BIN = 1500, 12, 15
_FEW_PLACES = 30


class ShownFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        with style.styled():
            self.savefig(file, format="png", dpi=120)
        return file.getvalue()


@dataclass(frozen=True)
class Curves:
    """The `bands` are `(lower, mean, upper)` by curve, part and place along `x`."""

    x: pd.Index
    bands: Array
    names: list[str]
    parts: list[str]
    observed: Observed | None

    @classmethod
    def of(cls, estimand: Estimand, table: pd.DataFrame) -> "Curves":
        assert estimand.curve is not None
        axes = list(estimand.axes)
        bands = table[["lower", "mean", "upper"]].to_numpy().T.reshape(3, *map(len, axes))
        bands, x = np.moveaxis(bands, estimand.curve + 1, -1), axes.pop(estimand.curve)
        parts = _names([axes.pop()]) if estimand.parts else [""]
        names = list(estimand.curve_names) or _names(axes, titled=len(axes) > 1)
        return cls(
            x, bands.reshape(3, len(names), len(parts), len(x)), names, parts, estimand.observed
        )

    @property
    def has_labels(self) -> bool:
        return self.x.dtype.kind not in "iuf"

    @property
    def is_crowded(self) -> bool:
        """Whether the labels along x must be turned upright."""
        return self.has_labels and len(self.x) * max(len(str(each)) for each in self.x) > 40

    @property
    def labels(self) -> list[str]:
        return distinct(self.x, 24)

    @property
    def room_below(self) -> float:
        """The inches that upright labels take."""
        return ticks.CHARACTER * max(map(cell_len, self.labels)) if self.is_crowded else 0

    def draw(self, axes: Axes, curves: Sequence[int], label: str = "") -> None:
        """Draw these curves, each with its data, in colours that no curve on the axes has yet."""
        lines, before = list(product(curves, range(len(self.parts)))), len(_curves_on(axes))
        places = np.arange(len(self.x)) if self.has_labels else self.x.to_numpy()
        order = np.argsort(places)
        titles = (
            ", ".join(filter(None, (label, self.names[k] * (len(curves) > 1), self.parts[part])))
            for k, part in lines
        )
        names = distinct(titles, style.LABEL_CELLS)
        for k, ((curve, part), name) in enumerate(zip(lines, names, strict=True)):
            colour = style.COLOURS[(before + k) % len(style.COLOURS)]
            lower, mean, upper = self.bands[:, curve, part, order]
            shift = 0.5 * ((k + 0.5) / len(lines) - 0.5) * self.has_labels
            if self.has_labels or len(places) == 1:
                axes.vlines(places + shift, lower, upper, colour, linewidth=2, zorder=4)
                axes.plot(places + shift, mean, "s", color=colour, ms=4.5, label=name, zorder=4)
            else:
                axes.fill_between(places[order], lower, upper, color=colour, alpha=0.22, lw=0)
                axes.plot(places[order], mean, color=colour, label=name, zorder=4)
            self._draw_data(axes, curve, part, colour if len(lines) > 1 else style.INK, shift)
        if self.has_labels:
            axes.set_xticks(places, self.labels, rotation=90 * self.is_crowded)
            axes.set_xlim(-0.6, len(places) - 0.4)
        elif len(places) <= 3:
            axes.set_xticks(places)
            axes.margins(x=0.15)

    def _draw_data(self, axes: Axes, curve: int, part: int, colour: str, shift: float) -> None:
        if (observed := self.observed) is None:
            return
        x = self.x.get_indexer(pd.Index(observed.x)) if self.has_labels else observed.x
        rows = (observed.curve == curve) & ~np.isnan(observed.values[:, part])
        rows &= (x >= 0) if self.has_labels else _near(x, self.x.to_numpy())
        x, y = x[rows] * 1.0, observed.values[rows, part]
        if observed.shares:
            x, y = _pooled(x, y, observed.trials[rows, part % observed.trials.shape[1]])
        elif self.has_labels or len(self.x) <= 3:
            step = 1 if self.has_labels else np.ptp(self.x.to_numpy()) / 2
            x = x + 0.08 * step * np.random.default_rng(0).uniform(-1, 1, len(x))
        shown = np.random.default_rng(0).permutation(len(x))[:_MOST_DOTS]
        size, alpha = (3.8, 0.85) if len(x) <= 40 else (2.2, 0.35)
        beside = shift + 0.12 * self.has_labels * observed.shares
        axes.plot(x[shown] + beside, y[shown], "o", color=colour, ms=size, mew=0, alpha=alpha)


@style.styled()
def plot(estimand: Estimand, table: pd.DataFrame, axes: Axes | None, label: str = "") -> Figure:
    """Draw on `axes`, or else in a new figure, which has a facet for each of many curves."""
    if estimand.curve is None:
        return _intervals(estimand, table, axes)
    curves = Curves.of(estimand, table)
    count = len(curves.names)
    if axes is None and count > (1 if estimand.parts else _MOST_OVERLAID):
        return _facets(estimand, curves)
    axes = axes or _new_axes(3.4 + curves.room_below)
    curves.draw(axes, range(count), label)
    axes.set(xlabel=printable(curves.x.name), ylabel=printable(estimand.noun))
    if label or count * len(curves.parts) > 1:
        others = [
            a
            for k, a in enumerate(estimand.axes)
            if k != estimand.curve and not estimand.curve_names
        ]
        legend(axes, ", ".join(str(name) for axis in others for name in axis.names))
    return _figure_of(axes)


def _new_axes(height: float) -> Axes:
    axes = ShownFigure((5, height), layout="constrained").add_subplot()
    ticks.readable(axes, 7)
    return axes


def legend(axes: Axes, title: str = "", *, beside: bool = False) -> None:
    """Name every line. Matplotlib by itself would skip a label that starts with an underscore."""
    lines = _curves_on(axes)
    axes.legend(
        lines,
        [str(line.get_label()) for line in lines],
        title=printable(title),
        loc="upper left" if beside else "best",
        bbox_to_anchor=(1, 1) if beside else None,
    )


def _curves_on(axes: Axes) -> list[Line2D]:
    return [line for line in axes.lines if line.get_zorder() == 4]


def _facets(estimand: Estimand, curves: Curves) -> Figure:
    count = len(curves.names)
    if count > MOST_FACETS:
        raise StanflowError(
            f"{count:,} curves are too many to draw. Choose at most {MOST_FACETS} of them, as with "
            "at={'group': ['a', 'b']}."
        )
    across = min(count, max(3, math.ceil(math.sqrt(count))))
    down, side = math.ceil(count / across), 2.1 if count <= 9 else 1.35
    width, height = 0.9 + side * across, 0.8 + 0.9 * side * down + curves.room_below
    figure = ShownFigure((width, height))
    margins = {"left": 0.75 / width, "right": 1 - 0.1 / width, "top": 1 - 0.3 / height}
    grid = figure.add_gridspec(
        down,
        across,
        bottom=(0.6 + curves.room_below) / height,
        hspace=0.35,
        wspace=0.12,
        **margins,
    )
    panels = [figure.add_subplot(grid[k]) for k in range(count)]
    titles = distinct(curves.names, int(13 * side))
    for k, axes in enumerate(panels):
        ticks.readable(axes, 4)
        curves.draw(axes, [k])
        axes.set_title(titles[k], size=8, pad=2)
        axes.tick_params(labelleft=k % across == 0, labelbottom=k >= count - across)
    limits = np.array([(*axes.get_xlim(), *axes.get_ylim()) for axes in panels])
    lowest, highest = limits.min(axis=0), limits.max(axis=0)
    for axes in panels:
        axes.set(xlim=(lowest[0], highest[1]), ylim=(lowest[2], highest[3]))
    figure.supxlabel(printable(curves.x.name), y=0.1 / height, size=9)
    figure.supylabel(printable(estimand.noun), x=0.08 / width, size=9)
    if estimand.parts:
        legend(panels[0], str(estimand.axes[-1].name))
    return figure


def _intervals(estimand: Estimand, table: pd.DataFrame, axes: Axes | None) -> Figure:
    """A row for each estimate. Too many to name are sorted."""
    names = _names(estimand.axes, titled=len(estimand.axes) > 1)
    if not (named := len(table) <= MOST_NAMED_ROWS):
        table = table.sort_values("mean", ascending=False)
    height = 0.9 + 0.17 * max(len(table), 3) if named else 5
    axes = axes or _new_axes(height)
    rows = np.arange(len(table))
    if estimand.null is not None:
        axes.axvline(estimand.null, color=style.GREY, linewidth=0.7)
    axes.hlines(rows, table["lower"], table["upper"], style.MID, linewidth=2.2 if named else 0.5)
    axes.plot(table["mean"], rows, "o", color=style.BLUE, ms=4 if named else 1.5)
    axes.set_yticks(rows * 1.0 if named else [], distinct(names * named, style.LABEL_CELLS))
    axes.set(xlabel=printable(estimand.noun), ylim=(len(rows) - 0.4, -0.6))
    if len(estimand.axes) == 1:
        axes.set_ylabel(printable(", ".join(map(str, estimand.axes[0].names))))
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)
    return _figure_of(axes)


def _figure_of(axes: Axes) -> Figure:
    figure = axes.figure.figure  # the axes may be in a subfigure
    assert isinstance(figure, Figure)
    return figure


def _names(axes: Sequence[pd.Index], *, titled: bool = False) -> list[str]:
    """A name for each combination of labels. Numbers, or all if `titled`, say what they count."""

    def texts(axis: pd.Index) -> list[str]:
        levels = [axis.get_level_values(k) for k in range(axis.nlevels)]
        words = (
            [
                f"{level.name} = {each}" if titled or level.dtype.kind in "biuf" else str(each)
                for each in level
            ]
            for level in levels
        )
        return [", ".join(each) for each in zip(*words, strict=True)]

    return [", ".join(each) for each in product(*map(texts, axes))]


def _near(x: Array, places: Array) -> Array:
    """Which values lie within the places, or just outside them."""
    margin = 0.02 * np.ptp(places)
    return np.asarray((places.min() - margin <= x) & (x <= places.max() + margin))


def _pooled(x: Array, shares: Array, trials: Array) -> tuple[Array, Array]:
    """The share at each distinct place, or in bins of neighbours if those have few trials."""
    distinct, bins = np.unique(x, return_inverse=True)
    if len(distinct) > _FEW_PLACES and trials.sum() < _ROWS_IN_A_BIN * len(distinct):
        count = int(np.clip(trials.sum() // _ROWS_IN_A_BIN, 2, _BINS))
        edges = np.quantile(x, np.linspace(0, 1, count + 1)[1:-1])
        bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    totals = np.bincount(bins, trials)
    return np.bincount(bins, x * trials) / totals, np.bincount(bins, shares * trials) / totals
