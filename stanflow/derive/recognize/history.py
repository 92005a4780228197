"""Which numbers made from the outcomes keep their observed values while a series is simulated.

real centre = mean(y);                  // held, if the terms of `y` itself or a prior read it
real baseline = mean(y[1:5]);           // follows: the later values can wait for it
real first = y[1];                      // follows: one element
for (t in 1:T) {
  left[t] = M - gone;
  gone += y[t];                         // follows: it is read while it is being summed
}
"""

from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import places
from stanflow.derive.syntax.flow import Definition, guards, indices_of, reads, root
from stanflow.derive.term import Term
from stanflow.language.tree import Call, For, Index, Node, Slice, Variable
from stanflow.language.walk import find, rewrite


def held_summaries(seen: Observations) -> set[str]:
    """Those that no order of drawing could wait for, and the numbers made of them alone."""
    summaries, flow = seen.known.summaries & seen.tainted, seen.flow
    if not summaries:
        return set()
    priors = (term for term in find(Term, seen.flat.body) if not term.is_likelihood)
    held = (summaries & flow.sources(*priors)).union(*(_circular(seen, y) for y in seen.outcomes))
    for name in (name for name in flow.definitions if name in summaries):
        inputs = reads(flow.assigned_to(name)) & seen.tainted
        if inputs & held and inputs <= held | {name}:
            held.add(name)
    return held


def in_transform(seen: Observations, outcome: str) -> set[str]:
    """The summaries of an outcome by which it is standardised."""
    transform = seen.transform_of(outcome)
    return seen.flow.sources(transform) & _circular(seen, outcome) if transform else set()


def plugged_in(seen: Observations, outcome: str) -> set[str]:
    """The summaries of an outcome that stand in its own distribution, as estimates would."""
    return _circular(seen, outcome) - in_transform(seen, outcome)


def _circular(seen: Observations, outcome: str) -> set[str]:
    """The summaries of all an outcome's values that its own terms read."""
    summaries, flow = seen.known.summaries & seen.tainted, seen.flow
    own = (
        (term, *guards(path))
        for term, path in (seen.terms if summaries else ())
        if not ((term.owner and root(term.owner) != outcome) or seen.is_jacobian(term))
    )
    read = flow.sources(*(node for nodes in own for node in nodes), stop=seen.outcomes)
    return {
        name
        for name in summaries & read
        if any(_pools(seen, definition, outcome) for definition in flow.definitions[name])
    }


def _pools(seen: Observations, definition: Definition, outcome: str) -> bool:
    """Whether a value reads a whole variable that is made from the outcome, and is as long."""
    scope = seen.scope
    sizes = scope.shape_of(outcome)[:1]
    turns = {
        Variable(s.variable) for s in definition.path if isinstance(s, For) and (s.upper,) == sizes
    }
    for place in places(rewrite(definition.value, _as_slice)):
        name = str(root(place))
        if outcome in seen.flow.sources(Variable(name)) and scope.rank_of(name):
            is_whole = place == Variable(name) or set(indices_of(place)) & turns
            if is_whole and scope.shape_of(name)[:1] == sizes:
                return True
    return False


def _as_slice(node: Node) -> Node | None:
    """`head(y, 4)` reads a part of `y`, as `y[1:4]` does."""
    if isinstance(node, Call) and node.name in ("head", "tail", "segment"):
        return Index(node.args[0], (Slice(None, node.args[-1]),))
    return None
