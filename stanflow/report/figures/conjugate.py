"""Prior, likelihood and posterior of an exact update."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stanflow.report.figures.drawing import style

_TITLE = "Prior, likelihood and posterior"


@style.styled()
@np.errstate(divide="ignore", invalid="ignore")
def densities(
    name: str, prior: Any, log_likelihood: Callable[[Any], Any], posterior: Any
) -> Figure:
    """Three curves; the likelihood is scaled to unit area over the range shown."""
    low, high = posterior.ppf([0.002, 0.998])
    near = np.linspace(low, high, 300)
    lowest, highest = posterior.support()
    for reach in (high - low) * 2.0 ** np.arange(1, 7):  # until the likelihood's peak is in view
        wide = np.linspace(max(low - reach, lowest), min(high + reach, highest), 1002)[1:-1]
        likely = np.nan_to_num(log_likelihood(wide), nan=-np.inf, posinf=-np.inf)
        if likely[[0, -1]].max() < likely.max() - 2:
            break
    shown = [low, high, *wide[likely > likely.max() - 5][[0, -1]]]
    if prior is not None:
        shown += list(np.clip(prior.ppf([0.005, 0.995]), wide[0], wide[-1]))
    x = np.union1d(near, np.linspace(min(shown), max(shown), 400))
    likelihood = np.exp(log_likelihood(x) - likely.max())
    figure, axes = style.panel(_TITLE, name, "density", width=5.4)
    if prior is not None:
        axes.plot(x, prior.pdf(x), color=style.GREY, linestyle="--", label="prior")
    area = np.trapezoid(np.nan_to_num(likelihood, posinf=0), x)
    axes.plot(x, likelihood / area, color=style.AMBER, linewidth=2.4, label="likelihood, scaled")
    axes.fill_between(x, posterior.pdf(x), color=style.PALE, alpha=0.6, linewidth=0)
    axes.plot(x, posterior.pdf(x), color=style.BLUE, label="posterior")
    typical = posterior.pdf(posterior.ppf([0.2, 0.5, 0.8])).max()
    axes.set_ylim(0, min(axes.get_ylim()[1], 2.5 * typical))  # a density may be infinite at a bound
    axes.legend(loc="best")
    return figure


@style.styled()
def hypotheses(
    labels: Sequence[str], prior: Any, posterior: Any, log_likelihood: Callable[[Any], Any]
) -> Figure:
    """Three bars for each hypothesis; the likelihoods are scaled to sum to one."""
    rows = np.arange(len(labels))
    likelihood = np.exp(log_likelihood(rows))
    figure, axes = style.rows_panel(labels, _TITLE, "probability", width=5.4)
    bars = (
        ("prior", prior, style.GREY),
        ("likelihood, scaled", likelihood / likelihood.sum(), style.AMBER),
        ("posterior", posterior, style.BLUE),
    )
    for k, (label, lengths, colour) in enumerate(bars):
        axes.barh(rows + (k - 1) * 0.27, lengths, 0.25, color=colour, label=label)
    axes.set_xlim(0, 1.6 * axes.get_xlim()[1])
    axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(1, axes.get_xlim()[1])])
    axes.legend(loc="center right")
    return figure
