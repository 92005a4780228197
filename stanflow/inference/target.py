"""A program's posterior as a function of one flat vector, on either of two scales."""

import math
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, by_chain
from stanflow.derive.result import Refusal
from stanflow.errors import StanflowError
from stanflow.inference import coordinates, mode
from stanflow.inference.t_mixture import Mixture, adapt, explore
from stanflow.problem import Problem
from stanflow.quantities.draws import to_tree
from stanflow.samplers.independent import Weighted, weigh

_AT_A_BOUND = 30.0
_REFERENCE_DRAWS = 10_000


class Target:
    """The posterior on Stan's unconstrained scale, Jacobian included."""

    def __init__(self, problem: Problem, method: str, seed: int) -> None:
        self.problem, self.method, self.seed = problem, method, seed
        self.began = time.perf_counter()
        self.notes: dict[str, Any] = {}
        self.rng = np.random.default_rng(seed)
        self.evaluator = problem.evaluator()
        self.size = self.evaluator.size
        self.log_density = self.evaluator.log_density
        if not self.size:
            raise StanflowError(f"the program has no parameters, so {method!r} has nothing to do")

    def values(self, points: Array) -> Draws:
        """The parameters at each point."""
        return self.evaluator.constrain(points)

    def points(self, values: Mapping[str, Array]) -> Array:
        """The inverse of `values`. A value on its bound is moved just inside."""
        points = self.evaluator.unconstrain(values)
        return np.where(np.isinf(points), np.sign(points) * _AT_A_BOUND, points)

    @cached_property
    def modes(self) -> list[mode.Mode]:
        """The peaks that random starts lead to, the most massive first."""
        starts, iterations = (12, 100) if self.size <= 20 else (3, 25)
        return mode.find_modes(self.evaluator, seed=self.seed, starts=starts, iterations=iterations)

    @cached_property
    def funnel(self) -> bool:
        """Whether, for want of a peak, the density climbs far above where its mass is."""
        if self.modes:
            return False
        centre = self.outline.centres[0]
        reached = mode.climb(self.evaluator, centre, iterations=25).log_density
        return reached - self.log_density(centre) > 10 + self.size

    @cached_property
    def outline(self) -> Mixture:
        """Roughly where the posterior is, with heavier tails."""
        if self.size > mode.LARGEST:
            raise StanflowError(
                f"{self.method!r} is for small models, of up to {mode.LARGEST} parameters, and "
                f"this has {self.size:,}. Use 'nuts'."
            )
        return Mixture.around(self.modes or [explore(self.evaluator, self.rng)])

    @cached_property
    def proposal(self) -> Mixture:
        """The outline, fitted more closely by rounds of importance sampling."""
        return adapt(self.outline, self.evaluator, self.rng)

    def propose(self, count: int) -> tuple[Array, Array]:
        """Points from `proposal`, and log(posterior / proposal) at each."""
        points = self.proposal.draw(self.rng, count)
        return points, finite(
            self.evaluator.log_densities(points) - self.proposal.log_density(points)
        )

    @cached_property
    def reference(self) -> Weighted:
        """The posterior by importance sampling, against which approximations are measured."""
        return weigh(*self.propose(_REFERENCE_DRAWS))

    def tree(
        self,
        values: Draws,
        chains: int,
        *,
        info: Mapping[str, Any],
        points: Array | None = None,
        stats: Mapping[str, Array] | None = None,
        groups: Mapping[str, xr.Dataset] | None = None,
    ) -> xr.DataTree:
        """The fit made of these parameters, one chain after another, with all that follows."""
        evaluator = self.evaluator
        points = self.points(values) if points is None else points
        draws = dict(values)
        if evaluator.transformed:
            draws = evaluator.constrain(points, transformed=True) | draws
        if evaluator.generated:
            generated = evaluator.constrain(points, generated=True, seed=self.seed)
            draws |= {name: generated[name] for name in evaluator.generated}
        stats = dict(stats or {})
        if "lp" not in stats and self.method != "abc":
            stats["lp"] = evaluator.log_densities(points)
        return to_tree(
            self.problem,
            by_chain(draws, chains),
            by_chain(stats, chains),
            method=self.method,
            seed=self.seed,
            info={"seconds": time.perf_counter() - self.began, **self.notes, **info},
            groups=groups,
        )


class OwnScale:
    """The posterior on the scale that the parameters were declared on: no Jacobian."""

    def __init__(self, target: Target, instead: str) -> None:
        problem = target.problem
        if found := coordinates.entangled(problem.program):
            reason = (
                f"{target.method!r} works here on the parameters' own scale, where the elements "
                f"of a {found.type.name} such as '{found.name}' cannot vary freely."
            )
            raise problem.error(Refusal(found.span, reason, instead))
        prefix = coordinates.fresh_prefix(problem.source.text)
        self.evaluator = problem.evaluator(coordinates.own_scale(problem.program, prefix))
        self.size = self.evaluator.size
        self.log_density = self.evaluator.log_density
        self.places: Draws = {}
        start = 0
        for name, shape in target.evaluator.parameters.items():
            places = start + np.arange(math.prod(shape))
            if problem.declarations[name].type.name == "matrix":  # Stan's are column-major
                self.places[name] = places.reshape(*shape[:-2], *shape[:-3:-1]).swapaxes(-1, -2)
            else:
                self.places[name] = places.reshape(shape)
            start += places.size

    @cached_property
    def names(self) -> list[str]:
        """Each coordinate's name, such as `theta[2]`."""
        names = {
            int(place): name + (f"[{','.join(str(i + 1) for i in index)}]" if index else "")
            for name, places in self.places.items()
            for index, place in np.ndenumerate(places)
        }
        return [names[place] for place in range(self.size)]

    def values(self, points: Array) -> Draws:
        """The parameters at one point, or at each of many."""
        return {name: points.take(places, axis=-1) for name, places in self.places.items()}

    def points(self, values: Mapping[str, Array]) -> Array:
        """The inverse of `values`, for many points."""
        points = np.empty((len(values[next(iter(self.places))]), self.size))
        for name, places in self.places.items():
            points[:, places] = values[name]
        return points

    def each(self, setting: str, given: Any, default: Any = None) -> list[Any]:
        """A setting for each coordinate, from a mapping by parameter or by element."""
        if not isinstance(given, Mapping):
            raise StanflowError(f"{setting} must map parameters' names to values, not {given!r}")
        if unknown := [key for key in given if key not in (*self.places, *self.names)]:
            raise StanflowError(
                f"{setting} names {unknown[0]!r}, but the parameters are: {', '.join(self.places)}"
            )
        return [given.get(name, given.get(name.partition("[")[0], default)) for name in self.names]


def finite(log_ratios: Array) -> Array:
    """Far in a tail a parameter rounds onto its bound, where the density may be infinite."""
    return np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
