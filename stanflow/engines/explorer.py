"""Short stretches of NUTS in this process, on the unconstrained scale, for tuning a sampler."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanflow.engines import interpreter, stanli_nuts
from stanflow.engines.columns import Array, split, to_json, width
from stanflow.engines.run import Sampler
from stanflow.errors import EngineError


@dataclass(frozen=True)
class Stretch:
    """Every iteration, warm-up included: (chain, iteration, ...). One step size for each chain."""

    points: Array
    gradients: Array
    log_density: Array
    diverging: Array
    step_size: Array

    @property
    def heights(self) -> Array:
        """Each chain's mean log density."""
        return np.asarray(self.log_density.mean(axis=1))

    def after(self, iterations: int) -> "Stretch":
        series = (self.points, self.gradients, self.log_density, self.diverging)
        points, gradients, log_density, diverging = (x[:, iterations:] for x in series)
        return Stretch(points, gradients, log_density, diverging, self.step_size)


class Explorer:
    """EngineError if stanli cannot run the program, or only slowly."""

    def __init__(self, code: str, data: Mapping[str, Any], *, seed: int) -> None:
        text = to_json(data)
        self._model, notice = stanli_nuts.build(code, text, seed)
        if notice:
            raise EngineError("stanli runs this program too slowly")
        self._handle = interpreter.Interpreter(code, text, seed)
        self._shapes = self._handle.shapes(False, False)
        self.size = self._handle.size

    def advance(self, sampler: Sampler, points: Array) -> Stretch:
        """Run a chain from each of `points`."""
        fit = stanli_nuts.run(
            self._model,
            sampler,
            inits=points,
            save_warmup=True,
            refresh=0,
        )
        columns = width(self._shapes)
        rows = np.ascontiguousarray(fit.draws()[..., :columns]).reshape(-1, columns)
        visited = self._handle.unconstrain(rows)
        gradients = np.array([self._handle.log_density_gradient(point)[1] for point in visited])
        if not (np.isfinite(visited).all() and np.isfinite(gradients).all()):
            raise EngineError("a chain reached the edge of a parameter's range")
        shape = (sampler.chains, -1, self.size)
        lp, diverging = (fit[name].reshape(shape[:2]) for name in ("lp__", "divergent__"))
        return Stretch(
            visited.reshape(shape), gradients.reshape(shape), lp, diverging > 0, fit.step_size
        )

    def can_start(self, point: Array) -> bool:
        value, gradient = self._handle.log_density_gradient(point)
        return bool(np.isfinite([value, self._handle.log_density(point), *gradient]).all())

    def log_densities(self, points: Array) -> Array:
        return self._handle.log_densities(points)

    def values(self, points: Array) -> dict[str, Array]:
        """The parameters at each unconstrained point."""
        rows, _ = self._handle.constrain(np.ascontiguousarray(points), False, False, [])
        return split(rows, self._shapes)
