"""Checks for parameters whose range is amiss: improper posteriors, ridges and missing bounds."""

import numpy as np
import xarray as xr

from stanflow.advice.faults import PoorPriors
from stanflow.advice.offers import advised
from stanflow.diagnostics.structure import unbounded_scales
from stanflow.diagnostics.summary import elements, variables_of
from stanflow.findings import Finding, Verdict
from stanflow.problem import Problem
from stanflow.quantities.draws import element_names
from stanflow.runs import NutsRun
from stanflow.wording import at


def check_proper(problem: Problem, run: NutsRun) -> list[Finding]:
    """A fit fails if its mass has no end along a parameter, whether or not a chain went there."""
    if run.improper is None:
        return []
    declared = problem.declarations[run.improper.partition(".")[0]]
    if declared.name in problem.derivation.flat:
        message = (
            f"The posterior is improper: `{run.improper}` has no prior statement, and the data do "
            "not bound it, since the likelihood hardly falls however far out it goes."
        )
        advice = f"Give `{declared.name}` a proper prior, or delete it if nothing uses it."
        # The check of the priors offers the edits, which must not be made twice.
        return [Finding("improper", Verdict.FAIL, message, advice, **at(declared.span))]
    message = (
        f"The posterior is improper, or nearly so: its density hardly falls as `{run.improper}` "
        "goes to the end of its range, where the data cannot tell one value from the next."
    )
    advice = (
        "Give the group-level standard deviation a proper prior that is finite at 0, such as a "
        "half-normal or an exponential."
    )
    finding = Finding("improper", Verdict.FAIL, message, advice, **at(declared.span))
    return [advised(problem, finding, PoorPriors((declared.name,)))]


def check_bounds(problem: Problem) -> list[Finding]:
    """A warning for each scale that is declared without a bound. The sampler meets a wall at 0."""
    return [
        Finding(
            "bounds",
            Verdict.WARNING,
            f"A distribution needs `{declared.name}` to be positive, but it has no bound. The "
            "sampler rejects each step below 0, which may bias the estimates.",
            f"Declare `{declared.name}` with `<lower=0>`.",
            **at(declared.span),
        )
        for declared in unbounded_scales(problem.program)
    ]


def check_identified(problem: Problem, tree: xr.DataTree, run: NutsRun) -> list[Finding]:
    """A note on a ridge that the pilot run found, with the two elements that go most together."""
    if not run.unidentified or run.improper:
        return []
    parameters = {declaration.name for declaration in problem.program.parameters}
    varying = {
        element: draws.ravel()
        for name, variable in variables_of(tree).items()
        if name.partition(".")[0] in parameters
        for element, draws in zip(element_names(name, variable), elements(variable), strict=True)
        if np.ptp(draws) > 0
    }
    if len(names := list(varying)) < 2:
        return []
    correlations = np.triu(np.corrcoef(list(varying.values())), 1)
    first, second = divmod(int(np.abs(correlations).argmax()), len(names))
    correlation = float(correlations[first, second])
    message = (
        "The data leave a combination of parameters undetermined, so only the priors bound it: "
        f"`{names[first]}` and `{names[second]}` have a correlation of {correlation:.3f}."
    )
    advice = "Look for parameters with the same role, such as an intercept and a constant column."
    numbers = {"correlation": correlation}
    return [Finding("identification", Verdict.NOTE, message, advice, numbers=numbers)]
