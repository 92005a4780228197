"""What the posterior predictive checks keep of the replicates: summaries, never all the values.

A pilot of replicates comes first. It fixes what each row and part is expected to be, and how far
it may stray. The data and the later replicates are then scored against it alike.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from stanflow.arrays import Array, Draws
from stanflow.binding.data_block.expressions import evaluate
from stanflow.predictive.measures import Measures, Statistic
from stanflow.predictive.observed import Observed
from stanflow.predictive.replicates import partitions
from stanflow.predictive.replicates.neighbours import Neighbours, neighbours
from stanflow.predictive.replicates.streaming import Comparison, spaced
from stanflow.problem import Problem

_SAMPLE_ROWS = 1000
_LARGEST_RESIDUAL = 4


@dataclass(frozen=True, eq=False)
class Parts:
    """The means, or the sds, in the parts of a partition.

    `values` is `(1 + pilot replicates, aspects, parts)`, with the data's first.
    """

    partition: partitions.Partition
    key: str
    measures: Measures
    values: Array

    @property
    def aspects(self) -> list[Statistic]:
        return self.measures.aspects if self.key == "mean" else [self.measures.statistics["sd"]]

    @property
    def name(self) -> str:
        return f"{self.key} by {self.partition.title}"

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self._tested(self.values[1:]).mean(axis=0))

    @cached_property
    def scale(self) -> Array:
        return _positive(self._tested(self.values[1:]).std(axis=0), self.centre)

    @cached_property
    def _bends(self) -> Array:
        """The partition's contrasts for each aspect, scaled to an sd of 1."""
        spread = (self._pooled(self.scores(self.values[1:])) @ self.partition.bends).std(axis=0)
        return np.asarray(self.partition.bends / np.where(spread > 0, spread, np.inf)[:, None])

    def _tested(self, values: Array) -> Array:
        """Roots of sds are nearer to normal. Angles are written near the pilot's direction."""
        if circle := self.aspects[0].circle:
            return circle.near(values, self._direction)
        return np.sqrt(values) if self.key == "sd" else values

    @cached_property
    def _direction(self) -> Array:
        circle = self.aspects[0].circle
        assert circle is not None
        return circle.direction(circle.resultant(self.values[1:], 0))

    @property
    def shown(self) -> Array:
        """`values`, with no angle on the far side of a cut from its replicates."""
        return self._tested(self.values) if self.aspects[0].circle else self.values

    def scores(self, values: Array) -> Array:
        return np.asarray((self._tested(values) - self.centre) / self.scale)

    def _pooled(self, z: Array) -> Array:
        """The aspects of an ordered outcome tend to move together, so their average joins them."""
        if z.shape[1] == 1 or not self.measures.has_order:
            return z
        return np.concatenate([z, z.mean(axis=1, keepdims=True) / self._pooled_sd], axis=1)

    @cached_property
    def _pooled_sd(self) -> Array:
        return _positive(self.scores(self.values[1:]).mean(axis=1).std(axis=0), np.ones(1))

    def discrepancies(self, values: Array, dispersion: float = 1) -> Array:
        """For each data set: all parts together, the worst part, and the sharpest bend if any."""
        z = self._pooled(self.scores(values)) / np.sqrt(dispersion)
        found = [np.cbrt((z * z).mean(axis=(1, 2))), np.abs(z).max(axis=(1, 2))]
        if self.partition.bends.size:
            found.append(np.abs(np.einsum("sfp,fpb->sfb", z, self._bends)).max(axis=(1, 2)))
        return np.column_stack(found)


