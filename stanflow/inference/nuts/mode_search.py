"""The pilot run's search for modes: one that its chains missed, or several that they sit in."""

from typing import NamedTuple

import numpy as np

from stanflow.arrays import Array
from stanflow.engines import Explorer, Stretch
from stanflow.inference import mode
from stanflow.inference.nuts.metric import DENSE_LIMIT
from stanflow.problem import Problem

MET = 2.0  # chains have met if their `separation` is at most this
DISTANT_POINTS = 100  # tried far from where the chains met


class Modes(NamedTuple):
    """What is known of the places where chains that did not meet have stopped."""

    important: Array
    """For each chain, whether its place may hold a share of the posterior that matters."""
    others_are_minor: bool = False
    """Whether the important chains share one mode, and the other modes can be left out."""
    several_peaks: bool = False
    """Whether optimisation found more than one peak whose mass is not negligible."""


def separation(values: Array) -> Array:
    """For each coordinate, the largest gap from a chain's mean to the mean of all the chains.

    `values` are `(chain, draw, coordinate)`, and the gap is in within-chain standard deviations.
    """
    means = values.mean(axis=1)
    within = np.maximum(np.median(values.std(axis=1), axis=0), 1e-100)
    return np.asarray(np.abs(means - means.mean(axis=0)).max(axis=0) / within)


def distant_start(explorer: Explorer, now: Stretch, rng: np.random.Generator) -> Array | None:
    """A point of high density far from all the chains, if a few random tries find one.

    Stan's long warm-up takes wild early steps, which find modes beyond the range of the starting
    points. These tries stand in for those steps.
    """
    points, gap = now.points.reshape(-1, explorer.size), mode.wide_gap(explorer.size)
    offsets = rng.normal(size=(DISTANT_POINTS, explorer.size))
    # At these distances a normal posterior's log density would be far below its peak.
    distances = 2 * np.sqrt(gap) * np.geomspace(1, 8, DISTANT_POINTS)
    offsets *= (distances / np.linalg.norm(offsets, axis=1))[:, None]
    candidates = points.mean(axis=0) + offsets * points.std(axis=0)
    heights = explorer.log_densities_and_gradients(candidates)[0]
    best = np.nan_to_num(heights, nan=-np.inf).argmax()
    high = heights[best] > now.mean_log_densities.max() - gap
    return candidates[best] if high and mode.can_start(explorer, candidates[best]) else None


def is_trapped(before: Stretch, now: Stretch) -> bool:
    """Whether a chain whose log density is far below the best chain's has stopped climbing."""
    below, gap = (
        now.mean_log_densities.max() - now.mean_log_densities,
        mode.wide_gap(now.points.shape[-1]),
    )
    return bool(
        np.any((below > gap) & (now.mean_log_densities - before.mean_log_densities < 0.02 * below))
    )


def weigh_modes(problem: Problem, now: Stretch) -> Modes:
    """Decide which of the chains are in places that matter.

    If optimisation from every chain reaches a peak, Laplace's estimate of each peak's mass
    decides. Otherwise the chains' log densities do. A mode far below the best does not count as
    minor, because it shows that the search is hard.
    """
    size = now.points.shape[-1]
    high = now.mean_log_densities >= now.mean_log_densities.max() - mode.wide_gap(size)
    if size > DENSE_LIMIT or separation(now.points).max() <= MET:
        return Modes(high)
    evaluator, peaks = problem.evaluator(), []
    for point in now.points[:, -1]:
        peaks.append(mode.climb(evaluator, point, iterations=25))
        if not peaks[-1].found:
            return Modes(high)
    best = max(peaks, key=lambda peak: peak.log_mass)
    at_best = np.array([mode.same_mode(peak, best) for peak in peaks])
    if at_best.all():
        return Modes(high)
    minor = np.array([mode.negligible(peak, best) for peak in peaks])
    several_peaks = not (at_best | minor).all()
    near = all(peak.log_mass >= best.log_mass - mode.wide_gap(size) for peak in peaks)
    late = at_best & ~high & (at_best & high).any()  # on their way up, not in another mode
    return Modes(~(minor | late), near and not several_peaks, several_peaks)


def starts_in_each_mode(before: Stretch, now: Stretch, modes: Modes, chains: int) -> Array | None:
    """A starting point for each of `chains`, spread over the modes of the important chains.

    The result is None unless the pilot's chains have settled, and in clearly separate places.
    """
    points = now.points[modes.important]
    gaps = separation(points)
    along, earlier = points[..., gaps.argmax()], before.points[modes.important, :, gaps.argmax()]
    drift = np.abs(along.mean(axis=1) - earlier.mean(axis=1))
    settled = np.median(drift) < np.median(along.std(axis=1))
    if not (settled and (modes.several_peaks or gaps.max() >= 3 * MET)):
        return None
    picks = np.linspace(0, len(along) - 1, chains).round().astype(int)
    return np.asarray(points[np.argsort(along[:, -1])[picks], -1])
