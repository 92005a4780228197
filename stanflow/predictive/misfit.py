"""Where data and posterior replicates part, in words with a next step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.distributions import FAMILIES
from stanflow.findings import BY_PART_TAIL, PREDICTIVE_TAIL, SERIAL_TAIL
from stanflow.predictive.replicates.streaming import Comparison
from stanflow.predictive.replicates.summaries import Parts, Replicated
from stanflow.predictive.tails import UPPER, Tails, standardised, standing_out
from stanflow.wording import listed, number, share

_FEWEST_FOR_SHAPE = 20
_MARKED = 3


@dataclass(frozen=True)
class Misfit:
    """`key` names the statistic, and `by` the partition or the order in which it showed.

    `marks` are the cells to draw in red, by the name of their figure.
    """

    key: str
    message: str
    advice: str
    by: str = ""
    marks: dict[str, Array] = field(default_factory=dict, compare=False)
    compared: Comparison | None = None


@dataclass(frozen=True)
class Scope:
    """The tests that are fair to this fit. With many parameters, a prediction follows its own
    row's noise: under the true model, rows binned by it misfit and neighbours alternate."""

    by_prediction: bool
    alternation: bool


def misfits(result: Replicated, tails: Tails, scope: Scope) -> list[Misfit]:
    """The most telling first."""
    sides = {name: tails.side(comparison) for name, comparison in result.statistics.items()}
    found = list(_whole(result, sides))
    if not sides.get("mean"):  # that would show in every part
        if sides.get("sd", 0) > 0:  # so would this, but a pattern that stands out even so causes it
            found[:0] = _by_parts(result, tails, scope, "mean", max(result.dispersion, 1))
        else:
            found += _by_parts(result, tails, scope, "mean")
            found += _by_parts(result, tails, scope, "sd")
    found += _serial(result, tails, scope, any(m.key == "mean by part" for m in found))
    if sides.get("skew") and not any(m.key in ("min", "max", "farthest") for m in found):
        advice = result.observed.measures.advise("skew")
        found.append(Misfit("skew", f"Skewed otherwise: {_contrast(result, 'skew')}.", advice))
    return found or list(_shape(result, tails))


def how_to_truncate(families: Sequence[str]) -> str:
    """`T[ , ]` needs a CDF, which Stan's `_log`, `_logit` and `_glm` forms and others lack."""
    plain = {name.removesuffix("_log").removesuffix("_logit") for name in families}
    family = FAMILIES.get(plain.pop()) if len(plain) == 1 else None
    if family and family.has_cdf:
        return f"write the distribution as `{family.name}(...) T[ , ]`"
    return "subtract the log probability of the possible range from each term"


def _contrast(result: Replicated, name: str) -> str:
    comparison, statistic = result.statistics[name], result.observed.measures.worded(name)
    observed = float(comparison.observed)
    typical = float(np.quantile(comparison.replicated, 0.5, method="lower"))
    ours, theirs = statistic.show(observed), statistic.show(typical)
    if ours == theirs:
        gap = abs(typical - observed) / 3
        ours, theirs = number(observed, gap), number(typical, gap)
    return (
        f"the {statistic.words(f'`{result.observed.title}`')} is {ours}, replicates give {theirs}"
    )


def _whole(result: Replicated, sides: dict[str, int]) -> Iterator[Misfit]:
    measures = result.observed.measures

    def misfit(name: str, opening: str, advice: str) -> Misfit:
        return Misfit(name, f"{opening}: {_contrast(result, name)}.", advice)

    if sides.get("mean"):
        yield misfit("mean", "Off centre", measures.advise("mean"))
    # A family with no scale of its own explains every other misfit; otherwise the ends say more.
    if sides.get("sd", 0) > 0 and measures.wider:
        yield misfit("sd", "Overdispersed", f"Try `{measures.wider}`")
    for name, outward in (("min", -1), ("max", 1), ("farthest", 1)):
        if sides.get(name) == outward:
            yield misfit(name, "Too extreme", measures.advise("extreme"))
        elif sides.get(name) and measures.on_a_line:
            yield _bounded(result, name)
        elif sides.get(name):
            yield misfit(name, "Too confined", measures.advise("shape"))
    if sides.get("zeros", 0) > 0 and not sides.get("min"):
        yield misfit("zeros", "Too many zeros", "Try a zero-inflated or hurdle model")
    if sides.get("zeros", 0) < 0 and not sides.get("min"):
        yield misfit("zeros", "Too few zeros", "Try a hurdle model")
    if sides.get("sd", 0) > 0 and not measures.wider:
        yield misfit("sd", "More spread than the model has", measures.advise("more spread"))
    if sides.get("sd", 0) < 0:
        yield misfit("sd", "Underdispersed", measures.advise("less spread"))


def _bounded(result: Replicated, name: str) -> Misfit:
    observed = result.observed
    beyond, mass = ("under", result.below) if name == "min" else ("over", result.above)
    end = number(float(result.statistics[name].observed))
    message = (
        f"No {observed.measures.unit} of `{observed.title}` is {beyond} {end}, yet the model puts "
        f"{share(mass)} of them there."
    )
    advice = observed.measures.advise("bounded").format(how_to_truncate(observed.outcome.families))
    return Misfit(name, message, advice)


