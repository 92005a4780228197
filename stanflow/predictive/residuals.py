"""What an outcome's residuals say of a misfit: how large it is, and which remedy would suit.

A gain is about twice the log likelihood that mending a fault would add, so the gains of different
faults can be compared. They rest on the data and on each row's predictive mean and sd, and so they
hardly change with the seed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri, expit, logit

from stanflow.advice.faults import Term
from stanflow.advice.scales import ANATOMY, Link, curve_terms
from stanflow.arrays import Array
from stanflow.derive.distributions import GLMS
from stanflow.findings import AT_THE_LIMIT, BY_PART_TAIL
from stanflow.predictive.replicates.partitions import Partition
from stanflow.predictive.replicates.summaries import Replicated
from stanflow.predictive.statistics import BASIC_STATISTICS

_CURVES: tuple[tuple[Term, ...], ...] = (("square",), ("log",), ("square", "cube"))
_STEPS = 6
_FARTHEST = 30
_CLIPPED = 3
_EDGE_ROWS = 10
_ROUNDNESS = 10
_MOST_SKEW = 1.25  # a sample's skewness may be a little more than its distribution's


@dataclass(frozen=True, eq=False)
class Curve:
    """New `terms` in a predictor, with the residuals that are `left` once they are fitted."""

    terms: tuple[Term, ...]
    gain: float
    left: Array


class Residuals:
    """`values` are the standardised residuals, a row for each feature of the outcome."""

    def __init__(self, result: Replicated) -> None:
        self.observed, (self.means, self.sds) = result.observed, result.moments
        measures = self.observed.measures
        self.values = np.vstack([*measures.residuals(measures.data[None], *result.moments)])

    def curves(self, title: str, steps: int = 1) -> list[Curve]:
        """Each curve in a predictor, fitted beside the straight lines in all the predictors."""
        if self._link is None or (x := self._predictors.get(title)) is None:
            return []
        columns, distinct, curves = curve_terms(x), len(np.unique(x)), []
        for terms in _CURVES:
            if set(terms) <= set(columns) and distinct > len(terms) + 2:
                left = self._left(np.column_stack([columns[term] for term in terms]), steps)
                curves.append(Curve(terms, float(np.sum(self.values**2) - left @ left), left))
        return curves

    def dispersion_beside_curves(self) -> float:
        """The mean square of the residuals, after the best curve in any one predictor."""
        left = [c.left for title in self._predictors for c in self.curves(title)]
        return min(float(np.mean(r * r)) for r in (self.values, *left))

    def suitable_curve(self, partition: Partition) -> Curve | None:
        """The simplest curve that leaves little by part, unless another fits clearly better."""
        suitable = []
        for curve in self.curves(partition.title, _STEPS):
            variance = np.mean(curve.left**2)
            by_part = np.bincount(partition.codes, curve.left) ** 2 / partition.counts
            gain = curve.gain / variance
            if gain > AT_THE_LIMIT**2 and _is_little(by_part / variance, gain):
                suitable.append(curve)
        price = AT_THE_LIMIT**2
        return max(suitable, key=lambda c: c.gain - price * len(c.terms), default=None)

    def spread_gain(self, partition: Partition) -> float:
        """The gain from a scale for each part. Single outliers count for little."""
        variances, counts = self._variances(partition), partition.counts
        pooled = np.average(variances, weights=counts)
        return float(counts @ np.log(pooled / variances) - len(counts))

    def has_steady_spread(self, partition: Partition) -> bool:
        """Whether the log of the spread is about a straight line along an ordered partition."""
        weights = np.sqrt(partition.counts / 2)
        logs = weights * np.log(self._variances(partition))
        line = weights[:, None] * np.c_[np.ones(len(logs)), _standard(partition.places)]
        left = (logs - line @ _solved(line, logs)) ** 2
        return _is_little(left, self.spread_gain(partition))

    @cached_property
    def lean(self) -> int:
        """1 if the bulk of the residuals is skewed to the right, -1 if to the left, or else 0.

        Kelly's measure ignores the outer tenths, and has a standard error near 1 / sqrt(n).
        """
        low, middle, high = np.quantile(self.values[0], [0.1, 0.5, 0.9])
        excess, error = high + low - 2 * middle, (high - low) / math.sqrt(self.values.shape[1])
        return int(np.sign(excess)) if abs(excess) > 2.5 * error else 0

    @property
    def suits_a_skew_normal(self) -> bool:
        """Its skewness is under 1, and its kurtosis is at least a normal's."""
        standard = _standard(self.values[0])
        skewness, excess = np.mean(standard**3), np.mean(standard**4) - 3
        return bool(abs(skewness) < _MOST_SKEW and excess > -2 * math.sqrt(24 / len(standard)))

    def has_extra_zeros(self) -> bool:
        """Whether counts have more zeros than a negative binomial of the same spread would."""
        y, mean = self.observed.values, self.means[0]
        excess = np.sum((y - mean) ** 2 - mean) / np.sum(mean**2)
        chances = (1 + excess * mean) ** (-1 / excess) if excess > 0 else np.exp(-mean)
        return bool(np.sum(y == 0) > 1.25 * chances.sum() + AT_THE_LIMIT * np.sqrt(chances.sum()))

    def is_piled_up(self, side: int) -> bool:
        """Whether many values of a continuous outcome equal the least (-1) or the greatest (1)."""
        y = side * self.observed.values
        ties = np.sum(y == y.max())
        return not self.observed.outcome.discrete and bool(ties > max(_EDGE_ROWS, len(y) / 20))

    def wall(self, side: int) -> float | None:
        """The round number at which the data are cut off, below (-1) or above (1), if they are.

        Cut-off data are as dense at their end as beside it. They neither thin out nor pile up.
        A steep tail can look so too, but it seldom ends just short of a round number.
        """
        y = np.sort(-side * self.observed.values)
        k = max(_EDGE_ROWS, len(y) // 20)
        if len(y) <= 4 * k or y[k] - y[0] > y[4 * k] - y[2 * k]:
            return None
        ties = np.unique(y, return_counts=True)[1][:2].tolist()
        is_count = self.observed.outcome.discrete
        if ties[0] > max(2 * ties[-1], _EDGE_ROWS / 2) and not (is_count and side < 0):
            return None
        if is_count:
            return float(-side * y[0]) if ties[0] >= _EDGE_ROWS / 2 else None
        # A truncated normal tends to an exponential, whose sd is its mean and whose skewness is 2.
        if BASIC_STATISTICS["skew"].of(y[None])[0] > 2:
            return None
        if not (slack := 5 * (y[2 * k] - y[0]) / (2 * k)) or y.mean() - y[0] < 1.1 * y.std():
            return None
        unit = 10.0 ** math.ceil(math.log10(_ROUNDNESS * slack))
        end = math.floor(y[0] / unit) * unit
        return -side * end + 0.0 if y[0] - end <= slack else None

    @cached_property
    def _link(self) -> Link | None:
        families = self.observed.outcome.families
        if len(families) != 1 or len(self.values) != 1:
            return None
        parts = ANATOMY.get(GLMS[families[0]][0] if families[0] in GLMS else families[0])
        return parts.link if parts else None

    @cached_property
    def _predictors(self) -> dict[str, Array]:
        observed = self.observed
        return {
            title: x for title, x in observed.predictors.items() if not observed.is_trials(title)
        }

    @cached_property
    def _lines(self) -> Array:
        """An orthonormal basis of the straight lines, as they move the standardised means."""
        columns = [np.ones(self.values.shape[1]), *map(_standard, self._predictors.values())]
        basis, sizes, _ = np.linalg.svd(self._slopes[:, None] * np.column_stack(columns), False)
        return np.asarray(basis[:, sizes > 1e-10 * sizes[0]])

    @cached_property
    def _slopes(self) -> Array:
        """How fast each row's standardised mean moves with its linear predictor."""
        return np.asarray(self._moved(np.zeros(1))[1] / self.sds[0])

    def _moved(self, shift: Array) -> tuple[Array, Array | float]:
        """The means, and their slopes, after a shift of the linear predictor."""
        mean, trials = self.means[0], np.maximum(self.observed.measures.trials, 1)
        if self._link == "identity":
            return mean + shift, 1.0
        shift = shift.clip(-_FARTHEST, _FARTHEST)
        if self._link == "log":
            return mean * np.exp(shift), mean * np.exp(shift)
        chance = expit(logit((mean / trials).clip(0, 1)) + shift)
        return trials * chance, trials * chance * (1 - chance)

    def _left(self, added: Array, steps: int) -> Array:
        """The residuals after steps of Gauss-Newton. The first is cheap, and is taken as linear."""
        lines, slopes, r = self._lines, self._slopes[:, None], self.values[0]
        added = slopes * added
        added -= lines @ (lines.T @ added)
        fitted = lines @ (lines.T @ r) + added @ _solved(added, r)
        if steps == 1:
            return np.asarray(r - fitted)
        design = np.c_[lines, added] / np.where(slopes > 0, slopes, np.inf)
        shift = np.zeros(len(r))
        for _ in range(steps):
            mean, slope = self._moved(shift)
            left = (self.observed.values - mean) / self.sds[0]
            shift += design @ _solved((slope / self.sds[0])[:, None] * design, left)
        return np.asarray(left)

    def _variances(self, partition: Partition) -> Array:
        """The variance within each part. A part with few rows is drawn towards the others."""
        codes, counts = partition.codes, partition.counts
        limit = _CLIPPED * self.values.std()
        centred = [r - (np.bincount(codes, r) / counts)[codes] for r in self.values]
        squares = np.mean(np.clip(centred, -limit, limit) ** 2, axis=0)
        return np.asarray((np.bincount(codes, squares) + squares.mean()) / counts)


def _standard(x: Array) -> Array:
    return np.asarray((x - x.mean()) / x.std())


def _solved(columns: Array, y: Array) -> Array:
    return np.asarray(np.linalg.lstsq(columns, y, rcond=None)[0])


def _is_little(squares: Array, gain: float) -> bool:
    """Whether these squared z-scores could be noise, or exceed it by under a tenth of a gain."""
    return bool(squares.sum() < max(chdtri(len(squares), BY_PART_TAIL), len(squares) + gain / 10))
