"""Decide whether a fit's computation can be trusted, from R-hat, ESS and its method's checks."""

from dataclasses import dataclass, field, replace
from textwrap import indent

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.diagnostics.hamiltonian import blaming, judge_sampler
from stanflow.diagnostics.methods import judge
from stanflow.diagnostics.modes import SEPARATE_MODES
from stanflow.diagnostics.structure import centred_hierarchies, declared_type, fixed_cells
from stanflow.diagnostics.summary import elements, summarise, variables_of
from stanflow.dialect import either, setting
from stanflow.findings import (
    ESS_PER_CHAIN,
    ESS_TOTAL,
    RHAT_FAIL,
    RHAT_LIMIT,
    RHAT_SHARE,
    Finding,
    Verdict,
    judge_rhat,
    worst,
)
from stanflow.language.tree import Declaration
from stanflow.problem import Problem
from stanflow.runs import MethodRun, NutsRun, is_chain, run_of
from stanflow.wording import listed, plural, share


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
            findings += _chains(problem, tree, varying, variables, least_ess)
        findings += judge(problem, tree)
    checked = any(finding.verdict != Verdict.NOT_CHECKED for finding in findings)
    findings += _missing(table) + _constants(table)  # these say nothing for the method
    # An improper posterior is the cause of any divergences and of poor mixing, so it comes first.
    findings.sort(key=lambda finding: (-finding.verdict.severity, finding.check != "improper"))
    ok = checked and worst(findings) != Verdict.FAIL
    return Diagnosis(ok, tuple(findings), _headline(findings), table, variables)


def _chains(
    problem: Problem,
    tree: xr.DataTree,
    varying: pd.DataFrame,
    variables: pd.DataFrame,
    least_ess: int,
) -> list[Finding]:
    """The findings on Markov chains.

    Poor mixing usually has a cause that more draws will not cure, so the advice names divergences
    or a centred hierarchy where one of them may be to blame.
    """
    run = run_of(tree)
    moved = (run.reparameterized or ()) if isinstance(run, NutsRun) else ()
    hierarchies = [h for h in centred_hierarchies(problem.program) if h.parameter not in moved]
    findings = [*_mending(run), *judge_sampler(problem, tree, hierarchies)]
    diverged = any(f.check == "divergences" and f.verdict == Verdict.FAIL for f in findings)
    for finding in (_rhat(varying, variables), _ess(varying, least_ess)):
        name = finding.numbers.get("variable")
        blamed = next((h for h in hierarchies if name in h.scales), None)
        if finding.verdict == Verdict.FAIL and diverged:
            finding = replace(finding, advice=f"Mend the divergences first. {finding.advice}")
        elif finding.verdict == Verdict.FAIL and blamed:
            finding = blaming(problem, finding, blamed)
        elif finding.verdict == Verdict.FAIL and isinstance(run, NutsRun) and run.several_modes:
            finding = replace(finding, advice=SEPARATE_MODES)
        findings.append(finding)
    edited = [k for k, finding in enumerate(findings) if finding.edits]
    for k in edited[1:]:  # two edits of the same lines could not both be made
        advice = (
            f"Make the edit for the {findings[edited[0]].check} first, which may mend this too."
        )
        findings[k] = replace(findings[k], advice=advice, edits=())
    return [*_stuck(varying), *findings, *_rough_generated(variables)]


def _mending(run: MethodRun) -> list[Finding]:
    """What was done to the sampler's coordinates, step and length. The posterior is the same."""
    if not isinstance(run, NutsRun):
        return []
    findings = [Finding("mending", Verdict.PASS, sentence) for sentence in run.mended or ()]
    if run.reparameterized:
        effects = listed([f"`{name}`" for name in run.reparameterized])
        as_written = either(python="`reparameterize=False`", shell="`--as-written`")
        message = (
            f"Against a funnel, the sampler moved {effects} in other coordinates. The posterior is "
            f"the same, and {as_written} samples the program as written."
        )
        brief = f"The sampler reparameterized {effects}"
        findings.insert(0, Finding("mending", Verdict.PASS, message, brief=brief))
    return findings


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


