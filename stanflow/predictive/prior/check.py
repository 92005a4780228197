"""The prior predictive check: whether the priors are far too wide, or conflict with the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import logit

from stanflow.advice.faults import PoorPriors
from stanflow.advice.offers import advised
from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.recognize.propriety import is_bounded
from stanflow.derive.result import Prior
from stanflow.errors import NotDerivableError
from stanflow.findings import (
    AT_THE_LIMIT,
    FAILED_REPLICATES,
    PRIOR_OUTER_SHARE,
    PRIOR_WIDTH_RATIO,
    Finding,
    MendableError,
    Verdict,
    diff,
    not_checked,
)
from stanflow.predictive.observed import Observed, incomparable, observe
from stanflow.predictive.replicates.streaming import blocks, complete, how_many, spaced, stream
from stanflow.predictive.statistics import Comparison
from stanflow.predictive.tails import BOTH, UPPER, Tails, is_clear
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prior.design import for_simulation
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates.expectation import Expectation
from stanflow.wording import at, number, share

CHECK = "prior predictive"
_DRAWS = 1000
_QUANTILES = 200
_FEWEST_FOR_WIDTH = 5
_CERTAIN = 1e-6
_CLOSE = 2
_SAMPLE = ("data", "quantiles")


@dataclass(frozen=True, eq=False)
class PriorReplicates:
    """The statistics of one outcome's replicates, which come from the prior draws `rows`.

    `linked` holds the statistics that are tested, on the link scale. `sample` holds evenly spaced
    quantiles of each replicate. Unless it `has_data`, the values in `observed` are placeholders,
    and each statistic's observed value is NaN.
    """

    observed: Observed
    statistics: dict[str, Comparison]
    linked: dict[str, Comparison]
    sample: Array
    rows: Array
    has_data: bool = True


@dataclass(frozen=True, eq=False)
class PriorCheck:
    """The findings, the prior draws, and the share of those that `failed` to give a replicate.

    `conflict` says that the data lie in the outer 1% of what the priors expect.
    """

    findings: tuple[Finding, ...]
    draws: Draws
    outcomes: dict[str, PriorReplicates]
    failed: float = 0.0

    @property
    def conflict(self) -> bool:
        return any(finding.numbers.get("conflict") for finding in self.findings)


def check_prior(problem: Problem, *, seed: int, draws: int | None = None) -> PriorCheck:
    """Draw from the prior, simulate data sets, and set them against the data.

    A long table gets a few data sets first, and all of them only if an answer is close.
    """
    problem, most = for_simulation(problem), draws or _DRAWS
    try:
        prior = draw_prior(problem, most, seed=seed)
    except NotDerivableError as error:
        raise _with_weak_priors(problem, error) from None
    if not prior.trusted:
        faults = [f.message for f in prior.findings if f.verdict == Verdict.FAIL]
        raise NotDerivableError(f"the prior could not be sampled reliably. {' '.join(faults[:1])}")
    for wanted in sorted({draws or how_many(problem, most=most), most}):
        tails = Tails()
        try:
            check = _check(problem, prior.values, wanted, tails, seed)
        except NotDerivableError as refusal:
            check = PriorCheck((not_checked(CHECK, refusal),), prior.values, {})
            break
        if tails.settled:
            break
    verdict = Verdict.WARNING if prior.lost > FAILED_REPLICATES else Verdict.NOTE
    warned = (f for f in prior.findings if f.verdict == Verdict.WARNING)
    lost = (replace(finding, check=CHECK, verdict=verdict) for finding in warned)
    return replace(check, findings=(*check.findings, *lost))


def _with_weak_priors(problem: Problem, error: NotDerivableError) -> NotDerivableError:
    """The refusal of a prior that is flat and unbounded, with the edits that make it proper."""
    declarations, refusal = problem.declarations, error.refusal
    improper = tuple(n for n in problem.derivation.flat if not is_bounded(declarations[n].type))
    if not (improper and refusal and refusal.span == declarations[improper[0]].span):
        return error
    finding = advised(problem, not_checked(CHECK, error), PoorPriors(improper))
    if not finding.edits:
        return error
    opening = problem.source.render(refusal.span, refusal.reason)
    mendable = MendableError("\n".join([opening, finding.advice, *diff(finding.edits)]), refusal)
    mendable.finding = finding
    return mendable


def _check(problem: Problem, prior: Draws, wanted: int, tails: Tails, seed: int) -> PriorCheck:
    declared = {declaration.name for declaration in problem.program.parameters}
    parameters = {k: v for k, v in prior.items() if k.partition(".")[0] in declared}
    outcomes = observe(problem)
    comparable = [o for o in outcomes if not incomparable(o.outcome)]
    results, lost, error = _simulate(problem, parameters, comparable, wanted, seed)
    findings = [not_checked(CHECK, why) for o in outcomes if (why := incomparable(o.outcome))]
    failed = len(lost) / wanted
    tails.settled &= is_clear(failed, wanted, FAILED_REPLICATES)
    overflow = [_overflow(problem, parameters, lost, wanted, error)] if failed else []
    if failed > FAILED_REPLICATES:  # the draws that are left do not represent the priors
        return PriorCheck((*overflow, *findings), prior, results, failed)
    findings += [_judge(problem, parameters, result, failed, tails) for result in results.values()]
    return PriorCheck((*findings, *overflow), prior, results, failed)


def _quantiles(values: Array) -> Array:
    """Evenly spaced quantiles of each data set, which stand in for all its values."""
    size = int(np.prod(values.shape[1:]))
    ordered = np.sort(values.reshape(len(values), size))
    kept = min(size, _QUANTILES)
    return ordered[:, ((np.arange(kept) + 0.5) * size / kept).astype(int)]


def _summarise(observed: Observed, y: Array) -> dict[tuple[str, str], Array]:
    """Each data set's quantiles, and its statistics on the "data" scale and on the "link" scale."""
    measures = observed.measures
    link, statistics = measures.link(y), measures.statistics
    tested = [name for name in measures.prior_tested if name != "sd" or not observed.single]
    prior_plotted = [
        name for name in measures.prior_plotted if name == "mean" or not observed.single
    ]
    summary = {("data", name): statistics[name].of(y) for name in {*tested, *prior_plotted}}
    for name in tested:
        summary["link", name] = summary["data", name] if y is link else statistics[name].of(link)
    return summary | {_SAMPLE: _quantiles(y)}


