"""A program with its data, labels and derivations: frozen, and fit to send to another process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from stanflow import engines
from stanflow.binding import Binding
from stanflow.binding.data_block.expressions import evaluate
from stanflow.binding.placeholders import placeholder
from stanflow.derive.result import Derivation, Outcome, Refusal
from stanflow.derive.syntax.scope import shape
from stanflow.errors import EngineError, NotDerivableError, ProgramError
from stanflow.language import Source, parse
from stanflow.language.tree import Call, Declaration, Program, Span
from stanflow.language.walk import find

if TYPE_CHECKING:
    from stanflow.derive.measure.candidates import Probe
    from stanflow.derive.recognize.recognized import Recognized
    from stanflow.derive.reparameterize.programs import Reparameterization

DEFAULT_SEED = 84735
_DERIVATION, _ORIGINAL = "derivation", "copied from"
_SHORT = range(1, 31)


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


class Cache:
    """Values that are costly to make. Only the derivation goes along to another process."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get[T](self, key: str, make: Callable[[], T]) -> T:
        """The value under `key`, which `make` gives the first time."""
        if key not in self._values:
            self._values[key] = make()
        return cast(T, self._values[key])

    def __getstate__(self) -> dict[str, Any]:
        return {"_values": {k: value for k, value in self._values.items() if k == _DERIVATION}}


@dataclass(frozen=True)
class Problem:
    """A program with its data, and the choices that decide what is derived from it.

    `chosen_outcomes` are the user's, if they named any. `withheld` says why the derivations failed
    verification, and `data_seed` fixes any random numbers in the transformed data. `cache` keeps
    what follows from the other fields, and a problem made by `replace` starts with an empty one.
    """

    name: str
    source: Source
    binding: Binding
    engine: str = "cmdstan"
    chosen_outcomes: tuple[str, ...] | None = None
    withheld: Refusal | None = None
    data_seed: int = 1
    cache: Cache = field(default_factory=Cache, init=False, repr=False, compare=False)

    @property
    def program(self) -> Program:
        """The syntax tree of the source."""
        return self.cache.get("program", lambda: parse(self.source))

    @property
    def derivation(self) -> Derivation:
        """What is known of the program, and each program that is derived from it."""
        return self.cache.get(_DERIVATION, self._derive)

    def _derive(self) -> Derivation:
        from stanflow.derive.derivation import derive, refuse_all

        if self.with_placeholders is not self:
            return self.with_placeholders.derivation
        try:
            derivation = derive(self.program, self.observations)
        except Exception as error:  # the fit itself is sound, and must not be lost to this
            derivation = refuse_all(self._fault(f"{type(error).__name__}: {error}"))
        return derivation.withhold(self.withheld) if self.withheld else derivation

    @property
    def with_placeholders(self) -> Problem:
        """The problem with made-up values for any outcomes that it lacks, so that Stan can load it.

        Results must come from `quantities.prior.design.for_simulation`, which vets this.
        """
        if self.binding.absent.keys() <= self.data.keys():
            return self
        return self.cache.get(
            "placeholders",
            lambda: replace(self, binding=self.binding.with_data(**self.placeholders())),
        )

    def placeholders(self, *, other: bool = False) -> dict[str, Any]:
        absent = (self.declarations[name] for name in self.binding.absent)
        return {d.name: placeholder(d, self.data, other=other) for d in absent}

    def observations(self, outcomes: Sequence[str] = ()) -> Recognized:
        """The program's terms with their roles and laws, from which all else is derived.

        A copy on other data has those of its original, as it has its derivation. Raises
        RefusedError if nothing can be derived.
        """
        from stanflow.derive.derivation import observe

        if original := self._original:
            return original.observations(outcomes)
        chosen = outcomes or self.chosen_outcomes
        return self.cache.get(
            f"observations of {chosen}",
            lambda: observe(self.program, chosen, self._empty, self.probe),
        )

    @property
    def reparameterization(self) -> Reparameterization | None:
        """The program in other coordinates, if it has hierarchical effects that can take them."""
        return self.cache.get("reparameterization", self._reparameterize)

    def _reparameterize(self) -> Reparameterization | None:
        from stanflow.derive.reparameterize.effects import Hierarchy
        from stanflow.derive.reparameterize.programs import Reparameterization
        from stanflow.engines.stanli.clearance.cleared import require_cleared
        from stanflow.engines.stanli.clearance.rewrites import without_generated

        with suppress(Exception):  # the program can always be sampled as it is written
            if not self.random_data and (hierarchy := Hierarchy(self.program, self._short)).effects:
                form = Reparameterization(hierarchy)
                engines.validate(form.sampled)
                require_cleared(without_generated(form.sampled), self.data)  # stanli must test it
                return form
        return None

    def first_sampled(self, *, reparameterize: bool = True) -> str:
        """The program that NUTS runs first. A centred hierarchy gets other coordinates at once."""
        form = self.reparameterization if reparameterize else None
        return form.sampled if form and any(e.centred for e in form.effects) else self.source.text

    @property
    def probe(self) -> Probe:
        from stanflow.probe import EngineProbe

        fallback = self.engine == "cmdstan"
        return self.cache.get(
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
    def _short(self) -> list[str]:
        """The parameters whose every axis is known to be short with these data, and not empty."""
        return [
            declaration.name
            for declaration in self.program.parameters
            if all(evaluate(size, self.data) in _SHORT for size in shape(declaration.type))
        ]

    @property
    def data(self) -> dict[str, Any]:
        return self.binding.data

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.derivation.outcomes

    @property
    def declarations(self) -> dict[str, Declaration]:
        """The top-level variables of every block but the model block."""
        return self.cache.get("declarations", self._declarations)

    def _declarations(self) -> dict[str, Declaration]:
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
        """The same program, labels and derivation, on other values of some data."""
        return self.with_binding(self.binding.with_data(**values))

    def with_binding(self, binding: Binding) -> Problem:
        """The same program and derivation, on other data and labels."""
        return self._copy(binding, self.derivation)

    def with_derivation(self, derivation: Derivation) -> Problem:
        """The same problem with other derived programs, as when some are withheld."""
        return self._copy(self.binding, derivation)

    def _copy(self, binding: Binding, derivation: Derivation) -> Problem:
        problem = replace(self, binding=binding)
        problem.cache.get("program", lambda: self.program)
        problem.cache.get(_DERIVATION, lambda: derivation)
        problem.cache.get(_ORIGINAL, lambda: self._original or self)
        return problem

    @property
    def _original(self) -> Problem | None:
        return self.cache.get(_ORIGINAL, lambda: None)

    def error(self, refusal: Refusal) -> NotDerivableError:
        """A refusal as an error that shows the user's line."""
        message = self.source.render(refusal.span, refusal.reason, refusal.remedy)
        return NotDerivableError(message, refusal)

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
