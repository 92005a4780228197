"""A design is a problem that lacks outcomes. What it simulates must not depend on their values."""

import re
from contextlib import suppress

import numpy as np

from stanflow.arrays import Draws
from stanflow.derive.recognize.history import held_summaries
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.flow import Flow, reads
from stanflow.errors import NotDerivableError
from stanflow.language.tree import Node, Span, Variable
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.replicates.simulate import Simulator

_USES = {
    "prior": "a prior reads it",
    "bound": "a parameter's bounds or size read it",
    "scale": "it is standardised by its own summaries",
    "trials": "its number of trials is made from it",
}
_COMPARED_DRAWS = 20


def for_simulation(problem: Problem) -> Problem:
    """The problem with placeholders for the outcomes that it lacks, if no result reads them."""
    filled = problem.with_placeholders
    if problem.binding.absent:
        filled.cache.get("design", lambda: _require_unread(filled))
    return filled


def without_outcomes(problem: Problem, draws: Draws, outcomes: set[str]) -> Draws:
    """The draws, less the transformed parameters that are computed from these outcomes."""
    if not outcomes:
        return draws
    program = problem.program
    computed = Flow(program.transformed_data + program.transformed_parameters).dependants(outcomes)
    return {name: v for name, v in draws.items() if name.partition(".")[0] not in computed}


def _require_unread(problem: Problem) -> None:
    program, absent = problem.program, set(problem.binding.absent)
    declared = (*program.data, *program.parameters)
    readers: list[tuple[str, Span, Node]]
    readers = [("the transformed data read it", s.span, s) for s in program.transformed_data]
    readers += [(f"the declaration of '{d.name}' reads it", d.span, d.type) for d in declared]
    for why, span, reader in readers:
        if read := reads([reader]) & absent:
            raise _needed(problem, min(read), span, why)
    problem.require(problem.derivation.totals)
    outcomes = [outcome for outcome in problem.outcomes if outcome.name in absent]
    if len(outcomes) < len(absent):
        problem.binding.require_outcomes()
    for outcome in outcomes:
        name = outcome.name
        for use in sorted(outcome.feeds & _USES.keys()):
            spans = (p.span for p in problem.derivation.priors if _mentions(p.text, name))
            raise _needed(problem, name, next(spans, outcome.span), _USES[use])
        model = problem.observations()
        if name in model.flow.sources(*map(Variable, held_summaries(model))):
            raise _needed(problem, name, outcome.span, "a distribution reads a summary of it")
        if "likelihood" in outcome.feeds and not terms.layout(problem)[name].modelled.all():
            remedy = f"give {name}, or give its first values a distribution too"
            why = "the series starts from values that no statement describes"
            raise _needed(problem, name, outcome.span, why, remedy)
    changed = problem.with_data(**problem.placeholders(other=True))
    first, second = _simulated(problem), _simulated(changed)
    for outcome in problem.outcomes if first or second else ():
        a, b = first.get(outcome.name, np.nan), second.get(outcome.name, np.nan)
        if not np.allclose(a, b, rtol=1e-4, equal_nan=True):
            name = outcome.name if outcome.name in absent else min(absent)
            raise _needed(problem, name, outcome.span, "this distribution depends on its values")


def _mentions(statement: str, name: str) -> bool:
    return name in re.findall(r"\w+", statement)


def _simulated(problem: Problem) -> Draws:
    """A few replicates on fixed random numbers; none if the program has no simulator."""
    with suppress(NotDerivableError):
        simulator, evaluator = Simulator(problem, forward=True), problem.evaluator()
        points = np.random.default_rng(0).uniform(-1, 1, (_COMPARED_DRAWS, evaluator.size))
        return simulator.draw(evaluator.constrain(points), seed=1, count=len(points)).values
    return {}


def _needed(problem: Problem, name: str, span: Span, why: str, remedy: str = "") -> Exception:
    remedy = remedy or f"give {name}, or pass in what is computed from it as other data"
    return problem.error(Refusal(span, f"cannot simulate without '{name}': {why}", remedy))
