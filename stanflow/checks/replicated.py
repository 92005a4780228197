"""What the posterior predictive checks keep of the replicates: summaries, never all the values."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from stanflow.checks import bins
from stanflow.checks.observed import Observed
from stanflow.checks.replicates import STATISTICS, Comparison, spaced
from stanflow.inference.draws import Array
from stanflow.language.tree import Expr, Literal, Unary, Variable
from stanflow.problem import Problem

FEW_ROWS = 30
_SAMPLE_ROWS = 1000
_MOST_PREDICTORS = 12
_MOST_GROUPS = 10_000
_STATISTICS = {
    "single": ("mean",),
    "binary": ("mean",),
    "categorical": (),
    "count": ("mean", "sd", "zeros", "min", "max"),
    "continuous": ("mean", "sd", "skew", "min", "max"),
}


@dataclass(frozen=True, eq=False)
class Parts:
    """Means and sds by part, `(1 + replicates, parts)`, with the data's first."""

    partition: bins.Partition
    means: Array
    sds: Array


@dataclass(frozen=True, eq=False)
class Replicated:
    """One outcome against its replicates.

    `frequencies` is `(1 + replicates, bins)`, the data first. `intervals` holds the 5, 25, 50,
    75 and 95% predictive quantiles of the observations `sampled`. `below`, `above` and `outside`
    are the shares of replicated values beyond the data's range and beyond the declared bounds.
    """

    observed: Observed
    statistics: dict[str, Comparison]
    edges: Array
    frequencies: Array
    parts: tuple[Parts, ...]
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
        y = self.observed.values[self.sampled]
        return float(np.mean((self.intervals[0] <= y) & (y <= self.intervals[-1])))


class Tally:
    """Takes blocks of replicates and forgets them."""

    def __init__(self, problem: Problem, observed: Observed, fitted: Array | None) -> None:
        self.observed = observed
        self.partitions = _partitions(observed, fitted)
        self.bounds = _bounds(problem, observed)
        size = len(observed.values)
        along = next(iter(observed.predictors.values()), np.arange(size))
        self.sampled = np.argsort(along, kind="stable")[spaced(size, min(size, _SAMPLE_ROWS))]
        self.edges = np.empty(0)
        self.kept: dict[object, list[Array]] = defaultdict(list)

    def add(self, replicates: Array) -> None:
        if not self.kept:
            self.edges = bins.value_edges(self.observed, replicates)
            self._add(self.observed.values[None])
        self._add(replicates)

    def _add(self, y: Array) -> None:
        data, (lower, upper) = self.observed.values, self.bounds
        summaries: dict[object, Array] = {
            **{name: STATISTICS[name](y) for name in _STATISTICS[self.observed.kind]},
            "frequencies": bins.frequencies(y, self.edges),
            "sample": y[:, self.sampled],
            "below": (y < data.min()).mean(axis=1),
            "above": (y > data.max()).mean(axis=1),
            "outside": ((y < lower) | (y > upper)).mean(axis=1),
        }
        for k, partition in enumerate(self.partitions):
            summaries["means", k], summaries["sds", k] = partition.moments(y)
        for key, values in summaries.items():
            self.kept[key].append(values)

    def result(self) -> Replicated:
        kept = {key: np.concatenate(values) for key, values in self.kept.items()}
        ordered = np.sort(kept["sample"][1:].T)
        places = np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * (ordered.shape[1] - 1)
        below, above, outside = (float(kept[k][1:].mean()) for k in ("below", "above", "outside"))
        return Replicated(
            self.observed,
            {n: Comparison(kept[n][0], kept[n][1:]) for n in _STATISTICS[self.observed.kind]},
            self.edges,
            kept["frequencies"],
            tuple(
                Parts(p, kept["means", k], kept["sds", k]) for k, p in enumerate(self.partitions)
            ),
            self.sampled,
            ordered[:, places.round().astype(int)].T,
            below,
            above,
            outside,
        )


def _partitions(observed: Observed, fitted: Array | None) -> list[bins.Partition]:
    if observed.kind == "single":
        return []
    found = [bins.by_group(g) for g in observed.groupings[:3] if len(g.labels) <= _MOST_GROUPS]
    if observed.rows and len(observed.values) <= FEW_ROWS and observed.kind != "binary":
        found.append(bins.by_group(observed.rows, "row"))
    for title, x in list(observed.predictors.items())[:_MOST_PREDICTORS]:
        found.append(bins.by_value(title, x, "predictor"))
    if fitted is not None and np.ptp(fitted) > 1e-9 * np.abs(fitted).max():
        found.append(bins.by_value("the prediction", fitted, "fitted"))
    return [partition for partition in found if len(partition.labels) > 1]


def _bounds(problem: Problem, observed: Observed) -> tuple[Array | float, Array | float]:
    """The declared bounds, where they are numbers or data."""

    def value(bound: Expr | None, otherwise: float) -> Array | float:
        match bound:
            case Literal(text):
                return float(text)
            case Unary("-", Literal(text)):
                return -float(text)
            case Variable(name) if name in problem.data:
                flat = np.ravel(problem.data[name])
                return flat if flat.size == 1 else flat[observed.kept]
        return otherwise

    if observed.outcome.transform:
        return -np.inf, np.inf
    declared = observed.outcome.declaration.type
    return value(declared.lower, -np.inf), value(declared.upper, np.inf)
