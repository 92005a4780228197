"""Warnings and refusals for results that rest on draws which failed their diagnostics."""

from collections.abc import Iterable
from dataclasses import replace

import xarray as xr

from stanflow.diagnostics.computation import diagnose
from stanflow.errors import NotDerivableError
from stanflow.findings import Finding, Verdict, doubts
from stanflow.problem import Problem
from stanflow.quantities.prior.draw import PriorDraws


def fault_of(problem: Problem, tree: xr.DataTree) -> Finding | None:
    """The most severe reason not to trust the draws: a check failed, or none could be made."""
    diagnosis = diagnose(problem, tree)
    return None if diagnosis.ok else diagnosis.findings[0]


def distrust(problem: Problem, tree: xr.DataTree) -> list[Finding]:
    """A failure to go with any numbers from these draws, unless the draws can be trusted."""
    if not (fault := fault_of(problem, tree)):
        return []
    message = f"{fault.message} Numbers from this fit cannot be trusted."
    return [replace(fault, verdict=Verdict.FAIL, message=message)]


def require_trusted(prior: PriorDraws, purpose: str) -> None:
    """Refuse a prior that could only be sampled by NUTS, if NUTS failed its checks."""
    if not prior.trusted:
        raise NotDerivableError(
            f"{purpose} needs draws from the prior, and NUTS could not sample it: "
            f"{complaints(prior.findings)} The prior may be improper. Give each parameter one "
            "proper statement of its own, such as `sigma ~ exponential(1);`."
        )


def complaints(findings: Iterable[Finding]) -> str:
    """The messages of the findings that put draws in doubt, as one text."""
    return " ".join(finding.message for finding in doubts(findings))
