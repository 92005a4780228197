"""Checks of Markov chains: R-hat, ESS and stuck parameters, with the likely cause of each."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.diagnostics.hamiltonian import blaming, judge_sampler
from stanflow.diagnostics.modes import SEPARATE_MODES
from stanflow.diagnostics.structure import centred_hierarchies
from stanflow.dialect import either, setting
from stanflow.findings import (
    RHAT_FAIL,
    RHAT_LIMIT,
    RHAT_SHARE,
    Finding,
    Verdict,
    judge_rhat,
)
from stanflow.problem import Problem
from stanflow.runs import MethodRun, NutsRun, run_of
from stanflow.wording import listed, share


def judge_chains(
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
