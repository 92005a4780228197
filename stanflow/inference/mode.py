"""Find the modes of a log density, and the curvature there.

Quasi-Newton methods stall when parameters differ in scale by thousands, as an intercept and a log
standard deviation do. Newton's method does not depend on scale, so it finishes every search.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from stanflow.arrays import Array
from stanflow.engines import Evaluator

if TYPE_CHECKING:
    from stanflow.engines import Explorer

LARGEST = 500
"""Above this many parameters no Hessian is formed, and no mode counts as found."""
NUDGE = 1e-6
_PROBES = 8
_MOST_FOR_NEWTON_ALONE = 20
_SAME_MODE = 0.5
_NEGLIGIBLE_MASS, _NEGLIGIBLE_VARIANCE = 1e-3, 0.05


class Density(Protocol):
    """What a climb needs of an `Evaluator`."""

    def log_density(self, point: Array, /) -> float: ...
    def log_density_gradient(self, point: Array, /) -> tuple[float, Array]: ...
    def log_densities_and_gradients(self, points: Array, /) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class Mode:
    """Where an optimisation ended. If that is a peak, `covariance` is the inverse curvature."""

    point: Array
    log_density: float
    covariance: Array | None = None

    @property
    def found(self) -> bool:
        return self.covariance is not None

    @cached_property
    def factor(self) -> Array:
        """The covariance's Cholesky factor; the identity where there is no peak."""
        if self.covariance is None:
            return np.eye(len(self.point))
        return np.linalg.cholesky(self.covariance)

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the mass around the peak, up to a constant."""
        return self.log_density + float(np.log(np.diag(self.factor)).sum())


def find_modes(
    evaluator: Evaluator, *, seed: int = 1, starts: int = 4, iterations: int = 100
) -> list[Mode]:
    """The distinct peaks reached from random starts, by decreasing mass. There may be none."""
    if not 0 < evaluator.size <= LARGEST:
        return []
    rng = np.random.default_rng(seed)
    modes: list[Mode] = []
    for attempt in range(starts):
        start = random_start(evaluator, rng, radius=2.0 if attempt < 4 else 5.0)
        if start is not None:
            modes.append(climb(evaluator, start, iterations=iterations))
    return distinct(modes)


def distinct(peaks: list[Mode]) -> list[Mode]:
    """One of each peak that was found, by decreasing mass."""
    kept: list[Mode] = []
    for peak in sorted(peaks, key=lambda peak: -peak.log_mass):
        if peak.found and not any(same_mode(peak, other) for other in kept):
            kept.append(peak)
    return kept


def relative_masses(modes: list[Mode]) -> Array:
    """Laplace's estimate of each mode's mass, as a multiple of the first mode's."""
    return np.exp([mode.log_mass - modes[0].log_mass for mode in modes])


def wide_gap(size: int) -> int:
    """A gap in log density too wide to arise by chance among draws of `size` parameters."""
    return 10 + size


def can_start(density: "Evaluator | Explorer", point: Array) -> bool:
    """Whether the log density and its gradient are finite at `point`."""
    value, gradient = density.log_density_gradient(point)
    return math.isfinite(value) and bool(np.isfinite(gradient).all())


def same_mode(a: Mode, b: Mode) -> bool:
    """Whether two peaks are within a fraction of a standard deviation of each other."""
    return bool(np.linalg.norm(np.linalg.solve(b.factor, a.point - b.point)) < _SAME_MODE)


def is_within(points: Array, peak: Mode) -> bool:
    """Whether any of `points` is as near to a peak as draws of its normal approximation are."""
    distances = np.linalg.norm(np.linalg.solve(peak.factor, (points - peak.point).T), axis=0)
    return bool(np.any(distances < 1 + math.sqrt(len(peak.point))))


def negligible(minor: Mode, major: Mode) -> bool:
    """Whether a peak adds next to nothing to the major one's mass, and to its variances."""
    mass = math.exp(min(minor.log_mass - major.log_mass, 0))
    squares = (minor.point - major.point) ** 2 + np.sum(minor.factor**2, axis=1)
    reach = float(np.max(squares / np.sum(major.factor**2, axis=1)))
    return mass < _NEGLIGIBLE_MASS and mass * reach < _NEGLIGIBLE_VARIANCE


