"""Handles on stanli's models, which live in a worker so that a crash or a hang stays there."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self, cast
from weakref import WeakKeyDictionary, finalize

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.conform import expected_shape
from stanflow.engines.columns import Shapes, to_json
from stanflow.engines.stanli import interpreter, residents
from stanflow.engines.stanli.budget import Budget, OverBudgetError
from stanflow.engines.stanli.clearance import rewrites
from stanflow.engines.stanli.clearance.cleared import may_be_fused, require_cleared
from stanflow.engines.stanli.interpreter import CannotRunError, Interpreter
from stanflow.engines.workers.pool import stanli_worker
from stanflow.engines.workers.worker import Worker, WorkerDiedError
from stanflow.errors import EngineError
from stanflow.language import parse, to_stan

_BUILD_COST = 40  # building a model is budgeted as this many evaluations


@dataclass
class _Register:
    """The numbers of the objects in one worker, and of those that are no longer needed."""

    present: set[int] = field(default_factory=set)
    unwanted: list[int] = field(default_factory=list)

    def take_unwanted(self) -> list[int]:
        numbers = [self.unwanted.pop() for _ in range(len(self.unwanted))]
        self.present.difference_update(numbers)
        return numbers


_numbers = itertools.count()
_registers: WeakKeyDictionary[Worker, _Register] = WeakKeyDictionary()
_over_budget: dict[tuple[bytes, bool], str] = {}


@lru_cache(maxsize=64)
def validate(code: str) -> None:
    """Raise ProgramError with stanc's own message unless Stan accepts `code`."""
    try:
        stanli_worker().call(interpreter.validate, code)
    except WorkerDiedError as how:
        raise EngineError(f"the process in which stanc read the program {how}.") from None


@dataclass(frozen=True)
class Inputs:
    """What stanli is given beside a program. `fallback` says whether CmdStan can take over."""

    data: Mapping[str, Any]
    seed: int
    fallback: bool

    @cached_property
    def json(self) -> str:
        return to_json(self.data)


class Hosted[T]:
    """The object `kind(code, data, seed)` in this thread's worker. A new worker makes it again.

    Raises CannotRunError if the program is not cleared, passes its budget, or crashes stanli.
    """

    def __init__(self, kind: Callable[[str, str, int], T], code: str, inputs: Inputs) -> None:
        try:
            require_cleared(code, inputs.data)
            rewritten = rewrites.avoid_faults(_without_empty_multipliers(code, inputs))
            validate(rewritten)  # the worker keeps the translation for the model
        except Exception:
            validate(code)  # for an invalid program, stanc's message on the original comes first
            raise
        self._code, self._inputs = code, inputs
        fused = may_be_fused(code)
        self._recipe = kind, (rewritten, inputs.json, inputs.seed), fused
        self._build_cost = _BUILD_COST * (3 if fused is None else 1)
        self._number = next(_numbers)
        self._budget = Budget(inputs.json.count(",") + 1, inputs.fallback, code)
        if _over_budget and self._key in _over_budget:
            raise CannotRunError(_over_budget[self._key])

    def call[R](
        self,
        function: Callable[..., R],
        *arguments: object,
        evaluations: float = 1,
        outputs: float = 0,
        seconds: float = 0,
        hear: Callable[[Any], object] = lambda note: None,
    ) -> R:
        """Call `function(object, *arguments)` in the worker.

        Its budget grows with the `evaluations` of the model, its `outputs`, and `seconds`.
        """
        worker = stanli_worker()
        register = _registers.setdefault(worker, _Register())
        try:
            if self._number not in register.present:
                watch = self._budget.watch(worker, self._build_cost)
                unwanted = register.take_unwanted()
                worker.call(residents.create, self._number, *self._recipe, unwanted, watch=watch)
                register.present.add(self._number)
                finalize(self, register.unwanted.append, self._number)
            watch = self._budget.watch(worker, evaluations, outputs, seconds)
            request = self._number, function, arguments, register.take_unwanted()
            return cast(R, worker.call(residents.call, *request, hear=hear, watch=watch))
        except WorkerDiedError as how:
            raise CannotRunError(f"its process {how}") from None
        except OverBudgetError as how:
            _over_budget[self._key] = str(how)
            raise CannotRunError(str(how)) from None

    @property
    def _key(self) -> tuple[bytes, bool]:
        text = self._code + self._inputs.json
        return hashlib.sha256(text.encode()).digest(), self._inputs.fallback


