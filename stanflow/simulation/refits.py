"""Fitting many simulated data sets: what calibration and power analysis share."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from stanflow import engines
from stanflow.arrays import Draws, take
from stanflow.derive.result import Refusal
from stanflow.engines import Generated
from stanflow.errors import DataError, EngineError, NotDerivableError, StanflowError
from stanflow.executors import run_all
from stanflow.inference import registry
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.replicates import simulate
from stanflow.quantities.replicates.forward import Forward
from stanflow.runs import MCMC_METHODS
from stanflow.simulation.journal import Journal
from stanflow.simulation.scenario import simulable
from stanflow.simulation.trial import Plan, Trial, TrialResult, UserSampler

_GIVE_UP_AFTER = 10
_REPLAYED_AMONG = 30


def checked(
    simulations: int, seed: int, method: str | UserSampler, given: Mapping[str, Any]
) -> tuple[int, dict[str, Any]]:
    """The seed and the method's settings, once all arguments are known to be valid."""
    if not isinstance(simulations, Integral) or simulations < 1:
        raise StanflowError(f"simulations must be a whole number from 1 up, not {simulations!r}")
    seed = registry.checked("nuts", seed=seed).get("seed", DEFAULT_SEED)
    if callable(method):
        if given:
            raise StanflowError(f"a sampler of your own takes no settings: {', '.join(given)}")
        return seed, {}
    settings = registry.checked(method, **given)
    return seed, {"chains": 1} | settings if method in MCMC_METHODS else settings


def refittable(problem: Problem, action: str) -> Problem:
    """The problem to simulate from, if every fit would be of the model that was simulated."""
    if not problem.program.parameters:
        raise NotDerivableError(f"nothing to {action}: the program has no parameters")
    if call := problem.random_data:
        reason = f"cannot {action}: every fit would draw other random transformed data."
        raise problem.error(Refusal(call.span, reason, "pass these numbers in as data"))
    return simulable(problem, action)


def require_same_series(problem: Problem, truths: Draws, seed: int) -> None:
    """Refuse a series that a refit, which holds summaries fixed, would take for another model."""
    if any("likelihood" in outcome.feeds for outcome in problem.outcomes):
        refit = simulate.refit_problem(
            problem, {o.name: problem.data.get(o.name, ()) for o in problem.outcomes}
        )
        forward = Forward(problem, problem.evaluator(problem.derivation.forward))
        forward.require_fitted_by(refit, take(truths, slice(_REPLAYED_AMONG)), seed)


def run_trials(
    plan: Plan,
    truths: Draws,
    simulated: Generated,
    seeds: Sequence[int],
    *,
    executor: Executor | None,
    resume: bool,
    progress: bool | None,
    description: str,
    on_result: Callable[[int, TrialResult], None] = lambda *_: None,
) -> tuple[tuple[TrialResult, ...], int]:
    """The result for each data set, and how many of them an interrupted run had left."""
    trials = {
        k: Trial(take(truths, slice(k, k + 1)), _row(simulated.values, k), seeds[k])
        for k in np.flatnonzero(~simulated.failed).tolist()
    }
    # A function's behaviour cannot be told from its name, so its results are never reused.
    journal = Journal(plan) if resume and not callable(plan.method) else None
    results = {k: done for k, trial in trials.items() if journal and (done := journal.get(trial))}
    for k, result in results.items():
        on_result(k, result)
    pending = [k for k in trials if k not in results]
    if pending:
        refit = simulate.refit_problem(plan.problem, trials[pending[0]].outcomes)
        if executor is None and plan.method == "nuts":
            code = refit.first_sampled(reparameterize=plan.settings.get("reparameterize", True))
            engines.prepare(code, refit.engine)

    def record(position: int, result: TrialResult) -> None:
        results[pending[position]] = result
        if journal:
            journal.add(trials[pending[position]], result)
        on_result(pending[position], result)
        _require_progress([results.get(k) for k in list(trials)[:_GIVE_UP_AFTER]])

    run_all(
        partial(_run_trial, plan),
        [trials[k] for k in pending],
        executor=executor,
        progress=progress,
        description=description,
        on_result=record,
    )
    if journal:
        journal.remove()
    unsimulated = TrialResult(failure="could not be simulated", error=simulated.error)
    every = tuple(results.get(k, unsimulated) for k in range(len(simulated.failed)))
    return every, len(trials) - len(pending)


def _run_trial(plan: Plan, trial: Trial) -> TrialResult:
    try:
        return plan.run(plan, trial)
    except (EngineError, DataError) as error:
        return TrialResult(failure="could not run", error=str(error))


def _row(values: Draws, row: int) -> Draws:
    return {name: value[row] for name, value in values.items()}


def _require_progress(first: Sequence[TrialResult | None]) -> None:
    errors = [result.error if result else "" for result in first]
    if all(errors):
        raise EngineError(f"none of the first {len(first)} fits could run. The first: {errors[0]}")
