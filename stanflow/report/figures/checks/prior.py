"""Figures of what the priors alone predict."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stanflow.predictive.prior.replicates import PriorReplicates
from stanflow.report.figures.drawing import marks, style, ticks
from stanflow.report.figures.drawing.style import Picture
from stanflow.wording import share

_MOST_LABELS = 30


def plan(result: PriorReplicates, failed: float) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name."""
    if result.observed.measures.law.labels:
        return {"shares": partial(_shares, result, failed)}
    shown = [name for name in result.observed.measures.prior_plotted if name in result.statistics]
    return {name: partial(_statistic, result, name, failed) for name in shown}


def _lost(failed: float) -> str:
    return f" Not shown: the {share(failed)} of draws that gave no data." if failed else ""


def _shares(result: PriorReplicates, failed: float) -> Picture:
    measures = result.observed.measures
    labels = measures.law.labels[:_MOST_LABELS]
    shares = [result.statistics[name] for name in measures.prior_tested[:_MOST_LABELS]]
    heading, xlabel = "What the priors expect: the shares", f"share in {result.observed.title}"
    figure, axes = style.rows_panel(labels, heading, xlabel)
    rows, bands = np.arange(len(labels)), [marks.bands(s.replicated) for s in shares]
    marks.intervals(axes, rows, np.transpose(bands), across=True)
    caption = "Bars hold 50% and 90% of data sets simulated from the priors."
    if result.has_data:
        marks.dots(axes, np.array([compared.observed for compared in shares]), rows)
        caption = f"Dots are the data; {caption.lower()}"
    axes.set_xlim(left=0)
    if len(labels) < len(measures.law.labels):
        caption += f" Shown: the first {len(labels)} labels."
    return Picture(figure, caption + _lost(failed))


def _statistic(result: PriorReplicates, name: str, failed: float) -> Picture:
    compared, title = result.statistics[name], result.observed.title
    statistic = result.observed.measures.worded(name)
    values, noun = compared.replicated[np.isfinite(compared.replicated)], statistic.noun
    # Without data, a typical replicate takes their place in choosing the axis.
    data = float(compared.observed if result.has_data else np.sort(values)[len(values) * 3 // 4])
    caption = "Data sets simulated from the priors."
    if result.has_data:
        caption += f" The line marks the real one: {statistic.show(data)}."
    squeezed = None if statistic.circle else marks.squeeze(values, data)
    xlabel = title if noun == "value" else f"{noun} of {title}"
    figure, axes = style.panel(
        f"What the priors expect: the {noun}",
        f"{xlabel} (logarithmic axis)" if squeezed else xlabel,
        "data sets",
        height=2.3,
        left=0.3,
        right=0.3,
    )
    if squeezed:
        scale, places = squeezed
        values, data = scale(values), float(scale(np.array(data)))
        axes.set_xticks(scale(places), [ticks.label(place) for place in places])
    low, high = min(values.min(), data), max(values.max(), data)
    if not squeezed and high - low < 60 and np.array_equal(values, values.round()):
        heights, edges = np.histogram(values, np.arange(low - 0.5, high + 1))
        axes.bar(edges[:-1] + 0.5, heights, 0.8, color=style.MID)
        marks.whole_ticks(axes)
    else:
        axes.stairs(*np.histogram(values, 36), fill=True, color=style.MID)
    if result.has_data:
        axes.axvline(data, color=style.INK)
    marks.no_height(axes)
    caption += marks.round_the_circle(axes.xaxis, statistic.circle)
    return Picture(figure, caption + _lost(failed))
