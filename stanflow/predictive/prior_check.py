"""What the priors alone say about the data: too much, too little, or something else entirely."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.result import Prior
from stanflow.errors import NotDerivableError
from stanflow.findings import (
    FAILED_REPLICATES,
    PRIOR_OUTER_SHARE,
    PRIOR_WIDTH_RATIO,
    Finding,
    Verdict,
    not_checked,
)
from stanflow.predictive.observed import Observed, incomparable, observe
from stanflow.predictive.replicates.streaming import (
    Comparison,
    blocks,
    complete,
    how_many,
    spaced,
    stream,
)
from stanflow.predictive.tails import BOTH, UPPER, Tails, is_clear
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates.expectation import Expectation
from stanflow.wording import at, number, share

CHECK = "prior predictive"
_DRAWS = 1000
_QUANTILES = 200
_FEWEST_FOR_WIDTH = 5
_CERTAIN = 1e-6
_CLOSE = 2


@dataclass(frozen=True, eq=False)
class PriorReplicates:
    """Statistics of one outcome's replicates, from the prior draws `rows`.

    `linked` are those that are tested, on the link scale. `sample` holds evenly spaced quantiles
    of each replicate.
    """

    observed: Observed
    statistics: dict[str, Comparison]
    linked: dict[str, Comparison]
    sample: Array
    rows: Array


@dataclass(frozen=True, eq=False)
class PriorCheck:
    """`conflict` says that the data lie in the outer 1% of what the priors expect."""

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
    most = draws or _DRAWS
    prior = draw_prior(problem, most, seed=seed)
    if not prior.trusted:
        faults = [f.message for f in prior.findings if f.verdict == Verdict.FAIL]
        raise NotDerivableError(f"the prior could not be sampled reliably. {' '.join(faults[:1])}")
    for wanted in sorted({draws or how_many(problem, most=most, values=2_000_000), most}):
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
    if failed > FAILED_REPLICATES:  # the draws that are left cannot speak for the priors
        return PriorCheck((*overflow, *findings), prior, results, failed)
    findings += [_judge(problem, parameters, result, failed, tails) for result in results.values()]
    return PriorCheck((*findings, *overflow), prior, results, failed)


def _quantiles(values: Array) -> Array:
    """Enough of each data set's values to stand for them all."""
    size = int(np.prod(values.shape[1:]))
    ordered = np.sort(values.reshape(len(values), size))
    kept = min(size, _QUANTILES)
    return ordered[:, ((np.arange(kept) + 0.5) * size / kept).astype(int)]


def _statistics(observed: Observed, y: Array) -> dict[object, Array]:
    measures = observed.measures
    linked, statistics = measures.link(y), measures.statistics
    tested = [name for name in measures.foreseen if name != "sd" or not observed.single]
    shown = [
        name for name in (*tested, *measures.pictured) if name == "mean" or not observed.single
    ]
    found: dict[object, Array] = {n: statistics[n].of(y) for n in dict.fromkeys(shown + tested)}
    found |= {("linked", n): found[n] if linked is y else statistics[n].of(linked) for n in tested}
    return found | {"sample": _quantiles(y)}


def _simulate(
    problem: Problem, parameters: Draws, outcomes: list[Observed], wanted: int, seed: int
) -> tuple[dict[str, PriorReplicates], Array, str]:
    """The outcomes' statistics, the draws that gave no replicate, and the first reason."""
    kept: list[list[dict[object, Array]]] = [[] for _ in outcomes]
    used, lost, error = [], [np.empty(0, int)], ""
    rows = spaced(count(parameters), wanted)
    for run, block in (
        stream(problem, parameters, rows, seed=seed + 1, forward=True) if outcomes else ()
    ):
        values = [o.select(block.values[o.outcome.name]) for o in outcomes]
        good = complete(values)
        used.append(run[good])
        lost.append(run[~good])
        error = error or block.error
        with np.errstate(over="ignore", invalid="ignore"):
            for observed, y, own in zip(outcomes, values, kept, strict=True):
                own.append(_statistics(observed, y[good]))
    results = {}
    for observed, own in zip(outcomes, kept, strict=True):
        ours = _statistics(observed, observed.values[None])
        theirs = {key: np.concatenate([block[key] for block in own]) for key in ours}
        if len(theirs["sample"]) > 1:
            shown, linked = (
                {
                    name: statistic.compare(ours[key][0], theirs[key])
                    for name, statistic in observed.measures.statistics.items()
                    if (key := ("linked", name) if on_link else name) in ours
                }
                for on_link in (False, True)
            )
            results[observed.outcome.name] = PriorReplicates(
                observed, shown, linked, theirs["sample"], np.concatenate(used)
            )
    return results, np.concatenate(lost), error