def _stuck(varying: pd.DataFrame) -> list[Finding]:
    stuck = [f"`{name}`" for name in varying.index[varying["stuck"]]]
    if not stuck:
        return []
    message = f"The sampler is stuck: {listed(stuck)} never moved in at least one chain."
    advice = "Check the bounds and the initial values, and put the data on a scale near 1."
    return [Finding("stuck", Verdict.FAIL, message, advice, numbers={"count": len(stuck)})]


def _rhat(varying: pd.DataFrame, variables: pd.DataFrame) -> Finding:
    """Judge R-hat. Generated quantities can be many and noisy, so they fail only at `RHAT_FAIL`."""
    judged = varying[(varying["block"] != "generated") | (varying["r_hat"] > RHAT_FAIL)]
    verdict = judge_rhat(judged["r_hat"].max())
    if verdict == Verdict.NOT_CHECKED:
        message = "R-hat was not checked, because too few draws vary."
        return Finding("R-hat", Verdict.NOT_CHECKED, message)
    unmixed = variables[(variables["high"] > RHAT_SHARE) & (variables["block"] != "generated")]
    if len(unmixed) and verdict != Verdict.FAIL:
        judged = judged[judged["variable"].isin(unmixed.index)]
    row = judged.iloc[judged["r_hat"].argmax()]
    value, variable = float(row["r_hat"]), row["variable"]
    numbers = {"r_hat": value, "element": row.name, "variable": variable}
    if verdict == Verdict.FAIL:
        message = f"The chains disagree: R-hat is {value:.2f} for `{row.name}`, over {RHAT_FAIL}."
        advice = (
            "Look at the traces for separate modes, or for a parameter that the data do not "
            "identify; more draws seldom mend this."
        )
    elif len(unmixed):
        message = (
            f"The chains have not quite mixed: R-hat is {value:.3f} for `{row.name}`, "
            f"over {RHAT_LIMIT}"
        )
        size, high = unmixed.loc[variable, ["elements", "high"]]
        message += f", as for {share(high)} of `{variable}`." if size * high > 1.5 else "."
        advice = f"Draw more: try twice as many {setting('draws')}."
    else:
        message = f"The chains agree: R-hat is at most {value:.3f}."
        return Finding("R-hat", Verdict.PASS, message, numbers=numbers)
    return Finding("R-hat", Verdict.FAIL, message, advice, numbers=numbers)


def _ess(varying: pd.DataFrame, least_ess: int) -> Finding:
    judged = varying[varying["block"] != "generated"]
    ess = judged[["ess_bulk", "ess_tail"]].min(axis=1)
    if ess.isna().all():
        message = "Too few draws vary to measure their effective number."
        return Finding("ESS", Verdict.FAIL, message, f"At least {least_ess} are needed.")
    row, lowest = judged.iloc[ess.argmin()], int(ess.min())
    numbers = {"ess": lowest, "element": row.name, "variable": row["variable"], "needed": least_ess}
    if lowest >= least_ess:
        message = f"Every parameter has at least {lowest:,} effective draws."
        return Finding("ESS", Verdict.PASS, message, numbers=numbers)
    kind = "bulk" if row["ess_bulk"] <= row["ess_tail"] else "tail"
    message = (
        f"Too few effective draws: {kind} ESS is {lowest} for `{row.name}`, under {least_ess:,}."
    )
    times = int(np.ceil(1.5 * least_ess / max(lowest, 1)))
    advice = (
        f"Draw more: about {times} times as many {setting('draws')}."
        if times <= 20
        else "Reparameterise, or tighten the priors: drawing enough would take very long."
    )
    return Finding("ESS", Verdict.FAIL, message, advice, numbers=numbers)


def _rough_generated(variables: pd.DataFrame) -> list[Finding]:
    """A note on generated quantities that miss the stricter limits that parameters must meet."""
    rough = variables[(variables["block"] == "generated") & (variables["failing"] > RHAT_SHARE)]
    if rough.empty:
        return []
    message = (
        f"Generated quantities fail only beyond an R-hat of {RHAT_FAIL}, but estimates of "
        f"{listed([f'`{name}`' for name in rough.index])} are rough: R-hat is up to "
        f"{rough['r_hat'].max():.3f}, and ESS down to {rough['ess'].min():,.0f}."
    )
    return [Finding("generated quantities", Verdict.NOTE, message, "Draw more, if you need them.")]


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
