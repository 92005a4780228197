"""Each method's own diagnostics, read from what it left in the tree."""

import xarray as xr

from stanflow.findings import Finding, Verdict
from stanflow.inference.methods import CHAINS
from stanflow.problem import Problem


def is_chain(tree: xr.DataTree) -> bool:
    """Whether the draws are Markov chains, so that R-hat and ESS apply."""
    return tree.attrs["method"] in CHAINS


def judge(problem: Problem, tree: xr.DataTree) -> list[Finding]:
    """The findings that only this method has."""
    if is_chain(tree):
        return []
    return [Finding("approximation", Verdict.NOT_CHECKED, "The approximation was not checked.")]
