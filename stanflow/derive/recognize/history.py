"""Which summaries of an outcome keep their observed values while a series is simulated.

real centre = mean(y);                  // held, if the terms of `y` itself or a prior read it
real baseline = mean(y[1:5]);           // recomputed: only later values need it
real first = y[1];                      // recomputed: one element
for (t in 1:T) {
  left[t] = M - gone;
  gone += y[t];                         // recomputed: it is read while it is being summed
}
"""

from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import accesses
from stanflow.derive.syntax.flow import Definition, guards, indices_of, reads, root
from stanflow.language.tree import Call, For, Index, Node, Slice, Variable
from stanflow.language.walk import rewrite


def held_summaries(model: Observations) -> set[str]:
    """The summaries that are needed before their inputs are drawn, and what only they determine."""
    summaries, flow = model.dependence.summaries & model.from_outcomes, model.flow
    if not summaries:
        return set()
    held = summaries & flow.sources(*model.priors)
    held.update(*(_self_summaries(model, y) for y in model.outcomes))
    for name in (name for name in flow.definitions if name in summaries):
        inputs = reads(flow.assigned_to(name)) & model.from_outcomes
        if inputs & held and inputs <= held | {name}:
            held.add(name)
    return held


def in_transform(model: Observations, outcome: str) -> set[str]:
    """The summaries of an outcome by which it is standardised."""
    transform = model.transform_of(outcome)
    return model.flow.sources(transform) & _self_summaries(model, outcome) if transform else set()


def plugged_in(model: Observations, outcome: str) -> set[str]:
    """The summaries of an outcome that its own distribution uses as plug-in estimates."""
    return _self_summaries(model, outcome) - in_transform(model, outcome)


def _self_summaries(model: Observations, outcome: str) -> set[str]:
    """The summaries of all an outcome's values that its own terms read."""
    summaries, flow = model.dependence.summaries & model.from_outcomes, model.flow
    inputs = (
        (term, *guards(path))
        for term, path in (model.terms if summaries else ())
        if not ((term.owner and root(term.owner) != outcome) or model.is_jacobian(term))
    )
    read = flow.sources(*(node for nodes in inputs for node in nodes), stop=model.outcomes)
    return {
        name
        for name in summaries & read
        if any(_reads_all_rows(model, definition, outcome) for definition in flow.definitions[name])
    }


def _reads_all_rows(model: Observations, definition: Definition, outcome: str) -> bool:
    """Whether a definition reads all rows of the outcome, or of a variable computed from it."""
    scope = model.scope
    sizes = scope.shape_of(outcome)[:1]
    turns = {
        Variable(s.variable) for s in definition.path if isinstance(s, For) and (s.upper,) == sizes
    }
    for place in accesses(rewrite(definition.value, _as_slice)):
        name = str(root(place))
        if outcome in model.flow.sources(Variable(name)) and scope.rank_of(name):
            is_whole = place == Variable(name) or set(indices_of(place)) & turns
            if is_whole and scope.shape_of(name)[:1] == sizes:
                return True
    return False


def _as_slice(node: Node) -> Node | None:
    """`head(y, 4)` reads a part of `y`, as `y[1:4]` does."""
    if isinstance(node, Call) and node.name in ("head", "tail", "segment"):
        return Index(node.args[0], (Slice(None, node.args[-1]),))
    return None
