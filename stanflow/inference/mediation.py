"""Predictions where one outcome, a mediator, enters the distribution of another in the same row.

A mediator that the new rows give is conditioned on. One that they lack is drawn and carried through.
"""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from stanflow.derive.flow import expand
from stanflow.derive.result import Refusal
from stanflow.errors import DataError
from stanflow.inference.draws import Array, Draws, count, take
from stanflow.inference.expectation import Expectation
from stanflow.inference.kinds import Law
from stanflow.inference.new_rows import NewRows
from stanflow.inference.simulate import Simulated, Simulator
from stanflow.language import Source, to_stan
from stanflow.language.tree import Increment, Tilde
from stanflow.problem import Problem

_TRIALS = 10


def drawn(new: NewRows, fitted: Mapping[str, Law], problem: Problem, seed: int) -> Simulated:
    """New observations. `fitted` are the laws of the `problem` that was fitted."""
    _parents(new, problem)
    if not (new.drawn and new.given):
        simulator = Simulator(new.problem, forward=bool(new.drawn), fitted=fitted)
        return simulator.draw(new.draws, seed=seed)
    others = {name: law for name, law in fitted.items() if name not in new.given}
    rest = Simulator(_conditioned(new), forward=True, fitted=others).draw(new.draws, seed=seed)
    given = Simulator(new.problem, fitted=fitted).draw(new.draws, seed=seed + 2)
    return Simulated(
        given.values | rest.values, given.failed | rest.failed, rest.error or given.error
    )


def expected(new: NewRows, fitted: Mapping[str, Law], problem: Problem, seed: int) -> Simulated:
    """An expected value that is linear in the mediators is that at their own expected values."""

    def at(mediators: Mapping[str, Array], draws: Draws = new.draws) -> Simulated:
        typed = {m: value.astype(new.problem.data[m].dtype) for m, value in mediators.items()}
        return Expectation(new.problem.with_data(**typed), fitted).at(draws)

    if not new.drawn:
        return at({})
    parents, sample = _parents(new, problem), drawn(new, fitted, problem, seed)
    if sample.failed.all():
        return sample
    possible = {m: sample.values[m][~sample.failed] for m in new.drawn}
    low = {m: np.minimum(v.min(axis=0), problem.data[m].min()) for m, v in possible.items()}
    high = {m: np.maximum(v.max(axis=0), problem.data[m].max()) for m, v in possible.items()}
    base, ends = at(low), {m: at(low | {m: high[m]}) for m in new.drawn}

    def line(name: str, mediators: Mapping[str, Array], draws: Array | slice) -> Array:
        start = result = base.values[name][draws]
        for m in parents[name]:
            share = (mediators[m] - low[m]) / np.where(high[m] > low[m], high[m] - low[m], 1)
            share = share.reshape(*share.shape, *(1,) * (start.ndim - share.ndim))
            result = result + share * (ends[m].values[name][draws] - start)
        return result

    some = np.linspace(0, count(new.draws) - 1, 3).astype(int)
    trials = [take(possible, k) for k in np.resize(range((~sample.failed).sum()), _TRIALS)]
    for trial in (
        high,
        {
            m: (low[m] + high[m]) // 2 if fitted[m].outcome.is_integer else (low[m] + high[m]) / 2
            for m in low
        },
        *trials,
    ):
        found = at(trial, take(new.draws, some)).values
        for name in (name for name, own in parents.items() if own):
            plain = all(low[m].ndim == 1 and not fitted[m].circle for m in parents[name])
            if not plain or fitted[name].circle:
                raise _inexact(problem, fitted[name], parents[name])
            wanted = line(name, {m: value[None] for m, value in trial.items()}, some)
            if not np.allclose(found[name], wanted, rtol=1e-7, atol=1e-9 * np.abs(wanted).max()):
                raise _inexact(problem, fitted[name], parents[name])
    values: Draws = {}
    means: Draws = {}
    for name in parents:
        law, values[name] = fitted[name], line(name, means, slice(None))
        means[name] = values[name] @ law.codes if law.is_categorical else values[name]
    failed = np.any([made.failed for made in (base, *ends.values())], axis=0)
    return Simulated({name: values[name] for name in fitted}, failed, base.error)


def _parents(new: NewRows, problem: Problem) -> dict[str, list[str]]:
    """The drawn mediators of each outcome, which comes after them."""
    parents = {o.name: [m for m in new.drawn if m in o.predictors] for o in new.problem.outcomes}
    for name in (name for name in new.given if parents[name]):
        raise DataError(
            f"the new data give {name!r} but not {parents[name][0]!r}, which it depends on and so "
            "tells of. Give both, or neither."
        )
    try:
        return {name: parents[name] for name in TopologicalSorter(parents).static_order()}
    except CycleError:
        reason = "cannot predict: the outcomes enter each other's distributions in a cycle"
        remedy = f"give {', '.join(map(repr, new.drawn))} in the new rows"
        raise problem.error(Refusal(problem.outcomes[0].span, reason, remedy)) from None


def _conditioned(new: NewRows) -> Problem:
    """The problem in which the given mediators have no distribution, as predictors have none."""
    problem = new.problem
    rest = [outcome for outcome in problem.outcomes if outcome.name not in new.given]
    spans = {clause.span for outcome in problem.outcomes for clause in outcome.clauses}
    spans -= {clause.span for outcome in rest for clause in outcome.clauses}
    model = problem.program.model
    for kind in (Tilde, Increment):
        model = expand(model, kind, lambda s: () if s.span in spans else (s,))
    source = Source.from_code(to_stan(replace(problem.program, model=model)), problem.source.name)
    return replace(problem, source=source, chosen_outcomes=tuple(o.name for o in rest))


def _inexact(problem: Problem, law: Law, mediators: list[str]) -> Exception:
    listed = ", ".join(map(repr, mediators))
    reason = (
        f"cannot give the expected value of '{law.outcome.name}': it is not linear in {listed}, "
        "which the new rows lack"
    )
    remedy = f"give {listed} in the new rows, or predict new observations and average those"
    return problem.error(Refusal(law.outcome.span, reason, remedy))
