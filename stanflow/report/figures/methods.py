"""Figures that set methods side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanflow.arrays import Array
from stanflow.comparison.methods import Contest, Entry
from stanflow.report.figures.drawing import marks, style
from stanflow.report.text import distinct

FIRST_STEPS = 50
LAGS = 40
_TRACE_STEPS = 1000
_COLOURS = style.COLOURS[:7]


def _line(k: int) -> dict[str, Any]:
    return {"color": _COLOURS[k % 7], "linestyle": ("-", "--", ":")[k // 7 % 3]}


def _with_legend(title: str, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    return style.panel(title, xlabel, ylabel, width=5.4, height=3.2, right=1.45)


def _legend(axes: Axes, labels: Sequence[str]) -> None:
    """Add a legend. Labels are passed to it, since matplotlib hides those that start with `_`."""
    handles = [artist for artist in axes.get_children() if artist.get_gid() == "listed"]
    names = distinct(labels, 16)
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1.04), labelspacing=0.3)


def _density(draws: Array) -> tuple[Array, Array] | None:
    """A density curve; None if there are too few different values to draw one."""
    return marks.density(draws) if len(np.unique(draws)) >= 10 else None


def _truth(contest: Contest, element: str) -> tuple[Array, Array] | None:
    if contest.reference is not None:
        return _density(contest.reference.draws(element))
    low, high = contest.exact[element].ppf([0.0005, 0.9995])
    x = np.linspace(low, high, 200)
    return x, contest.exact[element].pdf(x)


@style.styled()
def posteriors(contest: Contest, element: str) -> Figure:
    """Each method's density of one parameter, over the reference."""
    figure, axes = _with_legend(f"Posterior of {element}", element, "density")
    labels, truth = [], _truth(contest, element)
    if truth is not None:
        axes.fill_between(*truth, color="#dde2e8", linewidth=0, gid="listed")
        labels.append("reference" if contest.reference else "exact")
    for k, (label, entry) in enumerate(contest.entries.items()):
        draws = entry.draws(element)
        if (curve := _density(draws)) is not None:
            axes.plot(*curve, gid="listed", **_line(k))
        else:  # a coarse grid
            x, counts = np.unique(draws, return_counts=True)
            height = counts / draws.size / (np.diff(x).min() if len(x) > 1 else np.inf)
            axes.plot(x, height, "o", gid="listed", color=_line(k)["color"], markersize=4)
        labels.append(label)
    if truth is not None:  # one wild method must not flatten the others
        margin = np.ptp(truth[0]) / 2
        left, right = axes.get_xlim()
        axes.set_xlim(max(left, truth[0][0] - margin), min(right, truth[0][-1] + margin))
        axes.set_ylim(0, min(axes.get_ylim()[1], 2.5 * truth[1].max()))
    _legend(axes, labels)
    return figure


@style.styled()
def bars(
    values: Mapping[str, float], title: str, xlabel: str, limit: float | None = None
) -> Figure:
    """One bar for each method; those beyond `limit` are red."""
    figure, axes = style.rows_panel(list(values), title, xlabel)
    lengths = np.nan_to_num(list(values.values()), posinf=0)
    colours = [style.RED if limit and length > limit else style.BLUE for length in lengths]
    axes.barh(range(len(lengths)), lengths, 0.65, color=colours)
    if limit:
        axes.axvline(limit, color=style.GREY, linestyle="--", linewidth=1)
    return figure


@style.styled()
def trace(label: str, entry: Entry, element: str) -> Figure:
    """The first kept draws of every chain."""
    figure, axes = style.panel(
        f"Trace of {element}: {label}", "draw", style.axis_name(element), height=2.3
    )
    axes.plot(entry.draws(element)[:, :_TRACE_STEPS].T, linewidth=0.5, alpha=0.8)
    return figure


@style.styled()
def autocorrelations(contest: Contest, labels: Sequence[str], element: str) -> Figure:
    figure, axes = _with_legend(f"Autocorrelation of {element}", "lag", "correlation")
    axes.axhline(0, color=style.GREY, linewidth=0.6)
    for label in labels:
        line = _line(list(contest.entries).index(label))
        axes.plot(contest.entries[label].autocorrelation(element, LAGS), gid="listed", **line)
    _legend(axes, labels)
    return figure


@style.styled()
def path(
    label: str,
    entry: Entry,
    contest: Contest,
    pair: Sequence[str],
    joint: tuple[Array, Array, Array, Array] | None,
) -> Figure:
    """The first steps over the contours; with one parameter, step by step over its density."""
    x = entry.path(pair[0])[: FIRST_STEPS + 1]
    title = f"First {'steps' if 'start' in entry.tree.children else 'kept draws'}: {label}"
    figure, axes = style.panel(title, pair[0], "step" if joint is None else pair[1])
    if joint is None:
        y = np.arange(len(x), dtype=float)
        if (truth := _truth(contest, pair[0])) is not None:
            axes.fill_between(truth[0], truth[1] / truth[1].max() * len(x), color="#dde2e8")
    else:
        y = entry.path(pair[1])[: FIRST_STEPS + 1]
        axes.contour(*joint[:3], levels=joint[3], colors=style.GREY, linewidths=0.8)
    corners = "steps-post" if entry.tree.attrs["method"] == "gibbs" and joint else "default"
    axes.plot(x, y, color=style.BLUE, linewidth=0.7, drawstyle=corners)
    axes.plot(x, y, ".", color=style.BLUE, markersize=4)
    axes.plot(x[0], y[0], "o", color=style.RED, markersize=5)
    return figure
