"""Models ranked by cross-validation, and what their differences mean."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import compare
from scipy.special import ndtr, stdtr, stdtrit

from stanflow.comparison.comparable import Adjustment, require_comparable
from stanflow.comparison.cross_validation.elpd import (
    Loo,
    independent_scores,
    rescored,
    restricted,
    standard_error,
)
from stanflow.comparison.cross_validation.kfold import group_values, kfold
from stanflow.comparison.cross_validation.loo import loo
from stanflow.comparison.cross_validation.observations import (
    LaterObservations,
    Observations,
    OwnObservations,
    observations,
)
from stanflow.comparison.held_out.future import future_observations, leave_future_out
from stanflow.comparison.held_out.score import log_score
from stanflow.errors import DataError, NotDerivableError, StanflowError
from stanflow.findings import ELPD_FEW_OBSERVATIONS, ELPD_NO_DIFFERENCE, Finding, Verdict, doubts
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.wording import listed, plural

type Fits = Mapping[str, tuple[Problem, xr.DataTree]]

CLEAR_SES = 2.0
_LARGEST = 5


@dataclass(frozen=True)
class Ranking:
    """`table` is ArviZ's, best first, and `scores` holds each model's `ELPDData` on one scale.

    `differences` are the best model's scores less the next one's, for each observation. `largest`
    names those furthest from zero, or the groups if whole groups were left out.
    """

    table: pd.DataFrame
    scores: dict[str, Any]
    sentence: str
    findings: tuple[Finding, ...]
    method: str
    unit: str
    differences: Any
    largest: pd.Series

    @property
    def unreliable(self) -> list[str]:
        """The models whose LOO is no estimate. If there are any, the order means nothing."""
        return _unreliable(self.scores)


@dataclass(frozen=True)
class _Scored:
    """Each model's observations, its scores of them and their adjustment, by one `method`."""

    method: str
    observed: Mapping[str, Observations]
    scores: Mapping[str, Any]
    adjustments: Mapping[str, Adjustment]


def rank(
    fits: Fits,
    *,
    refit: bool = False,
    k: int | None = None,
    group_by: Any = None,
    joint: bool = False,
    test: Any = None,
    new_levels: bool = False,
    future: int | None = None,
    **options: Any,
) -> Ranking:
    """Rank by PSIS-LOO, by k-fold on the same folds, on a `test` table, or by leave-future-out."""
    folds = k is not None or group_by is not None
    if refit and folds:
        raise StanflowError("refit=True is for LOO, and k or group_by for k-fold: give one of them")
    if (refit or folds) + (test is not None) + (future is not None) > 1:
        raise StanflowError("give only one of refit, k (or group_by), test and future")
    if joint and group_by is None:
        raise StanflowError("joint=True scores whole groups, so it needs group_by")
    if new_levels and test is None:
        raise StanflowError("new_levels=True is for the groups of held-out rows, so it needs test")
    if test is not None:
        scored = _on_test(fits, test, new_levels, **options)
    elif future is not None:
        scored = _on_future(fits, future, **options)
    elif folds:
        scored = _cross_validated(fits, 10 if k is None else k, group_by, joint=joint, **options)
    else:
        scored = _cross_validated(fits, None, None, refit=refit, **options)
    return _ranked(scored, grouped=group_by is not None)


def _cross_validated(fits: Fits, k: int | None, group_by: Any, **options: Any) -> _Scored:
    """By LOO, or in `k` folds. Those are the same for all models only if their observations are."""
    problems = {name: problem for name, (problem, _) in fits.items()}
    adjustments = require_comparable(problems, pointwise=True, unequal_lags=k is None)
    observed = {name: _observations(name, *fit, adjustments[name]) for name, fit in fits.items()}
    scores: dict[str, Any]
    if k is None:
        scores = {name: loo(*fit, warn=False, **options) for name, fit in fits.items()}
        method = "leave-one-out cross-validation"
    else:
        options |= {"group_by": _groups(problems, group_by), "warn": False}
        scores = {name: kfold(*fit, k, **options) for name, fit in fits.items()}
        method = f"{next(iter(scores.values())).n_folds}-fold cross-validation"
        method += "" if group_by is None else " by group"
    first = next(iter(problems.values()))
    if any("likelihood" in outcome.feeds for outcome in first.outcomes):
        method = "one-step-ahead conditional scores"
    return _Scored(method, observed, scores, adjustments)


