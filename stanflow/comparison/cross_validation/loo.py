"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, in blocks of rows."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array, Draws, count, take
from stanflow.comparison.cross_validation import loo_pit, psis, screening
from stanflow.comparison.cross_validation.elpd import Loo, summed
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
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.draws import parameters_of

FEWEST_DRAWS = 100
MOST_REFITS = 30
# LOO-PIT uses at least this many draws, and more while draws x observations allows.
PIT_DRAWS = 1000
PIT_CELLS = 10_000_000
# The report fits a Pareto k to this many observations, and to any others whose weights are uneven.
REPORT_SMOOTHED = 200
# With this share of a thousand replicates beyond it, a value is no outlier among more of them.
_WELL_INSIDE = 10 * loo_pit.FITTED_TAIL
_NAMED = 3


@dataclass(frozen=True)
class LooCheck:
    """What the report says of prediction. `elpd` is None where LOO cannot be had."""

    findings: tuple[Finding, ...]
    elpd: Loo | None = None
    pareto_k: Array = field(default_factory=lambda: np.empty(0))
    influential: pd.DataFrame = field(default_factory=pd.DataFrame)
    pit: dict[str, Array] = field(default_factory=dict)

    @property
    def calibration(self) -> dict[str, loo_pit.Curve]:
        return {name: loo_pit.curve(pit) for name, pit in self.pit.items() if len(pit)}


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
    found, draws, total = _inputs(problem, tree)
    r_eff = psis.relative_efficiency(draws, tree["posterior"].sizes.get("chain", 1))
    left = psis.LeftOut.join(psis.leave_out(block, r_eff)[0] for block in found.log_lik(draws))
    findings = found.caveats()
    high = _influential(left, total)
    if refit and high.size:
        if high.size > MOST_REFITS:
            raise StanflowError(
                f"{high.size:,} observations have a high Pareto k, and each needs a fit of its "
                f"own. Beyond {MOST_REFITS}, use `kfold()`, which needs ten fits."
            )
        high = np.sort(high)
        left.elpd[high], refitted = refit_log_scores(
            found, tree, list(high[:, None]), executor, settings
        )
        left.pareto_k[high] = 0
        findings += refitted
    elif high.size:
        findings.insert(0, _unreliable(found, left, high, total, Verdict.WARNING))
    findings = distrust(problem, tree) + findings
    if warn:
        raise_warnings(findings)
    return _result(found, left, total, findings)


def assess(problem: Problem, tree: xr.DataTree, *, seed: int = DEFAULT_SEED) -> LooCheck:
    """LOO and its reliability, as `loo` finds them, and the calibration of its predictions."""
    try:
        return _assess(problem, tree, seed)
    except NotDerivableError as error:
        return LooCheck((Finding("loo", Verdict.NOT_CHECKED, f"LOO was not computed: {error}"),))


def _inputs(problem: Problem, tree: xr.DataTree) -> tuple[Observations, Draws, int]:
    found, posterior = observations(problem, tree), tree.children["posterior"]
    draws = parameters_of(problem, posterior)
    if draws and count(draws) < FEWEST_DRAWS:
        raise NotDerivableError(
            f"LOO needs at least {FEWEST_DRAWS} draws, and this fit has {count(draws)}: draw more."
        )
    return found, draws, count(draws) if draws else PIT_DRAWS


def _result(found: Observations, left: psis.LeftOut, draws: int, findings: list[Finding]) -> Loo:
    jacobian = found.log_jacobian
    return Loo(
        **summed(found, left.elpd, left.lppd, draws, findings),
        pareto_k=found.labelled(left.pareto_k, "pareto_k"),
        p_loo_i=found.labelled(left.lppd - left.elpd, "p_loo_i"),
        log_jacobian=found.labelled(jacobian, "log_jacobian") if jacobian.any() else None,
    )


