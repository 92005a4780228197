"""A program's posterior as a function of one flat vector, unconstrained or constrained."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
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
from stanflow.quantities.draws import element_name, to_tree
from stanflow.runs import MethodRun
from stanflow.samplers.independent import ImportanceSample, weigh
from stanflow.samplers.settings import require_known

_AT_A_BOUND = 30.0
_REFERENCE_DRAWS = 10_000


class Target:
    """The posterior on Stan's unconstrained scale, Jacobian included.

    Unless it is `searched`, no mode is sought, and there is no reference to measure a method by.
    """

    def __init__(self, problem: Problem, method: str, seed: int, *, searched: bool = True) -> None:
        self.problem, self.method, self.seed = problem, method, seed
        self.began = time.perf_counter()
        self.versions: Mapping[str, str] | None = None  # of the engine, if the method runs one
        self.rng = np.random.default_rng(seed)
        self.evaluator = problem.evaluator()
        self.size = self.evaluator.size
        self.searched = searched and self.size <= mode.LARGEST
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
        if not self.searched:
            return []
        starts, iterations = (12, 100) if self.size <= 20 else (3, 25)
        return mode.find_modes(self.evaluator, seed=self.seed, starts=starts, iterations=iterations)

    @cached_property
    def is_funnel(self) -> bool:
        """Whether the density has no peak, and rises far above its level where the mass is."""
        if self.modes:
            return False
        centre = self.rough_fit.centres[0]
        reached = mode.climb(self.evaluator, centre, iterations=25).log_density
        return reached - self.log_density(centre) > mode.wide_gap(self.size)

    @cached_property
    def rough_fit(self) -> Mixture:
        """A rough, heavy-tailed approximation of the posterior, centred on its modes."""
        if self.size > mode.LARGEST:
            raise StanflowError(
                f"{self.method!r} is for small models, of up to {mode.LARGEST} parameters, and "
                f"this has {self.size:,}. Use 'nuts'."
            )
        return Mixture.around(self.modes or [explore(self.evaluator, self.rng)])

    @cached_property
    def proposal(self) -> Mixture:
        """`rough_fit`, improved by rounds of importance sampling."""
        return adapt(self.rough_fit, self.evaluator, self.rng)

    def propose(self, count: int) -> tuple[Array, Array]:
        """Points from `proposal`, and log(posterior / proposal) at each."""
        points = self.proposal.draw(self.rng, count)
        return points, finite(
            self.evaluator.log_densities(points) - self.proposal.log_density(points)
        )

    @cached_property
    def reference(self) -> ImportanceSample:
        """The posterior by importance sampling, against which approximations are measured."""
        return weigh(*self.propose(_REFERENCE_DRAWS))

    def tree(
        self,
        values: Draws,
        chains: int,
        run: MethodRun,
        *,
        points: Array | None = None,
        stats: Mapping[str, Array] | None = None,
        groups: Mapping[str, xr.Dataset] | None = None,
    ) -> xr.DataTree:
        """Build the fit from draws of the parameters, given one chain after another.

        This adds transformed parameters and generated quantities, and the time taken to `run`.
        """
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
            info=replace(run, seconds=time.perf_counter() - self.began, versions=self.versions),
            groups=groups,
        )


class ConstrainedScale:
    """The posterior on the scale that the parameters were declared on, with no Jacobian.

    Messages call this the parameters' own scale. `indices` gives the position of each parameter's
    elements in the flat vector.
    """

    def __init__(self, target: Target, remedy: str) -> None:
        self.target, problem = target, target.problem
        if declaration := coordinates.jointly_constrained(problem.program):
            reason = (
                f"{target.method!r} works here on the parameters' own scale, where the elements "
                f"of a {declaration.type.name} such as '{declaration.name}' cannot vary freely."
            )
            raise problem.error(Refusal(declaration.span, reason, remedy))
        prefix = coordinates.fresh_prefix(problem.source.text)
        code = coordinates.on_constrained_scale(problem.program, prefix)
        self.evaluator = problem.evaluator(code)
        self.size = self.evaluator.size
        self.indices: Draws = {}
        start = 0
        for name, shape in target.evaluator.parameters.items():
            indices = start + np.arange(math.prod(shape))
            if problem.declarations[name].type.name == "matrix":  # Stan's are column-major
                self.indices[name] = indices.reshape(*shape[:-2], *shape[:-3:-1]).swapaxes(-1, -2)
            else:
                self.indices[name] = indices.reshape(shape)
            start += indices.size

    @cached_property
    def names(self) -> list[str]:
        """Each coordinate's name, such as `theta[2]`."""
        names = {
            int(position): element_name(name, (i + 1 for i in index))
            for name, indices in self.indices.items()
            for index, position in np.ndenumerate(indices)
        }
        return [names[position] for position in range(self.size)]

    def values(self, points: Array) -> Draws:
        """The parameters at one point, or at each of many."""
        return {name: points.take(indices, axis=-1) for name, indices in self.indices.items()}

    def points(self, values: Mapping[str, Array]) -> Array:
        """The inverse of `values`, for many points."""
        points = np.empty((len(values[next(iter(self.indices))]), self.size))
        for name, indices in self.indices.items():
            points[:, indices] = values[name]
        return points

    def convert(self, unconstrained: Array) -> Array:
        """Points on the unconstrained scale, as points on this one."""
        return self.points(self.target.values(unconstrained))

    @cached_property
    def reference(self) -> tuple[Array, Array]:
        """The target's reference draws of positive weight, on this scale, and their weights."""
        reference = self.target.reference
        used = reference.weights > 0
        return self.convert(reference.proposed[used]), reference.weights[used]

    def per_coordinate(self, setting: str, given: Any, default: Any = None) -> list[Any]:
        """A setting for each coordinate, from a mapping by parameter or by element."""
        if not isinstance(given, Mapping):
            raise StanflowError(f"{setting} must map parameters' names to values, not {given!r}")
        require_known(setting, given, self.indices, self.names)
        return [given.get(name, given.get(name.partition("[")[0], default)) for name in self.names]


def finite(log_ratios: Array) -> Array:
    """Give no weight to a point whose log ratio is not finite.

    Far in a tail a parameter rounds onto its bound, where the density may be infinite.
    """
    return np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
