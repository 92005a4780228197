"""Figures of cross-validation, prior sensitivity and the comparison of models."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from stanflow.findings import ELPD_NO_DIFFERENCE, SENSITIVITY_LIMIT
from stanflow.report.figures.drawing import marks, style
from stanflow.report.figures.drawing.style import Picture
from stanflow.report.text import shorten

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from stanflow.arrays import Array
    from stanflow.comparison.cross_validation.assessment import LooCheck
    from stanflow.comparison.ranking import Ranking
    from stanflow.predictive.sensitivity import Sensitivity

_POINTS = 1500
_ROWS = 12
_MOST_SCALED = 3


def loo_plan(check: LooCheck) -> dict[str, Callable[[], Picture]]:
    """How to draw the figures of a LOO check, by the finding that each illustrates."""
    plan: dict[str, Callable[[], Picture]] = {}
    if check.elpd is not None:
        plan["loo"] = partial(_pareto_k, check, check.elpd.good_k)
    if check.calibration:
        plan["loo_pit"] = partial(_calibration, check)
    return plan


def sensitivity_plan(result: Sensitivity) -> dict[str, Callable[[], Picture]]:
    """How to draw the sensitivities, and the movement of the estimates that are most sensitive.

    If none is sensitive, the one that comes nearest shows how little it moves.
    """
    plan: dict[str, Callable[[], Picture]] = {"sensitivity": partial(_sensitivity, result)}
    moved = result.table["prior"].head(_MOST_SCALED)
    shown = moved[moved > SENSITIVITY_LIMIT] if moved.max() > SENSITIVITY_LIMIT else moved[:1]
    for name in shown.index[shown > 0]:
        if len(rows := result.scaled[result.scaled["element"] == name]) > 1:
            plan[f"strength {name}"] = partial(_strength, name, rows)
    return plan


@style.styled()
def comparison_pictures(ranking: Ranking) -> list[Picture]:
    """The differences between models, in all and observation by observation."""
    return [_differences(ranking), _pointwise(ranking)]


def _scatter(axes: Axes, values: Array, notable: Array) -> None:
    """Values by position: of very many, the most `notable` and an even sample of the rest."""
    known = np.flatnonzero(np.isfinite(values))
    top = known[np.argsort(-notable[known])[: _POINTS // 3]]
    shown = np.union1d(top, known[:: 1 + len(known) // _POINTS])
    axes.plot(shown + 1, values[shown], "o", ms=4 if len(shown) < 100 else 2, mew=0, alpha=0.7)
    marks.whole_ticks(axes)


def _pareto_k(check: LooCheck, limit: float) -> Picture:
    figure, axes = style.panel("Influence of each observation", "observation", "Pareto k")
    finite = check.pareto_k[np.isfinite(check.pareto_k)]
    k = np.minimum(check.pareto_k, max(finite.max(initial=0), 1.5))
    _scatter(axes, k, k)
    axes.axhline(limit, color=style.RED, linestyle="--", linewidth=0.9)
    if len(check.influential):
        at = check.influential["position"].to_numpy()[:_POINTS]
        axes.plot(at, k[at - 1], "o", color=style.RED, ms=4, mew=0)
        axes.margins(y=0.15)
        label = check.influential.index[0]
        name = label if len(label) <= 24 else shorten(label.partition(" (")[0], 24)
        across = at[0] / len(k)
        side = "left" if across < 0.35 else "right" if across > 0.65 else "center"
        place = (at[0], k[at[0] - 1])
        axes.annotate(name, place, (0, 5), textcoords="offset points", ha=side, size=8)
    return Picture(
        figure,
        "How much the posterior depends on each observation. Above the line, importance "
        "sampling alone cannot tell what leaving it out would do.",
    )


def _calibration(check: LooCheck) -> Picture:
    figure, axes = style.panel(
        "Calibration of left-out predictions", "LOO-PIT", "share below, less expected"
    )
    for (name, curve), colour in zip(check.calibration.items(), style.COLOURS, strict=False):
        axes.fill_between(curve.grid, curve.lower, curve.upper, color=colour, alpha=0.15, lw=0)
        axes.plot(curve.grid, curve.excess, color=colour, label=f" {shorten(name, 24)}")
    axes.axhline(0, color=style.GREY, linewidth=0.6)
    if len(check.calibration) > 1:
        axes.legend()
    return Picture(
        figure,
        "Calibrated predictions stay near zero; the band holds 99% of chance curves at each "
        "point. High on the left and low on the right means predictions that are too narrow.",
    )


def _sensitivity(result: Sensitivity) -> Picture:
    table = result.table.head(_ROWS)
    figure, axes = style.rows_panel(
        list(table.index), "Sensitivity to priors (●) and likelihood (○)", "sensitivity"
    )
    rows = np.arange(len(table))
    axes.hlines(rows, 0, table[["prior", "likelihood"]].max(axis=1), style.PALE, linewidth=0.8)
    axes.plot(table["likelihood"], rows, "o", color=style.GREY, mfc="white", ms=5)
    axes.plot(table["prior"], rows, "o", color=style.BLUE, ms=5, clip_on=False)
    axes.axvline(SENSITIVITY_LIMIT, color=style.RED, linestyle="--", linewidth=0.9)
    axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
    return Picture(
        figure,
        "How far each estimate moves when the priors, or the likelihood, count a little more or "
        "less. A filled point right of the line is sensitive to the priors.",
    )


def _strength(name: str, rows: pd.DataFrame) -> Picture:
    title = f"How {name} moves with the priors"
    figure, axes = style.panel(title, "strength of the priors (power)", style.axis_name(name))
    at, fitted = np.log2(rows["power"]), rows[rows["power"] == 1]
    axes.fill_between(at, rows["lower"], rows["upper"], color=style.PALE, lw=0)
    axes.axhline(fitted["mean"].iloc[0], color=style.GREY, linestyle="--", linewidth=0.9)
    axes.plot(at, rows["mean"], "o-", color=style.BLUE, ms=3.5)
    axes.set_xticks([-1, 0, 1], ["half", "as fitted", "double"])
    axes.set_xlim(-1.12, 1.12)
    caption = "The mean and the 95% interval, if the priors counted less or more."
    if np.ptp(at) < 2:
        caption += " The band stops where the draws can no longer tell."
    return Picture(figure, caption)


def _differences(ranking: Ranking) -> Picture:
    table = ranking.table
    figure, axes = style.rows_panel(list(table.index), "Distance from the best", "elpd difference")
    rows, gaps = np.arange(len(table)), table["elpd_diff"].to_numpy()
    axes.axvspan(-ELPD_NO_DIFFERENCE, 0, color=style.GREY, alpha=0.2, lw=0)
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    for ses, width in ((2, 1), (1, 3)):
        reach = ses * table["dse"].to_numpy()
        axes.hlines(rows, gaps - reach, gaps + reach, style.BLUE, linewidth=width)
    axes.plot(gaps, rows, "o", color=style.INK, ms=5)
    return Picture(
        figure,
        "Each model's score less the best one's, with one and two standard errors. "
        f"The grey band, within {ELPD_NO_DIFFERENCE:g} of the best, is no difference.",
    )


def _pointwise(ranking: Ranking) -> Picture:
    figure, axes = style.panel("Where the best two differ", "observation", "elpd difference")
    _scatter(axes, ranking.differences, np.abs(ranking.differences))
    axes.axhline(0, color=style.GREY, linewidth=0.6)
    return Picture(
        figure,
        f"Above zero, {ranking.table.index[0]} predicts the observation better than "
        f"{ranking.table.index[1]}. A difference made by a few points is fragile.",
    )
