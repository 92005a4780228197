"""ArviZ's results of cross-validation, which also carry and print their findings."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from stanflow.checks.heldout import Observations
from stanflow.findings import Finding, Verdict, pareto_k_limit
from stanflow.inference.draws import Array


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
    """K-fold scores. `pointwise`, `folds` and `groups` have a value for each observation.

    `elpd_i` has one for each independent unit, as ArviZ's functions take it to: each group, if
    there are `groups`. Folds are numbered from 1.
    """

    findings: Sequence[Finding] = ()
    pointwise: Any = None
    folds: Any = None
    groups: Any = None


def by_unit(values: xr.DataArray, groups: xr.DataArray | None) -> xr.DataArray:
    """A value for each observation, summed within `groups` if there are any."""
    if groups is None:
        return values
    sums = pd.Series(values.values.ravel()).groupby(groups.values.ravel()).sum()
    return xr.DataArray(sums.to_numpy(), {"group": sums.index.to_numpy()}, "group", values.name)


def pointwise_of(score: Loo | KFold) -> xr.DataArray:
    """Each observation's score."""
    values: xr.DataArray = score.pointwise if isinstance(score, KFold) else score.elpd_i
    return values


def standard_error(scores: Array) -> float:
    """That of the sum of independent scores, or of their differences between two models."""
    return float(array_stats.loo_summary(scores.ravel(), 0)[1])


def rescored[T: (Loo, KFold)](score: T, pointwise: xr.DataArray) -> T:
    """The result with these scores of its observations, and all that follows from them."""
    units = by_unit(pointwise, score.groups if isinstance(score, KFold) else None)
    changes: dict[str, Any] = {"pointwise": pointwise} if isinstance(score, KFold) else {}
    changes |= {"elpd": float(units.values.sum()), "se": standard_error(units.values)}
    changes |= {"elpd_i": units, "n_data_points": units.size}
    return replace(score, **changes)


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
        "warning": bool(_doubts(findings)),
        "good_k": pareto_k_limit(draws),
        "elpd_i": observations.labelled(scores, "elpd_i"),
        "findings": tuple(findings),
    }


def _doubts(findings: Sequence[Finding]) -> list[Finding]:
    """The findings that put the numbers in doubt."""
    return [finding for finding in findings if finding.verdict.severity > Verdict.NOTE.severity]


def raise_warnings(findings: Sequence[Finding]) -> None:
    """Raise Python's warning for each doubt, since a script may read the numbers alone."""
    for finding in _doubts(findings):
        warnings.warn(f"{finding.message} {finding.advice}".rstrip(), stacklevel=4)
