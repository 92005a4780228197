"""ArviZ's results of cross-validation, which also carry and print their findings."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from stanflow.arrays import Array
from stanflow.comparison.cross_validation.observations import Observations
from stanflow.findings import Finding, doubts, pareto_k_limit


class _Explained:
    findings: Sequence[Finding]

    def __str__(self) -> str:
        return "\n".join([super().__str__().rstrip(), "", *map(str, self.findings)]).rstrip()


@dataclass(kw_only=True, repr=False)
class Loo(_Explained, ELPDDataLOO):  # type: ignore[misc]
    """Leave-one-out scores."""

    findings: Sequence[Finding] = ()


@dataclass(kw_only=True, repr=False)
class KFold(_Explained, ELPDDataLOOKFold):  # type: ignore[misc]
    """K-fold scores. `folds` numbers the fold of each observation from 1.

    If whole groups were left out, `groups` names each observation's, and `se` is over their totals.
    """

    findings: Sequence[Finding] = ()
    folds: Any = None
    groups: Any = None


def independent_scores(score: Loo | KFold) -> xr.DataArray:
    """The score of each observation, or the total of each group if whole groups were left out."""
    pointwise: xr.DataArray = score.elpd_i
    if not isinstance(score, KFold) or score.groups is None:
        return pointwise
    sums = pd.Series(pointwise.values.ravel()).groupby(score.groups.values.ravel()).sum()
    return xr.DataArray(sums.to_numpy(), {"group": sums.index.to_numpy()}, "group", pointwise.name)


def standard_error(scores: Array) -> float:
    """That of the sum of independent scores, or of their differences between two models."""
    return float(array_stats.loo_summary(scores.ravel(), 0)[1])


def rescored[T: (Loo, KFold)](score: T, pointwise: xr.DataArray) -> T:
    """The result with these scores of its observations, and all that follows from them."""
    result = copy(score)
    result.elpd_i = pointwise
    units = independent_scores(result).values
    result.elpd, result.se = float(units.sum()), standard_error(units)
    return result


def summed(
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
