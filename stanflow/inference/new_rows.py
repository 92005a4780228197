"""A fitted problem carried over to other rows, and to any groups that they bring."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from stanflow.binding import Binding, ReadOptions
from stanflow.binding.expressions import evaluate
from stanflow.binding.new_rows import bind_new_rows, gives
from stanflow.binding.tables import Table, read_table
from stanflow.derive.flow import Flow
from stanflow.derive.result import Refusal
from stanflow.errors import DataError
from stanflow.inference import terms
from stanflow.inference.carried import Carried, Data, carry, with_sizes
from stanflow.inference.certificates import predictions
from stanflow.inference.draws import Array, Draws
from stanflow.inference.mediators import Chain, chain, mediators
from stanflow.inference.new_levels import with_new_levels
from stanflow.inference.simulate import Simulator
from stanflow.language import parse
from stanflow.problem import Problem


@dataclass(frozen=True)
class NewRows:
    """The `problem` on new rows, and `draws` with the effects of any unseen groups.

    There is a `chain` if the rows lack an outcome that enters the distribution of another.
    """

    problem: Problem
    draws: Draws
    chain: Chain | None


def at_new_rows(
    problem: Problem,
    draws: Draws,
    rows: Any,
    *,
    new_levels: bool,
    seed: int,
    **reading: Unpack[ReadOptions],
) -> NewRows:
    table, carried = read_table(rows, reading), carry(problem)
    predictions.certify_fitted(carried, draws)
    binding, unread = _bound(carried, table, new_levels)
    if grown := {n for n in binding.labels if binding.data[n] != carried.problem.data[n]}:
        carried = carry(problem, grown)
        binding, unread = _bound(carried, table, new_levels)
    new = _filled(carried, binding, unread)
    extended = with_new_levels(carried, new, draws, seed)
    if grown:
        predictions.certify_fitted(carried, draws)
    _require_described(new)
    predictions.certify_asked(carried, _comparable(carried, new, unread, extended), draws, extended)
    idle = unread & _read(new, new.derivation.pointwise) - {o.name for o in new.outcomes}
    predictions.certify_unread(new, _other_fillings(carried, new, idle), extended)
    if through := chain(carried, new, unread):
        others = _other_fillings(carried, new, through.drawn)
        predictions.certify_unread(through.problem, others, extended)
    return NewRows(new, extended, through)


def _bound(carried: Carried, table: Table, new_levels: bool) -> tuple[Binding, set[str]]:
    """The new rows, and the variables that they need not give."""
    (program, old), optional = with_sizes(carried.fitted), mediators(carried)
    unread = set(carried.row_wise) - _read(carried.problem, carried.problem.derivation.replicates)
    for outcome in carried.problem.outcomes:
        by_hand = (clause for clause in outcome.clauses if not clause.built_on)
        unread -= {name for clause in by_hand for name in clause.predictors}
    unread = unread - set(optional) | {name for name in optional if not gives(old, name, table)}
    return bind_new_rows(
        replace(old, rows=carried.size), program, table, unread, new_levels
    ), unread


def _read(problem: Problem, code: str | Refusal) -> set[str]:
    """The variables whose values reach the outputs of a derived program."""
    program = parse(problem.require(code))
    return Flow(program.transformed_data).sources(*program.generated_quantities)


def _described_rows(carried: Carried) -> Array:
    """The fitted rows that have all their terms, as one with a code for "missing" has not."""
    whole = np.ones(carried.problem.data[carried.size], bool)
    for name, layout in terms.layout(carried.fitted).items():
        if layout.sites.ndim and carried.axes(name, carried.size)[:1] == [0]:
            whole &= layout.modelled.reshape(len(whole), -1).all(axis=1)
    return np.flatnonzero(whole if whole.any() else ~whole)


def _filled(carried: Carried, binding: Binding, unread: set[str]) -> Problem:
    """The problem on the new rows. What no prediction reads is filled from the fitted ones."""
    rows = np.resize(_described_rows(carried), binding.data[carried.size])
    fitted = carried.take(carried.problem.data, rows)
    data = _within_bounds(carried, fitted | binding.data, unread)
    new = replace(carried.problem, binding=binding.with_data(**data))
    vars(new).update(program=carried.problem.program, derivation=carried.problem.derivation)
    return new


def _within_bounds(carried: Carried, data: Data, filled: set[str]) -> Data:
    data = dict(data)
    for declaration in (d for d in carried.problem.program.data if d.name in filled):
        name, declared = declaration.name, declaration.type
        for end, limit in ((declared.lower, np.maximum), (declared.upper, np.minimum)):
            if end and (value := evaluate(end, data)) is not None:
                data[name] = limit(data[name], value)
    return data


def _other_fillings(carried: Carried, new: Problem, filled: Collection[str]) -> Data:
    """Another fitted value in each row."""
    fitted = carried.take(carried.problem.data, _described_rows(carried))
    others = {}
    for name in sorted(filled):
        low, high = np.min(fitted[name]), np.max(fitted[name])
        other = np.where(new.data[name] == high, low, high)
        others[name] = _within_bounds(carried, new.data | {name: other}, {name})[name]
    return others


def _require_described(new: Problem) -> None:
    for name, layout in terms.layout(new).items():
        if len(skipped := np.argwhere(~layout.modelled)):
            raise DataError(
                f"the program gives '{name}' no distribution at new row {skipped[0][0] + 1}: "
                "a condition in the model block skips it. Change that row, or leave it out."
            )


def _comparable(carried: Carried, new: Problem, unread: set[str], draws: Draws) -> Problem:
    """The new rows under the fitted settings, with outcomes that their distributions allow."""
    fitted, draws = carried.problem.data, predictions.few(draws)
    sizes = {carried.size, *carried.groups}
    if settings := {
        n: v for n, v in fitted.items() if np.isscalar(v) and n not in sizes and v != new.data[n]
    }:
        new = new.with_data(**_within_bounds(carried, new.data | settings, unread))
    if all(np.isfinite(values).all() for values in terms.pointwise(new, draws).values()):
        return new
    made = Simulator(new).draw(draws, seed=1)
    if made.failed.all():
        raise DataError(f"the model cannot be evaluated at the new rows: {made.error}")
    drawn = {
        name: made.values[name][np.argmin(made.failed)] for name in unread & made.values.keys()
    }
    typed = {name: value.astype(new.data[name].dtype) for name, value in drawn.items()}
    return new.with_data(**_within_bounds(carried, new.data | typed, unread))
