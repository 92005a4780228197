"""Modes of a group-level scale that the draws miss.

Far below the data's resolution the likelihood does not depend on a scale, so the peak of its prior
is a mode, which can hold the chains while all the mass is at the data's own scale. The reverse
happens too. So each scale's axis is scanned, with its effects integrated out by Laplace's method.
If that profile has one plain hump, as it nearly always does, nothing more is done. Otherwise its
peaks are climbed and weighed, in conditional coordinates if the program has any, for as long as an
allowance of gradients lasts.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stanflow.arrays import Array, Draws, count, spaced, take
from stanflow.errors import StanflowError
from stanflow.inference import mode
from stanflow.inference.nuts.coordinates import AsWritten, conditional
from stanflow.inference.nuts.summits import Allowance, SpentError, Summit

_REACH = 40  # on the unconstrained scale, where a scale is its logarithm
_OFFSETS = np.arange(-_REACH, _REACH + 1.0)
_MOST_ELEMENTS = 30  # of a parameter that is scanned
_DRAWS_PER_CHAIN = 10  # from which its centre is found
_FEWEST_GRADIENTS = 25_000  # that the climbs are allowed, however short the run was
_PROMINENCE = 0.25  # the least rise and fall in the profile's slope that makes a shoulder
_DEPTH = 10  # in wide gaps. A profile holds the other scales, so it can be far below a peak.
_BLUR = 0.25  # added to a peak's width, since its place is only approximate
_NEAR = 1.0  # a climb that ends so close to the chains' scales has come back to them
_NUDGE = 1e-3
_RESOLVED = 1e-10  # the least spread, as a share of an effect, at which a nudge shows the curvature


@dataclass(frozen=True)
class Peak:
    """A mode: the user's parameters there, and its place, width and mass in the scales alone."""

    values: Draws
    marginal: mode.Mode


@dataclass(frozen=True)
class Survey:
    """The `peaks` of some `scales`, the heaviest first, and those that each chain has `visited`.

    If it is `unfinished`, some leads were not followed, and there may be no peaks.
    """

    scales: tuple[str, ...]
    peaks: list[Peak]
    visited: Array  # (chain, peak)
    unfinished: bool

    @cached_property
    def _matter(self) -> Array:
        marginals = [peak.marginal for peak in self.peaks]
        return np.array([not mode.negligible(each, marginals[0]) for each in marginals], dtype=bool)

    @property
    def destination(self) -> Draws | None:
        """The one peak that holds the mass, if there is one, and some chain is not there."""
        is_due = self._matter.sum() == 1 and not self.visited[:, 0].all()
        return self.peaks[0].values if is_due else None

    @property
    def missed(self) -> list[Peak]:
        """The peaks that matter, and that no draw is near."""
        return [self.peaks[k] for k in np.flatnonzero(self._matter & ~self.visited.any(axis=0))]

    @property
    def missed_share(self) -> float:
        masses = mode.relative_masses([peak.marginal for peak in self.peaks])
        return float(masses[~self.visited.any(axis=0)].sum() / masses.sum())

    def place(self, peak: Peak) -> str:
        """The scales at a peak, for a sentence."""
        values = {name: [f"{x:.4g}" for x in peak.values[name].flat] for name in self.scales}
        return ", ".join(
            f"`{name}` = {each[0] if len(each) == 1 else '[' + ', '.join(each) + ']'}"
            for name, each in values.items()
        )


def survey(coordinates: AsWritten, values: Draws, chains: int, gradients: int = 0) -> Survey | None:
    """The modes of the scales, given the user's `values` in some chains. None if one is plain.

    The climbs may take so many `gradients`, or else the fewest that any run allows them.
    """
    allowance = Allowance(max(gradients, _FEWEST_GRADIENTS))
    with suppress(StanflowError), np.errstate(all="ignore"):
        coordinates = coordinates.standardised(take(values, slice(-1, None)))
        if coordinates.scales:
            return _Landscape(coordinates, allowance).survey(values, chains)
    return None


