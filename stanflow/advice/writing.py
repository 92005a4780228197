"""Which edit mends which fault."""

from typing import assert_never

from stanflow.advice import faults, hierarchy, likelihood, weak_priors
from stanflow.language.revision import Revision
from stanflow.problem import Problem


def revise(problem: Problem, revision: Revision, fault: faults.Fault) -> str:
    """Change the revision, and return a sentence on what the change does."""
    match fault:
        case faults.WrongFamily():
            return likelihood.change_family(problem, revision, fault)
        case faults.CutOff():
            return likelihood.truncate(problem, revision, fault)
        case faults.MissedCurve():
            return likelihood.add_curve(problem, revision, fault)
        case faults.MissedGroups():
            return likelihood.add_groups(problem, revision, fault)
        case faults.UnevenSpread():
            return likelihood.vary_scale(problem, revision, fault)
        case faults.Centred():
            return hierarchy.uncentre(problem, revision, fault)
        case faults.PoorPriors():
            return weak_priors.weaken(problem, revision, fault)
        case _:
            assert_never(fault)
