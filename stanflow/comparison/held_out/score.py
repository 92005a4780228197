"""The log score of rows that were not fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData

from stanflow.arrays import Array, count
from stanflow.comparison.cross_validation.elpd import elpd_fields
from stanflow.comparison.cross_validation.refit import mean_and_ess, named, rough_scores
from stanflow.comparison.held_out.measures import measures
from stanflow.comparison.held_out.rows import HeldOut, held_out
from stanflow.diagnostics.trust import distrust
from stanflow.errors import DataError, NotDerivableError
from stanflow.findings import Finding, Verdict, raise_warnings
from stanflow.problem import Problem
from stanflow.quantities.certificates.register import Certificates
from stanflow.quantities.certificates.results import Result
from stanflow.quantities.draws import parameters_of
from stanflow.wording import plural


@dataclass(kw_only=True, repr=False)
class Score(ELPDData):  # type: ignore[misc]
    """How well a fit predicts rows that it has not seen: ArviZ's `ELPDData`, with more measures.

    Attributes
    ----------
    elpd, se : float
        The sum of the log predictive densities, and its standard error over the observations.
    pointwise : DataArray
        Each observation's part of `elpd`, on the outcome's own scale. It is also `elpd_i`.
    table : DataFrame
        For each outcome: its number of `observations`, their `elpd`, and either the shares
        `within_50` and `within_95` with the mean `crps`, or the mean `brier` score.
    warning : bool
        Whether any finding puts the scores in doubt.
    findings : tuple of Finding
        How reliable the scores are, and any caveats on what they mean.
    """

    findings: Sequence[Finding] = ()
    table: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def pointwise(self) -> xr.DataArray:
        scores: xr.DataArray = self.elpd_i
        return scores

    def __str__(self) -> str:
        error = f" (SE {self.se:,.1f})" if np.isfinite(self.se) else ""
        size = plural(self.n_data_points, "held-out observation")
        parts = [f"On {size}, elpd is {self.elpd:,.1f}{error}."]
        if not self.table.empty:
            parts.append(self.table.to_string(float_format="{:,.5g}".format, na_rep=""))
        return "\n\n".join([*parts, "\n".join(map(str, self.findings))]).rstrip()


def score(
    certificates: Certificates,
    tree: xr.DataTree,
    test: Any,
    *,
    new_levels: bool,
    seed: int,
    **reading: Any,
) -> Score:
    """The log score of the rows of `test`, with the other measures that suit each outcome."""
    problem = certificates.problem(Result.JACOBIAN, Result.REPLICATES)
    held, result = log_score(problem, tree, test, new_levels=new_levels, seed=seed, **reading)
    rows, first = {}, 0
    for name, positions in (part for part in held.parts if len(part[1])):
        scores = result.elpd_i.values.ravel()[first : (first := first + len(positions))]
        rows[name] = {"observations": len(scores), "elpd": scores.sum()}
        try:
            rows[name] |= measures(held, name, positions, seed)
        except NotDerivableError as error:
            message = f"`{name}` has only a log score, since {error}."
            result.findings = (*result.findings, Finding("score", Verdict.NOTE, message))
    result.table = pd.DataFrame.from_dict(rows, orient="index")
    raise_warnings(result.findings)
    return result


def log_score(
    problem: Problem, tree: xr.DataTree, test: Any, *, new_levels: bool, seed: int, **reading: Any
) -> tuple[HeldOut, Score]:
    """The held-out observations, and a `Score` of them that has no table yet."""
    derived = problem.derivation
    for code in (derived.pointwise, derived.replicates, derived.layout):
        problem.require(code)
    draws = parameters_of(problem, tree["posterior"])
    held = held_out(problem, draws, test, new_levels=new_levels, seed=seed + 1, **reading)
    if not held.size:
        raise DataError("there is nothing to score: the program gives no held-out value a term.")
    scores, ess = mean_and_ess(_log_lik(held), held.draws).T
    findings = distrust(problem, tree)
    if (impossible := np.flatnonzero(np.isneginf(scores))).size:
        message = f"No draw can give {named(held, impossible)}, so elpd is minus infinity."
        findings.append(Finding("score", Verdict.WARNING, message))
    findings += rough_scores(held, np.arange(held.size), ess, held.size, "fit")
    with np.errstate(all="ignore"):
        fields = elpd_fields(held, scores, scores, count(draws), findings + held.caveats())
    fields |= {"p": np.nan, "good_k": None} | ({} if held.size > 1 else {"se": np.nan})
    return held, Score(**fields)


def _log_lik(held: HeldOut) -> Iterator[Array]:
    """Batches `(draw, observation)` of terms. A draw may rule a value out, but must not fail."""
    for batch in held.log_lik_by_draw(held.draws):
        if not np.all(batch < np.inf):
            raise DataError(
                "the log density of the held-out rows is undefined or infinite at some draws. "
                "Check that the model can give each of their values."
            )
        yield batch
