"""The figure of a forecast: the data, and then bands of the coming values."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from stanflow.predictive.observed import title_of
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import element_name, stored_name
from stanflow.quantities.forecast.coming_rows import time_axis
from stanflow.report.figures.drawing import marks, style
from stanflow.report.text import shorten

_FEWEST_PAST, _PAST_PER_STEP = 100, 5
_TICKS = 5


@style.styled()
def forecast(problem: Problem, paths: xr.Dataset, ci_prob: float = 0.95) -> Figure:
    """The recent data and the forecast of the first outcome, or of its first series."""
    name = problem.outcomes[0].name
    drawn, layout = paths[stored_name(name)], terms.layout(problem)[name]
    title = element_name(title_of(problem, name), (drawn[d].values[0] for d in drawn.dims[3:]))
    values = drawn.values.reshape(drawn.shape[0] * drawn.shape[1], drawn.shape[2], -1)[:, :, 0]
    tail, time = (1 - ci_prob) / 2, time_axis(problem, paths)
    bands = np.nanquantile(values, [tail, 0.25, 0.5, 0.75, 1 - tail], axis=0)
    past, coming = time.past, time.coming
    shown = layout.modelled.reshape(len(past), -1)[:, 0]
    shown = shown & (past > past.max() - max(_FEWEST_PAST, _PAST_PER_STEP * np.ptp(coming)))

    heading = f"Forecast of {title}: median, 50% and {100 * ci_prob:g}% intervals"
    figure, axes = style.panel(heading, time.title, title, width=5.6)
    observed = layout.observed.reshape(len(past), -1)[shown, 0]
    if np.all(np.diff(past) > 0):
        axes.plot(past[shown], observed, color=style.GREY, linewidth=0.6)
    marks.dots(axes, past[shown], observed)
    if len(coming) > 1 and np.all(np.diff(coming) == 1):
        marks.ribbons(axes, coming, bands)
        axes.plot(coming, bands[2], color=style.BLUE)
    else:
        marks.intervals(axes, coming, bands)
    marks.whole_ticks(axes)
    if time.labels:
        steps = np.append(past[shown], coming)
        ticks = range(steps.min(), steps.max() + 1, 1 + np.ptp(steps) // _TICKS)
        axes.set_xticks(ticks, [shorten(time.labels[step], 16) for step in ticks])
    return figure
