"""What the posterior predictive checks keep of the replicates: summaries, never all the values.

A first set of replicates, the pilot, gives the mean and sd to expect of each row and each part. The
data and the later replicates are then scored against the pilot in the same way.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from stanflow.arrays import Array, Draws, spaced
from stanflow.binding.data_block.expressions import evaluate
from stanflow.findings import BAND_QUANTILES
from stanflow.predictive.measures import Measures
from stanflow.predictive.observed import Observed
from stanflow.predictive.replicates import partitions
from stanflow.predictive.replicates.neighbours import Neighbours, neighbours
from stanflow.predictive.statistics import Comparison, Statistic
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
        """`values` on the scale that is tested.

        The square root of an sd is nearer to normal, and angles are written near the pilot's mean
        direction.
        """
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
        """`values` for display: each angle is on the same side of the cut as its replicates."""
        return self._tested(self.values) if self.aspects[0].circle else self.values

    def scores(self, values: Array) -> Array:
        """z-scores against the pilot."""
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
        """Each data set's misfit in all parts together, in the worst part and at the worst bend."""
        z = self._pooled(self.scores(values)) / np.sqrt(dispersion)
        columns = [np.cbrt((z * z).mean(axis=(1, 2))), np.abs(z).max(axis=(1, 2))]
        if self.partition.bends.size:
            columns.append(np.abs(np.einsum("sfp,fpb->sfb", z, self._bends)).max(axis=(1, 2)))
        return np.column_stack(columns)


