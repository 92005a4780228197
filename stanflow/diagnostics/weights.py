"""Checks by importance weights: Pareto k, effective size, and corrected means and sds."""

import numpy as np
import xarray as xr

from stanflow.arrays import Array
from stanflow.diagnostics.summary import elements
from stanflow.dialect import method
from stanflow.findings import (
    APPROXIMATION_MEAN_SHIFT,
    APPROXIMATION_SD_CHANGE,
    ESS_TOTAL,
    Finding,
    Verdict,
    pareto_k_limit,
)
from stanflow.quantities.draws import declared_name, element_names
from stanflow.runs import WeightedRun
from stanflow.wording import listed, number, plural, share

MONTE_CARLO_ERRORS = 2.0
EVEN_WEIGHTS = 0.98


def check_pareto_k(tree: xr.DataTree, run: WeightedRun, advice: str) -> list[Finding]:
    """Judge the tail of the importance weights (Vehtari et al. 2024)."""
    k, limit = run.pareto_k, pareto_k_limit(run.proposals)
    numbers = {"pareto_k": k, "limit": limit, "effective_size": run.effective_size}
    if k <= limit:
        message = (
            f"The importance weights are steady: Pareto k is {k:.2f}, with an effective size of "
            f"{run.effective_size:,.0f} from {run.proposals:,} draws."
        )
        return [Finding("Pareto k", Verdict.PASS, message, numbers=numbers)]
    evenness = run.effective_size / run.proposals
    if evenness >= EVEN_WEIGHTS and "corrected" in tree.children:
        # Pareto k ignores the scale of the weights, so it is noise when they hardly differ. With
        # k this high, the corrected moments came from the heavy-tailed reference sample. That
        # sample has seen the tails, so the check of the moments decides.
        message = (
            f"Pareto k is {k:.2f}, but means little here: the weights are nearly equal, with an "
            f"effective size of {share(evenness)} of the draws."
        )
        return [Finding("Pareto k", Verdict.NOTE, message, numbers=numbers)]
    message = (
        f"The posterior reaches where this method's draws seldom go: Pareto k is {k:.2f}, "
        f"over {limit:.2f}."
    )
    return [Finding("Pareto k", Verdict.FAIL, message, advice, numbers=numbers)]


def check_effective_size(run: WeightedRun, advice: str) -> list[Finding]:
    """Resampled draws fail if the weights leave too few effective draws."""
    if (size := run.effective_size) >= ESS_TOTAL:
        return []
    message = f"The weights leave an effective size of only {size:,.0f}, under {ESS_TOTAL}."
    numbers = {"effective_size": size}
    return [Finding("effective size", Verdict.FAIL, message, advice, numbers=numbers)]


def check_moments(tree: xr.DataTree, advice: str) -> list[Finding]:
    """Compare means and sds with those from importance sampling, if that could be done."""
    if "corrected" not in tree.children:
        message = "Means and sds were not checked: importance sampling is unreliable here."
        advice = f"Compare with {method('nuts')}."
        return [Finding("approximation", Verdict.NOT_CHECKED, message, advice)]
    names, after = _moments(tree["corrected"].to_dataset())
    findings = _compare_moments(tree, names, after, advice)
    if unjudged := [f"`{name}`" for name in names[np.isinf(after[3])]]:
        message = (
            f"The mean and sd of {listed(unjudged)} were not judged: the tails are so heavy that "
            "there may be no finite variance."
        )
        advice = f"Report quantiles, from {method('nuts')}."
        findings.append(Finding("heavy tails", Verdict.NOTE, message, advice))
    return findings


def _compare_moments(tree: xr.DataTree, names: Array, after: Array, advice: str) -> list[Finding]:
    """Judge how far the correction moves each mean and sd, allowing for Monte Carlo error."""
    before = _moments(tree["uncorrected"].to_dataset())[1]
    left_out = _not_compared(tree, int(np.isnan(before[1]).sum()))
    varies = (after[1] > 1e-12 * np.abs(after[0])) & ~np.isinf(after[3]) & ~np.isnan(before[1])
    names, before, after = names[varies], before[:, varies], after[:, varies]
    if not varies.any():
        return []
    change = np.abs(before[:2] - after[:2]) / after[1]
    beyond_error = change - MONTE_CARLO_ERRORS * np.hypot(before[2:], after[2:]) / after[1]
    limits = np.array([[APPROXIMATION_MEAN_SHIFT], [APPROXIMATION_SD_CHANGE]])
    numbers = {"mean_shift": float(change[0].max()), "sd_change": float(change[1].max())}
    if (change <= limits).all():
        message = (
            f"Importance correction moves no mean by more than {change[0].max():.2f} sd, and no "
            f"sd by more than {share(change[1].max())}.{left_out}"
        )
        return [Finding("approximation", Verdict.PASS, message, numbers=numbers)]
    failed = (beyond_error > limits).any()
    kind, k = np.unravel_index(
        np.argmax((beyond_error if failed else change) / limits), change.shape
    )
    amount = f"{change[0, k]:.2f} sd" if kind == 0 else share(change[1, k])
    message = (
        f"The approximation {'is' if failed else 'may be'} off: importance correction moves the "
        f"{('mean', 'sd')[kind]} of `{names[k]}` from {number(float(before[kind, k]))} to "
        f"{number(float(after[kind, k]))}, by {amount}."
    )
    verdict = Verdict.FAIL if failed else Verdict.WARNING
    numbers |= {"element": names[k]}
    return [Finding("approximation", verdict, message, advice, numbers=numbers)]


def _not_compared(tree: xr.DataTree, elements: int) -> str:
    """A sentence on what has no corrected moments, if anything."""
    parts = [f"{plural(elements, 'element')} of transformed parameters"] if elements else []
    if set(tree["posterior"].data_vars) - set(tree["corrected"].data_vars):
        parts.append("the generated quantities")
    return f" That leaves out {' and '.join(parts)}." if parts else ""


def _moments(group: xr.Dataset) -> tuple[Array, Array]:
    """The elements' names, and their mean, sd and the errors of both as four rows."""
    variables = {declared_name(name): v.expand_dims("chain") for name, v in group.data_vars.items()}
    names = [element for name, v in variables.items() for element in element_names(name, v)]
    values = np.concatenate([elements(variable)[:, 0] for variable in variables.values()])
    return np.array(names, dtype=object), values.T
