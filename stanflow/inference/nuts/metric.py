"""Inverse metrics for NUTS, from draws and the gradients at them.

The estimates minimise the Fisher divergence of the rescaled posterior from a standard normal, as
nutpie's do. For a normal posterior they are exact from any few points, even far from the mode.
Points and gradients are (draws, size); a diagonal metric is (size,), a dense one (size, size).
"""

import numpy as np

from stanflow.arrays import Array

DENSE_LIMIT = 150  # the most parameters for which a dense metric is tried unasked
_RIDGE = 1e-5


def diagonal(points: Array, gradients: Array) -> Array:
    """sd(x) / sd(gradient), or 1 along a coordinate that did not move."""
    with np.errstate(all="ignore"):
        ratio = points.std(axis=0) / gradients.std(axis=0)
    return np.where(np.isfinite(ratio) & (ratio > 0), np.clip(ratio, 1e-20, 1e20), 1.0)


def dense(points: Array, gradients: Array) -> Array:
    """The solution M of M Cov(gradient) M = Cov(x); diagonal in directions never visited."""
    scale = np.sqrt(diagonal(points, gradients))
    of_points, of_gradients = covariance(points / scale), covariance(gradients * scale)
    floor = _RIDGE * np.eye(len(scale))
    root = power(of_gradients + floor, 0.5)
    inverse_root = np.linalg.inv(root)
    middle = inverse_root @ power(root @ (of_points + floor) @ root, 0.5) @ inverse_root
    return np.asarray((middle + middle.T) / 2 * np.outer(scale, scale))


def steps_needed(metric: Array, points: Array, gradients: Array) -> float:
    """Leapfrog steps for each effective draw, up to a factor (Langmore et al. 2019).

    A trajectory must span the widest direction with steps that all the narrow ones allow.
    """
    points, gradients = _whitened(metric, points, gradients)
    widest = np.linalg.eigvalsh(covariance(points))[-1]
    return float(np.sqrt(widest * np.linalg.norm(covariance(gradients))))


def misfit(metric: Array, points: Array, gradients: Array) -> float:
    """How far the posterior is from the normal with covariance `metric`: 0 if it is that.

    After rescaling, that normal's gradient is minus the point. This is the variance of what is
    left over, in the coordinate with most.
    """
    points, gradients = _whitened(metric, points, gradients)
    return float((points + gradients).var(axis=0).max())


def _whitened(metric: Array, points: Array, gradients: Array) -> tuple[Array, Array]:
    """The points and gradients in the coordinates where `metric` is the identity."""
    if metric.ndim == 1:
        return points / np.sqrt(metric), gradients * np.sqrt(metric)
    factor = np.linalg.cholesky(metric)
    return np.linalg.solve(factor, points.T).T, gradients @ factor


def covariance(rows: Array) -> Array:
    centred = rows - rows.mean(axis=0)
    return np.asarray(centred.T @ centred / (len(rows) - 1))


def power(matrix: Array, exponent: float) -> Array:
    """A power of a symmetric positive definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    floor = values[-1] * np.finfo(float).eps
    return np.asarray((vectors * np.maximum(values, floor) ** exponent) @ vectors.T)
