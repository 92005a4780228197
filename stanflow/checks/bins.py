"""Ways to cut data and replicates alike: by value, by predictor and by group."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from stanflow.checks.observed import Grouping, Observed
from stanflow.checks.words import number
from stanflow.inference.draws import Array

_SINGLE_BINS = 24
_MOST_PARTS = 10
_SKEWED = 8


@dataclass(frozen=True, eq=False)
class Partition:
    """Observations in parts, none of them empty. `places` put the parts along an axis.

    A grouping's `places` are its groups' numbers from 0, and `size` the variable counting them.
    """

    title: str
    kind: Literal["predictor", "fitted", "group", "row"]
    codes: Array
    labels: tuple[str, ...]
    places: Array
    size: str = ""

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.codes, kind="stable")

    def moments(self, y: Array) -> tuple[Array, Array]:
        """Each part's mean and sd, for each data set. One observation has an sd of 0."""
        starts = np.cumsum(self.counts) - self.counts
        ordered = y[:, self._order]
        means = np.add.reduceat(ordered, starts, axis=1) / self.counts
        ordered -= means.repeat(self.counts, axis=1)
        squares = np.add.reduceat(ordered * ordered, starts, axis=1)
        return means, np.sqrt(squares / np.maximum(self.counts - 1, 1))


def by_group(grouping: Grouping, kind: Literal["group", "row"] = "group") -> Partition:
    present, codes = np.unique(grouping.codes, return_inverse=True)
    labels = tuple(grouping.labels[k] for k in present)
    return Partition(grouping.title, kind, codes, labels, present, grouping.size)


def by_value(title: str, x: Array, kind: Literal["predictor", "fitted"]) -> Partition:
    """A part for each of a few distinct values; otherwise parts of about equal size."""
    distinct = np.unique(x)
    parts = int(np.clip(len(x) // 12, 3, _MOST_PARTS))
    cuts = distinct if len(distinct) <= parts else np.quantile(x, np.arange(1, parts) / parts)
    _, codes = np.unique(np.searchsorted(cuts, x), return_inverse=True)
    members = [x[codes == k] for k in range(codes.max() + 1)]
    labels = tuple(_range(member.min(), member.max()) for member in members)
    return Partition(title, kind, codes, labels, np.array([member.mean() for member in members]))


def value_edges(observed: Observed, replicates: Array) -> Array:
    """Edges that span the data and the bulk of some replicates."""
    y = observed.values
    low, high = np.quantile(replicates[:, :: max(1, len(y) // 200)], [0.002, 0.998])
    if observed.kind == "single":
        low, high = min(low, y[0]), max(high, y[0])
        return _even(low, high, float(observed.outcome.discrete), 40)
    reach = np.ptp(y) or high - low
    low, high = np.clip(low, y.min() - reach / 2, y.min()), np.clip(high, y.max(), y.max() + reach)
    if observed.outcome.discrete:
        if low > high / 10 or low < 0 or high < _SINGLE_BINS or observed.kind == "categorical":
            return _even(np.floor(low), np.ceil(high), 1.0, _SINGLE_BINS)
        widening = np.unique(np.geomspace(4, np.ceil(high) + 1, 13).round())
        return np.asarray(np.append(np.arange(4.0), widening) - 0.5)
    # Rounded data must not beat against the bins, so these hold whole steps of the rounding.
    distinct = np.unique(y)
    step = float(np.diff(distinct).min()) if 1 < len(distinct) < 0.9 * len(y) else 0.0
    if y.min() > 0 and not step and np.quantile(y, 0.98) > _SKEWED * np.median(y):
        low = min(y.min(), max(low, y.min() / 10))
        return np.geomspace(low * (1 - 1e-6), high * (1 + 1e-6), _SINGLE_BINS)
    low = y.min() - step * np.floor((y.min() - low) / step) if step else low
    return _even(low, high, step, int(np.clip(2.5 * np.sqrt(len(y)), 8, 30)))


def frequencies(y: Array, edges: Array) -> Array:
    """How many values of each data set lie between neighbouring edges."""
    return np.diff([row.searchsorted(edges) for row in np.sort(y)])


def value_labels(edges: Array, discrete: bool) -> list[str]:
    inset = 0.5 if discrete else 0.0
    return [_range(a + inset, b - inset) for a, b in pairwise(edges)]


def _even(low: float, high: float, step: float, bins: int) -> Array:
    if not step:
        margin = 1e-6 * (high - low) or 0.5
        return np.linspace(low - margin, high + margin, bins + 1)
    width = step * np.ceil((high - low + step) / step / bins)
    return np.asarray(low - step / 2 + width * np.arange(np.ceil((high - low + step) / width) + 1))


def _range(low: float, high: float) -> str:
    if low == high:
        return number(low)
    error = None if low % 1 == high % 1 == 0 else (high - low) / 3
    return f"{number(low, error)} to {number(high, error)}"
