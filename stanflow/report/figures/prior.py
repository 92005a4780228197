"""Figures of what the priors alone predict."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stanflow.checks.prior_check import PriorReplicates
from stanflow.checks.words import number, share
from stanflow.report import style
from stanflow.report.figures import marks
from stanflow.report.page import Picture

_STATISTICS = {
    "single": {"mean": "value"},
    "binary": {"mean": "rate"},
    "categorical": {"mean": "mean", "sd": "sd"},
}


def plan(result: PriorReplicates, failed: float) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name."""
    shown = _STATISTICS.get(result.observed.kind, {"mean": "mean", "max": "maximum"})
    return {name: partial(_statistic, result, name, noun, failed) for name, noun in shown.items()}


@style.styled()
def _statistic(result: PriorReplicates, name: str, noun: str, failed: float) -> Picture:
    compared, title = result.statistics[name], result.observed.title
    values, data = compared.replicated[np.isfinite(compared.replicated)], float(compared.observed)
    shown = share(data) if noun == "rate" else number(data)
    caption = f"Data sets simulated from the priors. The line marks the real one: {shown}."
    if failed:
        caption += f" Not shown: the {share(failed)} of draws that overflowed."
    squeezed = marks.squeeze(values, data)
    xlabel = title if noun == "value" else f"{noun} of {title}"
    figure, axes = style.panel(
        f"What the priors expect: the {noun}",
        f"{xlabel} (logarithmic axis)" if squeezed else xlabel,
        height=2.3,
        left=0.3,
        right=0.3,
    )
    if squeezed:
        scale, ticks = squeezed
        values, data = scale(values), float(scale(np.array(data)))
        axes.set_xticks(scale(ticks), [marks.tick(tick) for tick in ticks])
    low, high = min(values.min(), data), max(values.max(), data)
    if not squeezed and high - low < 60 and np.array_equal(values, values.round()):
        heights, edges = np.histogram(values, np.arange(low - 0.5, high + 1))
        axes.bar(edges[:-1] + 0.5, heights, 0.8, color=style.MID)
        marks.whole_ticks(axes)
    else:
        axes.stairs(*np.histogram(values, 36), fill=True, color=style.MID)
    axes.axvline(data, color=style.INK)
    marks.no_height(axes)
    return Picture(figure, caption)
