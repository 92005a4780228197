"""A report's figures of the fitted curves against the data."""

from collections.abc import Callable
from functools import partial

from rich.cells import cell_len

from stanflow.estimands.estimand import Estimand
from stanflow.estimands.main_effects import MainEffects
from stanflow.report.figures.curves import Curves, legend
from stanflow.report.figures.drawing import style, ticks
from stanflow.report.figures.drawing.style import Picture


def plan(main: MainEffects) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name."""
    names = (f"{each.curve.noun} by {each.curve.axes[0].name}" for each in main.effects)
    return {
        name: partial(_curve, each.curve, each.caption)
        for name, each in zip(names, main.effects, strict=True)
    }


def _curve(estimand: Estimand, caption: str) -> Picture:
    curves, column = Curves.of(estimand, estimand.table(0.95)), str(estimand.axes[0].name)
    right = 0.18
    if estimand.parts:  # the curves of the labels fill the axes, so their legend goes beside them
        right = 0.7 + ticks.CHARACTER * min(max(map(cell_len, curves.parts)), style.LABEL_CELLS)
    figure, axes = style.panel(
        f"Along {column}",
        column,
        estimand.noun,
        width=3.37 + right,
        height=max(2.6, 0.9 + 0.18 * len(curves.parts)),
        right=right,
        below=curves.room_below,
    )
    curves.draw(axes, [0])
    if estimand.parts:
        legend(axes, beside=True)
    if observed := estimand.observed:
        caption += f" Dots are the data{', pooled into proportions' * observed.shares}."
    return Picture(figure, caption)
