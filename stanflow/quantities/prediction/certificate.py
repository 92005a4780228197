"""Certifies predictions: p(y[i] | x[i], theta) must not depend on the other rows or on i.

The fitted rows and groups must also keep the distributions that they had in the fit. A row's
distribution is compared through its log-likelihood at a few draws, and a group's through its log
prior.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.measure.masses import Measurer
from stanflow.derive.result import Outcome, Refusal
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError, StanflowError
from stanflow.language.walk import names
from stanflow.probe import EngineProbe
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.certificates.trial import is_built_in
from stanflow.quantities.prediction.new_levels import cannot_draw
from stanflow.quantities.prediction.template import Template
from stanflow.quantities.refusals import cannot

DRAWS = 3
ROWS = 200
_REPEATED = 5


def few_draws(draws: Draws) -> Draws:
    """The few evenly spaced draws at which the identities are tested."""
    return take(draws, np.linspace(0, count(draws) - 1, DRAWS).astype(int))


def certify_fitted(template: Template, draws: Draws) -> None:
    """Fitted rows must keep their terms when shuffled, and when put in copies of their groups."""
    draws, data = few_draws(draws), template.problem.data
    rows = _some_rows(data[template.size], min(ROWS, data[template.size] // 2))
    whole = terms.pointwise(template.fitted, draws)
    given, copied = template.take(data, rows), template.copied_draws(draws)
    if template.exchangeable:
        given = template.join(given, template.copied_data())
        rows = np.concatenate([rows, np.arange(data[template.size])])
    problem = template.problem.with_data(**given)
    _require_same(template, _of_rows(template, whole, rows), _terms(problem, copied))
    _require_populations(template, draws, problem, copied, copies=template.exchangeable)


def certify_asked(template: Template, asked: Problem, draws: Draws, extended: Draws) -> None:
    """The new rows must keep their terms when reversed and appended to fitted rows.

    Those fitted rows must keep their terms too. `extended` are the `draws` with the effects of any
    unseen groups.
    """
    draws, extended, data = few_draws(draws), few_draws(extended), template.problem.data
    rows, order = _some_rows(data[template.size], ROWS), np.arange(asked.data[template.size])
    alone = _terms(asked, extended)
    both = template.join(template.take(data, rows), template.take(asked.data, order[::-1]))
    beside = _terms(asked.with_data(**both), extended)
    whole = terms.pointwise(template.fitted, draws)
    first = np.arange(len(rows))
    _require_same(template, _of_rows(template, whole, rows), _of_rows(template, beside, first))
    _require_same(template, alone, _of_rows(template, beside, len(rows) + order[::-1]))
    _require_populations(template, draws, asked, extended)
    require_normalised(template, asked, extended)


def require_normalised(template: Template, asked: Problem, draws: Draws) -> None:
    """A hand-written density must integrate to 1 at the new rows, as it did at the fitted ones.

    Its range or its constant may have suited the fitted rows only by coincidence.
    """
    if all(outcome.regular and is_built_in(outcome) for outcome in asked.outcomes):
        return
    model = template.problem.observations().uncensored()
    probe = EngineProbe(
        asked.program, asked.data, asked.data_seed, asked.engine == "cmdstan", draws
    )
    for outcome in template.fitted.outcomes:
        if not Measurer(model, outcome.name, probe).still_holds():
            why = "at the new rows its probabilities do not add up to 1"
            remedy = "write its limits with `T[lower, upper]`"
            raise cannot(template.fitted, "predict", outcome, why, remedy)


def certify_unread(
    answer: Callable[[Problem], Draws], asked: Problem, others: Mapping[str, Any]
) -> None:
    """The `answer` must stay the same when the filled-in values are replaced by `others`."""
    first = answer(asked) if others else {}
    for name, values in others.items():
        second = answer(asked.with_data(**{name: values}))
        if not all(_agree(first[key], second[key]) for key in first):
            raise DataError(f"the new data must give {name!r}: the predictions depend on it.")


def _some_rows(rows: int, most: int) -> Array:
    """The last row, others at random, the first, and a few again, since new rows may repeat."""
    inner = np.random.default_rng(0).permutation(np.arange(1, rows - 1))
    some = [rows - 1, *inner[:most][: max(most - 2, 0)], 0]
    return np.array(some + some[:_REPEATED])


def _terms(problem: Problem, draws: Draws) -> Draws:
    """The pointwise log-likelihood, which is empty if Stan rejects the rows."""
    try:
        return terms.pointwise(problem, draws)
    except StanflowError:
        return {}


def _of_rows(template: Template, values: Draws, rows: Array) -> Draws:
    taken = dict(values)
    for name, value in values.items():
        for axis in template.axes(name, template.size):
            if axis + 1 < value.ndim:
                taken[name] = np.take(taken[name], rows, axis + 1)
    return taken


def _agree(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-7, equal_nan=True)


def _require_same(template: Template, wanted: Draws, actual: Draws) -> None:
    for outcome in template.fitted.outcomes:
        name = outcome.name
        same = name in actual.keys() & wanted.keys() and _agree(wanted[name], actual[name])
        if not same or (actual[name].size and np.isnan(actual[name]).all()):
            raise _dependent_rows(template, outcome)


def _dependent_rows(template: Template, outcome: Outcome) -> Exception:
    if "likelihood" in outcome.feeds and not template.groups:
        reason = f"cannot predict '{outcome.name}' row by row: its values enter other rows' terms"
        remedy = "use `forecast`, or pass the earlier values in as a column of their own"
        return template.fitted.error(Refusal(outcome.span, reason, remedy))
    others = "rows or groups" if template.groups else "rows"
    why = f"a row's distribution depends on its position or on the other {others}"
    remedy = (
        "compute what joins them (a running sum, a lag) outside the program, and pass it in as "
        "columns"
    )
    return cannot(template.fitted, "predict", outcome, why, remedy)


def _require_populations(
    template: Template, draws: Draws, new: Problem, extended: Draws, copies: Collection[str] = ()
) -> None:
    """Changing the known groups' effects must change the log prior as it does in the fit.

    Along the sizes in `copies`, every group is there twice.
    """
    for declaration in template.problem.program.parameters:
        name = declaration.name
        if not names(shape(declaration.type)) & template.groups:
            continue
        moved = {name: np.roll(draws[name], 1, axis=0)}
        wanted = _prior_change(template.fitted, draws, moved)
        inside = template.copied_draws(moved)[name] if copies else moved[name]
        whole = extended[name].copy()
        whole[tuple(map(slice, inside.shape))] = inside
        times = inside.size // max(moved[name].size, 1)
        if not _agree(times * wanted, _prior_change(new, extended, {name: whole})):
            why = "a group's prior depends on its position or on the other groups"
            remedy = "compute its predictors outside the program, and pass them in as columns"
            raise cannot_draw(template, name, why, remedy)


def _prior_change(problem: Problem, draws: Draws, moved: Draws) -> Array:
    """The change in the log prior of a parameter when it takes the `moved` values."""
    both = {name: np.concatenate([value, moved.get(name, value)]) for name, value in draws.items()}
    selected = [bool(moved.keys() & prior.parameters) for prior in problem.derivation.priors]
    before, after = np.split(terms.totals(problem, both).prior[:, selected].sum(axis=1), 2)
    return np.asarray(after - before)
