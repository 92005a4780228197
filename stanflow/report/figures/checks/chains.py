"""Figures of the sampler's work, for the few parameters on which it did worst."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, cycle

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from matplotlib.collections import LineCollection

from stanflow.arrays import Array, spaced
from stanflow.diagnostics.computation import Diagnosis
from stanflow.diagnostics.summary import element_draws
from stanflow.findings import Verdict
from stanflow.report.figures.drawing import marks, style
from stanflow.report.figures.drawing.style import Picture
from stanflow.report.text import distinct
from stanflow.runs import is_chain

_WORST = 4
_TRACE_POINTS = 1200
_PAIR_POINTS = 700
_LAGS = 20
_RANK_BINS = 15


def plan(tree: xr.DataTree, diagnosis: Diagnosis) -> dict[str, Callable[[], Picture]]:
    """How to draw each figure, by name. Parameters that a finding names come first."""
    table = diagnosis.elements
    table = table.assign(
        place=np.arange(len(table)), ess=table[["ess_bulk", "ess_tail"]].min(axis=1)
    )
    table = table[(table["block"] == "parameter") & ~table["constant"] & np.isfinite(table["mean"])]
    failed = [f.numbers for f in diagnosis.findings if f.verdict == Verdict.FAIL]
    named = [numbers["element"] for numbers in failed if "element" in numbers]
    table = table.assign(named=[[*named, name].index(name) for name in table.index])
    if len(table) > _WORST or failed:
        table = table.sort_values(["named", "stuck", "ess"], ascending=[True, False, True])
    draws = {name: element_draws(tree, place) for name, place in table["place"][:_WORST].items()}
    stats = tree["sample_stats"].data_vars if "sample_stats" in tree.children else {}
    diverging = stats["diverging"].values.astype(bool) if "diverging" in stats else None
    found: dict[str, Callable[[], Picture]] = {}
    if is_chain(tree) and draws and tree["posterior"].sizes["draw"] > _LAGS:
        found |= {f"trace {k}": partial(_trace, k, v, diverging) for k, v in draws.items()}
        found["ranks"] = partial(_ranks, draws)
        found["autocorrelation"] = partial(_autocorrelation, draws)
        if "energy" in stats:
            found["energy"] = partial(_energy, stats["energy"].values)
    pairs = list(combinations(list(draws)[:3], 2))
    for numbers in failed:
        effects = table[table["variable"] == numbers.get("parameter")]
        scales = table[table["variable"] == numbers.get("scale")]
        if len(effects) and len(scales):  # the funnel itself
            pairs = [(effects.index[0], scales.index[0]), *pairs[:2]]
    for x, y in pairs:
        both = {name: element_draws(tree, table["place"][[name]].iloc[0]) for name in (x, y)}
        found.setdefault(f"pair {' and '.join(sorted((x, y)))}", partial(_pair, both, diverging))
    return found


def _trace(name: str, draws: Array, diverging: Array | None) -> Picture:
    figure, axes = style.panel(f"Trace of {name}", "draw", style.axis_name(name), height=2.1)
    length = draws.shape[1]
    at = spaced(length, min(length, max(100, _TRACE_POINTS // len(draws))))
    curves = [marks.density(chain) for chain in draws]
    tallest = max(height.max(initial=0) for _, height in curves) or 1
    for chain, (grid, height), colour in zip(draws, curves, cycle(style.COLOURS), strict=False):
        axes.plot(at, chain[at], color=colour, linewidth=0.5, alpha=0.8)
        axes.plot(length * (1.03 + 0.2 * height[::2] / tallest), grid[::2], color=colour, lw=0.9)
    axes.set_xticks([0, length // 2, length])
    axes.spines["bottom"].set_bounds(0, length)
    caption = "One colour a chain, with its density at the right; they should overlap."
    if diverging is not None and diverging.any():
        where = np.flatnonzero(diverging.any(axis=0))[:_PAIR_POINTS]
        floor = axes.get_xaxis_transform()
        axes.plot(where, np.full(len(where), 0.02), "|", color=style.RED, ms=6, transform=floor)
        caption += " Red ticks are divergences."
    return Picture(figure, caption)


def _ranks(draws: dict[str, Array]) -> Picture:
    figure, axes = style.rows_panel(
        list(draws), "Ranks by chain", "rank among all draws", width=3.55, row=0.4
    )
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    lines, colours = [], []
    for row, values in enumerate(draws.values()):
        ranks = values.argsort(axis=None).argsort().reshape(values.shape) / values.size
        shares = np.array([np.histogram(r, edges)[0] for r in ranks]) * _RANK_BINS / ranks.shape[1]
        heights = row - 0.45 * (shares - 1) / max(1, np.abs(shares - 1).max())
        lines += [np.c_[edges.repeat(2)[1:-1], height.repeat(2)] for height in heights]
        colours += [style.COLOURS[k % len(style.COLOURS)] for k in range(len(heights))]
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.9))
    axes.set_xticks([0, 1], ["lowest", "highest"])
    axes.set_xlim(-0.02, 1.05)
    return Picture(figure, "Each chain's share of each rank. Chains that agree give level lines.")


def _autocorrelation(draws: dict[str, Array]) -> Picture:
    figure, axes = style.panel("Autocorrelation", "lag", "correlation", height=2.1)
    for name, values in zip(distinct(draws, 32), draws.values(), strict=True):
        curve = array_stats.autocorr(values.astype(float))[:, : _LAGS + 1].mean(axis=0)
        axes.plot(curve, label=f" {name}")
    axes.axhline(0, color=style.GREY, linewidth=0.6)
    marks.whole_ticks(axes)
    axes.legend()
    return Picture(figure, "The sooner a line reaches zero, the more each draw is worth.")


def _energy(energy: Array) -> Picture:
    figure, axes = style.panel("Energy", "energy, centred", "density", height=2.1, left=0.3)
    axes.plot(*marks.density(energy - energy.mean()), color=style.INK, label="over all draws")
    axes.plot(*marks.density(np.diff(energy)), color=style.BLUE, label="from one to the next")
    axes.margins(y=0.55)
    marks.no_height(axes)
    axes.legend()
    return Picture(
        figure, "If the steps are much narrower than the whole, tails are hard to reach."
    )


def _pair(both: dict[str, Array], diverging: Array | None) -> Picture:
    names, values = [], []
    for name, draws in both.items():
        flat = draws.ravel()
        logged = flat.min() > 0 and np.quantile(flat, 0.99) > 8 * np.quantile(flat, 0.01)
        names.append(f"log of {name}" if logged else name)
        values.append(np.log(flat) if logged else flat)
    x, y = values
    figure, axes = style.panel("Joint draws", *distinct(names, 44))
    some = spaced(len(x), min(len(x), _PAIR_POINTS))
    axes.plot(x[some], y[some], "o", ms=2, mew=0, alpha=0.45)
    if diverging is None or not diverging.any():
        return Picture(figure, "A narrow ridge or a funnel would be hard to sample.")
    bad = np.flatnonzero(diverging)[:_PAIR_POINTS]
    axes.plot(x[bad], y[bad], "o", color=style.RED, ms=3, mew=0)
    return Picture(figure, "Divergent draws are red; where they gather, the sampler cannot follow.")
