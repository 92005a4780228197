"""Certifies prior draws against the program's log prior density p, in two stages.

Stein's identity, E[f(u) d log p(u) + f'(u)] = 0, screens every coordinate at the cost of one
gradient. It fails at a jump in the density and has infinite variance in a funnel, so it only
selects suspect coordinates. These are tested by its counterpart for a finite step: the detailed
balance of Barker's (1965) acceptance rule, which holds for any density and has bounded terms. That
their mean is zero is tested by betting (Waudby-Smith and Ramdas 2024), so correct draws fail at
most once in `ODDS` times, whatever the prior.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from stanflow.arrays import Array, Draws, count, take
from stanflow.engines import Evaluator
from stanflow.problem import Problem
from stanflow.quantities import terms

ODDS = 20_000
_ODDS_TO_DRAW_AGAIN = 20
_SUSPICIOUS = 3.0
_MOST_SUSPECTS = 8
_MOST_DRAWS, _FEWEST_DRAWS, _VALUES = 1000, 100, 200_000
_CONFIRMING = 4
_STRAY_SHARE = 0.01
_LEAST_USABLE_SHARE = 0.05
_LINES_SEARCHED, _NEGLIGIBLE_DROP = 50, 15
_FAR = 700.0  # exp overflows soon after
_STAKES = np.outer([-1, 1], 0.9 / 2.0 ** np.arange(7)).ravel()


@dataclass(frozen=True)
class _Suspect:
    """An unconstrained coordinate of a parameter, and a step about as long as its spread."""

    name: str
    coordinate: int
    step: float


def draws_needed(size: int) -> int:
    """How many draws of `size` numbers each the certificate looks at."""
    return int(np.clip(_VALUES // max(size, 1), _FEWEST_DRAWS, _MOST_DRAWS))


def fault(
    problem: Problem,
    draws: Draws,
    again: Callable[[int], Draws | None],
    *,
    given: Collection[str] = (),
) -> str | None:
    """What is wrong with independent draws from the prior, if anything.

    `again(n)` returns n new draws, or None if it cannot. Parameters in `given` are not tested.
    """
    density = problem.evaluator(problem.derivation.prior_only)
    if not density.size:
        return None
    needed = min(draws_needed(density.size), count(draws))
    points = density.unconstrain(take(draws, slice(needed)))
    log_p, gradients = density.log_densities_and_gradients(_finite(points))
    moderate = (np.abs(points) < _FAR).all(axis=1)
    if np.mean(moderate & np.isneginf(log_p)) > _STRAY_SHARE:
        return "the program rejects some of them"
    usable = _resolved(density, _finite(points), log_p) > -np.inf
    if usable.mean() < _LEAST_USABLE_SHARE:
        return "the program's density cannot be evaluated at them"

    # A unit vector's coordinates hold a radius, which its draws lack.
    unit_vectors = (d.name for d in problem.program.parameters if d.type.name == "unit_vector")
    untested = {*given, *unit_vectors}
    candidates = _suspects(density, points[usable], gradients[usable])
    suspects = [suspect for suspect in candidates if suspect.name not in untested][:_MOST_SUSPECTS]
    suspects = [s for s in suspects if _log_odds(density, points, s) > np.log(_ODDS_TO_DRAW_AGAIN)]
    fresh = again(_CONFIRMING * needed) if suspects else None
    points = density.unconstrain(fresh) if fresh else points
    for suspect in suspects:
        if not fresh or _log_odds(density, points, suspect) > np.log(ODDS * len(suspects)):
            return f"those of '{suspect.name}' do not follow the program's density"
    # A mode can be missed only if some term weights the proposals, and none came near its peak.
    weighed = isinstance(problem.derivation.prior_sampled, str) and not given
    return "they miss a mode" if weighed and has_unvisited_mode(density, draws) else None


def has_unvisited_mode(density: Evaluator, draws: Draws) -> bool:
    """Whether the density climbs again beyond the range of the draws, which no identity can see.

    It is followed along single coordinates, and along all those of a parameter together.
    """
    points = density.unconstrain(take(draws, slice(None, None, max(1, count(draws) // 200))))
    points = _finite(points)
    start, low, high = points[0], points.min(axis=0), points.max(axis=0)
    floor = density.log_density(start) - _NEGLIGIBLE_DROP
    reach = np.geomspace(0.01, 1000, 200)[:, None]
    single = terms.spaced(density.size, _LINES_SEARCHED)
    groups = _by_parameter(density, list(range(density.size)))
    together = [group for _, group in groups if len(group) > 1]
    for moved in (*single[:, None], *together):
        for end, sign in ((low, -1), (high, 1)):
            line = np.repeat(start[None], len(reach), axis=0)
            line[:, moved] = end[moved] + sign * reach * (high - low)[moved].mean()
            log_p = density.log_densities(line)
            climbs = log_p > np.fmax(floor, np.fmin.accumulate(log_p) + 1)
            if np.any(climbs & np.isfinite(log_p)):
                return True
    return False


def _finite(points: Array, edge: float = 30) -> Array:
    """Move values that were rounded onto a bound just inside it, so the others can be tested."""
    return np.asarray(np.nan_to_num(points, nan=np.nan, posinf=edge, neginf=-edge))


def _resolved(density: Evaluator, points: Array, log_p: Array | None = None) -> Array:
    """The log density, or -inf where rounding error dominates it, as in an explosive series."""
    log_p = density.log_densities(points) if log_p is None else log_p
    nudge = 1 + 1e-12 * np.random.default_rng(0).normal(size=density.size)
    with np.errstate(invalid="ignore", over="ignore"):
        steady = np.abs(density.log_densities(points * nudge) - log_p) < 0.1
    return np.where(steady, log_p, -np.inf)


def _suspects(density: Evaluator, points: Array, gradients: Array) -> list[_Suspect]:
    """Each parameter's coordinate that is furthest from Stein's identities, the worst first."""
    low, middle, high = np.quantile(_finite(points), [0.25, 0.5, 0.75], axis=0)
    spread = np.where(high > low, high - low, 1)
    with np.errstate(all="ignore"):
        z = (_finite(points) - middle) / spread
        bump, slope = 1 / (1 + z * z), gradients * spread
        stein = np.nan_to_num([bump * (slope - 2 * z * bump), bump * (z * slope + 2 * bump - 1)])
        limit = np.quantile(np.abs(stein), 0.95, axis=1, keepdims=True)
        stein = np.nan_to_num(np.clip(stein / limit, -1, 1))
        z_scores = np.abs(stein.sum(axis=1)) / np.linalg.norm(stein, axis=1)
        scores = np.nan_to_num(z_scores).max(axis=0)
        steps = np.fmin(spread, 1 / np.median(np.abs(gradients), axis=0))
    groups = _by_parameter(density, np.flatnonzero(scores > _SUSPICIOUS).tolist())
    worst = ((name, max(group, key=lambda k: scores[k])) for name, group in groups)
    suspects = (_Suspect(name, k, float(steps[k])) for name, k in worst)
    return sorted(suspects, key=lambda suspect: -scores[suspect.coordinate])


def _by_parameter(density: Evaluator, coordinates: list[int]) -> Iterator[tuple[str, list[int]]]:
    """Ascending coordinates, grouped by the first parameter that each one moves."""
    names = list(density.parameters)

    def owner(coordinate: int) -> int:
        ends = np.full((2, density.size), 0.5)
        ends[1, coordinate] = 0.25
        values = density.constrain(ends)
        return next((k for k, n in enumerate(names) if np.any(values[n][0] != values[n][1])), 0)

    while coordinates:
        first = owner(coordinates[0])
        end = bisect_right(coordinates, first, lo=1, key=owner)
        yield names[first].partition(".")[0], coordinates[:end]
        coordinates = coordinates[end:]


def _log_odds(density: Evaluator, points: Array, suspect: _Suspect) -> float:
    """The log e-value for Barker steps along a coordinate drifting one way, or uphill or down."""
    points = points[np.isfinite(points[:, suspect.coordinate])]
    steps = suspect.step * np.random.default_rng(1).lognormal(0.5, 0.7, len(points))
    rises = _rises(density, _finite(points), suspect.coordinate, steps)
    # A value on its bound is not known, so a draw is of no use where that value matters.
    rounded = ~np.isfinite(points).all(axis=1)
    others = _rises(density, _finite(points[rounded], 20), suspect.coordinate, steps[rounded])
    rises[:, rounded] = np.where(np.isclose(rises[:, rounded], others).all(axis=0), others, -np.inf)
    taken = expit(rises)
    drift, climb = taken[0] - taken[1], (taken * np.tanh(rises / 2)).mean(axis=0)
    log_wealth = np.log1p(np.multiply.outer(_STAKES, [drift, climb])).sum(axis=-1)
    return float(logsumexp(log_wealth) - np.log(log_wealth.size))


def _rises(density: Evaluator, points: Array, coordinate: int, steps: Array) -> Array:
    """The change in log density for a step up and a step down, `(2, draws)`; -inf if unknown."""
    here, rises = _resolved(density, points), np.full((2, len(points)), -np.inf)
    known = here > -np.inf
    for side, sign in enumerate((1, -1)):
        moved = points[known]
        moved[:, coordinate] += sign * steps[known]
        rises[side, known] = _resolved(density, moved) - here[known]
    return rises
