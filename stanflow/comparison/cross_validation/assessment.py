"""What the report says of prediction: LOO, its influential observations, and LOO-PIT."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array, Draws, count, take
from stanflow.comparison.cross_validation import loo_pit, psis, screening
from stanflow.comparison.cross_validation.elpd import Loo
from stanflow.comparison.cross_validation.observations import Observations, OwnObservations
from stanflow.comparison.cross_validation.scores import Posterior, Scores
from stanflow.dialect import either
from stanflow.errors import NotDerivableError
from stanflow.findings import Finding, Verdict
from stanflow.predictive.observed import title_of
from stanflow.problem import DEFAULT_SEED, Problem

# LOO-PIT uses at least this many draws, and more while draws x observations allows.
PIT_DRAWS = 1000
PIT_CELLS = 10_000_000
# The report fits a Pareto k to this many observations, and to any others whose weights are uneven.
REPORT_SMOOTHED = 200
# A value with this share of the thinned replicates beyond it will not be an outlier among all.
_WELL_INSIDE = 10 * loo_pit.FITTED_TAIL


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


def assess(problem: Problem, tree: xr.DataTree, *, seed: int = DEFAULT_SEED) -> LooCheck:
    """LOO and its reliability, as `loo` finds them, and the calibration of its predictions."""
    try:
        return _assess(Posterior.of(problem, tree), seed)
    except NotDerivableError as error:
        return LooCheck((Finding("loo", Verdict.NOT_CHECKED, f"LOO was not computed: {error}"),))


def _assess(posterior: Posterior, seed: int) -> LooCheck:
    observed, total = posterior.observed, posterior.size
    thinned = _thinned(posterior)
    signs, unchecked = None, ""
    try:
        signs = loo_pit.sides(observed, thinned, seed=seed)
    except NotDerivableError as error:
        unchecked = str(error)

    # A stream of its own: data simulated from the same seed must not match the tie-breaking.
    rng = np.random.default_rng([seed, *b"LOO-PIT"])
    scores, positions = _leave_out(posterior, thinned, signs, rng)
    scores.integrate_own_effects()
    influential = suspects = scores.high_k
    if signs is not None:
        for each in scores.integrated:
            own_signs = loo_pit.sides(observed, each.redrawn, seed=seed)[each.rows]
            positions[each.rows] = loo_pit.locate(own_signs, each.weights, rng)
            suspects = np.setdiff1d(suspects, each.rows)
        if count(thinned) < total:
            suspects = np.sort(suspects[positions["fitted_tail"][suspects] < _WELL_INSIDE])
            _locate_among_all(posterior, suspects, positions, rng)
        if scores.is_widespread:
            unchecked = "too many observations have a high Pareto k"
    outliers = influential[loo_pit.are_unexplained(positions)[influential]]
    scores.match_moments()

    pits = {} if unchecked else _by_outcome(observed, positions["pit"])
    result = scores.result(
        [*_reliability(scores, outliers), *scores.repairs(), *observed.caveats()]
    )
    findings = [
        *_headline(observed, result, influential),
        *result.findings,
        *(loo_pit.judge(name, values, len(pits)) for name, values in pits.items()),
        *_omissions(scores.estimates, unchecked, count(thinned) if pits else total, total),
    ]
    return LooCheck(tuple(findings), result, scores.influence, _table(scores, influential), pits)


def _thinned(posterior: Posterior) -> Draws:
    """The draws for LOO-PIT. The user's own `log_lik` has a row for every draw, so it keeps all."""
    observed, total = posterior.observed, posterior.size
    if isinstance(observed, OwnObservations):
        return posterior.draws
    step = max(total // max(PIT_DRAWS, PIT_CELLS // observed.size), 1)
    return take(posterior.draws, np.arange(total).reshape(posterior.chains, -1)[:, ::step].ravel())


def _leave_out(
    posterior: Posterior, thinned: Draws, signs: Array | None, rng: np.random.Generator
) -> tuple[Scores, Array]:
    """The scores from every draw, and each observation's `loo_pit.POSITION` from the thinned."""
    observed, r_eff = posterior.observed, posterior.r_eff
    has_all = count(thinned) == count(posterior.draws)
    smoothed = min(REPORT_SMOOTHED / observed.size, 1) if has_all else 0
    blocks, first, positions = [], 0, np.full(observed.size, np.nan, loo_pit.POSITION)
    for block in observed.log_lik(thinned):
        of_block, weights = psis.leave_out(block, r_eff, smoothed=smoothed)
        blocks.append(of_block)
        rows = slice(first, first := first + len(block))
        if signs is not None:
            positions[rows] = loo_pit.locate(signs[rows], weights, rng)
    estimates = psis.LeftOut.join(blocks)
    if not has_all:
        estimates = screening.leave_out(
            observed, posterior.draws, r_eff, estimates, smoothed=REPORT_SMOOTHED
        )
    return Scores(posterior, estimates), positions


def _by_outcome(observed: Observations, pit: Array) -> dict[str, Array]:
    owners = np.repeat([name for name, _ in observed.parts], [len(at) for _, at in observed.parts])
    names = loo_pit.checkable(observed)
    return {title_of(observed.problem, name): pit[owners == name] for name in names}


def _locate_among_all(
    posterior: Posterior, rows: Array, positions: Array, rng: np.random.Generator
) -> None:
    """Find the `positions` of the sorted `rows` again, with a replicate from every draw."""
    if not rows.size:
        return
    observed, draws, first = posterior.observed, posterior.draws, 0
    batches = (take(draws, slice(at, at + PIT_DRAWS)) for at in range(0, count(draws), PIT_DRAWS))
    signs = np.hstack(
        [loo_pit.sides(observed, batch, seed=int(rng.integers(2**31)))[rows] for batch in batches]
    )
    for block in observed.log_lik(draws, rows):
        at = slice(first, first := first + len(block))
        weights = psis.leave_out(block, posterior.r_eff)[1]
        positions[rows[at]] = loo_pit.locate(signs[at], weights, rng)


def _reliability(scores: Scores, outliers: Array) -> list[Finding]:
    """The findings on high Pareto k.

    A correct model has influential rows too, so only the `outliers`, which the model cannot
    explain, make a warning.
    """
    findings = [scores.unreliable(Verdict.NOT_CHECKED)] if scores.high_k.size else []
    if not outliers.size:
        return findings
    brief, message = scores.listing("The model cannot explain, and is pulled by,", outliers)
    advice = "Check the data there, or try a distribution with heavier tails."
    numbers = {"outliers": len(outliers)}
    return [
        *findings,
        Finding("loo", Verdict.WARNING, message, advice, numbers=numbers, brief=brief),
    ]


def _headline(observed: Observations, result: Loo, influential: Array) -> list[Finding]:
    """The score, if it is reliable."""
    if not result.reliable:
        return []
    brief = f"elpd_loo is {result.elpd:,.1f} (SE {result.se:,.1f})"
    message = f"{brief} with p_loo {result.p:,.1f}, leaving out {observed.unit} at a time."
    message += "" if influential.size else " No observation has undue influence."
    numbers = {"elpd": result.elpd, "se": result.se, "p_loo": result.p, "draws": result.n_samples}
    verdict = Verdict.NOTE if influential.size else Verdict.PASS
    return [Finding("loo", verdict, message, numbers=numbers, brief=brief)]


def _table(scores: Scores, rows: Array) -> pd.DataFrame:
    """The influential observations. One that could not be repaired has no elpd."""
    observed = scores.posterior.observed
    elpd = scores.estimates.elpd + observed.log_jacobian
    elpd[scores.high_k] = np.nan
    columns = {"position": rows + 1, "pareto_k": scores.influence[rows], "elpd": elpd[rows]}
    return pd.DataFrame(columns, pd.Index([observed.name(i) for i in rows], name="observation"))


def _omissions(
    estimates: psis.LeftOut, unchecked: str, pit_draws: int, total: int
) -> list[Finding]:
    """Say why LOO-PIT is missing, and what the report left out for speed."""
    notes = []
    if unchecked:
        notes.append(Finding("loo_pit", Verdict.NOTE, f"LOO-PIT was not computed: {unchecked}"))
    if pit_draws < total:
        message = f"For speed, LOO-PIT uses {pit_draws:,} of the {total:,} draws; LOO uses all."
        notes.append(Finding("loo_pit", Verdict.NOTE, message))
    if skipped := np.isnan(estimates.pareto_k).sum():
        message = (
            f"For speed, no Pareto k is fitted to {skipped:,} observations that cannot have undue "
            f"influence, as none of the {total:,} draws has twice their mean weight."
        )
        advice = either(python="`fit.loo()` gives every k.", shell="")
        notes.append(Finding("loo", Verdict.PASS, message, advice))
    return notes