class _Landscape:
    """The density in some coordinates, with the `axes` of its scales and the effects of each."""

    def __init__(self, coordinates: AsWritten, allowance: Allowance) -> None:
        self.coordinates, self.density, self.allowance = coordinates, coordinates.density, allowance
        positions, declared = self.density.positions, coordinates.users.declarations
        self.axes: dict[int, Array] = {}
        self.names: dict[int, str] = {}
        for name, axes in positions.items():
            is_scale = name in coordinates.scales and "corr" not in declared[name].type.name
            scaled = coordinates.scales[name] if is_scale else ()
            effects = [k for each in scaled for k in positions.get(each, ())]
            # A scale for each effect, as a horseshoe has, describes no group.
            if len(axes) <= min(len(effects) // 2, _MOST_ELEMENTS):
                self.axes |= dict.fromkeys(axes, np.sort(effects))
                self.names |= dict.fromkeys(axes, name)
        # An effect that multiplies others, as an item's slope does, is still integrated out.
        for axis in self.axes.keys() & {k for effects in self.axes.values() for k in effects}:
            del self.axes[axis], self.names[axis]

    def survey(self, values: Draws, chains: int) -> Survey | None:
        centres = self._centres(values, chains) if self.axes else []
        leads = [lead for centre in centres for lead in self._leads(centre)]
        if not leads:
            return None
        if not self.coordinates.effects and (better := self._fitted_to(self._values(centres[0]))):
            return better.survey(values, chains)
        peaks, unfinished = list[Peak](), False
        try:
            self._find(peaks, centres, leads)
        except SpentError:
            unfinished = True
        if not peaks:
            return Survey((), [], np.zeros((chains, 0), dtype=bool), True) if unfinished else None
        peaks.sort(key=lambda peak: -peak.marginal.log_mass)
        points = self._points(values)[:, list(self.axes)].reshape(chains, -1, len(self.axes))
        visited = np.array([[mode.is_within(each, p.marginal) for p in peaks] for each in points])
        places = np.array([peak.marginal.point for peak in peaks])
        spans = np.ptp(np.vstack([places, points.mean(axis=1)]), axis=0)
        differing = np.array(list(self.names.values()))[spans >= min(1, spans.max())]
        return Survey(tuple(dict.fromkeys(map(str, differing))), peaks, visited, unfinished)

    def _fitted_to(self, values: Draws) -> "_Landscape | None":
        coordinates = conditional(self.coordinates.users, values)
        return _Landscape(coordinates, self.allowance) if coordinates else None

    def _points(self, values: Draws) -> Array:
        return self.density.unconstrain(self.coordinates.nearby(values))

    def _values(self, point: Array) -> Draws:
        """The user's parameters at a point."""
        values = self.density.constrain(point[None], transformed=bool(self.coordinates.effects))
        declared = (declaration.name for declaration in self.coordinates.users.program.parameters)
        return {name: values[name] for name in declared if name in values}

    def _centres(self, values: Draws, chains: int) -> list[Array]:
        """The centre of each group of chains that have much the same scales."""
        rows = spaced(count(values), chains * _DRAWS_PER_CHAIN)
        points = self._points(take(values, rows)).reshape(chains, _DRAWS_PER_CHAIN, -1)
        scales = points[..., list(self.axes)]
        means, widths = scales.mean(axis=1), 1 + 2 * scales.std(axis=1).min(axis=0)
        groups = (np.abs(means - means[:, None]) < widths).all(axis=2).argmax(axis=1)
        return [points[groups == group].mean(axis=(0, 1)) for group in np.unique(groups)]

    def _leads(self, centre: Array) -> Iterator[Array]:
        """Points along the axes, from which a climb may reach another mode."""
        for axis in self.axes:
            points, heights, resolved = self._profile(centre, axis)
            floor = heights[_REACH] - _DEPTH * mode.wide_gap(len(centre))
            for side in (-1, 1):
                outward = np.arange(len(_OFFSETS))[_REACH::side]
                outward = outward[resolved[outward]]
                for k in shoulders(heights[outward], floor):
                    yield points[outward][k]

    def _profile(self, centre: Array, axis: int) -> tuple[Array, Array, Array]:
        """Points along an axis, with the effects at their best, and the log density of the scale.

        Conditional coordinates have both built in. Others get one step of Newton's method. The last
        array marks the points that rounding has not spoiled: its noise would pass for peaks.
        """
        effects, points = self.axes[axis], np.tile(centre, (len(_OFFSETS), 1))
        points[:, axis] += _OFFSETS
        points[:, effects] = 0
        if self.coordinates.scales[self.names[axis]] <= self.coordinates.added:
            return points, self.density.log_densities(points), np.ones(len(points), dtype=bool)
        slopes = self.density.log_densities_and_gradients(points)[1][:, effects]
        nudged, nudges = (
            points.copy(),
            _NUDGE / np.abs(slopes).max(axis=1, keepdims=True, initial=1),
        )
        nudged[:, effects] = nudges
        changes = slopes - self.density.log_densities_and_gradients(nudged)[1][:, effects]
        curvatures = np.maximum(changes / nudges, 1)
        resolved = self.coordinates.resolved(points, _RESOLVED)
        points[:, effects] = slopes / curvatures
        heights = self.density.log_densities(points) - np.log(curvatures).sum(axis=1) / 2
        return points, heights, resolved

    def _find(self, peaks: list[Peak], centres: list[Array], leads: list[Array]) -> None:
        """Add the peaks at the chains and at the leads. There are none if each lead comes back.

        Each new peak is scanned from in turn, since two scales may both have to leave their
        priors' peaks before either gains by it. One that may matter is weighed in coordinates
        that are fitted to it, and not to the chains.
        """
        axes, homes = list(self.axes), np.array(centres)
        waiting = (lead for lead in leads if not _is_known(lead[axes], peaks))
        for summit in map(self._climb, waiting):
            if len(homes) == 1 and np.abs(summit.point - homes)[:, axes].max() < _NEAR:
                continue
            for home in [] if peaks else [self._weighed(self._climb(each)) for each in centres]:
                _add(peaks, home)
            if _is_known(summit.point[axes], peaks):
                continue
            landscape, peak = self, self._weighed(summit)
            best = max((each.marginal.log_mass for each in peaks), default=-np.inf)
            may_matter = peak.marginal.log_mass > best - mode.wide_gap(self.density.size)
            if may_matter and (there := self._fitted_to(peak.values)):
                again = there._weighed(there._climb(there._points(peak.values)[0]))
                if np.isfinite(again.marginal.log_mass):
                    landscape, peak = there, again
            if _add(peaks, peak):
                leads += landscape._leads(landscape._points(peak.values)[0])

    def _climb(self, start: Array) -> Summit:
        """A long parameter is integrated out like an effect, which spares its Hessian."""
        axes = np.array(list(self.axes))
        long = (each for each in self.density.positions.values() if len(each) > _MOST_ELEMENTS)
        effects = np.setdiff1d(np.concatenate([*self.axes.values(), *long]), axes)
        return Summit(self.density, start, axes, effects, self.allowance)

    def _weighed(self, summit: Summit) -> Peak:
        log_mass, variances = summit.weigh()
        variances = variances + _BLUR**2
        height = log_mass - np.log(variances).sum() / 2
        marginal = mode.Mode(summit.point[list(self.axes)], height, np.diag(variances))
        return Peak(self._values(summit.point), marginal)


def shoulders(heights: Array, floor: float) -> Iterator[int]:
    """Where a profile, on its way out from the chains, rises or slackens and then falls again.

    A mere shoulder can become a peak once the other parameters move. Those below `floor` are left.
    """
    slopes = np.diff(np.where(np.isfinite(heights), heights, -np.inf))
    lowest, top = np.inf, None
    for k, slope in enumerate(np.nan_to_num(slopes, nan=-np.inf)):
        if top is None:
            lowest = min(lowest, slope)
            # Chains are at a peak, unless they have stalled on the way up to one.
            top = k if slope > lowest + _PROMINENCE or (k > 2 and slope > _PROMINENCE) else None
        elif slope > slopes[top]:
            top = k
        elif slope < min(slopes[top] - _PROMINENCE, 0):
            if heights[k] > floor:
                yield k
            lowest, top = slope, None


def _is_known(scales: Array, peaks: list[Peak]) -> bool:
    return any(mode.is_within(scales[None], peak.marginal) for peak in peaks)


def _add(peaks: list[Peak], peak: Peak) -> bool:
    """Add a peak if it is new and has a mass, and say whether it was."""
    if is_new := bool(np.isfinite(peak.marginal.log_mass)) and not _is_known(
        peak.marginal.point, peaks
    ):
        peaks.append(peak)
    return is_new
