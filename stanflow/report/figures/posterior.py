"""Figures of the estimates: a density for each of a few scalars, sorted intervals for a vector."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from stanflow.arrays import Array
from stanflow.diagnostics.summary import element_draws
from stanflow.predictive.replicates.summaries import Parts
from stanflow.report import estimates
from stanflow.report.analysis import Analysis
from stanflow.report.figures.drawing import marks, style
from stanflow.report.figures.drawing.style import Picture

_MOST_DENSITIES = 9
_MOST_VECTORS = 6
_FEW_ELEMENTS = 3
_DWARFED = 50


def plan(analysis: Analysis) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name. Without a fit, the priors alone."""
    prior = analysis.prior.draws if analysis.prior else {}
    if analysis.tree is None or analysis.diagnosis is None:
        scalars = [name for name, draws in prior.items() if draws.ndim == 1][:_MOST_DENSITIES]
        return {f"density {name}": partial(_density, name, None, prior[name]) for name in scalars}
    table = analysis.diagnosis.elements
    variables = estimates.by_variable(analysis.problem, table)
    densities: dict[str, Callable[[], Picture]] = {}
    vectors: dict[str, Callable[[], Picture]] = {}
    for variable, rows in variables.items():
        rows = rows[np.isfinite(rows["mean"])]
        first = int(np.argmax(table["variable"].to_numpy() == variable))
        grouped = _grouping(analysis, variable, len(rows))
        if len(rows) > _FEW_ELEMENTS or grouped:
            if len(vectors) < _MOST_VECTORS:
                draw = partial(_intervals, variable)
                vectors[f"intervals {variable}"] = partial(draw, rows, grouped, variable)
                if not grouped and len(small := _dwarfed(rows)):
                    title = f"{variable}: the smaller elements, enlarged"
                    vectors[f"small {variable}"] = partial(draw, small, None, title)
            continue
        for name, place in rows["place"].items():
            before = prior.get(variable)
            before = None if before is None else before.reshape(len(before), -1)[:, place - first]
            if len(densities) < _MOST_DENSITIES:
                after = element_draws(analysis.tree, place).ravel()
                densities[f"density {name}"] = partial(_density, name, after, before)
    return densities | vectors


def _dwarfed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that would look like zero beside the others, as coefficients in other units do."""
    reach = rows[["eti_lower", "eti_upper"]].abs().max(axis=1)
    return rows[(reach > 0) & (_DWARFED * reach < reach.max())]


def _grouping(analysis: Analysis, variable: str, size: int) -> tuple[Parts, str] | None:
    """The groups of data that a vector has one element for, and the outcome's title."""
    problem = analysis.problem
    declaration = problem.declarations.get(variable)
    axes = problem.binding.axes(declaration) if declaration else ()
    for result in analysis.posterior.outcomes.values() if analysis.posterior else ():
        for parts in result.parts:
            if axes == (parts.partition.size,) and size == problem.data.get(axes[0]):
                return parts, result.observed.title
    return None


def _density(name: str, posterior: Array | None, prior: Array | None) -> Picture:
    title = f"{'Prior' if posterior is None else 'Posterior'} of {name}"
    figure, axes = style.panel(
        title, style.axis_name(name), "density", height=2.1, left=0.3, right=0.25
    )
    shown = [
        (prior, style.GREY, "the prior in grey"),
        (posterior, style.BLUE, "the posterior in blue"),
    ]
    spans: list[tuple[float, float]] = []
    words: list[str] = []
    for draws, colour, label in shown:
        if draws is None:
            continue
        if np.array_equal(draws, np.round(draws)) and np.ptp(draws) < 60:
            grid, counts = np.unique(draws, return_counts=True)
            axes.bar(grid, counts / len(draws), 0.8, color=colour, alpha=0.4)
            marks.whole_ticks(axes)
            axes.set_ylabel("probability")
        else:
            grid, height = marks.density(draws)
            axes.fill_between(grid, height, color=colour, alpha=0.2, lw=0)
            axes.plot(grid, height, color=colour)
            spans += [(grid[0], grid[-1])] if len(grid) else []
        words.insert(0, label)
    if len(spans) == 2:  # a wide prior is cut off, so that the posterior stays visible
        (before_low, before_high), (low, high) = spans
        reach = 1.5 * (high - low)
        axes.set_xlim(
            np.clip(before_low, low - reach, low), np.clip(before_high, high, high + reach)
        )
    marks.no_height(axes)
    return Picture(figure, f"{', and '.join(words).capitalize()}." if len(words) > 1 else "")


def _intervals(
    variable: str, rows: pd.DataFrame, grouped: tuple[Parts, str] | None, heading: str
) -> Picture:
    size, average = len(rows), rows["mean"].mean()
    caption = "Posterior medians with 50% and 95% intervals."
    rows = rows.assign(label=[name.removeprefix(f"{variable}[")[:-1] for name in rows.index])
    if grouped:
        parts, outcome = grouped
        partition = parts.partition
        counts, raw = np.zeros(size, int), np.full(size, np.nan)
        counts[partition.places], raw[partition.places] = partition.counts, parts.values[0, 0]
        if partition.kind == "group":
            heading = f"{variable} by {partition.title}"
            rows = rows.assign(n=counts)
        caption += " The line is the average of the groups."
        if _is_group_mean(parts, rows["mean"].to_numpy()[partition.places]):
            rows = rows.assign(raw=raw)
            caption += f" Crosses are each group's raw {parts.aspects[0].words(outcome)}."
    rows = estimates.ends(rows, size if size <= estimates.MOST_ROWS else estimates.EXTREMES)
    if len(rows) < size:
        caption += f" The highest and lowest ten of {size:,}."
    figure, axes = style.rows_panel(
        list(rows["label"]), heading, variable, width=5.2, counts=rows.get("n")
    )
    at = np.arange(len(rows))
    if grouped:
        axes.axvline(average, color=style.GREY, linestyle="--", linewidth=0.9)
    elif rows["eti_lower"].min() < 0 < rows["eti_upper"].max():
        axes.axvline(0, color=style.GREY, linewidth=0.6)
    if len(rows) < size:
        axes.axhline(estimates.EXTREMES - 0.5, color=style.GREY, linestyle=":", linewidth=0.8)
    axes.hlines(at, rows["eti_lower"], rows["eti_upper"], style.BLUE, linewidth=1)
    axes.hlines(at, rows["q25"], rows["q75"], style.BLUE, linewidth=3)
    axes.plot(rows["median"], at, "o", color=style.BLUE, mfc="white", ms=4.5)
    if "raw" in rows:
        axes.plot(rows["raw"], at, "x", color=style.INK, ms=4, mew=0.9)
    return Picture(figure, caption)


def _is_group_mean(parts: Parts, means: Array) -> bool:
    """Raw means belong beside a vector only if its elements are what the replicates average to."""
    if len(parts.aspects) > 1:
        return False
    replicated = parts.values[1:, 0]
    error = replicated.std(axis=0) / np.sqrt(len(replicated))
    return bool(np.all(np.abs(replicated.mean(axis=0) - means) < 6 * error))
