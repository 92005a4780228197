"""Fits of the model without some of its observations, each with its own diagnostics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from stanflow import engines
from stanflow.arrays import Array, Draws
from stanflow.comparison.cross_validation.observations import Observations
from stanflow.comparison.cross_validation.psis import log_mean_exp
from stanflow.diagnostics.trust import fault_of
from stanflow.dialect import setting
from stanflow.errors import EngineError, StanflowError
from stanflow.executors import run_all
from stanflow.findings import Finding, Verdict
from stanflow.inference import registry
from stanflow.inference.earlier_fit import starts_from
from stanflow.language import Source
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.draws import parameters_of
from stanflow.runs import NutsRun, run_of

type Score = Callable[[Observations, Draws, Array], Array]

_INHERITED = ("chains", "draws", "thin", "adapt_delta", "max_treedepth", "reparameterize")
_INHERITED_IF_GIVEN = ("warmup", "metric", "inits")  # or the pilot run chooses them anew
_CAREFUL_DELTA = 0.95
FEWEST_EFFECTIVE = 10
_ROUGH_SHARE = 0.05
_RUN = 50  # draws that are scored at once


@dataclass(frozen=True)
class _Refit:
    values: Array
    fault: str
    from_the_fit: bool = False


def log_scores(observed: Observations, draws: Draws, held: Array) -> Array:
    """Two columns for the sorted observations `held`: the log predictive density, and its ESS.

    The ESS is the effective number of draws behind the mean of the density.
    """
    return mean_and_ess(observed.log_lik_in_runs(draws, held, _RUN), draws)


def chained_log_scores(groups: Array, observed: Observations, draws: Draws, held: Array) -> Array:
    """`log_scores` of each observation given the earlier ones of its group.

    By the chain rule, those of a group add up to the log of its joint predictive density.
    """
    totals: dict[Any, Array] = {}
    scores, rows = [], chain.from_iterable(observed.log_lik(draws, held))
    for group, terms in zip(groups[held].tolist(), rows, strict=True):
        earlier = totals.get(group, np.zeros_like(terms))
        totals[group] = earlier + terms
        scores.append(mean_and_ess([totals[group][:, None]], draws) - [log_mean_exp(earlier), 0])
    return np.concatenate(scores)


@np.errstate(all="ignore")
def mean_and_ess(runs: Iterable[Array], draws: Draws) -> Array:
    """For each observation, the log of its mean density and the effective draws behind it.

    The terms come in `runs` of `(draw, observation)`. A draw may rule a value out.
    """
    sums, total = np.full((2, 1), -np.inf), 0
    for run in runs:
        top = np.nan_to_num(run.max(axis=0), neginf=0)
        relative = np.exp(run - top)
        powers = np.log([relative.sum(axis=0), np.einsum("ij,ij->j", relative, relative)])
        sums, total = np.logaddexp(sums, powers + np.outer([1, 2], top)), total + len(run)
    ess = np.exp(2 * sums[0] - sums[1]) if draws else np.full(sums.shape[1], np.inf)
    return np.column_stack([sums[0] - np.log(total), ess])


def refit_log_scores(
    observed: Observations,
    tree: xr.DataTree,
    held_out: Sequence[Array],
    executor: Executor | None,
    settings: Mapping[str, Any],
    score: Score = log_scores,
) -> tuple[Array, list[Finding]]:
    """Each left-out observation's log score, with a finding if some rest on very few draws."""
    values, findings = refit_scores(observed, tree, held_out, executor, settings, score)
    rough = rough_scores(observed, np.concatenate(held_out), values[:, 1], observed.size)
    return values[:, 0], findings + rough


def rough_scores(
    observed: Observations, held: Array, ess: Array, total: int, source: str = "refit"
) -> list[Finding]:
    """A finding, if any of the scores `held`, out of `total`, rest on very few effective draws."""
    rough = np.sort(held[ess < FEWEST_EFFECTIVE])
    if not rough.size:
        return []
    verdict = Verdict.WARNING if rough.size > _ROUGH_SHARE * total else Verdict.NOTE
    message = (
        f"The score of {named(observed, rough)} rests on under {FEWEST_EFFECTIVE} draws "
        f"of its {source}, so it is noisy and tends to be too low."
    )
    numbers = {"rough": int(rough.size)}
    return [Finding(source, verdict, message, f"More {setting('draws')} help.", numbers=numbers)]


