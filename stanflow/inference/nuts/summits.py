"""Climbing to a mode of a hierarchy of any size, with its effects integrated out.

The joint density's peak is no guide: it overfits the effects, so that a residual scale is too
small, and in non-centred coordinates their own scale is too large. So each effect is given a normal
spread, and the climb is on the evidence lower bound, over a few fixed draws of those spreads.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array
from stanflow.engines import Evaluator
from stanflow.inference import mode

_PAIRS = 4  # of opposite draws. One would be exact for effects that are independent and normal.
_ROUNDS = 5
_LEVEL = 0.003  # the slope, for each standard deviation, at which a climb ends
_GAIN = 0.02  # the least that is worth another round
_SPREAD_CURVATURE = 2.0  # that of the bound in the log of a normal effect's spread
_WIDEST = 2.0  # the standard deviation of a scale's logarithm on a plateau


class SpentError(Exception):
    """An allowance has run out."""


@dataclass
class Allowance:
    """The gradients that some climbs may still take. Unlike a time, it is the same in every run."""

    gradients: int

    def spend(self, gradients: int) -> None:
        self.gradients -= gradients
        if self.gradients < 0:
            raise SpentError


class Summit:
    """The mode above `start`, at `point`. `scales` and `effects` are positions in a point.

    The scales are held at first, or they would slide back before the other parameters had moved.
    """

    def __init__(
        self, density: Evaluator, start: Array, scales: Array, effects: Array, allowance: Allowance
    ) -> None:
        bound = _LowerBound(density, effects, allowance)
        point = bound.extend(start)
        for held in (scales, *[scales[:0]] * _ROUNDS):
            before, units = bound.log_density(point), bound.widths(point)
            units[held] = 0
            point = mode.quasi_newton(bound, point, units=units, slope=_LEVEL)
            if not len(held) and not bound.log_density(point) > before + _GAIN:
                break
        self._bound, self._extended, self._scales = bound, point, scales
        self.point = point[: len(start)]

    def weigh(self) -> tuple[float, Array]:
        """The log of the mode's mass, up to a constant, and the variance of each scale.

        If the curvature cannot be measured, the bound alone has to serve.
        """
        with suppress(np.linalg.LinAlgError):
            log_mass, variances = self._bound.laplace(self._extended, self._scales)
            if np.isfinite([log_mass, *variances]).all():
                return log_mass, variances
        return self._bound.log_density(self._extended), np.ones(len(self._scales))


class _LowerBound:
    """The bound, as a log density of the parameters followed by the log of each effect's spread."""

    def __init__(self, density: Evaluator, effects: Array, allowance: Allowance) -> None:
        self._density, self._effects, self._size = density, effects, density.size
        self._allowance = allowance
        self._others = np.setdiff1d(np.arange(self._size), effects)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PAIRS, len(effects)))
        self._signs = np.vstack([signs, -signs])

    def extend(self, point: Array) -> Array:
        curvatures = mode.diagonal_curvature(self._density, point, self._effects)[1]
        return np.append(point, -np.log(np.fmax(curvatures, 1)) / 2)

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        self._allowance.spend(len(points) * len(self._signs))
        means, spreads = np.hsplit(points, [self._size])
        shifts = np.exp(spreads)[:, None] * self._signs
        draws = np.repeat(means[:, None], len(self._signs), axis=1)
        draws[..., self._effects] += shifts
        values, slopes = self._density.log_densities_and_gradients(np.concatenate(draws))
        slopes = slopes.reshape(draws.shape)
        by_spread = np.mean(slopes[..., self._effects] * shifts, axis=1) + 1
        bounds = values.reshape(len(points), -1).mean(axis=1) + spreads.sum(axis=1)
        return bounds, np.hstack([slopes.mean(axis=1), by_spread])

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        values, gradients = self.log_densities_and_gradients(point[None])
        return float(values[0]), gradients[0]

    def log_density(self, point: Array) -> float:
        return self.log_density_gradient(point)[0]

    def widths(self, point: Array) -> Array:
        """Each coordinate's standard deviation, with all the others held."""
        widths, others = np.full(len(point), _SPREAD_CURVATURE**-0.5), self._others
        widths[self._effects] = np.exp(point[self._size :])
        guess = np.maximum(np.abs(point), 1)
        curvatures = np.abs(mode.curvature_rows(self, point, guess, others)[:, others].diagonal())
        widths[others] = np.where(curvatures > 1e-200, curvatures**-0.5, guess[others])
        return widths

    def laplace(self, point: Array, scales: Array) -> tuple[float, Array]:
        """As `Summit.weigh`. In a large model the effects are taken to be independent."""
        widths, others, value = self.widths(point), self._others, self.log_density(point)
        inner = np.setdiff1d(np.arange(len(point)), others)

        def curvature(at: Array) -> Array:
            return np.asarray(
                mode.curvature_rows(self, point, widths, at) * widths * widths[at, None]
            )

        rows = curvature(others)
        solved = rows[:, inner].T
        if len(inner) <= mode.LARGEST:
            among = curvature(inner)[:, inner]
            solved, count = np.linalg.solve(among, solved), len(self._effects)
            value -= np.linalg.slogdet(among[:count, :count])[1] / 2
        marginal = (rows[:, others] - rows[:, inner] @ solved) / np.outer(*[widths[others]] * 2)
        at = np.searchsorted(others, scales)
        marginal[at, at] = np.maximum(marginal[at, at], _WIDEST**-2)
        variances = np.minimum(np.abs(np.linalg.inv(marginal)[at, at]), _WIDEST**2)
        return value - np.linalg.slogdet(marginal)[1] / 2, variances
