"""The distribution of y[i] does not depend on y[i], as it would through a mean that includes it.

The test uses common random numbers: if the distribution stays the same when `y[i]` changes, so does
the replicate of `y[i]`. Summaries of all the values, such as `mean(y)`, are held fixed, and so are
a count's trials and a row's total.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.binding.data_block.expressions import evaluate
from stanflow.derive.result import Outcome
from stanflow.errors import NotDerivableError
from stanflow.language.tree import Index, Variable
from stanflow.language.walk import find
from stanflow.problem import Problem
from stanflow.quantities.certificates.changes import altered, differ, first_accepted, rearranged
from stanflow.quantities.certificates.trial import FailedError, Tested, Trial
from stanflow.quantities.replicates.simulate import with_summaries_held

_STREAMS = 16


def has_no_self_reference(trial: Trial) -> Tested:
    problem = trial.problem
    outcomes = [
        outcome
        for outcome in trial.outcomes
        if outcome.name in problem.data
        and not (outcome.joint or outcome.feeds & {"bound", "trials"})
        if not any("multinomial" in name for c in outcome.clauses for name in c.built_on)
    ]
    feeding = [outcome for outcome in outcomes if "likelihood" in outcome.feeds]
    tested = _test_independent(trial, [outcome for outcome in outcomes if outcome not in feeding])
    for outcome in feeding:
        tested |= _test_series(trial, outcome)
    return tested


def _drawn(trial: Trial, code: str, problem: Problem) -> Draws:
    """A simulator's output from fixed random numbers, with 0 where it is not finite."""
    draws = take(trial.draws, np.arange(_STREAMS) % count(trial.draws))
    output = problem.evaluator(code).generate(draws, restart=True)
    drawn = {"failed": np.where(output.failed, np.nan, 0)[None]}
    for name in (outcome.name for outcome in trial.outcomes):
        values = output.values[f"{problem.derivation.prefix}{name}_rep"]
        finite = np.nan_to_num(values, posinf=0, neginf=0)
        drawn[name] = finite.reshape(_STREAMS, *trial.values(name).shape)
    return drawn


def _test_independent(trial: Trial, outcomes: list[Outcome]) -> Tested:
    """For independent observations: permuting them must change no replicate."""
    drawn = partial(_drawn, trial, trial.problem.require(trial.problem.derivation.replicates))
    candidates = {o.name: rearranged(trial.values(o.name), trial.rows(o.name)) for o in outcomes}
    change, after = first_accepted(trial, candidates, drawn)
    before = drawn(trial.problem) if change else {}
    if not change or np.isnan(before["failed"]).any():
        return {}
    for outcome in trial.outcomes:
        if differ(before[outcome.name], after[outcome.name]).any():
            raise FailedError(outcome, "its distribution changes with the observed values")
    return {name: "it does not read the observed values" for name in change if before[name].any()}


def _test_series(trial: Trial, outcome: Outcome) -> Tested:
    """For a series: test its first row, two inner rows, and those that the model indexes."""
    name, rows = outcome.name, trial.rows(outcome.name)
    model = replace(trial.problem.program, generated_quantities=())
    indexed = (node for node in find(Index, model) if node.base == Variable(name))
    indices = (evaluate(node.indices[0], trial.problem.data) for node in indexed)
    named = rows[np.isin(rows + 1, [int(k) for k in indices if isinstance(k, Integral)])][:5]
    suspects = np.unique([*rows[[0, len(rows) // 3, len(rows) // 2]], *named])
    tested = _test_rows(trial, outcome, suspects[suspects < rows[-1]], exchange=True)
    if rows[-1] in named:  # it has no later value to be exchanged with
        with suppress(NotDerivableError):
            held = Trial(with_summaries_held(trial.problem), trial.draws)
            _test_rows(held, outcome, rows[-1:], exchange=False)
    return tested


def _test_rows(trial: Trial, outcome: Outcome, suspects: Array, *, exchange: bool) -> Tested:
    """Fail if the replicate of `y[i]` changes under both of two changes to `y[i]`.

    Exchanging it with a later value keeps the summaries, and changing it alone keeps the other
    values. A distribution that changes under both depends on `y[i]` itself.
    """
    name, derivation, tested = outcome.name, trial.problem.derivation, dict[str, str]()
    values, rows = trial.values(name), trial.rows(name)
    for code in (c for c in (derivation.replicates, derivation.expected) if isinstance(c, str)):
        drawn = partial(_drawn, trial, code)
        before = drawn(trial.problem)
        if np.isnan(before["failed"]).any():
            continue
        for row in suspects:
            later = rows[(rows > row) & (values[rows] != values[row]).any(axis=1)][-1:]
            changes = [rearranged(values, np.r_[row, later])] * exchange
            for candidates in (*changes, altered(values, np.r_[row])):
                _, after = first_accepted(trial, {name: candidates}, drawn)
                moved = {key: differ(before[key], value) for key, value in after.items()}
                if not moved or (code == derivation.replicates and _rng_shifted(moved, name, row)):
                    break
                if not moved[name][row]:
                    if before[name][:, row].any():
                        tested[name] = "it does not read the observation's own value"
                    break
            else:
                why = f"the distribution of observation {row + 1} reads its own value"
                raise FailedError(outcome, why)
    return tested


def _rng_shifted(moved: dict[str, Array], name: str, row: int) -> bool:
    """Whether an earlier replicate changed, and so may have used more or fewer random numbers."""
    return any((each[:row] if key == name else each).any() for key, each in moved.items())
