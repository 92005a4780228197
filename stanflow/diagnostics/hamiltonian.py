"""Checks of a Hamiltonian sampler: stranded chains, divergences, E-BFMI and depth."""

from dataclasses import replace

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from stanflow.advice.offers import advised
from stanflow.arrays import Array, draw_size
from stanflow.diagnostics.structure import Hierarchy
from stanflow.diagnostics.summary import elements, variables_of
from stanflow.dialect import either, setting
from stanflow.findings import EBFMI_LIMIT, Finding, Verdict
from stanflow.inference.mode import wide_gap
from stanflow.problem import Problem
from stanflow.quantities.draws import element_names, parameters_of
from stanflow.runs import nuts_settings, run_of
from stanflow.wording import at, listed, plural, share

# Divergences gather at one end of a parameter if their mean rank is this far from the middle.
_GATHER_SHIFT = 0.15
_GATHER_Z = 3.0
_GATHER_ELEMENTS = 50
_DEPTH_SHARE = 0.01
_MOST_INITS = 8


def judge_sampler(
    problem: Problem, tree: xr.DataTree, hierarchies: list[Hierarchy]
) -> list[Finding]:
    """A finding for each statistic that the sampler recorded."""
    stats = tree["sample_stats"].data_vars if "sample_stats" in tree.children else {}
    findings: list[Finding] = []
    if "diverging" in stats:
        diverging = stats["diverging"].values.astype(bool)
        if "lp" in stats and not hierarchies:  # the highest chain may be the one in a funnel's neck
            findings += _stranded(problem, tree, stats["lp"].values, diverging)
        findings.append(_divergences(problem, tree, diverging.ravel(), hierarchies))
    if "energy" in stats and stats["energy"].shape[1] > 1:
        findings.append(_energy(problem, stats["energy"].values, hierarchies))
    limit = run_of(tree).settings.get("max_treedepth")
    if "tree_depth" in stats and limit:
        findings.append(_depth(stats["tree_depth"].values, limit))
    return findings


def blaming(problem: Problem, finding: Finding, hierarchy: Hierarchy) -> Finding:
    """The finding with the next step, where a centred hierarchy may be to blame."""
    name, span = hierarchy.parameter, hierarchy.span
    remedy = f"Sample a standardised `{name}_raw`, and compute `{name}` from it."
    offer = advised(problem, replace(finding, advice=remedy, **at(span)), hierarchy.fault)
    advice = f"{finding.advice} Line {span.line} is a centred hierarchy. {offer.advice}"
    return replace(offer, advice=advice.lstrip())


def _stranded(problem: Problem, tree: xr.DataTree, lp: Array, diverging: Array) -> list[Finding]:
    """Chains far below one that ran well. That explains their other faults, so it comes first."""
    draws, heights = parameters_of(problem, tree["posterior"]), np.median(lp, axis=1)
    best, size = int(heights.argmax()), draw_size(draws)
    gaps = heights[best] - heights
    lost = np.flatnonzero(gaps > wide_gap(size))
    if not lost.size or diverging[best].any():
        return []
    message = (
        f"{'Chain' if lost.size == 1 else 'Chains'} {listed([str(k + 1) for k in lost])} stayed "
        f"far below chain {best + 1}: the log density is lower by at least {gaps[lost].min():,.0f}."
    )
    draw = best * lp.shape[1] + lp[best].argmax()
    scalars = [f'"{name}": {v[draw]:.4g}' for name, v in draws.items() if v.ndim == 1]
    advice = f"Give {setting('inits')} near chain {best + 1}"
    if 0 < len(scalars) <= _MOST_INITS:
        values = "{" + ", ".join(scalars) + "}"
        advice += either(python=f": `inits={values}`", shell=f", in a file that holds `{values}`")
    advice += ". That leaves out the lower places, and any better one that no chain found."
    return [Finding("stranded", Verdict.FAIL, message, advice, numbers={"chains": lost.size})]


