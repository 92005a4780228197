"""Simulation-based calibration (Talts et al. 2018), with the log-likelihood (Modrák et al. 2023).

If parameters come from the prior and data from the model, then under a correct computation the
rank of each true value among its posterior draws is uniform.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from stanflow import engines
from stanflow.arrays import Draws, take
from stanflow.comparison.evidence.integrals import require_trusted
from stanflow.derive.result import Refusal
from stanflow.errors import EngineError, NotDerivableError, StanflowError
from stanflow.executors import run_all
from stanflow.inference import registry
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import element_names, label, stored_name
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates import simulate
from stanflow.quantities.replicates.forward import Forward
from stanflow.runs import MCMC_METHODS
from stanflow.simulation.journal import Journal
from stanflow.simulation.trial import Plan, Trial, TrialResult, UserSampler, columns, run_trial
from stanflow.simulation.verdict import LOG_LIKELIHOOD, Calibration

_FEWEST_PRIOR_DRAWS = 4000
_PRIOR_THINNING = 10
_GIVE_UP_AFTER = 10
_REPLAYED_AMONG = 30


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
    if not isinstance(simulations, Integral) or simulations < 1:
        raise StanflowError(f"simulations must be a whole number from 1 up, not {simulations!r}")
    seed = registry.checked("nuts", seed=seed).get("seed", DEFAULT_SEED)
    settings = _settings(method, settings)
    simulating = _simulating_problem(problem, simulate_from)
    prior_seed, data_seed, *seeds = (
        np.random.default_rng(seed).integers(2**31, size=simulations + 2).tolist()
    )

    # A prior that only NUTS can sample gives correlated draws, so every prior is thinned.
    step = max(_PRIOR_THINNING, _FEWEST_PRIOR_DRAWS // simulations)
    prior = draw_prior(simulating, step * simulations, seed=prior_seed)
    require_trusted(prior, "calibration")
    rankable, likelihood = _rankable(problem, prior.values)
    varying = ~np.isclose(columns(rankable), columns(rankable)[0], rtol=1e-9, atol=0).all(axis=0)
    plan = Plan(problem, method, settings, varying, likelihood)

    truths = take(prior.values, slice(0, step * simulations, step))
    simulated = simulate.replicates(simulating, truths, seed=data_seed, forward=True)
    if simulate_from is None and any("likelihood" in o.feeds for o in problem.outcomes):
        refit = simulate.refit_problem(
            problem, {o.name: problem.data.get(o.name, ()) for o in problem.outcomes}
        )
        forward = Forward(problem, problem.evaluator(problem.derivation.forward))
        forward.require_fitted_by(refit, take(truths, slice(_REPLAYED_AMONG)), data_seed)
    truths = {name: truths[name] for name in rankable}
    trials = {
        k: Trial(take(truths, slice(k, k + 1)), _row(simulated.values, k), seeds[k])
        for k in np.flatnonzero(~simulated.failed).tolist()
    }
    results, resumed = _run(plan, trials, executor, resume=resume, progress=progress)
    unsimulated = TrialResult(failure="could not be simulated", error=simulated.error)

    variables = label(problem, {name: value[None, :1] for name, value in rankable.items()})
    names = [
        each for name in rankable for each in element_names(name, variables[stored_name(name)])
    ]
    names = [name for name, varies in zip(names, varying, strict=True) if varies]
    return Calibration(
        (*names, *[LOG_LIKELIHOOD] * likelihood),
        tuple(results.get(k, unsimulated) for k in range(simulations)),
        method if isinstance(method, str) else getattr(method, "__name__", "a function"),
        seed,
        None if simulate_from is None else simulating.name,
        resumed,
    )


def _settings(method: str | UserSampler, given: Mapping[str, Any]) -> dict[str, Any]:
    if callable(method):
        if given:
            raise StanflowError(f"a sampler of your own takes no settings: {', '.join(given)}")
        return {}
    settings = registry.checked(method, **given)
    return {"chains": 1} | settings if method in MCMC_METHODS else settings


def _simulating_problem(problem: Problem, other: Any) -> Problem:
    """The problem to simulate from, once it is known that `problem` can be fitted to the result."""
    simulating = problem if other is None else getattr(other, "problem", other)
    if not isinstance(simulating, Problem):
        raise StanflowError(f"simulate_from must be a Model, not a {type(other).__name__}")
    problem.require(problem.derivation.totals)
    if not problem.program.parameters or not problem.outcomes:
        lacking = "outcomes" if problem.program.parameters else "parameters"
        raise NotDerivableError(f"nothing to calibrate: the program has no {lacking}")
    for each in (problem, simulating):
        if call := each.random_data:
            reason = "cannot calibrate: every fit would draw other random transformed data."
            raise each.error(Refusal(call.span, reason, "pass these numbers in as data"))
        for outcome in each.outcomes:
            if outcome.weighted or outcome.censored:
                how = "weighted" if outcome.weighted else "censored"
                reason = f"cannot calibrate: '{outcome.name}' cannot be simulated as {how} data."
                remedy = f"calibrate a version of the program that is not {how}"
                raise each.error(Refusal(outcome.span, reason, remedy))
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


def _row(values: Draws, row: int) -> Draws:
    return {name: value[row] for name, value in values.items()}


def _run(
    plan: Plan,
    trials: Mapping[int, Trial],
    executor: Executor | None,
    *,
    resume: bool,
    progress: bool | None,
) -> tuple[dict[int, TrialResult], int]:
    """The result of each trial, and how many of them an interrupted run had left."""
    # A function's behaviour cannot be told from its name, so its results are never reused.
    journal = Journal(plan) if resume and not callable(plan.method) else None
    results = {k: done for k, trial in trials.items() if journal and (done := journal.get(trial))}
    pending = [k for k in trials if k not in results]
    if pending:
        refit = simulate.refit_problem(plan.problem, trials[pending[0]].outcomes)
        if executor is None and plan.method == "nuts":
            code = refit.first_sampled(reparameterize=plan.settings.get("reparameterize", True))
            engines.prepare(code, refit.engine)

    def record(position: int, ranked: TrialResult) -> None:
        results[pending[position]] = ranked
        if journal:
            journal.add(trials[pending[position]], ranked)
        _require_progress([results.get(k) for k in list(trials)[:_GIVE_UP_AFTER]])

    run_all(
        partial(run_trial, plan),
        [trials[k] for k in pending],
        executor=executor,
        progress=progress,
        description="Calibrating",
        on_result=record,
    )
    if journal:
        journal.remove()
    return results, len(trials) - len(pending)


def _require_progress(first: Sequence[TrialResult | None]) -> None:
    errors = [result.error if result else "" for result in first]
    if all(errors):
        raise EngineError(f"none of the first {len(first)} fits could run. The first: {errors[0]}")
