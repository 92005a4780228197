"""A fitted problem carried over to other rows, and to any groups that they bring."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.binding import Binding, ReadOptions
from stanflow.binding.data_block.expressions import evaluate
from stanflow.binding.new_rows import bind_new_rows, gives
from stanflow.binding.table.tables import Table, read_table
from stanflow.derive.new_rows.lockstep import in_lockstep
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import ZERO
from stanflow.derive.syntax.flow import Flow, expand
from stanflow.errors import DataError
from stanflow.language import parse
from stanflow.language.tree import If
from stanflow.language.walk import substitute
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prediction import certificate
from stanflow.quantities.prediction.mediators import Chain, chain, mediators, require_uninformed
from stanflow.quantities.prediction.new_levels import (
    populations,
    require_populations,
    with_new_levels,
)
from stanflow.quantities.prediction.template import Carried, Data, carry, with_sizes
from stanflow.quantities.replicates.simulate import Simulator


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
    certificate.certify_fitted(carried, draws)
    binding, unread = _bound(carried, table, new_levels)
    _require_summaries(carried, binding)
    if grown := {n for n in binding.labels if binding.data[n] != carried.problem.data[n]}:
        carried = carry(problem, grown)
        _require_unseen_blind(carried, unread)
        binding, unread = _bound(carried, table, new_levels)
        require_uninformed(carried, list(populations(carried)), unread)
    _require_settings_unlearned(carried, binding)
    new = _filled(carried, binding, unread)
    require_populations(carried, new, certificate.few(draws))
    if grown:
        certificate.certify_fitted(carried, draws)
    _require_described(new)
    found = NewRows(new, with_new_levels(carried, new, draws, seed), chain(carried, new, unread))
    comparable = _comparable(carried, new, unread, found.draws)
    certificate.certify_asked(carried, comparable, draws, found.draws)
    _certify_unread(carried, found, unread, certificate.few(draws))
    return found


def _certify_unread(carried: Carried, found: NewRows, unread: set[str], draws: Draws) -> None:
    """Neither unseen groups' effects nor new observations may follow what was filled in."""
    new, extended = found.problem, certificate.few(found.draws)

    def effects(problem: Problem) -> Draws:
        return with_new_levels(carried, problem, draws, seed=1)

    def observations(problem: Problem) -> Draws:
        return (
            Simulator(problem, forward=problem.source != new.source).draw(extended, seed=1).values
        )

    if carried.groups:
        certificate.certify_unread(effects, new, _other_fillings(carried, new, unread))
    idle = unread & _read(new, new.derivation.pointwise) - {o.name for o in new.outcomes}
    idle |= unread & _read(new, new.derivation.replicates) - set(mediators(carried))
    certificate.certify_unread(observations, new, _other_fillings(carried, new, idle))
    if found.chain:
        others = _other_fillings(carried, new, found.chain.drawn)
        certificate.certify_unread(observations, found.chain.problem, others)


def _bound(carried: Carried, table: Table, new_levels: bool) -> tuple[Binding, set[str]]:
    """The new rows, and the variables that they need not give."""
    program, old = with_sizes(carried.fitted)
    optional = set(mediators(carried))
    unread = set(carried.row_wise) - _needed(carried) - optional
    unread |= {name for name in optional if not gives(old, name, table)}
    old = replace(old, rows=carried.size)
    return bind_new_rows(old, program, table, unread, new_levels), unread


def _needed(carried: Carried) -> set[str]:
    """The variables that new observations, or the effects of unseen groups, are drawn from."""
    problem = carried.problem
    codes = (problem.derivation.replicates, *populations(carried).values())
    inverted = {*(own.outcome for own in problem.derivation.by_hand), *problem.derivation.by_rows}
    needed = {name for o in problem.outcomes if o.name in inverted for name in o.predictors}
    outcomes = [outcome.name for outcome in problem.outcomes]
    return needed.union(*(_read(problem, code, untested=outcomes) for code in codes))


def _require_summaries(carried: Carried, binding: Binding) -> None:
    """A group that was fitted without rows has no summary of them to keep."""
    program, old = with_sizes(carried.fitted)
    for index, size in old.indexes.items():
        empty = np.setdiff1d(binding.data.get(index, []), [0, *np.ravel(old.data[index])])
        empty = empty[empty <= old.data[size]] if size != carried.size else empty[:0]
        if len(empty) and size in in_lockstep(program, carried.size, [size]).summarised:
            label = binding.coordinates(size, binding.data[size])[int(empty[0]) - 1]
            raise DataError(
                f"group '{label}' of {index} had no rows in the fit, and the program computes "
                "values for each group from its rows. Pass those values in as data, or predict "
                "for an unseen group with new_levels=True (--new-levels)."
            )


def _require_settings_unlearned(carried: Carried, binding: Binding) -> None:
    """A summary of the fitted rows would be computed anew from a setting that has changed."""
    for name in sorted(carried.learned_from & binding.data.keys()):
        if not np.array_equal(binding.data[name], carried.problem.data[name]):
            raise DataError(
                f"cannot change {name!r} for the new rows: the program computes a summary of the "
                "fitted rows from it, such as a mean. Compute what reads it outside the program, "
                "and pass that in as a column."
            )


def _require_unseen_blind(carried: Carried, unread: set[str]) -> None:
    """Unseen groups may need what is `unread` for known ones, but not what is to be predicted."""
    needed = unread & _needed(carried) - set(mediators(carried))
    for outcome in (o for o in carried.fitted.outcomes if o.name in needed):
        reason = (
            f"cannot predict '{outcome.name}' for an unseen group: its distribution depends on the "
            "group's own values of it"
        )
        remedy = "predict for the fitted groups only, or fit a model without that summary"
        raise carried.fitted.error(Refusal(outcome.span, reason, remedy))


def _read(problem: Problem, code: str | Refusal, untested: Collection[str] = ()) -> set[str]:
    """The data whose values reach the outputs of a derived program.

    A condition on those in `untested` does not count: it may only skip a code for "missing".
    """
    program, blank = parse(problem.require(code)), dict.fromkeys(untested, ZERO)
    body = expand(
        program.generated_quantities,
        If,
        lambda branch: (replace(branch, condition=substitute(branch.condition, blank)),),
    )
    return Flow(program.transformed_data).sources(*body) & {d.name for d in program.data}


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
    return carried.problem.with_binding(binding.with_data(**data))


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
    fitted, draws = carried.problem.data, certificate.few(draws)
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
