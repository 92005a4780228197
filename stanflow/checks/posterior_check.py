"""Does the fitted model reproduce its data?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from stanflow.checks.misfit import Misfit, Scope, how_to_truncate, misfits
from stanflow.checks.observed import Observed, incomparable, observe
from stanflow.checks.replicated import Replicated, Tally
from stanflow.checks.replicates import complete, how_many, spaced, stream
from stanflow.checks.tails import Tails, is_clear
from stanflow.checks.words import at, listed, number, plural, share
from stanflow.errors import NotDerivableError
from stanflow.findings import FAILED_REPLICATES, Finding, Verdict
from stanflow.inference.draws import Array, Draws, count, parameters_of, take
from stanflow.inference.expectation import expected
from stanflow.problem import Problem

CHECK = "posterior predictive"
MOST_REPLICATES = 4000
_PILOT = 100
_FITTED_DRAWS = 40
_FEW_PARAMETERS = 30
_ROWS_A_PARAMETER = 10


@dataclass(frozen=True, eq=False)
class PosteriorCheck:
    """A misfit's `numbers` name its `outcome`, its `statistic` and the partition `by` which."""

    findings: tuple[Finding, ...]
    outcomes: dict[str, Replicated]
    misfits: dict[str, list[Misfit]]


def check_posterior(problem: Problem, tree: xr.DataTree, *, seed: int) -> PosteriorCheck:
    """Set each outcome against replicates, by the measures of its kind.

    Replicates are drawn until more of them could not change an answer, or there are 4,000.
    """
    draws = parameters_of(problem, tree.children["posterior"])
    everything = observe(problem)
    findings = [
        Finding(CHECK, Verdict.NOT_CHECKED, f"Not checked, because {reason}.", **at(o.outcome.span))
        for o in everything
        if (reason := incomparable(o.outcome))
    ]
    outcomes = {o.outcome.name: o for o in everything if not incomparable(o.outcome)}
    if not outcomes:
        return PosteriorCheck(tuple(findings), {}, {})
    fitted = _fitted(problem, draws, list(outcomes.values()))
    tallies = {n: Tally(problem, o, fitted.get(n), everything) for n, o in outcomes.items()}
    parameters = sum(value[0].size for value in draws.values())
    scopes = {name: _scope(observed, parameters) for name, observed in outcomes.items()}
    single = all(o.single for o in outcomes.values())
    wanted = how_many(problem, most=MOST_REPLICATES if single else 1000, values=2_000_000)
    supply = _Supply(problem, draws, tallies, seed)
    with np.errstate(over="ignore", invalid="ignore"):
        supply.fill(max(_PILOT, wanted // 2))
        for tally in tallies.values():
            tally.end_pilot()
        while True:
            supply.fill(wanted)
            results, tails = {name: tally.result() for name, tally in tallies.items()}, Tails()
            found = {name: misfits(results[name], tails, scopes[name]) for name in results}
            if supply.is_spent or (tails.settled and supply.is_clear):
                break
            wanted = 2 * supply.used
    failures = _failures(supply)
    judged = [f for name in results for f in _judge(results[name], found[name], scopes[name])]
    if supply.failed > FAILED_REPLICATES * supply.tried:  # the rest cannot speak for the model
        judged, failures = [*failures, *(f for f in judged if f.verdict != Verdict.PASS)], []
    return PosteriorCheck((*judged, *findings, *failures), results, found)


class _Supply:
    """Hands replicates to the tallies, from draws in random order, and counts those that fail."""

    def __init__(self, problem: Problem, draws: Draws, tallies: dict[str, Tally], seed: int):
        order = np.random.default_rng([seed, *b"replicates"]).permutation(count(draws))
        self.blocks = stream(problem, draws, np.resize(order, MOST_REPLICATES), seed=seed)
        self.tallies, self.tried, self.failed, self.error = tallies, 0, 0, ""

    @property
    def used(self) -> int:
        return self.tried - self.failed

    @property
    def is_spent(self) -> bool:
        return self.tried == MOST_REPLICATES

    @property
    def is_clear(self) -> bool:
        return is_clear(self.failed / self.tried, self.tried, FAILED_REPLICATES)

    def fill(self, wanted: int) -> None:
        """Go on to `wanted` replicates, and by at least a pilot's worth."""
        first = self.used
        for rows, block in self.blocks:
            values = {n: t.observed.select(block.values[n]) for n, t in self.tallies.items()}
            good = complete(values.values())
            self.tried, self.failed = self.tried + len(rows), self.failed + int((~good).sum())
            self.error = self.error or block.error
            for name, tally in self.tallies.items() if good.any() else ():
                tally.add(values[name] if good.all() else values[name][good])
            if self.used >= max(wanted, first + _PILOT):
                return
        if self.used < 2 * _PILOT and self.used - first < _PILOT / 2:
            message = f"{self.failed:,} of {self.tried:,} replicates failed. {self.error}"
            raise NotDerivableError(message.rstrip())


def _scope(observed: Observed, parameters: int) -> Scope:
    return Scope(
        by_prediction=parameters <= _FEW_PARAMETERS and not observed.groupings,
        alternation=parameters * _ROWS_A_PARAMETER <= len(observed.values),
    )


def _fitted(problem: Problem, draws: Draws, outcomes: list[Observed]) -> dict[str, Array]:
    """Mean predictions, where they are chances or no one predictor can stand for them."""
    needed = [
        o
        for o in outcomes
        if o.measures.binned_by_prediction(len(o.predictors)) and not o.outcome.transform
    ]
    if not (needed and draws):
        return {}
    try:
        values = expected(problem, take(draws, spaced(count(draws), _FITTED_DRAWS)))
    except NotDerivableError:
        return {}
    means = {
        o.outcome.name: o.measures.prediction(o.select_expected(values[o.outcome.name]).mean(0))
        for o in needed
    }
    return {name: mean for name, mean in means.items() if np.isfinite(mean).all()}


def _judge(result: Replicated, found: list[Misfit], scope: Scope) -> Iterator[Finding]:
    observed = result.observed
    outcome = observed.outcome
    for misfit in found:
        numbers = {"outcome": outcome.name, "statistic": misfit.key, "by": misfit.by}
        if compared := misfit.compared or result.statistics.get(misfit.key):
            numbers |= {k: getattr(compared, k) for k in ("observed", "p_upper", "p_lower")}
        advice = f"{misfit.advice} on line {outcome.span.line}."
        yield Finding(
            CHECK, Verdict.WARNING, misfit.message, advice, **at(outcome.span), numbers=numbers
        )
    if not found:
        numbers = {"outcome": outcome.name, "replicates": result.count}  # type: ignore[dict-item]
        yield Finding(
            CHECK, Verdict.PASS, _agreement(result) + _unseen(result, scope), numbers=numbers
        )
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
    observed, measures = result.observed, result.observed.measures
    title = f"`{observed.title}`"
    if observed.single:
        message = (
            f"{title} = {measures.name(observed.values[0])} is plausible under the fitted model"
        )
        if not measures.on_a_line:
            return f"{message}."
        low, high = map(number, result.intervals[[0, -1], 0])
        return f"{message}, which puts 90% of replicates from {low} to {high}."
    by = [p.partition for p in result.parts if p.partition.kind in ("group", "predictor")]
    named = list(dict.fromkeys(f"`{partition.title}`" for partition in by))
    message = f"{plural(result.count, 'replicate')} resemble {title} in {measures.resemblance}"
    message += f", overall and by {listed(named, 2)}" if named else ""
    message += ", and from row to row" if result.neighbours else ""
    if not measures.on_a_line:
        return f"{message}."
    some = len(result.sampled) < len(observed.values)
    values = f"{len(result.sampled):,} evenly spread values" if some else "the values"
    return f"{message}; 90% intervals hold {share(result.coverage)} of {values}."


def _unseen(result: Replicated, scope: Scope) -> str:
    """What a pass does not cover."""
    fitted = any(parts.partition.kind == "fitted" for parts in result.parts)
    unfair = ["patterns along the prediction"] * (fitted and not scope.by_prediction)
    unfair += ["rows that alternate"] * (bool(result.neighbours) and not scope.alternation)
    skipped = [f"{listed(unfair)}, which the fit's own parameters can cause"] if unfair else []
    if result.sorted_by:
        skipped.append(f"the order of the rows, as they are sorted by `{result.sorted_by}`")
    return f" Not tested: {'; '.join(skipped)}." if skipped else ""


def _failures(supply: _Supply) -> list[Finding]:
    failed, tried = supply.failed, supply.tried
    if not failed:
        return []
    verdict = Verdict.WARNING if failed > FAILED_REPLICATES * tried else Verdict.NOTE
    message = f"{failed:,} of {tried:,} posterior draws gave no replicate, and are left out."
    return [Finding(CHECK, verdict, message, supply.error, numbers={"failed": failed / tried})]
