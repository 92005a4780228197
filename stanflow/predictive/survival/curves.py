"""Kaplan-Meier curves of censored data and of their replicates, and their misfits in words."""

from dataclasses import dataclass

import numpy as np

from stanflow.advice.faults import WrongFamily
from stanflow.arrays import Array, spaced
from stanflow.findings import BAND_QUANTILES
from stanflow.predictive.measures import Measures
from stanflow.predictive.misfit import Misfit, missed_effect
from stanflow.predictive.replicates.partitions import Partition
from stanflow.predictive.statistics import Comparison
from stanflow.predictive.survival import kaplan_meier
from stanflow.predictive.survival.events import Censored
from stanflow.predictive.survival.hazards import Departure, Hazards
from stanflow.wording import listed, number, plural, share

_MOST_CURVES = 4
_MOST_PARTITIONS = 4
_POINTS = 100
_LONG_TAIL = 15
_HAZARD = {
    ("level", 1): "is higher than the model's",
    ("level", -1): "is lower than the model's",
    ("slope", 1): "is lower than the model's at first, and higher later",
    ("slope", -1): "is higher than the model's at first, and lower later",
    ("bend", 1): "is higher than the model's early and late, and lower in between",
    ("bend", -1): "is lower than the model's early and late, and higher in between",
}
_WEIBULL = (
    "Replace `exponential(rate)` by `weibull(shape, pow(rate, -1 / shape))`, with a new positive "
    "`shape`,"
)
_LOGNORMAL = "Try `lognormal`, whose first argument is the logarithm of the median,"
_INSTEAD = {
    ("exponential", "slope", 1): _WEIBULL,
    ("exponential", "slope", -1): _WEIBULL,
    ("exponential", "bend", -1): _LOGNORMAL,
    ("weibull", "bend", -1): _LOGNORMAL,
    ("gamma", "bend", -1): _LOGNORMAL,
    ("lognormal", "bend", 1): "Try `weibull(shape, scale)`, with `exp(mu)` as its scale,",
    ("poisson", "slope", -1): "Try `neg_binomial_2`",
}


@dataclass(frozen=True, eq=False)
class Curve:
    """A Kaplan-Meier curve of some rows on a `grid` of times, which ends at their last time.

    `bands` are the replicates' 5, 25, 50, 75 and 95% quantiles. `worst` is the index at which the
    data lie farthest from them, and `compared` holds the curves' heights there.
    """

    label: str
    rows: int
    grid: Array
    observed: Array
    bands: Array
    worst: int
    compared: Comparison
    blamed: bool


@dataclass(frozen=True, eq=False)
class Survival:
    """One censored quantity against `count` replicates: the `overall` curve, and some by part."""

    data: Censored
    count: int
    overall: Curve
    parts: dict[Partition, list[Curve]]
    misfits: list[Misfit]

    @property
    def agreement(self) -> tuple[str, str]:
        """The main clause of the message for a pass, and the rest of that message."""
        data = self.data
        named = [p.quoted for p in data.partitions if p.kind != "fitted"]
        by = f", overall and by {listed(named, 2)}" if named else ""
        censored = int((~data.events).sum())
        return (
            f"{plural(self.count, 'replicate')}, censored alike, resemble `{data.title}` in their "
            f"Kaplan-Meier curves{by}, with {censored:,} of {plural(len(data.times), 'value')} "
            "censored",
            f". Not tested: the order of the rows, and the model "
            f"{'above' if data.side > 0 else 'below'} "
            f"{number(data.side * data.times.max())}, where the data end.",
        )


def survival(hazards: Hazards, departures: list[Departure]) -> Survival:
    """Curves by each group and each predictor of a few values, and by whatever is blamed."""
    data, blamed = hazards.data, {(d.partition, d.part) for d in departures}
    few = [p for p in data.partitions if p.kind == "group" or len(p.labels) <= 2]
    shown = dict.fromkeys([d.partition for d in departures if d.partition] + few[:_MOST_PARTITIONS])
    overall = _curve(hazards, np.ones(len(data.times), bool), "", (None, 0) in blamed)
    curves = {
        (p, k): _curve(hazards, p.codes == k, p.labels[k], (p, k) in blamed)
        for p in shown
        for k in _shown_parts(p, [part for other, part in blamed if other is p])
    }
    parts = {p: [curve for (other, _), curve in curves.items() if other is p] for p in shown}
    misfits = [
        _misfit(data, d, curves[d.partition, d.part] if d.partition else overall)
        for d in departures
    ]
    return Survival(data, hazards.count, overall, parts, misfits)


