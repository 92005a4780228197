"""Outcomes simulated at chosen values of the parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from stanflow.binding.data_block.expressions import bounds
from stanflow.derive.facts import is_censored_by_flags
from stanflow.derive.recognize.sites.laws import PointMasses
from stanflow.derive.result import Refusal
from stanflow.engines import Generated
from stanflow.errors import NotDerivableError
from stanflow.findings import warn
from stanflow.problem import Problem
from stanflow.quantities.arviz_groups import prior_groups
from stanflow.quantities.prior.design import for_simulation, without_outcomes
from stanflow.quantities.prior.draw import PriorDraws
from stanflow.quantities.prior.fixed import draw_given, rejection
from stanflow.quantities.replicates.simulate import has_censored_rows, replicates
from stanflow.samplers.settings import check_value
from stanflow.wording import plural


def simulate(problem: Problem, values: Mapping[str, Any], *, draws: int, seed: int) -> xr.DataTree:
    """The groups `prior`, with the parameters that were used, and `prior_predictive`."""
    problem = simulable(problem, "simulate")
    prior, simulated = draw_scenario(problem, values, draws, check_value("seed", seed))
    kept = without_outcomes(problem, prior.values, {o.name for o in problem.outcomes})
    return prior_groups(problem, replace(prior, values=kept), simulated)


def draw_scenario(
    problem: Problem, values: Mapping[str, Any], draws: int, seed: int
) -> tuple[PriorDraws, Generated]:
    """Draws of the parameters given `values`, and a data set for each."""
    prior_seed, data_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
    prior = draw_given(problem, values, draws, seed=prior_seed)
    simulated = replicates(problem, prior.values, seed=data_seed, forward=True, count=draws)
    if simulated.failed.all():
        raise rejection(simulated.error)
    _warn_of_bounds(problem, simulated)
    return prior, simulated


def _warn_of_bounds(problem: Problem, simulated: Generated) -> None:
    """A declaration's bounds do not truncate a distribution, but Stan rejects data beyond them."""
    for outcome in (each for each in problem.outcomes if each.name in problem.data):
        values = simulated.values[outcome.name]
        lower, upper = bounds(outcome.declaration.type, problem.data)
        beyond = ((values < lower) | (values > upper)).reshape(len(values), -1).any(axis=1)
        if beyond.any():
            warn(
                f"In {beyond.sum():,} of {plural(len(beyond), 'simulated data set')}, "
                f"{outcome.name} has values outside its declared bounds, so the program could not "
                "be fitted to them. Bounds on data do not truncate a distribution: repeat them as "
                "`T[lower, upper]`, choose a distribution that keeps within them, or remove them."
            )


def simulable(problem: Problem, action: str) -> Problem:
    """The problem to simulate from, unless its replicates would not be data that it could fit."""
    problem = for_simulation(problem)
    problem.require(problem.derivation.totals)
    if not problem.outcomes:
        raise NotDerivableError(f"nothing to {action}: the program has no outcomes")
    for outcome in problem.outcomes:
        if outcome.weighted or has_censored_rows(problem, outcome):
            how = "weighted" if outcome.weighted else "censored"
            reason = f"cannot {action}: '{outcome.name}' cannot be simulated as {how} data."
            remedy = f"use a version of the program that is not {how}"
            if not outcome.weighted and is_censored_by_flags(problem.observations(), outcome.name):
                remedy = "give flags that censor no row, and censor the simulated values yourself"
            raise problem.error(Refusal(outcome.span, reason, remedy))
        sites = problem.observations().sites.of.get(outcome.name, ())
        if any(isinstance(site.law, PointMasses) and site.law.is_strict for site in sites):
            why = "censored values are simulated at their limit, which this test does not censor"
            remedy = "count the limit as censored, with `>=` in place of `>`, or `<=` for `<`"
            raise problem.error(Refusal(outcome.span, f"cannot {action}: {why}", remedy))
    return problem