def refit_scores(
    observed: Observations,
    tree: xr.DataTree,
    held_out: Sequence[Array],
    executor: Executor | None,
    settings: Mapping[str, Any],
    score: Score,
) -> tuple[Array, list[Finding]]:
    """`score` for each set of observations from a fit without them, joined in the order given.

    Refits use NUTS, with the settings of the fit in `tree` unless `settings` say otherwise.
    """
    problem = observed.problem
    first = _without(observed, held_out[0])
    chosen = _inherited(tree) | registry.checked("nuts", **settings)
    last_resort = None
    if chosen.get("inits") == "values":
        del chosen["inits"]
        with suppress(StanflowError):
            chains = chosen.get("chains", engines.Sampler.chains)
            last_resort = starts_from(problem, tree.children["posterior"].to_dataset(), chains)
    progress = chosen.pop("progress", None)
    rng = np.random.default_rng(chosen.pop("seed", DEFAULT_SEED))
    seeds = rng.integers(2**30, size=len(held_out))
    if executor is None:
        code = first.first_sampled(reparameterize=chosen.get("reparameterize", True))
        engines.prepare(code, problem.engine)
    refits = run_all(
        partial(_refit, problem, chosen, last_resort, score),
        zip(held_out, seeds.tolist(), strict=True),
        executor=executor,
        progress=progress,
        description="Refitting",
    )
    return np.concatenate([refit.values for refit in refits]), [_judge(observed, held_out, refits)]


def _inherited(tree: xr.DataTree) -> dict[str, Any]:
    """The fit's settings. `inits` is "values" if it was given any."""
    run = run_of(tree)
    if not isinstance(run, NutsRun):
        return {}
    given = run.given or {}
    settings = {name: run.settings[name] for name in _INHERITED if name in run.settings}
    return settings | {name: given[name] for name in _INHERITED_IF_GIVEN if name in given}


def _without(observed: Observations, held: Array) -> Problem:
    """The problem whose likelihood lacks the observations `held`."""
    problem, (code, data) = observed.problem, observed.masked(held)
    source = Source.from_code(code, "<refit>")
    return replace(problem, source=source, binding=problem.binding.with_data(**data))


def _refit(
    problem: Problem,
    settings: dict[str, Any],
    last_resort: list[Draws] | None,
    score: Score,
    task: tuple[Array, int],
) -> _Refit:
    """One refit; if its computation fails, a second with smaller steps and twice the draws.

    A third starts at the `last_resort`. Those are the fit's draws, which have seen the held rows.
    """
    held, seed = task[0], problem.refit_seed(task[1])
    observed = Observations(problem)
    if not problem.program.parameters:
        return _Refit(score(observed, {}, held), "")
    masked = _without(observed, held)
    careful = {
        "draws": 2 * settings.get("draws", engines.Sampler.draws),
        "adapt_delta": max(settings.get("adapt_delta", 0), _CAREFUL_DELTA),
    }
    attempts = [settings, settings | careful]
    attempts += [settings | careful | {"inits": last_resort}] if last_resort else []
    for attempt in attempts:
        try:
            tree = registry.run(masked, "nuts", seed=seed, progress=False, **attempt)
        except EngineError as error:
            if last_resort and attempt is not attempts[-1]:  # no random start may be valid
                continue
            raise EngineError(f"the fit without {named(observed, held)} failed: {error}") from None
        if not (fault := fault_of(problem, tree)):
            break
    values = score(observed, parameters_of(problem, tree.children["posterior"]), held)
    return _Refit(
        values, fault.message if fault else "", bool(last_resort) and attempt is attempts[-1]
    )


def named(observed: Observations, held: Array) -> str:
    others = f" and {len(held) - 1:,} more" if len(held) > 1 else ""
    return observed.name(int(held[0])) + others


def _judge(observed: Observations, held_out: Sequence[Array], refits: Sequence[_Refit]) -> Finding:
    failed = [(held, refit) for held, refit in zip(held_out, refits, strict=True) if refit.fault]
    numbers = {"refits": len(refits), "failed": len(failed)}
    if not failed and (guided := sum(refit.from_the_fit for refit in refits)):
        message = (
            f"{guided} of {len(refits)} refits passed their checks only when started at the fit's "
            "draws. If they have other modes, these scores leave those out."
        )
        return Finding("refit", Verdict.WARNING, message, numbers=numbers)
    if not failed:
        message = f"The computation of each refit ({len(refits)} in all) passed its checks."
        return Finding("refit", Verdict.PASS, message, numbers=numbers)
    held, refit = failed[0]
    opening = f"{len(failed)} of {len(refits)} refits failed their checks"
    opening = opening if len(refits) > 1 else "A refit failed its checks"
    return Finding(
        "refit",
        Verdict.FAIL,
        f"{opening}, so these scores cannot be trusted. Without {named(observed, held)}: "
        f"{refit.fault}",
        f"Fit with more {setting('draws')} or a higher {setting('adapt_delta')}, and give a proper "
        "prior to any parameter that only the left-out rows inform.",
        numbers=numbers,
    )
