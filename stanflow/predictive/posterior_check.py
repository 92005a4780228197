"""The posterior predictive check: whether the fitted model reproduces its data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from stanflow.advice.offers import advised
from stanflow.arrays import Array, Draws, count, draw_size, spaced, take
from stanflow.derive.result import Outcome
from stanflow.errors import NotDerivableError
from stanflow.findings import FAILED_REPLICATES, FEW_PARAMETERS, Finding, Verdict
from stanflow.predictive.causes import ranked
from stanflow.predictive.misfit import Misfit, Scope, misfits
from stanflow.predictive.observed import Observed, incomparable, observe
from stanflow.predictive.replicates.streaming import complete, how_many, stream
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
_FIRST_REPLICATES = 1000
_PILOT = 100
_FITTED_DRAWS = 40
_ROWS_PER_PARAMETER = 10


@dataclass(frozen=True, eq=False)
class PosteriorCheck:
    """The findings of the check, with the summaries and the misfits of each outcome by name.

    The `numbers` of a misfit's finding name its `outcome`, its `statistic` and the partition `by`
    which it showed. Outcomes that are compared by their Kaplan-Meier curves are in `censored`.
    """

    findings: tuple[Finding, ...]
    outcomes: dict[str, Replicated] = field(default_factory=dict)
    misfits: dict[str, list[Misfit]] = field(default_factory=dict)
    censored: dict[str, Survival] = field(default_factory=dict)
    scopes: dict[str, Scope] = field(default_factory=dict)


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
    censored = [quantity for quantity in quantities if isinstance(quantity, Censored)]
    outcomes = {o.outcome.name: o for o in others if not incomparable(o.outcome)}
    check = _check_uncensored(problem, draws, outcomes, everything, seed)
    curves = _check_censored(problem, draws, censored, seed)
    findings = (*check.findings, *curves.findings, *map(_not_checked, unchecked))
    return replace(check, findings=findings, censored=curves.censored)


def _check_uncensored(
    problem: Problem, draws: Draws, outcomes: dict[str, Observed], others: list[Observed], seed: int
) -> PosteriorCheck:
    """Check the `outcomes`. The rows may be sorted by any of the `others`, which include them."""
    if not outcomes:
        return PosteriorCheck(())
    fitted = _fitted(problem, draws, list(outcomes.values()))
    tallies = {n: Tally(problem, o, fitted.get(n), others) for n, o in outcomes.items()}
    scopes = {name: _scope(observed, draws) for name, observed in outcomes.items()}

    def judge(tails: Tails) -> tuple[dict[str, Replicated], dict[str, list[Misfit]]]:
        results = {name: tally.result() for name, tally in tallies.items()}
        return results, {name: misfits(results[name], tails, scopes[name]) for name in results}

    feed = _ReplicateFeed(problem, draws, list(tallies.values()), seed=seed, scaled=True)
    most = MOST_REPLICATES if all(o.single for o in outcomes.values()) else _FIRST_REPLICATES
    results, detected = feed.settle(judge, most)
    detected = {name: ranked(results[name], detected[name]) for name in results}
    judged = [f for n in results for f in _judge(problem, results[n], detected[n], scopes[n])]
    return PosteriorCheck(_with_failures(judged, feed), results, detected, scopes=scopes)


def _check_censored(
    problem: Problem, draws: Draws, censored: list[Censored], seed: int
) -> PosteriorCheck:
    if not censored:
        return PosteriorCheck(())
    tallies = [Hazards(data, seed) for data in censored]
    feed = _ReplicateFeed(problem, draws, tallies, seed=seed, scaled=False)
    departures = feed.settle(lambda tails: [tally.departures(tails) for tally in tallies])
    results = {r.data.outcome.name: r for r in map(survival, tallies, departures)}
    judged = []
    for name, result in results.items():
        data = result.data
        warnings = [_warning(problem, data.outcome, m, data.lines) for m in result.misfits]
        judged += warnings or [_passed(name, result.count, *result.agreement)]
    return PosteriorCheck(_with_failures(judged, feed), censored=results)


class _ReplicateFeed:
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

    def settle[T](self, judge: Callable[[Tails], T], most: int = _FIRST_REPLICATES) -> T:
        """Add replicates until more could not change the answer of `judge`, and return it.

        The first round has at most `most` replicates, and each later round doubles their number.
        """
        wanted = how_many(self.problem, most=most)
        with np.errstate(over="ignore", invalid="ignore"):
            self.fill(max(_PILOT, wanted // 2))
            for tally in self.tallies:
                tally.end_pilot()
            while True:
                self.fill(wanted)
                answer = judge(tails := Tails())
                tails.settled &= is_clear(self.failed / self.tried, self.tried, FAILED_REPLICATES)
                if tails.settled or self.tried == MOST_REPLICATES:
                    return answer
                wanted = 2 * self.used

    @property
    def used(self) -> int:
        return self.tried - self.failed

    def fill(self, wanted: int) -> None:
        """Draw until there are `wanted` replicates in all, and at least `_PILOT` new ones."""
        first = self.used
        for rows, block in self.blocks:
            values = [tally.select(block.values) for tally in self.tallies]
            good = complete(values)
            self.tried, self.failed = self.tried + len(rows), self.failed + int((~good).sum())
            self.error = self.error or block.error
            for tally, y in zip(self.tallies, values, strict=True) if good.any() else ():
                tally.add(y if good.all() else y[good])
            if self.used >= max(wanted, first + _PILOT):
                return
        if self.used < 2 * _PILOT and self.used - first < _PILOT / 2:
            message = f"{self.failed:,} of {self.tried:,} replicates failed. {self.error}"
            raise NotDerivableError(message.rstrip())


def _scope(observed: Observed, draws: Draws) -> Scope:
    parameters = draw_size(draws)
    return Scope(
        by_prediction=parameters <= FEW_PARAMETERS and not observed.groupings,
        alternation=parameters * _ROWS_PER_PARAMETER <= len(observed.values),
    )


def _fitted(problem: Problem, draws: Draws, outcomes: list[Observed]) -> dict[str, Array]:
    """The mean prediction of each row, for the outcomes that are binned by prediction."""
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


def _passed(outcome: str, replicates: int, brief: str, rest: str) -> Finding:
    numbers = {"outcome": outcome, "replicates": replicates}
    return Finding(CHECK, Verdict.PASS, brief + rest, numbers=numbers, brief=brief)


def _warning(problem: Problem, outcome: Outcome, misfit: Misfit, lines: list[int]) -> Finding:
    numbers = {"outcome": outcome.name, "statistic": misfit.key, "by": misfit.by}
    if misfit.compared:
        numbers |= {k: getattr(misfit.compared, k) for k in ("observed", "p_upper", "p_lower")}
    if misfit.advice.endswith("."):  # a whole sentence, which blames no line
        finding = Finding(CHECK, Verdict.WARNING, misfit.message, misfit.advice)
    else:
        advice = f"{misfit.advice} on line{'s' * (len(lines) > 1)} {listed([*map(str, lines)])}."
        finding = Finding(CHECK, Verdict.WARNING, misfit.message, advice, **at(outcome.span))
    return advised(problem, replace(finding, numbers=numbers, size=misfit.size), misfit.fault)


def _judge(
    problem: Problem, result: Replicated, detected: list[Misfit], scope: Scope
) -> Iterator[Finding]:
    observed = result.observed
    outcome = observed.outcome
    yield from (_warning(problem, outcome, misfit, [outcome.span.line]) for misfit in detected)
    if not detected:
        brief, details = _agreement(result)
        yield _passed(outcome.name, result.count, brief, f"{details}.{_untested(result, scope)}")
    if result.outside > 0.001:
        message = (
            f"Of the replicated values of {observed.quoted}, {share(result.outside)} lie "
            "outside its declared bounds."
        )
        advice = f"Bounds on data do not truncate the distribution on line {outcome.span.line}."
        numbers = {"outcome": outcome.name, "outside": result.outside}
        yield Finding(CHECK, Verdict.NOTE, message, advice, **at(outcome.span), numbers=numbers)
    if "likelihood" in outcome.feeds:
        message = (
            f"Replicates of `{observed.title}` are one step ahead: each is drawn given the "
            "observed values that feed it, so they cannot show a drift over many steps."
        )
        yield Finding(CHECK, Verdict.NOTE, message, **at(outcome.span))


def _agreement(result: Replicated) -> tuple[str, str]:
    """The main clause of the message for a pass, and the clause that follows it, if any."""
    observed, measures = result.observed, result.observed.measures
    if observed.single:
        value = measures.name(observed.values[0])
        brief = f"{observed.quoted} = {value} is plausible under the fitted model"
        if measures.has_distances:
            low, high = map(number, result.intervals[[0, -1], 0])
            brief += f", which puts 90% of replicates from {low} to {high}"
        return brief, ""
    by = [p.partition for p in result.parts if p.partition.kind in ("group", "predictor")]
    named = list(dict.fromkeys(partition.quoted for partition in by))
    brief = (
        f"{plural(result.count, 'replicate')} resemble {observed.quoted} in {measures.resemblance}"
    )
    brief += f", overall and by {listed(named, 2)}" if named else ""
    brief += ", and from row to row" if result.neighbours else ""
    if not measures.has_distances:
        return brief, ""
    some = len(result.sampled) < len(observed.values)
    values = f"{len(result.sampled):,} evenly spread values" if some else "the values"
    return brief, f"; 90% intervals hold {share(result.coverage)} of {values}"


def _untested(result: Replicated, scope: Scope) -> str:
    """What a pass does not cover."""
    fitted = any(parts.partition.kind == "fitted" for parts in result.parts)
    unfair = ["patterns along the prediction"] * (fitted and not scope.by_prediction)
    unfair += ["rows that alternate"] * (bool(result.neighbours) and not scope.alternation)
    skipped = [f"{listed(unfair)}, which the fit's own parameters can cause"] if unfair else []
    if result.sorted_by:
        skipped.append(f"the order of the rows, as they are sorted by `{result.sorted_by}`")
    return f" Not tested: {'; '.join(skipped)}." if skipped else ""


def _with_failures(judged: list[Finding], feed: _ReplicateFeed) -> tuple[Finding, ...]:
    """Report the draws that gave no replicate. If there are many, no outcome passes."""
    failed, tried = feed.failed, feed.tried
    if not failed:
        return tuple(judged)
    message = f"{failed:,} of {tried:,} posterior draws gave no replicate, and are left out."
    note = Finding(CHECK, Verdict.NOTE, message, feed.error, numbers={"failed": failed / tried})
    if failed <= FAILED_REPLICATES * tried:
        return *judged, note
    return replace(note, verdict=Verdict.WARNING), *(f for f in judged if f.verdict != Verdict.PASS)
