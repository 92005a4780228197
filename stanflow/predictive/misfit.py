"""Finds where the data differ from their posterior replicates, and words it with a next step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from stanflow.advice.faults import Fault
from stanflow.arrays import Array
from stanflow.findings import (
    AT_THE_LIMIT,
    BY_PART_TAIL,
    PREDICTIVE_TAIL,
    SERIAL_TAIL,
    SPREAD_BY_PART_TAIL,
)
from stanflow.predictive.replicates.partitions import Partition
from stanflow.predictive.replicates.summaries import Parts, Replicated
from stanflow.predictive.residuals import Residuals
from stanflow.predictive.statistics import Comparison
from stanflow.predictive.tails import UPPER, Tails, standardised, standing_out
from stanflow.wording import listed, number, share

EXTREMES = {"min": -1, "max": 1, "farthest": 1}
"""The side of its replicates on which each of these statistics is too extreme."""

_FEWEST_FOR_SHAPE = 20
_MARKED = 3
_FEWEST_CUT_OFF = 3  # rows that the model expects beyond the data's end


@dataclass(frozen=True)
class Misfit:
    """One way in which the data differ from their replicates.

    `key` names the statistic, and `by` the partition or the order in which it showed. `marks` are
    the cells to draw in red, by the name of their figure. `compared` holds the numbers to report.
    `blamed` are the partitions that show it. `size` and `fault` come from `causes`.
    """

    key: str
    message: str
    advice: str
    by: str = ""
    marks: dict[str, Array] = field(default_factory=dict, compare=False)
    compared: Comparison | None = None
    blamed: tuple[Parts, ...] = ()
    size: float = AT_THE_LIMIT
    fault: Fault | None = None

    @property
    def side(self) -> int:
        """1 if the data lie above their replicates, -1 if below, and 0 with no one statistic."""
        return int(np.sign(self.compared.p_lower - self.compared.p_upper)) if self.compared else 0


@dataclass(frozen=True)
class Scope:
    """Which tests are valid for this fit.

    With many parameters, a prediction follows the noise of its own row. Even under the true model,
    rows that are binned by prediction then misfit, and neighbouring residuals alternate in sign.
    """

    by_prediction: bool
    alternation: bool


def misfits(result: Replicated, tails: Tails, scope: Scope) -> list[Misfit]:
    """Every misfit of one outcome."""
    sides = {name: tails.side(comparison) for name, comparison in result.statistics.items()}
    detected = list(_overall(result, sides))
    if not sides.get("mean"):  # a wrong overall mean would show in every part
        if sides.get("sd", 0) > 0:
            # So would too much spread. A pattern that stands out despite it is its likely cause.
            dispersion = max(Residuals(result).dispersion_beside_curves(), 1)
            detected[:0] = _by_parts(result, tails, scope, "mean", dispersion)
        else:
            detected += _by_parts(result, tails, scope, "mean")
            detected += _by_parts(result, tails, scope, "sd")
    detected += _serial(result, tails, scope, any(m.key == "mean by part" for m in detected))
    if sides.get("skew") and not any(m.key in EXTREMES for m in detected):
        advice = result.observed.measures.advise("skew", sides["skew"])
        detected.append(_statistic_misfit(result, "skew", "The skew differs", advice))
    return detected or list(_shape(result, tails))


def _statistic_misfit(result: Replicated, name: str, opening: str, advice: str) -> Misfit:
    """A misfit whose message quotes the statistic `name` of the data and of a typical replicate."""
    comparison, statistic = result.statistics[name], result.observed.measures.worded(name)
    observed = float(comparison.observed)
    typical = float(np.quantile(comparison.replicated, 0.5, method="lower"))
    data, replicates = _told_apart(observed, typical, statistic.show)
    subject = statistic.words(result.observed.quoted)
    message = f"{opening}: the {subject} is {data}, replicates give {replicates}."
    return Misfit(name, message, advice, compared=comparison)


def _told_apart(a: float, b: float, show: Callable[[float], str] = number) -> tuple[str, str]:
    """Two numbers as `show` writes them, or with more digits if they would look the same."""
    if show(a) != show(b):
        return show(a), show(b)
    return number(a, abs(b - a) / 3), number(b, abs(b - a) / 3)


def _overall(result: Replicated, sides: dict[str, int]) -> Iterator[Misfit]:
    """The misfits in the statistics of the whole data set."""
    measures = result.observed.measures
    misfit = partial(_statistic_misfit, result)
    if sides.get("mean"):
        yield misfit("mean", "Off centre", measures.advise("mean"))
    # A family with no scale of its own explains every other misfit, so it comes first.
    # For other families the extremes say more than the sd.
    if sides.get("sd", 0) > 0 and measures.wider_family:
        yield misfit("sd", "Overdispersed", f"Try `{measures.wider_family}`")
    for name, outward in EXTREMES.items():
        if sides.get(name) == outward:
            yield misfit(name, "Too extreme", measures.advise("extreme"))
        elif sides.get(name) and measures.has_distances:
            yield _bounded(result, name)
        elif sides.get(name):
            yield misfit(name, "Too confined", measures.advise("shape"))
    if sides.get("zeros", 0) > 0 and not sides.get("min"):
        yield misfit("zeros", "Too many zeros", "Try a zero-inflated or hurdle model")
    if sides.get("zeros", 0) < 0 and not sides.get("min"):
        yield misfit("zeros", "Too few zeros", "Try a hurdle model")
    if sides.get("sd", 0) > 0 and not measures.wider_family:
        yield misfit("sd", "More spread than the model has", measures.advise("more spread"))
    if sides.get("sd", 0) < 0:
        yield misfit("sd", "Underdispersed", measures.advise("less spread"))


def _bounded(result: Replicated, name: str) -> Misfit:
    """The misfit of data that stop short of where their replicates reach."""
    observed = result.observed
    beyond, mass = ("under", result.below) if name == "min" else ("over", result.above)
    compared = result.statistics[name]
    end, _ = _told_apart(float(compared.observed), float(np.median(compared.replicated)))
    message = (
        f"No {observed.measures.unit} of `{observed.title}` is {beyond} {end}, yet the model puts "
        f"{share(mass)} of them there."
    )
    advice = observed.measures.advise("bounded")
    if mass * observed.values.size < _FEWEST_CUT_OFF:
        advice = "That is a miss at a row or two, so look at the model's mean at that end"
    return Misfit(name, message, advice, compared=compared)


def _by_parts(
    result: Replicated, tails: Tails, scope: Scope, key: str, dispersion: float = 1
) -> Iterator[Misfit]:
    """Test the means, or the sds, by part. All the partitions share one false-alarm rate."""
    tested = {
        parts: np.vstack([parts.discrepancies(parts.values[:1], dispersion), discrepancies[1:]])
        for parts, discrepancies in zip(result.parts, result.discrepancies, strict=True)
        if parts.key == key and parts.partition.kind != "row"
        if scope.by_prediction or parts.partition.kind != "fitted"
    }
    if not tested:
        return
    scores = np.column_stack([standardised(each).max(axis=1) for each in tested.values()])
    limit = BY_PART_TAIL if key == "mean" else SPREAD_BY_PART_TAIL
    if blamed := [list(tested)[k] for k in standing_out(scores, tails, limit)]:
        # A named predictor or group says more than the prediction or the number of trials does.
        blamed.sort(key=lambda parts: result.observed.is_trials(parts.partition.title))
        blamed.sort(key=lambda parts: parts.partition.kind == "fitted")
        yield _part_misfit(result, blamed)


def _cells_to_mark(parts: Parts) -> Array:
    """The cells of a blamed partition to draw in red: the worst, and any beyond 3 sds."""
    distances = np.abs(parts.scores(parts.values[0]))
    return np.asarray(distances >= min(distances.max(), _MARKED))


def _part_misfit(result: Replicated, blamed: list[Parts]) -> Misfit:
    parts, *others = blamed
    partition, values = parts.partition, parts.shown
    aspect, k = np.unravel_index(np.abs(parts.scores(values[0])).argmax(), values.shape[1:])
    statistic = parts.aspects[int(aspect)]
    by = partition.quoted
    data, replicates = map(statistic.show, (values[0, aspect, k], np.median(values[1:, aspect, k])))
    contrast = (
        f"{partition.where(int(k))}, the {statistic.words(result.observed.quoted)} is {data} and "
        f"replicates give {replicates}"
    )
    if parts.key == "sd":
        message = f"The spread changes with {by}"
        measures = result.observed.measures
        advice = measures.advise("spread by").format(by)
        if measures.wider_family:  # this family has no dispersion to vary
            advice = f"Try `{measures.wider_family}`, with a dispersion that may depend on {by},"
    else:
        message, advice = missed_effect(partition)
        advice += ", or try another link," if partition.kind == "fitted" else ""
    also = f" It also shows by {listed([p.partition.quoted for p in others])}." if others else ""
    marks = {each.name: _cells_to_mark(each) for each in blamed}
    message = f"{message}: {contrast}.{also}"
    return Misfit(f"{parts.key} by part", message, advice, partition.title, marks, None, (*blamed,))


def missed_effect(partition: Partition) -> tuple[str, str]:
    """The message and the advice for an outcome whose level differs by part from the model's."""
    by = partition.quoted
    if partition.kind == "group":
        return f"The model misses differences by {by}", f"Add an effect of {by}"
    message = f"The model misses a pattern along {by}"
    if partition.kind == "fitted":
        return message, "Add a curve or an interaction"
    return message, f"Add a curve in {by}, or another predictor,"


