"""One trial: a fit of simulated data and, in a calibration, the rank of the truth in its draws."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from stanflow.arrays import Array, Draws, spaced
from stanflow.errors import StanflowError
from stanflow.findings import ESS_PER_CHAIN
from stanflow.inference import registry
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import element_names, label, parameters_of, stored_name
from stanflow.quantities.replicates import simulate
from stanflow.runs import MCMC_METHODS
from stanflow.simulation.rank_bands import RANKED_DRAWS, rank

type UserSampler = Callable[[str, dict[str, Any], int], Mapping[str, Any]]

LENGTH_FACTORS = (1, 4, 16)


@dataclass(frozen=True)
class Plan:
    """What all trials share.

    `run` makes a trial's result. For ranks, `varying` marks the true values that are not constants,
    and `likelihood` says whether the log-likelihood is ranked too.
    """

    problem: Problem
    method: str | UserSampler
    settings: Mapping[str, Any]
    run: Callable[["Plan", "Trial"], "TrialResult"]
    varying: Array | None = None
    likelihood: bool = False


@dataclass(frozen=True)
class Trial:
    """True values, each with a leading axis of one, and the outcomes simulated from them."""

    truth: Draws
    outcomes: Draws
    seed: int


@dataclass(frozen=True)
class TrialResult:
    """The ranks or the draws, and any `failure`. `error` is set if the fit could not even run."""

    ranks: list[int] | None = None
    failure: str = ""
    error: str = ""
    divergences: int = 0
    draws: Draws = field(default_factory=dict)


def columns(values: Draws) -> Array:
    """(S, ...) arrays side by side as (S, elements)."""
    return np.hstack([value.reshape(len(value), -1) for value in values.values()])


def column_names(problem: Problem, values: Draws) -> list[str]:
    """The name of each of the `columns`."""
    variables = label(problem, {name: value[None, :1] for name, value in values.items()})
    return [each for name in values for each in element_names(name, variables[stored_name(name)])]


def fit_longer(problem: Problem, plan: Plan, rng: np.random.Generator) -> Iterator[xr.DataTree]:
    """A fit and then, for as long as the caller asks, fits with longer chains."""
    method, settings, first_draws = str(plan.method), dict(plan.settings), 0
    for factor in LENGTH_FACTORS if method in MCMC_METHODS else LENGTH_FACTORS[:1]:
        if first_draws:
            settings["draws"] = factor * first_draws
        seed = int(rng.integers(2**31))
        tree = registry.run(problem, method, seed=seed, progress=False, **settings)
        first_draws = first_draws or tree["posterior"].sizes["draw"]
        yield tree


def ranked(plan: Plan, trial: Trial) -> TrialResult:
    """Fit and rank. A chain with too few effective draws is rerun, longer, before it fails."""
    problem = simulate.refit_problem(plan.problem, trial.outcomes)
    rng = np.random.default_rng(trial.seed)
    for draws, chains, divergences in _fits(problem, plan, rng):
        values = _quantities(problem, plan, trial, draws)
        truth, values = np.nan_to_num(values[0], nan=-np.inf, neginf=-np.inf), values[1:]
        if np.isnan(values).any():
            return TrialResult(failure="gave draws that are not numbers")
        if len(values) < RANKED_DRAWS:
            continue
        if plan.method not in MCMC_METHODS and not callable(plan.method):
            kept = rng.choice(len(values), RANKED_DRAWS, replace=False)
        elif _mixed(values.reshape(chains, -1, len(truth)), truth):
            kept = spaced(len(values), RANKED_DRAWS)
        else:
            continue
        return TrialResult(rank(truth, values[kept], rng).tolist(), divergences=divergences)
    return TrialResult(failure=f"gave under {ESS_PER_CHAIN} effective draws")


def _fits(
    problem: Problem, plan: Plan, rng: np.random.Generator
) -> Iterator[tuple[Draws, int, int]]:
    """Draws of the parameters, one chain after another; the number of chains; divergences."""
    if callable(plan.method):
        yield _by_user(problem, plan.method, int(rng.integers(2**31))), 1, 0
        return
    for tree in fit_longer(problem, plan, rng):
        divergences = int(np.sum(tree["sample_stats"].to_dataset().get("diverging", 0)))
        posterior = tree["posterior"].to_dataset()
        yield parameters_of(problem, posterior), posterior.sizes["chain"], divergences


def _by_user(problem: Problem, sampler: UserSampler, seed: int) -> Draws:
    given = sampler(problem.source.text, dict(problem.data), seed)
    shapes = problem.evaluator().parameters
    draws = {name: np.asarray(given[name], dtype=float) for name in shapes if name in given}
    length = next((len(value) for value in draws.values() if value.ndim), 0)
    for name, shape in shapes.items():
        if name not in draws or draws[name].shape != (length, *shape):
            wanted = ", ".join(("draws", *map(str, shape)))
            raise StanflowError(f"the sampler must return '{name}' as an array of shape ({wanted})")
    return draws


def _quantities(problem: Problem, plan: Plan, trial: Trial, draws: Draws) -> Array:
    """The quantities to rank, as `(1 + draws, quantity)`.

    The true values are the first row, so that one program evaluates them and the draws.
    """
    if not trial.truth.keys() <= draws.keys():
        evaluator = problem.evaluator()
        draws = evaluator.constrain(evaluator.unconstrain(draws), transformed=True) | draws
    both = {name: np.concatenate([true, draws[name]]) for name, true in trial.truth.items()}
    values = columns(both)[:, plan.varying]
    if plan.likelihood:
        return np.column_stack([values, terms.totals(problem, both).likelihood])
    return values


def _mixed(chains: Array, truth: Array) -> bool:
    """Whether (chain, draw, quantity) values may be thinned to nearly independent ones.

    A quantity that never leaves its true value is known exactly; one that stays elsewhere is stuck.
    """
    still = (chains == chains[0, 0]).all(axis=(0, 1))
    if (still & ~np.isclose(chains[0, 0], truth)).any():
        return False
    moving = np.moveaxis(chains[:, :, ~still], -1, 0)
    return all(array_stats.ess(each, method="bulk") >= ESS_PER_CHAIN for each in moving)
