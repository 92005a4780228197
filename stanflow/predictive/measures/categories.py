"""The measures of nominal, ordinal and compositional outcomes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.measures.amounts import Binary, Fractions
from stanflow.predictive.measures.base import Measures
from stanflow.predictive.statistics import BASIC_STATISTICS, Statistic
from stanflow.quantities.kinds import OutcomeLaw
from stanflow.wording import share


def _in_words(label: str) -> str:
    """A label that is a number is called a category, so that it is not read as an amount."""
    return f"category {label}" if label.isdigit() else label


class Nominal(Measures):
    """Every label is treated alike, so their order and their codes do not matter."""

    posterior_tested: tuple[str, ...] = ()
    prior_plotted = ()
    has_distances = has_order = has_spread = False
    has_probabilities = whole = True
    resemblance = "how often each label occurs"
    advice: ClassVar = Binary.advice | {
        "shape": "Give each label an intercept of its own, or widen the priors on those,"
    }

    def __init__(self, law: OutcomeLaw, data: Array, trials: Array | float = 1.0) -> None:
        super().__init__(law, data, trials)
        self.prior_tested = tuple(self._shares)

    @cached_property
    def _shares(self) -> dict[str, Statistic]:
        def mean(k: int, y: Array) -> Array:
            return np.asarray(self._portion(y, k).mean(axis=1))

        return {
            f"share of {label}": Statistic(f"share of {_in_words(label)}", partial(mean, k), share)
            for k, label in enumerate(self.law.labels)
        }

    def _portion(self, y: Array, k: int) -> Array:
        return np.asarray(y == k + 1, float)

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        return self._shares

    def name(self, value: float) -> str:
        return self.law.labels[int(value) - 1]

    def edges(self, replicates: Array) -> Array:
        return np.arange(len(self.law.labels) + 1) + 0.5

    def bin_labels(self, edges: Array) -> list[str]:
        return list(self.law.labels)

    @property
    def aspects(self) -> list[Statistic]:
        return list(self._shares.values())

    def features(self, y: Array) -> Iterator[Array]:
        return (self._portion(y, k) for k in range(len(self.law.labels)))

    def steps(self, before: Array, after: Array) -> list[Array]:
        """Each change of label as a step up, if some order of the labels makes them all so."""
        first, second = self.data[before], self.data[after]
        sorter = TopologicalSorter[float]()
        for earlier, later in np.unique(np.c_[first, second][first != second], axis=0):
            sorter.add(later, earlier)
        try:
            sorter.prepare()
        except CycleError:
            return []
        return [np.asarray(first != second, float)]


class Ordinal(Nominal):
    """Ordered categories. Their features are the indicators of lying above each rank."""

    has_order = True
    advice: ClassVar = Binary.advice | {"shape": "Widen the priors on the cutpoints"}

    @property
    def named_statistics(self) -> dict[str, Statistic]:
        """Ranks are not amounts, but their mean or sd can still tell data from replicates."""
        return BASIC_STATISTICS | self._shares

    @property
    def aspects(self) -> list[Statistic]:
        mean = self._shares[f"share of {self.law.labels[0]}"]
        return [
            replace(mean, noun=f"share above {_in_words(label)}") for label in self.law.labels[:-1]
        ]

    def features(self, y: Array) -> Iterator[Array]:
        return (np.asarray(y > k, float) for k in range(1, len(self.law.labels)))

    def steps(self, before: Array, after: Array) -> list[Array]:
        """A table may be sorted by rank, or by the spelling of the labels."""
        return Measures.steps(self, before, after) + super().steps(before, after)

    def prediction(self, expected: Array) -> Array:
        """The probability of the upper half of the scale."""
        return np.asarray(expected[:, len(self.law.labels) // 2 :].sum(axis=1))


class Composition(Nominal):
    """Rows of counts, or of fractions, that are shares of a whole."""

    posterior_tested = ("sd",)
    has_probabilities = False
    resemblance = "the share of each part, and their spread"
    advice: ClassVar = Fractions.advice | {"shape": Nominal.advice["shape"]}

    def _portion(self, y: Array, k: int) -> Array:
        return np.asarray(y[..., k] / np.maximum(y.sum(axis=-1), np.finfo(float).tiny))

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        def sd(y: Array) -> Array:
            return np.asarray(np.sqrt(np.mean([f.var(axis=1) for f in self.features(y)], axis=0)))

        return self._shares | {"sd": Statistic("sd of the shares", sd)}

    @property
    def named_statistics(self) -> dict[str, Statistic]:
        def flat(statistic: Statistic) -> Statistic:
            return replace(statistic, of=lambda y: statistic.of(y.reshape(len(y), -1)))

        return {name: flat(s) for name, s in BASIC_STATISTICS.items()} | self._shares

    def frequencies(self, y: Array, edges: Array) -> Array:
        return np.asarray(y.sum(axis=1))

    def steps(self, before: Array, after: Array) -> list[Array]:
        ways = (*self.data.T, *(feature[0] for feature in self.features(self.data[None])))
        return [values[after] - values[before] for values in ways]
