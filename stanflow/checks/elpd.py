"""ArviZ's results of cross-validation, which also carry and print their findings."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
    """K-fold scores; `folds` numbers the fold of each observation from 1."""

    findings: Sequence[Finding] = ()
    folds: Any = None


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