@dataclass(frozen=True, eq=False)
class Replicated:
    """One outcome against its replicates.

    `frequencies`, each of `discrepancies` (one for each of `parts`) and `correlations` (a column
    for each of `neighbours`) have a row for the data, and then one for each replicate that was
    scored. `dispersion` is the mean square of the data's standardised residuals.

    `intervals` holds the 5, 25, 50, 75 and 95% predictive quantiles of the observations
    `sampled`. `below`, `above` and `outside` are the shares of
    replicated values beyond the data's range and beyond the declared bounds.
    """

    observed: Observed
    statistics: dict[str, Comparison]
    edges: Array
    frequencies: Array
    parts: tuple[Parts, ...]
    discrepancies: tuple[Array, ...]
    neighbours: list[Neighbours]
    correlations: Array
    sorted_by: str
    dispersion: float
    sampled: Array
    intervals: Array
    below: float
    above: float
    outside: float

    @property
    def count(self) -> int:
        return len(self.frequencies) - 1

    @property
    def coverage(self) -> float:
        """The share of the sampled observations inside their 90% predictive intervals."""
        y = self.observed.measures.plain(self.observed.values)[self.sampled]
        return float(np.mean((self.intervals[0] <= y) & (y <= self.intervals[-1])))


class Tally:
    """Takes blocks of replicates and forgets them: the pilot's, then `end_pilot`, then the rest."""

    def __init__(
        self, problem: Problem, observed: Observed, fitted: Array | None, others: list[Observed]
    ) -> None:
        self.observed, self.measures = observed, observed.measures
        size = len(observed.values)
        self.names = [n for n in self.measures.checked if size > 1 or n == "mean"]
        self.partitions = partitions.partitions(observed, fitted)
        self.neighbours, self.sorted_by = neighbours(observed, others)
        self.bounds = _bounds(problem, observed)
        along = next(iter(observed.predictors.values()), np.arange(size))
        self.sampled = np.argsort(along, kind="stable")[spaced(size, min(size, _SAMPLE_ROWS))]
        self.edges = np.empty(0)
        self.kept: dict[object, list[Array]] = defaultdict(list)
        self.parts: tuple[Parts, ...] = ()
        self.sums: Array | float = 0.0
        self.rows: tuple[Array, Array] | None = None

    def select(self, replicates: Draws) -> Array:
        return self.observed.select(replicates[self.observed.outcome.name])

    def add(self, replicates: Array) -> None:
        if not self.kept:
            self.edges = self.measures.edges(replicates)
            self._summarise(self.observed.values[None])
            self._keep(self._by_part(self.observed.values[None]))
        self._summarise(replicates)
        if self.rows:
            self._score(replicates)
            return
        self._keep(self._by_part(replicates))
        if self.measures.on_a_line:
            self._keep({"sample": self.measures.plain(replicates)[:, self.sampled]})
        pairs = zip(self.measures.features(replicates), self._origin, strict=True)
        gaps = (feature - origin for feature, origin in pairs)
        self.sums = self.sums + np.array([[g.sum(axis=0), (g * g).sum(axis=0)] for g in gaps])

    @cached_property
    def _origin(self) -> Array:
        """Sums of squares are taken about the data, so that a large offset cannot swamp them."""
        return np.concatenate(list(self.measures.features(self.observed.values[None])))

    def end_pilot(self) -> None:
        pilot = sum(map(len, self.kept["frequencies"])) - 1
        self.parts = tuple(
            Parts(partition, key, self.measures, np.concatenate(self.kept.pop((key, k))))
            for k, partition in enumerate(self.partitions)
            for key in ("mean", "sd")
            if (key, k) in self.kept
        )
        gaps, squares = np.swapaxes(np.asarray(self.sums) / pilot, 0, 1)
        sds = np.sqrt(np.maximum(squares - gaps * gaps, 0))
        self.rows = self._origin + gaps, _positive(sds, self._origin)
        self._score(self.observed.values[None])

    def _keep(self, summaries: dict[object, Array]) -> None:
        for key, values in summaries.items():
            self.kept[key].append(values)

    def _summarise(self, y: Array) -> None:
        measures, (lower, upper) = self.measures, self.bounds
        self._keep({name: measures.statistics[name].of(y) for name in self.names})
        self._keep({"frequencies": measures.frequencies(y, self.edges)})
        if measures.on_a_line:
            plain, data = measures.plain(y), measures.plain(self.observed.values)
            beyond = (plain < data.min(), plain > data.max(), (y < lower) | (y > upper))
            self._keep({"beyond": np.column_stack([where.mean(axis=1) for where in beyond])})

    @cached_property
    def _averaging(self) -> csr_array:
        """From the observations to the mean of each part of every partition."""
        size, starts = len(self.observed.values), self._starts
        parts = np.concatenate([p.codes + starts[k] for k, p in enumerate(self.partitions)])
        weights = np.concatenate([1 / p.counts[p.codes] for p in self.partitions])
        return csr_array((weights, (parts, np.tile(np.arange(size), len(self.partitions))))).tocsc()

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(partition.labels) for partition in self.partitions)])

    def _by_part(self, y: Array) -> dict[object, Array]:
        if not self.partitions:
            return {}
        found = self.measures.by_part(y, lambda values: (self._averaging @ values.T).T)
        return {
            (key, k): part
            for key, values in zip(("mean", "sd"), found, strict=True)
            if values is not None
            for k, part in enumerate(np.split(values, self._starts[1:-1], axis=2))
        }

    def _score(self, y: Array) -> None:
        values = self._by_part(y)
        for j, parts in enumerate(self.parts):
            own = values[parts.key, self.partitions.index(parts.partition)]
            self._keep({("discrepancies", j): parts.discrepancies(own)})
        products, squares = np.zeros((2, len(y), len(self.neighbours)))
        assert self.rows is not None
        for residuals in self.measures.residuals(y, *self.rows) if self.neighbours else ():
            z = np.clip(residuals, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
            z -= z.mean(axis=1, keepdims=True)
            for k, pairs in enumerate(self.neighbours):
                a, b = z.take(pairs.before, axis=1), z.take(pairs.after, axis=1)
                products[:, k] += np.einsum("si,si->s", a, b)
                squares[:, k] += (np.einsum("si,si->s", a, a) + np.einsum("si,si->s", b, b)) / 2
        self._keep({"correlations": products / np.where(squares > 0, squares, 1)})

    def result(self) -> Replicated:
        kept = {key: np.concatenate(values) for key, values in self.kept.items()}
        ordered = np.sort(kept.get("sample", np.zeros((1, 0))).T)
        places = np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * (ordered.shape[1] - 1)
        statistics = self.measures.statistics
        assert self.rows is not None
        residuals = self.measures.residuals(self.observed.values[None], *self.rows)
        return Replicated(
            self.observed,
            {name: statistics[name].compare(kept[name][0], kept[name][1:]) for name in self.names},
            self.edges,
            kept["frequencies"],
            self.parts,
            tuple(kept["discrepancies", j] for j in range(len(self.parts))),
            self.neighbours,
            kept["correlations"],
            self.sorted_by,
            float(np.mean(np.square(list(residuals)))),
            self.sampled,
            ordered[:, places.round().astype(int)].T,
            *map(float, kept.get("beyond", np.zeros((2, 3)))[1:].mean(axis=0)),
        )


def _positive(sds: Array, sizes: Array) -> Array:
    """What never varied in the pilot, as a rare event may not, gets the least sd of the rest."""
    varies = sds > 1e-12 * np.abs(sizes)
    return np.where(varies, sds, sds[varies].min(initial=np.inf))


def _bounds(problem: Problem, observed: Observed) -> list[Array | float]:
    """The declared bounds, where they can be worked out from the data."""
    declared, found = observed.outcome.declaration.type, list[Array | float]()
    for bound, none in ((declared.lower, -np.inf), (declared.upper, np.inf)):
        value = evaluate(bound, problem.data) if bound and not observed.outcome.transform else None
        flat = np.ravel(none if value is None else value)
        found.append(flat if flat.size == 1 else flat.take(observed.kept, mode="wrap"))
    return found
