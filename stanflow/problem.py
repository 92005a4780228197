"""A program with its data, labels and derivations: frozen, and fit to send to another process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from stanflow import engines
from stanflow.binding import Binding
from stanflow.binding.expressions import evaluate
from stanflow.derive.result import Derivation, Outcome, Refusal
from stanflow.derive.scope import shape
from stanflow.errors import EngineError, NotDerivableError, ProgramError, StanflowError
from stanflow.language import Source, parse
from stanflow.language.tree import Call, Declaration, Program, Span
from stanflow.language.walk import find

if TYPE_CHECKING:
    from stanflow.derive.measure.candidates import Probe
    from stanflow.derive.recognize.recognized import Recognized

DEFAULT_SEED = 84735
ENGINES = ("cmdstan", "stanli")


def read_program(source: Source) -> Program:
    """The tree of a program that Stan accepts; otherwise Stan's message at the user's line."""
    try:
        engines.validate(source.text)
    except ProgramError as error:
        raise ProgramError(source.restate(str(error))) from None
    program = parse(source)
    if program == Program():
        raise ProgramError(f"{source.name} is empty: a Stan program needs at least a model block")
    return program


@dataclass(frozen=True)
class Problem:
    """Everything that a fit is a fit of.

    `chosen_outcomes` are the user's, if they named any. `withheld` says why the derivations failed
    verification, and `data_seed` fixes any random numbers in the transformed data.
    """

    name: str
    source: Source
    binding: Binding
    engine: str = "cmdstan"
    chosen_outcomes: tuple[str, ...] | None = None
    withheld: Refusal | None = None
    data_seed: int = 1

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise StanflowError(f"unknown engine {self.engine!r}: use 'cmdstan' or 'stanli'")

    @cached_property
    def program(self) -> Program:
        return parse(self.source)

    @cached_property
    def derivation(self) -> Derivation:
        from stanflow.derive.derivation import derive, refuse_all

        try:
            derivation = derive(self.program, self.observations)
        except Exception as error:  # the fit itself is sound, and must not be lost to this
            derivation = refuse_all(self._fault(f"{type(error).__name__}: {error}"))
        return derivation.withhold(self.withheld) if self.withheld else derivation

    def observations(self, outcomes: Sequence[str] = ()) -> Recognized:
        """What the derived programs are written from. Raises the refusal of them all, if any."""
        from stanflow.derive.derivation import observe

        chosen = outcomes or self.chosen_outcomes
        return self.remember(
            f"observations of {chosen}",
            lambda: observe(self.program, chosen, self._empty, self.probe),
        )

    @property
    def probe(self) -> Probe:
        from stanflow.probe import EngineProbe

        fallback = self.engine == "cmdstan"
        return self.remember(
            "probe", lambda: EngineProbe(self.program, self.data, self.data_seed, fallback)
        )

    @property
    def _empty(self) -> list[str]:
        """The parameters that have no elements with these data."""
        return [
            declaration.name
            for declaration in self.program.parameters
            if any(evaluate(size, self.data) == 0 for size in shape(declaration.type))
        ]

    @property
    def data(self) -> dict[str, Any]:
        return self.binding.data

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.derivation.outcomes

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        """The top-level variables of every block but the model block."""
        program = self.program
        statements: Sequence[object] = (
            *program.data,
            *program.transformed_data,
            *program.parameters,
            *program.transformed_parameters,
            *program.generated_quantities,
        )
        return {s.name: s for s in statements if isinstance(s, Declaration)}

    @property
    def random_data(self) -> Call | None:
        """A call that makes the transformed data depend on the seed, if there is one."""
        calls = find(Call, self.program.transformed_data)
        return next((call for call in calls if call.name.endswith("_rng")), None)

    def under_seed(self, seed: int) -> Problem:
        """The problem with the transformed data that a sampler makes under `seed`."""
        return replace(self, data_seed=seed) if self.random_data else self

    def refit_seed(self, seed: int) -> int:
        """`seed`, unless that would make other transformed data than those that were fitted."""
        return self.data_seed if self.random_data else seed

    def with_data(self, **values: Any) -> Problem:
        """The same program and labels on other values."""
        problem = replace(self, binding=self.binding.with_data(**values))
        vars(problem).update(program=self.program, derivation=self.derivation)
        return problem

    def remember[T](self, key: str, make: Callable[[], T]) -> T:
        """What `make` gave this thread before. It is not sent along to another process."""
        kept = vars(self).setdefault("_kept", {})
        slot = (key, threading.get_ident())
        if slot not in kept:
            kept[slot] = make()
        return cast(T, kept[slot])

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_kept", "program")
        }

    def error(self, refusal: Refusal) -> NotDerivableError:
        """A refusal as an error that shows the user's line."""
        return NotDerivableError(self.source.render(refusal.span, refusal.reason, refusal.remedy))

    def require(self, derived: str | Refusal) -> str:
        """The text of a derived program, or its refusal raised."""
        if isinstance(derived, Refusal):
            raise self.error(derived)
        return derived

    def evaluator(self, code: str | Refusal | None = None) -> engines.Evaluator:
        """The user's program, or a derived one, ready to evaluate on this problem's data."""
        text = self.source.text if code is None else self.require(code)
        fallback = self.engine == "cmdstan"
        try:
            return engines.Evaluator(text, self.data, seed=self.data_seed, fallback=fallback)
        except ProgramError as error:
            if code is None:
                raise
            raise self.error(self._fault(str(error).splitlines()[-1])) from error
        except EngineError as error:
            if code is not None:
                self.evaluator()  # the same obstacle in the user's program has the user's line
                raise
            raise EngineError(self.source.locate(str(error))) from None

    def _fault(self, what: str) -> Refusal:
        return Refusal(
            next((statement.span for statement in self.program.model), Span()),
            f"stanflow failed to derive from this program ({what})",
            "define `log_lik` and `y_rep` in generated quantities, and please report the program",
        )
