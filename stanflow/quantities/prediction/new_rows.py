"""Applies a fitted problem to new rows, and to any unseen groups in them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.binding import Binding, ReadOptions
from stanflow.binding.data_block.declarations import leading_size
from stanflow.binding.data_block.defaults import read_defaults
from stanflow.binding.new_rows import has_values_for
from stanflow.binding.table.reading import Table, read_table
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import ZERO
from stanflow.derive.syntax.flow import Flow, expand
from stanflow.errors import DataError
from stanflow.language import parse
from stanflow.language.tree import If
from stanflow.language.walk import names, substitute
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import laws
from stanflow.quantities.prediction import certificate, gathered, regrouping
from stanflow.quantities.prediction.mediators import Chain, chain, mediators, require_uninformed
from stanflow.quantities.prediction.new_levels import (
    TYPICAL,
    NewLevels,
    populations,
    require_populations,
    with_new_levels,
)
from stanflow.quantities.prediction.template import Data, Template, template_for, with_sizes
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
    new_levels: NewLevels,
    seed: int,
    group_values: Data | None = None,
    certify: bool = True,
    **reading: Unpack[ReadOptions],
) -> NewRows:
    """Read the new rows, draw the effects of unseen groups, and certify the result.

    `group_values` replace the fitted groups' own values of some variables, and their effects move
    along. Only rows like some that have been certified may do without `certify`.
    """
    if new_levels not in (False, True, TYPICAL):
        raise DataError(f"new_levels must be False, True or {TYPICAL!r}, not {new_levels!r}.")
    table = rows if isinstance(rows, Table) else read_table(rows, reading)
    template, changed = template_for(problem), group_values or {}
    if certify:
        certificate.certify_fitted(template, draws)
    binding, unread = _bind(template, table, bool(new_levels), changed)
    _require_summaries(template, binding)
    gathered.require_as_fitted(template, table, unread, bool(new_levels))
    grown = {n for n in binding.labels if binding.data[n] != template.problem.data[n]}
    if grown or changed:
        groups = grown | regrouping.sizes(template, changed)
        template = template_for(problem, groups, regrouped=bool(changed))
        if grown:
            _require_outcomes_unread(template, unread)
        binding, unread = _bind(template, table, bool(new_levels), changed)
    if grown:
        require_uninformed(template, list(populations(template)), unread)
    _require_same_settings(template, binding)
    _require_current_defaults(template, binding)
    new = _filled(template, binding, unread)
    extended = regrouping.moved_effects(template, changed, draws) if changed else draws
    if grown:
        require_populations(template, new, certificate.few_draws(draws))
        certificate.certify_fitted(template, draws)
        extended = with_new_levels(template, new, extended, seed, typical=new_levels == TYPICAL)
    _require_modelled(new)
    result = NewRows(new, extended, chain(template, new, unread))
    if certify and changed:
        regrouping.certify(problem, changed, draws)
    elif certify:
        comparable = _comparable(template, new, unread, result.draws)
        certificate.certify_asked(template, comparable, draws, result.draws)
    if certify:
        _certify_unread(template, result, unread, certificate.few_draws(draws))
    return result


def _certify_unread(template: Template, result: NewRows, unread: set[str], draws: Draws) -> None:
    """Check that the values filled in for `unread` variables affect no effect or prediction."""
    new, extended = result.problem, certificate.few_draws(result.draws)

    def effects(problem: Problem) -> Draws:
        return with_new_levels(template, problem, draws, seed=1)

    def observations(problem: Problem) -> Draws:
        simulator = Simulator(problem, forward=problem.source != new.source, fitted=laws(problem))
        return simulator.draw(extended, seed=1).values

    if template.groups:
        certificate.certify_unread(effects, new, _other_fillings(template, new, unread))
    unused = unread & _read(new, new.derivation.pointwise) - {o.name for o in new.outcomes}
    unused |= unread & _read(new, new.derivation.replicates) - set(mediators(template))
    certificate.certify_unread(observations, new, _other_fillings(template, new, unused))
    if result.chain:
        others = _other_fillings(template, new, result.chain.drawn)
        certificate.certify_unread(observations, result.chain.problem, others)


def _bind(
    template: Template, table: Table, new_levels: bool, group_values: Data | None = None
) -> tuple[Binding, set[str]]:
    """The new rows bound to the program's data, and the variables that they need not give."""
    optional = set(mediators(template))
    unread = set(template.row_wise) - _needed(template, new_levels) - optional
    unread |= {
        name for name in optional if not has_values_for(template.fitted.binding, name, table)
    }
    return template.bind(table, unread, new_levels, group_values), unread


def _needed(template: Template, new_levels: bool) -> set[str]:
    """The variables that new observations, or the effects of unseen groups, are drawn from."""
    outcomes = [outcome.name for outcome in template.problem.outcomes]
    codes = populations(template).values() if new_levels else ()
    of_groups = (_read(template.problem, code, untested=outcomes) for code in codes)
    return read_by_simulator(template).union(*of_groups)


def read_by_simulator(template: Template) -> set[str]:
    """The data variables that new observations are drawn from, given the parameters."""
    problem = template.problem

    def read() -> set[str]:
        derivation, outcomes = problem.derivation, [outcome.name for outcome in problem.outcomes]
        inverted = {*(each.outcome for each in derivation.by_hand), *derivation.by_rows}
        needed = {name for o in problem.outcomes if o.name in inverted for name in o.predictors}
        return needed | _read(problem, derivation.replicates, untested=outcomes)

    return problem.cache.get("read by the simulator", read)


