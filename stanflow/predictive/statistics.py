"""Test statistics, and the comparison of their observed and replicated values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array
from stanflow.quantities.circle import Circle
from stanflow.wording import number, share

_TIE = 1e-12
# Angles whose mean resultant length is under this have no clear mean direction.
_LEAST_RESULTANT = 0.3


@dataclass(frozen=True, eq=False)
class Comparison:
    """A statistic of the data, and the same statistic of each replicated data set."""

    observed: float | Array
    replicated: Array

    @property
    def p_upper(self) -> float:
        """The share of replicates at or above the data."""
        return float(np.mean((self.replicated >= self.observed) | self._tied))

    @property
    def p_lower(self) -> float:
        """The share of replicates at or below the data."""
        return float(np.mean((self.replicated <= self.observed) | self._tied))

    @property
    def distance(self) -> float:
        """How many of the replicates' sds the data lie from their mean; 0 if that is unknown."""
        sd = float(self.replicated.std())
        return float(abs(self.observed - self.replicated.mean()) / sd) if 0 < sd < np.inf else 0.0

    @property
    def _tied(self) -> Array:
        return np.isclose(self.replicated, self.observed, rtol=_TIE, atol=0)


@dataclass(frozen=True)
class Statistic:
    """A test statistic, and how to write it.

    `of` takes `(data sets, values)` to one number for each data set. `circle` is set if that number
    is an angle.
    """

    noun: str
    of: Callable[[Array], Array]
    show: Callable[[float], str] = number
    circle: Circle | None = None

    def words(self, title: str) -> str:
        """The statistic of an outcome: "sd of height", or "share of bus in mode"."""
        return f"{self.noun} {'in' if self.noun.startswith('share') else 'of'} {title}"

    def compare(self, observed: float, replicated: Array) -> Comparison:
        """Compare the data's value with the replicates', which takes care if they are angles.

        The circle is cut opposite to the replicates' mean direction, and they are written near the
        data's angle. If they have no clear direction, it is cut opposite to the data, which are
        then in no tail.
        """
        if circle := self.circle:
            resultant = circle.resultant(replicated)
            centre = circle.direction(resultant) if abs(resultant) > _LEAST_RESULTANT else observed
            offset = circle.turn(np.asarray(observed - centre))
            replicated = observed - offset + circle.turn(replicated - centre)
        return Comparison(observed, replicated)


def _skew(y: Array) -> Array:
    centred = y - y.mean(axis=1, keepdims=True)
    squares = centred * centred
    spread = squares.mean(axis=1) ** 1.5
    return np.asarray((squares * centred).mean(axis=1) / np.where(spread > 0, spread, 1))


BASIC_STATISTICS = {
    "mean": Statistic("mean", lambda y: y.mean(axis=1)),
    "median": Statistic("median", lambda y: np.median(y, axis=1)),
    "sd": Statistic("sd", lambda y: y.std(axis=1, ddof=1)),
    "skew": Statistic("skew", _skew),
    "min": Statistic("minimum", lambda y: y.min(axis=1)),
    "max": Statistic("maximum", lambda y: y.max(axis=1)),
    "zeros": Statistic("share of zeros", lambda y: (y == 0).mean(axis=1), share),
}
