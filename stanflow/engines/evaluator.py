"""Log densities, transforms and generated quantities of a program with its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Concatenate

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.syntax.flow import calls_rng
from stanflow.engines.cmdstan.compiled import Compiled
from stanflow.engines.columns import Shapes, join, split, width
from stanflow.engines.rounding import ROUNDING_SENSITIVE_TYPES, restore
from stanflow.engines.stanli.hosted import HostedInterpreter, Inputs
from stanflow.engines.stanli.interpreter import CannotRunError, Interpreter
from stanflow.engines.stanli.interpreters import Interpreters
from stanflow.engines.toolchain.installation import obstacle
from stanflow.errors import EngineError, ProgramError
from stanflow.language import parse, to_stan
from stanflow.language.tree import Program
from stanflow.language.walk import declared_by

_OUT_OF_RANGE = "a parameter is outside its declared range"


@dataclass(frozen=True)
class Generated:
    """Generated quantities by draw. Failed draws keep their rows, filled with NaN."""

    values: dict[str, Array]
    failed: Array
    error: str


def _or_cmdstan[**P, T](
    method: Callable[Concatenate["Evaluator", P], T],
) -> Callable[Concatenate["Evaluator", P], T]:
    """If stanli gives up in the middle of a call, CmdStan answers it, and all that follow."""

    @wraps(method)
    def call(self: "Evaluator", /, *arguments: P.args, **options: P.kwargs) -> T:
        try:
            return method(self, *arguments, **options)
        except CannotRunError:
            if not self._inputs.fallback:
                raise
        if (failed := self._stanli.density) and failed.first_density:
            self._compiled.agree_at(*failed.first_density)
        self._stanli = Interpreters(self._code, self._inputs, transforms_only=True)
        return method(self, *arguments, **options)

    return call


class Evaluator:
    """A program and its data, ready to evaluate. Use one for each thread.

    stanli does all that it is cleared for and can do within its budget. With `fallback`, CmdStan
    is built for the rest when that is first asked for; without, the rest is an EngineError.
    """

    def __init__(
        self, code: str, data: Mapping[str, Any], *, seed: int = 1, fallback: bool = True
    ) -> None:
        self._code, self._inputs = code, Inputs(data, seed, fallback and not obstacle())
        self._stanli = Interpreters(code, self._inputs)

    @property
    def _densities(self) -> HostedInterpreter | Compiled:
        return self._stanli.density or self._compiled

    @cached_property
    def size(self) -> int:
        """The length of an unconstrained point."""
        return (self._stanli.transforms or self._compiled).size

    @cached_property
    @_or_cmdstan
    def parameters(self) -> Shapes:
        if self._stanli.transforms:
            return self._stanli.transforms.shapes(False, False)
        return self._compiled.shapes(declared_by(self._program.parameters))

    @cached_property
    @_or_cmdstan
    def positions(self) -> dict[str, list[int]]:
        """Where each parameter lies in an unconstrained point. An empty one is left out."""
        return self._require_transforms().call(Interpreter.positions, outputs=10 * self.size)

    @cached_property
    @_or_cmdstan
    def transformed(self) -> Shapes:
        if self._stanli.whole:
            return self._beyond_parameters(self._stanli.whole.shapes(True, False))
        return self._transformer.generated if self._program.transformed_parameters else {}

    @cached_property
    @_or_cmdstan
    def generated(self) -> Shapes:
        if self._stanli.whole:
            return self._beyond_parameters(self._stanli.whole.shapes(False, True))
        declared = declared_by(self._program.generated_quantities)
        return self._compiled.shapes(declared) if declared else {}

    @_or_cmdstan
    def log_density(self, point: Array) -> float:
        """`lp__`, without constants and with the Jacobian; -inf where Stan rejects the point."""
        return self._densities.log_density(point)

    @_or_cmdstan
    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        return self._densities.log_density_gradient(point)

    @_or_cmdstan
    def log_densities(self, points: Array) -> Array:
        return self._densities.log_densities(self._rows(points))

    @_or_cmdstan
    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        return self._densities.log_densities_and_gradients(self._rows(points))

    @_or_cmdstan
    def apply[T](self, function: Callable[..., T], *arguments: object, evaluations: int) -> T:
        """Call `function(density, *arguments)` in stanli's worker, to save on messages.

        The function must come from a module that is quick to import.
        """
        if (density := self._stanli.density) is None:
            return function(self._compiled, *arguments)
        outputs = evaluations * self.size
        return density.call(function, *arguments, evaluations=evaluations, outputs=outputs)

    @_or_cmdstan
    def constrain(
        self, points: Array, *, transformed: bool = False, generated: bool = False, seed: int = 1
    ) -> dict[str, Array]:
        """The variables at each unconstrained point; NaN where their evaluation fails."""
        if whole := self._stanli.whole:
            rows, _ = whole.constrain(self._rows(points), transformed, generated, [seed])
            shapes = self.parameters | (self.transformed if transformed else {})
            return split(rows, shapes | (self.generated if generated else {}))
        rows, _ = self._require_transforms().constrain(self._rows(points), False, False, [])
        values = split(rows, self.parameters)
        if transformed and self.transformed:
            values |= self._transformer.generate(values, draws=len(rows)).values
        if generated and self.generated:
            values |= self.generate(values, seed=seed, draws=len(rows)).values
        return values

    @_or_cmdstan
    def unconstrain(self, values: Mapping[str, Array]) -> Array:
        """The unconstrained point of each draw; NaN where a draw violates its constraints."""
        return self._require_transforms().unconstrain(self._parameter_rows(values))

    @_or_cmdstan
    def generate(
        self,
        values: Mapping[str, Array],
        *,
        seed: int = 1,
        draws: int | None = None,
        restart: bool = False,
    ) -> Generated:
        """The generated quantities at each draw of the parameters.

        `draws` counts them where there are no `values`. With `restart`, draw s has a stream of
        its own, fixed by `seed` and s.
        """
        given = self._parameter_rows(values, None if self.parameters else draws)
        seeds = np.random.SeedSequence(seed).generate_state(len(given))
        if whole := self._stanli.whole:
            shortcut = self._stanli.shortcut(given, self.parameters)
            interpreter, points = shortcut or (whole, whole.unconstrain(given))
            streams = seeds[: None if restart else 1].tolist()
            rows, failures = interpreter.constrain(points, False, True, streams)
            echoed, rows = np.hsplit(rows, [width(self.parameters)])
            invalid = np.isnan(echoed).any(axis=1) & ~np.isfinite(points).all(axis=1)
            failures |= dict.fromkeys(np.flatnonzero(invalid).tolist(), _OUT_OF_RANGE)
        elif not self.generated:
            rows, failures = np.empty((len(given), 0)), {}
        elif calls_rng(self._program.transformed_data):
            raise EngineError(
                "CmdStan cannot keep random transformed data fixed between runs, and stanli cannot "
                "run this program. Draw those values beforehand and pass them as data."
            )
        else:
            declared = declared_by(self._program.generated_quantities)
            rows, failures = self._compiled.generate(given, declared, seeds, restart)
        failed = np.zeros(len(rows), dtype=bool)
        failed[list(failures)] = True
        rows[failed] = np.nan
        error = failures[min(failures)] if failures else ""
        return Generated(split(rows, self.generated), failed, error)

    def _parameter_rows(self, values: Mapping[str, Array], draws: int | None = None) -> Array:
        rows = join(values, self.parameters, draws)
        if any(kind in self._code for kind in ROUNDING_SENSITIVE_TYPES):  # spares most a parse
            restore(split(rows, self.parameters), self._program.parameters)
        return rows

    def _rows(self, points: Array) -> Array:
        return np.ascontiguousarray(points, dtype=float).reshape(len(points), self.size)

    def _beyond_parameters(self, shapes: Shapes) -> Shapes:
        return {name: shape for name, shape in shapes.items() if name not in self.parameters}

    @cached_property
    def _program(self) -> Program:
        return parse(self._code)

    @cached_property
    def _compiled(self) -> Compiled:
        parameters = declared_by(self._program.parameters)
        return Compiled(self._code, self._inputs.json, self._inputs.seed, parameters)

    def _require_transforms(self) -> HostedInterpreter:
        if self._stanli.transforms is None:
            raise EngineError(
                "neither stanli nor CmdStan can map these parameters to the unconstrained scale. "
                "Declare a stochastic matrix as an array of simplexes, and tuples and complex "
                "parameters as separate real variables."
            )
        return self._stanli.transforms

    @cached_property
    def _transformer(self) -> "Evaluator":
        """The transformed parameters as generated quantities, which CmdStan can recompute."""
        moved = self._program.transformed_parameters
        program = replace(
            self._program, transformed_parameters=(), model=(), generated_quantities=moved
        )
        try:
            return Evaluator(to_stan(program), self._inputs.data, seed=self._inputs.seed)
        except ProgramError:
            raise EngineError(
                "the transformed parameters cannot be recomputed: stanli cannot run this program, "
                "and they change the log density. Move that to the model block."
            ) from None
