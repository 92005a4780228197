"""Finding the effects that belong to one observation alone, by moving each parameter in turn.

An effect here is one coordinate of the unconstrained parameters. Neither its spelling nor its prior
matters, so this finds centred and non-centred effects, groups of one, and the states of a series.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array
from stanflow.comparison.cross_validation.repair.densities import Densities

MOST_SETS = 4  # enough for an autoregression of order three
_MOVED_AT_ONCE = 200
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class OwnEffects:
    """Observation `rows[i]` is the only one that reads coordinate `coordinates[i]`.

    Given the other parameters, the effects of one set are independent, so they can move together.
    """

    rows: Array
    coordinates: Array

    def only(self, kept: Array) -> "OwnEffects":
        return OwnEffects(self.rows[kept], self.coordinates[kept])


def find(densities: Densities, points: Array) -> list[OwnEffects]:
    """Sets of own effects, with at most one effect for each observation, judged at one draw."""
    point, steps = points[0], points.std(axis=0)
    terms = densities.log_lik(point[None])
    strongest: dict[int, tuple[float, int]] = {}
    for coordinates, moved in _each_moved(point, steps, np.arange(len(point))):
        new_terms = densities.log_lik(moved)
        changes = np.where(_same(terms, new_terms), 0, np.abs(new_terms - terms))
        for coordinate, change in zip(coordinates, changes, strict=True):
            if np.count_nonzero(change) == 1 and np.isfinite(change).all():
                row = int(change.argmax())
                strongest[row] = max(strongest.get(row, (0, 0)), (change[row], int(coordinate)))
    if not strongest:
        return []
    rows, coordinates = np.array([(row, strongest[row][1]) for row in sorted(strongest)]).T
    sets = _independent_sets(densities, point, steps, coordinates)
    return [OwnEffects(rows, coordinates).only(at) for at in sets]


def confirm(densities: Densities, effects: OwnEffects, points: Array, redrawn: Array) -> Array:
    """Which of the effects are their observations' own, also where the prior takes them.

    At each point a random half of them moves to its `redrawn` value. The other half must keep its
    terms and the slopes of its prior, and the program's own density must change as the prior and
    these terms do.
    """
    rows, at = effects.rows, effects.coordinates
    moves = np.random.default_rng(0).random((len(points), len(at))) < 0.5
    moved = points.copy()
    moved[:, at] = np.where(moves, redrawn, points[:, at])
    both = (points, moved)
    terms, new_terms = (densities.log_lik(each, rows) for each in both)
    (prior, slopes), (new_prior, new_slopes) = map(
        densities.prior.log_densities_and_gradients, both
    )
    posterior, new_posterior = map(densities.posterior.log_densities, both)
    usable = np.isfinite(new_posterior)
    parts = new_prior - prior + (new_terms - terms).sum(axis=1)
    scale = 1 + np.abs(posterior) + np.abs(new_posterior)
    adds_up = np.abs(new_posterior - posterior - parts) <= _TOLERANCE * scale
    same = moves | (_same(terms, new_terms) & _same(slopes[:, at], new_slopes[:, at]))
    return np.asarray(same[usable].all(axis=0) & adds_up[usable].all() & (usable.mean() > 0.5))


def _independent_sets(
    densities: Densities, point: Array, steps: Array, coordinates: Array
) -> list[Array]:
    """Positions in `coordinates`, dealt into sets within which the prior couples no two.

    The last set takes all that fit in no other, so `confirm` may reject some of it.
    """
    slopes = densities.prior.log_densities_and_gradients(point[None])[1][:, coordinates]
    members, position = np.full(len(coordinates), -1), 0
    for _, moved in _each_moved(point, steps, coordinates):
        new_slopes = densities.prior.log_densities_and_gradients(moved)[1][:, coordinates]
        for coupled in ~_same(slopes, new_slopes):
            members[position] = min(set(range(MOST_SETS)) - set(members[coupled]) | {MOST_SETS - 1})
            position += 1
    return [at for k in range(MOST_SETS) if (at := np.flatnonzero(members == k)).size]


def _each_moved(point: Array, steps: Array, coordinates: Array) -> Iterator[tuple[Array, Array]]:
    """Batches of coordinates, each with a copy of `point` in which that coordinate has moved."""
    for first in range(0, len(coordinates), _MOVED_AT_ONCE):
        batch = coordinates[first : first + _MOVED_AT_ONCE]
        moved = np.tile(point, (len(batch), 1))
        moved[np.arange(len(batch)), batch] += steps[batch]
        yield batch, moved


def _same(old: Array, new: Array) -> Array:
    return np.isclose(new, old, rtol=_TOLERANCE, atol=_TOLERANCE)
