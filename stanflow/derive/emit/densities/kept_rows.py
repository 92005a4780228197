"""A loop over observations as one vectorised statement for the rows that a refit keeps.

    for (n in 1:N) y[n] ~ normal(a + b * x[n], s);      y[rows] ~ normal(a + b * x[rows], s);

Its gradient costs a fraction of the loop's. Any loop of another form is left as it is.
"""

from dataclasses import dataclass

from stanflow.derive.distributions import FAMILIES
from stanflow.derive.normalize.scalarise import is_users
from stanflow.derive.syntax.build import ONE, expr
from stanflow.derive.syntax.scope import INT, Kind, Scope, is_elementwise
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Binary,
    Call,
    Declaration,
    Expr,
    For,
    Increment,
    Index,
    Statement,
    Type,
    Unary,
    Variable,
)
from stanflow.language.walk import names

_SCALAR_ONLY = ("hypergeometric",)


class _NotVectorisedError(Exception):
    """Stan has no such expression for many rows at once."""


def listing(rows: str, mask: str) -> Declaration:
    """The positions at which `mask` is 1. They come first in its descending order."""
    kept = expr("sum(mask)", mask=Variable(mask))
    value = expr("sort_asc(head(sort_indices_desc(mask), kept))", mask=Variable(mask), kept=kept)
    return Declaration(Type("int", dims=(kept,)), rows, value)


def vectorised(scope: Scope, loop: For, rows: dict[str, str]) -> Statement | None:
    """The loop as one statement, if it gives each element of an outcome a plain density.

    `rows` names the list of the kept positions, for each outcome that has one axis.
    """
    match loop.body:
        case (Term(owner=Index(Variable(y), (Variable(n),))) as term,):
            density = None if term.weight or term.truncation else term.density
            whole = (ONE, *scope.shape_of(y))
        case _:
            return None
    if y not in rows or n != loop.variable or (loop.lower, loop.upper) != whole or not density:
        return None
    family = FAMILIES.get(density.family)
    if not family or any(family.ranks) or family.name in _SCALAR_ONLY or is_users(scope, density):
        return None
    if n not in names(density.variate):
        return None
    try:
        args = map(_Rows(scope, n, Variable(rows[y])).of, (density.variate, *density.args))
        return Increment("target", Call(family.density.replace("_lp", "_lup"), tuple(args)))
    except _NotVectorisedError:
        return None


@dataclass(frozen=True)
class _Rows:
    """Scalar expressions in a loop's `counter`, as containers over the `rows`."""

    scope: Scope
    counter: str
    rows: Expr

    def of(self, value: Expr) -> Expr:
        """Integers become an array and reals a vector. A value that all rows share stays."""
        return self._picked(value) if self.scope.kind(value) == INT else self._vector(value)

    def _varies(self, value: Expr) -> bool:
        return self.counter in names(value)

    def _picked(self, value: Expr) -> Expr:
        """The counter, or an element that is picked by it along one axis."""
        match value:
            case _ if not self._varies(value):
                return value
            case Variable():
                return self.rows
            case Index(base, indices) if not self._varies(base) and not self.scope.rank(value):
                if sum(map(self._varies, indices)) == 1:
                    return Index(base, tuple(map(self._picked, indices)))
        raise _NotVectorisedError

    def _vector(self, value: Expr) -> Expr:
        if not self._varies(value):
            if self.scope.rank(value):
                raise _NotVectorisedError
            return value
        match value:
            case Index(base, (_,)) if self.scope.kind(base) == Kind("vector"):
                return self._picked(value)
            case Index() | Variable():
                return expr("to_vector(x)", x=self._picked(value))
            case _ if self.scope.kind(value) == INT:  # its division would be that of reals
                pass
            case Unary("-", operand):
                return Unary("-", self._vector(operand))
            case Binary("+" | "-" | "*" | "/" as op, left, right):
                dotted = self._varies(right) and (op == "/" or (op == "*" and self._varies(left)))
                return Binary(f".{op}" if dotted else op, self._vector(left), self._vector(right))
            case Call(name, (arg,)) if is_elementwise(value) and not self.scope.function(value):
                return Call(name, (self._vector(arg),))
        raise _NotVectorisedError
