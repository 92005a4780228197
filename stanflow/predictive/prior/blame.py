"""Which prior is to blame for a finding, and the weak priors to offer in its place."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from stanflow.advice.faults import PoorPriors
from stanflow.advice.offers import advised
from stanflow.arrays import Array, Draws, take
from stanflow.derive.result import Prior
from stanflow.findings import (
    AT_THE_LIMIT,
    Finding,
    Verdict,
)
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.wording import at

CHECK = "prior predictive"


def likeliest_culprit(
    problem: Problem, parameters: Draws, rows: Array, effect: Array, *, distance: bool = False
) -> Prior | None:
    """The top-level prior whose draws have the largest rank correlation with `effect`.

    With `distance`, the draws' distances from their median are used instead.
    """
    best, culprit = 0.0, None
    effect = _ranks(effect)
    for prior in _in_force(problem, parameters):
        for name in set(prior.parameters) & set(parameters) if prior.top_level else ():
            values = parameters[name][rows].reshape(len(rows), -1)
            if distance:
                values = np.abs(values - np.median(values, axis=0))
            strength = abs(float(_ranks(values.sum(axis=1)) @ effect))
            if strength > best:
                best, culprit = strength, prior
    return culprit


def blaming(
    prior: Prior | None, verdict: Verdict, message: str, verb: str, numbers: Mapping[str, object]
) -> Finding:
    if prior is None:
        return Finding(CHECK, verdict, message, f"{verb} the priors.", numbers=numbers)
    statement = f"`{prior.text.rstrip(';')}` on line {prior.span.line}"
    advice = f"{verb} the priors, starting with {statement}."
    return Finding(CHECK, verdict, message, advice, **at(prior.span), numbers=numbers)


def narrowed(
    problem: Problem, parameters: Draws, finding: Finding, culprit: Prior | None, excess: float
) -> Finding:
    """A finding of priors that are `excess` times as wide as the limit, with weak ones instead."""
    finding = replace(finding, size=AT_THE_LIMIT + float(np.log(excess)))
    ends = {
        name: np.quantile(np.abs(draws), [0.05, 0.95], method="nearest")
        for name, draws in parameters.items()
        if draws.size
    }
    reaches = {name: (float(low), float(high)) for name, (low, high) in ends.items()}
    return advised(problem, finding, PoorPriors(culprit.parameters, reaches) if culprit else None)


def _in_force(problem: Problem, parameters: Draws) -> list[Prior]:
    """The priors that apply. One in a branch that these data do not take adds 0 at every draw."""
    if not parameters:
        return []
    applies = terms.totals(problem, take(parameters, slice(20))).prior.any(axis=0)
    return list(compress(problem.derivation.priors, applies))


def _ranks(values: Array) -> Array:
    """Twice the mid-ranks, centred on 0."""
    ordered = np.sort(values)
    twice = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return np.asarray(twice - len(values))
