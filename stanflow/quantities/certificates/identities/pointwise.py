"""Term i of the pointwise log-likelihood is log p(y[i] | theta), given any y that it depends on.

So changing `y[i]` changes term i and the terms known to depend on it, and no others. Under a joint
density the term is the full conditional, log p(y[i] | y[-i], theta).
"""

from collections.abc import Callable, Iterator

import numpy as np

from stanflow.arrays import Draws
from stanflow.derive.result import Outcome
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.certificates import verification
from stanflow.quantities.certificates.changes import altered, differ, first_accepted, rearranged
from stanflow.quantities.certificates.trial import FailedError, Tested, Trial

_FEWEST_HALVES, _MOST_HALVES = 2, 8
_CHANGED_VALUES = 4000
_SINGLE_ROWS = 6
_IMPOSSIBLE = -1e300  # stands for log(0), which a changed value may well have


def belong_to_their_observations(trial: Trial) -> Tested:
    for outcome in (outcome for outcome in trial.outcomes if trial.repeats(outcome)):
        raise FailedError(outcome, "an element has more than one density")
    if sum(len(trial.rows(outcome.name)) for outcome in trial.outcomes) == 1:
        return {trial.outcomes[0].name: "the one term is the whole likelihood"}
    given = [outcome for outcome in trial.outcomes if outcome.name in trial.problem.data]
    alone = [o for o in given if not o.joint and "likelihood" not in o.feeds]
    tested = _move_alone(trial, alone)
    for outcome in (outcome for outcome in given if outcome not in alone):
        identity = _are_conditionals if outcome.joint else _move_in_series
        tested |= identity(trial, outcome)
    for outcome in (outcome for outcome in trial.outcomes if outcome not in given):
        tested |= _follow_their_rows(trial, outcome)
    return tested


def _follow_their_rows(trial: Trial, outcome: Outcome) -> Tested:
    """For an outcome computed in `transformed data`, permute half the rows of its sources.

    If other terms change, the computation may be the cause, so the outcome is untested and not
    failed.
    """
    name, data, length = outcome.name, trial.problem.data, len(trial.values(outcome.name))
    made_of = [source for source in sorted(outcome.made_of & data.keys()) if np.ndim(data[source])]
    if not made_of or any(len(data[source]) != length for source in made_of):
        return {}
    rng = np.random.default_rng(0)
    for _ in range(_FEWEST_HALVES):
        half, rest = np.array_split(rng.permutation(length), 2)
        candidates = {s: rearranged(np.reshape(data[s], (length, -1)), half) for s in made_of}
        change, after = first_accepted(trial, candidates, trial.terms_of)
        if not change or differ(trial.terms[name], after[name])[rest].any():
            return {}
    return {name: "each term moves with its own row only"}


def _move_alone(trial: Trial, outcomes: list[Outcome]) -> Tested:
    """For independent observations: changing a random half must leave the other terms alone."""
    rng, tested = np.random.default_rng(0), dict[str, str]()

    def floored(problem: Problem) -> Draws:
        return {name: np.maximum(v, _IMPOSSIBLE) for name, v in trial.terms_of(problem).items()}

    for _ in range(int(np.clip(_CHANGED_VALUES // trial.size, _FEWEST_HALVES, _MOST_HALVES))):
        candidates = {}
        for outcome in outcomes:
            values, rows = trial.values(outcome.name), trial.rows(outcome.name)
            half = rng.permutation(rows)[: (len(rows) + 1) // 2]
            # A transform may read summaries, which only a rearrangement keeps.
            single = [] if outcome.transform else altered(values, half)
            candidates[outcome.name] = rearranged(values, half) + single
        change, after = first_accepted(trial, candidates, floored)
        for outcome in trial.outcomes if change else ():
            values = trial.values(outcome.name)
            kept = (change.get(outcome.name, values) == values).all(axis=1)
            if (kept & differ(trial.terms[outcome.name], after[outcome.name])).any():
                raise FailedError(outcome, "a term moves when other observations change")
        if change and not tested and all((each > _IMPOSSIBLE).all() for each in after.values()):
            _require_sum(trial, outcomes[0], trial.changed(change), after)
        tested |= dict.fromkeys(change, "each term moves with its own observation only")
    return tested


def _require_sum(trial: Trial, outcome: Outcome, changed: Problem, after: Draws) -> None:
    """The terms must add up to the total log-likelihood on the changed data too."""
    if any(each.joint for each in trial.problem.outcomes):
        return
    total, each = terms.totals(changed, trial.draws).likelihood, np.hstack(list(after.values()))
    tolerance = verification.relative_tolerance(changed) * (1 + np.abs(each).sum(axis=1))
    if np.any(np.abs(each.sum(axis=1) - total) > tolerance):
        raise FailedError(outcome, "on other outcomes the terms do not add up to the likelihood")


def _single_changes(
    trial: Trial, name: str, evaluate: Callable[[Problem], Draws]
) -> Iterator[tuple[int, Draws, Draws]]:
    """Change a few rows, one at a time: each row, its change, and the result of `evaluate`."""
    rows = trial.rows(name)
    for row in rows[terms.spaced(len(rows), _SINGLE_ROWS)]:
        candidates = {name: altered(trial.values(name), np.array([row]))}
        change, after = first_accepted(trial, candidates, evaluate)
        if change:
            yield row, change, after


def _move_in_series(trial: Trial, outcome: Outcome) -> Tested:
    """For a series: a change to an observation that moves earlier terms must move its own too.

    A term can be constant in its own value, as a censored one is, so later terms prove nothing.
    """
    name, tested = outcome.name, dict[str, str]()
    for row, change, after in _single_changes(trial, name, trial.terms_of):
        moved = differ(trial.terms[name], after[name])
        flat = trial.layout(name).censored.flat[row] or "uniform" in outcome.families
        if moved[:row].any() and not (moved[row] or flat):
            raise FailedError(outcome, "changing an observation moves other terms, but not its own")
        if not tested:
            _require_sum(trial, outcome, trial.changed(change), after)
        tested[name] = "each term moves with its own observation, and with those that it reads"
    return tested


def _are_conditionals(trial: Trial, outcome: Outcome) -> Tested:
    """For a joint density: log p(y[i] | y[-i]) changes with `y[i]` by as much as log p(y)."""
    name, tested = outcome.name, dict[str, str]()

    def evaluate(problem: Problem) -> Draws:
        each = trial.terms_of(problem)
        others = sum(v.sum(axis=1) for key, v in each.items() if key != name)
        return {"each": each[name], "total": terms.totals(problem, trial.draws).likelihood - others}

    before = evaluate(trial.problem)
    for row, change, after in _single_changes(trial, name, evaluate):
        moves = (after["each"] - before["each"])[:, row], after["total"] - before["total"]
        if np.allclose(*moves, rtol=1e-4, atol=1e-6 * (1 + np.abs(before["total"]).max())):
            tested[name] = "each term changes with its observation as the joint density does"
        elif outcome.transform and _reads_summaries(trial, name, change, row):
            return {}
        else:
            raise FailedError(outcome, "a term is not its observation's density given the others")
    return tested


def _reads_summaries(trial: Trial, name: str, change: Draws, row: int) -> bool:
    """Whether changing one observation changed others on the scale that the model describes."""
    scaled = (terms.layout(each)[name].scaled for each in (trial.problem, trial.changed(change)))
    moved = differ(*(each.reshape(1, len(change[name]), -1) for each in scaled))
    return bool(np.delete(moved, row).any())
