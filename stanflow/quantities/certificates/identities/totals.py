"""log p(theta, y) = log p(theta) + log p(y | theta) + a constant, also when y is changed.

On the fitted data, any split of the density adds up. When the outcomes change, the derived terms
must change as the program's log density does, and the log prior must stay the same unless it is
known to depend on them.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.derive.result import Outcome
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.certificates import verification
from stanflow.quantities.certificates.changes import altered, differ, first_accepted
from stanflow.quantities.certificates.trial import FailedError, Tested, Trial


def follow_the_program(trial: Trial) -> Tested:
    given = [outcome for outcome in trial.outcomes if outcome.name in trial.problem.data]
    apart = [outcome for outcome in given if not outcome.feeds & {"prior", "bound"}]
    tested = _follow(trial, apart, prior_stays=True)
    return tested | _follow(trial, [o for o in given if o not in apart], prior_stays=False)


def _follow(trial: Trial, outcomes: Sequence[Outcome], *, prior_stays: bool) -> Tested:
    has_multiplier = any(d.type.multiplier for d in trial.problem.program.parameters)
    parts = partial(_parts, draws=trial.draws, jacobian_moves=has_multiplier or not prior_stays)
    candidates = {o.name: altered(trial.values(o.name), trial.rows(o.name)) for o in outcomes}
    change, after = first_accepted(trial, candidates, parts)
    if not change or not np.isfinite((before := parts(trial.problem))["program"]).all():
        return {}
    if prior_stays and differ(before["prior"], after["prior"]).any():
        raise FailedError(outcomes[0], "the log prior changes with the outcome's values")
    gap = after["derived"] - before["derived"] - (after["program"] - before["program"])
    if not _is_constant(trial, gap, *before.values(), *after.values()):
        raise FailedError(outcomes[0], "they do not follow the program when outcomes change")
    return dict.fromkeys(change, "they follow the program's log density when outcomes change")


def _parts(problem: Problem, draws: Draws, *, jacobian_moves: bool) -> Draws:
    totals, original = terms.totals(problem, draws), verification.original(problem)
    points = original.unconstrain(draws)
    derived = totals.prior.sum(axis=1) + totals.likelihood
    return {
        "program": original.log_densities(points),
        "prior": totals.prior,
        "derived": derived + terms.log_jacobian(problem, points) if jacobian_moves else derived,
    }


def _is_constant(trial: Trial, gap: Array, *parts: Array) -> bool:
    size = 1 + sum(np.abs(part).reshape(len(gap), -1).sum(axis=1) for part in parts)
    tolerance = verification.relative_tolerance(trial.problem) * np.asarray(size)
    return verification.is_constant(gap, tolerance)


def leave_out(trial: Trial) -> Tested:
    """The program for refits has the user's log density, minus the terms that are left out."""
    problem = trial.problem
    if any(outcome.joint for outcome in problem.outcomes) or not trial.outcomes:
        return {}
    each = np.hstack([trial.terms[name][:, rows] for name, rows in terms.observations(problem)])
    points = verification.original(problem).unconstrain(trial.draws)
    whole = verification.original(problem).log_densities(points)
    if not (np.isfinite(whole).all() and np.isfinite(each).all()):
        return {}
    half = np.random.default_rng(0).permutation(each.shape[1]) % 2 == 0
    for keep in (half, ~half):
        code, data = terms.masked(problem, keep)
        masked = problem.with_data(**data).evaluator(code).log_densities(points)
        if not _is_constant(trial, whole - masked - each[:, ~keep].sum(axis=1), whole, each):
            raise FailedError(trial.outcomes[0], "it does not lack just the terms left out")
    return {o.name: "it lacks just the terms that are left out" for o in trial.outcomes}
