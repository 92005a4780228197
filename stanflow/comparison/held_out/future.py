"""Leave-future-out cross-validation: each row is scored given the rows before it.

See Bürkner, Gabry and Vehtari (2020), "Approximate leave-future-out cross-validation for Bayesian
time series models". The last rows are taken out of the fit at hand, for as long as Pareto k allows.
The others are added one by one to a refit, which is made anew whenever k is too high.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLFO

from stanflow.arrays import Array, Draws, count
from stanflow.comparison.cross_validation import psis
from stanflow.comparison.cross_validation.elpd import PrintsFindings, elpd_fields
from stanflow.comparison.cross_validation.observations import LaterObservations, Observations
from stanflow.comparison.cross_validation.refit import mean_and_ess, refit_scores, rough_scores
from stanflow.comparison.cross_validation.scores import Posterior
from stanflow.derive.recognize.history import plugged_in
from stanflow.diagnostics.trust import distrust
from stanflow.errors import DataError, StanflowError
from stanflow.findings import Finding, Verdict, doubts, pareto_k_limit
from stanflow.predictive.observed import title_of
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.quantities.forecast.coming_rows import (
    has_ordered_rows,
    require_time_first,
    time_indexes,
)
from stanflow.quantities.prediction.certificate import few_draws
from stanflow.quantities.prediction.template import row_size, with_sizes
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.simulate import with_summaries_held
from stanflow.wording import plural

_ACTION = "leave out the future of"
_BLOCK = 50
_CUTS = 3
# Taking rows out widens the posterior, and Pareto k then tends to come out too low.
_BACKWARD_K = 0.5


@dataclass(kw_only=True, repr=False)
class LeaveFutureOut(PrintsFindings, ELPDDataLFO):  # type: ignore[misc]
    """The result of leave-future-out cross-validation: ArviZ's `ELPDData`, with findings.

    `pareto_k` is that of the weights behind each score, and 0 where there was a refit. `refits`
    are the rows, from 1, that a refit was made just before.
    """

    findings: Sequence[Finding] = ()


def future_observations(problem: Problem, start: Any) -> LaterObservations:
    """The observations from row `start` on, which counts from 1."""
    for code in (problem.derivation.pointwise, problem.derivation.masked):
        problem.require(code)
    require_time_first(problem, _ACTION)
    rows = with_sizes(problem)[1].data[row_size(problem)]
    if not isinstance(start, Integral) or not 2 <= int(start) < rows:
        raise StanflowError(
            f"future must be the number of the first row to predict, from 2 to {rows - 1}, not "
            f"{start!r}."
        )
    return LaterObservations(problem, earlier_rows=int(start) - 1)


def leave_future_out(
    later: LaterObservations, tree: xr.DataTree, executor: Executor | None = None, **settings: Any
) -> LeaveFutureOut:
    """One-step-ahead scores. `settings` are the sampler's, for the refits."""
    problem, posterior = later.problem, Posterior.of(later.problem, tree)
    every, draws = posterior.observed, posterior.draws
    if any("likelihood" in outcome.feeds for outcome in problem.outcomes):
        _require_causal(later, few_draws(draws))
    rows = np.concatenate([later.row_of(name, at) for name, at in later.parts])
    order = np.argsort(rows, kind="stable")
    in_time = np.searchsorted(every.columns, later.columns)[order]

    last = _scores(every, draws, in_time[::-1], backward=True)[::-1]
    parts, refits, checks = [], [], []
    done, seed = 0, settings.pop("seed", DEFAULT_SEED)
    while done < (end := len(in_time) - len(last)):
        held, score = np.sort(in_time[done:]), partial(_after_refit, in_time[done:end])
        chosen = settings | {"seed": seed + done}
        values, checked = refit_scores(every, tree, [held], executor, chosen, score)
        parts.append(values)
        refits.append(rows[order[done]] + 1)
        checks += checked
        done += len(values)
    scores, ess, pareto_k = np.concatenate([*parts, last])[np.argsort(order)].T

    findings = distrust(problem, tree) + doubts(checks)[:1] + _caveats(later)
    findings += rough_scores(later, np.arange(later.size), ess, later.size)
    message = f"Leave-future-out took {plural(len(refits), 'refit')}."
    findings.append(Finding("future", Verdict.NOTE, message, numbers={"refits": len(refits)}))
    lppd = np.concatenate([psis.log_mean_exp(block) for block in later.log_lik(draws)])
    return LeaveFutureOut(
        **elpd_fields(later, scores, lppd, posterior.size, findings),
        pareto_k=later.labelled(pareto_k, "pareto_k"),
        p_lfo_i=later.labelled(lppd - scores, "p_lfo_i"),
        forecast_horizon=1,
        min_observations=later.earlier_rows,
        refits=np.array(refits, int),
        n_refits=len(refits),
    )


