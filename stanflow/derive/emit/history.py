"""Which numbers made from the outcomes keep their observed values while a series is simulated.

real centre = mean(y);                  // held: a summary, as in prediction
real first = y[1];                      // follows: one element
for (t in 1:T) {
  left[t] = M - gone;
  gone += y[t];                         // follows: it is read while it is being summed
}
int caught = sum(y);                    // follows, unless the terms of `y` itself read it
"""

from stanflow.derive.flow import guards, loops, reads, root
from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.variates import places
from stanflow.language.tree import Call, Variable


def held_summaries(seen: Recognized) -> set[str]:
    scope, flow = seen.scope, seen.flow
    summaries = seen.known.summaries & seen.tainted
    if not summaries:
        return set()
    read_by = {y: set[str]() for y in seen.outcomes}
    for term, path in seen.terms:
        for y in [str(root(term.owner))] if term.owner else seen.outcomes:
            read_by[y] |= flow.sources(term, *guards(path), stop=seen.outcomes)
    held: set[str] = set()
    for name in (name for name in flow.definitions if name in summaries):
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
