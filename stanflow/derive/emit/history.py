"""Which numbers made from the outcomes keep their observed values while a series is simulated.

real centre = mean(y);                  // held: a summary, as in prediction
real first = y[1];                      // follows: one element
for (t in 1:T) {
  left[t] = M - gone;
  gone += y[t];                         // follows: it is read while it is being summed
}
int caught = sum(y);                    // follows, unless the terms of `y` itself read it
"""

from stanflow.derive.flow import Flow, all_written, guards, located, loops, reads, root
from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.variates import places
from stanflow.language.tree import Call, Variable


def held_summaries(seen: Observations) -> set[str]:
    scope, flow = seen.scope, seen.flow
    scalars = {n for n in seen.tainted & {*scope.transformed_data} if not scope.rank(Variable(n))}
    read_by = {y: set[str]() for y in seen.outcomes}
    for term, path in seen.terms:
        for y in [str(root(term.owner))] if term.owner else seen.outcomes:
            read_by[y] |= flow.sources(term, *guards(path), stop=seen.outcomes)
    held: set[str] = set()
    for name in sorted(scalars - _running(seen), key=lambda n: flow.definitions[n][-1].order):
        definitions = flow.definitions[name]
        values = [definition.value for definition in definitions]
        inputs = [place for v in values for place in places(v) if root(place) in seen.tainted]
        pools = any(map(scope.rank, inputs)) or any(loops(d.path) for d in definitions)
        sources = flow.sources(Variable(name)) & read_by.keys()
        if (
            all(isinstance(value, Call) and value.name in SUMMARIES for value in values)
            or (pools and any(name in read_by[y] for y in sources))
            or (not pools and inputs and reads(inputs) & seen.tainted <= held | {name})
        ):
            held.add(name)
    return held


def _running(seen: Observations) -> set[str]:
    """The variables that a loop changes, and from which it fills a container as it goes."""
    found: set[str] = set()
    for loop, path in located(seen.flat.setup):
        if loops((loop,)) and not loops(path):
            changed = all_written(loop)
            filled = (Variable(name) for name in changed & {*seen.scope.transformed_data})
            found |= changed & Flow((loop,)).sources(*filter(seen.scope.rank, filled))
    return found
