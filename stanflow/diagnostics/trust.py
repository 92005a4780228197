"""Warnings for results that are computed from draws which failed their diagnostics."""

from dataclasses import replace

import xarray as xr

from stanflow.diagnostics.computation import diagnose
from stanflow.findings import Finding, Verdict
from stanflow.problem import Problem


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
