"""Where the hazard of censored data departs from that of replicates censored in the same way.

Time is cut into periods with equal numbers of events. A life table then gives each period's excess:
its events, less those expected of the rows at risk under the hazard of the pilot (the first
replicates). These are the steps of a Kaplan-Meier curve, and unlike its heights they are nearly
independent. Their level, slope and bend over time are the components of Neyman's smooth test.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.findings import BY_PART_TAIL, SPREAD_BY_PART_TAIL
from stanflow.predictive.replicates.partitions import Partition
from stanflow.predictive.survival.events import Censored
from stanflow.predictive.tails import Tails, standardised, standing_out

_EVENTS_PER_PERIOD = 5
_MOST_PERIODS = 20
_MOST_CELLS = 2000
_LEAST_SD = 0.01  # replicates with no event all score alike, and the data must still stand out
_SHAPES = ("level", "slope", "bend", "period")


@dataclass(frozen=True)
class Departure:
    """The `shape` in which the hazard is wrong, and its `sign`: overall, or in one `part`."""

    shape: str
    sign: int
    partition: Partition | None = None
    part: int = 0


class LifeTable:
    """Scores data sets `(S, rows)` in the parts `codes`, against the hazards of a pilot."""

    def __init__(self, codes: Array, times: Array, events: Array, data: Censored) -> None:
        self.codes, self.parts = codes, int(codes.max()) + 1
        wanted = min(events.sum() // len(events) // _EVENTS_PER_PERIOD, _MOST_CELLS // self.parts)
        self.cuts = _cuts(times[events], int(np.clip(wanted, 3, _MOST_PERIODS)), data)
        happened, at_risk = (each.mean(axis=0) for each in self._count(times, events))
        self.hazard = np.divide(happened, at_risk, out=np.zeros_like(at_risk), where=at_risk > 0)
        self.variance = happened * (1 - self.hazard) + 1e-9
        # Under a constant hazard this is log time, along which a Weibull's log hazard is a line.
        by_period = happened.sum(axis=0) + 1e-9
        age = np.log(-np.log1p(-(by_period.cumsum() - by_period / 2) / (by_period.sum() + 1e-9)))
        self.age = age - (self.variance @ age / self.variance.sum(axis=1))[:, None]

    def _count(self, times: Array, events: Array) -> tuple[Array, Array]:
        """Events and rows at risk, `(S, parts, periods)`. One censored in a period counts half."""
        shape = (len(times), self.parts, len(self.cuts) + 1)
        rows = np.arange(len(times))[:, None] * self.parts + self.codes
        cells = rows * shape[2] + np.searchsorted(self.cuts, times)
        ended, happened = (
            np.bincount(each, minlength=np.prod(shape)).reshape(shape)
            for each in (cells.ravel(), cells[events])
        )
        return happened, ended[..., ::-1].cumsum(axis=2)[..., ::-1] - (ended - happened) / 2

    def excess(self, times: Array, events: Array) -> Array:
        happened, at_risk = self._count(times, events)
        return np.asarray(happened - at_risk * self.hazard)

    def overall(self, times: Array, events: Array) -> Array:
        """`(S, shapes)`: with one part, the level, slope and bend, and the worst period."""
        sd = np.sqrt(self.variance[0])
        z = self.excess(times, events)[:, 0] / (sd + 0.1)
        basis, signs = np.linalg.qr(sd[:, None] * self.age[0, :, None] ** np.arange(3))
        smooth = np.zeros((len(z), 3))
        smooth[:, : len(signs)] = z @ basis * np.sign(np.diag(signs))
        return np.column_stack([smooth, np.abs(z).max(axis=1)])

    def by_part(self, times: Array, events: Array) -> Array:
        """`(S, 2, parts)`: each part's level and slope, less what all the parts share."""
        excess, scores = self.excess(times, events), []
        for weights in (np.ones_like(self.age), self.age):
            score, variance = (excess * weights).sum(axis=2), (self.variance * weights**2).sum(1)
            shared = score.sum(axis=1, keepdims=True) / max(variance.sum(), 1e-9)
            scores.append((score - shared * variance) / np.sqrt(variance + 0.5))
        return np.stack(scores, axis=1)