def _overflow(problem: Problem, parameters: Draws, lost: Array, wanted: int, why: str) -> Finding:
    failed = len(lost) / wanted
    rows = spaced(count(parameters), wanted)
    return _blaming(
        _culprit(problem, parameters, rows, np.isin(rows, lost), distance=True),
        Verdict.WARNING if failed > FAILED_REPLICATES else Verdict.NOTE,
        f"In {share(failed)} of prior draws the simulated data overflow or fail, so the priors "
        "are wilder than the figures show.",
        "Tighten",
        {"failed": failed, "error": why},
    )


def _judge(
    problem: Problem, parameters: Draws, result: PriorReplicates, failed: float, tails: Tails
) -> Finding:
    observed, measures = result.observed, result.observed.measures
    numbers = {"outcome": observed.outcome.name}
    wide, untested = None, ""
    if not measures.has_chances:
        wide = _too_wide(result, failed, tails)
    else:
        try:
            wide = _too_certain(problem, parameters, result, tails)
        except NotDerivableError:
            untested = " Not tested: their width, as the law gives no chances."
    if wide:
        message, extremity = wide
        culprit = _culprit(problem, parameters, result.rows, extremity, distance=True)
        return _blaming(culprit, Verdict.WARNING, message, "Tighten", numbers)
    # Labels share one limit. Too little spread is the width check's matter.
    limit = PRIOR_OUTER_SHARE / 2 / max(len(measures.law.labels), 1)
    for name, compared in result.linked.items() if failed < limit else ():
        # Failed draws may have lain on either side.
        if tails.side(compared, (limit - failed) / (1 - failed), UPPER if name == "sd" else BOTH):
            message = f"The priors did not expect these data: {_contrast(result, name)}."
            culprit = _culprit(problem, parameters, result.rows, compared.replicated)
            p = min(compared.p_upper, compared.p_lower)
            conflict = {**numbers, "conflict": True, "statistic": name, "p": p}
            return _blaming(culprit, Verdict.WARNING, message, "Check the units of", conflict)
    y = observed.values
    if measures.on_a_line and (observed.single or not measures.has_chances):
        data = f"the data run from {number(y.min())} to {number(y.max())}"
        data = f"it is {number(y[0])}" if observed.single else data
        allowed = f"{_range(result, failed)}, and {data}"
    else:
        name = max(result.linked, key=lambda name: (name != "sd", result.statistics[name].observed))
        allowed = _contrast(result, name)
    return Finding(CHECK, Verdict.PASS, f"The priors allow the data: {allowed}.{untested}")


def _contrast(result: PriorReplicates, name: str) -> str:
    """A statistic of the data, and its central 90% under the priors."""
    compared, statistic = result.statistics[name], result.observed.measures.worded(name)
    low, high = np.quantile(compared.replicated, [0.05, 0.95])
    joint = " round to " if statistic.circle else " to "
    return (
        f"the {statistic.words(f'`{result.observed.title}`')} is "
        f"{statistic.show(float(compared.observed))}, and 90% of their replicates give "
        f"{joint.join(map(statistic.show, (low, high)))}"
    )


def _central(values: Array, failed: float) -> Array:
    """An interval that holds 90% of the replicates, wherever the failed ones would have lain."""
    ends = np.clip(np.array([0.05 - failed, 0.95]) / (1 - failed), 0, 1)
    return np.asarray(np.quantile(values, ends, method="nearest"))


