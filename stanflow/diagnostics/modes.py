"""Checks for modes of the posterior that the draws leave out."""

import xarray as xr

from stanflow.dialect import method, setting
from stanflow.findings import Finding, Verdict
from stanflow.inference import mode
from stanflow.problem import Problem
from stanflow.quantities.draws import parameters_of
from stanflow.runs import ChainRun, ImportanceRun, NormalRun, NutsRun, run_of
from stanflow.wording import share

OTHER_MODES = 0.05
_ORDER = "If the modes only swap labels, as in a mixture, declare the components `ordered`."
SEPARATE_MODES = (
    "A pilot run found separate modes, and the share of the chains in each is not its "
    f"probability. Look at the traces, and at whether the model suits the data. {_ORDER}"
)


def check_one_mode(run: NormalRun) -> list[Finding]:
    """A normal approximation fails if much of the mass is in modes that it does not cover."""
    if run.other_modes <= OTHER_MODES:
        return []
    message = (
        f"The posterior has several modes, and about {share(run.other_modes)} of it lies "
        "away from the one that was fitted."
    )
    return [Finding("modes", Verdict.FAIL, message, _ORDER)]


def check_modes_were_sought(problem: Problem, tree: xr.DataTree) -> list[Finding]:
    """A note if there was no search for other modes, as there is none in a large model."""
    size = sum(value[0].size for value in parameters_of(problem, tree["posterior"]).values())
    # There are at least as many elements as free parameters, so small models need no evaluator.
    if size > mode.LARGEST and problem.evaluator().size > mode.LARGEST:
        why = f"With over {mode.LARGEST} parameters"
    elif isinstance(run := run_of(tree), ImportanceRun) and run.unsearched:
        why = f"With {setting('inits')}, or many parameters on a long table,"
    else:
        return []
    message = (
        f"{why} no other mode was sought, and the approximation was judged by its own draws, "
        "which cannot show mass where they do not go."
    )
    return [Finding("modes", Verdict.NOTE, message, f"Compare with {method('nuts')}.")]


def check_modes_visited(tree: xr.DataTree, run: NutsRun | ChainRun) -> list[Finding]:
    """Chains fail if they miss a known mode. R-hat cannot see a mode that no chain is in."""
    advice = f"Run several {setting('chains')}."
    missed = run.unvisited_modes if isinstance(run, ChainRun) else None
    if missed is not None and missed > OTHER_MODES:
        why = f"about {share(missed)} of it lies in modes that the draws miss"
    elif isinstance(run, NutsRun) and run.missed_mode:
        message = f"The draws miss a mode that matters, at {run.missed_mode}."
        advice = (
            "The prior of a group-level scale and the data favour very different values. Choose a "
            "prior on the scale of the data, or rescale the data."
        )
        return [Finding("modes", Verdict.FAIL, message, advice)]
    elif isinstance(run, NutsRun) and run.several_modes and tree["posterior"].sizes["chain"] == 1:
        why = "one chain cannot weigh them: a pilot run's chains settled in separate places"
    elif isinstance(run, NutsRun) and run.several_modes and run.settings.get("inits"):
        why = "Pathfinder may leave some out: a pilot run's chains settled in separate places"
        advice = f"Leave {setting('inits')} out."
    elif isinstance(run, NutsRun) and run.unfinished_scan:
        message = (
            "A group-level scale may have a mode that the draws miss. The search for one stopped "
            "unfinished, when it had cost as much as the sampling."
        )
        advice = f"More {setting('draws')} let it go further."
        return [Finding("modes", Verdict.WARNING, message, advice)]
    else:
        return []
    message = f"The posterior has several modes, and {why}."
    return [Finding("modes", Verdict.FAIL, message, f"{advice} {_ORDER}")]
