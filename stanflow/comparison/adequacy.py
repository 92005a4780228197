"""Whether a compared model fits the data, which its rank among rivals cannot say."""

from dataclasses import replace

import xarray as xr

from stanflow.diagnostics.trust import fault_of
from stanflow.errors import StanflowError
from stanflow.findings import Finding, gravest, not_checked
from stanflow.predictive.posterior_check import CHECK, check_posterior
from stanflow.problem import Problem
from stanflow.quantities.certificates.register import Certificates
from stanflow.quantities.certificates.results import Result


def adequacy(problem: Problem, tree: xr.DataTree) -> Finding:
    """The gravest finding of the posterior predictive checks, as the fit's report makes them."""
    if fault := fault_of(problem, tree):
        finding = not_checked(CHECK, "its draws cannot be trusted")
        return replace(finding, message=f"{finding.message} {fault.message}")
    try:
        certified = Certificates(problem, tree).problem(Result.EXPECTED)
        findings = check_posterior(certified, tree, seed=int(tree.attrs["seed"])).findings
    except StanflowError as error:
        return not_checked(CHECK, error)
    return gravest(findings) if findings else not_checked(CHECK, "there is nothing to check")
