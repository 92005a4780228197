"""Mediators: outcomes that enter the distribution of another in the same row."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.flow import guards, map_bodies
from stanflow.errors import DataError
from stanflow.language import Source, to_stan
from stanflow.language.tree import Binary, Block, Call, Conditional, Index, Node, Span, Unary
from stanflow.language.walk import walk
from stanflow.problem import Problem
from stanflow.quantities.prediction.template import Template


@dataclass(frozen=True)
class Chain:
    """The order in which to draw the mediators that the new rows lack, which are `drawn`.

    `parents` lists the drawn mediators that each outcome depends on, and has each outcome after its
    parents. `problem` describes the outcomes in that order, except for the mediators that the rows
    give, which are predictors in it. `tested` lists the mediators that each outcome reads in a
    condition or an index, so that it is a step function of them.
    """

    problem: Problem
    drawn: tuple[str, ...]
    parents: dict[str, list[str]]
    tested: dict[str, set[str]]


def mediators(template: Template) -> list[str]:
    """The row-wise outcomes whose values enter the likelihood, if there are several outcomes."""
    outcomes = template.problem.outcomes
    feeding = [o.name for o in outcomes if "likelihood" in o.feeds and o.name in template.row_wise]
    return feeding if len(outcomes) > 1 else []


def chain(template: Template, new: Problem, lacking: Collection[str]) -> Chain | None:
    """The chain through the mediators that are `lacking`; None if the `new` rows give them all."""
    drawn = tuple(name for name in mediators(template) if name in lacking)
    given = [name for name in mediators(template) if name not in lacking]
    if not drawn:
        return None
    model = template.problem.observations()
    parents = {o.name: [m for m in drawn if m in _read_by(model, o.name)] for o in new.outcomes}
    for name in (name for name in given if parents[name]):
        raise DataError(
            f"the new data give {name!r} but not {parents[name][0]!r}, which it depends on and so "
            "is informative about. Give both, or neither."
        )
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError:
        reason = "cannot predict: the outcomes enter each other's distributions in a cycle"
        remedy = f"give {', '.join(map(repr, drawn))} in the new rows"
        span = template.fitted.outcomes[0].span
        raise template.fitted.error(Refusal(span, reason, remedy)) from None
    problem = _in_order(model, new, [name for name in order if name not in given])
    tested = {name: _tested_by(model, name).intersection(drawn) for name in order}
    return Chain(problem, drawn, {name: parents[name] for name in order}, tested)


def require_uninformed(
    template: Template, effects: Collection[str], lacking: Collection[str]
) -> None:
    """Refuse if a given mediator is informative about effects that another outcome depends on.

    An unseen group's `effects` are drawn from their population, without regard to its mediators.
    That is right only if no other outcome reads those effects, or any that share a prior with them.
    """
    model = template.problem.observations()
    tied = [model.dependence.parameters(term).intersection(effects) for term in model.priors]
    for name in (name for name in mediators(template) if name not in lacking):
        informed = _read_by(model, name).intersection(effects)
        for _ in effects:
            informed = informed.union(*(group for group in tied if group & informed))
        for other in (o for o in template.fitted.outcomes if o.name != name):
            if shared := sorted(informed & _read_by(model, other.name)):
                reason = (
                    f"cannot predict '{other.name}' for an unseen group whose {name!r} is given: "
                    f"that would be informative about the group's '{shared[0]}'"
                )
                remedy = f"leave {name!r} out of the new rows, or fit the model with those rows"
                raise template.fitted.error(Refusal(other.span, reason, remedy))


def _guarded_terms(model: Recognized, outcome: str) -> list[tuple[Node, ...]]:
    """Each term of an outcome, followed by the conditions under which it is reached."""
    return [(t, *guards(path)) for t, path in model.terms if t.outcome == outcome]


def _read_by(model: Recognized, outcome: str) -> set[str]:
    """The other variables that an outcome's terms read, or that select among those terms."""
    nodes = (node for each in _guarded_terms(model, outcome) for node in each)
    return model.flow.sources(*nodes, stop=model.dependence.summaries) - {outcome}


def _tested_by(model: Recognized, outcome: str) -> set[str]:
    """The other variables that reach an outcome's terms through a condition, index or function."""
    guarded = _guarded_terms(model, outcome)
    defined = (d for name in _read_by(model, outcome) for d in model.flow.definitions.get(name, ()))
    steps: list[Node] = []
    for first, *tests in (*guarded, *((d.value, *guards(d.path)) for d in defined)):
        steps += tests
        for node in walk(first):
            match node:
                case (
                    Conditional(test)
                    | Unary("!", test)
                    | (Binary("==" | "!=" | "<" | "<=" | ">" | ">=" | "&&" | "||" | "%") as test)
                ):
                    steps.append(test)
                case Index(_, indices):
                    steps += indices
                case Call(_, args) if model.scope.function(node):
                    steps += args
    return model.flow.sources(*steps, stop=model.dependence.summaries) - {outcome}


def _in_order(model: Recognized, new: Problem, order: list[str]) -> Problem:
    """The model block once for each outcome, without the statements that describe the others."""
    owned = [(term.span, term.outcome) for term, _ in model.terms if term.owner]
    remaining = {span for span, _ in owned}
    every, parts = set(remaining), []
    for name in order:
        spans = remaining & {span for span, owner in owned if owner == name}
        parts.append(Block(_without(new.program.model, every - spans)))
        remaining -= spans
    source = Source.from_code(to_stan(replace(new.program, model=tuple(parts))), new.source.name)
    return replace(new, source=source, chosen_outcomes=tuple(order))


def _without(body: Body, spans: set[Span]) -> Body:
    kept = (statement for statement in body if statement.span not in spans)
    return tuple(map_bodies(statement, lambda inner: _without(inner, spans)) for statement in kept)
