"""An observation's law must not read its own value, as a running mean that includes it would.

A law that has not changed gives the same replicate from the same random numbers. Summaries of all
the values, such as `mean(y)`, are held fixed, and so are a count's trials and a row's total.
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


def ignore_their_own_values(trial: Trial) -> Tested:
    problem = trial.problem
    outcomes = [
        outcome
        for outcome in trial.outcomes
        if outcome.name in problem.data
        and not (outcome.joint or outcome.feeds & {"bound", "trials"})
        if not any("multinomial" in name for c in outcome.clauses for name in c.built_on)
    ]
    feeding = [outcome for outcome in outcomes if "likelihood" in outcome.feeds]
    tested = _ignore_all(trial, [outcome for outcome in outcomes if outcome not in feeding])
    for outcome in feeding:
        tested |= _ignore_own(trial, outcome)
    return tested


def _drawn(trial: Trial, code: str, problem: Problem) -> Draws:
    """What a simulator gives from fixed random numbers, with 0 where it gives no number."""
    draws = take(trial.draws, np.arange(_STREAMS) % count(trial.draws))
    made = problem.evaluator(code).generate(draws, draws=_STREAMS, restart=True)
    drawn = {"failed": np.where(made.failed, np.nan, 0)[None]}
    for name in (outcome.name for outcome in trial.outcomes):
        values = made.values[f"{problem.derivation.prefix}{name}_rep"]
        drawn[name] = np.nan_to_num(values, posinf=0, neginf=0).reshape(
            _STREAMS, *trial.values(name).shape
        )
    return drawn


def _ignore_all(trial: Trial, outcomes: list[Outcome]) -> Tested:
    drawn = partial(_drawn, trial, trial.problem.require(trial.problem.derivation.replicates))
    ways = {o.name: rearranged(trial.values(o.name), trial.rows(o.name)) for o in outcomes}
    change, after = first_accepted(trial, ways, drawn)
    before = drawn(trial.problem) if change else {}
    if not change or np.isnan(before["failed"]).any():
        return {}
    for outcome in trial.outcomes:
        if differ(before[outcome.name], after[outcome.name]).any():
            raise FailedError(outcome, "its distribution changes with the observed values")
    return {name: "it does not read the observed values" for name in change if before[name].any()}


def _ignore_own(trial: Trial, outcome: Outcome) -> Tested:
    """Some rows of a series are tried: its first, two within it, and those that the model names."""
    name, rows = outcome.name, trial.rows(outcome.name)
    model = replace(trial.problem.program, generated_quantities=())
    places = (place for place in find(Index, model) if place.base == Variable(name))
    indices = (evaluate(place.indices[0], trial.problem.data) for place in places)
    named = rows[np.isin(rows + 1, [int(k) for k in indices if isinstance(k, Integral)])][:5]
    suspects = np.unique([*rows[[0, len(rows) // 3, len(rows) // 2]], *named])
    tested = _rows_ignore_own(trial, outcome, suspects[suspects < rows[-1]], exchange=True)
    if rows[-1] in named:  # it has no later value to be exchanged with
        with suppress(NotDerivableError):
            held = Trial(with_summaries_held(trial.problem), trial.draws)
            _rows_ignore_own(held, outcome, rows[-1:], exchange=False)
    return tested


def _rows_ignore_own(trial: Trial, outcome: Outcome, suspects: Array, *, exchange: bool) -> Tested:
    """Exchanging `y[i]` with a later value keeps summaries, and changing it alone keeps the others.

    A law that moves under both reads `y[i]` itself.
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
            for ways in (*changes, altered(values, np.r_[row])):
                _, after = first_accepted(trial, {name: ways}, drawn)
                moved = {key: differ(before[key], value) for key, value in after.items()}
                if not moved or (code == derivation.replicates and _slipped(moved, name, row)):
                    break
                if not moved[name][row]:
                    if before[name][:, row].any():
                        tested[name] = "it does not read the observation's own value"
                    break
            else:
                why = f"the distribution of observation {row + 1} reads its own value"
                raise FailedError(outcome, why)
    return tested


def _slipped(moved: dict[str, Array], name: str, row: int) -> bool:
    """Whether an earlier draw may have changed, and so used more or fewer random numbers."""
    return any((each[:row] if key == name else each).any() for key, each in moved.items())
