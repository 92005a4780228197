"""K-fold cross-validation: the model is refitted with each fold's terms left out."""

from concurrent.futures import Executor
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.checks import elpd
from stanflow.checks.heldout import Observations, observations
from stanflow.checks.refit import log_scores, refit_log_scores
from stanflow.checks.trust import distrust
from stanflow.errors import StanflowError
from stanflow.findings import Finding, Verdict
from stanflow.inference.draws import Array, count, parameters_of
from stanflow.problem import DEFAULT_SEED, Problem


def kfold(
    problem: Problem,
    tree: xr.DataTree,
    k: int = 10,
    *,
    group_by: Any = None,
    executor: Executor | None = None,
    seed: int = DEFAULT_SEED,
    warn: bool = True,
    **settings: Any,
) -> elpd.KFold:
    """Each observation's score under the fit that left its fold out.

    `group_by` keeps groups whole: a data variable, the column bound to one, or a value for each
    observation. `settings` are the sampler's.
    """
    problem.require(problem.derivation.masked)
    found = observations(problem, tree)
    held = assign_folds(found, k, group_by, seed)
    scores, folds = np.empty(found.size), np.empty(found.size, int)
    for number, fold in enumerate(held, 1):
        folds[fold] = number
    scores[np.concatenate(held)], findings = refit_log_scores(
        found, tree, held, executor, settings | {"seed": seed}
    )
    if group_by is not None:
        message = (
            f"Whole groups were left out, in {len(held)} folds: each value is scored on its own, "
            "as one from a new group."
        )
        findings.append(Finding("kfold", Verdict.NOTE, message))
    findings = [*distrust(problem, tree), *findings, *found.caveats()]
    if warn:
        elpd.raise_warnings(findings)
    draws = parameters_of(problem, tree.children["posterior"])
    lppd = log_scores(found, draws, np.arange(found.size))[:, 0]
    return elpd.KFold(
        **elpd.summed(found, scores, lppd, count(draws), findings),
        n_folds=len(held),
        p_kfold_i=found.labelled(lppd - scores, "p_kfold_i"),
        folds=found.labelled(folds, "fold"),
    )


def assign_folds(found: Observations, k: int, group_by: Any, seed: int) -> list[Array]:
    """The observations in each fold. With fewer groups than `k`, each is a fold.

    Groups are numbered as they first appear, so models that code them differently get the same
    folds from the same seed.
    """
    if not isinstance(k, Integral) or k < 2:
        raise StanflowError(f"k must be a whole number of folds, at least 2, not {k!r}")
    if group_by is None and k > found.size:
        raise StanflowError(f"k = {k} folds cannot be made of {found.size} observations")
    groups = np.arange(found.size) if group_by is None else _groups(found, group_by)
    if groups.max() == 0:
        raise StanflowError("group_by gives one group: leaving it out would leave no data")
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
            f"group_by={group_by!r} is not among the model's data ({', '.join(known)}). "
            f"For another column, pass its values: group_by=table[{group_by!r}]"
        )
    return np.asarray(problem.data[name])


def _groups(found: Observations, group_by: Any) -> Array:
    values = group_values(found.problem, group_by)
    codes = pd.factorize(values.ravel())[0].reshape(values.shape)
    if (codes < 0).any():
        raise StanflowError(f"group_by has no value at position {np.argmax(codes < 0) + 1}")
    spread = {}
    for name, _ in found.parts:
        shape = found.shape(name)
        if not codes.ndim or shape[: codes.ndim] != codes.shape:
            raise StanflowError(
                f"group_by has shape {codes.shape}, but the observations of {name} have shape "
                f"{shape}: give one value for each row that was fitted"
            )
        spread[name] = np.repeat(codes, np.prod(shape[codes.ndim :], dtype=int))
    return np.asarray(pd.factorize(found.gather(spread))[0])
