"""Replicates follow the likelihood, and a Jacobian makes a term the density of its outcome.

The identities are y_rep ~ p(y | theta), and p(y) = p(g(y)) |g'(y)| for a transform g. Both are
tested by `frequencies` where the terms are densities of single values. Otherwise the first is
tested by `scores`, and the second by `transforms`.
"""

import numpy as np

from stanflow.derive.result import Outcome
from stanflow.quantities.certificates.identities import frequencies, scores, transforms
from stanflow.quantities.certificates.trial import FailedError, Tested, Trial


def follow_the_likelihood(trial: Trial) -> Tested:
    transforms.require_inverse(trial)
    tested = {}
    for outcome in trial.outcomes:
        holds, how = None, "they fall beside each observation as often as its term says"
        if not _has_a_wrong_jacobian(trial, outcome):
            holds = frequencies.agree(trial, outcome)
        if holds is None:
            holds, how = scores.are_centred(trial, outcome), "they have a mean score of zero"
        if holds is False:
            raise FailedError(outcome, "they do not follow the distribution in the model block")
        if holds:
            tested[outcome.name] = how
    return tested


def jacobians_are_slopes(trial: Trial) -> Tested:
    """If the program adds a Jacobian itself, the derived one must be only the part it lacks."""
    tested = {}
    for outcome in trial.outcomes:
        name, slopes = outcome.name, trial.layout(outcome.name).log_jacobian
        if outcome not in transforms.transformed(trial) or np.isnan(slopes).any():
            tested[name] = ""
            continue
        holds, how = transforms.is_the_slope(trial, outcome), "it matches finite differences"
        if transforms.may_add_jacobian(trial, outcome):
            agree = frequencies.agree(trial, outcome)
            if agree is not None:
                holds, how = agree, "with it, each term is the density of the replicates"
            elif not holds and np.allclose(slopes, 0):
                holds, how = True, "the program adds it"
        if holds is False:
            raise FailedError(outcome, f"it is not the slope of {outcome.left_side}")
        if holds:
            tested[name] = how
    return tested


def _has_a_wrong_jacobian(trial: Trial, outcome: Outcome) -> bool:
    return (
        outcome in transforms.transformed(trial)
        and not transforms.may_add_jacobian(trial, outcome)
        and transforms.is_the_slope(trial, outcome) is False
    )
