"""The Kaplan-Meier estimator, and replicates that are censored as the data were.

A row is censored at `c` if its time is known only to exceed `c`. So in a tie, events come first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc

from stanflow.arrays import Array
from stanflow.predictive.replicates.partitions import Partition

_FEWEST_TO_SPLIT = 20
_SPLIT_P_VALUE = 0.01


def steps(times: Array, events: Array) -> tuple[Array, Array]:
    """Each data set's times in order, and the estimate after each (Kaplan and Meier 1958).

    All are `(data sets, rows)`. Tied events are taken one by one, which gives the same product.
    """
    order = np.lexsort((~events, times))
    at_risk = np.arange(times.shape[1], 0, -1)
    survival = np.cumprod(1 - np.take_along_axis(events, order, 1) / at_risk, axis=1)
    return np.take_along_axis(times, order, 1), survival


def curves(times: Array, events: Array, grid: Array) -> Array:
    """The estimated share above each point of `grid`, `(data sets, points)`."""
    ordered, survival = steps(times, events)
    survival = np.column_stack([np.ones(len(times)), survival])
    passed = np.array([np.searchsorted(each, grid, "right") for each in ordered])
    return np.take_along_axis(survival, passed, 1)


def median(times: Array, events: Array) -> Array:
    """The first time at which the curve is down to a half; infinite if it never is."""
    ordered, survival = steps(times, events)
    return np.asarray(np.where(survival <= 0.5 + 1e-12, ordered, np.inf).min(axis=1))


def restricted_mean(times: Array, events: Array, horizon: float) -> Array:
    """The mean of the lesser of the time and `horizon`."""
    ordered, survival = steps(times, events)
    ordered = np.minimum(ordered, horizon)
    return np.asarray(ordered[:, 0] + (survival * np.diff(ordered, append=horizon)).sum(axis=1))


class Censor:
    """Censors replicates by the conditional bootstrap (Davison and Hinkley 1997, algorithm 3.1).

    A censored row keeps its limit. An event's limit was not seen, and is drawn from the reverse
    Kaplan-Meier estimate, given that it came no sooner than the event. That estimate is made
    within strata wherever the censoring differs between the parts of a partition.
    """

    def __init__(self, times: Array, events: Array, partitions: Sequence[Partition]) -> None:
        self.times, self.events, self.partitions = times, events, partitions
        self.strata = list(self._split(np.arange(len(times))))

    def __call__(self, replicates: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The times that would be recorded, and which of them are events."""
        limits = self.limits(len(replicates), rng)
        return np.minimum(replicates, limits), replicates <= limits

    def limits(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` sets of censoring times, `(count, rows)`.

        Beyond a stratum's last time, limits are drawn from the estimate for all rows. No limit
        exceeds the last time in the data.
        """
        limits, last = np.tile(self.times.astype(float), (count, 1)), np.empty(len(self.times))
        for rows in self.strata:
            unseen, last[rows] = rows[self.events[rows]], self.times[rows].max()
            limits[:, unseen] = self._draw(rows, limits[:, unseen], rng)
        sets, rows = np.nonzero(np.isinf(limits))
        limits[sets, rows] = self._draw(np.arange(len(last)), last[rows], rng)
        return np.asarray(np.minimum(limits, self.times.max()))

    def _draw(self, rows: Array, earliest: Array, rng: np.random.Generator) -> Array:
        """Draw limits from the reverse Kaplan-Meier estimate of `rows`, none before `earliest`."""
        limits, hazard = self._hazard(rows)
        remaining = np.append(1, np.cumprod(1 - hazard))
        level = remaining[np.searchsorted(limits, earliest)] * (1 - rng.random(earliest.shape))
        drawn = np.searchsorted(-remaining[1:], -level, "right")
        return np.asarray(np.append(limits, np.inf)[drawn])

    def _hazard(self, rows: Array) -> tuple[Array, Array]:
        """The limits seen in `rows`, and the chance of being censored at each, if still at risk."""
        times = self.times[rows]
        limits, counts = np.unique(times[~self.events[rows]], return_counts=True)
        later = len(times) - np.searchsorted(np.sort(times), limits, "right")
        return limits, counts / (counts + later)

    def _split(self, rows: Array) -> Iterator[Array]:
        """Split the rows in two for as long as a log-rank test shows that censoring differs."""
        limits, hazard = self._hazard(rows)
        times, censored = self.times[rows], ~self.events[rows]
        expected = np.append(0, hazard.cumsum())[np.searchsorted(limits, times) + censored]
        splits = [
            _best_split(partition, partition.codes[rows], censored, expected)
            for partition in (self.partitions if len(rows) >= _FEWEST_TO_SPLIT else ())
        ]
        p_value, first = min(splits, key=lambda split: split[0], default=(1.0, censored))
        if p_value < _SPLIT_P_VALUE:
            yield from self._split(rows[first])
            yield from self._split(rows[~first])
        else:
            yield rows


def _best_split(
    partition: Partition, codes: Array, censored: Array, expected: Array
) -> tuple[float, Array]:
    """The log-rank p-value of a difference between the parts, and one side of the best cut."""
    in_part, expected_in_part = np.bincount(codes, censored), np.bincount(codes, expected)
    parts = np.flatnonzero(expected_in_part > 0)
    if len(parts) < 2:
        return 1.0, censored
    if not partition.is_ordered:
        parts = parts[np.argsort(in_part[parts] / expected_in_part[parts], kind="stable")]
    gaps, expected_in_part = (in_part - expected_in_part)[parts], expected_in_part[parts]
    before, after = expected_in_part.cumsum()[:-1], expected_in_part[::-1].cumsum()[-2::-1]
    cuts = gaps.cumsum()[:-1] ** 2 * (1 / before + 1 / after)
    p_value = chdtrc(len(parts) - 1, (gaps * gaps / expected_in_part).sum())
    if partition.is_ordered:
        p_value = min(p_value, len(cuts) * chdtrc(1, cuts.max()))
    return float(p_value), np.isin(codes, parts[: cuts.argmax() + 1])
