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
from stanflow.derive.result import Outcome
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

type _Futures = tuple[int, list[Problem]]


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
    leaks = [f for o in problem.outcomes if o.feeds for f in _leaks(later, o, few_draws(draws))]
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

    findings = distrust(problem, tree) + doubts(checks)[:1] + leaks + _caveats(later)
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
        scores, ess = mean_and_ess([weighted.T], draws).T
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


def _other_futures(later: LaterObservations, problem: Problem, name: str) -> Iterator[_Futures]:
    """At a few rows, the problems in which an outcome takes its extremes from there on."""
    y = problem.data[name]
    flat = y.reshape(len(y), -1).sum(axis=1)
    for cut in later.earlier_rows + terms.spaced(len(y) - later.earlier_rows, _CUTS):
        others = []
        for row in (flat.argmin(), flat.argmax()):
            changed = np.concatenate([y[:cut], np.broadcast_to(y[row], y[cut:].shape)])
            with suppress(DataError):  # that value may not be possible in every row
                others.append(problem.with_data(**{name: changed}))
        yield cut, others


def _is_causal(later: LaterObservations, problem: Problem, name: str, draws: Draws) -> bool:
    """Whether earlier rows keep their terms when an outcome's later values change."""
    wanted = terms.pointwise(problem, draws)
    for cut, others in _other_futures(later, problem, name):
        verdicts: list[bool] = []
        for other in others:
            with suppress(DataError):
                verdicts += [
                    np.allclose(values[:, :cut], wanted[key][:, :cut], rtol=1e-7)
                    for key, values in terms.pointwise(problem, draws, on=other).items()
                    if not np.isnan(values).all()
                ]
        if not (verdicts and all(verdicts)):
            return False
    return True


def _prior_reads_future(later: LaterObservations, held: Problem, name: str, draws: Draws) -> bool:
    """Whether the log prior changes with an outcome's later values, though its summaries do not."""
    wanted, (_, others) = terms.totals(held, draws).prior, next(_other_futures(later, held, name))
    return not all(np.allclose(terms.totals(o, draws).prior, wanted, rtol=1e-7) for o in others)


def _leaks(later: LaterObservations, outcome: Outcome, draws: Draws) -> Iterator[Finding]:
    """Warn if an outcome's future reaches its past by a summary or a prior, and else refuse it."""
    problem, name = later.problem, outcome.name
    held, title = with_summaries_held(problem), f"`{title_of(problem, name)}`"
    if "likelihood" in outcome.feeds and not _is_causal(later, held, name, draws):
        why = "its earlier rows' terms may depend on later values"
        remedy = "let each row depend only on the rows before it"
        raise cannot(problem, _ACTION, outcome, why, remedy)
    if plugged_in(problem.observations(), name) or not (
        "scale" in outcome.feeds or _is_causal(later, problem, name, draws)
    ):
        message = (
            f"A distribution reads a summary of {title} that includes future values, which "
            "flatters these scores."
        )
        advice = "Put a parameter in that summary's place."
        yield Finding("future", Verdict.WARNING, message, advice)
    if "prior" in outcome.feeds and _prior_reads_future(later, held, name, draws):
        message = f"A prior reads future values of {title}, which may flatter these scores."
        yield Finding("future", Verdict.WARNING, message, "Let only the likelihood read them.")


def _caveats(later: LaterObservations) -> list[Finding]:
    problem = later.problem
    findings = later.notes(problem.outcomes, later.leaks, later.meaning)
    times = [problem.data[index] for index in time_indexes(problem)]
    if times and not has_ordered_rows(problem) and all(np.any(np.diff(t) < 0) for t in times):
        message = (
            f"The rows are not sorted by `{title_of(problem, next(iter(time_indexes(problem))))}`, "
            "so the rows that each is predicted from are not its past."
        )
        findings.append(Finding("future", Verdict.WARNING, message, "Sort them and fit again."))
    return findings
