"""Integrating and inverting many one-dimensional densities at once, from their values alone.

The support is mapped to the whole line. There each density's peak is found by zooming in, and
the trapezoid rule is applied on a grid that widens as sinh does, so that it reaches heavy tails.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array

type LogDensity = Callable[[Array], Array]

_ZOOMS, _ZOOM_NODES = 12, 15
_HALVINGS, _TAIL_TOLERANCE = 26, 1e-4
_BESIDE = np.array([-1e-12, 0, 1e-12])
_MEAN_TOLERANCE = 1e-4  # of the mean absolute deviation


@dataclass(frozen=True)
class Support:
    """The ends for each row, which may be infinite, with a last axis of length one."""

    lower: Array
    upper: Array

    def values(self, line: Array) -> tuple[Array, Array]:
        """The values that points of the line stand for, and the log of that map's slope."""
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        inner, width = np.clip(line, -300, 300), self.upper - self.lower
        share = -np.logaddexp(0, -inner)
        cases = [below & above, below, above]
        values = [
            self.lower + width * np.exp(share),
            self.lower + np.exp(inner),
            self.upper - np.exp(-inner),
        ]
        slopes = [np.log(width) + 2 * share - inner, inner, -inner]
        return np.select(cases, values, line), np.select(cases, slopes, 0.0)

    @property
    def reach(self) -> Array:
        """The asinh of the furthest point of the line that is looked at."""
        return np.where(np.isfinite(self.lower) | np.isfinite(self.upper), 5.6, 28.0)

    def wide_grid(self) -> Array:
        return np.asarray(np.sinh(self.reach * np.linspace(-1, 1, 57)))


@dataclass(frozen=True)
class Table:
    """Densities: `logs` has the log mass of each step of `grid`, and `atoms` of each end."""

    support: Support
    centre: Array
    scale: Array
    grid: Array
    logs: Array
    atoms: Array

    @property
    def log_mass(self) -> Array:
        return np.asarray(np.logaddexp.reduce(np.concatenate([self.logs, self.atoms], -1), -1))

    def of(self, rows: Array) -> "Table":
        """The densities of some rows, which may repeat."""
        ends = Support(self.support.lower[rows], self.support.upper[rows])
        each = (self.centre, self.scale, self.logs, self.atoms)
        centre, scale, logs, atoms = (values[..., rows, :] for values in each)
        return Table(ends, centre, scale, self.grid, logs, atoms)

    def mean(self) -> Array:
        """Each density's mean, or NaN if the integral has not converged.

        That shows as weight in the outermost nodes, or as a different result from half of the
        nodes.
        """
        values = self.support.values(self.centre + self.scale * np.sinh(self.grid))[0]
        ends = np.concatenate([self.support.lower, self.support.upper], -1)
        atoms, inside = (np.exp(x - self.log_mass[..., None]) for x in (self.atoms, self.logs))
        fine, coarse = (
            (inside * values)[..., ::step].sum(-1) / inside[..., ::step].sum(-1) for step in (1, 2)
        )
        spread = inside * np.abs(values - fine[..., None])
        error = np.abs(fine - coarse) + 100 * (spread[..., 0] + spread[..., -1])
        mean = fine * inside.sum(-1) + (atoms * np.where(np.isfinite(ends), ends, 0)).sum(-1)
        return np.asarray(np.where(error < _MEAN_TOLERANCE * spread.sum(-1), mean, np.nan))

    def tail(self, values: Array) -> Array:
        """The chance of exceeding each of `values`, along a last axis, by a spline's integral."""
        from scipy.interpolate import CubicSpline

        lower, upper = self.support.lower, self.support.upper
        distances = [
            np.where(np.isfinite(d), np.log(d), 0) for d in (values - lower, upper - values)
        ]
        line = np.where(
            np.isfinite(lower) | np.isfinite(upper), distances[0] - distances[1], values
        )
        position = np.clip(np.arcsinh((line - self.centre) / self.scale), *self.grid[[0, -1]])
        masses = np.exp(self.logs - self.log_mass[..., None]) / (self.grid[1] - self.grid[0])
        pieces = np.moveaxis(CubicSpline(self.grid, masses, axis=-1).antiderivative().c, 1, -1)
        k = np.minimum(np.searchsorted(self.grid, position, "right"), len(self.grid) - 1) - 1
        below = np.zeros(position.shape)
        for coefficient in pieces:
            below = below * (position - self.grid[k]) + np.take_along_axis(coefficient, k, -1)
        above_lower = 1 - np.exp(self.atoms[..., :1] - self.log_mass[..., None])
        cases = [values < lower, values == lower, values >= upper]
        return np.select(cases, [1, above_lower, 0], above_lower - below)

    def quantile(self, chance: Array) -> Array:
        """The inverse of each distribution function. Between nodes the log density is linear."""
        logs = np.maximum(self.logs - self.log_mass[..., None], -600)
        left, slope = logs[..., :-1], np.diff(logs, axis=-1) + 1e-9
        ends = np.exp(self.atoms - self.log_mass[..., None])
        between = np.exp(left) * np.expm1(slope) / slope
        between *= (1 - ends.sum(-1, keepdims=True)) / between.sum(-1, keepdims=True)
        below, chance = ends[..., :1] + np.cumsum(between, -1), chance[..., None]
        k = np.minimum((below < chance).sum(-1, keepdims=True), slope.shape[-1] - 1)
        below, between, slope = (np.take_along_axis(a, k, -1) for a in (below, between, slope))
        step = np.log1p(np.clip(1 - (below - chance) / between, 0, 1) * np.expm1(slope)) / slope
        position = self.grid[k] + step * (self.grid[1] - self.grid[0])
        inside = self.support.values(self.centre + self.scale * np.sinh(position))[0]
        at_ends = [chance < ends[..., :1], chance > 1 - ends[..., 1:]]
        return np.select(at_ends, [self.support.lower, self.support.upper], inside)[..., 0]


