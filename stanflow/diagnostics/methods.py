"""Which checks apply to each inference method, chosen by the type of its run's record."""

import xarray as xr

from stanflow import runs
from stanflow.diagnostics import identification, independent, modes, transitions, weights
from stanflow.dialect import either, method, setting
from stanflow.findings import Finding, Verdict
from stanflow.problem import Problem


def judge(problem: Problem, tree: xr.DataTree) -> list[Finding]:
    """The findings of the checks that are particular to the fit's method."""
    findings = _findings(problem, tree, runs.run_of(tree))
    if any(finding.verdict == Verdict.NOT_CHECKED for finding in findings):
        # Lesser checks must not add up to a pass when the main one could not be made.
        return [f for f in findings if f.verdict.severity >= Verdict.NOT_CHECKED.severity]
    return findings


def _findings(problem: Problem, tree: xr.DataTree, run: runs.MethodRun) -> list[Finding]:
    advice = _advice(tree.attrs["method"], run)
    match run:
        case runs.NutsRun():
            findings = identification.check_proper(problem, run)
            findings += modes.check_modes_visited(tree, run) + identification.check_bounds(problem)
            return findings + identification.check_identified(problem, tree, run)
        case runs.ChainRun():
            findings = modes.check_modes_visited(tree, run)
            return (
                findings + transitions.check_acceptance(tree, run) + transitions.check_score(tree)
            )
        case runs.NormalRun():
            findings = weights.check_moments(tree, advice)
            findings += weights.check_pareto_k(tree, run, advice)
            findings += modes.check_one_mode(run) + independent.check_truncation(tree, run)
            return findings + modes.check_modes_were_sought(problem, tree)
        case runs.ImportanceRun():
            findings = independent.check_support(run, advice)
            findings += weights.check_pareto_k(tree, run, advice)
            findings += weights.check_effective_size(run, advice)
            findings += weights.check_moments(tree, advice)
            return findings + modes.check_modes_were_sought(problem, tree)
        case runs.RejectionRun():
            findings = independent.check_support(run, advice) + independent.check_envelope(run)
            return findings + weights.check_moments(tree, advice)
        case runs.GridRun():
            return independent.check_grid(tree, run) + weights.check_moments(tree, advice)
        case runs.AbcRun():
            return independent.check_abc(run)
    return [Finding("computation", Verdict.NOT_CHECKED, "This method has no diagnostics.")]


def _advice(name: str, run: runs.MethodRun) -> str:
    """What to try when this method's draws fail a check."""
    if name == "advi" and run.settings.get("algorithm") == "meanfield":
        full_rank = setting("algorithm", "fullrank")
        return f"Mean-field leaves out correlations: try {full_rank}, or {method('nuts')}."
    if name == "grid":
        return f"Use more {setting('points')}, or other {setting('ranges')}."
    if name in ("importance", "rejection"):
        return either(
            python="Give a `proposal` that is wider than the posterior, or use `nuts`.",
            shell="Use `--method nuts`.",
        )
    return f"Use {method('nuts')}."
