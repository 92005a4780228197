"""The effects of unseen groups, drawn from the fitted population."""

import numpy as np

from stanflow.derive.derivation import observe
from stanflow.derive.emit.priors import ForwardPrior
from stanflow.derive.result import Refusal, RefusedError
from stanflow.derive.scope import shape
from stanflow.inference import terms
from stanflow.inference.carried import Carried
from stanflow.inference.draws import Draws, count
from stanflow.language.walk import names
from stanflow.problem import Problem


def with_new_levels(carried: Carried, new: Problem, draws: Draws, seed: int) -> Draws:
    """Draws in which unseen groups have effects from the fitted population."""
    problem = carried.fitted
    effects = [d.name for d in new.program.parameters if names(shape(d.type)) & carried.groups]
    if not effects:
        return draws
    span = problem.declarations[effects[0]].span
    try:
        seen = observe(carried.problem.program, new.chosen_outcomes)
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
