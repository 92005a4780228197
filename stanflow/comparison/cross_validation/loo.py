"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from stanflow.comparison.cross_validation import tails
from stanflow.comparison.cross_validation.elpd import Loo
from stanflow.comparison.cross_validation.refit import refit_log_scores
from stanflow.comparison.cross_validation.scores import MOST_SINGLY, Posterior, Scores
from stanflow.diagnostics.trust import distrust
from stanflow.errors import StanflowError
from stanflow.findings import Verdict, raise_warnings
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
    findings, rows = [*scores.repairs(), *observed.caveats()], np.sort(scores.high_k)
    if refit and rows.size:
        if rows.size > MOST_SINGLY:
            raise StanflowError(
                f"{rows.size:,} observations have a high Pareto k, and each needs a fit of its "
                f"own. Beyond {MOST_SINGLY}, use `kfold()`, which needs ten fits."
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
