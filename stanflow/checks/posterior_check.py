"""Does the fitted model reproduce its data?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from stanflow.checks.misfit import how_to_truncate, misfits
from stanflow.checks.observed import Observed, incomparable, observe
from stanflow.checks.replicated import Replicated, Tally
from stanflow.checks.replicates import how_many, spaced, stream
from stanflow.checks.words import at, listed, number, plural, share
from stanflow.errors import NotDerivableError
from stanflow.findings import FAILED_REPLICATES, Finding, Verdict
from stanflow.inference import simulate
from stanflow.inference.draws import Array, Draws, count, parameters_of, take
from stanflow.problem import Problem

CHECK = "posterior predictive"
_FEWEST_REPLICATES = 50
_FITTED_DRAWS = 40
# With more parameters than this, predictions follow their own rows' noise, and rows sorted by
# them would seem to misfit under the true model.
_FEW_PARAMETERS = 30


@dataclass(frozen=True, eq=False)
class PosteriorCheck:
    """A misfit's `numbers` name its `outcome`, its `statistic` and the partition `by` which."""

    findings: tuple[Finding, ...]
    outcomes: dict[str, Replicated]


def check_posterior(problem: Problem, tree: xr.DataTree, *, seed: int) -> PosteriorCheck:
    """Set each outcome against up to 1,000 replicates, by the statistics that suit its kind."""
    draws = parameters_of(problem, tree.children["posterior"])
    everything = observe(problem)
    findings = [
        Finding(CHECK, Verdict.NOT_CHECKED, f"Not checked, because {reason}.", **at(o.outcome.span))
        for o in everything
        if (reason := incomparable(o.outcome))
    ]
    outcomes = [o for o in everything if not incomparable(o.outcome)]
    if not outcomes:
        return PosteriorCheck(tuple(findings), {})
    fitted = _fitted(problem, draws, outcomes)
    tallies = {o.outcome.name: Tally(problem, o, fitted.get(o.outcome.name)) for o in outcomes}
    single = all(o.kind == "single" for o in outcomes)
    wanted = how_many(problem, most=4000 if single else 1000, values=2_000_000)
    failed, error = 0, ""
    for _, block in stream(problem, draws, wanted, seed=seed):
        values = {name: t.observed.select(block.values[name]) for name, t in tallies.items()}
        good = np.all([np.isfinite(y).all(axis=1) for y in values.values()], axis=0)
        failed, error = failed + int((~good).sum()), error or block.error
        for name, tally in tallies.items():
            if good.any():
                with np.errstate(over="ignore", invalid="ignore"):
                    tally.add(values[name] if good.all() else values[name][good])
    if wanted - failed < _FEWEST_REPLICATES:
        raise NotDerivableError(f"{failed:,} of {wanted:,} replicates failed. {error}".rstrip())
    results = {name: tally.result() for name, tally in tallies.items()}
    few = sum(value[0].size for value in draws.values()) <= _FEW_PARAMETERS
    judged = [finding for result in results.values() for finding in _judge(result, few)]
    return PosteriorCheck((*judged, *findings, *_failures(failed, wanted, error)), results)


def _fitted(problem: Problem, draws: Draws, outcomes: list[Observed]) -> dict[str, Array]:
    """Mean predictions, where no one predictor can stand for them."""
    needed = [
        o
        for o in outcomes
        if not o.outcome.transform
        and (o.kind == "binary" or (o.kind in ("count", "continuous") and len(o.predictors) > 1))
    ]
    if not (needed and draws and isinstance(problem.derivation.expected, str)):
        return {}
    expected = simulate.expected(problem, take(draws, spaced(count(draws), _FITTED_DRAWS)))
    means = {o.outcome.name: o.select(expected[o.outcome.name]).mean(axis=0) for o in needed}
    return {name: mean for name, mean in means.items() if np.isfinite(mean).all()}


def _judge(result: Replicated, few_parameters: bool) -> Iterator[Finding]:
    observed = result.observed
    outcome = observed.outcome
    found = misfits(result, by_prediction=few_parameters and not observed.groupings)
    for misfit in found:
        numbers = {"outcome": outcome.name, "statistic": misfit.key, "by": misfit.by}
        if compared := result.statistics.get(misfit.key):
            numbers |= {k: getattr(compared, k) for k in ("observed", "p_upper", "p_lower")}
        advice = f"{misfit.advice} on line {outcome.span.line}."
        yield Finding(
            CHECK, Verdict.WARNING, misfit.message, advice, **at(outcome.span), numbers=numbers
        )
    if not found:
        numbers = {"outcome": outcome.name, "replicates": result.count}  # type: ignore[dict-item]
        yield Finding(CHECK, Verdict.PASS, _agreement(result), numbers=numbers)
    if result.outside > 0.001:
        yield Finding(
            CHECK,
            Verdict.NOTE,
            f"Of the replicated values of `{observed.title}`, {share(result.outside)} lie "
            "outside its declared bounds.",
            "Bounds on data do not truncate a distribution. To truncate it, "
            f"{how_to_truncate(outcome.families)} on line {outcome.span.line}.",
            **at(outcome.span),
            numbers={"outcome": outcome.name, "outside": result.outside},
        )
    if "likelihood" in outcome.feeds:
        message = (
            f"Replicates of `{observed.title}` are one step ahead: each is drawn given the "
            "observed values that feed it, so they cannot show a drift over many steps."
        )
        yield Finding(CHECK, Verdict.NOTE, message, **at(outcome.span))


def _agreement(result: Replicated) -> str:
    observed = result.observed
    title = f"`{observed.title}`"
    if observed.kind == "single":
        low, high = map(number, result.intervals[[0, -1], 0])
        return (
            f"{title} = {number(observed.values[0])} is plausible under the fitted model, "
            f"which puts 90% of replicates from {low} to {high}."
        )
    opening = f"{plural(result.count, 'replicate')} resemble {title}"
    by = [p.partition for p in result.parts if p.partition.kind in ("group", "predictor")]
    where = f", overall and by {listed([f'`{p.title}`' for p in by], 2)}" if by else ""
    if observed.kind == "binary":
        return f"{opening} in its rate of {share(observed.values.mean())}{where}."
    if observed.kind == "categorical":
        return f"{opening} in how often each category occurs{where}."
    return (
        f"{opening} in centre, spread and extremes{where}; 90% intervals hold "
        f"{share(result.coverage)} of the values."
    )


def _failures(failed: int, wanted: int, error: str) -> list[Finding]:
    if not failed:
        return []
    verdict = Verdict.WARNING if failed > FAILED_REPLICATES * wanted else Verdict.NOTE
    message = f"{failed:,} of {wanted:,} posterior draws gave no replicate, and are left out."
    return [Finding(CHECK, verdict, message, error, numbers={"failed": failed / wanted})]