def random_start(
    evaluator: Evaluator, rng: np.random.Generator, radius: float = 2.0
) -> Array | None:
    """A point with a finite density and gradient, looking further afield if need be."""
    for attempt in range(400):
        point = rng.uniform(-1, 1, evaluator.size) * radius * (1, 0.05, 5, 50)[attempt // 100]
        if can_start(evaluator, point):
            return point
    return None


@np.errstate(all="ignore")
def climb(
    evaluator: Evaluator, start: Array, *, iterations: int = 100, spread: Array | None = None
) -> Mode:
    """Newton's method with a line search; negative curvature is flipped, so every step climbs.

    `spread` is a guess at each coordinate's standard deviation.
    """
    point = quasi_newton(evaluator, start) if len(start) > _MOST_FOR_NEWTON_ALONE else start
    scale = 0.01 * np.maximum(np.abs(point), 1.0) if spread is None else spread
    for iteration in range(iterations):
        value, gradient = evaluator.log_density_gradient(point)
        curvature = _curvature(evaluator, point, scale)
        if not (np.isfinite(curvature).all() and np.isfinite(gradient).all()):
            break
        diagonal = np.abs(np.diag(curvature))
        scale = np.where(diagonal > 1e-200, diagonal**-0.5, scale)
        curvatures, axes = np.linalg.eigh(curvature * scale * scale[:, None])
        axes = axes * scale[:, None]
        step = axes @ (axes.T @ gradient / np.maximum(np.abs(curvatures), 1e-12))
        gain = float(gradient @ step)
        better = _line_search(evaluator, point, value, step) if gain > 1e-14 else None
        if better is not None:
            point = better
        elif gain < 1e-4 and curvatures[0] > 1e-12 and _is_peak(evaluator, point, axes, curvatures):
            return Mode(point, value, (axes / curvatures) @ axes.T)
        elif iteration:
            break
    return Mode(point, evaluator.log_density(point))


def _curvature(evaluator: Evaluator, point: Array, scale: Array) -> Array:
    rows = curvature_rows(evaluator, point, scale, np.arange(len(point)))
    return np.asarray((rows + rows.T) / 2)


def curvature_rows(density: Density, point: Array, scale: Array, at: Array) -> Array:
    """The rows `at` of minus the Hessian, by central differences of the gradient."""
    widths = np.maximum(1e-4 * scale, 1e-10 * np.abs(point))[at, None]
    offsets = widths * (at[:, None] == np.arange(len(point)))
    gradients = density.log_densities_and_gradients(np.r_[point - offsets, point + offsets])[1]
    return np.asarray(np.subtract(*np.split(gradients, 2)) / (2 * widths))


def diagonal_curvature(evaluator: Evaluator, point: Array, at: Array) -> tuple[Array, Array]:
    """The gradient in the coordinates `at`, and an estimate of minus the Hessian's diagonal.

    It takes a few random directions at any size, and is exact if those coordinates are independent.
    """
    nudges = NUDGE * np.maximum(np.abs(point[at]), 1)
    nudges = nudges * np.random.default_rng(0).choice([-1, 1], (_PROBES, len(at)))
    points = np.tile(point, (1 + _PROBES, 1))
    points[1:, at] += nudges
    gradients = evaluator.log_densities_and_gradients(points)[1][:, at]
    return gradients[0], np.mean((gradients[0] - gradients[1:]) / nudges, axis=0)


def _line_search(evaluator: Evaluator, point: Array, value: float, step: Array) -> Array | None:
    """A higher point along `step`, if there is one."""
    for halvings in range(70):
        reached = evaluator.log_density(point + step)
        if value < reached < math.inf:
            for _ in range(0 if halvings else 4):
                further = evaluator.log_density(point + 2 * step)
                if not reached < further < math.inf:
                    break
                step, reached = 2 * step, further
            return np.asarray(point + step)
        step = step / 2
    return None


def _is_peak(evaluator: Evaluator, point: Array, axes: Array, curvatures: Array) -> bool:
    """Whether the density is lower one sd away on every side, as it is not on a plateau."""
    offsets = (axes / np.sqrt(curvatures)).T
    around = evaluator.log_densities(np.concatenate([point + offsets, point - offsets]))
    return bool((around < evaluator.log_density(point) - 0.01).all())


@cache
def _thread_pools() -> ThreadpoolController:
    """Those of the libraries loaded so far. BLAS's threads can make L-BFGS many times slower."""
    return ThreadpoolController()


def quasi_newton(
    evaluator: Density, start: Array, *, units: Array | float = 1.0, slope: float = 1e-5
) -> Array:
    """Climb by L-BFGS, which needs no Hessian, until no gradient is steeper than `slope`.

    Steps and gradients are in the `units` of each coordinate, and one whose unit is 0 is held.
    """
    from scipy.optimize import minimize

    def negated(step: Array) -> tuple[float, Array]:
        value, gradient = evaluator.log_density_gradient(start + units * step)
        if math.isfinite(value) and np.isfinite(gradient).all():
            return -value, -units * gradient
        return 1e300, np.zeros_like(step)

    options = {"maxfun": 500, "gtol": slope}
    with _thread_pools().limit(limits=1):
        best = minimize(negated, 0 * start, jac=True, method="L-BFGS-B", options=options)
    reached = start + units * best.x
    return np.asarray(reached) if math.isfinite(evaluator.log_density(reached)) else start
