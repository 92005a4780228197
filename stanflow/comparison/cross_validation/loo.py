"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from stanflow.comparison.cross_validation import tails
from stanflow.comparison.cross_validation.elpd import Loo
from stanflow.comparison.cross_validation.refit import (
    FEWEST_EFFECTIVE,
    log_scores,
    refit_scores,
    rough_scores,
)
from stanflow.comparison.cross_validation.scores import MOST_SINGLY, Posterior, Scores
from stanflow.diagnostics.trust import distrust
from stanflow.dialect import either
from stanflow.errors import StanflowError
from stanflow.findings import Finding, Verdict, raise_warnings
from stanflow.problem import Problem


def loo(
    problem: Problem,
    tree: xr.DataTree,
    *,
    refit: bool = False,
    executor: Executor | None = None,
    warn: bool = True,
    **settings: Any,
) -> Loo:
    """PSIS-LOO from every draw, with the observations whose Pareto k is high repaired.

    Their own effects are integrated out. The rest are moment matched, or with `refit` refitted.
    `settings` are the sampler's, for the refits.
    """
    if settings and not refit:
        raise StanflowError(
            f"LOO has no option {next(iter(settings))!r}; a sampler's settings need refit=True"
        )
    posterior = Posterior.of(problem, tree)
    observed = posterior.observed
    every = np.arange(observed.size)
    scores = Scores(posterior, tails.leave_out(observed, posterior.draws, posterior.r_eff, every))
    scores.integrate_own_effects()
    if not refit:
        scores.match_moments()
    refitted = _refit(scores, tree, executor, settings) if refit and scores.high_k.size else []
    findings = [*scores.repairs(), *observed.caveats(), *refitted]
    if scores.high_k.size:
        findings.insert(0, scores.unreliable(Verdict.WARNING))
    findings = distrust(problem, tree) + findings
    if warn:
        raise_warnings(findings)
    return scores.result(findings)


def _refit(
    scores: Scores, tree: xr.DataTree, executor: Executor | None, settings: dict[str, Any]
) -> list[Finding]:
    """Score each observation with a high Pareto k by a fit without it.

    Few draws of such a fit come near an observation that is far out, and its score is then much too
    low. Moment matching does not have that fault, so it is preferred there if it succeeds.
    """
    observed, estimates, rows = scores.posterior.observed, scores.estimates, np.sort(scores.high_k)
    if rows.size > MOST_SINGLY:
        raise StanflowError(
            f"{rows.size:,} observations have a high Pareto k, and each needs a fit of its "
            f"own. Beyond {MOST_SINGLY}, use {either(python='`kfold()`', shell='`--kfold 10`')}, "
            "which needs ten fits."
        )
    held_out = list(rows[:, None])
    values, findings = refit_scores(observed, tree, held_out, executor, settings, log_scores)
    estimates.elpd[rows], ess = values.T
    estimates.pareto_k[rows[ess >= FEWEST_EFFECTIVE]] = 0
    scores.match_moments()
    kept = ~np.isin(rows, scores.matched)
    estimates.pareto_k[rows[kept]] = 0
    return findings + rough_scores(observed, rows[kept], ess[kept], rows.size)
