"""The pilot run's search for modes: one that its chains missed, or several that they sit in."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.derive.emit.densities.tempered import with_weak_priors
from stanflow.derive.syntax.scope import is_constrained
from stanflow.engines import Evaluator, Explorer, Stretch
from stanflow.inference import mode
from stanflow.inference.nuts.metric import DENSE_LIMIT
from stanflow.problem import Problem

MET = 2.0  # chains have met if their `separation` is at most this
CLIMB_ITERATIONS = 25
SEARCH_LIMIT = 20  # the most parameters for which the likelihood's own mode is sought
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


def share_a_location(problem: Problem, values: Draws) -> bool:
    """Whether chains, `(chain, draw, ...)`, agree in every unconstrained parameter.

    Conditional coordinates are fitted to one mode, and would draw all chains into it. Chains in a
    funnel differ in its scale, and some hardly move, so the widest chain is the yardstick here.
    """
    for declaration in problem.program.parameters:
        if declaration.name in values and not is_constrained(declaration.type):
            means, sds = (f(values[declaration.name], axis=1) for f in (np.mean, np.std))
            if np.any(np.abs(means - means.mean(axis=0)) > MET * sds.max(axis=0)):
                return False
    return True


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


def likelihoods_mode(problem: Problem, now: Stretch) -> mode.Mode | None:
    """The posterior's peak beside the likelihood's own, unless every chain is there already.

    Where a heavy-tailed prior is far from the data, that peak may hold all the mass while the
    chains settle beside the prior.
    """
    centre, spread = now.points[0].mean(axis=0), now.points[0].std(axis=0)
    if len(centre) > SEARCH_LIMIT:
        return None
    try:
        weak = Evaluator(with_weak_priors(problem.program), problem.data, fallback=False)
        start = mode.climb(weak, centre, iterations=CLIMB_ITERATIONS).point
    except Exception:  # a search that cannot be made must not cost the fit
        return None
    if np.all(np.abs(start - now.points.mean(axis=1)) <= MET * spread):
        return None
    peak = mode.climb(problem.evaluator(), start, iterations=CLIMB_ITERATIONS)
    return peak if peak.found else None


def chains_to_move(problem: Problem, now: Stretch, peak: mode.Mode) -> Array:
    """Which chains should go to `peak`.

    All those elsewhere go if they share one mode of negligible mass. Otherwise one goes if the peak
    matters and has no chain, so that the diagnostics see it.
    """
    evaluator, centres = problem.evaluator(), now.points.mean(axis=1)
    near = [mode.is_within(centre, peak) for centre in centres]
    peaks = [
        peak if is_near else mode.climb(evaluator, centre, iterations=CLIMB_ITERATIONS)
        for centre, is_near in zip(centres, near, strict=True)
    ]
    elsewhere = np.array([not (each.found and mode.same_mode(each, peak)) for each in peaks])
    others = list(compress(peaks, elsewhere))
    if all(each.found and mode.same_mode(each, others[0]) for each in others) and all(
        mode.negligible(each, peak) for each in others
    ):
        return elsewhere
    matters = not any(each.found and mode.negligible(peak, each) for each in others)
    return (np.arange(len(peaks)) == 0) & (elsewhere.all() and matters)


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
        peaks.append(mode.climb(evaluator, point, iterations=CLIMB_ITERATIONS))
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
