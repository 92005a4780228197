"""The measures of circular outcomes."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.measures.base import Average, Measures
from stanflow.predictive.statistics import Statistic
from stanflow.quantities.circle import Circle
from stanflow.wording import number

_SECTORS = 16


class Angles(Measures):
    """Nothing here depends on where the circle is cut, so rotating the angles does not matter."""

    posterior_tested = ("mean", "sd", "skew", "farthest")
    prior_plotted = ("mean", "sd")
    has_distances = False
    resemblance = "direction, spread and shape"
    advice: ClassVar = Measures.advice | {
        "mean": "Look for a prior on the direction that is too tight, or bounds that cut it off,",
        "more spread": "Try a prior that allows a lower concentration, or more predictors",
        "less spread": "Try a prior that allows a higher concentration",
        "extreme": "Check the farthest rows; if they are right, mix in a uniform direction",
        "skew": "Try a mixture of two directions",
        "shape": "Look for a missing group, or try a mixture of directions",
        "spread by": "Let the concentration depend on {}",
        "serial": "Let the direction depend on the previous one",
    }

    @property
    def circle(self) -> Circle:
        assert self.law.scaled_circle is not None
        return self.law.scaled_circle

    def _offsets(self, y: Array) -> Array:
        return self.circle.turn(y - self.statistics["mean"].of(y)[:, None])

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        circle = self.circle
        return {
            "mean": Statistic(
                "mean direction",
                lambda y: circle.direction(circle.resultant(y, 1)),
                self.name,
                circle,
            ),
            "sd": Statistic("circular sd", lambda y: circle.sd(circle.resultant(y, 1))),
            "skew": Statistic(
                "circular skew", lambda y: circle.resultant(2 * self._offsets(y), 1).imag
            ),
            "farthest": Statistic("widest turn", lambda y: np.abs(self._offsets(y)).max(axis=1)),
        }

    def name(self, value: float) -> str:
        return number(float(self.circle.wrap(np.asarray(value))))

    def plain(self, y: Array) -> Array:
        """The angles on an interval that is centred on the data's mean direction."""
        return self.circle.near(y, self.circle.direction(self.circle.resultant(self.data)))

    def link(self, y: Array) -> Array:
        return y

    def edges(self, replicates: Array) -> Array:
        centre = self.circle.direction(self.circle.resultant(self.data))
        reach = max(np.abs(self.plain(y) - centre).max() for y in (self.data, replicates))
        return np.asarray(centre + 1.000001 * reach * np.linspace(-1, 1, _SECTORS + 1))

    def bin_labels(self, edges: Array) -> list[str]:
        return [f"{self.name(edges[k])} to {self.name(edges[k + 1])}" for k in range(_SECTORS)]

    def features(self, y: Array) -> Iterator[Array]:
        vectors = self.circle.vectors(y)
        yield from (vectors.real, vectors.imag)

    def by_part(self, y: Array, average: Average) -> tuple[Array, Array | None]:
        resultants = average(self.circle.vectors(y))[:, None]
        return self.circle.direction(resultants), self.circle.sd(resultants)

    def residuals(self, y: Array, means: Array, sds: Array) -> Iterator[Array]:
        """The sine of the angle from the predicted direction."""
        across = (self.circle.vectors(y) * np.exp(-1j * np.arctan2(means[1], means[0]))).imag
        yield across / np.hypot(*sds)

    def steps(self, before: Array, after: Array) -> list[Array]:
        (written,) = super().steps(before, after)
        return [written, self.circle.turn(written)]

    def binned_by_prediction(self, predictors: int) -> bool:
        return False