def _on_test(
    fits: Fits, test: Any, new_levels: bool, *, seed: int = DEFAULT_SEED, **settings: Any
) -> _Scored:
    for setting in (name for name, value in settings.items() if value is not None):
        raise StanflowError(f"a comparison on `test` makes no refits, so it takes no {setting!r}")
    held, scores = {}, {}
    for name, fit in fits.items():
        with _naming(name):
            held[name], scores[name] = log_score(*fit, test, new_levels=new_levels, seed=seed)
        if not np.isfinite(scores[name].elpd):
            raise StanflowError(
                f"cannot compare {name!r}. {doubts(scores[name].findings)[-1].message}"
            )
    return _Scored("held-out scores", held, scores, _comparable(held, causal=False))


def _on_future(fits: Fits, start: int, **options: Any) -> _Scored:
    later, scores = {}, {}
    for name, (problem, _) in fits.items():
        with _naming(name):
            later[name] = future_observations(problem, start)
    adjustments = _comparable(later, causal=True)
    for name, (_, tree) in fits.items():
        with _naming(name):
            scores[name] = leave_future_out(later[name], tree, **options)
    return _Scored("leave-future-out cross-validation", later, scores, adjustments)


def _comparable(later: Mapping[str, LaterObservations], *, causal: bool) -> dict[str, Adjustment]:
    adjustments = require_comparable(
        {name: each.problem for name, each in later.items()},
        pointwise=True,
        earlier_rows={name: each.earlier_rows for name, each in later.items()},
        unequal_lags=True,
        causal=causal,
    )
    if any(each.shared.sum() < 2 for each in adjustments.values()):
        raise StanflowError("a comparison needs two or more observations that all models describe")
    return adjustments


@contextmanager
def _naming(model: str) -> Iterator[None]:
    """Say which model an error is about."""
    try:
        yield
    except NotDerivableError as error:
        raise NotDerivableError(f"{model}: {error}", error.refusal) from None
    except DataError as error:
        raise DataError(f"{model}: {error}") from None


def _ranked(scored: _Scored, *, grouped: bool) -> Ranking:
    method, observed, adjustments = scored.method, scored.observed, scored.adjustments
    scores = {name: _adjusted(score, adjustments[name]) for name, score in scored.scores.items()}
    table = _table(scores)

    findings, doubted = [], []
    for name in table.index:
        caveats = [f for f in scores[name].findings if f.verdict is not Verdict.PASS]
        findings += [replace(f, message=f"{name}: {f.message}") for f in caveats]
        doubted += [name] if scores[name].warning else []
        if adjustments[name].pointwise.any():
            findings.append(Finding("compare", Verdict.NOTE, adjustments[name].note))
        if dropped := int(np.sum(~adjustments[name].shared)):
            message = (
                f"{name}: Its score leaves out {plural(dropped, 'observation')} that another "
                "model does not describe."
            )
            findings.append(Finding("compare", Verdict.NOTE, message))
    findings.sort(key=lambda finding: -finding.verdict.severity)

    best, second = table.index[:2]
    gaps = scores[best].elpd_i.values.ravel() - scores[second].elpd_i.values.ravel()
    units = independent_scores(scores[best])
    unit_gaps = units.values.ravel() - independent_scores(scores[second]).values.ravel()
    at = np.argsort(-np.abs(unit_gaps), kind="stable")[:_LARGEST]
    if not grouped:
        groups, unit = None, observed[best].unit
        places = np.flatnonzero(adjustments[best].shared)[at]
        names = pd.Index([observed[best].name(i) for i in places], name="observation")
    else:
        groups, unit = units.size, "one group"
        names = pd.Index(units["group"].values[at].astype(str), name="group")
    largest = pd.Series(unit_gaps[at], names, name="difference")
    sentence = conclude(table, method, len(gaps), groups)
    if unreliable := _unreliable(scores):
        sentence = (
            f"LOO cannot rank these models, since its scores of {listed(unreliable)} are "
            "unreliable. Refits or k-fold cross-validation can."
        )
        sentence += _ruled_out(scores, unreliable)
    elif doubted:
        sentence += f" The scores of {listed(doubted)} did not pass all their checks."
    table = _withheld(table, unreliable)
    return Ranking(table, scores, sentence, tuple(findings), method, unit, gaps, largest)


def _unreliable(scores: Mapping[str, Any]) -> list[str]:
    return [name for name, score in scores.items() if isinstance(score, Loo) and not score.reliable]


def _is_well_computed(score: Loo) -> bool:
    """Whether the fit and any refits passed their checks. A high Pareto k is only a warning."""
    return all(finding.verdict is not Verdict.FAIL for finding in score.findings)