def _simulate(
    problem: Problem, parameters: Draws, outcomes: list[Observed], wanted: int, seed: int
) -> tuple[dict[str, PriorReplicates], Array, str]:
    """The outcomes' statistics, the draws that gave no replicate, and the first error message."""
    if not outcomes:
        return {}, np.empty(0, int), ""
    rows, summaries, succeeded, error = spaced(count(parameters), wanted), [], [], ""
    for _, block in stream(problem, parameters, rows, seed=seed + 1, forward=True):
        values = {o: o.select(block.values[o.outcome.name]) for o in outcomes}
        succeeded.append(good := complete(values.values()))
        error = error or block.error
        with np.errstate(over="ignore", invalid="ignore"):
            summaries.append({o: _summarise(o, y[good]) for o, y in values.items()})
    good, results = np.concatenate(succeeded), {}
    for observed in outcomes if good.sum() > 1 else ():
        data = _summarise(observed, observed.values[None])
        has_data = observed.outcome.name not in problem.binding.absent
        joined = {key: np.concatenate([each[observed][key] for each in summaries]) for key in data}
        shown, linked = (
            {
                name: statistic.compare(data[scale, name][0], joined[scale, name])
                if has_data
                else Comparison(np.nan, joined[scale, name])
                for name, statistic in observed.measures.statistics.items()
                if (scale, name) in data
            }
            for scale in ("data", "link")
        )
        result = PriorReplicates(observed, shown, linked, joined[_SAMPLE], rows[good], has_data)
        results[observed.outcome.name] = result
    return results, rows[~good], error


def _overflow(problem: Problem, parameters: Draws, lost: Array, wanted: int, why: str) -> Finding:
    failed = len(lost) / wanted
    rows = spaced(count(parameters), wanted)
    culprit = _culprit(problem, parameters, rows, np.isin(rows, lost), distance=True)
    finding = _blaming(
        culprit,
        Verdict.WARNING if failed > FAILED_REPLICATES else Verdict.NOTE,
        f"In {share(failed)} of prior draws the simulated data overflow or fail, so the priors "
        "are wider than the figures show.",
        "Tighten",
        {"failed": failed, "error": why},
    )
    if finding.verdict == Verdict.NOTE:
        return finding
    return _narrowed(problem, parameters, finding, culprit, failed / FAILED_REPLICATES)