class HostedInterpreter(Hosted[Interpreter]):
    """The methods of `Interpreter`, called from the parent process.

    `first_density` is the first point at which it gave a finite log density, with that density.
    """

    def __init__(self, code: str, inputs: Inputs) -> None:
        super().__init__(Interpreter, code, inputs)
        self.first_density: tuple[Array, float] | None = None
        self.size, self._output_fault, self._widths = self.call(Interpreter.describe)

    def require_outputs(self) -> Self:
        """Raise CannotRunError unless stanli can compute all of the program's outputs."""
        if self._output_fault:
            raise CannotRunError(self._output_fault)
        return self

    def shapes(self, transformed: bool, generated: bool) -> Shapes:
        outputs = self._widths[transformed, generated]
        return self.call(Interpreter.shapes, transformed, generated, outputs=10 * outputs)

    def log_density(self, point: Array) -> float:
        value = self.call(Interpreter.log_density, point)
        self._record_first([point], [value])
        return value

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.call(Interpreter.log_density_gradient, point)
        self._record_first([point], [value])
        return value, gradient

    def log_densities(self, points: Array) -> Array:
        method = Interpreter.log_densities
        values = self.call(method, points, evaluations=len(points), outputs=points.size)
        self._record_first(points, values)
        return values

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        method = Interpreter.log_densities_and_gradients
        both = self.call(method, points, evaluations=3 * len(points), outputs=points.size)
        self._record_first(points, both[0])
        return both

    def _record_first(self, points: Iterable[Array], values: Iterable[float]) -> None:
        if self.first_density is None:
            finite = (pair for pair in zip(points, values, strict=True) if math.isfinite(pair[1]))
            self.first_density = next(((np.array(point), value) for point, value in finite), None)

    def unconstrain(self, rows: Array) -> Array:
        return self.call(Interpreter.unconstrain, rows, outputs=10 * rows.size)

    def constrain(
        self, points: Array, transformed: bool, generated: bool, seeds: Sequence[int]
    ) -> tuple[Array, dict[int, str]]:
        rows = np.empty((len(points), self._widths[transformed, generated]))

        def store(note: tuple[int, Array]) -> None:
            first, block = note
            rows[first : first + len(block)] = block

        request = Interpreter.constrain, points, transformed, generated, seeds
        return rows, self.call(*request, evaluations=len(points), outputs=rows.size, hear=store)


def for_transforms(code: str, inputs: Inputs) -> HostedInterpreter:
    """An interpreter for the parameters' declarations alone, which is enough to transform them."""
    program = rewrites.declarations_only(parse(code))
    needed = {declaration.name: inputs.data[declaration.name] for declaration in program.data}
    return HostedInterpreter(to_stan(program), replace(inputs, data=needed))


def _without_empty_multipliers(code: str, inputs: Inputs) -> str:
    """Drop the multipliers of empty parameters, since stanli would read past their end."""
    if "multiplier" not in code:
        return code
    program = parse(code)
    scaled = [d for d in program.parameters if d.type.multiplier]
    shapes = {d.name: expected_shape(d.type, inputs.data) for d in scaled}
    empty = {name for name, shape in shapes.items() if 0 in shape}
    if any(None in shape for shape in shapes.values()):  # only Stan can work these out
        plain = for_transforms(to_stan(rewrites.without_multipliers(program, shapes)), inputs)
        empty = shapes.keys() - plain.shapes(False, False).keys()
    return to_stan(rewrites.without_multipliers(program, empty)) if empty else code