def _by_parts(
    result: Replicated, tails: Tails, scope: Scope, key: str, dispersion: float = 1
) -> Iterator[Misfit]:
    """The means, or the sds, in all the partitions share one false-alarm rate."""
    tested = {
        parts: np.vstack([parts.discrepancies(parts.values[:1], dispersion), discrepancies[1:]])
        for parts, discrepancies in zip(result.parts, result.discrepancies, strict=True)
        if parts.key == key and parts.partition.kind != "row"
        if scope.by_prediction or parts.partition.kind != "fitted"
    }
    if not tested:
        return
    scores = np.column_stack([standardised(each).max(axis=1) for each in tested.values()])
    limit = BY_PART_TAIL if key == "mean" else 2 * PREDICTIVE_TAIL
    if blamed := [list(tested)[k] for k in standing_out(scores, tails, limit)]:
        # A named predictor or group says more than the prediction does.
        blamed.sort(key=lambda parts: parts.partition.kind == "fitted")
        yield _part_misfit(result, blamed)


def _far_out(parts: Parts) -> Array:
    """The cells to blame, once a partition is blamed: the worst, and any others as bad."""
    distances = np.abs(parts.scores(parts.values[0]))
    return np.asarray(distances >= min(distances.max(), _MARKED))


def _part_misfit(result: Replicated, blamed: list[Parts]) -> Misfit:
    parts, *others = blamed
    partition, values = parts.partition, parts.shown
    aspect, k = np.unravel_index(np.abs(parts.scores(values[0])).argmax(), values.shape[1:])
    statistic = parts.aspects[int(aspect)]
    by = _named(parts)
    ours, theirs = map(statistic.show, (values[0, aspect, k], np.median(values[1:, aspect, k])))
    contrast = (
        f"{'for' if partition.kind == 'group' else 'where it is'} {partition.labels[k]}, the "
        f"{statistic.words(f'`{result.observed.title}`')} is {ours} and replicates give {theirs}"
    )
    if parts.key == "sd":
        message = f"The spread changes with {by}"
        measures = result.observed.measures
        advice = measures.advise("spread by").format(by)
        if measures.wider:  # this family has no dispersion to vary
            advice = f"Try `{measures.wider}`, with a dispersion that may depend on {by},"
    elif partition.kind == "group":
        message, advice = f"The model misses differences by {by}", f"Add an effect of {by}"
    else:
        message = f"The model misses a pattern along {by}"
        advice = f"Add a curve in {by}, or another predictor,"
        if partition.kind == "fitted":
            advice = "Add a curve or an interaction, or try another link,"
    also = f" It also shows by {listed(list(map(_named, others)))}." if others else ""
    marks = {each.name: _far_out(each) for each in blamed}
    message = f"{message}: {contrast}.{also}"
    return Misfit(f"{parts.key} by part", message, advice, partition.title, marks)


def _named(parts: Parts) -> str:
    title = parts.partition.title
    return title if parts.partition.kind == "fitted" else f"`{title}`"


def _serial(result: Replicated, tails: Tails, scope: Scope, patterned: bool) -> Iterator[Misfit]:
    """Residuals against their neighbours', in every order that has a meaning."""
    if not result.neighbours:
        return
    correlations = result.correlations
    mean, sd = correlations[1:].mean(axis=0), correlations[1:].std(axis=0)
    sd = np.where(sd > 0, sd, np.inf)
    scores = (correlations - mean) / sd
    found = standing_out(scores, tails, SERIAL_TAIL)
    if not found.size and scope.alternation:
        # Uncertain parameters raise the replicates' correlation by as much as fitting them lowers
        # the data's.
        scores[0] += 2 * np.maximum(mean + 1 / len(result.observed.values), 0) / sd
        found = standing_out(-scores, tails, PREDICTIVE_TAIL)
    for k in found[:1]:
        order = result.neighbours[k].order
        low, high = np.quantile(correlations[1:, k], [0.05, 0.95])
        message = (
            f"The rows are not independent: {order}, neighbouring residuals of "
            f"`{result.observed.title}` have a correlation of {correlations[0, k]:z.2f}, and "
            f"90% of replicates give {low:z.2f} to {high:z.2f}."
        )
        message += " This and the missed pattern may have one cause." * patterned
        advice = result.observed.measures.advise("serial")
        marks = {"neighbours": np.isin(np.arange(len(mean)), found)}
        compared = Comparison(correlations[0, k], correlations[1:, k])
        yield Misfit("neighbours", message, advice, order, marks, compared)


def _shape(result: Replicated, tails: Tails) -> Iterator[Misfit]:
    """Freeman-Tukey distances between frequencies, which thin bins do not inflate.

    Bins that are not labels are chosen to span the data, which needs some rows to be fair.
    """
    observed, measures = result.observed, result.observed.measures
    if not measures.law.labels and (
        len(observed.values) < _FEWEST_FOR_SHAPE or not measures.has_spread
    ):
        return
    roots = np.sqrt(result.frequencies + 3 / 8)
    gaps = roots - roots.mean(axis=0)
    distances = (gaps * gaps).sum(axis=1)
    if tails.side(Comparison(distances[0], distances[1:]), signs=UPPER):
        k = int(np.abs(gaps[0]).argmax())
        ours, theirs = result.frequencies[0, k], np.median(result.frequencies[1:, k])
        message = (
            f"The shape differs: {ours:,.0f} {measures.unit}s of `{observed.title}` are "
            f"{measures.bin_labels(result.edges)[k]}, where replicates have {theirs:,.0f}."
        )
        marks = {"distribution": np.arange(gaps.shape[1]) == k}
        yield Misfit("shape", message, measures.advise("shape"), marks=marks)
