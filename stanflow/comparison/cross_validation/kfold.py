"""K-fold cross-validation: the model is refitted with each fold's terms left out."""

from concurrent.futures import Executor
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array, count
from stanflow.comparison.cross_validation import elpd
from stanflow.comparison.cross_validation.observations import Observations, observations
from stanflow.comparison.cross_validation.refit import (
    chained_log_scores,
    log_scores,
    refit_log_scores,
)
from stanflow.diagnostics.trust import distrust
from stanflow.dialect import either, setting
from stanflow.errors import StanflowError
from stanflow.findings import Finding, Verdict, raise_warnings
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.draws import parameters_of


def kfold(
    problem: Problem,
    tree: xr.DataTree,
    k: int = 10,
    *,
    group_by: Any = None,
    joint: bool = False,
    executor: Executor | None = None,
    seed: int = DEFAULT_SEED,
    warn: bool = True,
    **settings: Any,
) -> elpd.KFold:
    """Each observation's score under the fit that left its fold out.

    `group_by` keeps groups whole: a data variable, the column bound to one, or a value for each
    observation. With `joint`, a group's observations are scored together. `settings` are the
    sampler's.
    """
    if joint and group_by is None:
        raise StanflowError("joint=True scores whole groups, so it needs group_by")
    problem.require(problem.derivation.masked)
    observed = observations(problem, tree)
    held = assign_folds(observed, k, group_by, seed)
    scores, folds = np.empty(observed.size), np.empty(observed.size, int)
    for number, fold in enumerate(held, 1):
        folds[fold] = number
    settings["seed"] = seed
    members = None if group_by is None else _groups(observed, group_by)
    score = partial(chained_log_scores, members) if joint and members is not None else log_scores
    scores[np.concatenate(held)], findings = refit_log_scores(
        observed, tree, held, executor, settings, score
    )
    if members is not None:
        scored = "The values of a group are scored jointly, as those of a new group"
        scored = scored if joint else "Each value is scored as one from a new group"
        message = (
            f"Whole groups were left out, in {len(held)} folds. {scored}, and the standard error "
            "is over the groups' totals."
        )
        findings.append(Finding("kfold", Verdict.NOTE, message))
    findings = [*distrust(problem, tree), *findings, *observed.caveats()]
    if warn:
        raise_warnings(findings)
    draws = parameters_of(problem, tree.children["posterior"])
    lppd = score(observed, draws, np.arange(observed.size))[:, 0]
    result = elpd.KFold(
        **elpd.elpd_fields(observed, scores, lppd, count(draws), findings),
        n_folds=len(held),
        p_kfold_i=observed.labelled(lppd - scores, "p_kfold_i"),
        folds=observed.labelled(folds, "fold"),
        groups=None if members is None else observed.labelled(members, "group"),
    )
    return elpd.rescored(result, result.elpd_i)


def assign_folds(observed: Observations, k: int, group_by: Any, seed: int) -> list[Array]:
    """The observations in each fold. With fewer groups than `k`, each is a fold.

    Groups are numbered as they first appear, so models that code them differently get the same
    folds from the same seed.
    """
    if not isinstance(k, Integral) or k < 2:
        raise StanflowError(f"k must be a whole number of folds, at least 2, not {k!r}")
    if group_by is None and k > observed.size:
        raise StanflowError(f"k = {k} folds cannot be made of {observed.size} observations")
    units = np.arange(observed.size) if group_by is None else _groups(observed, group_by)
    groups = pd.factorize(units)[0]
    if groups.max() == 0:
        raise StanflowError(
            f"{setting('group_by')} gives one group: leaving it out would leave no data"
        )
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    return [np.flatnonzero(order[groups] % k == fold) for fold in range(min(k, len(order)))]


def group_values(problem: Problem, group_by: Any) -> Array:
    """The values behind the name of a data variable or of its column, or the values as given."""
    if not isinstance(group_by, str):
        return np.asarray(group_by)
    variables = {column: name for name, column in problem.binding.columns.items()}
    name = group_by if group_by in problem.data else variables.get(group_by)
    if name is None:
        known = [problem.binding.columns.get(n, n) for n, v in problem.data.items() if np.ndim(v)]
        raise StanflowError(
            f"{setting('group_by', group_by)} is not among the model's data ({', '.join(known)}). "
            + either(python="Pass", shell="In Python, pass")
            + f" another column's values: `group_by=table[{group_by!r}]`."
        )
    values = np.asarray(problem.data[name])
    labels = problem.binding.labels.get(problem.binding.indexes.get(name, ""))
    return np.asarray(labels)[values - 1] if labels else values


def _groups(observed: Observations, group_by: Any) -> Array:
    """The group of each observation."""
    values = group_values(observed.problem, group_by)
    if (missing := np.asarray(pd.isna(values))).any():
        raise StanflowError(f"group_by has no value at position {np.argmax(missing) + 1}")
    if values.dtype == object:  # labels such as pairs, or of mixed types, cannot be sorted
        codes, labels = pd.factorize(values.ravel())
        values = np.array([str(label) for label in labels])[codes].reshape(values.shape)
    spread = {}
    for name, _ in observed.parts:
        shape = observed.shape(name)
        if not values.ndim or shape[: values.ndim] != values.shape:
            raise StanflowError(
                f"group_by has shape {values.shape}, but the observations of {name} have shape "
                f"{shape}: give one value for each row that was fitted"
            )
        spread[name] = np.repeat(values, np.prod(shape[values.ndim :], dtype=int))
    return observed.gather(spread)