@dataclass(frozen=True, eq=False)
class Replicated:
    """One outcome against its replicates.

    `frequencies`, each of `discrepancies` (one for each of `parts`) and `correlations` (a column
    for each of `neighbours`) have a row for the data, and then one for each replicate that was
    scored. `moments` are the predictive mean and sd of each feature of each row, and `dispersion`
    is the mean square of the data's standardised residuals.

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
    moments: tuple[Array, Array]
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
    """Summarises one outcome's replicates block by block, without keeping them.

    Call `add` with the pilot's blocks, then `end_pilot`, then `add` with the rest.
    """

    def __init__(
        self, problem: Problem, observed: Observed, fitted: Array | None, others: list[Observed]
    ) -> None:
        self.observed, self.measures = observed, observed.measures
        size = len(observed.values)
        self.names = [n for n in self.measures.posterior_tested if size > 1 or n == "mean"]
        self.partitions = partitions.partitions(observed, fitted)
        self.starts = np.cumsum([0, *(len(partition.labels) for partition in self.partitions)])
        self.neighbours, self.sorted_by = neighbours(observed, others)
        self.bounds = _bounds(problem, observed)
        along = next(iter(observed.predictors.values()), np.arange(size))
        self.sampled = np.argsort(along, kind="stable")[spaced(size, min(size, _SAMPLE_ROWS))]
        self.edges = np.empty(0)
        self.summaries: dict[object, list[Array]] = defaultdict(list)
        self.parts: tuple[Parts, ...] = ()
        # Sums of squares are taken about the data, so that a large offset cannot swamp them.
        self.origin = np.concatenate(list(self.measures.features(observed.values[None])))
        self.sums: Array | float = 0.0
        self.row_moments: tuple[Array, Array] | None = None

    def select(self, replicates: Draws) -> Array:
        return self.observed.select(replicates[self.observed.outcome.name])

    def add(self, replicates: Array) -> None:
        if not self.summaries:
            self.edges = self.measures.edges(replicates)
            self._summarise(self.observed.values[None])
            self._keep(self._by_part(self.observed.values[None]))
        self._summarise(replicates)
        if self.row_moments:
            self._score(replicates)
            return
        self._keep(self._by_part(replicates))
        if self.measures.has_distances:
            self._keep({"sample": self.measures.plain(replicates)[:, self.sampled]})
        pairs = zip(self.measures.features(replicates), self.origin, strict=True)
        gaps = (feature - origin for feature, origin in pairs)
        self.sums = self.sums + np.array([[g.sum(axis=0), (g * g).sum(axis=0)] for g in gaps])

    def end_pilot(self) -> None:
        pilot = sum(map(len, self.summaries["frequencies"])) - 1
        self.parts = tuple(
            Parts(partition, key, self.measures, np.concatenate(self.summaries.pop((key, k))))
            for k, partition in enumerate(self.partitions)
            for key in ("mean", "sd")
            if (key, k) in self.summaries
        )
        gaps, squares = np.swapaxes(np.asarray(self.sums) / pilot, 0, 1)
        sds = np.sqrt(np.maximum(squares - gaps * gaps, 0))
        self.row_moments = self.origin + gaps, _positive(sds, self.origin)
        self._score(self.observed.values[None])

    def _keep(self, new: dict[object, Array]) -> None:
        for key, values in new.items():
            self.summaries[key].append(values)

    def _summarise(self, y: Array) -> None:
        measures, (lower, upper) = self.measures, self.bounds
        self._keep({name: measures.statistics[name].of(y) for name in self.names})
        self._keep({"frequencies": measures.frequencies(y, self.edges)})
        if measures.has_distances:
            plain, data = measures.plain(y), measures.plain(self.observed.values)
            beyond = (plain < data.min(), plain > data.max(), (y < lower) | (y > upper))
            self._keep({"beyond": np.column_stack([where.mean(axis=1) for where in beyond])})

    @cached_property
    def _averaging(self) -> csr_array:
        """The matrix that takes the observations to the mean of each part of every partition."""
        size, starts = len(self.observed.values), self.starts
        parts = np.concatenate([p.codes + starts[k] for k, p in enumerate(self.partitions)])
        weights = np.concatenate([1 / p.counts[p.codes] for p in self.partitions])
        return csr_array((weights, (parts, np.tile(np.arange(size), len(self.partitions))))).tocsc()

    def _by_part(self, y: Array) -> dict[object, Array]:
        if not self.partitions:
            return {}
        moments = self.measures.by_part(y, lambda values: (self._averaging @ values.T).T)
        return {
            (key, k): part
            for key, values in zip(("mean", "sd"), moments, strict=True)
            if values is not None
            for k, part in enumerate(np.split(values, self.starts[1:-1], axis=2))
        }

    def _score(self, y: Array) -> None:
        values = self._by_part(y)
        for j, parts in enumerate(self.parts):
            in_parts = values[parts.key, self.partitions.index(parts.partition)]
            self._keep({("discrepancies", j): parts.discrepancies(in_parts)})
        products, squares = np.zeros((2, len(y), len(self.neighbours)))
        assert self.row_moments is not None
        for residuals in self.measures.residuals(y, *self.row_moments) if self.neighbours else ():
            z = np.clip(residuals, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
            z -= z.mean(axis=1, keepdims=True)
            for k, pairs in enumerate(self.neighbours):
                a, b = z.take(pairs.before, axis=1), z.take(pairs.after, axis=1)
                products[:, k] += np.einsum("si,si->s", a, b)
                squares[:, k] += (np.einsum("si,si->s", a, a) + np.einsum("si,si->s", b, b)) / 2
        self._keep({"correlations": products / np.where(squares > 0, squares, 1)})

    def result(self) -> Replicated:
        joined = {key: np.concatenate(values) for key, values in self.summaries.items()}
        ordered = np.sort(joined.get("sample", np.zeros((1, 0))).T)
        ranks = np.array(BAND_QUANTILES) * (ordered.shape[1] - 1)
        statistics = self.measures.statistics
        assert self.row_moments is not None
        residuals = self.measures.residuals(self.observed.values[None], *self.row_moments)
        return Replicated(
            self.observed,
            {n: statistics[n].compare(joined[n][0], joined[n][1:]) for n in self.names},
            self.edges,
            joined["frequencies"],
            self.parts,
            tuple(joined["discrepancies", j] for j in range(len(self.parts))),
            self.neighbours,
            joined["correlations"],
            self.sorted_by,
            self.row_moments,
            float(np.mean(np.square(list(residuals)))),
            self.sampled,
            ordered[:, ranks.round().astype(int)].T,
            *map(float, joined.get("beyond", np.zeros((2, 3)))[1:].mean(axis=0)),
        )


def _positive(sds: Array, sizes: Array) -> Array:
    """Replace an sd of 0, which a rare event may have in the pilot, by the smallest other sd."""
    varies = sds > 1e-12 * np.abs(sizes)
    return np.where(varies, sds, sds[varies].min(initial=np.inf))


def _bounds(problem: Problem, observed: Observed) -> list[Array | float]:
    """The declared bounds, where they can be worked out from the data."""
    declared, bounds = observed.outcome.declaration.type, list[Array | float]()
    for bound, unbounded in ((declared.lower, -np.inf), (declared.upper, np.inf)):
        value = evaluate(bound, problem.data) if bound and not observed.outcome.transform else None
        flat = np.ravel(unbounded if value is None else value)
        bounds.append(flat if flat.size == 1 else flat.take(observed.flat_indices, mode="wrap"))
    return bounds
