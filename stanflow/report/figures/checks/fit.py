"""Figures of the data against posterior replicates, chosen by the outcome's kind.

A dot is red only where a finding blames it.
"""

import textwrap
from collections.abc import Callable
from functools import partial

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.misfit import Misfit, Scope
from stanflow.predictive.replicates.partitions import FEW_ROWS
from stanflow.predictive.replicates.summaries import Replicated
from stanflow.report.figures.checks import parts
from stanflow.report.figures.drawing import marks, style, ticks
from stanflow.report.figures.drawing.marks import LEGEND
from stanflow.report.figures.drawing.style import Picture
from stanflow.report.text import shorten
from stanflow.wording import number, share

_MOST_PREDICTORS = 4
_MOST_GROUPINGS = 3
_MOST_LABELS = 30


def plan(
    result: Replicated, misfits: list[Misfit], scope: Scope
) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name, the most telling first. Every failed check gets one."""
    observed, measures = result.observed, result.observed.measures
    red = {name: cells for misfit in misfits for name, cells in misfit.marks.items()}
    found: dict[str, Callable[[], Picture]] = {}
    if observed.single and not measures.law.labels:
        return {"distribution": partial(_single, result)}
    lone = observed.rows and len(observed.predictors) == 1 and not observed.groupings
    if measures.has_distances and lone and len(np.unique(list(observed.predictors.values()))) > 12:
        found["band"] = partial(_band, result)
    if measures.law.labels:
        found["distribution"] = partial(_labels, result, red.get("distribution"))
    elif measures.has_spread:
        found["distribution"] = partial(_distribution, result, red.get("distribution"))
    ordered = sorted(result.parts, key=lambda each: each.partition.kind != "fitted")
    if not found and ordered and ordered[0].partition.kind == "fitted":
        name = ordered[0].name
        found[name] = partial(parts.calibration, observed, ordered.pop(0), red.get(name), scope)
    blamed = {misfit.key for misfit in misfits} & set(result.statistics)
    if len(result.statistics) > 1 or blamed or not found:
        found["statistics"] = partial(_statistics, result, blamed)
    if "neighbours" in red:
        found["neighbours"] = partial(_neighbours, result, red["neighbours"])
    # A fitted coefficient matches both means of a 0/1 predictor, so those show nothing.
    partitions = list(dict.fromkeys(each.partition for each in ordered))
    along = [p for p in partitions if p.is_ordered and len(p.labels) > 2]
    along = [p for p in along if scope.by_prediction or p.kind != "fitted"]
    along = along[: _MOST_PREDICTORS if len(observed.values) > FEW_ROWS else 0]
    groups = [p for p in partitions if p.kind == "group"][:_MOST_GROUPINGS]
    wanted = {
        "mean": [*along, *groups, *(p for p in partitions if p.kind == "row")],
        "sd": [*along[:1], *(p for p in groups if p.counts.max() > 1)],
    }
    for each in ordered:
        if each.name in red or each.partition in wanted[each.key]:
            draw = parts.along if each.partition.is_ordered else parts.groups
            found[each.name] = partial(draw, observed, each, red.get(each.name))
    return found


def _labels(result: Replicated, red: Array | None) -> Picture:
    observed, labels = result.observed, result.observed.measures.law.labels
    shares = result.frequencies / result.frequencies.sum(axis=1, keepdims=True)
    shown, caption = np.arange(len(labels)), f"How much of the data each label has. {LEGEND}"
    if len(labels) > _MOST_LABELS:
        gaps = np.abs(np.sqrt(shares[0]) - np.sqrt(shares[1:]).mean(axis=0))
        shown = np.sort(np.argsort(-gaps)[:_MOST_LABELS])
        caption += f" Of {len(labels):,} labels, those that lie farthest from their replicates."
    figure, axes = style.rows_panel(
        [labels[k] for k in shown], "The data and its replicates", f"share in {observed.title}"
    )
    rows = np.arange(len(shown))
    marks.intervals(axes, rows, marks.bands(shares[1:, shown]), across=True)
    marks.dots(axes, shares[0, shown], rows, None if red is None else red[shown])
    axes.set_xlim(left=0)
    return Picture(figure, caption)


def _distribution(result: Replicated, red: Array | None) -> Picture:
    measures, edges = result.observed.measures, result.edges
    ours, bands = result.frequencies[0], marks.bands(result.frequencies[1:])
    figure, axes = style.panel("The data and its replicates", _axis(result), "rows")
    if measures.whole:
        at = np.arange(len(ours))
        marks.intervals(axes, at, bands)
        marks.dots(axes, at, ours, red)
        widening = np.ptp(np.diff(edges)) > 0
        widest = max(len(f"{edge:,.0f}") for edge in edges[[0, -1]])
        step = 1 + len(at) // (12 if widest < 3 else min(7, 36 // (widest + 2)))
        shown = at[(at % step == 0) | (widening & (widest < 6) & (at < 4))]
        axes.set_xticks(shown, [f"{edges[k] + 0.5:,.0f}" for k in shown])
        caption = f"How often each value occurs. {LEGEND}"
        if (np.diff(edges) > 1).any():
            last = measures.bin_labels(edges)[-1]
            caption += f" Each bin starts at its label; the last is {last}."
    else:
        if edges[-1] - edges[-2] > 2 * (edges[1] - edges[0]):
            edges = np.log10(edges)
            powers = np.arange(np.ceil(edges[0]), edges[-1], np.ceil(np.ptp(edges) / 6))
            axes.set_xticks(powers, [ticks.label(10**power) for power in powers])
            axes.set_xlabel(f"{shorten(_axis(result), 24)} (logarithmic axis)")
        for low, high, colour in ((0, 4, style.PALE), (1, 3, style.MID)):
            axes.stairs(bands[high], edges, baseline=bands[low], fill=True, color=colour, lw=0)
        axes.stairs(ours, edges, color=style.INK, linewidth=1.3)
        caption = "The line is the data; the bands hold 50% and 90% of the replicates."
        caption += marks.round_the_circle(axes.xaxis, measures.law.scaled_circle)
    axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    return Picture(figure, caption)


def _axis(result: Replicated) -> str:
    unit, title = result.observed.measures.unit, result.observed.title
    return title if unit == "value" else f"{title}, as a {unit}"


def _single(result: Replicated) -> Picture:
    observed, measures, edges = result.observed, result.observed.measures, result.edges
    figure, axes = style.panel("What the fitted model predicts", observed.title, "probability")
    centres, heights = (edges[1:] + edges[:-1]) / 2, result.frequencies[1:].mean(axis=0)
    axes.bar(centres, heights, np.diff(edges) * (0.8 if measures.whole else 1), color=style.MID)
    axes.axvline(measures.plain(observed.values)[0], color=style.INK)
    if measures.whole:
        marks.whole_ticks(axes)
    value = number(observed.values[0])
    caption = f"The distribution of replicates. The line marks the data, {value}."
    return Picture(figure, caption + marks.round_the_circle(axes.xaxis, measures.law.scaled_circle))


def _band(result: Replicated) -> Picture:
    observed = result.observed
    ((title, x),) = observed.predictors.items()
    x, y = x[result.sampled], observed.measures.plain(observed.values)[result.sampled]
    figure, axes = style.panel("Predictions over the data", title, _axis(result))
    # Neighbours are averaged, to calm the noise of simulation; both ends stay where they are.
    starts = np.unique(np.r_[0, np.linspace(1, len(x) - 1, 30).astype(int)])
    sizes = np.diff(starts, append=len(x))
    at, bands = (np.add.reduceat(each, starts, axis=-1) / sizes for each in (x, result.intervals))
    marks.ribbons(axes, at, bands)
    axes.plot(at, bands[2], color=style.BLUE)
    marks.dots(axes, x, y)
    some = f" Shown: {len(x):,} of the rows." if len(x) < len(observed.values) else ""
    return Picture(
        figure,
        f"The bands are 50% and 90% predictive intervals; the wider holds "
        f"{share(result.coverage)} of the data.{some}",
    )


def _statistics(result: Replicated, blamed: set[str]) -> Picture:
    """Draw each statistic against its replicates, on a scale of its own with labelled ends."""
    names = list(result.statistics)
    height = 0.45 + 0.49 * len(names)
    figure, axes = style.panel(f"Statistics of {result.observed.title}", height=height, left=0.85)
    axes.set(xlim=(-0.1, 1.1), ylim=(len(names) - 0.75, -0.55), xticks=[], yticks=[])
    axes.set_axis_off()
    bands, ours = [], []
    for row, (name, compared) in enumerate(result.statistics.items()):
        statistic = result.observed.measures.statistics[name]
        show = statistic.show
        value, band = float(compared.observed), marks.bands(compared.replicated)
        low, high = min(value, band[0]), max(value, band[4])
        place = (np.append(band, value) - low) / (high - low) if high > low else np.full(6, 0.5)
        bands.append(place[:5])
        ours.append(place[5])
        label = textwrap.fill(statistic.noun, 11)
        axes.text(-0.12, row, label, ha="right", va="center", size=8.5)
        axes.text(place[5], row - 0.15, show(value), ha="center", va="bottom", size=8)
        span = " to ".join(dict.fromkeys([show(band[0]), show(band[4])]))
        middle = float(np.clip((place[0] + place[4]) / 2, 0.08, 0.92))
        axes.text(middle, row + 0.16, span, ha="center", va="top", size=7.5, color=style.BLUE)
    rows = np.arange(len(names))
    marks.intervals(axes, rows, np.array(bands).T, across=True)
    marks.dots(axes, np.array(ours), rows, np.array([name in blamed for name in names]))
    return Picture(figure, LEGEND)


def _neighbours(result: Replicated, red: Array) -> Picture:
    orders = [pairs.order.replace("`", "") for pairs in result.neighbours]
    heading = f"Neighbouring residuals of {result.observed.title}"
    figure, axes = style.rows_panel(orders, heading, "correlation")
    rows, bands = np.arange(len(orders)), marks.bands(result.correlations[1:])
    marks.intervals(axes, rows, bands, across=True)
    marks.dots(axes, result.correlations[0], rows, red)
    return Picture(figure, f"The correlation of each row's residual with the next one's. {LEGEND}")
