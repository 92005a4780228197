"""Approximate Bayesian computation: keep the prior draws whose simulated data look like ours."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, take
from stanflow.derive.result import Refusal
from stanflow.dialect import setting
from stanflow.errors import StanflowError
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates.simulate import Simulator
from stanflow.runs import AbcRun

type Summary = Callable[[Any], Any]

_VALUES_AT_ONCE = 2_000_000


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 1,
    draws: int | None = None,
    simulations: int | None = None,
    summaries: Summary | Sequence[Summary] | None = None,
    tolerance: float | None = None,
    keep: float | None = None,
) -> xr.DataTree:
    """Keep simulations within `tolerance` of the data's summaries, or the nearest share `keep`.

    A tolerance is a Euclidean distance in the summaries' own units. For a share, each summary is
    first divided by its spread over the simulations, so that none drowns the others.
    """
    if tolerance is not None and keep is not None:
        raise StanflowError("give tolerance or keep, not both")
    target, keep = Target(problem, "abc", seed), keep or 0.01
    if simulations is None:
        simulations = math.ceil(chains * draws / keep) if draws and tolerance is None else 100_000
    simulator = Simulator(problem, forward=True)
    for outcome in problem.outcomes:
        if outcome.censored or outcome.weighted:
            reason = f"'{outcome.name}' is censored or weighted, and its simulations are not."
            raise problem.error(Refusal(outcome.span, reason, "use 'nuts'"))
    outcomes = {o.name: terms.observed(problem, o.name)[None] for o in problem.outcomes}
    data = _modelled(problem, outcomes)
    observed = _summarise(summaries, data)
    if not np.isfinite(observed).all():
        raise StanflowError(f"the summaries of the data must be finite, not {observed[0]}")

    prior = draw_prior(problem, simulations, seed=seed)
    values = {name: prior.values[name] for name in target.evaluator.parameters}
    gaps = np.full((simulations, observed.shape[1]), np.inf)
    batch = max(1, _VALUES_AT_ONCE // sum(value.size for value in outcomes.values()))
    for start in range(0, simulations, batch):
        rows = np.arange(start, min(start + batch, simulations))
        simulated = simulator.draw(take(values, rows), seed=int(target.rng.integers(2**31)))
        if not simulated.failed.all():
            usable = _modelled(problem, {k: simulated.values[k][~simulated.failed] for k in data})
            usable = {k: v.astype(int) if _discrete(problem, k) else v for k, v in usable.items()}
            gaps[rows[~simulated.failed]] = _summarise(summaries, usable) - observed

    distance = _distances(gaps, standardise=tolerance is None)
    if tolerance is None:
        nearest = np.argsort(distance, kind="stable")[: math.ceil(keep * simulations - 1e-9)]
        kept = np.sort(nearest[np.isfinite(distance[nearest])])
    else:
        kept = np.flatnonzero(distance <= tolerance)
    if len(kept) < chains * (draws or 1):
        raise StanflowError(
            f"'abc' kept {len(kept):,} of {simulations:,} simulations, which is too few; the "
            f"nearest was {distance.min():.3g} away. Raise {setting('simulations')}, "
            f"{setting('tolerance')} or {setting('keep')}."
        )
    run = AbcRun(
        settings={"simulations": simulations},
        acceptance_rate=len(kept) / simulations,
        farthest=float(distance[kept].max()),
        prior_trusted=bool(prior.trusted),
    )
    kept = kept[: chains * (draws or len(kept) // chains)]
    return target.tree(take(values, kept), chains, run, stats={"distance": distance[kept]})


def _modelled(problem: Problem, sets: Draws) -> Draws:
    """Data sets without the observations that the model skips, which hold only placeholders."""
    masks = {name: terms.layout(problem)[name].modelled for name in sets}
    return {
        name: sets[name] if mask.all() else sets[name][:, mask]
        for name, mask in masks.items()
        if mask.any()
    }


def _discrete(problem: Problem, name: str) -> bool:
    return problem.declarations[name].type.name == "int"


def _summarise(summaries: Any, data: Mapping[str, Array]) -> Array:
    """`(data sets, summaries)`. By default each outcome's mean and sd."""
    if summaries is None:
        flat = [value.reshape(len(value), -1) for value in data.values()]
        return np.column_stack([f(value, axis=1) for value in flat for f in (np.mean, np.std)])
    functions = [summaries] if callable(summaries) else summaries
    if not (isinstance(functions, Sequence) and functions and all(map(callable, functions))):
        raise StanflowError("summaries must be a function of the outcome, or a list of them")
    sets: Any = next(iter(data.values()))
    if len(data) > 1:
        sets = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    columns = [np.array([f(y) for y in sets], dtype=float) for f in functions]
    return np.column_stack([column.reshape(len(column), -1) for column in columns])


@np.errstate(over="ignore")
def _distances(gaps: Array, *, standardise: bool) -> Array:
    finite = np.isfinite(gaps).all(axis=1)
    if standardise and finite.any():
        deviations = np.abs(gaps[finite] - np.median(gaps[finite], axis=0))
        spread = np.median(deviations, axis=0)
        spread = np.where(spread > 0, spread, deviations.mean(axis=0))
        gaps = gaps / np.where(spread > 0, spread, 1)
    return np.where(finite, np.linalg.norm(gaps, axis=1), np.inf)
