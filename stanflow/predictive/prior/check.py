"""The prior predictive check: whether the priors are far too wide, or conflict with the data."""

from dataclasses import dataclass, replace

import numpy as np

from stanflow.advice.faults import PoorPriors
from stanflow.advice.offers import advised
from stanflow.arrays import Array, Draws, count, spaced
from stanflow.derive.recognize.propriety import is_bounded
from stanflow.diagnostics.structure import unbounded_scales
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
from stanflow.predictive.observed import incomparable, observe
from stanflow.predictive.prior.blame import CHECK, blaming, likeliest_culprit, narrowed
from stanflow.predictive.prior.replicates import PriorReplicates, simulate
from stanflow.predictive.prior.width import central_range, too_certain, too_wide
from stanflow.predictive.replicates.streaming import how_many
from stanflow.predictive.tails import BOTH, UPPER, Tails, is_clear
from stanflow.problem import Problem
from stanflow.quantities.prior.design import for_simulation
from stanflow.quantities.prior.draw import draw_prior
from stanflow.wording import at, number, share

_DRAWS = 1000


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
    results, lost, error = simulate(problem, parameters, comparable, wanted, seed)
    findings = [not_checked(CHECK, why) for o in outcomes if (why := incomparable(o.outcome))]
    failed = len(lost) / wanted
    tails.settled &= is_clear(failed, wanted, FAILED_REPLICATES)
    overflow = [_overflow(problem, parameters, lost, wanted, error)] if failed else []
    if failed > FAILED_REPLICATES:  # the draws that are left do not represent the priors
        return PriorCheck((*overflow, *findings), prior, results, failed)
    findings += [_judge(problem, parameters, result, failed, tails) for result in results.values()]
    return PriorCheck((*findings, *overflow), prior, results, failed)


def _overflow(problem: Problem, parameters: Draws, lost: Array, wanted: int, why: str) -> Finding:
    failed = len(lost) / wanted
    verdict = Verdict.WARNING if failed > FAILED_REPLICATES else Verdict.NOTE
    numbers = {"failed": failed, "error": why}
    for scale in unbounded_scales(problem.program):
        if negative := sum(np.any(draw < 0) for draw in parameters[scale.name][lost]):
            message = (
                f"In {share(negative / wanted)} of prior draws `{scale.name}` is negative, so no "
                "data can be simulated: a distribution needs it to be positive."
            )
            advice = f"Declare `{scale.name}` with `<lower=0>`."
            return Finding(CHECK, verdict, message, advice, **at(scale.span), numbers=numbers)
    # Stan rejected nothing, so it was the inversion of a hand-written law that did not reach.
    is_unreached = not why and problem.derivation.by_hand
    fault = (
        "lie too far out to draw from a hand-written law" if is_unreached else "overflow or fail"
    )
    rows = spaced(count(parameters), wanted)
    culprit = likeliest_culprit(problem, parameters, rows, np.isin(rows, lost), distance=True)
    finding = blaming(
        culprit,
        verdict,
        f"In {share(failed)} of prior draws the simulated data {fault}, so the priors are wider "
        "than the figures show.",
        "Tighten",
        numbers,
    )
    if finding.verdict == Verdict.NOTE:
        return finding
    return narrowed(problem, parameters, finding, culprit, failed / FAILED_REPLICATES)


def _judge(
    problem: Problem, parameters: Draws, result: PriorReplicates, failed: float, tails: Tails
) -> Finding:
    observed, measures = result.observed, result.observed.measures
    numbers = {"outcome": observed.outcome.name}
    wide, untested = None, ""
    if not measures.has_probabilities:
        wide = too_wide(result, failed, tails) if result.has_data else None
    else:
        try:
            wide = too_certain(problem, parameters, result, tails)
        except NotDerivableError:
            untested = " Not tested: their width, as the model's probabilities cannot be derived."
    if wide:
        message, extremity, ratio = wide
        culprit = likeliest_culprit(problem, parameters, result.rows, extremity, distance=True)
        finding = blaming(culprit, Verdict.WARNING, message, "Tighten", numbers)
        return narrowed(problem, parameters, finding, culprit, ratio / PRIOR_WIDTH_RATIO)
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
            culprit = likeliest_culprit(problem, parameters, result.rows, compared.replicated)
            p = min(compared.p_upper, compared.p_lower)
            conflict = {**numbers, "conflict": True, "statistic": name, "p": p}
            finding = blaming(culprit, Verdict.WARNING, message, "Check the units of", conflict)
            return advised(problem, replace(finding, size=max(compared.distance, AT_THE_LIMIT)))
    y = observed.values
    if measures.has_distances and (observed.single or not measures.has_probabilities):
        data = f"the data run from {number(y.min())} to {number(y.max())}"
        data = f"it is {number(y[0])}" if observed.single else data
        allowed = f"{central_range(result, failed)}, and {data}"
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
        return central_range(result, failed)
    name = next(iter(result.linked))
    return f"for the {measures.worded(name).words(observed.quoted)}, {_spread(result, name)}"
