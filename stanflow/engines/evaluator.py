"""Log densities, transforms and generated quantities of a program with its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stanflow.engines.columns import Array, Shapes, join, split, to_json, width
from stanflow.engines.interpreter import Interpreter, cannot_run


@dataclass(frozen=True)
class Generated:
    """Generated quantities by draw. Failed draws keep their rows, filled with NaN."""

    values: dict[str, Array]
    failed: Array
    error: str


class Evaluator:
    """A program and its data, ready to evaluate. Use one for each thread."""

    def __init__(
        self, code: str, data: Mapping[str, Any], *, seed: int = 1, fallback: bool = True
    ) -> None:
        self._engine = Interpreter(code, to_json(data), seed)
        if self._engine.lost:
            raise cannot_run(self._engine.lost)
        self.size = self._engine.size
        self.parameters = self._engine.shapes(False, False)
        self.log_density = self._engine.log_density
        self.log_density_gradient = self._engine.log_density_gradient

    @cached_property
    def transformed(self) -> Shapes:
        return self._beyond_parameters(self._engine.shapes(True, False))

    @cached_property
    def generated(self) -> Shapes:
        return self._beyond_parameters(self._engine.shapes(False, True))

    def _beyond_parameters(self, shapes: Shapes) -> Shapes:
        return {name: shape for name, shape in shapes.items() if name not in self.parameters}

    def log_densities(self, points: Array) -> Array:
        return self._engine.log_densities(self._checked(points))

    def constrain(
        self, points: Array, *, transformed: bool = False, generated: bool = False, seed: int = 1
    ) -> dict[str, Array]:
        rows, _ = self._engine.constrain(self._checked(points), transformed, generated, [seed])
        shapes = self.parameters | (self.transformed if transformed else {})
        return split(rows, shapes | (self.generated if generated else {}))

    def unconstrain(self, values: Mapping[str, Array]) -> Array:
        return self._engine.unconstrain(join(values, self.parameters))

    def generate(
        self,
        values: Mapping[str, Array],
        *,
        seed: int = 1,
        draws: int | None = None,
        restart: bool = False,
    ) -> Generated:
        given = join(values, self.parameters, None if self.parameters else draws)
        seeds = np.random.SeedSequence(seed).generate_state(len(given) if restart else 1).tolist()
        points = self._engine.unconstrain(given)
        rows, failures = self._engine.constrain(points, False, True, seeds)
        start = width(self.parameters)
        for s in np.flatnonzero(
            np.isnan(rows[:, :start]).any(axis=1) & np.isnan(points).any(axis=1)
        ):
            failures[int(s)] = "a parameter's value violates its declared constraint"
        failed = np.zeros(len(rows), dtype=bool)
        failed[list(failures)] = True
        rows[failed] = np.nan
        error = failures[min(failures)] if failures else ""
        return Generated(split(rows[:, start:], self.generated), failed, error)

    def _checked(self, points: Array) -> Array:
        return np.ascontiguousarray(points, dtype=float).reshape(len(points), self.size)
