"""Kaplan-Meier curves of censored data, over those of replicates that are censored alike."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from stanflow.predictive.replicates.partitions import Partition
from stanflow.predictive.survival.curves import Curve, Survival, is_logarithmic
from stanflow.predictive.survival.events import Censored
from stanflow.report.figures.drawing import marks, style, ticks
from stanflow.report.figures.drawing.style import Picture
from stanflow.report.text import distinct, shorten

_MOST_TICKS = 300
_RED = " The red dot marks the share that the finding quotes."


def plan(result: Survival) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name."""
    found: dict[str, Callable[[], Picture]] = {
        "survival": partial(_overall, result.data, result.overall)
    }
    for partition, curves in result.parts.items():
        found[f"survival by {partition.title}"] = partial(_by_part, result.data, partition, curves)
    return found


def _panel(data: Censored, heading: str) -> tuple[Figure, Axes]:
    ylabel = f"share {'above' if data.side > 0 else 'below'}"
    figure, axes = style.panel(heading, data.title, ylabel)
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if is_logarithmic(data):
        axes.set(xscale="log", xlabel=f"{shorten(data.title, 24)} (logarithmic axis)")
        axes.xaxis.set_major_formatter(lambda value, _: ticks.label(value))
        axes.xaxis.set_minor_locator(NullLocator())
    return figure, axes


def _line(axes: Axes, side: int, curve: Curve, colour: str, label: str = "") -> None:
    x = side * curve.grid
    axes.step(x, curve.observed, where="post", color=colour, label=label)
    if curve.blamed:
        axes.plot(x[curve.worst], curve.observed[curve.worst], "o", color=style.RED, ms=5, zorder=4)


def _overall(data: Censored, curve: Curve) -> Picture:
    figure, axes = _panel(data, "Kaplan-Meier curves of data and replicates")
    marks.ribbons(axes, data.side * curve.grid, curve.bands, "post")
    _line(axes, data.side, curve, style.INK)
    caption = (
        "The line is the data; at each value the bands hold 50% and 90% of the replicates, which "
        "are censored as the data were."
    )
    limits = np.unique(data.times[~data.events])
    if 0 < len(limits) <= _MOST_TICKS:
        heights = curve.observed[np.searchsorted(curve.grid, limits, "right") - 1]
        axes.plot(data.side * limits, heights, "|", color=style.INK, ms=4.5, mew=0.6)
        caption += " Ticks mark censored values."
    return Picture(figure, caption + _RED * curve.blamed)


def _by_part(data: Censored, partition: Partition, curves: list[Curve]) -> Picture:
    figure, axes = _panel(data, f"Kaplan-Meier curves by {partition.title}")
    names = distinct((curve.label for curve in curves), 24)
    for curve, name, colour in zip(curves, names, style.COLOURS, strict=False):
        x, bands = data.side * curve.grid, curve.bands
        axes.fill_between(x, bands[0], bands[4], step="post", color=colour, alpha=0.2, lw=0)
        _line(axes, data.side, curve, colour, f"{name} (n = {curve.rows:,})")
    # Labels are passed by hand, because matplotlib drops those that start with an underscore.
    lines = [line for line in axes.lines if line.get_marker() == "None"]
    corner = "upper right" if data.side > 0 else "upper left"
    axes.legend(lines, [str(line.get_label()) for line in lines], loc=corner)  # type: ignore[call-overload]
    caption = "Lines are the data; the band of the same colour holds 90% of the replicates."
    if len(curves) < len(partition.labels):
        caption += f" Shown: {len(curves)} of the {len(partition.labels):,} that were tested."
    return Picture(figure, caption + _RED * any(curve.blamed for curve in curves))