def _after_refit(in_time: Array, observed: Observations, draws: Draws, _: Array) -> Array:
    return _scores(observed, draws, in_time, backward=False)


def _scores(observed: Observations, draws: Draws, which: Array, *, backward: bool) -> Array:
    """The log score, its effective draws and Pareto k for each of `which`, until k is too high.

    Forward, a draw's weight is its likelihood of the observations before the one that is scored.
    Backward, it is the reciprocal of its likelihood of that observation and all later ones.
    """
    limit = min(pareto_k_limit(count(draws)), _BACKWARD_K if backward else 1)
    parts, total = [], np.zeros(count(draws))
    for block in _in_order(observed, draws, which):
        sums = total + np.cumsum(block, axis=0)
        left_out = sums if backward else -np.vstack([total, sums[:-1]])
        estimates, weights = psis.leave_out(left_out, 1.0)
        with np.errstate(divide="ignore"):
            weighted = np.log(weights * count(draws)) + block
        scores, ess = mean_and_ess(weighted, draws).T
        high = np.flatnonzero((estimates.pareto_k > limit) & (estimates.unevenness >= psis.EVEN))
        parts.append(np.column_stack([scores, ess, estimates.pareto_k])[: high.min(initial=_BLOCK)])
        if high.size:
            break
        total = sums[-1]
    return np.concatenate(parts)


def _in_order(observed: Observations, draws: Draws, which: Array) -> Iterator[Array]:
    """Blocks `(observation, draw)` of the terms of `which`, in the order given."""
    for first in range(0, len(which), _BLOCK):
        block, places = np.unique(which[first : first + _BLOCK], return_inverse=True)
        yield np.concatenate(list(observed.log_lik(draws, block)))[places]


def _require_causal(later: LaterObservations, draws: Draws) -> None:
    """Refuse unless earlier rows keep their terms when the later outcomes take their extremes."""
    problem = with_summaries_held(later.problem)
    wanted, data = terms.pointwise(problem, draws), problem.data
    rows = len(data[problem.outcomes[0].name])
    for cut in later.earlier_rows + terms.spaced(rows - later.earlier_rows, _CUTS):
        for outcome in (o for o in later.problem.outcomes if "likelihood" in o.feeds):
            y, verdicts = data[outcome.name], []
            flat = y.reshape(rows, -1).sum(axis=1)
            for row in (flat.argmin(), flat.argmax()):
                changed = np.concatenate([y[:cut], np.broadcast_to(y[row], y[cut:].shape)])
                with suppress(DataError):  # that value may not be possible in every row
                    other = problem.with_data(**{outcome.name: changed})
                    actual = terms.pointwise(problem, draws, on=other)
                    verdicts += [
                        np.allclose(actual[name][:, :cut], values[:, :cut], rtol=1e-7)
                        for name, values in wanted.items()
                        if not np.isnan(actual[name]).all()
                    ]
            if not (verdicts and all(verdicts)):
                why = "its earlier rows' terms may depend on later values"
                remedy = "let each row depend only on the rows before it"
                raise cannot(later.problem, _ACTION, outcome, why, remedy)


def _caveats(later: LaterObservations) -> list[Finding]:
    problem = later.problem
    findings = later.notes(problem.outcomes, later.leaks, later.meaning)
    for outcome in (o for o in problem.outcomes if not o.feeds & {"prior", "scale"}):
        if plugged_in(problem.observations(), outcome.name):
            message = (
                f"The distribution of `{title_of(problem, outcome.name)}` reads a summary of all "
                "its values, the future ones included, which flatters these scores."
            )
            advice = "Put a parameter in that summary's place."
            findings.append(Finding("future", Verdict.WARNING, message, advice))
    times = [problem.data[index] for index in time_indexes(problem)]
    if times and not has_ordered_rows(problem) and all(np.any(np.diff(t) < 0) for t in times):
        message = (
            f"The rows are not sorted by `{title_of(problem, next(iter(time_indexes(problem))))}`, "
            "so the rows that each is predicted from are not its past."
        )
        findings.append(Finding("future", Verdict.WARNING, message, "Sort them and fit again."))
    return findings
