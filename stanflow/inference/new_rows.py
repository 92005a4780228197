"""A fitted problem carried over to other rows, and to any groups that they bring."""

from dataclasses import replace
from typing import Any

import numpy as np

from stanflow.binding import Binding
from stanflow.derive.derivation import observe
from stanflow.derive.emit.freeze import NewRows, for_new_rows
from stanflow.derive.emit.priors import ForwardPrior
from stanflow.derive.result import Refusal, RefusedError
from stanflow.derive.scope import shape
from stanflow.errors import DataError, StanflowError
from stanflow.inference import terms
from stanflow.inference.carried import Carried
from stanflow.inference.certificates.predictions import certify_asked, certify_fitted
from stanflow.inference.draws import Array, Draws, count, take
from stanflow.language import Source, to_stan
from stanflow.language.tree import Variable
from stanflow.language.walk import names
from stanflow.problem import Problem


def at_new_rows(
    problem: Problem, draws: Draws, table: Any, *, new_levels: bool, seed: int, **reading: Any
) -> tuple[Problem, Draws]:
    """The problem on the rows of `table`, and `draws` with the effects of any unseen groups."""
    size = _row_size(problem)
    try:
        plan = for_new_rows(problem.program, problem.outcomes, problem.derivation, size)
    except RefusedError as error:
        raise problem.error(error.refusal) from None
    binding = replace(problem.binding, rows=size).new_rows(
        problem.program, table, skip=plan.unread, new_levels=new_levels, **reading
    )
    new = _on_rows(problem, plan, binding)
    extended = _with_new_levels(problem, new, draws, seed)
    grown = frozenset(_grown(problem, binding))
    carried = Carried(problem, _on_rows(problem, plan, problem.binding), size, grown, grown)
    certify_fitted(carried, draws)
    certify_asked(carried, new, draws, extended)
    for name, layout in terms.layout(new).items():
        if len(skipped := np.argwhere(~layout.modelled)):
            raise DataError(
                f"the program gives '{name}' no distribution at new row {skipped[0][0] + 1}: "
                "a condition in the model block skips it. Change that row, or leave it out."
            )
    return new, extended


def _row_size(problem: Problem) -> str:
    """The size that counts the rows: the table's, or else that of the outcomes."""
    first = [shape(outcome.declaration.type)[:1] for outcome in problem.outcomes]
    if problem.binding.rows and (Variable(problem.binding.rows),) in first:
        return problem.binding.rows
    match first:
        case [(Variable(name),), *_] if name in problem.data:
            return name
    raise problem.error(
        Refusal(
            problem.outcomes[0].span,
            f"'{problem.outcomes[0].name}' has no rows to predict at",
            "use posterior_predictive() for a new value of it",
        )
    )


def _rows(problem: Problem, plan: NewRows, name: str, rows: Array) -> Array:
    value = np.asarray(problem.data[name])
    for axis, size in enumerate(shape(problem.declarations[name].type)):
        value = np.take(value, rows, axis) if size == Variable(plan.size) else value
    return value


def _described_rows(problem: Problem, plan: NewRows) -> Array:
    """The fitted rows that have all their terms, as one with a code for "missing" has not."""
    whole = np.ones(problem.data[plan.size], bool)
    for name, layout in terms.layout(problem).items():
        if layout.sites.ndim and shape(problem.declarations[name].type)[0] == Variable(plan.size):
            whole &= layout.modelled.reshape(len(whole), -1).all(axis=1)
    return np.flatnonzero(whole if whole.any() else ~whole)


def _on_rows(problem: Problem, plan: NewRows, binding: Binding) -> Problem:
    """The problem on other rows. What the simulator never reads is filled from the old ones."""
    rows = np.resize(_described_rows(problem, plan), binding.data[plan.size])
    filler = {n: _rows(problem, plan, n, rows) for n in plan.unread if n not in binding.data}
    fitted = {copy: problem.data[name] for name, copy in plan.copies.items()}
    return replace(
        problem,
        source=Source.from_code(to_stan(plan.program), f"{problem.name} (for new rows)"),
        binding=binding.with_data(**filler, **fitted),
        chosen_outcomes=tuple(outcome.name for outcome in problem.outcomes),
    )


def _grown(problem: Problem, binding: Binding) -> set[str]:
    """The sizes that unseen groups have added to."""
    return {n for n in binding.labels if binding.data.get(n) != problem.data.get(n)}


def _with_new_levels(problem: Problem, new: Problem, draws: Draws, seed: int) -> Draws:
    """Draws in which unseen groups have effects from the fitted population."""
    grown = _grown(problem, new.binding)
    effects = [d.name for d in problem.program.parameters if names(shape(d.type)) & grown]
    if not effects:
        return draws
    span = problem.declarations[effects[0]].span
    try:
        seen = observe(new.program, new.chosen_outcomes)
        prior = ForwardPrior(seen, "new_levels_", effects)
        order, coverage = prior.order(), prior.coverage()
        codes = [
            ForwardPrior(seen, "new_levels_", order[k:]).program(transformed_too=False)
            for k in range(len(order))
        ]
        independent = prior.is_exchangeable()
    except RefusedError:
        independent = False
    if not independent or not all(
        np.all(n == 1) for n in terms.evaluate_once(new, coverage).values()
    ):
        raise problem.error(
            Refusal(
                span,
                f"cannot draw '{effects[0]}' for an unseen group: it has no population",
                f"give it one statement such as `{effects[0]} ~ normal(mu, tau);`",
            )
        )
    # One at a time, so that a new room in a known school is drawn about the school's fitted effect.
    seeds = np.random.default_rng(seed).integers(1, 2**31, len(order)).tolist()
    for name, code, own in zip(order, codes, seeds, strict=True):
        made = new.evaluator(code).generate(draws, seed=own, draws=count(draws)).values[name]
        made[tuple(map(slice, draws[name].shape))] = draws[name]
        draws = draws | {name: made}
    return draws
