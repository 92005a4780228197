"""Figures of the data against replicates in each part: by predictor, prediction and group.

`red` marks the cells `(aspects, parts)` that a finding blames.
"""

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.misfit import Scope
from stanflow.predictive.observed import Observed
from stanflow.predictive.replicates.summaries import Parts
from stanflow.report.estimates import EXTREMES, MOST_ROWS
from stanflow.report.figures.drawing import marks, style
from stanflow.report.figures.drawing.marks import LEGEND
from stanflow.report.figures.drawing.style import Picture
from stanflow.report.text import distinct


def _worst_aspect(parts: Parts, red: Array | None) -> tuple[int, Array | None, str]:
    """Choose the statistic to draw. Returns it, its failed parts, and a caption that names it."""
    aspect = int(np.abs(parts.scores(parts.values[0])).max(axis=1).argmax())
    note = " Shown is the label that lies farthest from its replicates." * (len(parts.aspects) > 1)
    return aspect, None if red is None else red[aspect], note


def calibration(observed: Observed, parts: Parts, red: Array | None, scope: Scope) -> Picture:
    xlabel = f"predicted chance of {observed.title}"
    figure, axes = style.panel("Calibration", xlabel, "observed rate")
    at, rates = parts.partition.places, parts.values[:, 0]
    bands = marks.bands(rates[1:])
    axes.fill_between(at, bands[0], bands[4], color=style.PALE, lw=0)
    axes.axline((at[0], at[0]), slope=1, color=style.BLUE, linewidth=0.8)
    axes.plot(at, rates[0], color=style.INK, linewidth=0.9)
    marks.dots(axes, at, rates[0], None if red is None else red[0])
    caption = "Rows are binned by their predicted chance. The band holds 90% of replicates"
    if scope.by_prediction:
        return Picture(figure, f"{caption}, so a calibrated model's dots stay mostly inside it.")
    return Picture(
        figure, f"{caption}. With groups or many parameters, a right model may leave it."
    )


def along(observed: Observed, parts: Parts, red: Array | None) -> Picture:
    partition, (aspect, red, note) = parts.partition, _worst_aspect(parts, red)
    values, noun = parts.shown[:, aspect], parts.aspects[aspect].noun
    if parts.key == "mean":
        values = values - values[1:].mean(axis=0)
        heading, ylabel = f"Residuals by {partition.title}", "observed less predicted"
        heading = f"Residual {noun} by {partition.title}" if note else heading
        caption = f"Residuals of the {noun} in bins; a curve would mean a missed pattern."
    else:
        heading, ylabel = f"Spread by {partition.title}", f"{noun} of {observed.title}"
        caption = f"The {noun} within each bin."
    figure, axes = style.panel(heading, partition.title, ylabel)
    marks.intervals(axes, partition.places, marks.bands(values[1:]))
    marks.dots(axes, partition.places, values[0], red)
    if len(partition.places) == 2:
        axes.set_xticks(partition.places, distinct(partition.labels, 18))
        axes.margins(x=0.5)
    return Picture(figure, f"{caption} {LEGEND}{note}")


def groups(observed: Observed, parts: Parts, red: Array | None) -> Picture:
    partition, (aspect, red, note) = parts.partition, _worst_aspect(parts, red)
    values, statistic = parts.shown[:, aspect], parts.aspects[aspect]
    if statistic.circle:
        middle = statistic.circle.direction(statistic.circle.resultant(values[0]))
        values = values + (statistic.circle.near(values[0], middle) - values[0])
    order = np.argsort(-values[0], kind="stable")
    order = order[partition.counts[order] > (parts.key == "sd")]
    caption = LEGEND + note
    if len(order) > MOST_ROWS:
        caption += f" Of {len(order):,} groups, those that lie farthest from their replicates."
        distances = np.abs(parts.scores(parts.values[0])[aspect, order])
        order = order[np.sort(np.argsort(-distances)[: 2 * EXTREMES])]
    labels = [partition.labels[k] for k in order]
    counts = None if partition.kind == "row" else partition.counts[order]
    if partition.kind == "row":
        heading, xlabel = "Each observation and its replicates", observed.title
        xlabel = f"rate of {xlabel}" if observed.measures.has_probabilities else xlabel
    else:
        noun = statistic.noun
        heading = f"{noun[0].upper()}{noun[1:]} by {partition.title}"
        xlabel = statistic.words(observed.title)
    figure, axes = style.rows_panel(labels, heading, xlabel, counts=counts)
    rows, values = np.arange(len(order)), values[:, order]
    marks.intervals(axes, rows, marks.bands(values[1:]), across=True)
    marks.dots(axes, values[0], rows, None if red is None else red[order])
    return Picture(figure, caption + marks.round_the_circle(axes.xaxis, statistic.circle))