def _ruled_out(scores: Mapping[str, Any], unreliable: list[str]) -> str:
    """Sentences on the unreliable models that lose to the best reliable one, whatever their LOO.

    A left-out density is a harmonic mean over the posterior, so the arithmetic mean bounds it from
    above. The draws give no bound from below, so an unreliable model is never said to win.
    """
    scores = {name: score for name, score in scores.items() if _is_well_computed(score)}
    reliable = [name for name in scores if name not in unreliable]
    if not reliable:
        return ""
    best, sentences = max(reliable, key=lambda name: scores[name].elpd), ""
    for name in (name for name in unreliable if name in scores):
        in_sample = scores[name].elpd_i.values + scores[name].p_loo_i.values
        gaps = scores[best].elpd_i.values.ravel() - in_sample.ravel()
        gap, error = gaps.sum(), standard_error(gaps)
        if gap >= max(ELPD_NO_DIFFERENCE, _clear_ses(len(gaps)) * error):
            sentences += (
                f" Even on the observations that it was fitted to, {name} predicts worse than "
                f"{best} does by LOO (elpd difference at least {gap:,.1f}, SE {error:,.1f})."
            )
    return sentences


def _observations(
    name: str, problem: Problem, tree: xr.DataTree, adjustment: Adjustment
) -> Observations:
    with _naming(name):
        observed = observations(problem, tree)
    if isinstance(observed, OwnObservations) and (
        observed.size != len(adjustment.shared) or any(o.transform for o in problem.outcomes)
    ):
        raise NotDerivableError(
            f"cannot compare {name!r}: its own `log_lik` must have one element for each of the "
            f"{len(adjustment.shared):,} observations, of an outcome that is not transformed."
        )
    return observed


def _groups(problems: Mapping[str, Problem], group_by: Any) -> Any:
    """The values of a named grouping, from any model that has it. A pooled model does not."""
    if not isinstance(group_by, str):
        return group_by
    errors = []
    for problem in problems.values():
        try:
            return group_values(problem, group_by)
        except StanflowError as error:
            errors.append(error)
    raise errors[0]


def _adjusted(score: Any, adjustment: Adjustment) -> Any:
    score = restricted(score, adjustment.shared)
    return rescored(score, score.elpd_i + adjustment.pointwise.reshape(score.elpd_i.shape))


def _table(scores: Mapping[str, Any]) -> pd.DataFrame:
    """ArviZ's table. Stacking exponentiates the scores, so it gets them relative to the best.

    ArviZ's `dse` divides by the number of scores, where its `se` divides by one less, and its
    `p_worse` takes `dse` as known. Both matter when the scores are those of a few groups.
    """
    flat = {name: independent_scores(score).values.ravel() for name, score in scores.items()}
    best = np.max(list(flat.values()), axis=0)
    relative = {
        name: replace(score, elpd_i=xr.DataArray(flat[name] - best), n_data_points=len(best))
        for name, score in scores.items()
    }
    with np.errstate(divide="ignore", invalid="ignore"):
        table = compare(relative, method="stacking", round_to="none")
        table["dse"] = [standard_error(flat[name] - flat[table.index[0]]) for name in table.index]
        table["p_worse"] = stdtr(len(best) - 1, -table["elpd_diff"] / table["dse"])
    return table


def _withheld(table: pd.DataFrame, unreliable: list[str]) -> pd.DataFrame:
    """The table without the scores of the `unreliable` models, and all that rests on them."""
    if unreliable:
        table.loc[unreliable, ["elpd", "se", "p"]] = np.nan
        table[["rank", "elpd_diff", "dse", "p_worse", "weight"]] = np.nan
    return table


def _clear_ses(units: int) -> float:
    """The SEs that are as improbable under a t distribution as `CLEAR_SES` are under a normal."""
    return float(stdtrit(units - 1, ndtr(CLEAR_SES)))


def conclude(table: pd.DataFrame, method: str, size: int, groups: int | None = None) -> str:
    """The result in a sentence that can be quoted (Sivula et al. 2025 for its limits)."""
    units, noun = (size, "observations") if groups is None else (groups, "groups")
    clear = _clear_ses(units)
    best, clauses = table.index[0], []
    for name, row in table.iloc[1:].iterrows():
        gap = abs(row.elpd_diff)
        relation = "not clearly better than" if gap < clear * row.dse else "better than"
        relation = "about as well as" if gap < ELPD_NO_DIFFERENCE else relation
        clauses.append(f"{relation} {name} (elpd difference {gap:,.1f}, SE {row.dse:,.1f})")
    scored = f"{size:,} observations" + ("" if groups is None else f" in {groups:,} groups")
    sentence = f"By {method} on {scored}, {best} predicts {listed(clauses, len(clauses))}."
    if units < ELPD_FEW_OBSERVATIONS:
        sentence += (
            f" With under {ELPD_FEW_OBSERVATIONS} {noun} the SE tends to be too small, and a clear "
            f"difference here needs {clear:.1f} SEs."
        )
    return sentence
