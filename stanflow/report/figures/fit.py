"""Figures of the data against posterior replicates, chosen by the kind of likelihood."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stanflow.checks.bins import value_labels
from stanflow.checks.misfit import scores, side
from stanflow.checks.replicated import FEW_ROWS, Parts, Replicated
from stanflow.checks.words import number, share
from stanflow.report import style
from stanflow.report.estimates import EXTREMES, MOST_ROWS
from stanflow.report.figures import marks
from stanflow.report.page import Picture
from stanflow.report.text import shorten

_LEGEND = "Dots are the data, red if far out; bars hold 50% and 90% of the replicates."
_MOST_PREDICTORS = 4


def plan(result: Replicated, blamed: set[str]) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name, the most telling first. `blamed` partitions get one."""
    observed = result.observed
    if observed.kind == "single":
        return {"distribution": partial(_single, result)}
    found: dict[str, Callable[[], Picture]] = {}
    spread = observed.kind in ("continuous", "count")
    if spread and len(observed.predictors) == 1 and not observed.groupings:
        x = next(iter(observed.predictors.values()))
        if len(np.unique(x)) > 12:
            found["band"] = partial(_band, result)
    if observed.kind != "binary":
        found["distribution"] = partial(_distribution, result)
    ordered = sorted(result.parts, key=lambda parts: parts.partition.kind != "fitted")
    if observed.kind == "binary" and ordered and ordered[0].partition.kind == "fitted":
        binned = ordered.pop(0)
        found[f"mean by {binned.partition.title}"] = partial(_calibration, result, binned)
    if spread or not found:
        found["statistics"] = partial(_statistics, result)
    # A fitted coefficient matches both means of a 0/1 predictor, so those show nothing.
    along = [
        p.partition.title
        for p in ordered
        if p.partition.kind in ("fitted", "predictor") and len(p.partition.labels) > 2
    ]
    most = _MOST_PREDICTORS if len(observed.values) > FEW_ROWS else 0
    for parts in ordered:
        partition = parts.partition
        title = partition.title
        if partition.kind in ("group", "row"):
            found[f"mean by {title}"] = partial(_groups, result, parts, "mean")
            if spread and partition.counts.max() > 1:
                found[f"sd by {title}"] = partial(_groups, result, parts, "sd")
        elif title in blamed or title in along[:most]:
            found[f"mean by {title}"] = partial(_along, result, parts, "mean")
            if spread and (title in blamed or title in along[:1]):
                found[f"sd by {title}"] = partial(_along, result, parts, "sd")
    return found


@style.styled()
def _distribution(result: Replicated) -> Picture:
    observed, edges = result.observed, result.edges
    ours, bands = result.frequencies[0], np.quantile(result.frequencies[1:], marks.BAND, axis=0)
    figure, axes = style.panel("The data and its replicates", observed.title, "rows")
    if observed.outcome.discrete:
        at = np.arange(len(ours))
        marks.intervals(axes, at, bands)
        marks.dots(axes, at, ours, _beyond(result.frequencies))
        widening = np.ptp(np.diff(edges)) > 0
        step = 1 + len(at) // (12 if edges[-1] < 100 else 7)
        shown = at[(at % step == 0) | (widening & (at < 4))]
        axes.set_xticks(shown, [f"{edges[k] + 0.5:,.0f}" for k in shown])
        caption = f"How often each value occurs. {_LEGEND}"
        if (np.diff(edges) > 1).any():
            last = value_labels(edges, True)[-1]
            caption += f" Each bin starts at its label; the last is {last}."
    else:
        if edges[-1] - edges[-2] > 2 * (edges[1] - edges[0]):
            edges = np.log10(edges)
            powers = np.arange(np.ceil(edges[0]), edges[-1], np.ceil(np.ptp(edges) / 6))
            axes.set_xticks(powers, [marks.tick(10**power) for power in powers])
            axes.set_xlabel(f"{shorten(observed.title, 24)} (logarithmic axis)")
        for low, high, colour in ((0, 4, style.PALE), (1, 3, style.MID)):
            axes.stairs(bands[high], edges, baseline=bands[low], fill=True, color=colour, lw=0)
        axes.stairs(ours, edges, color=style.INK, linewidth=1.3)
        caption = "The data are in black; the bands hold 50% and 90% of the replicates."
    axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    return Picture(figure, caption)


@style.styled()
def _single(result: Replicated) -> Picture:
    observed, edges = result.observed, result.edges
    figure, axes = style.panel("What the fitted model predicts", observed.title, "probability")
    centres, heights = (edges[1:] + edges[:-1]) / 2, result.frequencies[1:].mean(axis=0)
    width = np.diff(edges) * (0.8 if observed.outcome.discrete else 1)
    axes.bar(centres, heights, width, color=style.MID)
    axes.axvline(observed.values[0], color=style.INK)
    if observed.outcome.discrete:
        marks.whole_ticks(axes)
    value = number(observed.values[0])
    return Picture(figure, f"The distribution of replicates. The line marks the data, {value}.")


@style.styled()
def _band(result: Replicated) -> Picture:
    observed = result.observed
    ((title, x),) = observed.predictors.items()
    x, y = x[result.sampled], observed.values[result.sampled]
    figure, axes = style.panel("Predictions over the data", title, observed.title)
    # Neighbours are averaged, to calm the noise of simulation; both ends stay where they are.
    starts = np.unique(np.r_[0, np.linspace(1, len(x) - 1, 30).astype(int)])
    sizes = np.diff(starts, append=len(x))
    at, *bands = np.add.reduceat(np.vstack([x, result.intervals]), starts, axis=1) / sizes
    axes.fill_between(at, bands[0], bands[4], color=style.PALE, lw=0)
    axes.fill_between(at, bands[1], bands[3], color=style.MID, lw=0)
    axes.plot(at, bands[2], color=style.BLUE)
    marks.dots(axes, x, y)
    some = f" Shown: {len(x):,} of the rows." if len(x) < len(observed.values) else ""
    return Picture(
        figure,
        f"The bands are 50% and 90% predictive intervals; the wider holds "
        f"{share(result.coverage)} of the data.{some}",
    )


