"""Running NUTS again, with a shorter step or for longer, when that is all that a fit lacks.

The posterior never changes, and nor does a setting that the user gave. A fit that shows several
modes, a direction that the data do not identify, or a funnel, is left to fail.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from stanflow.diagnostics.structure import centred_hierarchies
from stanflow.findings import ESS_PER_CHAIN, ESS_TOTAL, RHAT_FAIL, Verdict
from stanflow.inference import registry
from stanflow.problem import Problem
from stanflow.quantities.draws import parameters_of
from stanflow.runs import NutsRun, run_of
from stanflow.wording import plural

ADAPT_DELTAS = (0.95, 0.99)
MOST_DIVERGENT = 0.02  # of the draws; more than this is no matter of the step size
MOST_THINNING = 10
_MARGIN = 2.0  # times the effective sample size that is needed
_BATCHES = (10, 2)  # in each chain; R-hat compares the halves


def fit(problem: Problem, *, seed: int, **settings: Any) -> xr.DataTree:
    """Sample by NUTS, and again with other settings for as long as those may mend the fit."""
    tree = registry.run(problem, "nuts", seed=seed, **settings)
    first, changes, reasons = _record(tree), dict[str, Any](), list[str]()
    seconds = first.seconds or 0
    while remedy := _remedy(problem, tree, first.given or {}, settings.get("thin"), changes):
        change, reason = remedy
        changes, reasons = changes | change, [*reasons, reason]
        del tree  # or two sets of draws would be in memory at once
        tree = registry.run(problem, "nuts", seed=seed, **settings | changes)
        seconds += _record(tree).seconds or 0
    if reasons:
        record = replace(_record(tree), given=first.given, seconds=seconds, mended=reasons)
        tree.attrs["info"] = record.to_json()
    return tree


def _remedy(
    problem: Problem,
    tree: xr.DataTree,
    given: Mapping[str, Any],
    given_thin: int | None,
    changes: Mapping[str, Any],
) -> tuple[dict[str, Any], str] | None:
    """The next change of settings with a sentence on why, or None if the fit is to stand."""
    record = _record(tree)
    faults = record.several_modes, record.missed_mode, record.unidentified, record.improper
    if any(faults) or _has_a_funnel(problem, record):
        return None
    diverging = tree["sample_stats"].get("diverging")
    if diverging is not None and diverging.any():
        higher = [delta for delta in ADAPT_DELTAS if delta > changes.get("adapt_delta", 0)]
        if "adapt_delta" in given or not higher or diverging.mean() > MOST_DIVERGENT:
            return None
        count = plural(int(diverging.sum()), "divergence")
        return {"adapt_delta": higher[0]}, f"After {count}, `adapt_delta` became {higher[0]}."
    before = changes.get("thin", 1)
    if given_thin or before == MOST_THINNING or not (times := _times_too_short(problem, tree)):
        return None
    if (thin := before * times) > 2 * MOST_THINNING:
        return None
    thin = min(thin, MOST_THINNING)
    return {"thin": thin}, f"For want of effective draws, the chains ran {thin} times as long."


def _has_a_funnel(problem: Problem, record: NutsRun) -> bool:
    """Whether a centred effect was sampled as written. A shorter step could only hide its bias."""
    centred = {hierarchy.parameter for hierarchy in centred_hierarchies(problem.program)}
    return not centred <= set(record.reparameterized or ())


def _times_too_short(problem: Problem, tree: xr.DataTree) -> int | None:
    """How many times as long the chains should be, if they lack nothing but effective draws."""
    sizes = tree["posterior"].sizes
    chains, draws = sizes.get("chain", 1), sizes.get("draw", 0)
    needed = max(ESS_TOTAL, ESS_PER_CHAIN * chains)
    if chains * draws < _MARGIN * needed or _rough_ess(problem, tree) > _MARGIN * needed:
        return None
    from stanflow.diagnostics.computation import diagnose

    findings = {finding.check: finding for finding in diagnose(problem, tree).findings}
    failed = {check for check, finding in findings.items() if finding.verdict == Verdict.FAIL}
    if not failed or not failed <= {"ESS", "R-hat"}:
        return None
    if findings["R-hat"].numbers["r_hat"] > RHAT_FAIL:
        return None
    return max(2, math.ceil(_MARGIN * needed / max(findings["ESS"].numbers["ess"], 1)))


def _rough_ess(problem: Problem, tree: xr.DataTree) -> float:
    """The lowest effective sample size by batch means, which spares most fits ArviZ's import."""
    chains, draws = (tree["posterior"].sizes[dim] for dim in ("chain", "draw"))
    lowest = math.inf
    for values, count in product(parameters_of(problem, tree["posterior"]).values(), _BATCHES):
        values = values.reshape(chains, draws, -1)[:, : draws - draws % count]
        batches = values.reshape(chains * count, draws // count, -1)
        for series in (batches, np.abs(batches - batches.mean(axis=(0, 1)))):
            with np.errstate(invalid="ignore", divide="ignore"):
                ess = len(series) * series.var(axis=(0, 1)) / series.mean(axis=1).var(axis=0)
            lowest = min(lowest, np.nanmin(ess, initial=math.inf))
    return lowest


def _record(tree: xr.DataTree) -> NutsRun:
    record = run_of(tree)
    assert isinstance(record, NutsRun)
    return record
