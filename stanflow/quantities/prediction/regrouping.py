"""Fitted groups with other values of their group-level predictors.

Each group keeps its own deviation from its population. In a non-centred program that is a
parameter, and nothing needs to move. In a centred one, such as `a ~ normal(g * u, tau)`, the effect
`a` moves as a draw from its population would under the same random numbers.
"""

from collections.abc import Collection

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.scope import shape
from stanflow.errors import NotDerivableError
from stanflow.language.walk import names
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prediction.certificate import few_draws
from stanflow.quantities.prediction.new_levels import populations
from stanflow.quantities.prediction.template import Data, Template, template_for

_SEEDS = (1, 2, 3)  # two draws fix a straight line, and the third tests it


def sizes(template: Template, variables: Collection[str]) -> set[str]:
    """The sizes of these group-level variables, and of the groups that are nested in theirs."""
    problem = template.problem

    def size_of(name: str) -> set[str]:
        return names(shape(problem.declarations[name].type)[:1])

    found = {size for name in variables for size in size_of(name)}
    for _ in problem.binding.indexes:
        inner = (size_of(index) for index, size in problem.binding.indexes.items() if size in found)
        found |= set().union(*inner) - {template.size}
    return found


def moved_effects(template: Template, values: Data, draws: Draws) -> Draws:
    """`draws`, with the groups' effects where these `values` of their predictors put them."""
    old, new = template.problem, template.problem.with_data(**values)
    few = few_draws(draws)
    before = terms.totals(old, few).prior
    if _agree(before, terms.totals(new, few).prior):
        return draws
    try:
        codes = populations(template)
    except NotDerivableError:
        why = "the effects that it predicts are not independent draws from a population"
        raise _refuse(template, values, why) from None
    moved = dict(draws)
    for name, code in codes.items():
        (a, b, c), (x, y, z) = _drawn(old, code, name, draws), _drawn(new, code, name, moved)
        slope = (y - x) / (b - a)
        if not _agree(x + slope * (c - a), z):
            raise _refuse(template, values, f"it changes the shape of the distribution of '{name}'")
        moved[name] = x + slope * (draws[name] - a)
    others = [not set(prior.parameters) & set(codes) for prior in old.derivation.priors]
    if not _agree(before[:, others], terms.totals(new, few_draws(moved)).prior[:, others]):
        raise _refuse(template, values, "it enters a prior that is not that of a group's effect")
    return moved


def certify(fitted: Problem, variables: Collection[str], draws: Draws) -> None:
    """Check that a group's rows follow its own values of these variables, and no other group's.

    Reordering the values leaves their summaries alone, so the program as it was fitted shows what
    the rows must then get. And however the groups are halved by a bit of their numbers, no row may
    follow both halves.
    """
    template = template_for(fitted, sizes(template_for(fitted), variables), regrouped=True)
    problem, draws = template.problem, few_draws(draws)
    reordered = {name: np.roll(fitted.data[name], 1, axis=0) for name in variables}
    if not have_the_same_terms(fitted, problem, reordered, draws):
        raise _refuse(
            template, variables, "what the program computes from it stays as it was fitted"
        )
    for name in variables:
        _require_own_rows(template, name, draws)


def _require_own_rows(template: Template, name: str, draws: Draws) -> None:
    problem, fitted = template.problem, template.fitted.data[name]
    before = terms.pointwise(problem, draws)

    def follow(groups: Array) -> Array:
        """Which terms change when these groups get the furthest of the other groups' values."""
        values = {name: _changed(fitted, groups)}
        after = terms.pointwise(problem.with_data(**values), moved_effects(template, values, draws))
        same = (np.isclose(before[y], after[y], rtol=1e-9).all(axis=0) for y in before)
        return ~np.concatenate([each.ravel() for each in same])

    for bit in range((len(fitted) - 1).bit_length()):
        half = (np.arange(len(fitted)) >> bit) % 2 == 1
        if np.any(follow(half) & follow(~half)):
            raise _refuse(template, [name], "one group's value enters the other groups' rows")


def _changed(values: Array, groups: Array) -> Array:
    lowest, highest = values.min(axis=0), values.max(axis=0)
    other = np.where(values - lowest > highest - values, lowest, highest)
    return np.where(groups.reshape(-1, *[1] * (values.ndim - 1)), other, values)


def have_the_same_terms(first: Problem, second: Problem, values: Data, draws: Draws) -> bool:
    """Whether two programs agree on the prior and on each observation, given these data."""
    both = [problem.with_data(**values) for problem in (first, second)]
    wanted, actual = (terms.pointwise(problem, draws) for problem in both)
    priors = [terms.totals(problem, draws).prior.sum(axis=1) for problem in both]
    return _agree(*priors) and all(_agree(wanted[name], actual[name]) for name in wanted)


def _drawn(problem: Problem, code: str, name: str, draws: Draws) -> list[Array]:
    evaluator = problem.evaluator(code)
    return [evaluator.generate(draws, seed=s).values[name] for s in _SEEDS]


def _agree(first: Array, second: Array) -> bool:
    return np.allclose(
        first, second, rtol=1e-7, atol=1e-6 * float(np.std(first) if first.size else 0)
    )


def _refuse(template: Template, variables: Collection[str], why: str) -> Exception:
    name = next(iter(variables))
    reason = f"cannot give the fitted groups other values of '{name}': {why}"
    remedy = "predict for unseen groups that have those values, with new_levels=True"
    return template.fitted.error(Refusal(template.fitted.declarations[name].span, reason, remedy))