@style.styled()
def _statistics(result: Replicated) -> Picture:
    """Each statistic has its own scale, with the ends written out."""
    names = list(result.statistics)
    height = 0.45 + 0.49 * len(names)
    figure, axes = style.panel(f"Statistics of {result.observed.title}", height=height, left=0.6)
    axes.set(xlim=(-0.1, 1.1), ylim=(len(names) - 0.75, -0.55), xticks=[], yticks=[])
    axes.set_axis_off()
    bands, ours = [], []
    for row, (name, compared) in enumerate(result.statistics.items()):
        rate = name == "zeros" or result.observed.kind == "binary"
        show = share if rate else number
        value, band = float(compared.observed), np.quantile(compared.replicated, marks.BAND)
        low, high = min(value, band[0]), max(value, band[4])
        place = (np.append(band, value) - low) / (high - low) if high > low else np.full(6, 0.5)
        bands.append(place[:5])
        ours.append(place[5])
        label = "rate" if result.observed.kind == "binary" else name
        axes.text(-0.12, row, label, ha="right", va="center", size=8.5)
        axes.text(place[5], row - 0.15, show(value), ha="center", va="bottom", size=8)
        span = " to ".join(dict.fromkeys([show(band[0]), show(band[4])]))
        middle = float(np.clip((place[0] + place[4]) / 2, 0.08, 0.92))
        axes.text(middle, row + 0.16, span, ha="center", va="top", size=7.5, color=style.BLUE)
    rows = np.arange(len(names))
    marks.intervals(axes, rows, np.array(bands).T, across=True)
    alarming = np.array([side(compared) != 0 for compared in result.statistics.values()])
    marks.dots(axes, np.array(ours), rows, alarming)
    return Picture(figure, _LEGEND)


@style.styled()
def _calibration(result: Replicated, parts: Parts) -> Picture:
    title = result.observed.title
    figure, axes = style.panel("Calibration", f"predicted chance of {title}", "observed rate")
    at, bands = parts.partition.places, np.quantile(parts.means[1:], marks.BAND, axis=0)
    axes.fill_between(at, bands[0], bands[4], color=style.PALE, lw=0)
    axes.axline((at[0], at[0]), slope=1, color=style.BLUE, linewidth=0.8)
    axes.plot(at, parts.means[0], color=style.INK, linewidth=0.9)
    marks.dots(axes, at, parts.means[0], _beyond(parts.means))
    return Picture(
        figure,
        "Rows are binned by their predicted chance. The band holds 90% of replicates, so a "
        "calibrated model's dots stay mostly inside it.",
    )


@style.styled()
def _along(result: Replicated, parts: Parts, key: str) -> Picture:
    partition, title = parts.partition, result.observed.title
    if key == "mean":
        values = parts.means - parts.means[1:].mean(axis=0)
        heading, ylabel = f"Residuals by {partition.title}", "observed less predicted"
        caption = f"Mean residuals in bins; a curve would mean a missed pattern. {_LEGEND}"
    else:
        values, heading, ylabel = parts.sds, f"Spread by {partition.title}", f"sd of {title}"
        caption = f"The sd within each bin. {_LEGEND}"
    figure, axes = style.panel(heading, partition.title, ylabel)
    marks.intervals(axes, partition.places, np.quantile(values[1:], marks.BAND, axis=0))
    marks.dots(axes, partition.places, values[0], _beyond(values))
    if len(partition.places) == 2:
        axes.set_xticks(partition.places, partition.labels)
        axes.margins(x=0.5)
    return Picture(figure, caption)


@style.styled()
def _groups(result: Replicated, parts: Parts, key: str) -> Picture:
    partition, observed = parts.partition, result.observed
    values = parts.means if key == "mean" else parts.sds
    order = np.argsort(-parts.means[0], kind="stable")
    order = order[partition.counts[order] > (key == "sd")]
    caption = _LEGEND
    if len(order) > MOST_ROWS:
        caption += f" Of {len(order):,} groups, those that lie farthest from their replicates."
        distances = np.abs(scores(values[:, order])[0])
        order = order[np.sort(np.argsort(-distances)[: 2 * EXTREMES])]
    labels = [shorten(partition.labels[k], 24) for k in order]
    if partition.kind == "row":
        heading, xlabel = "Each observation and its replicates", observed.title
    else:
        noun = "rate" if observed.kind == "binary" else key
        heading = f"{noun.capitalize()} by {partition.title}"
        xlabel = f"{noun} of {observed.title}"
        labels = [
            f"{name} (n = {n:,})" for name, n in zip(labels, partition.counts[order], strict=True)
        ]
    figure, axes = style.rows_panel(labels, heading, xlabel)
    rows, values = np.arange(len(order)), values[:, order]
    marks.intervals(axes, rows, np.quantile(values[1:], marks.BAND, axis=0), across=True)
    marks.dots(axes, values[0], rows, _beyond(values))
    return Picture(figure, caption)


def _beyond(values: np.ndarray) -> np.ndarray:
    """Where the data, in the first row, lie outside every replicate."""
    return np.asarray((values[0] < values[1:].min(axis=0)) | (values[0] > values[1:].max(axis=0)))