def _narrowed(
    problem: Problem, parameters: Draws, finding: Finding, culprit: Prior | None, excess: float
) -> Finding:
    """A finding of priors that are `excess` times as wide as the limit, with weak ones instead."""
    finding = replace(finding, size=AT_THE_LIMIT + float(np.log(excess)))
    ends = {
        name: np.quantile(np.abs(draws), [0.05, 0.95], method="nearest")
        for name, draws in parameters.items()
        if draws.size
    }
    reaches = {name: (float(low), float(high)) for name, (low, high) in ends.items()}
    return advised(problem, finding, PoorPriors(culprit.parameters, reaches) if culprit else None)


def _judge(
    problem: Problem, parameters: Draws, result: PriorReplicates, failed: float, tails: Tails
) -> Finding:
    observed, measures = result.observed, result.observed.measures
    numbers = {"outcome": observed.outcome.name}
    wide, untested = None, ""
    if not measures.has_probabilities:
        wide = _too_wide(result, failed, tails) if result.has_data else None
    else:
        try:
            wide = _too_certain(problem, parameters, result, tails)
        except NotDerivableError:
            untested = " Not tested: their width, as the model's probabilities cannot be derived."
    if wide:
        message, extremity, ratio = wide
        culprit = _culprit(problem, parameters, result.rows, extremity, distance=True)
        finding = _blaming(culprit, Verdict.WARNING, message, "Tighten", numbers)
        return _narrowed(problem, parameters, finding, culprit, ratio / PRIOR_WIDTH_RATIO)
    if not result.has_data:
        message = f"Judge the priors by what they expect: {_expected(result, failed)}.{untested}"
        return Finding(CHECK, Verdict.NOTE, message, numbers=numbers)
    # All labels share one limit. The sd is tested in its upper tail only, since replicates that
    # spread too far are left to the test of width.
    limit = PRIOR_OUTER_SHARE / 2 / max(len(measures.law.labels), 1)
    for name, compared in result.linked.items() if failed < limit else ():
        # Failed draws may have lain on either side.
        if tails.side(compared, (limit - failed) / (1 - failed), UPPER if name == "sd" else BOTH):
            message = f"The priors did not expect these data: {_contrast(result, name)}."
            culprit = _culprit(problem, parameters, result.rows, compared.replicated)
            p = min(compared.p_upper, compared.p_lower)
            conflict = {**numbers, "conflict": True, "statistic": name, "p": p}
            finding = _blaming(culprit, Verdict.WARNING, message, "Check the units of", conflict)
            return advised(problem, replace(finding, size=max(compared.distance, AT_THE_LIMIT)))
    y = observed.values
    if measures.has_distances and (observed.single or not measures.has_probabilities):
        data = f"the data run from {number(y.min())} to {number(y.max())}"
        data = f"it is {number(y[0])}" if observed.single else data
        allowed = f"{_range(result, failed)}, and {data}"
    else:
        name = max(result.linked, key=lambda name: (name != "sd", result.statistics[name].observed))
        allowed = _contrast(result, name)
    brief = "The priors allow the data"
    return Finding(CHECK, Verdict.PASS, f"{brief}: {allowed}.{untested}", brief=brief)


def _contrast(result: PriorReplicates, name: str) -> str:
    """A statistic of the data, and its central 90% under the priors."""
    compared, statistic = result.statistics[name], result.observed.measures.worded(name)
    return (
        f"the {statistic.words(result.observed.quoted)} is "
        f"{statistic.show(float(compared.observed))}, and {_spread(result, name)}"
    )


def _spread(result: PriorReplicates, name: str) -> str:
    statistic = result.observed.measures.worded(name)
    ends = np.quantile(result.statistics[name].replicated, [0.05, 0.95])
    joint = " round to " if statistic.circle else " to "
    return f"90% of their replicates give {joint.join(map(statistic.show, ends))}"


def _expected(result: PriorReplicates, failed: float) -> str:
    """What the priors expect of an outcome, with no word of data."""
    observed, measures = result.observed, result.observed.measures
    if measures.has_distances and (observed.single or not measures.has_probabilities):
        return _range(result, failed)
    name = next(iter(result.linked))
    return f"for the {measures.worded(name).words(observed.quoted)}, {_spread(result, name)}"


def _central(values: Array, failed: float) -> Array:
    """An interval that holds 90% of the replicates, wherever the failed ones would have lain."""
    ends = np.clip(np.array([0.05 - failed, 0.95]) / (1 - failed), 0, 1)
    return np.asarray(np.quantile(values, ends, method="nearest"))


def _range(result: PriorReplicates, failed: float) -> str:
    low, high = map(number, _central(result.sample, failed))
    return f"90% of their replicates of `{result.observed.title}` lie from {low} to {high}"