def _assess(problem: Problem, tree: xr.DataTree, seed: int) -> LooCheck:
    found, draws, total = _inputs(problem, tree)
    chains = tree["posterior"].sizes.get("chain", 1)
    simulable = bool(draws) and not isinstance(found, OwnObservations)
    step = max(total // max(PIT_DRAWS, PIT_CELLS // found.size), 1) if simulable else 1
    some = take(draws, np.arange(total).reshape(chains, -1)[:, ::step].ravel()) if draws else {}
    signs, unchecked = None, []
    try:
        if not simulable:
            raise NotDerivableError("it needs parameters and a derived log-likelihood")
        signs = loo_pit.sides(found, some, seed=seed)
    except NotDerivableError as error:
        unchecked = [Finding("loo_pit", Verdict.NOTE, f"LOO-PIT was not computed: {error}")]

    r_eff = psis.relative_efficiency(draws, chains)
    # A stream of its own: data simulated from the same seed must not match the tie-breaking.
    rng = np.random.default_rng([seed, *b"LOO-PIT"])
    blocks, first = [], 0
    pit, tail = np.full((2, found.size), np.nan)
    for block in found.log_lik(some):
        estimates, weights = psis.leave_out(
            block, r_eff, smoothed=min(REPORT_SMOOTHED / found.size, 1) if step == 1 else 0
        )
        blocks.append(estimates)
        rows = slice(first, first := first + len(block))
        if signs is not None:
            pit[rows], tail[rows] = loo_pit.locate(signs[rows], weights, rng)
    left = psis.LeftOut.join(blocks)
    if step > 1:
        left = screening.leave_out(found, draws, r_eff, left, smoothed=REPORT_SMOOTHED)

    high = _influential(left, total)
    if signs is None or not high.size:
        outliers = high[:0]
    elif step == 1:
        outliers = loo_pit.unexplained(signs, tail, high)
    else:
        equal = np.broadcast_to(1 / count(some), (len(high), count(some)))
        suspects = high[loo_pit.locate(signs[high], equal, rng)[1] < _WELL_INSIDE]
        outliers = _outliers(found, draws, r_eff, suspects, rng)

    owners = np.repeat([name for name, _ in found.parts], [len(at) for _, at in found.parts])
    names = loo_pit.checkable(found) if signs is not None else []
    pits = {title_of(problem, name): pit[owners == name] for name in names}
    reliability = _reliability(found, left, high, outliers, total)
    result = _result(found, left, total, [*reliability, *found.caveats()])
    findings = [
        _headline(found, result, reliability),
        *result.findings,
        *(loo_pit.judge(name, values, len(pits)) for name, values in pits.items()),
        *unchecked,
        *_shortcuts(left, count(some) if pits else total, total),
    ]
    influential = pd.DataFrame(
        {
            "position": high + 1,
            "pareto_k": left.pareto_k[high],
            "elpd": (left.elpd + found.log_jacobian)[high],
        },
        pd.Index([found.name(i) for i in high], name="observation"),
    )
    return LooCheck(tuple(findings), result, left.pareto_k, influential, pits)


def _influential(left: psis.LeftOut, draws: int) -> Array:
    """Observations whose estimate is unreliable, worst first; even weights are harmless."""
    high = np.flatnonzero((left.pareto_k > pareto_k_limit(draws)) & (left.unevenness >= psis.EVEN))
    return high[np.argsort(-left.pareto_k[high], kind="stable")]


def _outliers(
    found: Observations, draws: Draws, r_eff: float, suspects: Array, rng: np.random.Generator
) -> Array:
    """Those of `suspects` that the model cannot explain, by a replicate from every draw."""
    if not suspects.size:
        return suspects
    rows = np.sort(suspects)
    batches = (take(draws, slice(at, at + PIT_DRAWS)) for at in range(0, count(draws), PIT_DRAWS))
    signs = np.hstack(
        [loo_pit.sides(found, batch, seed=int(rng.integers(2**31)))[rows] for batch in batches]
    )
    tail, first = np.empty(len(rows)), 0
    for block in found.log_lik(draws, rows):
        at = slice(first, first := first + len(block))
        tail[at] = loo_pit.locate(signs[at], psis.leave_out(block, r_eff)[1], rng)[1]
    # The false alarms are shared among all the observations, not only among these.
    tail *= found.size / len(rows)
    outliers = rows[loo_pit.unexplained(signs, tail, np.arange(len(rows)))]
    return np.asarray(suspects[np.isin(suspects, outliers)])


def _reliability(
    found: Observations, left: psis.LeftOut, high: Array, outliers: Array, draws: int
) -> list[Finding]:
    """A right model has influential rows too: only one that it cannot explain is an alarm."""
    if not high.size:
        return []
    findings = []
    if outliers.size:
        findings.append(
            Finding(
                "loo",
                Verdict.WARNING,
                f"The model cannot explain, and is pulled by, {_listed(found, left, outliers)}.",
                "Check the data there, or try a distribution with heavier tails.",
                numbers={"outliers": len(outliers)},
            )
        )
    few = high.size <= max(_NAMED, 0.01 * found.size) and left.pareto_k[high[0]] < 1
    verdict = Verdict.NOTE if few else Verdict.NOT_CHECKED
    return [*findings, _unreliable(found, left, high, draws, verdict)]


def _unreliable(
    found: Observations, left: psis.LeftOut, high: Array, draws: int, verdict: Verdict
) -> Finding:
    remedy = "Refit without each: pass `refit=True` to `fit.loo` or `compare`."
    if high.size > 10:
        remedy = "Use k-fold instead: `fit.kfold()`, or `k=10` in `compare`."
    return Finding(
        "loo",
        verdict,
        f"LOO is unreliable for {high.size:,} of {found.size:,} observations, whose Pareto k is "
        f"above {pareto_k_limit(draws):.2g}: {_listed(found, left, high)}.",
        remedy,
        numbers={"high_k": int(high.size), "largest_k": min(float(left.pareto_k[high[0]]), 1e9)},
    )


def _listed(found: Observations, left: psis.LeftOut, rows: Array) -> str:
    named = "; ".join(f"{found.name(i)}, k = {left.pareto_k[i]:.2f}" for i in rows[:_NAMED])
    return f"{named}; and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else named


def _headline(found: Observations, result: Loo, reliability: list[Finding]) -> Finding:
    message = (
        f"elpd_loo is {result.elpd:,.1f} (SE {result.se:,.1f}) with p_loo {result.p:,.1f}, "
        f"leaving out {found.unit} at a time."
    )
    numbers = {"elpd": result.elpd, "se": result.se, "p_loo": result.p, "draws": result.n_samples}
    headline = Finding("loo", Verdict.PASS, message, numbers=numbers)
    if reliability:
        return replace(headline, verdict=Verdict.NOTE)
    return replace(headline, message=f"{message} No observation has undue influence.")


def _shortcuts(left: psis.LeftOut, pit_draws: int, total: int) -> list[Finding]:
    notes = []
    if pit_draws < total:
        message = f"For speed, LOO-PIT uses {pit_draws:,} of the {total:,} draws; LOO uses all."
        notes.append(Finding("loo_pit", Verdict.NOTE, message))
    if skipped := np.isnan(left.pareto_k).sum():
        message = (
            f"For speed, no Pareto k is fitted to {skipped:,} observations that cannot have undue "
            f"influence, as none of the {total:,} draws has twice their mean weight."
        )
        notes.append(Finding("loo", Verdict.PASS, message, "`fit.loo()` gives every k."))
    return notes
