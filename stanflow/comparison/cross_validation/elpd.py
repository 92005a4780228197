"""ArviZ's results of cross-validation, which also carry and print their findings."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold

from stanflow.arrays import Array
from stanflow.comparison.cross_validation.observations import Observations
from stanflow.findings import Finding, doubts, pareto_k_limit


class PrintsFindings:
    findings: Sequence[Finding]

    def __str__(self) -> str:
        return "\n".join([super().__str__().rstrip(), "", *map(str, self.findings)]).rstrip()


@dataclass(kw_only=True, repr=False)
class Loo(PrintsFindings, ELPDDataLOO):  # type: ignore[misc]
    """The result of PSIS leave-one-out cross-validation: ArviZ's `ELPDData`, with findings.

    Attributes
    ----------
    elpd, se : float
        The expected log pointwise predictive density, and its standard error.
    p : float
        The effective number of parameters, p_loo.
    elpd_i, p_loo_i : DataArray
        Each observation's part of `elpd` and of `p`.
    pareto_k : DataArray
        Each observation's Pareto k after any repair. It is 0 where the score is exact or comes from
        a refit.
    influence_pareto_k : DataArray
        The same before moment matching or a refit, which says how influential the observation is.
    reliable : bool
        False if a high Pareto k remains. The scores are then too high, by an unknown amount, and
        are not printed.
    good_k : float
        The largest Pareto k that is reliable with this number of draws.
    log_jacobian : DataArray or None
        What was added to each score because the model describes a transform of the outcome.
    n_samples, n_data_points : int
        The numbers of posterior draws and of observations.
    warning : bool
        Whether any finding puts the scores in doubt.
    findings : tuple of Finding
        How reliable the scores are, and any caveats on what they mean.
    """

    findings: Sequence[Finding] = ()
    reliable: bool = True

    def __str__(self) -> str:
        if self.reliable:
            return super().__str__()
        return "\n".join(["LOO gives no estimate for this fit.", "", *map(str, self.findings)])


@dataclass(kw_only=True, repr=False)
class KFold(PrintsFindings, ELPDDataLOOKFold):  # type: ignore[misc]
    """The result of k-fold cross-validation: ArviZ's `ELPDData`, with findings.

    Attributes
    ----------
    elpd, se : float
        The expected log pointwise predictive density, and its standard error. If whole groups
        were left out, the standard error is over the groups' totals.
    p : float
        The effective number of parameters.
    elpd_i, p_kfold_i : DataArray
        Each observation's part of `elpd` and of `p`.
    n_folds : int
        The number of folds.
    folds : DataArray
        Each observation's fold, numbered from 1.
    groups : DataArray or None
        Each observation's group, if whole groups were left out.
    elpd_group : DataArray or None
        Each group's total, if whole groups were left out. With `joint=True` it is the log of the
        group's joint predictive density.
    n_samples, n_data_points : int
        The numbers of draws in the full fit and of observations.
    warning : bool
        Whether any finding puts the scores in doubt.
    findings : tuple of Finding
        Whether the refits passed their checks, and any caveats on what the scores mean.
    """

    findings: Sequence[Finding] = ()
    folds: Any = None
    groups: Any = None

    @property
    def elpd_group(self) -> xr.DataArray | None:
        return None if self.groups is None else independent_scores(self)


def independent_scores(score: ELPDData) -> xr.DataArray:
    """The score of each observation, or the total of each group if whole groups were left out."""
    pointwise: xr.DataArray = score.elpd_i
    if not isinstance(score, KFold) or score.groups is None:
        return pointwise
    sums = pd.Series(pointwise.values.ravel()).groupby(score.groups.values.ravel()).sum()
    return xr.DataArray(sums.to_numpy(), {"group": sums.index.to_numpy()}, "group", pointwise.name)


def standard_error(scores: Array) -> float:
    """The standard error of a sum of independent scores, or of their differences."""
    return float(array_stats.loo_summary(scores.ravel(), 0)[1])


def rescored[T: ELPDData](score: T, pointwise: xr.DataArray) -> T:
    """A copy of `score` with new pointwise scores, and their total and standard error."""
    result = copy(score)
    result.elpd_i = pointwise
    units = independent_scores(result).values
    result.elpd, result.se = float(units.sum()), standard_error(units)
    return result


def restricted[T: ELPDData](score: T, kept: Array) -> T:
    """A copy of `score` with only the observations that `kept` marks."""
    if kept.all():
        return score
    result = copy(score)
    for name in (f.name for f in fields(score) if isinstance(score[f.name], xr.DataArray)):
        flat = score[name].stack(observation=[...]) if score[name].ndim > 1 else score[name]
        result[name] = flat[np.flatnonzero(kept)]
        if name.startswith("p_"):
            result.p = float(result[name].sum())
    result.n_data_points = int(kept.sum())
    return rescored(result, result.elpd_i)


def elpd_fields(
    observations: Observations, elpd: Array, lppd: Array, draws: int, findings: Sequence[Finding]
) -> dict[str, Any]:
    """The fields that every `ELPDData` has, from each observation's score left out and left in."""
    scores = elpd + observations.log_jacobian
    total, se, p, _ = array_stats.loo_summary(scores, lppd - elpd)
    return {
        "elpd": float(total),
        "se": float(se),
        "p": float(p),
        "n_samples": draws,
        "n_data_points": len(scores),
        "scale": "log",
        "warning": bool(doubts(findings)),
        "good_k": pareto_k_limit(draws),
        "elpd_i": observations.labelled(scores, "elpd_i"),
        "findings": tuple(findings),
    }
