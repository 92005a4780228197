"""Grid approximation: the posterior at every point of a grid, on the constrained scale."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array
from stanflow.dialect import setting
from stanflow.errors import StanflowError
from stanflow.inference.correction import correction, trusted_reference
from stanflow.inference.target import ConstrainedScale, Target
from stanflow.problem import Problem
from stanflow.runs import GridRun
from stanflow.samplers.independent import resample
from stanflow.samplers.settings import check_value

LARGEST = 10_000_000
_POINTS = {1: 2000, 2: 300, 3: 80, 4: 32}
_FEWEST_POINTS = 20
_TAIL = 2e-5
_INSET = 1e-12
_BLOCK = 100_000
_KOLMOGOROV = 1.95  # the Kolmogorov-Smirnov critical value at the level 0.001
_VARIABLES = ("probability", "density")


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    points: int | Mapping[str, int] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> xr.DataTree:
    """Evaluate, normalise, and draw grid points by their probability."""
    target = Target(problem, "grid", seed)
    scale = ConstrainedScale(target, f"use {setting('method', 'importance')}")
    counts = _counts(scale, points)
    axes, widths = _axes(scale, ranges, counts)
    cells = math.prod(counts)
    # On a bound Stan may compute 0 * log(0), so the ends are evaluated just inside.
    inner = [np.clip(a, a[0] + _INSET * np.ptp(a), a[-1] - _INSET * np.ptp(a)) for a in axes]
    blocks = (np.arange(start, min(start + _BLOCK, cells)) for start in range(0, cells, _BLOCK))
    evaluate = scale.evaluator.log_densities
    log_density = np.concatenate([evaluate(_points_at(inner, block)) for block in blocks])
    top = log_density.max()
    if not math.isfinite(top):
        where = "zero at every point" if top < 0 else "infinite at a point"
        raise StanflowError(f"the density is {where} of the grid: change {setting('ranges')}")
    height = np.exp(log_density - top).reshape(counts)
    probability, integral = height / height.sum(), _integrate(height, widths)

    def draw(count: int) -> dict[str, Array]:
        return scale.values(_points_at(axes, resample(target.rng, probability.ravel(), count)))

    names = [f"{name}_" if name in _VARIABLES else name for name in scale.names]
    grid = xr.Dataset(
        {"probability": (names, probability), "density": (names, height / integral)},
        dict(zip(names, axes, strict=True)),
    )
    every_other = height[(slice(None, None, 2),) * scale.size]
    coarser = _integrate(every_other, [2 * width[::2] for width in widths])
    outside = _share_outside(target, scale, axes)
    run = GridRun(outside=outside, log_integral=top + math.log(integral))
    if outside is not None:
        misplaced, surely = _share_misplaced(target, scale, axes, probability)
        error = abs(coarser / integral - 1) + max(outside, surely)
        run = replace(run, misplaced=misplaced, surely_misplaced=surely, log_integral_error=error)
    groups = {"grid": grid, **correction(target, draw(20_000))}
    return target.tree(_inside(target, draw(chains * draws)), chains, run, groups=groups)


def _counts(scale: ConstrainedScale, points: Any) -> list[int]:
    default = _POINTS.get(scale.size, _FEWEST_POINTS)
    if isinstance(points, Mapping):
        counts = scale.per_coordinate("points", points, default)
    else:
        counts = [default if points is None else points] * scale.size
    counts = [check_value("points", count) for count in counts]
    if (cells := math.prod(counts)) > LARGEST:
        product = (
            f"{counts[0]}^{scale.size}" if len(set(counts)) == 1 else " x ".join(map(str, counts))
        )
        total = f"{cells:,}" if cells < 1e15 else f"about 10^{math.log10(cells):.0f}"
        raise StanflowError(
            f"a grid over {scale.size} parameters needs {product} = {total} points, and the limit "
            f"is {LARGEST:,}. Each parameter multiplies the work: use fewer "
            f"{setting('points')}, or 'nuts'."
        )
    return counts


def _axes(
    scale: ConstrainedScale, ranges: Any, counts: list[int]
) -> tuple[list[Array], list[Array]]:
    """Each axis's points, and the length that each point stands for.

    A user's range includes its ends. A range found here is cut into cells and their midpoints
    taken, since it may reach a bound at which the density is infinite.
    """
    axes, widths = [], []
    for k, ends in enumerate(scale.per_coordinate("ranges", {} if ranges is None else ranges)):
        if ends is None:
            edges, step = np.linspace(*_central_range(scale, k), counts[k] + 1, retstep=True)
            axes.append(edges[:-1] + step / 2)
            widths.append(np.full(counts[k], step))
            continue
        pair = np.asarray(ends)
        numbers = pair.shape == (2,) and pair.dtype.kind in "iuf" and np.isfinite(pair).all()
        if not numbers or pair[0] >= pair[1]:
            raise StanflowError(f"the range of {scale.names[k]} must be (low, high), not {ends!r}")
        axis, step = np.linspace(pair[0], pair[1], counts[k], retstep=True)
        axes.append(axis)
        widths.append(np.r_[step / 2, np.full(counts[k] - 2, step), step / 2])
    return axes, widths


def _central_range(scale: ConstrainedScale, k: int) -> tuple[float, float]:
    """The range that holds nearly all the mass of coordinate `k`, and stays inside its bounds."""
    points, weights = scale.reference
    sampled = points[:, k]
    low, high = np.quantile(sampled, [_TAIL, 1 - _TAIL], weights=weights, method="inverted_cdf")
    margin = (high - low) / 10
    return max(low - margin, sampled.min()), min(high + margin, sampled.max())


def _points_at(axes: list[Array], cells: Array) -> Array:
    indices = np.unravel_index(cells, [len(axis) for axis in axes])
    return np.column_stack([axis[index] for axis, index in zip(axes, indices, strict=True)])


def _integrate(height: Array, widths: list[Array]) -> float:
    for width in widths:
        height = np.tensordot(width, height, 1)
    return float(height)


def _share_outside(target: Target, scale: ConstrainedScale, axes: list[Array]) -> float | None:
    """The posterior mass beyond the grid, or None if importance sampling cannot measure it."""
    if (reference := trusted_reference(target)) is None:
        return None
    sampled = scale.convert(reference.proposed)
    half = np.array([axis[1] - axis[0] for axis in axes]) / 2
    low, high = np.array([axis[[0, -1]] for axis in axes]).T
    beyond = ((sampled < low - half) | (sampled > high + half)).any(axis=1)
    return float(reference.weights[beyond].sum())


def _share_misplaced(
    target: Target, scale: ConstrainedScale, axes: list[Array], probability: Array
) -> tuple[float, float]:
    """The largest gap between a marginal CDF and the reference's, and that gap less its error.

    Next to a spike in the density, one point does not represent its cell well. The CDF shows this
    where means and sds hardly do.
    """
    sampled, weights = scale.reference
    gap = 0.0
    for k, axis in enumerate(axes):
        cells = np.searchsorted((axis[1:] + axis[:-1]) / 2, sampled[:, k])
        expected = np.bincount(cells, weights, len(axis))
        marginal = probability.sum(axis=tuple(j for j in range(scale.size) if j != k))
        gap = max(gap, float(np.abs(np.cumsum(marginal - expected)).max()))
    return gap, max(0.0, gap - _KOLMOGOROV / math.sqrt(target.reference.effective_size))


def _inside(target: Target, values: dict[str, Array]) -> dict[str, Array]:
    """Stan cannot unconstrain a value on its bound, so move such draws just inside."""
    on_bound = ~np.isfinite(target.evaluator.unconstrain(values)).all(axis=1)
    for name, moved in target.values(target.points(values)).items():
        values[name][on_bound] = moved[on_bound]
    return values
