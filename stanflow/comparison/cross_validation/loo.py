"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, in blocks of rows."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array, Draws, count, take
from stanflow.comparison.cross_validation import loo_pit, psis, screening
from stanflow.comparison.cross_validation.elpd import Loo, elpd_fields
from stanflow.comparison.cross_validation.observations import (
    Observations,
    OwnObservations,
    observations,
)
from stanflow.comparison.cross_validation.refit import refit_log_scores
from stanflow.diagnostics.trust import distrust
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.findings import Finding, Verdict, pareto_k_limit, raise_warnings
from stanflow.predictive.observed import title_of
from stanflow.predictive.thresholds import FEWEST_PSIS_DRAWS
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.draws import parameters_of

MOST_REFITS = 30
# LOO-PIT uses at least this many draws, and more while draws x observations allows.
PIT_DRAWS = 1000
PIT_CELLS = 10_000_000
# The report fits a Pareto k to this many observations, and to any others whose weights are uneven.
REPORT_SMOOTHED = 200
# A value with this share of the thinned replicates beyond it will not be an outlier among all.
_WELL_INSIDE = 10 * loo_pit.FITTED_TAIL
_NAMED = 3


@dataclass(frozen=True)
class LooCheck:
    """What the report says of prediction. `elpd` is None if LOO could not be computed."""

    findings: tuple[Finding, ...]
    elpd: Loo | None = None
    pareto_k: Array = field(default_factory=lambda: np.empty(0))
    influential: pd.DataFrame = field(default_factory=pd.DataFrame)
    pit: dict[str, Array] = field(default_factory=dict)

    @property
    def calibration(self) -> dict[str, loo_pit.Curve]:
        return {name: loo_pit.curve(pit) for name, pit in self.pit.items() if len(pit)}


@dataclass(frozen=True)
class _Scores:
    """The PSIS-LOO estimates of all the observations, from a number of posterior `draws`."""

    observed: Observations
    estimates: psis.LeftOut
    draws: int

    @cached_property
    def high_k(self) -> Array:
        """The observations with a high Pareto k, worst first. Even weights do no harm."""
        k, uneven = self.estimates.pareto_k, self.estimates.unevenness >= psis.EVEN
        rows = np.flatnonzero((k > pareto_k_limit(self.draws)) & uneven)
        return rows[np.argsort(-k[rows], kind="stable")]

    def result(self, findings: list[Finding]) -> Loo:
        observed, estimates, jacobian = self.observed, self.estimates, self.observed.log_jacobian
        return Loo(
            **elpd_fields(observed, estimates.elpd, estimates.lppd, self.draws, findings),
            pareto_k=observed.labelled(estimates.pareto_k, "pareto_k"),
            p_loo_i=observed.labelled(estimates.lppd - estimates.elpd, "p_loo_i"),
            log_jacobian=observed.labelled(jacobian, "log_jacobian") if jacobian.any() else None,
        )

    def reliability(self, outliers: Array) -> list[Finding]:
        """The report's findings on high Pareto k.

        A correct model has influential rows too, so only the `outliers`, which the model cannot
        explain, make a warning.
        """
        if not self.high_k.size:
            return []
        few = self.high_k.size <= max(_NAMED, 0.01 * self.observed.size)
        mild = few and self.estimates.pareto_k[self.high_k[0]] < 1
        unreliable = self.unreliable(Verdict.NOTE if mild else Verdict.NOT_CHECKED)
        if not outliers.size:
            return [unreliable]
        brief, message = self._listing("The model cannot explain, and is pulled by,", outliers)
        advice = "Check the data there, or try a distribution with heavier tails."
        numbers = {"outliers": len(outliers)}
        warning = Finding("loo", Verdict.WARNING, message, advice, numbers=numbers, brief=brief)
        return [warning, unreliable]

    def unreliable(self, verdict: Verdict) -> Finding:
        rows, largest = self.high_k, float(self.estimates.pareto_k[self.high_k[0]])
        opening = (
            f"LOO is unreliable for {rows.size:,} of {self.observed.size:,} observations, whose "
            f"Pareto k is above {pareto_k_limit(self.draws):.2g}:"
        )
        brief, message = self._listing(opening, rows)
        remedy = "Refit without each: pass `refit=True` to `fit.loo` or `compare`."
        if rows.size > 10:
            remedy = "Use k-fold instead: `fit.kfold()`, or `k=10` in `compare`."
        numbers = {"high_k": int(rows.size), "largest_k": min(largest, 1e9)}
        return Finding("loo", verdict, message, remedy, numbers=numbers, brief=brief)

    def _listing(self, opening: str, rows: Array) -> tuple[str, str]:
        """A brief that names only the first of `rows`, and a message that names the first few."""
        k = self.estimates.pareto_k
        named = [f"{self.observed.name(i)}, k = {k[i]:.2f}" for i in rows[:_NAMED]]
        named += [f"and {len(rows) - _NAMED:,} more"] if len(rows) > _NAMED else []
        return f"{opening} {named[0]}", f"{opening} {'; '.join(named)}."


