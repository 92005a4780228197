"""Where data and posterior replicates part, in words with a next step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stanflow.checks.bins import value_labels
from stanflow.checks.replicated import Parts, Replicated
from stanflow.checks.replicates import Comparison
from stanflow.checks.words import number, share
from stanflow.derive.distributions import FAMILIES
from stanflow.findings import PREDICTIVE_TAIL
from stanflow.inference.draws import Array

_OVERDISPERSED = {
    "poisson_log": "neg_binomial_2_log",
    "poisson_log_glm": "neg_binomial_2_log_glm",
    "poisson": "neg_binomial_2",
    "binomial": "beta_binomial",
    "binomial_logit": "beta_binomial",
}
_FEWEST_FOR_SHAPE = 20


@dataclass(frozen=True)
class Misfit:
    """`key` names the statistic, and `by` the partition in which it showed."""

    key: str
    message: str
    advice: str
    by: str = ""


def side(comparison: Comparison, limit: float = PREDICTIVE_TAIL) -> int:
    """1 if the data lie above all but `limit` of the replicates, -1 if below, and otherwise 0.

    A few hundred replicates cannot show so small a share, so their tail is also extended
    exponentially, and the data must lie beyond the limit there too.
    """
    for sign, p in ((1, comparison.p_upper), (-1, comparison.p_lower)):
        if p < limit:
            values, value = sign * comparison.replicated, sign * float(comparison.observed)
            tail = np.sort(values)[-max(2, len(values) // 20) :]
            reach = tail[0] + (tail[1:] - tail[0]).mean() * np.log(len(tail) / len(values) / limit)
            return sign if len(values) * limit >= 2 or value > reach else 0
    return 0


def misfits(result: Replicated, *, by_prediction: bool) -> list[Misfit]:
    """The most telling first."""
    sides = {name: side(comparison) for name, comparison in result.statistics.items()}
    found = [*_whole(result, sides), *_by_parts(result, sides, by_prediction)]
    if sides.get("skew") and not any(misfit.key in ("min", "max") for misfit in found):
        advice = "Model the logarithm, or try `lognormal`, `gamma` or `skew_normal`"
        found.append(Misfit("skew", f"Skewed otherwise: {_contrast(result, 'skew')}.", advice))
    return found or list(_shape(result))


def how_to_truncate(families: Sequence[str]) -> str:
    """`T[ , ]` needs a CDF, which Stan's `_log`, `_logit` and `_glm` forms and others lack."""
    plain = {name.removesuffix("_log").removesuffix("_logit") for name in families}
    family = FAMILIES.get(plain.pop()) if len(plain) == 1 else None
    if family and family.has_cdf:
        return f"write the distribution as `{family.name}(...) T[ , ]`"
    return "subtract the log probability of the possible range from each term"


def _contrast(result: Replicated, name: str, noun: str = "") -> str:
    comparison = result.statistics[name]
    show = share if name == "zeros" or result.observed.kind == "binary" else number
    typical = float(np.quantile(comparison.replicated, 0.5, method="lower"))
    ours, theirs = show(float(comparison.observed)), show(typical)
    if ours == theirs:
        gap = abs(typical - float(comparison.observed)) / 3
        ours, theirs = number(float(comparison.observed), gap), number(typical, gap)
    return f"the {noun or name} of `{result.observed.title}` is {ours}, replicates give {theirs}"


def _whole(result: Replicated, sides: dict[str, int]) -> Iterator[Misfit]:
    observed = result.observed
    title, counts = f"`{observed.title}`", observed.outcome.discrete
    family = next(iter(observed.outcome.families), "")
    if sides.get("mean"):
        noun = {"single": "value", "binary": "rate"}.get(observed.kind, "mean")
        advice = "Look for a prior that is too tight, or a missing intercept in the model"
        yield Misfit("mean", f"Off centre: {_contrast(result, 'mean', noun)}.", advice)
    # A family with no scale of its own explains every other misfit; otherwise the ends say more.
    wider = _OVERDISPERSED.get(family)
    if sides.get("sd", 0) > 0 and wider:
        yield Misfit("sd", f"Overdispersed: {_contrast(result, 'sd')}.", f"Try `{wider}`")
    ends = (
        ("min", -1, "minimum", "under", result.below),
        ("max", 1, "maximum", "over", result.above),
    )
    for name, outward, noun, beyond, mass in ends:
        if sides.get(name) == outward:
            advice = "Check the extreme rows; if they are right, try heavier tails"
            advice += ", such as `student_t`," if family.startswith("normal") else ""
            yield Misfit(name, f"Too extreme: {_contrast(result, name, noun)}.", advice)
        elif sides.get(name):
            end = number(float(result.statistics[name].observed))
            advice = (
                f"If the data were selected so, {how_to_truncate(observed.outcome.families)}"
                if counts
                else "If such values cannot occur, use a bounded or truncated distribution"
            )
            message = (
                f"No value of {title} is {beyond} {end}, yet the model puts {share(mass)} of "
                "them there."
            )
            yield Misfit(name, message, advice)
    if sides.get("zeros") and not sides.get("min"):
        many = sides["zeros"] > 0
        message = f"Too {'many' if many else 'few'} zeros: {_contrast(result, 'zeros', 'share')}."
        advice = "Try a zero-inflated or hurdle model" if many else "Try a hurdle model"
        yield Misfit("zeros", message.replace("the share of", "their share in"), advice)
    if sides.get("sd", 0) > 0 and not wider:
        advice = "Try heavier tails, a wider prior on the scale, or more predictors"
        yield Misfit("sd", f"More spread than the model has: {_contrast(result, 'sd')}.", advice)
    if sides.get("sd", 0) < 0:
        advice = "Look for a tight prior on the scale, or try a distribution with lighter tails"
        yield Misfit("sd", f"Underdispersed: {_contrast(result, 'sd')}.", advice)


