"""Log densities, transforms and generated quantities of a program with its data."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Concatenate

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.cmdstan.compiled import Compiled
from stanflow.engines.columns import Shapes, join, split, width
from stanflow.engines.rounding import FRAGILE, restore
from stanflow.engines.stanli.clearance.rewrites import (
    is_matrix,
    without_generated,
    without_transforms,
)
from stanflow.engines.stanli.hosted import HostedInterpreter, Inputs, for_transforms
from stanflow.engines.stanli.interpreter import CannotRunError
from stanflow.engines.toolchain.installation import obstacle
from stanflow.errors import EngineError, ProgramError, StanflowError
from stanflow.language import parse, to_stan
from stanflow.language.tree import Declaration, Program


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
        if (failed := vars(self).get("_interpreter")) and failed.anchor:
            self._compiled.agree_at(*failed.anchor)
        self._whole = self._interpreter = None
        vars(self).pop("_transforms", None)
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
        # Values to unconstrain before a second handle, which skips that, is worth building.
        self._patience = 50_000 + 3 * len(self._inputs.json)
        self._whole: HostedInterpreter | None = None
        try:
            whole = HostedInterpreter(code, self._inputs)
            if whole.lost:
                raise CannotRunError(whole.lost)
            self._whole = whole
        except CannotRunError:
            if not self._inputs.fallback:
                raise

    @cached_property
    def _interpreter(self) -> HostedInterpreter | None:
        """stanli for the log density, which needs no generated quantities."""
        with suppress(CannotRunError):
            return self._whole or HostedInterpreter(without_generated(self._code), self._inputs)
        return None

    @property
    def _densities(self) -> HostedInterpreter | Compiled:
        return self._interpreter or self._compiled

    @cached_property
    def size(self) -> int:
        """The length of an unconstrained point."""
        return (self._transforms or self._compiled).size

    @cached_property
    @_or_cmdstan
    def parameters(self) -> Shapes:
        if self._transforms:
            return self._transforms.shapes(False, False)
        return self._compiled.shapes(_declared(self._program.parameters))

    @cached_property
    @_or_cmdstan
    def transformed(self) -> Shapes:
        if self._whole:
            return self._beyond_parameters(self._whole.shapes(True, False))
        return self._transformer.generated if self._program.transformed_parameters else {}

    @cached_property
    @_or_cmdstan
    def generated(self) -> Shapes:
        if self._whole:
            return self._beyond_parameters(self._whole.shapes(False, True))
        declared = _declared(self._program.generated_quantities)
        return self._compiled.shapes(declared) if declared else {}

    @_or_cmdstan
    def log_density(self, point: Array) -> float:
        """`lp__`: constants dropped, the Jacobian in; -inf where Stan rejects the point."""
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
        """`function(density, *arguments)` in stanli's worker, where each density costs no message.

        The function must come from a module that is quick to import.
        """
        if self._interpreter is None:
            return function(self._compiled, *arguments)
        outputs = evaluations * self.size
        return self._interpreter.call(
            function, *arguments, evaluations=evaluations, outputs=outputs
        )

    @_or_cmdstan
    def constrain(
        self, points: Array, *, transformed: bool = False, generated: bool = False, seed: int = 1
    ) -> dict[str, Array]:
        """The variables at each unconstrained point; NaN where their evaluation fails."""
        if self._whole:
            rows, _ = self._whole.constrain(self._rows(points), transformed, generated, [seed])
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
        return self._require_transforms().unconstrain(self._given(values))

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

        `draws` counts them where there are no parameters. With `restart`, draw s has a stream of
        its own, fixed by `seed` and s.
        """
        given = self._given(values, None if self.parameters else draws)
        seeds = np.random.SeedSequence(seed).generate_state(len(given))
        if self._whole:
            handle, points = self._points(self._whole, given)
            streams = seeds[: None if restart else 1].tolist()
            rows, failures = handle.constrain(points, False, True, streams)
            back, rows = np.hsplit(rows, [width(self.parameters)])
            invalid = np.flatnonzero(np.isnan(back).any(axis=1) & ~np.isfinite(points).all(axis=1))
            failures |= dict.fromkeys(invalid.tolist(), "a parameter is outside its declared range")
        elif not self.generated:
            rows, failures = np.empty((len(given), 0)), {}
        elif re.search(r"_rng\(", to_stan(self._program.transformed_data)):
            raise EngineError(
                "CmdStan cannot keep random transformed data fixed between runs, and stanli cannot "
                "run this program. Draw those values beforehand and pass them as data."
            )
        else:
            declared = _declared(self._program.generated_quantities)
            rows, failures = self._compiled.generate(given, declared, seeds, restart)
        failed = np.zeros(len(rows), dtype=bool)
        failed[list(failures)] = True
        rows[failed] = np.nan
        error = failures[min(failures)] if failures else ""
        return Generated(split(rows, self.generated), failed, error)

    def _given(self, values: Mapping[str, Array], draws: int | None = None) -> Array:
        rows = join(values, self.parameters, draws)
        if any(kind in self._code for kind in FRAGILE):  # spares most programs a parse
            restore(split(rows, self.parameters), self._program.parameters)
        return rows

    def _points(self, whole: HostedInterpreter, given: Array) -> tuple[HostedInterpreter, Array]:
        """A handle that generates, and its points for the rows of parameters `given`."""
        self._patience -= given.size
        if self._patience > 0 or not given.size or self._direct is None:
            return whole, whole.unconstrain(given)
        # A point holds arrays last index fastest, but each matrix in them column by column.
        matrices = {d.name for d in self._program.parameters if is_matrix(d.type)}
        blocks = [
            (value.swapaxes(-1, -2) if name in matrices else value).reshape(len(given), -1)
            for name, value in split(given, self.parameters).items()
        ]
        return self._direct, np.ascontiguousarray(np.hstack(blocks))

    @cached_property
    def _direct(self) -> HostedInterpreter | None:
        with suppress(StanflowError):
            handle = HostedInterpreter(without_transforms(self._code), self._inputs)
            return None if handle.lost else handle
        return None

    def _rows(self, points: Array) -> Array:
        return np.ascontiguousarray(points, dtype=float).reshape(len(points), self.size)

    def _beyond_parameters(self, shapes: Shapes) -> Shapes:
        return {name: shape for name, shape in shapes.items() if name not in self.parameters}

    @cached_property
    def _program(self) -> Program:
        return parse(self._code)

    @cached_property
    def _compiled(self) -> Compiled:
        parameters = _declared(self._program.parameters)
        return Compiled(self._code, self._inputs.json, self._inputs.seed, parameters)

    @cached_property
    def _transforms(self) -> HostedInterpreter | None:
        """CmdStan has no call that maps between the two scales."""
        with suppress(CannotRunError):
            return self._interpreter or for_transforms(self._code, self._inputs)
        return None

    def _require_transforms(self) -> HostedInterpreter:
        if self._transforms is None:
            raise EngineError(
                "neither stanli nor CmdStan can map these parameters to the unconstrained scale. "
                "Declare a stochastic matrix as an array of simplexes, and tuples and complex "
                "parameters as separate real variables."
            )
        return self._transforms

    @cached_property
    def _transformer(self) -> "Evaluator":
        """The transformed parameters as generated quantities, which alone CmdStan can recompute."""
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


def _declared(block: Iterable[object]) -> set[str]:
    return {statement.name for statement in block if isinstance(statement, Declaration)}