def _range(result: PriorReplicates, failed: float) -> str:
    low, high = map(number, _central(result.sample, failed))
    return f"90% of their replicates of `{result.observed.title}` lie from {low} to {high}"


def _exceeds(ratio: float, tails: Tails) -> bool:
    tails.settled &= not PRIOR_WIDTH_RATIO / _CLOSE < ratio < PRIOR_WIDTH_RATIO * _CLOSE
    return ratio > PRIOR_WIDTH_RATIO


def _too_wide(result: PriorReplicates, failed: float, tails: Tails) -> tuple[str, Array] | None:
    """The fault in words, and how much each draw has to do with it."""
    measures, y = result.observed.measures, result.observed.values
    if len(y) < _FEWEST_FOR_WIDTH or not measures.on_a_line:
        return None
    data, sample = measures.link(y), measures.link(result.sample)
    ours = measures.width(*np.quantile(data, [0.05, 0.95]))
    ratio = float(np.ptp(_central(sample, failed)) / ours) if ours else 0.0
    if not _exceeds(ratio, tails):
        return None
    scale = "" if data is y else f" on the {measures.link_name} scale"
    message = (
        f"The priors are far too wide: {_range(result, failed)}, {number(round(ratio))} times the "
        f"data's width{scale}."
    )
    return message, np.abs(sample - data.mean()).mean(axis=1)


def _too_certain(
    problem: Problem, parameters: Draws, result: PriorReplicates, tails: Tails
) -> tuple[str, Array] | None:
    """Chances cannot leave 0 to 1, so their log odds are set against logistic noise."""
    observed, trials = result.observed, np.asarray(result.observed.measures.trials)
    if not (parameters and trials.any()):
        return None
    found = []
    expectation = Expectation(problem)
    for run in blocks(problem, result.rows):
        made = expectation.at(take(parameters, run)).values[observed.outcome.name]
        means = observed.select_expected(made)
        found.append(
            _quantiles(means[:, trials > 0] / trials[trials > 0] if trials.ndim else means)
        )
    chances = np.nan_to_num(np.concatenate(found), nan=0.5)
    limits = np.finfo(float).tiny, 1 - np.finfo(float).epsneg
    odds = logit(np.clip(chances, *limits))
    low, high = np.quantile(odds, [0.05, 0.95])
    if high > 36:  # floats end at log odds of 37 above, but reach far below
        high = max(high, -low)
    if not _exceeds((high - low) / (2 * logit(0.95)), tails):
        return None
    certain = np.mean(np.minimum(chances, 1 - chances) < _CERTAIN)
    message = (
        f"The priors are far too wide: they put {share(certain)} of the chances of "
        f"`{observed.title}` within a millionth of 0 or 1."
    )
    return message, np.abs(odds).mean(axis=1)


def _culprit(
    problem: Problem, parameters: Draws, rows: Array, effect: Array, *, distance: bool = False
) -> Prior | None:
    """The top-level prior whose draws, or their `distance` from the middle, track `effect`."""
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
    """A statement in a branch that these data do not take adds exactly nothing at any draw."""
    if not parameters:
        return []
    shares = terms.totals(problem, take(parameters, slice(20))).prior
    return [p for p, own in zip(problem.derivation.priors, shares.T, strict=True) if own.any()]


def _ranks(values: Array) -> Array:
    ordered = np.sort(values)
    twice = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return np.asarray(twice - len(values))


def _blaming(
    prior: Prior | None, verdict: Verdict, message: str, verb: str, numbers: Mapping[str, object]
) -> Finding:
    if prior is None:
        return Finding(CHECK, verdict, message, f"{verb} the priors.", numbers=numbers)
    advice = (
        f"{verb} the priors, starting with `{prior.text.rstrip(';')}` on line {prior.span.line}."
    )
    return Finding(CHECK, verdict, message, advice, **at(prior.span), numbers=numbers)
