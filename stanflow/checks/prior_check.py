"""What the priors alone say about the data: too much, too little, or something else entirely."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from stanflow.checks.observed import Observed, incomparable, observe
from stanflow.checks.replicates import STATISTICS, Comparison, how_many, spaced, stream
from stanflow.checks.words import at, not_checked, number, share
from stanflow.derive.result import Prior
from stanflow.errors import NotDerivableError
from stanflow.findings import (
    FAILED_REPLICATES,
    PRIOR_OUTER_SHARE,
    PRIOR_WIDTH_RATIO,
    Finding,
    Verdict,
)
from stanflow.inference import simulate
from stanflow.inference.draws import Array, Draws, count, take
from stanflow.inference.prior import draw_prior
from stanflow.problem import Problem

CHECK = "prior predictive"
_LOG_LINK = ("lognormal", "gamma", "inv_gamma", "exponential", "weibull", "pareto", "frechet")
_CHANCES = ("bernoulli", "binomial", "beta_binomial")
_SAMPLE_ROWS = 200
_FEWEST_FOR_WIDTH = 5
_CERTAIN = 1e-6


@dataclass(frozen=True, eq=False)
class PriorReplicates:
    """Statistics of one outcome's replicates, from the prior draws `rows`.

    `centre` and `spread` are the mean and sd on the link scale. `sample` holds some of the values
    of each replicate.
    """

    observed: Observed
    statistics: dict[str, Comparison]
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
    """Draw from the prior, simulate data sets, and set them against the data."""
    prior = draw_prior(problem, draws or 1000, seed=seed)
    if not prior.trusted:
        faults = [f.message for f in prior.findings if f.verdict == Verdict.FAIL]
        raise NotDerivableError(f"the prior could not be sampled reliably. {' '.join(faults[:1])}")
    wanted = draws or how_many(problem, most=1000, values=2_000_000)
    declared = {declaration.name for declaration in problem.program.parameters}
    parameters = {k: v for k, v in prior.values.items() if k.partition(".")[0] in declared}
    try:
        outcomes = observe(problem)
        comparable = [o for o in outcomes if not incomparable(o.outcome)]
        results, lost, error = _simulate(problem, parameters, comparable, wanted, seed)
    except NotDerivableError as refusal:
        return PriorCheck((not_checked(CHECK, refusal),), prior.values, {})
    findings = [not_checked(CHECK, why) for o in outcomes if (why := incomparable(o.outcome))]
    failed = len(lost) / wanted
    for result in results.values():
        findings += _judge(problem, parameters, result, failed)
    if failed:
        overflow = _overflow(problem, parameters, lost, wanted, error)
        findings.insert(len(findings) if overflow.verdict == Verdict.NOTE else 0, overflow)
    return PriorCheck(tuple(findings), prior.values, results, failed)


def _link(observed: Observed, y: Array) -> Array:
    families = observed.outcome.families
    if observed.kind in ("binary", "categorical") or any(f.startswith(_CHANCES) for f in families):
        return y
    if observed.outcome.discrete and observed.values.min() >= 0:
        return np.asarray(np.log(np.maximum(y, 0) + 0.5))
    if families and all(family in _LOG_LINK for family in families):
        return np.log(np.maximum(y, np.finfo(float).tiny))
    return y


def _statistics(observed: Observed, y: Array) -> dict[str, Array]:
    linked = _link(observed, y)
    found = {"mean": y.mean(axis=1), "max": y.max(axis=1), "centre": linked.mean(axis=1)}
    if y.shape[1] > 1:
        found |= {"sd": STATISTICS["sd"](y), "spread": STATISTICS["sd"](linked)}
    return found | {"sample": y[:, spaced(y.shape[1], min(y.shape[1], _SAMPLE_ROWS))]}


def _simulate(
    problem: Problem, parameters: Draws, outcomes: list[Observed], wanted: int, seed: int
) -> tuple[dict[str, PriorReplicates], Array, str]:
    """The outcomes' statistics, the draws that gave no replicate, and the first reason."""
    kept: list[list[dict[str, Array]]] = [[] for _ in outcomes]
    used, lost, error = [], [np.empty(0, int)], ""
    simulated = stream(problem, parameters, wanted, seed=seed + 1, forward=True) if outcomes else ()
    for rows, block in simulated:
        values = [o.select(block.values[o.outcome.name]) for o in outcomes]
        good = np.all([np.isfinite(y).all(axis=1) for y in values], axis=0)
        used.append(rows[good])
        lost.append(rows[~good])
        error = error or block.error
        with np.errstate(over="ignore", invalid="ignore"):
            for observed, y, blocks in zip(outcomes, values, kept, strict=True):
                blocks.append(_statistics(observed, y[good]))
    results = {}
    for observed, blocks in zip(outcomes, kept, strict=True):
        ours = _statistics(observed, observed.values[None])
        theirs = {name: np.concatenate([block[name] for block in blocks]) for name in ours}
        sample = theirs.pop("sample")
        compared = {name: Comparison(ours[name][0], values) for name, values in theirs.items()}
        if len(sample) > 1:
            results[observed.outcome.name] = PriorReplicates(
                observed, compared, sample, np.concatenate(used)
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
    problem: Problem, parameters: Draws, result: PriorReplicates, failed: float
) -> Iterator[Finding]:
    observed, statistics = result.observed, result.statistics
    title, numbers = f"`{observed.title}`", {"outcome": observed.outcome.name}
    low, high = np.quantile(result.sample, [0.05, 0.95], method="nearest")
    expects = f"90% of their replicates of {title} lie from {number(low)} to {number(high)}"
    y = observed.values
    data = f"the data run from {number(y.min())} to {number(y.max())}"
    if observed.kind == "single":
        data = f"it is {number(y[0])}"
    elif observed.kind == "binary":
        rates = np.quantile(statistics["mean"].replicated, [0.05, 0.95])
        expects = f"90% of their replicates give {title} a rate of {' to '.join(map(share, rates))}"
        data = f"it is {share(y.mean())}"
    if wide := _too_wide(problem, parameters, result, expects):
        extremity = np.abs(_link(observed, result.sample) - _link(observed, y).mean()).mean(axis=1)
        culprit = _culprit(problem, parameters, result.rows, extremity, distance=True)
        yield _blaming(culprit, Verdict.WARNING, wide, "Tighten", numbers)
        return
    for name, shown in (("centre", "mean"), ("spread", "sd")):
        compared = statistics.get(name)
        if compared is None or (name == "spread" and observed.kind == "binary"):
            continue
        # Too little spread is the width check's matter. Failed draws may have lain on either side.
        p = compared.p_upper if name == "spread" else min(compared.p_upper, compared.p_lower)
        if failed + (1 - failed) * p < PRIOR_OUTER_SHARE / 2:
            ends = map(number, np.quantile(statistics[shown].replicated, [0.05, 0.95]))
            message = (
                f"The priors did not expect these data: the {shown if len(y) > 1 else 'value'} of "
                f"{title} is {number(float(statistics[shown].observed))}, and 90% of their "
                f"replicates give {' to '.join(ends)}."
            )
            culprit = _culprit(problem, parameters, result.rows, compared.replicated)
            conflict = {**numbers, "conflict": True, "statistic": shown, "p": p}
            yield _blaming(culprit, Verdict.WARNING, message, "Check the units of", conflict)
            return
    yield Finding(CHECK, Verdict.PASS, f"The priors allow the data: {expects}, and {data}.")


