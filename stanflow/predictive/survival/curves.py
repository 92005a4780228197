"""Kaplan-Meier curves of censored data and of their replicates, and where they part, in words."""

from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.misfit import Misfit
from stanflow.predictive.replicates.partitions import Partition
from stanflow.predictive.replicates.streaming import Comparison, spaced
from stanflow.predictive.survival import kaplan_meier
from stanflow.predictive.survival.events import Censored
from stanflow.predictive.survival.hazards import Departure, Hazards
from stanflow.wording import listed, number, plural, share

_MOST_CURVES = 4
_MOST_PARTITIONS = 4
_POINTS = 100
_LONG_TAIL = 15
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_HAZARD = {
    ("level", 1): "is higher than the model's",
    ("level", -1): "is lower than the model's",
    ("slope", 1): "is lower than the model's at first, and higher later",
    ("slope", -1): "is higher than the model's at first, and lower later",
    ("bend", 1): "is higher than the model's early and late, and lower in between",
    ("bend", -1): "is lower than the model's early and late, and higher in between",
}
_WEIBULL = "Replace `exponential(rate)` by `weibull(shape, 1 / rate)`, with a new positive `shape`,"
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
    """The share of some rows above each time of `grid`, which ends at their last time.

    `bands` are the replicates' 5, 25, 50, 75 and 95% quantiles. `worst` is the place at which the
    data lie farthest from them, and `compared` holds the shares there.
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
    def agreement(self) -> str:
        data = self.data
        named = [f"`{p.title}`" for p in data.partitions if p.kind != "fitted"]
        by = f", overall and by {listed(named, 2)}" if named else ""
        censored = int((~data.events).sum())
        return (
            f"{plural(self.count, 'replicate')}, censored alike, resemble `{data.title}` in their "
            f"Kaplan-Meier curves{by}, with {censored:,} of {plural(len(data.times), 'value')} "
            f"censored. Not tested: the order of the rows, and "
            f"the model {'above' if data.side > 0 else 'below'} "
            f"{number(data.side * data.times.max())}, where the data end."
        )


def survival(hazards: Hazards, departures: list[Departure]) -> Survival:
    """Curves by each group and each predictor of a few values, and by whatever is blamed."""
    data, blamed = hazards.data, {(d.partition, d.part) for d in departures}
    few = [p for p in data.partitions if p.kind == "group" or len(p.labels) <= 2]
    shown = dict.fromkeys([d.partition for d in departures if d.partition] + few[:_MOST_PARTITIONS])
    overall = _curve(hazards, np.ones(len(data.times), bool), "", (None, 0) in blamed)
    parts: dict[Partition, list[Curve]] = {}
    curves: dict[tuple[Partition | None, int], Curve] = {(None, 0): overall}
    for partition in shown:
        chosen = _shown_parts(partition, [k for p, k in blamed if p is partition])
        parts[partition] = [
            _curve(hazards, partition.codes == k, partition.labels[k], (partition, k) in blamed)
            for k in chosen
        ]
        curves |= {(partition, k): c for k, c in zip(chosen, parts[partition], strict=True)}
    misfits = [_misfit(data, d, curves[d.partition, d.part]) for d in departures]
    return Survival(data, hazards.count, overall, parts, misfits)


def _shown_parts(partition: Partition, blamed: list[int]) -> list[int]:
    """Of many parts, those that are blamed, and the largest groups or a predictor's two ends."""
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
    """Times up to the last of some rows: their events, and others that are evenly spread."""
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
    ours = kaplan_meier.curves(times[None], events[None], grid)[0]
    drawn, seen = hazards.pilot
    theirs = kaplan_meier.curves(drawn[:, rows], seen[:, rows], grid)
    bands = np.quantile(theirs, _QUANTILES, axis=0)
    worst = int((np.abs(ours - bands[2]) / (theirs.std(axis=0) + 1 / len(times))).argmax())
    compared = Comparison(float(ours[worst]), theirs[:, worst].copy())
    return Curve(label, len(times), grid, ours, bands, worst, compared, blamed)


def _misfit(data: Censored, departure: Departure, curve: Curve) -> Misfit:
    partition, title = departure.partition, f"`{data.title}`"
    contrast = (
        f"the Kaplan-Meier share of {title} {'above' if data.side > 0 else 'below'} "
        f"{number(data.side * curve.grid[curve.worst])} is {share(curve.observed[curve.worst])}, "
        f"and replicates give {share(curve.bands[2, curve.worst])}"
    )
    if partition is None:
        fault, advice = _overall(data, departure)
        return Misfit("survival", f"{fault}: {contrast}.", advice, compared=curve.compared)
    by = partition.title if partition.kind == "fitted" else f"`{partition.title}`"
    if departure.shape == "slope":
        fault = f"The shape of the curve changes with {by}"
        advice = f"Let the distribution's shape or spread depend on {by}"
    elif partition.kind == "group":
        fault, advice = f"The model misses differences by {by}", f"Add an effect of {by}"
    elif len(partition.labels) == 2:
        fault = f"The model misses a difference by {by}"
        advice = f"Look for a prior that is too tight on the effect of {by}"
    else:
        fault = f"The model misses a pattern along {by}"
        advice = f"Add a curve in {by}, or another predictor,"
        advice = "Add a curve or an interaction" if partition.kind == "fitted" else advice
    where = f"{'for' if partition.kind == 'group' else 'where it is'} {curve.label}"
    message = f"{fault}: {where}, {contrast}."
    return Misfit("survival by part", message, advice, partition.title, compared=curve.compared)


def _overall(data: Censored, departure: Departure) -> tuple[str, str]:
    """Reflected values have a hazard too, but not the one that a reader knows."""
    hazard = _HAZARD.get((departure.shape, departure.sign)) if data.side > 0 else None
    fault = f"The hazard {hazard}" if hazard else "The shape differs"
    if departure.shape == "level":
        advice = "Look for a prior that is too tight, or a missing intercept in the model"
        return fault if hazard else "Off centre", advice
    family = " ".join(data.outcome.families)
    if hazard and (instead := _INSTEAD.get((family, departure.shape, departure.sign))):
        return fault, f"{instead} in both the density and the tail"
    return fault, "Look for a missing group, or try another distribution"
