"""Does the fitted model reproduce its data?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.result import Outcome
from stanflow.errors import NotDerivableError
from stanflow.findings import FAILED_REPLICATES, Finding, Verdict
from stanflow.predictive.misfit import Misfit, Scope, how_to_truncate, misfits
from stanflow.predictive.observed import Observed, incomparable, observe
from stanflow.predictive.replicates.partitions import FEW_PARAMETERS
from stanflow.predictive.replicates.streaming import Comparison, complete, how_many, spaced, stream
from stanflow.predictive.replicates.summaries import Replicated, Tally
from stanflow.predictive.survival.curves import Survival, survival
from stanflow.predictive.survival.events import Censored, Unchecked, read_censored
from stanflow.predictive.survival.hazards import Hazards
from stanflow.predictive.tails import Tails, is_clear
from stanflow.problem import Problem
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.replicates.expectation import expected
from stanflow.wording import at, listed, number, plural, share

CHECK = "posterior predictive"
MOST_REPLICATES = 4000
_PILOT = 100
_FITTED_DRAWS = 40
_ROWS_A_PARAMETER = 10


@dataclass(frozen=True, eq=False)
class PosteriorCheck:
    """A misfit's `numbers` name its `outcome`, its `statistic` and the partition `by` which.

    Outcomes that are set against replicates by their Kaplan-Meier curves are in `censored`.
    """

    findings: tuple[Finding, ...]
    outcomes: dict[str, Replicated] = field(default_factory=dict)
    misfits: dict[str, list[Misfit]] = field(default_factory=dict)
    censored: dict[str, Survival] = field(default_factory=dict)


def check_posterior(problem: Problem, tree: xr.DataTree, *, seed: int) -> PosteriorCheck:
    """Set each outcome against replicates, by the measures of its kind.

    Replicates are drawn until more of them could not change an answer, or there are 4,000.
    """
    draws = parameters_of(problem, tree.children["posterior"])
    everything = observe(problem)
    quantities = list(read_censored(problem, draws, seed=seed))
    taken = {outcome.name for quantity in quantities for outcome in quantity.outcomes}
    others = [o for o in everything if o.outcome.name not in taken]
    unchecked = [quantity for quantity in quantities if isinstance(quantity, Unchecked)]
    unchecked += [Unchecked((o.outcome,), why) for o in others if (why := incomparable(o.outcome))]
    plain = [o for o in others if not incomparable(o.outcome)]
    censored = [quantity for quantity in quantities if isinstance(quantity, Censored)]
    first = _check_plain(problem, draws, plain, everything, seed) if plain else PosteriorCheck(())
    second = _check_censored(problem, draws, censored, seed) if censored else PosteriorCheck(())
    findings = (*first.findings, *second.findings, *map(_not_checked, unchecked))
    return replace(first, findings=findings, censored=second.censored)


def _check_plain(
    problem: Problem, draws: Draws, plain: list[Observed], everything: list[Observed], seed: int
) -> PosteriorCheck:
    outcomes, fitted = {o.outcome.name: o for o in plain}, _fitted(problem, draws, plain)
    tallies = {n: Tally(problem, o, fitted.get(n), everything) for n, o in outcomes.items()}
    parameters = sum(value[0].size for value in draws.values())
    scopes = {name: _scope(observed, parameters) for name, observed in outcomes.items()}

    def judge(tails: Tails) -> tuple[dict[str, Replicated], dict[str, list[Misfit]]]:
        results = {name: tally.result() for name, tally in tallies.items()}
        return results, {name: misfits(results[name], tails, scopes[name]) for name in results}

    supply = _Supply(problem, draws, list(tallies.values()), seed=seed, scaled=True)
    results, found = supply.settle(judge, MOST_REPLICATES if all(o.single for o in plain) else 1000)
    judged = [f for name in results for f in _judge(results[name], found[name], scopes[name])]
    return PosteriorCheck(_with_failures(judged, supply), results, found)


def _check_censored(
    problem: Problem, draws: Draws, censored: list[Censored], seed: int
) -> PosteriorCheck:
    tallies = [Hazards(data, seed) for data in censored]
    supply = _Supply(problem, draws, tallies, seed=seed, scaled=False)
    departures = supply.settle(lambda tails: [tally.departures(tails) for tally in tallies], 1000)
    results = {r.data.outcome.name: r for r in map(survival, tallies, departures)}
    judged = []
    for name, result in results.items():
        judged += [
            _warning(result.data.outcome, m, m.compared, result.data.lines) for m in result.misfits
        ]
        if not result.misfits:
            numbers = {"outcome": name, "replicates": result.count}
            judged.append(Finding(CHECK, Verdict.PASS, result.agreement, numbers=numbers))
    return PosteriorCheck(_with_failures(judged, supply), censored=results)


class _Supply:
    """Hands replicates to the tallies, from draws in random order, and counts those that fail."""

    def __init__(
        self,
        problem: Problem,
        draws: Draws,
        tallies: Sequence[Tally | Hazards],
        *,
        seed: int,
        scaled: bool,
    ) -> None:
        order = np.random.default_rng([seed, *b"replicates"]).permutation(count(draws))
        rows = np.resize(order, MOST_REPLICATES)
        self.problem, self.blocks = problem, stream(problem, draws, rows, seed=seed, scaled=scaled)
        self.tallies, self.tried, self.failed, self.error = tallies, 0, 0, ""

    def settle[T](self, judge: Callable[[Tails], T], most: int) -> T:
        """What `judge` says once more replicates could not change it. It starts with `most`."""
        wanted = how_many(self.problem, most=most, values=2_000_000)
        with np.errstate(over="ignore", invalid="ignore"):
            self.fill(max(_PILOT, wanted // 2))
            for tally in self.tallies:
                tally.end_pilot()
            while True:
                self.fill(wanted)
                answer = judge(tails := Tails())
                if self.is_spent or (tails.settled and self.is_clear):
                    return answer
                wanted = 2 * self.used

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
            values = [tally.select(block.values) for tally in self.tallies]
            good = complete(values)
            self.tried, self.failed = self.tried + len(rows), self.failed + int((~good).sum())
            self.error = self.error or block.error
            for tally, own in zip(self.tallies, values, strict=True) if good.any() else ():
                tally.add(own if good.all() else own[good])
            if self.used >= max(wanted, first + _PILOT):
                return
        if self.used < 2 * _PILOT and self.used - first < _PILOT / 2:
            message = f"{self.failed:,} of {self.tried:,} replicates failed. {self.error}"
            raise NotDerivableError(message.rstrip())


def _scope(observed: Observed, parameters: int) -> Scope:
    return Scope(
        by_prediction=parameters <= FEW_PARAMETERS and not observed.groupings,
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


def _not_checked(unchecked: Unchecked) -> Finding:
    span, message = unchecked.outcomes[0].span, f"Not checked, because {unchecked.reason}."
    advice = unchecked.remedy and f"Line {span.line}: {unchecked.remedy}."
    return Finding(CHECK, Verdict.NOT_CHECKED, message, advice, **at(span))


def _warning(
    outcome: Outcome, misfit: Misfit, compared: Comparison | None, lines: list[int]
) -> Finding:
    numbers = {"outcome": outcome.name, "statistic": misfit.key, "by": misfit.by}
    if compared:
        numbers |= {k: getattr(compared, k) for k in ("observed", "p_upper", "p_lower")}
    advice = f"{misfit.advice} on line{'s' * (len(lines) > 1)} {listed(list(map(str, lines)))}."
    return Finding(
        CHECK, Verdict.WARNING, misfit.message, advice, **at(outcome.span), numbers=numbers
    )


def _judge(result: Replicated, found: list[Misfit], scope: Scope) -> Iterator[Finding]:
    observed = result.observed
    outcome = observed.outcome
    for misfit in found:
        compared = misfit.compared or result.statistics.get(misfit.key)
        yield _warning(outcome, misfit, compared, [outcome.span.line])
    if not found:
        numbers = {"outcome": outcome.name, "replicates": result.count}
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


def _with_failures(judged: list[Finding], supply: _Supply) -> tuple[Finding, ...]:
    """If many draws gave no replicate, the rest cannot speak for the model, and earn no pass."""
    failed, tried = supply.failed, supply.tried
    if not failed:
        return tuple(judged)
    message = f"{failed:,} of {tried:,} posterior draws gave no replicate, and are left out."
    note = Finding(CHECK, Verdict.NOTE, message, supply.error, numbers={"failed": failed / tried})
    if failed <= FAILED_REPLICATES * tried:
        return *judged, note
    return replace(note, verdict=Verdict.WARNING), *(f for f in judged if f.verdict != Verdict.PASS)
