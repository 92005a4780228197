"""Conditional laws multiply to a density only if the observations read each other without a cycle.

Changing one observation shows which terms read it. A long table has only a sample changed, and must
then read in one direction, as a series does.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from graphlib import CycleError, TopologicalSorter

import numpy as np

from stanflow.derive.result import Outcome, Refusal
from stanflow.quantities.certificates.changes import altered, differ, first_accepted
from stanflow.quantities.certificates.trial import FailedError, Tested, Trial
from stanflow.quantities.replicates.simulate import with_summaries_held

_MOST_CHANGES = 100

type _Observation = tuple[str, int]
type _Reading = tuple[_Observation, _Observation]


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
    readings = [reading for each in changed for reading in _readings(trial, feeding, each)]
    if not (_is_acyclic(readings) if len(changed) == len(every) else _run_one_way(readings)):
        raise FailedError(feeding[0], "its values read each other in a cycle")
    return {outcome.name: "no observations read each other in a cycle" for outcome in feeding}


def _readings(trial: Trial, feeding: list[Outcome], changed: _Observation) -> Iterable[_Reading]:
    name, row = changed
    ways = {name: altered(trial.values(name), np.array([row]))}
    _, after = first_accepted(trial, ways, trial.terms_of)
    for reader in (outcome.name for outcome in feeding if after):
        moved = np.flatnonzero(differ(trial.terms[reader], after[reader])).tolist()
        yield from ((changed, (reader, at)) for at in moved if (reader, at) != changed)


def _run_one_way(readings: list[_Reading]) -> bool:
    """Whether rows read in one direction, and the outcomes have an order where rows give none."""
    steps = [(a, b, j - i) for (a, i), (b, j) in readings]
    for way in (1, -1):
        if all(way * step >= 0 for _, _, step in steps):
            return _is_acyclic((a, b) for a, b, step in steps if not step)
    own = {(a, step > 0) for a, b, step in steps if a == b}
    return len(own) == len(dict(own)) and _is_acyclic((a, b) for a, b, _ in steps if a != b)


def _is_acyclic(edges: Iterable[tuple[Hashable, Hashable]]) -> bool:
    graph = defaultdict(set)
    for start, end in edges:
        graph[end].add(start)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return False
    return True
