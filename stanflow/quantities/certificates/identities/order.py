"""The observations depend on each other without a cycle, so that the chain rule applies.

The product of the conditionals p(y[i] | parents of y[i]) is a joint density only if the graph of
parents is acyclic. Changing one observation shows which terms depend on it. In a long table only a
sample is changed, and the dependence must then run in one direction, as in a series.
"""

from collections.abc import Hashable, Iterable
from graphlib import CycleError, TopologicalSorter

import numpy as np

from stanflow.derive.result import Outcome, Refusal
from stanflow.quantities.certificates.changes import altered, differ, first_accepted
from stanflow.quantities.certificates.trial import FailedError, Tested, Trial
from stanflow.quantities.replicates.simulate import with_summaries_held

_MOST_CHANGES = 100

type _Observation = tuple[str, int]
type _Edge = tuple[_Observation, _Observation]


def has_no_cycle(trial: Trial) -> Tested:
    feeding = [o for o in trial.outcomes if "likelihood" in o.feeds and not o.joint]
    if not feeding:
        return {}
    if any(outcome.name not in trial.problem.data for outcome in feeding):
        if isinstance(trial.problem.derivation.forward, Refusal):
            raise FailedError(feeding[0], "its values may read each other in a cycle")
        return {}
    if trial.problem.derivation.unnormalised or any("scale" in o.feeds for o in feeding):
        trial = Trial(with_summaries_held(trial.problem), trial.draws)
    every = [(o.name, int(row)) for o in feeding for row in trial.rows(o.name)]
    changed = [every[k] for k in np.random.default_rng(0).permutation(len(every))[:_MOST_CHANGES]]
    edges = [edge for each in changed for edge in _edges_from(trial, feeding, each)]
    if not (_is_acyclic(edges) if len(changed) == len(every) else _run_one_way(edges)):
        raise FailedError(feeding[0], "its values read each other in a cycle")
    return {outcome.name: "no observations read each other in a cycle" for outcome in feeding}


def _edges_from(trial: Trial, feeding: list[Outcome], changed: _Observation) -> Iterable[_Edge]:
    """The edges from the `changed` observation to those whose terms depend on it."""
    name, row = changed
    candidates = {name: altered(trial.values(name), np.array([row]))}
    _, after = first_accepted(trial, candidates, trial.terms_of)
    for reader in (outcome.name for outcome in feeding if after):
        moved = np.flatnonzero(differ(trial.terms[reader], after[reader])).tolist()
        yield from ((changed, (reader, at)) for at in moved if (reader, at) != changed)


def _run_one_way(edges: list[_Edge]) -> bool:
    """Whether all edges between rows point the same way, and the rest order the outcomes."""
    steps = [(a, b, j - i) for (a, i), (b, j) in edges]
    for sign in (1, -1):
        if all(sign * step >= 0 for _, _, step in steps):
            return _is_acyclic((a, b) for a, b, step in steps if not step)
    directions = {(a, step > 0) for a, b, step in steps if a == b}
    between = ((a, b) for a, b, _ in steps if a != b)
    return len(directions) == len(dict(directions)) and _is_acyclic(between)


def _is_acyclic(edges: Iterable[tuple[Hashable, Hashable]]) -> bool:
    sorter = TopologicalSorter[Hashable]()
    for start, end in edges:
        sorter.add(end, start)
    try:
        sorter.prepare()
    except CycleError:
        return False
    return True
