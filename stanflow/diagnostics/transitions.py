"""Checks of Metropolis, Gibbs and plain Hamiltonian chains: acceptance rate and score test."""

import numpy as np
import xarray as xr

from stanflow.dialect import setting
from stanflow.findings import Finding, Verdict
from stanflow.runs import ChainRun
from stanflow.wording import number, share

SCORE_LIMIT = 5.0
GOOD_ACCEPTANCE = (0.1, 0.7)


def check_acceptance(tree: xr.DataTree, run: ChainRun) -> list[Finding]:
    """Report the acceptance rate. Slice sampling accepts every step, so it has no finding."""
    method, rate = tree.attrs["method"], run.acceptance_rate
    if (
        rate is None
        or method == "slice"
        or (method == "gibbs" and run.settings["update"] == "slice")
    ):
        return []
    low, high = (0.6, 1.0) if method == "hmc" else GOOD_ACCEPTANCE
    advice = ""
    if "score" not in tree.children and not low <= rate <= high:
        advice = (
            f"A {'smaller' if rate < low else 'larger'} {setting('step_size')} would mix faster."
        )
    message = f"Of the proposals, {share(rate)} were accepted."
    verdict = Verdict.NOTE if advice else Verdict.PASS
    return [Finding("acceptance", verdict, message, advice, numbers={"acceptance_rate": rate})]


def check_score(tree: xr.DataTree) -> list[Finding]:
    """Judge the score test, which is run when the user supplies conditionals or a proposal."""
    if "score" not in tree.children:
        return []
    z = float(np.nan_to_num(np.abs(tree["score"].to_dataset()["z"].values), nan=0.0).max())
    if z <= SCORE_LIMIT:
        message = "The draws agree with the gradient of the program's density."
        return [Finding("target", Verdict.PASS, message, numbers={"z": z})]
    message = (
        "The draws are not from the program's posterior: they disagree with the gradient of its "
        f"density by {number(z)} standard errors."
    )
    advice = (
        "If the chains have mixed, check your conditionals or `log_proposal` against the program, "
        "and that the parameters' declarations state all their bounds."
    )
    return [Finding("target", Verdict.FAIL, message, advice, numbers={"z": z})]
