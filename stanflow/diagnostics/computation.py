"""Decide whether a fit's computation can be trusted, from R-hat, ESS and its method's checks."""

from dataclasses import dataclass, field
from textwrap import indent

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.diagnostics.methods import judge
from stanflow.diagnostics.mixing import judge_chains
from stanflow.diagnostics.structure import declared_type, fixed_cells
from stanflow.diagnostics.summary import elements, summarise, variables_of
from stanflow.findings import (
    ESS_PER_CHAIN,
    ESS_TOTAL,
    RHAT_LIMIT,
    Finding,
    Verdict,
    worst,
)
from stanflow.language.tree import Declaration
from stanflow.problem import Problem
from stanflow.runs import is_chain
from stanflow.wording import listed, plural


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """The findings on a fit's computation, the most severe first.

    `elements` is the summary with four more columns: each row's `variable`, its `block`
    ("parameter", "transformed" or "generated"), and whether it is `constant` by construction or
    `stuck`. `variables` has a row for each variable that varies. It is `ok` if nothing failed, and
    the method's own checks could be made.
    """

    ok: bool
    findings: tuple[Finding, ...]
    headline: Finding
    elements: pd.DataFrame = field(compare=False)
    variables: pd.DataFrame = field(compare=False)

    def __repr__(self) -> str:
        opening = f"The computation {'can' if self.ok else 'cannot'} be trusted."
        return "\n".join([opening, *(indent(str(finding), "  ") for finding in self.findings)])


def diagnose(problem: Problem, tree: xr.DataTree, summary: pd.DataFrame | None = None) -> Diagnosis:
    """Judge the draws by the checks of their method. `summary` spares computing it again."""
    table = _elements(problem, tree, summarise(problem, tree) if summary is None else summary)
    chains = tree["posterior"].sizes.get("chain", 1)
    least_ess = max(ESS_TOTAL, ESS_PER_CHAIN * chains)
    varying = table[~table["constant"]]
    variables = _variables(varying, least_ess)
    findings = []
    if not (varying["block"] == "parameter").any():
        findings.append(Finding("parameters", Verdict.PASS, "There is no parameter to sample."))
    else:
        if is_chain(tree):
            findings += judge_chains(problem, tree, varying, variables, least_ess)
        findings += judge(problem, tree)
    checked = any(finding.verdict != Verdict.NOT_CHECKED for finding in findings)
    findings += _missing(table) + _constants(table)  # these say nothing for the method
    # An improper posterior is the cause of any divergences and of poor mixing, so it comes first.
    findings.sort(key=lambda finding: (-finding.verdict.severity, finding.check != "improper"))
    ok = checked and worst(findings) != Verdict.FAIL
    return Diagnosis(ok, tuple(findings), _headline(findings), table, variables)


def _elements(problem: Problem, tree: xr.DataTree, summary: pd.DataFrame) -> pd.DataFrame:
    statements = problem.program.transformed_parameters
    transformed = {s.name for s in statements if isinstance(s, Declaration)}
    columns: dict[str, list[object]] = {"variable": [], "block": [], "constant": [], "stuck": []}
    for name, variable in variables_of(tree).items():
        draws, declared = elements(variable), declared_type(problem.program, name)
        rows = summary.iloc[len(columns["block"]) :][: len(draws)]
        if declared:
            block, constant = "parameter", fixed_cells(declared, variable.shape[2:]).ravel()
            unmoved = draws.max(axis=2, initial=-np.inf) == draws.min(axis=2, initial=np.inf)
            stuck = unmoved.any(axis=1) & ~constant & (draws.shape[2] > 1)
        else:
            block = "transformed" if name.partition(".")[0] in transformed else "generated"
            constant = (rows["sd"] <= 1e-14 * rows["mean"].abs()).to_numpy()
            stuck = np.zeros(len(draws), bool)
        columns["variable"] += [name] * len(draws)
        columns["block"] += [block] * len(draws)
        columns["constant"] += list(constant)
        columns["stuck"] += list(stuck)
    return summary.assign(**columns).astype({"constant": bool, "stuck": bool})


def _variables(varying: pd.DataFrame, least_ess: int) -> pd.DataFrame:
    """For each variable: its worst R-hat and ESS, and the share of elements that fail them."""
    ess = varying[["ess_bulk", "ess_tail"]].min(axis=1)
    high = varying["r_hat"] > RHAT_LIMIT
    marked = varying.assign(ess=ess, high=high, failing=high | (ess < least_ess) | varying["stuck"])
    return marked.groupby("variable", sort=False).agg(
        block=("block", "first"),
        elements=("block", "size"),
        r_hat=("r_hat", "max"),
        ess=("ess", "min"),
        high=("high", "mean"),
        failing=("failing", "mean"),
    )


def _missing(table: pd.DataFrame) -> list[Finding]:
    rows = table[~np.isfinite(table["mean"])]
    if rows.empty:
        return []
    names = listed([f"`{name}`" for name in rows["variable"].unique()])
    return [
        Finding(
            "missing draws",
            Verdict.FAIL if (rows["block"] == "parameter").any() else Verdict.WARNING,
            f"Some draws of {names} are NaN or infinite, so their means are unknown.",
            "Look for elements that are never set. One error in `generated quantities`, such as "
            "a violated bound, spoils that whole block for the draw.",
            numbers={"elements": len(rows)},
        )
    ]


def _constants(table: pd.DataFrame) -> list[Finding]:
    names = [f"`{name}`" for name in table.index[table["constant"]]]
    message = f"Constant by construction, and so not judged: {listed(names)}."
    return [Finding("constants", Verdict.PASS, message)] if names else []


def _headline(findings: list[Finding]) -> Finding:
    numbers = {finding.check: finding.numbers for finding in findings}
    if worst(findings) != Verdict.PASS or "R-hat" not in numbers:
        return findings[0]
    message = (
        f"The chains agree (R-hat at most {numbers['R-hat']['r_hat']:.3f}), with at least "
        f"{plural(numbers['ESS']['ess'], 'effective draw')}"
    )
    message += " and no divergences." if "divergences" in numbers else "."
    for done in (finding for finding in findings if finding.check == "mending"):
        message += f" {done.brief}." if done.brief else f" {done.message}"
    return Finding("computation", Verdict.PASS, message)
