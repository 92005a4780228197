"""Ways to cut the rows into parts: by predictor, by prediction and by group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.histogram import span
from stanflow.predictive.observed import Grouping, Observed

FEW_ROWS = 30
FEW_PARAMETERS = 30
_MOST_PARTS = 10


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

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("predictor", "fitted")

    @cached_property
    def bends(self) -> Array:
        """Contrasts `(parts, bends)`: a line that breaks between two parts, less the best line.

        The fit has used up a straight line, in which data and replicates therefore cannot differ.
        """
        if not self.is_ordered or len(self.places) < 3:
            return np.empty((len(self.places), 0))
        x, weights = (self.places - self.places.mean())[:, None], np.sqrt(self.counts)[:, None]
        line, _ = np.linalg.qr(weights * np.c_[np.ones_like(x), x / np.ptp(x)])
        broken = weights * np.maximum(x - x[1:-1].T, 0)
        return np.asarray(broken - line @ (line.T @ broken))


def partitions(observed: Observed, fitted: Array | None) -> list[Partition]:
    """By every grouping and predictor, by the `fitted` values, and of a short table by row."""
    found = [by_group(grouping) for grouping in observed.groupings]
    if observed.rows and len(observed.values) <= FEW_ROWS and observed.measures.on_a_line:
        found.append(by_group(observed.rows, "row"))
    found += [by_value(title, x, "predictor") for title, x in observed.predictors.items()]
    if fitted is not None and np.ptp(fitted) > 1e-9 * np.abs(fitted).max():
        found.append(by_value("the prediction", fitted, "fitted"))
    return [partition for partition in found if len(partition.labels) > 1]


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
    labels = tuple(span(member.min(), member.max()) for member in members)
    return Partition(title, kind, codes, labels, np.array([member.mean() for member in members]))
