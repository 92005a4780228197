"""Short stretches of NUTS by stanli, on the unconstrained scale, for tuning a sampler."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import split, width
from stanflow.engines.memory import require_memory_for_draws, sizes
from stanflow.engines.outputs import without_outputs
from stanflow.engines.run import Sampler
from stanflow.engines.stanli.clearance.rewrites import without_generated
from stanflow.engines.stanli.hosted import Hosted, HostedInterpreter, Inputs, for_transforms
from stanflow.engines.stanli.nuts import Nuts
from stanflow.errors import EngineError
from stanflow.language import Source, parse, to_stan

_KEPT_DRAWS = 1000  # about what a pilot run holds at once
_LITTLE_DATA = 5000  # characters of JSON
_MANY = 2000  # values of transformed parameters, which stanli would store for each iteration


@dataclass(frozen=True)
class Stretch:
    """A run with its warm-up. Arrays are (chain, iteration, ...); `step_size` is by chain."""

    points: Array
    log_density: Array
    diverging: Array
    acceptance: Array
    step_size: Array

    @property
    def mean_log_densities(self) -> Array:
        """Each chain's mean log density."""
        return np.asarray(self.log_density.mean(axis=1))

    def after(self, iterations: int) -> "Stretch":
        arrays = self.points, self.log_density, self.diverging, self.acceptance
        points, log_density, diverging, acceptance = (values[:, iterations:] for values in arrays)
        return Stretch(points, log_density, diverging, acceptance, self.step_size)


class Explorer:
    """Runs the pilot's chains. Raises EngineError if stanli cannot run the program quickly."""

    def __init__(self, code: str, data: Mapping[str, Any], *, seed: int) -> None:
        program, inputs = parse(code := without_generated(code)), Inputs(data, seed, True)
        if "unit_vector" in to_stan(program.parameters):
            raise EngineError("a unit vector's draws hide the length that the sampler moves along")
        if sum((transformed := sizes(program.transformed_parameters, data)).values()) > _MANY:
            code = without_outputs(Source.verbatim(code, "pilot"), tuple(transformed)).text
            program = parse(code)
        require_memory_for_draws(program, data, _KEPT_DRAWS)
        self._model = Hosted(Nuts, code, inputs)
        self.size, notice = self._model.call(Nuts.describe)
        if notice:
            raise EngineError("stanli runs this program too slowly")
        # With little data, a second model of this text is quicker than stanc on a shorter one.
        is_small = len(inputs.json) < _LITTLE_DATA
        self._transforms = (HostedInterpreter if is_small else for_transforms)(code, inputs)
        self._shapes = self._transforms.shapes(False, False)
        transformed = sizes(program.transformed_parameters, data)
        self._width = width(self._shapes) + sum(transformed.values())
        self._gradient_seconds = 0.0

    def advance(self, sampler: Sampler, points: Array) -> Stretch:
        """Run a chain from each of `points`. Its budget lets every tree grow to its full depth.

        A value that rounds to the edge of its parameter's range gives a point that is not finite.
        """
        iterations = sampler.chains * (sampler.warmup + sampler.draws)
        rows, lp, diverging, acceptance, step_size = self._model.call(
            Nuts.advance,
            *(sampler, points, width(self._shapes)),
            outputs=iterations * self._width,
            seconds=iterations * 2**sampler.max_treedepth * self._gradient_seconds,
        )
        visited = self._transforms.unconstrain(rows.reshape(iterations, -1))
        return Stretch(visited.reshape(*lp.shape, -1), lp, diverging > 0, acceptance, step_size)

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        """The log density and gradient at each point; -inf and NaN where Stan rejects it."""
        began = time.perf_counter()
        both = self._model.call(
            Nuts.log_densities_and_gradients, points, evaluations=len(points), outputs=points.size
        )
        self._gradient_seconds = (time.perf_counter() - began) / len(points)
        return both

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        values, gradients = self.log_densities_and_gradients(point[None])
        return float(values[0]), gradients[0]

    def gradients(self, points: Array) -> Array:
        """The gradient at each point, for any leading axes."""
        rows = self.log_densities_and_gradients(points.reshape(-1, self.size))[1]
        if not np.isfinite(rows).all():
            raise EngineError("a gradient is not finite")
        return rows.reshape(points.shape)

    def values(self, points: Array) -> dict[str, Array]:
        """The parameters at each unconstrained point."""
        rows, _ = self._transforms.constrain(points, False, False, [])
        return split(rows, self._shapes)
