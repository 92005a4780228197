"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, in blocks of rows."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.checks import loo_pit, psis
from stanflow.checks.elpd import Loo, raise_warnings, summed
from stanflow.checks.heldout import Observations, OwnObservations, observations
from stanflow.checks.observed import title_of
from stanflow.checks.refit import refit_log_scores
from stanflow.checks.trust import distrust
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.findings import Finding, Verdict, pareto_k_limit
from stanflow.inference.draws import Array, Draws, count, parameters_of, take
from stanflow.problem import DEFAULT_SEED, Problem

FEWEST_DRAWS = 100
MOST_REFITS = 30
# The report keeps at least this many draws, and more while draws x observations allows.
REPORT_DRAWS = 1000
REPORT_CELLS = 10_000_000
# It fits a Pareto k to this many observations, and to any others whose weights are uneven.
REPORT_SMOOTHED = 200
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
    high = np.flatnonzero(left.pareto_k > pareto_k_limit(total))
    if refit and high.size:
        if high.size > MOST_REFITS:
            raise StanflowError(
                f"{high.size:,} observations have a high Pareto k, and each needs a fit of its "
                f"own. Beyond {MOST_REFITS}, use `kfold()`, which needs ten fits."
            )
        left.elpd[high], refitted = refit_log_scores(
            found, tree, list(high[:, None]), executor, settings
        )
        left.pareto_k[high] = 0
        findings += refitted
    elif (high := _influential(left, total)).size:
        findings.insert(0, _unreliable(found, left, high, total, Verdict.WARNING))
    findings = distrust(problem, tree) + findings
    if warn:
        raise_warnings(findings)
    return _result(found, left, total, findings)


def assess(problem: Problem, tree: xr.DataTree, *, seed: int = DEFAULT_SEED) -> LooCheck:
    """LOO, its reliability and its calibration in one pass; on a long table, from fewer draws."""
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
    return found, draws, count(draws) if draws else REPORT_DRAWS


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
    chains, derived = (
        tree["posterior"].sizes.get("chain", 1),
        not isinstance(found, OwnObservations),
    )
    step = max(total // max(REPORT_DRAWS, REPORT_CELLS // found.size), 1) if derived else 1
    if draws and step > 1:
        draws = take(draws, np.arange(total).reshape(chains, -1)[:, ::step].ravel())
    used = count(draws) if draws else total
    signs, unchecked = None, []
    try:
        if not (derived and draws):
            raise NotDerivableError("it needs parameters and a derived log-likelihood")
        signs = loo_pit.sides(found, draws, seed=seed)
    except NotDerivableError as error:
        unchecked = [Finding("loo_pit", Verdict.NOTE, f"LOO-PIT was not computed: {error}")]

    r_eff = psis.relative_efficiency(draws, chains)
    # A stream of its own: data simulated from the same seed must not match the tie-breaking.
    rng = np.random.default_rng([seed, *b"LOO-PIT"])
    blocks, first = [], 0
    pit, tail = np.full((2, found.size), np.nan)
    for block in found.log_lik(draws):
        estimates, weights = psis.leave_out(
            block, r_eff, smoothed=min(REPORT_SMOOTHED / found.size, 1)
        )
        blocks.append(estimates)
        rows = slice(first, first := first + len(block))
        if signs is not None:
            pit[rows], tail[rows] = loo_pit.locate(signs[rows], weights, rng)
    left = psis.LeftOut.join(blocks)

    owners = np.repeat([name for name, _ in found.parts], [len(at) for _, at in found.parts])
    names = loo_pit.checkable(found) if signs is not None else []
    pits = {title_of(problem, name): pit[owners == name] for name in names}
    high = _influential(left, used)
    outliers = high[:0] if signs is None else loo_pit.unexplained(signs, tail, high)
    reliability = _reliability(found, left, high, outliers, used)
    result = _result(found, left, used, [*reliability, *found.caveats()])
    findings = [
        _headline(found, result, reliability),
        *result.findings,
        *(loo_pit.judge(name, values, len(pits)) for name, values in pits.items()),
        *unchecked,
        *_shortcuts(left, used, total),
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


def _shortcuts(left: psis.LeftOut, used: int, total: int) -> list[Finding]:
    taken = [f"uses {used:,} of the {total:,} draws"] if used < total else []
    if skipped := np.isnan(left.pareto_k).sum():
        taken.append(f"fits no Pareto k to {skipped:,} observations whose weights are nearly equal")
    message = f"For speed, LOO here {' and '.join(taken)}."
    return [Finding("loo", Verdict.NOTE, message, "`fit.loo()` does it all.")] if taken else []