def _divergences(
    problem: Problem, tree: xr.DataTree, diverging: Array, hierarchies: list[Hierarchy]
) -> Finding:
    count = int(diverging.sum())
    if not count:
        return Finding("divergences", Verdict.PASS, "No divergences.", numbers={"count": 0})
    scales = {scale for hierarchy in hierarchies for scale in hierarchy.scales}
    parameters = {d.name for d in problem.program.parameters}
    where = _cluster(tree, diverging, scales) or _cluster(tree, diverging, parameters)
    message = f"{count:,} of {plural(diverging.size, 'draw')} diverged, so estimates may be biased."
    numbers: dict[str, object] = {"count": count, "draws": diverging.size}
    if where:
        variable, element, side = where
        message += f" Divergences gather where `{element}` is {side}."
        numbers["element"] = element
        hierarchies = [h for h in hierarchies if variable in (h.parameter, *h.scales)]
    if not hierarchies:
        advice = (
            "tighten vague priors, or look for a parameter that lacks a bound or that the data do "
            "not identify."
        )
        tried = nuts_settings(tree).get("adapt_delta", 0) >= 0.95
        shorter_step = f"Try {setting('adapt_delta', 0.95)}. If they stay, {advice}"
        advice = advice.capitalize() if tried else shorter_step
        return Finding("divergences", Verdict.FAIL, message, advice, numbers=numbers)
    blamed = hierarchies[0]
    numbers |= {"scale": blamed.scales[0], "parameter": blamed.parameter}
    return blaming(problem, Finding("divergences", Verdict.FAIL, message, numbers=numbers), blamed)


def _cluster(tree: xr.DataTree, diverging: Array, among: set[str]) -> tuple[str, str, str] | None:
    """Find the element whose divergent draws cluster most clearly at one end of its range.

    The result is the variable, the element, and "small" or "large"; or None if there is no cluster.
    """
    best, clearest = max(_GATHER_SHIFT, _GATHER_Z / np.sqrt(12 * diverging.sum())), None
    for name, variable in variables_of(tree).items():
        if name not in among or variable[0, 0].size > _GATHER_ELEMENTS:
            continue
        for element, draws in zip(element_names(name, variable), elements(variable), strict=True):
            ordered, values = np.sort(draws, axis=None), draws.ravel()[diverging]
            ranks = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
            shift = ranks.mean() / (2 * ordered.size) - 0.5
            if abs(shift) > best:
                best, clearest = abs(shift), (name, element, "small" if shift < 0 else "large")
    return clearest


def _energy(problem: Problem, energy: Array, hierarchies: list[Hierarchy]) -> Finding:
    with np.errstate(divide="ignore", invalid="ignore"):
        by_chain = np.atleast_1d(array_stats.bfmi(energy))
    lowest = float(by_chain.min())
    numbers = {"ebfmi": lowest}
    if np.isnan(lowest):
        return Finding("energy", Verdict.NOT_CHECKED, "E-BFMI is unknown: the energy is constant.")
    if lowest >= EBFMI_LIMIT:
        message = f"The sampler moves freely between energies: E-BFMI is at least {lowest:.2f}."
        return Finding("energy", Verdict.PASS, message, numbers=numbers)
    message = (
        f"Chain {by_chain.argmin() + 1} explores the tails poorly: "
        f"E-BFMI is {lowest:.2f}, under {EBFMI_LIMIT}."
    )
    finding = Finding("energy", Verdict.FAIL, message, numbers=numbers)
    if hierarchies:
        return blaming(problem, finding, hierarchies[0])
    return replace(finding, advice="Look for heavy-tailed priors, or scales that are far apart.")


def _depth(depth: Array, limit: int) -> Finding:
    reached = float(np.mean(depth >= limit))
    numbers = {"share": reached, "max_treedepth": limit}
    if not reached:
        message = f"No draw reached the tree depth limit of {limit}."
        return Finding("tree depth", Verdict.PASS, message, numbers=numbers)
    return Finding(
        "tree depth",
        Verdict.WARNING if reached > _DEPTH_SHARE else Verdict.NOTE,
        f"The tree depth limit of {limit} cut {share(reached)} of draws short, which is slow "
        "but does not bias them.",
        f"Centre and scale the predictors, or try {setting('max_treedepth', limit + 2)}.",
        numbers=numbers,
    )