def loo(
    problem: Problem,
    tree: xr.DataTree,
    *,
    refit: bool = False,
    executor: Executor | None = None,
    warn: bool = True,
    **settings: Any,
) -> Loo:
    """PSIS-LOO from every draw. With `refit`, observations with a high Pareto k are refitted.

    `settings` are the sampler's, for the refits.
    """
    if settings and not refit:
        raise StanflowError(
            f"LOO has no option {next(iter(settings))!r}; a sampler's settings need refit=True"
        )
    observed, draws, total = _inputs(problem, tree)
    r_eff = psis.relative_efficiency(draws, tree["posterior"].sizes.get("chain", 1))
    blocks = (psis.leave_out(block, r_eff)[0] for block in observed.log_lik(draws))
    scores, findings = _Scores(observed, psis.LeftOut.join(blocks), total), observed.caveats()
    rows = np.sort(scores.high_k)
    if refit and rows.size:
        if rows.size > MOST_REFITS:
            raise StanflowError(
                f"{rows.size:,} observations have a high Pareto k, and each needs a fit of its "
                f"own. Beyond {MOST_REFITS}, use `kfold()`, which needs ten fits."
            )
        exact, refitted = refit_log_scores(observed, tree, list(rows[:, None]), executor, settings)
        scores.estimates.elpd[rows], scores.estimates.pareto_k[rows] = exact, 0
        findings += refitted
    elif rows.size:
        findings.insert(0, scores.unreliable(Verdict.WARNING))
    findings = distrust(problem, tree) + findings
    if warn:
        raise_warnings(findings)
    return scores.result(findings)


def assess(problem: Problem, tree: xr.DataTree, *, seed: int = DEFAULT_SEED) -> LooCheck:
    """LOO and its reliability, as `loo` finds them, and the calibration of its predictions."""
    try:
        return _assess(problem, tree, seed)
    except NotDerivableError as error:
        return LooCheck((Finding("loo", Verdict.NOT_CHECKED, f"LOO was not computed: {error}"),))


def _inputs(problem: Problem, tree: xr.DataTree) -> tuple[Observations, Draws, int]:
    observed, posterior = observations(problem, tree), tree.children["posterior"]
    draws = parameters_of(problem, posterior)
    if draws and count(draws) < FEWEST_PSIS_DRAWS:
        raise NotDerivableError(
            f"LOO needs at least {FEWEST_PSIS_DRAWS} draws, and this fit has {count(draws)}: "
            "draw more."
        )
    return observed, draws, count(draws) if draws else PIT_DRAWS


