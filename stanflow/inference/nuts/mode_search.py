"""The pilot run's search for modes: one that its chains missed, or several that they sit in."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stanflow.arrays import Array, Draws, spaced
from stanflow.derive.emit.densities.tempered import with_weak_priors
from stanflow.derive.syntax.scope import is_constrained
from stanflow.engines import Evaluator, Explorer, Stretch
from stanflow.engines.stanli.clearance.rewrites import without_generated
from stanflow.inference import mode
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.inference.nuts.linearity import is_generalised_linear
from stanflow.inference.nuts.metric import DENSE_LIMIT
from stanflow.language import parse
from stanflow.problem import Problem

MET = 2.0  # chains have met if their `separation` is at most this
CLIMB_ITERATIONS = 25
SEARCH_LIMIT = 20  # the most parameters for which distant peaks are sought
DISTANT_POINTS = 100  # tried far from where the chains met
PRIOR_DRAWS = 400
_HIGHEST_STARTS, _MOST_CLIMBS, _POINTS_ON_A_PATH = 24, 6, 12
_RANDOM_CLIMBS = 12
_VALLEY = 1.0  # the least fall in log density on the way from one mode to another
_TAIL = 3.0  # in the prior's standard deviations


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


def distant_peaks(
    coordinates: AsWritten, centres: Array, spread: Array, seed: int, *, thorough: bool = False
) -> list[mode.Mode]:
    """Peaks that chains at `centres` may have missed, in a small model. The heaviest is first.

    Where a heavy-tailed prior is far from the data, the peak beside the likelihood's own may hold
    all the mass while the chains settle beside the prior, or the reverse. Draws from the prior are
    slow to derive, so they are tried only then, or if the model is not a generalised linear one.
    Chains that are apart in such a model suggest more modes, so it also climbs from random points.
    A `thorough` search always tries the prior's draws, and takes on larger models.
    """
    problem, centre, peaks = coordinates.problem, centres[0], []
    if len(centre) > (DENSE_LIMIT if thorough else SEARCH_LIMIT):
        return []
    with suppress(Exception):  # a search that cannot be made must not cost the fit
        evaluator = problem.evaluator() if thorough else coordinates.density
        program = parse(without_generated(problem.source.text))  # as the engines have parsed it
        weak = Evaluator(with_weak_priors(program), problem.data, fallback=False)
        start = mode.climb(weak, centre, iterations=CLIMB_ITERATIONS).point
        if np.any(np.abs(start - centres) > MET * spread):
            peaks.append(mode.climb(evaluator, start, iterations=CLIMB_ITERATIONS))
        conflict = not coordinates.effects and _is_in_a_tail(evaluator, weak, centre, spread)
        nonlinear = not is_generalised_linear(coordinates.users.program)
        if nonlinear and np.any(np.abs(centres - centre) > 2 * MET * spread):
            peaks += mode.find_modes(
                evaluator, seed=seed, starts=_RANDOM_CLIMBS, iterations=CLIMB_ITERATIONS
            )
        if thorough or conflict or nonlinear:
            draws = coordinates.nearby(_prior_proposals(coordinates.users, seed))
            peaks += _peaks_from(evaluator, evaluator.unconstrain(draws), centre)
    return mode.distinct(peaks)


def _prior_proposals(problem: Problem, seed: int) -> Draws:
    """Forward draws from the prior, unweighted and uncertified: they are only places to start."""
    code = problem.require(problem.derivation.prior_draws)
    forward = Evaluator(code, problem.data, seed=problem.data_seed, fallback=False)
    return forward.generate({}, seed=seed, draws=PRIOR_DRAWS).values


@np.errstate(invalid="ignore")
def _peaks_from(evaluator: Evaluator, starts: Array, known: Array) -> list[mode.Mode]:
    """The peaks reached from the highest `starts` that a valley parts from a `known` point."""
    starts = starts[np.isfinite(starts).all(axis=1)]
    peaks: list[mode.Mode] = []
    climbs, shares = 0, np.linspace(0, 1, _POINTS_ON_A_PATH, endpoint=False)[:, None]
    for start in starts[np.argsort(-evaluator.log_densities(starts))[:_HIGHEST_STARTS]]:
        ends = (known, *(peak.point for peak in peaks))
        paths = (evaluator.log_densities(start + shares * (end - start)) for end in ends)
        if all(np.any(np.maximum.accumulate(heights) - heights > _VALLEY) for heights in paths):
            peak = mode.climb(evaluator, start, iterations=CLIMB_ITERATIONS)
            peaks, climbs = mode.distinct([*peaks, peak]), climbs + 1
        if climbs == _MOST_CLIMBS:
            break
    return peaks


def _is_in_a_tail(full: Evaluator, weak: Evaluator, centre: Array, spread: Array) -> bool:
    """Whether a point is far out in some parameter's prior, or where that prior is convex.

    The two densities differ by the prior. For a normal, slope² / curvature is the squared z-score.
    """
    points = centre + np.vstack([np.zeros_like(spread), np.diag(0.01 * spread)])
    slopes = np.subtract(*(each.log_densities_and_gradients(points)[1] for each in (full, weak)))
    slopes *= spread
    curvatures = np.maximum(slopes[0] - np.diag(slopes[1:]), 0) / 0.01
    return bool(np.any(slopes[0] ** 2 > _TAIL**2 * curvatures + 1e-18))


def destinations(problem: Problem, now: Stretch, peaks: list[mode.Mode]) -> dict[int, mode.Mode]:
    """The chains that should go to one of `peaks`, of which the first is the heaviest.

    All those elsewhere go to the first if they share one mode of negligible mass. One chain goes to
    each peak that matters and has none, so that the diagnostics see it.
    """
    if not peaks:
        return {}
    evaluator, best = problem.evaluator(), peaks[0]
    places = [
        next((peak for peak in peaks if mode.is_within(centre, peak)), None)
        or mode.climb(evaluator, centre, iterations=CLIMB_ITERATIONS)
        for centre in now.points.mean(axis=1)
    ]

    def is_at(place: mode.Mode, peak: mode.Mode) -> bool:
        return place.found and peak.found and mode.same_mode(place, peak)

    elsewhere = {chain: place for chain, place in enumerate(places) if not is_at(place, best)}
    others, moves = list(elsewhere.values()), {}
    if all(is_at(each, others[0]) and mode.negligible(each, best) for each in others):
        moves = dict.fromkeys(elsewhere, best)
    known = [each for each in (*peaks, *places) if each.found]
    missed = [
        peak
        for peak in peaks
        if not any(is_at(place, peak) for place in (*places, *moves.values()))
        and not any(mode.negligible(peak, other) for other in known)
    ]
    return moves | dict(enumerate(missed[: len(places) // 2]))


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
    picks = spaced(len(along), chains)
    return np.asarray(points[np.argsort(along[:, -1])[picks], -1])