def _too_wide(problem: Problem, parameters: Draws, result: PriorReplicates, expects: str) -> str:
    observed = result.observed
    families = observed.outcome.families
    if any(family.startswith(_CHANCES) for family in families):
        return _too_certain(problem, parameters, observed)
    if len(observed.values) < _FEWEST_FOR_WIDTH or observed.kind == "categorical":
        return ""
    ours, theirs = (
        float(np.ptp(np.quantile(_link(observed, y), [0.05, 0.95])))
        for y in (observed.values, result.sample)
    )
    ours = max(ours, np.log(3)) if observed.outcome.discrete else ours  # from 0 to 1
    if not ours or theirs <= PRIOR_WIDTH_RATIO * ours:
        return ""
    scale = "" if _link(observed, observed.values) is observed.values else " on the log scale"
    times = number(round(theirs / ours))
    return f"The priors are far too wide: {expects}, {times} times the data's width{scale}."


def _too_certain(problem: Problem, parameters: Draws, observed: Observed) -> str:
    """Successes cannot outgrow their trials, so the log odds are set against logistic noise."""
    if not (parameters and isinstance(problem.derivation.expected, str)):
        return ""
    wanted = min(400, max(50, 2_000_000 // len(observed.values)))
    some = take(parameters, spaced(count(parameters), wanted))
    expected = observed.select(simulate.expected(problem, some)[observed.outcome.name])
    expected = expected[np.isfinite(expected).all(axis=1), :: 1 + expected.shape[1] // _SAMPLE_ROWS]
    trials = np.ceil(expected.max(axis=0, initial=0) - _CERTAIN)
    chances = expected[:, trials > 0] / trials[trials > 0]
    if not chances.size:
        return ""
    limits = np.finfo(float).tiny, 1 - np.finfo(float).epsneg
    low, high = logit(np.clip(np.quantile(chances, [0.05, 0.95]), *limits))
    if high == logit(limits[1]):  # floats end at log odds of 37 above, but reach far below
        high = max(high, -low)
    if high - low <= PRIOR_WIDTH_RATIO * 2 * logit(0.95):
        return ""
    certain = np.mean(np.minimum(chances, 1 - chances) < _CERTAIN)
    return (
        f"The priors are far too wide: they put {share(certain)} of the chances of "
        f"`{observed.title}` within a millionth of 0 or 1."
    )


def _culprit(
    problem: Problem, parameters: Draws, rows: Array, effect: Array, *, distance: bool = False
) -> Prior | None:
    """The top-level prior whose draws, or their `distance` from the middle, track `effect`."""
    best, culprit = 0.0, None
    effect = _ranks(effect)
    for prior in problem.derivation.priors:
        for name in set(prior.parameters) & set(parameters) if prior.top_level else ():
            values = parameters[name][rows].reshape(len(rows), -1)[:, :_SAMPLE_ROWS]
            if distance:
                values = np.abs(values - np.median(values, axis=0))
            strength = abs(float(_ranks(values.sum(axis=1)) @ effect))
            if strength > best:
                best, culprit = strength, prior
    return culprit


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
