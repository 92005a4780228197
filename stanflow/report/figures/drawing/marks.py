"""Marks and axes that several figures share."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from stanflow.arrays import Array
from stanflow.findings import BAND_QUANTILES
from stanflow.quantities.circle import Circle
from stanflow.report.figures.drawing import style, ticks

LEGEND = "Dots are the data, red where a check fails; bars hold 50% and 90% of the replicates."


def intervals(axes: Axes, at: Array, quantiles: Array, *, across: bool = False) -> None:
    """Draw a pale outer and a darker inner interval from five quantiles, upright or `across`."""
    draw = axes.hlines if across else axes.vlines
    width = 7.0 if across else float(np.clip(150 / len(at), 2, 12))
    draw(at, quantiles[0], quantiles[4], style.PALE, linewidth=width, capstyle="butt")
    draw(at, quantiles[1], quantiles[3], style.MID, linewidth=width, capstyle="butt")
    middle = (quantiles[2], at, "|") if across else (at, quantiles[2], "_")
    axes.plot(*middle, color=style.BLUE, ms=width, mew=1)


def bands(replicated: Array) -> Array:
    """The five quantiles over the first axis that `intervals` and `ribbons` draw."""
    return np.asarray(np.quantile(replicated, BAND_QUANTILES, axis=0))


def ribbons(axes: Axes, x: Array, quantiles: Array, step: Literal["post"] | None = None) -> None:
    """Draw a pale outer and a darker inner band from five quantiles."""
    axes.fill_between(x, quantiles[0], quantiles[4], step=step, color=style.PALE, lw=0)
    axes.fill_between(x, quantiles[1], quantiles[3], step=step, color=style.MID, lw=0)


def dots(axes: Axes, x: Array, y: Array, alarming: Array | None = None) -> None:
    """Draw the data as dots, and as red ones where a check failed."""
    size = 4.5 if len(x) <= 60 else 2.2
    axes.plot(x, y, "o", color=style.INK, ms=size, mew=0, alpha=1 if size > 3 else 0.6, zorder=3)
    if alarming is not None and alarming.any():
        axes.plot(x[alarming], y[alarming], "o", color=style.RED, ms=size + 0.6, mew=0, zorder=4)


def density(values: Array) -> tuple[Array, Array]:
    """A smooth curve over the bulk of the draws, which a heavy tail cannot flatten."""
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 2 or not np.ptp(values):
        return np.empty(0), np.empty(0)
    low, high = np.quantile(values, [0.1, 0.9])
    reach = 2 * (high - low) or np.inf
    bulk = values[(low - reach <= values) & (values <= high + reach)]
    centre, scale = np.median(bulk), np.ptp(bulk)  # squares may overflow
    standard = (bulk - centre) / scale
    # Silverman's width falls below the grid's step where the middle half are nearly tied.
    rule = "silverman" if np.ptp(np.quantile(standard, [0.25, 0.75])) > 0.03 else "scott"
    grid, height, _ = array_stats.kde(standard, grid_len=128, bw=rule, bw_fct=1.3)
    return centre + scale * grid, height / scale * len(bulk) / len(values)


def whole_ticks(axis: Axes) -> None:
    axis.xaxis.set_major_locator(ticks.Places(6, whole=True))


def round_the_circle(axis: Axis, circle: Circle | None) -> str:
    """Label an axis of angles on the data's interval. Returns a sentence for the caption."""
    if circle is None:
        return ""
    low, high = axis.get_view_interval()
    step = np.diff(MaxNLocator(8, steps=[1, 2, 3, 6, 10]).tick_values(0, high - low))[0]
    first = step * np.ceil(circle.start / step)
    written = np.arange(first, min(circle.start, first - step / 2) + circle.period, step)
    places = circle.near(written, np.asarray((low + high) / 2))
    inside = (low <= places) & (places <= high)
    axis.set_ticks(places[inside], [f"{round(angle, 9):z.6g}" for angle in written[inside]])
    return " The axis runs round the circle."


def no_height(axes: Axes) -> None:
    """Remove the scale from the vertical axis of a density plot."""
    axes.set_yticks([])
    axes.set_ylim(bottom=0)


def squeeze(values: Array, data: float) -> tuple[Callable[[Array], Array], Array] | None:
    """A logarithmic scale and its ticks, where a linear one would show a single spike."""
    sizes = np.abs(np.append(values, data))
    if not sizes.any():
        return None
    small, middle, large = np.quantile(sizes[sizes > 0], [0.05, 0.5, 1])
    if large < 20 * middle and not 0 < 300 * abs(data) < large:
        return None
    signs = [sign for sign in (-1, 1) if (sign * np.append(values, data) > 0).any()]
    if len(signs) == 1:
        unit = 10 ** np.floor(np.log10(min(small, abs(data) or small)))
    else:  # The scale is linear within `unit` of zero. Too narrow a stretch splits a hump in two.
        unit = min(2 * middle, 10 * abs(data) or np.inf)
    first, last = np.floor(np.log10([unit, sizes.max()]))
    step = np.ceil((last - first + 1) * len(signs) / 6)
    powers = 10.0 ** np.arange(first, last + 1, step)
    if min(values.min(), data) > 0:
        return np.log10, powers
    places = np.concatenate([[0], *(sign * powers[1:] for sign in signs)])
    return lambda x: np.arcsinh(x / unit), places
