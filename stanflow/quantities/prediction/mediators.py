"""Mediators: outcomes that enter the distribution of another in the same row."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.flow import guards, map_bodies, root
from stanflow.derive.term import Term
from stanflow.errors import DataError
from stanflow.language import Source, to_stan
from stanflow.language.tree import Binary, Block, Call, Conditional, Index, Node, Span, Unary
from stanflow.language.walk import find, walk
from stanflow.problem import Problem
from stanflow.quantities.prediction.template import Carried


@dataclass(frozen=True)
class Chain:
    """How to carry through the mediators that new rows lack, which are `drawn`.

    `parents` lists those for each outcome, and has it after them. The `problem` describes the
    outcomes in that order, but for the mediators that the rows give: these are its predictors.
    `tested` has the mediators that each outcome reads in a test or an index, and so in steps.
    """

    problem: Problem
    drawn: tuple[str, ...]
    parents: dict[str, list[str]]
    tested: dict[str, set[str]]


def mediators(carried: Carried) -> list[str]:
    outcomes = carried.problem.outcomes
    feeding = [o.name for o in outcomes if "likelihood" in o.feeds and o.name in carried.row_wise]
    return feeding if len(outcomes) > 1 else []


def chain(carried: Carried, new: Problem, lacking: Collection[str]) -> Chain | None:
    """There is none if the `new` rows give every mediator."""
    drawn = tuple(name for name in mediators(carried) if name in lacking)
    given = [name for name in mediators(carried) if name not in lacking]
    if not drawn:
        return None
    seen = carried.problem.observations()
    parents = {o.name: [m for m in drawn if m in _read_by(seen, o.name)] for o in new.outcomes}
    for name in (name for name in given if parents[name]):
        raise DataError(
            f"the new data give {name!r} but not {parents[name][0]!r}, which it depends on and so "
            "tells of. Give both, or neither."
        )
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError:
        reason = "cannot predict: the outcomes enter each other's distributions in a cycle"
        remedy = f"give {', '.join(map(repr, drawn))} in the new rows"
        raise carried.fitted.error(
            Refusal(carried.fitted.outcomes[0].span, reason, remedy)
        ) from None
    problem = _in_order(seen, new, [name for name in order if name not in given])
    tested = {name: _tested_by(seen, name).intersection(drawn) for name in order}
    return Chain(problem, drawn, {name: parents[name] for name in order}, tested)


def require_uninformed(
    carried: Carried, effects: Collection[str], lacking: Collection[str]
) -> None:
    """A given mediator tells of its group's effects, but unseen groups get theirs from the prior.

    That is right only if no other outcome reads those `effects`, or any that are tied to them.
    """
    seen = carried.problem.observations()
    priors = (term for term in find(Term, seen.flat.body) if not term.is_likelihood)
    tied = [seen.known.parameters(term).intersection(effects) for term in priors]
    for name in (name for name in mediators(carried) if name not in lacking):
        informed = _read_by(seen, name).intersection(effects)
        for _ in effects:
            informed = informed.union(*(group for group in tied if group & informed))
        for other in (o for o in carried.fitted.outcomes if o.name != name):
            if shared := sorted(informed & _read_by(seen, other.name)):
                reason = (
                    f"cannot predict '{other.name}' for an unseen group whose {name!r} is given: "
                    f"that would tell of the group's '{shared[0]}'"
                )
                remedy = f"leave {name!r} out of the new rows, or fit the model with those rows"
                raise carried.fitted.error(Refusal(other.span, reason, remedy))


def _read_by(seen: Recognized, outcome: str) -> set[str]:
    """The other variables that an outcome's terms read, or that pick among those terms."""
    own = [(t, *guards(path)) for t, path in seen.terms if t.owner and root(t.owner) == outcome]
    nodes = (node for each in own for node in each)
    return seen.flow.sources(*nodes, stop=seen.known.summaries) - {outcome}


def _tested_by(seen: Recognized, outcome: str) -> set[str]:
    """The other variables that reach an outcome's terms through a test, an index or a function."""
    own = [(t, *guards(path)) for t, path in seen.terms if t.owner and root(t.owner) == outcome]
    defined = (d for name in _read_by(seen, outcome) for d in seen.flow.definitions.get(name, ()))
    steps: list[Node] = []
    for first, *tests in (*own, *((d.value, *guards(d.path)) for d in defined)):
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
                case Call(_, args) if seen.scope.function(node):
                    steps += args
    return seen.flow.sources(*steps, stop=seen.known.summaries) - {outcome}


def _in_order(seen: Recognized, new: Problem, order: list[str]) -> Problem:
    """The model block once for each outcome, without the statements that describe the others."""
    owned = [(term.span, root(term.owner)) for term, _ in seen.terms if term.owner]
    left = {span for span, _ in owned}
    every, parts = set(left), []
    for name in order:
        own = left & {span for span, owner in owned if owner == name}
        parts.append(Block(_without(new.program.model, every - own)))
        left -= own
    source = Source.from_code(to_stan(replace(new.program, model=tuple(parts))), new.source.name)
    return replace(new, source=source, chosen_outcomes=tuple(order))


def _without(body: Body, spans: set[Span]) -> Body:
    kept = (statement for statement in body if statement.span not in spans)
    return tuple(map_bodies(statement, lambda inner: _without(inner, spans)) for statement in kept)
