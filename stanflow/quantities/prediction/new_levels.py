"""The effects of unseen groups, drawn from the fitted population."""

from typing import Final, Literal

import numpy as np

from stanflow.arrays import Draws
from stanflow.derive.distributions import FAMILIES, Density
from stanflow.derive.emit.priors.forward_prior import ForwardPrior
from stanflow.derive.emit.simulators.random import Sampler
from stanflow.derive.result import Refusal, RefusedError
from stanflow.derive.syntax.build import OPEN
from stanflow.derive.syntax.flow import calls_rng, guards, is_check, located
from stanflow.derive.syntax.scope import Scope, is_constrained, shape
from stanflow.language import parse
from stanflow.language.tree import Expr, Slice, Span, Variable
from stanflow.language.walk import names
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prediction.template import Template

type NewLevels = bool | Literal["typical"]

TYPICAL: Final = "typical"
_PREFIX = "new_levels_"
_CENTRES = {"cauchy": "mu", "student_t": "mu", "lognormal": "exp(mu)"}


def populations(template: Template) -> dict[str, str]:
    """For each group-level effect that grows, the program that draws it from its population.

    An effect comes after those on which its population depends.
    """
    problem = template.problem
    effects = [d.name for d in problem.program.parameters if names(shape(d.type)) & template.groups]

    def write() -> dict[str, str]:
        model = problem.observations()
        try:
            order = (prior := ForwardPrior(model, _PREFIX, effects)).order()
            if prior.is_exchangeable():
                priors = (ForwardPrior(model, _PREFIX, order[k:]) for k in range(len(order)))
                codes = (each.program(transformed_too=False) for each in priors)
                return dict(zip(order, codes, strict=True))
        except RefusedError:
            pass
        raise _no_population(template, effects[0])

    return problem.cache.get("populations", write) if effects else {}


def require_populations(template: Template, new: Problem, draws: Draws) -> None:
    """Refuse unless each element of an effect has exactly one prior, in the `new` groups too.

    The mass within an effect's bounds must not vary with another new effect either, because that
    would change the other's distribution.
    """
    if effects := list(populations(template)):
        model = template.problem.observations()
        if not terms.is_covered(new, ForwardPrior(model, _PREFIX, effects).coverage()):
            raise _no_population(template, effects[0])
        evaluator = new.evaluator(populations(template)[effects[0]])
        first, second = (
            evaluator.generate(draws, seed=seed).values[f"{_PREFIX}log_weight"] for seed in (1, 2)
        )
        if not np.allclose(first, second, equal_nan=True):
            remedy = "repeat those bounds in that effect's statement, as `T[0, ]`"
            raise cannot_draw(template, effects[0], "another's bounds pull on it", remedy)
        _require_unconstrained(template, effects, draws)


def _require_unconstrained(template: Template, effects: list[str], draws: Draws) -> None:
    """Refuse if new draws of the fitted groups' effects break the program's other constraints."""
    problem = template.problem
    model = problem.observations()
    checks = [(s, *guards(path)) for s, path in located(model.flat.body) if is_check(s)]
    declared = (model.scope.declarations[name] for name in model.scope.transformed)
    checks += [(d, Variable(d.name)) for d in declared if is_constrained(d.type)]
    if any(model.dependence.parameters(*check) & set(effects) for check in checks):
        evaluator = problem.evaluator(ForwardPrior(model, _PREFIX, effects).program())
        if evaluator.generate(draws).failed.any():
            remedy = "put the bounds here, in place of a `reject` or a transformed parameter's"
            raise cannot_draw(template, effects[0], "a constraint cuts its range", remedy)


def with_new_levels(
    template: Template, new: Problem, draws: Draws, seed: int, *, typical: bool = False
) -> Draws:
    """`draws`, extended by the effects of unseen groups, which are drawn unless `typical`.

    The effects are drawn one at a time, so that a new class in a known school is drawn around that
    school's fitted effect.
    """
    codes = populations(template)
    if typical:
        codes = {name: _at_centre(template, name) for name in codes}
    seeds = np.random.default_rng(seed).integers(1, 2**31, len(codes)).tolist()
    for (name, code), stream in zip(codes.items(), seeds, strict=True):
        values = new.evaluator(code).generate(draws, seed=stream).values[name]
        values[tuple(map(slice, draws[name].shape))] = draws[name]
        draws = draws | {name: values}
    return draws


def _at_centre(template: Template, effect: str) -> str:
    """The program of an effect's population, with the centre in place of each draw."""
    problem, order = template.problem, list(populations(template))
    prior = ForwardPrior(problem.observations(), _PREFIX, order[order.index(effect) :])
    prior.draws.sampler = _Centres(prior.scope)
    try:
        code = prior.program(transformed_too=False)
    except RefusedError:
        code = ""
    if not code or calls_rng(parse(code).generated_quantities):
        remedy = "pass new_levels=True, and average over the population"
        raise cannot_draw(template, effect, "no formula gives its population's centre", remedy)
    return code


class _Centres(Sampler):
    """Writes the location of a symmetric or lognormal distribution, and the mean of any other.

    A hierarchy then has the same centre whether it is written centred or not.
    """

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope, means=True)

    def value(self, density: Density, window: Slice | None, span: Span) -> Expr:
        if density.family in _CENTRES and self.cut(density, window) == OPEN:
            return FAMILIES[density.family].fill(_CENTRES[density.family], density.args)
        return super().value(density, window, span)


def cannot_draw(template: Template, effect: str, why: str, remedy: str) -> Exception:
    """The error for an effect that cannot be drawn, shown at its declaration."""
    reason = f"cannot draw '{effect}' for an unseen group: {why}"
    return template.fitted.error(Refusal(template.fitted.declarations[effect].span, reason, remedy))


def _no_population(template: Template, effect: str) -> Exception:
    remedy = f"give it one statement such as `{effect} ~ normal(mu, tau);`"
    return cannot_draw(template, effect, "it has no population", remedy)
