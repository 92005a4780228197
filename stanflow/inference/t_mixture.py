"""A heavy-tailed approximation of the posterior: one multivariate t at each of its modes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.engines import Evaluator
from stanflow.errors import StanflowError
from stanflow.inference.mode import Mode, random_start, relative_masses
from stanflow.samplers.independent import weigh
from stanflow.samplers.steps import State, slice_step, walk

_NEGLIGIBLE = 10.0
_ROUNDS, _ROUND_DRAWS = 2, 3000


@dataclass(frozen=True)
class Mixture:
    """Each component's share, centre and Cholesky factor of its scale matrix."""

    shares: Array
    centres: Array
    factors: Array

    @classmethod
    def around(cls, modes: list[Mode]) -> Mixture:
        """A mixture with one component at each mode whose mass is not negligible."""
        modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
        shares = relative_masses(modes) + 0.02
        return cls(
            shares / shares.sum(),
            np.array([mode.point for mode in modes]),
            np.array([mode.factor for mode in modes]),
        )

    @property
    def degrees_of_freedom(self) -> int:
        """These grow with the dimension, because heavy tails then waste more draws."""
        return max(4, int(self.centres.shape[1]))

    def draw(self, rng: Generator, count: int) -> Array:
        components = rng.choice(len(self.shares), count, p=self.shares)
        points = rng.standard_normal((count, self.centres.shape[1]))
        nu = self.degrees_of_freedom
        points /= np.sqrt(rng.chisquare(nu, (count, 1)) / nu)
        for k, (centre, factor) in enumerate(zip(self.centres, self.factors, strict=True)):
            points[components == k] = centre + points[components == k] @ factor.T
        return points

    def log_density(self, points: Array) -> Array:
        return np.asarray(np.logaddexp.reduce(self.log_parts(points), axis=0))

    def log_parts(self, points: Array) -> Array:
        """Log share plus log density, `(components, points)`."""
        nu, size = self.degrees_of_freedom, points.shape[1]
        constant = math.lgamma((nu + size) / 2) - math.lgamma(nu / 2)
        constant -= size / 2 * math.log(nu * math.pi)
        parts = []
        for share, centre, factor in zip(self.shares, self.centres, self.factors, strict=True):
            squares = np.sum(np.linalg.solve(factor, (points - centre).T) ** 2, axis=0)
            height = constant + math.log(share) - np.log(np.diag(factor)).sum()
            parts.append(height - (nu + size) / 2 * np.log1p(squares / nu))
        return np.array(parts)


def adapt(mixture: Mixture, evaluator: Evaluator, rng: Generator) -> Mixture:
    """Move each component to the weighted mean and covariance of the draws that it explains."""
    for _ in range(_ROUNDS):
        points = mixture.draw(rng, _ROUND_DRAWS)
        parts, proposed = mixture.log_parts(points), mixture.log_density(points)
        weights = weigh(points, evaluator.log_densities(points) - proposed).weights
        explained = weights * np.exp(parts - proposed) + 1e-100
        components = zip(mixture.centres, mixture.factors, explained, strict=True)
        moved = [
            blend(centre, factor, points, mass / mass.sum(), mass.sum() ** 2 / np.sum(mass**2))
            for centre, factor, mass in components
        ]
        shares = explained.sum(axis=1) + 0.02
        mixture = Mixture(shares / shares.sum(), *map(np.array, zip(*moved, strict=True)))
    return mixture


def blend(
    centre: Array, factor: Array, points: Array, weights: Array | None, effective_size: float
) -> tuple[Array, Array]:
    """Move a centre and a Cholesky factor towards the mean and covariance of `points`.

    The larger the points' `effective_size`, the further they move.
    """
    size = len(centre)
    weight = effective_size / (effective_size + 10 + size**2 / 2)
    whitened = np.linalg.solve(factor, (points - centre).T)
    spread = np.atleast_2d(np.cov(whitened, aweights=weights, ddof=0))
    shift = np.average(whitened, axis=1, weights=weights)
    widen = np.linalg.cholesky(weight * spread + (1 - weight) * np.eye(size))
    return centre + factor @ shift * effective_size / (effective_size + size), factor @ widen


def explore(evaluator: Evaluator, rng: Generator) -> Mode:
    """Centre and spread from a short slice sampler, for a density with no smooth peak."""
    centre = random_start(evaluator, rng)
    if centre is None:
        raise StanflowError(
            "the program's density is zero or undefined wherever a start was tried. Declare each "
            "parameter with the bounds that its distribution needs."
        )
    state, factor = State(centre, evaluator.log_density(centre)), np.eye(len(centre))
    for sweeps in (25, 25, 50, 50, 100, 200):
        step = partial(slice_step, log_density=evaluator.log_density, directions=3 * factor.T)
        states, _ = walk(step, state, rng, sweeps)
        state, points = states[-1], np.array([s.position for s in states[sweeps // 3 :]])
        if not np.abs(points).max() < 1e9:
            raise StanflowError(
                "a trial chain ran off without limit, so the posterior seems to be improper. "
                "Give every parameter a proper prior."
            )
        factor = blend(centre, factor, points, None, len(points))[1]
        centre = points.mean(axis=0)
    return Mode(centre, state.log_density, factor @ factor.T)