def _exceeds(ratio: float, tails: Tails) -> bool:
    """Whether a ratio of widths is over the limit. One near the limit asks for more replicates."""
    tails.settled &= not PRIOR_WIDTH_RATIO / _CLOSE < ratio < PRIOR_WIDTH_RATIO * _CLOSE
    return ratio > PRIOR_WIDTH_RATIO


def _too_wide(
    result: PriorReplicates, failed: float, tails: Tails
) -> tuple[str, Array, float] | None:
    """If the priors are far too wide: a message, how extreme each draw is, and the ratio."""
    measures, y = result.observed.measures, result.observed.values
    if len(y) < _FEWEST_FOR_WIDTH or not measures.has_distances:
        return None
    data, sample = measures.link(y), measures.link(result.sample)
    data_width = measures.width(*np.quantile(data, [0.05, 0.95]))
    ratio = float(np.ptp(_central(sample, failed)) / data_width) if data_width else 0.0
    if not _exceeds(ratio, tails):
        return None
    scale = "" if data is y else f" on the {measures.link_name} scale"
    message = (
        f"The priors are far too wide: {_range(result, failed)}, {number(round(ratio))} times the "
        f"data's width{scale}."
    )
    return message, np.abs(sample - data.mean()).mean(axis=1), ratio


def _too_certain(
    problem: Problem, parameters: Draws, result: PriorReplicates, tails: Tails
) -> tuple[str, Array, float] | None:
    """Like `_too_wide`, for outcomes that are modelled by a probability.

    A probability cannot leave 0 to 1, so the width of its log odds is compared with that of the
    standard logistic distribution.
    """
    observed, trials = result.observed, np.asarray(result.observed.measures.trials)
    if not (parameters and trials.any()):
        return None
    quantiles = []
    expectation = Expectation(problem)
    for block in blocks(problem, result.rows):
        expected = expectation.at(take(parameters, block)).values[observed.outcome.name]
        means = observed.select_expected(expected)
        means = means[:, trials > 0] / trials[trials > 0] if trials.ndim else means
        quantiles.append(_quantiles(means))
    probabilities = np.nan_to_num(np.concatenate(quantiles), nan=0.5)
    limits = np.finfo(float).tiny, 1 - np.finfo(float).epsneg
    odds = logit(np.clip(probabilities, *limits))
    low, high = np.quantile(odds, [0.05, 0.95])
    if high > 36:  # a probability rounds to 1 at log odds near 37, but to 0 far later
        high = max(high, -low)
    if not _exceeds(ratio := float((high - low) / (2 * logit(0.95))), tails):
        return None
    certain = np.mean(np.minimum(probabilities, 1 - probabilities) < _CERTAIN)
    message = (
        f"The priors are far too wide: they put {share(certain)} of the chances of "
        f"`{observed.title}` within a millionth of 0 or 1."
    )
    return message, np.abs(odds).mean(axis=1), ratio


def _culprit(
    problem: Problem, parameters: Draws, rows: Array, effect: Array, *, distance: bool = False
) -> Prior | None:
    """The top-level prior whose draws have the largest rank correlation with `effect`.

    With `distance`, the draws' distances from their median are used instead.
    """
    best, culprit = 0.0, None
    effect = _ranks(effect)
    for prior in _in_force(problem, parameters):
        for name in set(prior.parameters) & set(parameters) if prior.top_level else ():
            values = parameters[name][rows].reshape(len(rows), -1)
            if distance:
                values = np.abs(values - np.median(values, axis=0))
            strength = abs(float(_ranks(values.sum(axis=1)) @ effect))
            if strength > best:
                best, culprit = strength, prior
    return culprit


def _in_force(problem: Problem, parameters: Draws) -> list[Prior]:
    """The priors that apply. One in a branch that these data do not take adds 0 at every draw."""
    if not parameters:
        return []
    applies = terms.totals(problem, take(parameters, slice(20))).prior.any(axis=0)
    return list(compress(problem.derivation.priors, applies))


def _ranks(values: Array) -> Array:
    """Twice the mid-ranks, centred on 0."""
    ordered = np.sort(values)
    twice = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return np.asarray(twice - len(values))


def _blaming(
    prior: Prior | None, verdict: Verdict, message: str, verb: str, numbers: Mapping[str, object]
) -> Finding:
    if prior is None:
        return Finding(CHECK, verdict, message, f"{verb} the priors.", numbers=numbers)
    statement = f"`{prior.text.rstrip(';')}` on line {prior.span.line}"
    advice = f"{verb} the priors, starting with {statement}."
    return Finding(CHECK, verdict, message, advice, **at(prior.span), numbers=numbers)