def _serial(result: Replicated, tails: Tails, scope: Scope, patterned: bool) -> Iterator[Misfit]:
    """Test the correlation of neighbouring residuals, in every order that has a meaning."""
    if not result.neighbours:
        return
    correlations = result.correlations
    mean, sd = correlations[1:].mean(axis=0), correlations[1:].std(axis=0)
    sd = np.where(sd > 0, sd, np.inf)
    scores = (correlations - mean) / sd
    blamed = standing_out(scores, tails, SERIAL_TAIL)
    if not blamed.size and scope.alternation:
        # Uncertain parameters raise the replicates' correlation by as much as fitting them lowers
        # the data's.
        scores[0] += 2 * np.maximum(mean + 1 / len(result.observed.values), 0) / sd
        blamed = standing_out(-scores, tails, PREDICTIVE_TAIL)
    for k in blamed[:1]:
        order = result.neighbours[k].order
        low, high = np.quantile(correlations[1:, k], [0.05, 0.95])
        message = (
            f"The rows are not independent: {order}, neighbouring residuals of "
            f"`{result.observed.title}` have a correlation of {correlations[0, k]:z.2f}, and "
            f"90% of replicates give {low:z.2f} to {high:z.2f}."
        )
        message += " This and the missed pattern may have one cause." * patterned
        advice = result.observed.measures.advise("serial")
        marks = {"neighbours": np.isin(np.arange(len(mean)), blamed)}
        compared = Comparison(correlations[0, k], correlations[1:, k])
        yield Misfit("neighbours", message, advice, order, marks, compared)


def _shape(result: Replicated, tails: Tails) -> Iterator[Misfit]:
    """Test the histogram by its Freeman-Tukey distance, which sparse bins do not inflate.

    Unless they are labels, the bins are chosen to span the data, so the test is valid only with
    enough rows.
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
        data, replicates = result.frequencies[0, k], np.median(result.frequencies[1:, k])
        message = (
            f"The shape differs: {data:,.0f} {measures.unit}s of `{observed.title}` are "
            f"{measures.bin_labels(result.edges)[k]}, where replicates have {replicates:,.0f}."
        )
        marks = {"distribution": np.arange(gaps.shape[1]) == k}
        yield Misfit("shape", message, measures.advise("shape"), marks=marks)
