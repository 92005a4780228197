"""Simulation-based calibration (Talts et al. 2018), with the log-likelihood (Modrák et al. 2023).

If parameters come from the prior and data from the model, then under a correct computation the
rank of each true value among its posterior draws is uniform.
"""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from stanflow.arrays import Draws, take
from stanflow.diagnostics.trust import require_trusted
from stanflow.errors import StanflowError
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates import simulate
from stanflow.simulation import refits
from stanflow.simulation.trial import Plan, UserSampler, column_names, columns, ranked
from stanflow.simulation.verdict import LOG_LIKELIHOOD, Calibration

_FEWEST_PRIOR_DRAWS = 4000
_PRIOR_THINNING = 10


def calibrate(
    problem: Problem,
    *,
    simulations: int = 200,
    executor: Executor | None = None,
    method: str | UserSampler = "nuts",
    simulate_from: Any = None,
    seed: int = DEFAULT_SEED,
    resume: bool = True,
    progress: bool | None = None,
    **settings: Any,
) -> Calibration:
    """Simulate, fit by `method` with its `settings`, and rank.

    `method` may be a function of (Stan code, data, seed) that returns each parameter's draws.
    `simulate_from` is a model whose prior and likelihood make the data, in place of this one's.
    """
    seed, settings = refits.checked(simulations, seed, method, settings)
    problem = refits.refittable(problem, "calibrate")
    simulating = problem if simulate_from is None else _simulating_problem(problem, simulate_from)
    prior_seed, data_seed, *seeds = (
        np.random.default_rng(seed).integers(2**31, size=simulations + 2).tolist()
    )

    # A prior that only NUTS can sample gives correlated draws, so every prior is thinned.
    step = max(_PRIOR_THINNING, _FEWEST_PRIOR_DRAWS // simulations)
    prior = draw_prior(simulating, step * simulations, seed=prior_seed)
    require_trusted(prior, "calibration")
    rankable, likelihood = _rankable(problem, prior.values)
    varying = ~np.isclose(columns(rankable), columns(rankable)[0], rtol=1e-9, atol=0).all(axis=0)
    plan = Plan(problem, method, settings, ranked, varying, likelihood)

    truths = take(prior.values, slice(0, step * simulations, step))
    simulated = simulate.replicates(simulating, truths, seed=data_seed, forward=True)
    if simulate_from is None:
        refits.require_same_series(problem, truths, data_seed)
    results, resumed = refits.run_trials(
        plan,
        {name: truths[name] for name in rankable},
        simulated,
        seeds,
        executor=executor,
        resume=resume,
        progress=progress,
        description="Calibrating",
    )

    names = column_names(problem, rankable)
    names = [name for name, varies in zip(names, varying, strict=True) if varies]
    return Calibration(
        (*names, *[LOG_LIKELIHOOD] * likelihood),
        results,
        method if isinstance(method, str) else getattr(method, "__name__", "a function"),
        seed,
        None if simulate_from is None else simulating.name,
        resumed,
    )


def _simulating_problem(problem: Problem, other: Any) -> Problem:
    """The problem to simulate from, once it is known that `problem` can be fitted to the result."""
    simulating = getattr(other, "problem", other)
    if not isinstance(simulating, Problem):
        raise StanflowError(f"simulate_from must be a Model, not a {type(other).__name__}")
    simulating = refits.refittable(simulating, "calibrate")
    needed, given = _outcome_shapes(problem), _outcome_shapes(simulating)
    if needed != given:
        raise StanflowError(
            f"simulate_from must have this model's outcomes and shapes, {needed}, but has {given}"
        )
    return simulating


def _outcome_shapes(problem: Problem) -> dict[str, tuple[int, ...]]:
    return {o.name: terms.observed(problem, o.name).shape for o in problem.outcomes}


def _rankable(problem: Problem, truths: Draws) -> tuple[Draws, bool]:
    """The true values to rank, and whether they are all the parameters, as a likelihood needs."""
    evaluator = problem.evaluator()

    def shared(shapes: Mapping[str, tuple[int, ...]]) -> Draws:
        return {n: truths[n] for n in shapes if n in truths and truths[n].shape[1:] == shapes[n]}

    rankable = shared(evaluator.parameters)
    complete = len(rankable) == len(evaluator.parameters)
    rankable = rankable if complete else rankable | shared(evaluator.transformed)
    if not rankable:
        raise StanflowError(
            "nothing to rank: the simulating model has none of this model's parameters "
            f"({', '.join(evaluator.parameters)}) under the same name and shape"
        )
    return rankable, complete