def _require_summaries(template: Template, binding: Binding) -> None:
    """Refuse a group that had no rows in the fit, if the program summarises each group's rows."""
    old = with_sizes(template.fitted)[1]
    for index, size in old.indexes.items():
        empty = np.setdiff1d(binding.data.get(index, []), [0, *np.ravel(old.data[index])])
        empty = empty[empty <= old.data[size]] if size != template.size else empty[:0]
        if len(empty) and size in template_for(template.fitted, [size]).summarised:
            label = binding.coordinates(size, binding.data[size])[int(empty[0]) - 1]
            raise DataError(
                f"group '{label}' of {index} had no rows in the fit, and the program computes "
                "values for each group from its rows. Pass those values in as data, or predict "
                "for an unseen group with new_levels=True (--new-levels)."
            )


def _require_same_settings(template: Template, binding: Binding) -> None:
    """Refuse a change to a variable from which a summary of the fitted rows is computed."""
    for name in sorted(template.learned_from & binding.data.keys()):
        if not np.array_equal(binding.data[name], template.problem.data[name]):
            raise DataError(
                f"cannot change {name!r} for the new rows: the program computes a summary of the "
                "fitted rows from it, such as a mean. Compute what reads it outside the program, "
                "and pass that in as a column."
            )


def _require_current_defaults(template: Template, binding: Binding) -> None:
    """Refuse if a default that is no summary, such as `log(dose)`, would keep an outdated value."""
    fitted = template.fitted
    shared = fitted.data.keys() - {template.size, *template.row_wise, *template.groups}
    changed = {
        n
        for n in shared & binding.data.keys()
        if not np.array_equal(binding.data[n], fitted.data[n])
    }
    rules = read_defaults(fitted.source, fitted.program) if binding.defaulted else {}
    for name, rule in rules.items():
        if isinstance(rule, str) or name not in shared.intersection(binding.defaulted):
            continue
        for read in sorted(names(rule) & changed if name not in changed else ()):
            if len({leading_size(fitted.declarations[each].type) for each in (name, read)}) == 1:
                raise DataError(
                    f"cannot change {read!r}: {name!r} was computed from it by its @default, and "
                    f"would keep its fitted value. Compute {name!r} in `transformed data`."
                )


def _require_outcomes_unread(template: Template, unread: set[str]) -> None:
    """Refuse if an unseen group's distribution depends on the outcome that is to be predicted."""
    needed = unread & _needed(template, new_levels=True) - set(mediators(template))
    for outcome in (o for o in template.fitted.outcomes if o.name in needed):
        why = "its distribution depends on the group's own values of it"
        reason = f"cannot predict '{outcome.name}' for an unseen group: {why}"
        remedy = "predict for the fitted groups only, or fit a model without that summary"
        raise template.fitted.error(Refusal(outcome.span, reason, remedy))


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


def _modelled_rows(template: Template) -> Array:
    """The fitted rows that have all their terms, unlike a row with a code for "missing"."""
    whole = np.ones(template.problem.data[template.size], bool)
    for name, layout in terms.layout(template.fitted).items():
        if layout.sites.ndim and template.axes(name, template.size)[:1] == [0]:
            whole &= layout.modelled.reshape(len(whole), -1).all(axis=1)
    return np.flatnonzero(whole if whole.any() else ~whole)


def _filled(template: Template, binding: Binding, unread: set[str]) -> Problem:
    """The problem on the new rows, with the `unread` variables filled from fitted rows."""
    rows = np.resize(_modelled_rows(template), binding.data[template.size])
    fitted = template.take(template.problem.data, rows)
    data = template.within_bounds(fitted | binding.data, unread)
    return template.problem.with_binding(binding.with_data(**data))


def _other_fillings(template: Template, new: Problem, filled: Collection[str]) -> Data:
    """For each `filled` variable, a different fitted value in each row."""
    fitted = template.take(template.problem.data, _modelled_rows(template))
    others = {}
    for name in sorted(filled):
        low, high = np.min(fitted[name]), np.max(fitted[name])
        other = np.where(new.data[name] == high, low, high)
        others[name] = template.within_bounds(new.data | {name: other}, {name})[name]
    return others


def _require_modelled(new: Problem) -> None:
    """Refuse a new row that the model block gives no distribution."""
    for name, layout in terms.layout(new).items():
        if len(skipped := np.argwhere(~layout.modelled)):
            raise DataError(
                f"the program gives '{name}' no distribution at new row {skipped[0][0] + 1}: "
                "a condition in the model block skips it. Change that row, or leave it out."
            )


def _comparable(template: Template, new: Problem, unread: set[str], draws: Draws) -> Problem:
    """The new rows with the fitted scalar data, and with outcomes of positive density."""
    fitted, draws = template.problem.data, certificate.few_draws(draws)
    sizes = {template.size, *template.groups}
    scalars = {name: v for name, v in fitted.items() if np.isscalar(v) and name not in sizes}
    if settings := {name: value for name, value in scalars.items() if value != new.data[name]}:
        new = new.with_data(**template.within_bounds(new.data | settings, unread))
    if all(np.isfinite(values).all() for values in terms.pointwise(new, draws).values()):
        return new
    simulated = Simulator(new).draw(draws, seed=1)
    if simulated.failed.all():
        raise DataError(f"the model cannot be evaluated at the new rows: {simulated.error}")
    row, filled = np.argmin(simulated.failed), unread & simulated.values.keys()
    typed = {name: simulated.values[name][row].astype(new.data[name].dtype) for name in filled}
    return new.with_data(**template.within_bounds(new.data | typed, unread))