def _shown_parts(partition: Partition, blamed: list[int]) -> list[int]:
    """The parts to plot. Of many, the blamed ones, then the largest groups or the two ends."""
    last = len(partition.labels) - 1
    if last < _MOST_CURVES:
        return list(range(last + 1))
    others = [0, last] if partition.is_ordered else np.argsort(-partition.counts, kind="stable")
    return sorted(list(dict.fromkeys([*blamed, *map(int, others)]))[: _MOST_CURVES - 1])


def is_logarithmic(data: Censored) -> bool:
    """Whether a long tail would crush the rest of the curve on a linear axis."""
    values = data.side * data.times
    return bool(values.min() > 0 and values.max() > _LONG_TAIL * np.median(values))


def _grid(data: Censored, times: Array, events: Array) -> Array:
    """The times at which to evaluate a curve: its events, and evenly spread times up to its end."""
    steps, first, whole = np.unique(times[events]), data.times.min(), data.outcome.discrete
    steps = steps[spaced(len(steps), min(len(steps), 2 * _POINTS))]
    if is_logarithmic(data):
        even = np.geomspace(first if whole else first - 0.1 * abs(first), times.max(), _POINTS)
    elif 0 < first < np.ptp(data.times):
        even = np.linspace(0, times.max(), _POINTS)
    else:
        even = np.linspace(first - max(0.05 * np.ptp(data.times), whole), times.max(), _POINTS)
    return np.union1d(steps, np.floor(even) if whole else even)


def _curve(hazards: Hazards, rows: Array, label: str, blamed: bool) -> Curve:
    data = hazards.data
    times, events = data.times[rows], data.events[rows]
    grid = _grid(data, times, events)
    observed = kaplan_meier.curves(times[None], events[None], grid)[0]
    pilot_times, pilot_events = hazards.pilot
    replicated = kaplan_meier.curves(pilot_times[:, rows], pilot_events[:, rows], grid)
    bands = np.quantile(replicated, BAND_QUANTILES, axis=0)
    worst = int((np.abs(observed - bands[2]) / (replicated.std(axis=0) + 1 / len(times))).argmax())
    compared = Comparison(float(observed[worst]), replicated[:, worst].copy())
    return Curve(label, len(times), grid, observed, bands, worst, compared, blamed)


def _misfit(data: Censored, departure: Departure, curve: Curve) -> Misfit:
    partition, title = departure.partition, f"`{data.title}`"
    contrast = (
        f"the Kaplan-Meier share of {title} {'above' if data.side > 0 else 'below'} "
        f"{number(data.side * curve.grid[curve.worst])} is {share(curve.observed[curve.worst])}, "
        f"and replicates give {share(curve.bands[2, curve.worst])}"
    )
    if partition is None:
        fault, advice = _overall(data, departure)
        cause = WrongFamily(data.outcome.name, "shape") if advice.startswith(_WEIBULL) else None
        message = f"{fault}: {contrast}."
        return Misfit("survival", message, advice, compared=curve.compared, fault=cause)
    by = partition.quoted
    if departure.shape == "slope":
        fault = f"The shape of the curve changes with {by}"
        advice = f"Let the distribution's shape or spread depend on {by}"
    elif partition.kind != "group" and len(partition.labels) == 2:
        fault = f"The model misses a difference by {by}"
        advice = f"Look for a prior that is too tight on the effect of {by}"
    else:
        fault, advice = missed_effect(partition)
    message = f"{fault}: {partition.where(departure.part)}, {contrast}."
    return Misfit("survival by part", message, advice, partition.title, compared=curve.compared)


def _overall(data: Censored, departure: Departure) -> tuple[str, str]:
    """The message and the advice for a departure in the whole data set.

    The hazard is described only under right-censoring. That of negated values is not the one that a
    reader knows.
    """
    hazard = _HAZARD.get((departure.shape, departure.sign)) if data.side > 0 else None
    fault = f"The hazard {hazard}" if hazard else "The shape differs"
    if departure.shape == "level":
        return fault if hazard else "Off centre", Measures.advice["mean"]
    family = " ".join(data.outcome.families)
    if hazard and (instead := _INSTEAD.get((family, departure.shape, departure.sign))):
        return fault, f"{instead} in both the density and the tail"
    return fault, Measures.advice["shape"]
