"""A program as plain statements and terms, every variable named once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.elements import length
from stanflow.derive.syntax.scope import Scope
from stanflow.language.tree import (
    Declaration,
    Expr,
    Program,
    Type,
)


@dataclass(frozen=True)
class Flat:
    """`setup` is the transformed data, and `transformed` the transformed parameters."""

    program: Program
    scope: Scope
    setup: Body
    transformed: Body
    model: Body

    @property
    def body(self) -> Body:
        return self.transformed + self.model

    def map(self, change: Callable[[Body], Body]) -> "Flat":
        """The same program with its transformed parameters and its model each changed."""
        return replace(self, transformed=change(self.transformed), model=change(self.model))


def local(scope: Scope, stem: str, value: Expr) -> Declaration:
    """A new variable that holds `value`."""
    kind = scope.kind(value)
    sizes = tuple(length(scope, value, axis) for axis in range(kind.rank))
    declared = Type(kind.base, sizes[kind.dims :], sizes[: kind.dims])
    return scope.add(Declaration(declared, scope.fresh(stem), value))
