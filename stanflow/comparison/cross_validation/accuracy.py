"""Predictive accuracy, as Johnson, Ott and Dogucu (2022, "Bayes Rules!", chapter 10) report it."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array, Draws
from stanflow.comparison.cross_validation.kfold import assign_folds
from stanflow.comparison.cross_validation.observations import Observations, observations, scored
from stanflow.comparison.cross_validation.refit import refit_scores
from stanflow.diagnostics.trust import distrust
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.findings import Finding, raise_warnings
from stanflow.predictive.replicates.streaming import one_per_draw, replicate_batches
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.kinds import Kind, OutcomeLaw, laws

type Batches = Callable[[bool], Iterator[Array]]


def accuracy(
    problem: Problem,
    tree: xr.DataTree,
    *,
    k: int | None = None,
    group_by: Any = None,
    executor: Executor | None = None,
    seed: int = DEFAULT_SEED,
    **settings: Any,
) -> pd.DataFrame:
    """A row for each outcome: `mae`, `mae_scaled`, `within_50` and `within_95`.

    `mae` is the median distance from a value to its predictive mean, and `mae_scaled` that
    distance in predictive sds; the intervals are central and closed. They describe the fitted
    data, or with `k` the left-out data of k-fold cross-validation. An angle is measured round
    the circle from its mean direction, and a rank in steps from its predictive median.
    """
    problem.require(problem.derivation.replicates)
    for law in laws(problem).values():
        if (outcome := law.outcome).censored or law.kind == Kind.NOMINAL:
            raise NotDerivableError(
                f"{outcome.name} is {'censored' if outcome.censored else 'a set of categories'}, "
                "so its errors have no size: use `loo()`."
            )
    if k is None and (group_by is not None or settings):
        raise StanflowError("group_by and sampler settings need a number of folds, such as k=10")
    layouts = terms.layout(problem)
    parts = [(name, at) for name, at in scored(problem) if len(at)]
    if not parts:
        raise NotDerivableError("the model has no observations, so its predictions have no errors.")
    findings: list[Finding] = []
    if k is None:
        errors = _errors(problem, parameters_of(problem, tree.children["posterior"]), seed)
    else:
        observed = observations(problem, tree)
        held = assign_folds(observed, k, group_by, seed)
        score = partial(_held_out_errors, seed)
        settings["seed"] = seed
        errors, findings = refit_scores(observed, tree, held, executor, settings, score)
        errors = errors[np.argsort(np.concatenate([_values_of(problem, h) for h in held]))]
    raise_warnings(distrust(problem, tree) + findings)
    rows, first = {}, 0
    for name, at in parts:
        of_outcome = errors[first : (first := first + len(at) * _width(layouts[name]))]
        rows[name] = [*np.median(of_outcome[:, :2], axis=0), *of_outcome[:, 2:].mean(axis=0)]
    columns = ["mae", "mae_scaled", "within_50", "within_95"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _width(layout: terms.Layout) -> int:
    """How many values make up one observation."""
    return int(np.size(layout.observed) // max(np.size(layout.modelled), 1))


def _values_of(problem: Problem, held: Array) -> Array:
    """The positions, among all modelled values, of those in the observations `held`."""
    layouts = terms.layout(problem)
    widths = [np.full(len(at), _width(layouts[name])) for name, at in scored(problem)]
    owners = np.repeat(np.arange(sum(map(len, widths))), np.concatenate(widths))
    return np.flatnonzero(np.isin(owners, held))


def _held_out_errors(seed: int, observed: Observations, draws: Draws, held: Array) -> Array:
    return np.asarray(_errors(observed.problem, draws, seed)[_values_of(observed.problem, held)])


def _errors(problem: Problem, draws: Draws, seed: int) -> Array:
    """For each modelled value: its error, its error in sds, and whether each interval holds it."""
    total, layouts, errors = one_per_draw(draws), terms.layout(problem), []

    def batches(name: str, kept: Array, means: bool) -> Iterator[Array]:
        for batch in replicate_batches(problem, draws, total, seed=seed, scaled=False, means=means):
            yield batch[name][:, kept]

    for name, _ in scored(problem):
        law, layout = laws(problem)[name], layouts[name]
        kept = np.repeat(np.ravel(layout.counted), _width(layout))
        observed = np.ravel(layout.observed)[kept]
        errors.append(_errors_of(law, observed, partial(batches, name, kept), total))
    return np.concatenate(errors)


def _errors_of(law: OutcomeLaw, observed: Array, batches: Batches, total: int) -> Array:
    def average(function: Callable[[Array], Any], means: bool = False) -> Array:
        return np.asarray(sum(np.sum(function(y), axis=-2) for y in batches(means)) / total)

    centre, circle = None, law.circle
    if circle:
        centre = circle.direction(average(circle.vectors))
        observed = circle.near(observed, centre)
    elif law.kind == Kind.ORDINAL:
        ranks = np.array(law.codes[:-1])[:, None, None]
        centre = law.codes[0] + (average(lambda y: y <= ranks) < 0.5).sum(axis=0)
    else:
        with suppress(NotDerivableError):  # expected values have far less noise than replicates
            centre = average(np.asarray, means=True)

    def moments(y: Array) -> list[Array]:
        gaps = (circle.near(y, centre) if circle and centre is not None else y) - observed
        return [gaps, np.square(gaps), gaps <= 0, gaps >= 0]

    mean, square, at_most, at_least = average(moments)
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    bias = mean if centre is None else np.where(np.isfinite(centre), centre - observed, mean)
    error = np.abs(bias)
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = np.where(error == 0, 0, error / sd)
    tail = np.minimum(at_most, at_least)
    return np.column_stack([error, scaled, tail >= 0.25, tail >= 0.025])
