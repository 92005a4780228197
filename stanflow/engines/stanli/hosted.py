"""stanli as this process sees it: objects in a worker, so that no fault of theirs can reach us."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, cast
from weakref import WeakKeyDictionary, finalize

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.conform import expected_shape
from stanflow.engines.columns import Shapes, to_json
from stanflow.engines.stanli import interpreter, residents
from stanflow.engines.stanli.budget import Budget, OverBudgetError
from stanflow.engines.stanli.clearance.cleared import require_cleared
from stanflow.engines.stanli.clearance.rewrites import (
    declarations_only,
    mended,
    without_multipliers,
)
from stanflow.engines.stanli.interpreter import CannotRunError, Interpreter
from stanflow.engines.workers.pool import stanli_worker
from stanflow.engines.workers.worker import Worker, WorkerDiedError
from stanflow.errors import EngineError
from stanflow.language import parse, to_stan

_BUILD = 40  # building costs as much as so many evaluations


@dataclass
class _Register:
    """The numbers of the objects in one worker, and of those that it may let go."""

    present: set[int] = field(default_factory=set)
    unwanted: list[int] = field(default_factory=list)

    def leaving(self) -> list[int]:
        gone = [self.unwanted.pop() for _ in range(len(self.unwanted))]
        self.present.difference_update(gone)
        return gone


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
    """`kind(code, data, seed)` in this thread's worker; made again if that has been replaced.

    CannotRunError if the program is not cleared, passes its budget, or crashes stanli.
    """

    def __init__(self, kind: Callable[[str, str, int], T], code: str, inputs: Inputs) -> None:
        validate(code)
        require_cleared(code, inputs.data)
        self._code, self._inputs = code, inputs
        given = mended(_without_empty_multipliers(code, inputs))
        self._make = partial(kind, given, inputs.json, inputs.seed)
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
        """`function(object, *arguments)`. The three numbers set its budget."""
        worker = stanli_worker()
        register = _registers.setdefault(worker, _Register())
        try:
            if self._number not in register.present:
                watch = self._budget.watch(worker, _BUILD, 0, 0)
                worker.call(
                    residents.admit, self._number, self._make, register.leaving(), watch=watch
                )
                register.present.add(self._number)
                finalize(self, register.unwanted.append, self._number)
            watch = self._budget.watch(worker, evaluations, outputs, seconds)
            request = self._number, function, arguments, register.leaving()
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
    """The calls of `Interpreter`. `lost` says why its outputs cannot be used, if so.

    `anchor` is the first point at which it gave a finite log density, with that density.
    """

    def __init__(self, code: str, inputs: Inputs) -> None:
        super().__init__(Interpreter, code, inputs)
        self.anchor: tuple[Array, float] | None = None
        self.size, self.lost, self._widths = self.call(Interpreter.describe)

    def shapes(self, transformed: bool, generated: bool) -> Shapes:
        outputs = self._widths[transformed, generated]
        return self.call(Interpreter.shapes, transformed, generated, outputs=10 * outputs)

    def log_density(self, point: Array) -> float:
        value = self.call(Interpreter.log_density, point)
        self._note([point], [value])
        return value

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.call(Interpreter.log_density_gradient, point)
        self._note([point], [value])
        return value, gradient

    def log_densities(self, points: Array) -> Array:
        each = Interpreter.log_densities
        values = self.call(each, points, evaluations=len(points), outputs=points.size)
        self._note(points, values)
        return values

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        each = Interpreter.log_densities_and_gradients
        both = self.call(each, points, evaluations=3 * len(points), outputs=points.size)
        self._note(points, both[0])
        return both

    def _note(self, points: Iterable[Array], values: Iterable[float]) -> None:
        if self.anchor is None:
            finite = (pair for pair in zip(points, values, strict=True) if math.isfinite(pair[1]))
            self.anchor = next(((np.array(point), value) for point, value in finite), None)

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
    """stanli on as little of a program as declares its parameters."""
    program = declarations_only(parse(code))
    needed = {declaration.name: inputs.data[declaration.name] for declaration in program.data}
    return HostedInterpreter(to_stan(program), replace(inputs, data=needed))


def _without_empty_multipliers(code: str, inputs: Inputs) -> str:
    """stanli reads past the end of an empty parameter's multiplier."""
    if "multiplier" not in code:
        return code
    program = parse(code)
    scaled = [d for d in program.parameters if d.type.multiplier]
    shapes = {d.name: expected_shape(d.type, inputs.data) for d in scaled}
    empty = {name for name, shape in shapes.items() if 0 in shape}
    if any(None in shape for shape in shapes.values()):  # only Stan can work these out
        plain = for_transforms(to_stan(without_multipliers(program, shapes)), inputs)
        empty = shapes.keys() - plain.shapes(False, False).keys()
    return to_stan(without_multipliers(program, empty)) if empty else code
