"""A program as plain statements and terms, in which every variable has a unique name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.elements import lengths
from stanflow.derive.syntax.flow import expand
from stanflow.derive.syntax.scope import Scope
from stanflow.language.tree import Declaration, Expr, Program, Statement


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

    def expand[S: Statement](
        self, kind: type[S], change: Callable[[S], Iterable[Statement]]
    ) -> "Flat":
        """The same program with each statement of one kind replaced by any number of others."""
        return self.map(lambda body: expand(body, kind, change))


def local(scope: Scope, stem: str, value: Expr) -> Declaration:
    """A new variable that holds `value`."""
    declared = scope.kind(value).sized(lengths(scope, value))
    return scope.add(Declaration(declared, scope.fresh(stem), value))