def tabulate(log_density: LogDensity, support: Support, reach: float, nodes: int) -> Table:
    """`log_density` takes values `(..., rows, nodes)`, and is NaN or -inf where there is none."""

    def on_line(line: Array) -> Array:
        values, log_slope = support.values(line)
        inside = (support.lower < values) & (values < support.upper)
        logs = log_density(values) + log_slope
        return np.where(inside & (logs < np.inf), logs, -np.inf)

    centre, scale = _peak(on_line, support.wide_grid())
    grid = np.linspace(-reach, reach, nodes)
    logs = on_line(centre + scale * np.sinh(grid)) + np.log(
        scale * np.cosh(grid) * (grid[1] - grid[0])
    )
    atoms = [_atom(log_density, end, way) for end, way in ((support.lower, 1), (support.upper, -1))]
    atoms = [np.broadcast_to(atom, centre.shape) for atom in atoms]
    return Table(support, centre, scale, grid, logs, np.concatenate(atoms, -1))


def invert_tail(log_tail: LogDensity, support: Support, chances: Array, side: int) -> Array:
    """Where a right (1) or left (-1) tail has these chances, by bisection; NaN if nowhere."""
    position = np.zeros((*chances.shape, 1))
    for halvings in range(1, _HALVINGS + 1):
        values = support.values(np.sinh(position))[0]
        tail = np.exp(log_tail(values))
        way = np.where(tail > chances[..., None], side, -side)
        position += way * support.reach / 2**halvings
    return np.where(np.abs(tail[..., 0] - chances) < _TAIL_TOLERANCE, values[..., 0], np.nan)


def _peak(on_line: LogDensity, line: Array) -> tuple[Array, Array]:
    """Each density's mode, and about how far from it the log density has fallen by a half."""
    logs = on_line(line)
    scale = np.full((*logs.shape[:-1], 1), np.nan)
    for _ in range(_ZOOMS):
        line, k = np.broadcast_to(line, logs.shape), logs.argmax(-1, keepdims=True)
        near = np.clip(k + np.arange(-1, 2), 0, logs.shape[-1] - 1)
        line, logs = np.take_along_axis(line, near, -1), np.take_along_axis(logs, near, -1)
        fall = logs[..., 1:2] - logs[..., ::2].mean(-1, keepdims=True)
        gap = (line[..., 2:] - line[..., :1]) / 2
        resolved = np.isnan(scale) & ~(fall > 2)
        scale = np.where(resolved, gap / np.sqrt(2 * np.fmax(fall, 0.005)), scale)
        if not np.isnan(scale).any():
            break
        inner = line[..., :1] + 2 * gap * np.linspace(0, 1, _ZOOM_NODES)
        line, logs = inner, on_line(inner)
    centre = np.take_along_axis(line, logs.argmax(-1, keepdims=True), -1)
    return centre, np.where(np.isnan(scale), gap, scale)


def _atom(log_density: LogDensity, end: Array, inward: int) -> Array:
    """The log mass at an end of the support, if the value there is not the density's own limit."""
    if not np.isfinite(end).all():
        return np.full(end.shape, -np.inf)
    at_end, beside = (log_density(end + inward * step * (1 + np.abs(end))) for step in (0, 1e-12))
    return np.where(np.isfinite(at_end) & ~(np.abs(at_end - beside) < 1e-6), at_end, -np.inf)


def has_atom(log_density: LogDensity, support: Support, point: Array) -> Array:
    """Whether a point inside the support has a value unlike those on both sides of it.

    That is a probability of its own, which no integral sees.
    """
    below, at, above = np.moveaxis(log_density(point + (1 + np.abs(point)) * _BESIDE), -1, 0)
    inside = ((support.lower < point) & (point < support.upper))[..., 0]
    apart = ~(np.abs(at - below) < 1e-3) & ~(np.abs(at - above) < 1e-3)
    return np.asarray(inside & np.isfinite(at) & apart)


def log_height(log_density: LogDensity, support: Support) -> Array:
    """The limit that a function falls from, if it is monotone as a tail probability is, or NaN."""
    line = support.wide_grid()
    return monotone_top(log_density(support.values(line * np.where(np.abs(line) > 99, 2, 1))[0]))


def monotone_top(logs: Array) -> Array:
    logs = np.where(np.isfinite(logs), logs, np.nan)
    steps, top = np.diff(logs, axis=-1), np.fmax.reduce(logs, -1)
    rises, falls = (steps > 1e-9).any(-1), (steps < -1e-9).any(-1)
    return np.where(rises != falls, top, np.nan)
