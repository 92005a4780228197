"""The effects of unseen groups, drawn from the fitted population."""

import numpy as np

from stanflow.arrays import Draws, count
from stanflow.derive.emit.priors.forward_prior import ForwardPrior
from stanflow.derive.result import Refusal, RefusedError
from stanflow.derive.syntax.flow import guards, is_check, located
from stanflow.derive.syntax.scope import is_constrained, shape
from stanflow.language.tree import Variable
from stanflow.language.walk import names
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prediction.template import Carried

_PREFIX = "new_levels_"


def populations(carried: Carried) -> dict[str, str]:
    """The program that draws each effect that grows, after those that its population reads."""
    problem = carried.problem
    effects = [d.name for d in problem.program.parameters if names(shape(d.type)) & carried.groups]

    def write() -> dict[str, str]:
        seen = problem.observations()
        try:
            order = (prior := ForwardPrior(seen, _PREFIX, effects)).order()
            if prior.is_exchangeable():
                priors = (ForwardPrior(seen, _PREFIX, order[k:]) for k in range(len(order)))
                codes = (own.program(transformed_too=False) for own in priors)
                return dict(zip(order, codes, strict=True))
        except RefusedError:
            pass
        raise _no_population(carried, effects[0])

    return problem.cache.get("populations", write) if effects else {}


def require_populations(carried: Carried, new: Problem, draws: Draws) -> None:
    """Each element of an effect must have one statement, in the `new` problem's groups too.

    The mass that its bounds leave must not vary with another new effect, which they would pull on.
    """
    if effects := list(populations(carried)):
        seen = carried.problem.observations()
        counts = terms.evaluate_once(new, ForwardPrior(seen, _PREFIX, effects).coverage())
        if not all(np.all(own == 1) for own in counts.values()):
            raise _no_population(carried, effects[0])
        evaluator = new.evaluator(populations(carried)[effects[0]])
        first, second = (
            evaluator.generate(draws, seed=seed, draws=count(draws)).values[f"{_PREFIX}log_weight"]
            for seed in (1, 2)
        )
        if not np.allclose(first, second, equal_nan=True):
            reason = f"cannot draw '{effects[0]}' for an unseen group: another's bounds pull on it"
            remedy = "repeat those bounds in that effect's statement, as `T[0, ]`"
            raise carried.fitted.error(
                Refusal(carried.fitted.declarations[effects[0]].span, reason, remedy)
            )
        _require_unconstrained(carried, effects, draws)


def _require_unconstrained(carried: Carried, effects: list[str], draws: Draws) -> None:
    """Effects drawn afresh for the fitted groups must pass the program's other constraints."""
    problem = carried.problem
    seen = problem.observations()
    checks = [(s, *guards(path)) for s, path in located(seen.flat.body) if is_check(s)]
    declared = (seen.scope.declarations[name] for name in seen.scope.transformed)
    checks += [(d, Variable(d.name)) for d in declared if is_constrained(d.type)]
    if any(seen.known.parameters(*own) & set(effects) for own in checks):
        evaluator = problem.evaluator(ForwardPrior(seen, _PREFIX, effects).program())
        if evaluator.generate(draws, draws=count(draws)).failed.any():
            reason = f"cannot draw '{effects[0]}' for an unseen group: a constraint cuts its range"
            remedy = "put the bounds here, in place of a `reject` or a transformed parameter's"
            span = carried.fitted.declarations[effects[0]].span
            raise carried.fitted.error(Refusal(span, reason, remedy))


def with_new_levels(carried: Carried, new: Problem, draws: Draws, seed: int) -> Draws:
    """One effect at a time, so that a new room in a known school is drawn about the school's."""
    codes = populations(carried)
    seeds = np.random.default_rng(seed).integers(1, 2**31, len(codes)).tolist()
    for (name, code), own in zip(codes.items(), seeds, strict=True):
        made = new.evaluator(code).generate(draws, seed=own, draws=count(draws)).values[name]
        made[tuple(map(slice, draws[name].shape))] = draws[name]
        draws = draws | {name: made}
    return draws


def _no_population(carried: Carried, effect: str) -> Exception:
    return carried.fitted.error(
        Refusal(
            carried.fitted.declarations[effect].span,
            f"cannot draw '{effect}' for an unseen group: it has no population",
            f"give it one statement such as `{effect} ~ normal(mu, tau);`",
        )
    )
