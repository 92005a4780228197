"""Power by simulation: how often a decision holds when data from chosen values are fitted."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array, Draws, take
from stanflow.diagnostics.convergence import FEWEST_DRAWS, convergence
from stanflow.diagnostics.hamiltonian import judge_sampler
from stanflow.diagnostics.methods import judge
from stanflow.diagnostics.summary import variables_of
from stanflow.diagnostics.trust import require_trusted
from stanflow.errors import EngineError, StanflowError
from stanflow.findings import ESS_PER_CHAIN, RHAT_FAIL, Finding, Verdict
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.draws import label, parameters_of
from stanflow.quantities.replicates.simulate import refit_problem
from stanflow.runs import is_chain
from stanflow.samplers.settings import check_value
from stanflow.simulation import refits
from stanflow.simulation.scenario import draw_scenario
from stanflow.simulation.trial import Plan, Trial, TrialResult, column_names, columns, fit_longer

_UNMIXED = "R-hat or ESS"
_NO_PASS = (Verdict.FAIL, Verdict.NOT_CHECKED)


@dataclass(frozen=True)
class Power:
    """Each simulation's result, and the decision on each that gave draws, by its number from 0.

    `table` has a row for each element of a parameter. `findings` concern the draws of the truth.
    """

    results: tuple[TrialResult, ...]
    decisions: dict[int, bool]
    table: pd.DataFrame
    ci_prob: float
    method: str
    resumed: int
    findings: tuple[Finding, ...]


def power(
    problem: Problem,
    values: Mapping[str, Any],
    decide: Callable[[xr.Dataset], Any],
    *,
    simulations: int = 200,
    executor: Executor | None = None,
    method: str = "nuts",
    ci_prob: float = 0.95,
    seed: int = DEFAULT_SEED,
    resume: bool = True,
    progress: bool | None = None,
    **settings: Any,
) -> Power:
    """Simulate at `values`, fit by `method` with its `settings`, and decide.

    `decide` runs in this process, so it need not travel, and the journal does not depend on it.
    """
    if not callable(decide):
        raise StanflowError("decide must be a function of the posterior that gives True or False.")
    check_value("ci_prob", ci_prob)
    seed, settings = refits.checked(simulations, seed, str(method), settings)
    problem = refits.refittable(problem, "estimate power")
    own_seed, *seeds = np.random.default_rng(seed).integers(2**31, size=simulations + 1).tolist()
    prior, simulated = draw_scenario(problem, values, simulations, own_seed)
    require_trusted(prior, "power")
    refits.require_same_series(problem, prior.values, own_seed)
    truths = {name: prior.values[name] for name in problem.evaluator().parameters}
    decisions, estimates = dict[int, bool](), dict[int, Array]()

    def assess(k: int, result: TrialResult) -> None:
        if result.draws:
            posterior = label(problem, result.draws)
            draws = parameters_of(problem, posterior)
            draws_by_element = columns({name: draws[name] for name in truths})
            ends = np.quantile(draws_by_element, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
            estimates[k] = np.vstack([draws_by_element.mean(axis=0), ends])
            decisions[k] = _decision(decide(posterior))
            result.draws.clear()  # or the draws of all fits would be in memory at once

    results, resumed = refits.run_trials(
        Plan(problem, method, settings, _diagnosed),
        truths,
        simulated,
        seeds,
        executor=executor,
        resume=resume,
        progress=progress,
        description="Estimating power",
        on_result=assess,
    )
    if not (fitted := sorted(decisions)):
        why = results[0].error or results[0].failure
        raise EngineError(f"none of the {simulations:,} simulations gave a fit. The first: {why}")
    table = _recovery(problem, take(truths, np.array(fitted)), [estimates[k] for k in fitted])
    warned = tuple(finding for finding in prior.findings if finding.verdict == Verdict.WARNING)
    return Power(results, decisions, table, ci_prob, method, resumed, warned)


def _decision(answer: Any) -> bool:
    value = np.asarray(None if isinstance(answer, xr.Dataset) else answer)
    if value.size != 1 or value.dtype != bool:
        found = f"{value.size:,} values" if value.size != 1 else f"a {type(answer).__name__}"
        raise StanflowError(
            f"decide must give one True or False, not {found}. For example: "
            "lambda posterior: (posterior['b'] > 0).mean() > 0.975"
        )
    return bool(value.item())


def _recovery(problem: Problem, truths: Draws, estimates: list[Array]) -> pd.DataFrame:
    """How the posterior means and intervals, `(3, elements)` for each fit, lie about the truth."""
    true, (mean, lower, upper) = columns(truths), np.stack(estimates, axis=1)
    errors = pd.DataFrame(mean - true)
    table = {
        "truth": np.where(np.ptp(true, axis=0) == 0, true[0], np.nan),
        "bias": errors.mean().to_numpy(),
        "bias_mcse": errors.sem().to_numpy(),
        "rmse": np.sqrt((errors**2).mean().to_numpy()),
        "coverage": ((lower <= true) & (true <= upper)).mean(axis=0),
        "width": (upper - lower).mean(axis=0),
    }
    return pd.DataFrame(table, pd.Index(column_names(problem, truths), name="parameter"))


def _diagnosed(plan: Plan, trial: Trial) -> TrialResult:
    """Fit one data set. Draws that do not pass a check are kept, and `failure` names it."""
    problem = refit_problem(plan.problem, trial.outcomes)
    for tree in fit_longer(problem, plan, np.random.default_rng(trial.seed)):
        draws = columns(parameters_of(problem, tree["posterior"]))
        if not np.isfinite(draws).all():
            return TrialResult(failure="gave draws that are not numbers")
        by_chain = draws.T.reshape(draws.shape[1], tree["posterior"].sizes["chain"], -1)
        if mixed := not is_chain(tree) or _has_mixed(by_chain):
            break
    failed = [f.check for f in judge_sampler(problem, tree, []) if f.verdict == Verdict.FAIL]
    failed += [f.check for f in judge(problem, tree) if f.verdict in _NO_PASS]
    failed += [] if mixed else [_UNMIXED]
    values = {name: variable.values for name, variable in variables_of(tree).items()}
    return TrialResult(failure=failed[0] if failed else "", draws=values)


def _has_mixed(draws: Array) -> bool:
    """Whether `(element, chain, draw)` values agree, and are enough for means and intervals."""
    moving = draws[np.ptp(draws, axis=(1, 2)) > 0]
    if not len(moving) or draws.shape[2] < FEWEST_DRAWS:
        return False
    found = convergence(moving, np.quantile(moving, [0.05, 0.95], axis=(1, 2)))
    least = np.minimum(found["ess_bulk"], found["ess_tail"])
    return bool(np.all((found["r_hat"] <= RHAT_FAIL) & (least >= ESS_PER_CHAIN)))
