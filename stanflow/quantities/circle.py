"""Arithmetic on angles."""

from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array

TURN = 2 * np.pi


@dataclass(frozen=True)
class Circle:
    """The interval on which angles are written. In degrees its `period` is 360."""

    start: float
    period: float

    def wrap(self, angles: Array) -> Array:
        """The same angles, written on this interval."""
        return np.asarray(self.start + (angles - self.start) % self.period)

    def turn(self, angles: Array) -> Array:
        """Differences of angles, the short way round."""
        return Circle(-self.period / 2, self.period).wrap(angles)

    def resultant(self, angles: Array, axis: int | None = None) -> Array:
        """The mean of the unit vectors, as a complex number."""
        return np.asarray(self.vectors(angles).mean(axis=axis))

    def vectors(self, angles: Array) -> Array:
        """The angles as complex numbers of length 1."""
        return np.asarray(np.exp(1j * (TURN / self.period) * angles))

    def direction(self, resultant: Array) -> Array:
        """The mean direction, which is the angle of the resultant."""
        return self.wrap(np.angle(resultant) * self.period / TURN)

    def sd(self, resultant: Array) -> Array:
        """The circular standard deviation (Mardia and Jupp 2000, section 2.3)."""
        length = np.clip(np.abs(resultant), np.finfo(float).tiny, 1)
        return np.asarray(np.sqrt(np.abs(2 * np.log(length))) * self.period / TURN)

    def near(self, angles: Array, centre: Array) -> Array:
        """The same angles, written within half a turn of `centre`."""
        return np.asarray(centre + self.turn(angles - centre))