def _cuts(times: Array, periods: int, data: Censored) -> Array:
    """The boundaries of the periods. None falls among values that the data would round together."""
    event_times = data.times[data.events]
    cuts = np.quantile(
        times if times.size else event_times, np.arange(1, periods) / periods, method="lower"
    )
    distinct = np.unique(event_times)
    if not data.outcome.discrete and 1 < len(distinct) < len(event_times) / 2:
        between = (distinct[1:] + distinct[:-1]) / 2
        cuts = between[np.abs(between - cuts[:, None]).argmin(axis=1)]
    return np.unique(cuts)


class Hazards:
    """Takes blocks of replicates and censors them: the pilot's, then `end_pilot`, then the rest.

    The data and the later replicates are scored against the pilot alike. Only the pilot is kept.
    """

    def __init__(self, data: Censored, seed: int) -> None:
        self.data, self.rng = data, np.random.default_rng([seed, *b"censoring"])
        self.pilot = np.empty((0, len(data.times))), np.empty((0, len(data.times)), bool)
        self.tables: list[LifeTable] = []
        self.scores: list[list[Array]] = []

    @property
    def count(self) -> int:
        return len(self.pilot[0]) + sum(len(block[0]) for block in self.scores[1:])

    def select(self, replicates: Draws) -> Array:
        return self.data.select(replicates)

    def add(self, replicates: Array) -> None:
        times, events = self.data.censor(replicates, self.rng)
        if self.tables:
            self._score(times, events)
        else:
            self.pilot = np.vstack([self.pilot[0], times]), np.vstack([self.pilot[1], events])

    def end_pilot(self) -> None:
        data = self.data
        codes = [np.zeros(len(data.times), int), *(p.codes for p in data.partitions)]
        self.tables = [LifeTable(each, *self.pilot, data) for each in codes]
        self._score(data.times[None], data.events[None])

    def _score(self, times: Array, events: Array) -> None:
        whole, *others = self.tables
        by_part = (table.by_part(times, events) for table in others)
        self.scores.append([whole.overall(times, events), *by_part])

    def departures(self, tails: Tails) -> list[Departure]:
        """The departures from the replicates, the most informative first.

        A missed group comes first, because it bends the overall hazard. Slopes by part are tested
        only if the overall shape is right, because a wrong one gives parts that last longer another
        slope.
        """
        whole, *by_part = map(np.concatenate, zip(*self.scores, strict=True))
        overall = list(_overall(whole, tails))
        if overall and overall[0].shape == "level":  # a wrong level would show in every part
            return overall
        in_parts = list(self._by_part("level", [z[:, 0] for z in by_part], tails, BY_PART_TAIL))
        if not overall:
            slopes = [z[:, 1] for z in by_part]
            in_parts += self._by_part("slope", slopes, tails, SPREAD_BY_PART_TAIL)
        groups = [d for d in in_parts if d.partition and d.partition.kind == "group"]
        return [*groups, *overall, *(d for d in in_parts if d not in groups)]

    def _by_part(
        self, shape: str, scores: list[Array], tails: Tails, limit: float
    ) -> Iterator[Departure]:
        """Test all parts together, the worst part and the sharpest bend, within one `limit`."""
        partitions, worst = self.data.partitions, []
        for partition, z in zip(partitions, scores, strict=True):
            columns = [np.cbrt((z * z).mean(axis=1)), np.abs(z).max(axis=1)]
            if partition.bends.size:
                bends = z @ partition.bends
                columns.append(np.abs(bends / (bends.std(axis=0) + 1e-9)).max(axis=1))
            worst.append(standardised(np.column_stack(columns), _LEAST_SD).max(axis=1))
        blamed = standing_out(np.column_stack(worst), tails, limit) if worst else ()
        # A named predictor or group says more than the prediction does.
        for k in sorted(blamed, key=lambda k: partitions[k].kind == "fitted")[:1]:
            part = int(np.abs(scores[k][0]).argmax())
            yield Departure(shape, int(np.sign(scores[k][0, part])), partitions[k], part)


def _overall(scores: Array, tails: Tails) -> Iterator[Departure]:
    """Any wrong shape shows in some period too, so a period is blamed last."""
    blamed = standing_out(standardised(np.abs(scores), _LEAST_SD), tails, BY_PART_TAIL)
    for k in sorted(blamed, key=lambda k: _SHAPES[k] == "period")[:1]:
        yield Departure(_SHAPES[k], int(np.sign(scores[0, k])))
