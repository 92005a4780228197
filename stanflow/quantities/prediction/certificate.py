"""A row's answer does not depend on the other rows, and fitted rows and groups keep theirs.

A row's law is read through its log-likelihood at a few draws, and a group's through its log prior.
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
from stanflow.quantities.certificates.trial import is_stans_own
from stanflow.quantities.prediction.template import Carried

DRAWS = 3
ROWS = 200


def few(draws: Draws) -> Draws:
    return take(draws, np.linspace(0, count(draws) - 1, DRAWS).astype(int))


def certify_fitted(carried: Carried, draws: Draws) -> None:
    """Fitted rows keep their terms out of place, and in unseen copies of their groups."""
    draws, data = few(draws), carried.problem.data
    rows = _some_rows(data[carried.size], min(ROWS, data[carried.size] // 2))
    whole = terms.pointwise(carried.fitted, draws)
    given, copied = carried.take(data, rows), carried.copied_draws(draws)
    if carried.exchangeable:
        given = carried.join(given, carried.copied_data())
        rows = np.concatenate([rows, np.arange(data[carried.size])])
    problem = carried.problem.with_data(**given)
    _require_same(carried, _of_rows(carried, whole, rows), _terms(problem, copied))
    _require_populations(carried, draws, problem, copied, copies=carried.exchangeable)


def certify_asked(carried: Carried, asked: Problem, draws: Draws, extended: Draws) -> None:
    """The rows asked for keep their terms in reverse order and after fitted rows, as those do.

    `extended` are the `draws` with the effects of any unseen groups.
    """
    draws, extended, data = few(draws), few(extended), carried.problem.data
    rows, own = _some_rows(data[carried.size], ROWS), np.arange(asked.data[carried.size])
    alone = _terms(asked, extended)
    both = carried.join(carried.take(data, rows), carried.take(asked.data, own[::-1]))
    beside = _terms(asked.with_data(**both), extended)
    whole = terms.pointwise(carried.fitted, draws)
    first = np.arange(len(rows))
    _require_same(carried, _of_rows(carried, whole, rows), _of_rows(carried, beside, first))
    _require_same(carried, alone, _of_rows(carried, beside, len(rows) + own[::-1]))
    _require_populations(carried, draws, asked, extended)
    _require_normalised(carried, asked, extended)


def _require_normalised(carried: Carried, asked: Problem, draws: Draws) -> None:
    """A range or a constant that suited the fitted rows may have done so by coincidence."""
    if all(outcome.regular and is_stans_own(outcome) for outcome in asked.outcomes):
        return
    seen = carried.problem.observations().uncensored()
    probe = EngineProbe(
        asked.program, asked.data, asked.data_seed, asked.engine == "cmdstan", draws
    )
    for outcome in carried.fitted.outcomes:
        if not Measurer(seen, outcome.name, probe).still_holds():
            why = "at the new rows its probabilities do not add up to 1"
            reason = f"cannot predict '{outcome.name}': {why}"
            remedy = "write its limits with `T[lower, upper]`"
            raise carried.fitted.error(Refusal(outcome.span, reason, remedy))


def certify_unread(
    answer: Callable[[Problem], Draws], asked: Problem, others: Mapping[str, Any]
) -> None:
    """What was filled in for the new rows does not matter: the `others` get the same `answer`."""
    first = answer(asked) if others else {}
    for name, values in others.items():
        second = answer(asked.with_data(**{name: values}))
        if not all(_agree(first[key], second[key]) for key in first):
            raise DataError(f"the new data must give {name!r}: the predictions depend on it.")


def _some_rows(rows: int, most: int) -> Array:
    """The last row, others at random, and the first."""
    inner = np.random.default_rng(0).permutation(np.arange(1, rows - 1))
    return np.array([rows - 1, *inner[:most][: max(most - 2, 0)], 0])


def _terms(problem: Problem, draws: Draws) -> Draws:
    """There are none if Stan rejects the rows."""
    try:
        return terms.pointwise(problem, draws)
    except StanflowError:
        return {}


def _of_rows(carried: Carried, values: Draws, rows: Array) -> Draws:
    taken = dict(values)
    for name, value in values.items():
        for axis in carried.axes(name, carried.size):
            if axis + 1 < value.ndim:
                taken[name] = np.take(taken[name], rows, axis + 1)
    return taken


def _agree(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-7, equal_nan=True)


def _require_same(carried: Carried, wanted: Draws, found: Draws) -> None:
    for outcome in carried.fitted.outcomes:
        name = outcome.name
        if name not in found.keys() & wanted.keys() or not _agree(wanted[name], found[name]):
            raise carried.fitted.error(_joined(outcome, bool(carried.groups)))
        if found[name].size and np.isnan(found[name]).all():
            raise carried.fitted.error(_joined(outcome, bool(carried.groups)))


def _joined(outcome: Outcome, groups: bool) -> Refusal:
    if "likelihood" in outcome.feeds and not groups:
        return Refusal(
            outcome.span,
            f"cannot predict '{outcome.name}' row by row: its values enter other rows' terms",
            "pass the earlier values in as a column of their own",
        )
    return Refusal(
        outcome.span,
        f"cannot predict '{outcome.name}': a row's distribution depends on its position or on the "
        f"other rows{' or groups' * groups}",
        "compute what joins them (a running sum, a lag) outside the program, and pass it in as "
        "columns",
    )


def _require_populations(
    carried: Carried, draws: Draws, new: Problem, extended: Draws, copies: Collection[str] = ()
) -> None:
    """A move of the known groups' effects changes their log prior as it did in the fit.

    Along the sizes in `copies`, every group is there twice.
    """
    fitted = carried.fitted
    for declaration in carried.problem.program.parameters:
        name = declaration.name
        if not names(shape(declaration.type)) & carried.groups:
            continue
        moved = {name: np.roll(draws[name], 1, axis=0)}
        wanted = _prior_change(fitted, draws, moved)
        inside = carried.copied_draws(moved)[name] if copies else moved[name]
        whole = extended[name].copy()
        whole[tuple(map(slice, inside.shape))] = inside
        times = inside.size // max(moved[name].size, 1)
        if not _agree(times * wanted, _prior_change(new, extended, {name: whole})):
            raise fitted.error(
                Refusal(
                    declaration.span,
                    f"cannot draw '{name}' for an unseen group: a group's prior depends on its "
                    "position or on the other groups",
                    "compute its predictors outside the program, and pass them in as columns",
                )
            )


def _prior_change(problem: Problem, draws: Draws, moved: Draws) -> Array:
    """That of the statements which describe the parameter that is `moved`."""
    both = {name: np.concatenate([value, moved.get(name, value)]) for name, value in draws.items()}
    own = [bool(moved.keys() & prior.parameters) for prior in problem.derivation.priors]
    before, after = np.split(terms.totals(problem, both).prior[:, own].sum(axis=1), 2)
    return np.asarray(after - before)