def scores(values: Array) -> Array:
    """Standardised over the data and the replicates together, so that neither is favoured."""
    sd = values.std(axis=0)
    varies = sd > 1e-12 * np.abs(values).max(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(varies, sd, np.inf))


def _stands_out(discrepancy: Array, limit: float = PREDICTIVE_TAIL) -> bool:
    return side(Comparison(discrepancy[0], discrepancy[1:]), limit) > 0


def _by_parts(result: Replicated, sides: dict[str, int], by_prediction: bool) -> Iterator[Misfit]:
    """Each partition's means, then its sds. All the partitions share one false-alarm rate."""
    tested = [
        parts
        for parts in result.parts
        if parts.partition.kind != "row" and (by_prediction or parts.partition.kind != "fitted")
    ]
    if sides.get("mean") or sides.get("sd", 0) > 0 or not tested:
        return
    spreads = [] if result.observed.kind in ("binary", "categorical") else ["sd"]
    for key in ["mean", *spreads]:
        each = [scores(p.means if key == "mean" else np.sqrt(p.sds)) for p in tested]
        totals = scores(np.column_stack([np.cbrt((z * z).mean(axis=1)) for z in each]))
        if _stands_out(totals.max(axis=1), 2 * PREDICTIVE_TAIL):
            # Gross misfits all saturate, and then a named predictor or group says the most.
            k = int(np.argmax(totals[0] >= 0.8 * totals[0].max()))
            yield _part_misfit(result, tested[k], key)


def _part_misfit(result: Replicated, parts: Parts, key: str) -> Misfit:
    partition, values = parts.partition, parts.means if key == "mean" else parts.sds
    k = int(np.abs(scores(values)[0]).argmax())
    binary = result.observed.kind == "binary"
    show = share if binary else number
    by = partition.title if partition.kind == "fitted" else f"`{partition.title}`"
    where = "for" if partition.kind == "group" else "where it is"
    contrast = (
        f"{where} {partition.labels[k]}, the {'rate' if binary else key} of "
        f"`{result.observed.title}` is {show(values[0, k])} and replicates give "
        f"{show(np.median(values[1:, k]))}"
    )
    if key == "sd":
        message, advice = f"The spread changes with {by}", f"Let the scale depend on {by}"
    elif partition.kind == "group":
        message, advice = f"The model misses differences by {by}", f"Add an effect of {by}"
    else:
        message = f"The model misses a pattern along {by}"
        advice = f"Add a curve in {by}, or another predictor,"
        if partition.kind == "fitted":
            advice = "Add a curve or an interaction, or try another link,"
    return Misfit(f"{key} by part", f"{message}: {contrast}.", advice, partition.title)


def _shape(result: Replicated) -> Iterator[Misfit]:
    """Freeman-Tukey distances between frequencies, which thin bins do not inflate."""
    observed = result.observed
    if observed.kind == "binary" or len(observed.values) < _FEWEST_FOR_SHAPE:
        return
    roots = np.sqrt(result.frequencies + 3 / 8)
    gaps = roots - roots.mean(axis=0)
    if _stands_out((gaps * gaps).sum(axis=1)):
        k = int(np.abs(gaps[0]).argmax())
        where = value_labels(result.edges, observed.outcome.discrete)[k]
        ours, theirs = result.frequencies[0, k], np.median(result.frequencies[1:, k])
        message = (
            f"The shape differs: {ours:,} values of `{observed.title}` are {where}, where "
            f"replicates have {theirs:,.0f}."
        )
        yield Misfit("shape", message, "Look for a missing group, or try another distribution")