def _assess(problem: Problem, tree: xr.DataTree, seed: int) -> LooCheck:
    observed, draws, total = _inputs(problem, tree)
    chains = tree["posterior"].sizes.get("chain", 1)
    simulable = bool(draws) and not isinstance(observed, OwnObservations)
    step = max(total // max(PIT_DRAWS, PIT_CELLS // observed.size), 1) if simulable else 1
    thinned = take(draws, np.arange(total).reshape(chains, -1)[:, ::step].ravel()) if draws else {}
    signs, unchecked = None, []
    try:
        if not simulable:
            raise NotDerivableError("it needs parameters and a derived log-likelihood")
        signs = loo_pit.sides(observed, thinned, seed=seed)
    except NotDerivableError as error:
        unchecked = [Finding("loo_pit", Verdict.NOTE, f"LOO-PIT was not computed: {error}")]

    r_eff = psis.relative_efficiency(draws, chains)
    # A stream of its own: data simulated from the same seed must not match the tie-breaking.
    rng = np.random.default_rng([seed, *b"LOO-PIT"])
    blocks, first = [], 0
    smoothed = min(REPORT_SMOOTHED / observed.size, 1) if step == 1 else 0
    pit, tail = np.full((2, observed.size), np.nan)
    for block in observed.log_lik(thinned):
        of_block, weights = psis.leave_out(block, r_eff, smoothed=smoothed)
        blocks.append(of_block)
        rows = slice(first, first := first + len(block))
        if signs is not None:
            pit[rows], tail[rows] = loo_pit.locate(signs[rows], weights, rng)
    estimates = psis.LeftOut.join(blocks)
    if step > 1:
        estimates = screening.leave_out(observed, draws, r_eff, estimates, smoothed=REPORT_SMOOTHED)

    scores = _Scores(observed, estimates, total)
    high_k = scores.high_k
    if signs is None or not high_k.size:
        outliers = high_k[:0]
    elif step == 1:
        outliers = loo_pit.unexplained(signs, tail, high_k)
    else:
        equal = np.broadcast_to(1 / count(thinned), (len(high_k), count(thinned)))
        suspects = high_k[loo_pit.locate(signs[high_k], equal, rng)[1] < _WELL_INSIDE]
        outliers = _outliers(observed, draws, r_eff, suspects, rng)

    owners = np.repeat([name for name, _ in observed.parts], [len(at) for _, at in observed.parts])
    names = loo_pit.checkable(observed) if signs is not None else []
    pits = {title_of(problem, name): pit[owners == name] for name in names}
    reliability = scores.reliability(outliers)
    result = scores.result([*reliability, *observed.caveats()])
    findings = [
        _headline(observed, result, reliability),
        *result.findings,
        *(loo_pit.judge(name, values, len(pits)) for name, values in pits.items()),
        *unchecked,
        *_shortcuts(estimates, count(thinned) if pits else total, total),
    ]
    elpd = estimates.elpd + observed.log_jacobian
    columns = {"position": high_k + 1, "pareto_k": estimates.pareto_k[high_k], "elpd": elpd[high_k]}
    influential = pd.DataFrame(
        columns, pd.Index([observed.name(i) for i in high_k], name="observation")
    )
    return LooCheck(tuple(findings), result, estimates.pareto_k, influential, pits)


def _outliers(
    observed: Observations, draws: Draws, r_eff: float, suspects: Array, rng: np.random.Generator
) -> Array:
    """The `suspects` that the model cannot explain, judged by a replicate from every draw."""
    if not suspects.size:
        return suspects
    rows = np.sort(suspects)
    batches = (take(draws, slice(at, at + PIT_DRAWS)) for at in range(0, count(draws), PIT_DRAWS))
    signs = np.hstack(
        [loo_pit.sides(observed, batch, seed=int(rng.integers(2**31)))[rows] for batch in batches]
    )
    tail, first = np.empty(len(rows)), 0
    for block in observed.log_lik(draws, rows):
        at = slice(first, first := first + len(block))
        tail[at] = loo_pit.locate(signs[at], psis.leave_out(block, r_eff)[1], rng)[1]
    # The false alarms are shared among all the observations, not only among these.
    tail *= observed.size / len(rows)
    outliers = rows[loo_pit.unexplained(signs, tail, np.arange(len(rows)))]
    return np.asarray(suspects[np.isin(suspects, outliers)])


def _headline(observed: Observations, result: Loo, reliability: list[Finding]) -> Finding:
    brief = f"elpd_loo is {result.elpd:,.1f} (SE {result.se:,.1f})"
    message = f"{brief} with p_loo {result.p:,.1f}, leaving out {observed.unit} at a time."
    message += "" if reliability else " No observation has undue influence."
    numbers = {"elpd": result.elpd, "se": result.se, "p_loo": result.p, "draws": result.n_samples}
    verdict = Verdict.NOTE if reliability else Verdict.PASS
    return Finding("loo", verdict, message, numbers=numbers, brief=brief)


def _shortcuts(estimates: psis.LeftOut, pit_draws: int, total: int) -> list[Finding]:
    """Say what the report left out for speed."""
    notes = []
    if pit_draws < total:
        message = f"For speed, LOO-PIT uses {pit_draws:,} of the {total:,} draws; LOO uses all."
        notes.append(Finding("loo_pit", Verdict.NOTE, message))
    if skipped := np.isnan(estimates.pareto_k).sum():
        message = (
            f"For speed, no Pareto k is fitted to {skipped:,} observations that cannot have undue "
            f"influence, as none of the {total:,} draws has twice their mean weight."
        )
        notes.append(Finding("loo", Verdict.PASS, message, "`fit.loo()` gives every k."))
    return notes
