"""Short stretches of NUTS in this process, on the unconstrained scale, for tuning a sampler."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stanflow.engines import interpreter, stanli_nuts
from stanflow.engines.columns import Array, split, to_json, width
from stanflow.engines.room import require_room_for_draws
from stanflow.engines.run import Sampler
from stanflow.errors import EngineError
from stanflow.language import to_stan
from stanflow.language.tree import Program

_KEPT_DRAWS = 1000  # about what a pilot run holds at once


@dataclass(frozen=True)
class Stretch:
    """Every iteration, warm-up included: (chain, iteration, ...). One step size for each chain."""

    points: Array
    log_density: Array
    diverging: Array
    acceptance: Array
    step_size: Array

    @property
    def heights(self) -> Array:
        """Each chain's mean log density."""
        return np.asarray(self.log_density.mean(axis=1))

    def after(self, iterations: int) -> "Stretch":
        each = self.points, self.log_density, self.diverging, self.acceptance
        points, log_density, diverging, acceptance = (values[:, iterations:] for values in each)
        return Stretch(points, log_density, diverging, acceptance, self.step_size)


class Explorer:
    """EngineError if stanli cannot run the program, or only slowly."""

    def __init__(self, program: Program, data: Mapping[str, Any], *, seed: int) -> None:
        if "unit_vector" in to_stan(program.parameters):
            raise EngineError("a unit vector's draws hide the length that the sampler moves along")
        text, program = to_json(data), replace(program, generated_quantities=())
        require_room_for_draws(program, data, _KEPT_DRAWS)
        self._model, notice = stanli_nuts.build(to_stan(program), text, seed)
        if notice:
            raise EngineError("stanli runs this program too slowly")
        declarations = replace(program, transformed_parameters=(), model=())
        self._transforms = interpreter.Interpreter(to_stan(declarations), text, seed)
        self._shapes = self._transforms.shapes(False, False)
        self.size = self._transforms.size

    def advance(self, sampler: Sampler, points: Array) -> Stretch:
        """Run a chain from each of `points`."""
        fit = stanli_nuts.run(self._model, sampler, inits=points, save_warmup=True, refresh=0)
        columns, shape = width(self._shapes), fit.draws().shape[:2]
        rows = np.ascontiguousarray(fit.draws()[..., :columns]).reshape(-1, columns)
        visited = self._transforms.unconstrain(rows).reshape(*shape, self.size)
        if not np.isfinite(visited).all():
            raise EngineError("a chain reached the edge of a parameter's range")
        names = ("lp__", "divergent__", "accept_stat__")
        lp, diverging, acceptance = (fit[name].reshape(shape) for name in names)
        return Stretch(visited, lp, diverging > 0, acceptance, fit.step_size)

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        try:
            value, gradient = self._model.log_prob_grad(point)
        except RuntimeError:
            return -np.inf, np.full(self.size, np.nan)
        return value, gradient

    def gradients(self, points: Array) -> Array:
        """The gradient at each point, for any leading axes."""
        rows = [self.log_density_gradient(point)[1] for point in points.reshape(-1, self.size)]
        if not np.isfinite(np.array(rows)).all():
            raise EngineError("a gradient is not finite")
        return np.reshape(rows, points.shape)

    def values(self, points: Array) -> dict[str, Array]:
        """The parameters at each unconstrained point."""
        rows, _ = self._transforms.constrain(np.ascontiguousarray(points), False, False, [])
        return split(rows, self._shapes)
