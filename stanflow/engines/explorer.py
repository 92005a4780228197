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
    steps: Array
    step_size: Array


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
        lp, diverging, steps = (
            fit[name].reshape(shape[:2]) for name in ("lp__", "divergent__", "n_leapfrog__")
        )
        return Stretch(
            visited.reshape(shape),
            gradients.reshape(shape),
            lp,
            diverging > 0,
            steps,
            fit.step_size,
        )

    def can_start(self, point: Array) -> bool:
        value, gradient = self._handle.log_density_gradient(point)
        return bool(np.isfinite([value, self._handle.log_density(point), *gradient]).all())

    def values(self, point: Array) -> dict[str, Array]:
        """The parameters at an unconstrained point, as a sampler's `inits` takes them."""
        rows, _ = self._handle.constrain(np.array([point]), False, False, [])
        return split(rows[0], self._shapes)
