"""Ways to cut the rows into parts: by predictor, by prediction and by group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.histogram import span
from stanflow.predictive.observed import Grouping, Observed

FEW_ROWS = 30
_MOST_PARTS = 10


@dataclass(frozen=True, eq=False)
class Partition:
    """A division of the observations into parts, none of which is empty.

    `codes` give each observation's part, and `places` give each part's position along an axis. For
    a grouping, the `places` are the groups' numbers from 0, and `size` is the Stan variable that
    counts the groups.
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

    @property
    def quoted(self) -> str:
        """The title as findings write it: in backticks, unless it is the model's prediction."""
        return self.title if self.kind == "fitted" else f"`{self.title}`"

    def where(self, part: int) -> str:
        """One part in words: "for Spain", or "where it is 3 to 5"."""
        return f"{'for' if self.kind == 'group' else 'where it is'} {self.labels[part]}"

    @cached_property
    def bends(self) -> Array:
        """Contrasts `(parts, bends)` that detect a change of slope at each inner part.

        Each is a hinge function with the best straight line removed. The fit has already matched a
        straight line, so data and replicates cannot differ in that.
        """
        if not self.is_ordered or len(self.places) < 3:
            return np.empty((len(self.places), 0))
        x, weights = (self.places - self.places.mean())[:, None], np.sqrt(self.counts)[:, None]
        line, _ = np.linalg.qr(weights * np.c_[np.ones_like(x), x / np.ptp(x)])
        broken = weights * np.maximum(x - x[1:-1].T, 0)
        return np.asarray(broken - line @ (line.T @ broken))


def partitions(observed: Observed, fitted: Array | None) -> list[Partition]:
    """Partitions by each grouping and predictor, by the `fitted` values, and by row if few."""
    candidates = [by_group(grouping) for grouping in observed.groupings]
    if observed.rows and len(observed.values) <= FEW_ROWS and observed.measures.has_distances:
        candidates.append(by_group(observed.rows, "row"))
    candidates += [by_value(title, x, "predictor") for title, x in observed.predictors.items()]
    if fitted is not None and np.ptp(fitted) > 1e-9 * np.abs(fitted).max():
        candidates.append(by_value("the prediction", fitted, "fitted"))
    return [partition for partition in candidates if len(partition.labels) > 1]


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
