"""A Stan program as immutable data. Positions are remembered but stay out of equality."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Span:
    """Where a node was written: the user's file and line, and offsets into `Source.text`."""

    file: str = ""
    line: int = 0
    column: int = 0
    start: int = 0
    end: int = 0


@dataclass(frozen=True, eq=False)
class Node:
    """Compared, hashed and pickled without recursion, since a long sum is a very deep tree."""

    span: Span = field(default=Span(), compare=False, repr=False, kw_only=True)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return all(a == b for a, b in zip(_flatten(self), _flatten(other), strict=True))

    def __hash__(self) -> int:
        return hash(tuple(_flatten(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unflatten, (list(_flatten(self, spans=True)),)


def _flatten(root: Node, *, spans: bool = False) -> Iterator[Any]:
    """Plain values as they are; a node or tuple as `(type, count)`, then its parts, last first."""
    stack: list[Any] = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, Node | tuple):
            parts = item if isinstance(item, tuple) else tuple(vars(item).values())[not spans :]
            stack += parts
            item = type(item), len(parts)
        yield item


def _unflatten(items: list[Any]) -> Any:
    stack: list[Any] = []
    for item in reversed(items):
        if isinstance(item, tuple):
            kind, first = item[0], len(stack) - item[1]
            stack, parts = stack[:first], stack[first:]
            item = tuple(parts) if kind is tuple else kind(*parts[1:], span=parts[0])
        stack.append(item)
    return stack[0]


# Expressions. Parentheses leave no node: the printer puts back those that precedence needs.


@dataclass(frozen=True, eq=False)
class Expr(Node):
    """The base class of every expression."""


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """An unsigned number as written (`3`, `1e-3`, `2i`), or a string with its quotes."""

    text: str


@dataclass(frozen=True, eq=False)
class Variable(Expr):
    name: str


@dataclass(frozen=True, eq=False)
class Unary(Expr):
    """Prefix `-`, `+` or `!`, or the postfix transpose `'`."""

    op: str
    operand: Expr


@dataclass(frozen=True, eq=False)
class Binary(Expr):
    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True, eq=False)
class Conditional(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """A call, `target()` included. The bar of `f_lpdf(y | ...)` follows from the name."""

    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Slice(Expr):
    """`lower:upper` as an index; either end may be open."""

    lower: Expr | None
    upper: Expr | None


@dataclass(frozen=True, eq=False)
class Index(Expr):
    base: Expr
    indices: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Projection(Expr):
    """`base.1`, an element of a tuple."""

    base: Expr
    slot: int


@dataclass(frozen=True, eq=False)
class Collection(Expr):
    """`{a, b}`, `[a, b]` or `(a, b)`, told apart by the opening bracket."""

    bracket: str
    items: tuple[Expr, ...]


# Types


@dataclass(frozen=True, eq=False)
class Type(Node):
    """A declared type: `array[dims] name<lower=..., ...>[sizes]`, or `tuple(slots)`."""

    name: str
    sizes: tuple[Expr, ...] = ()
    dims: tuple[Expr, ...] = ()
    lower: Expr | None = None
    upper: Expr | None = None
    offset: Expr | None = None
    multiplier: Expr | None = None
    slots: tuple[Type, ...] = ()


@dataclass(frozen=True, eq=False)
class UnsizedType(Node):
    """A type in a function's signature; `array[,] real` has rank 2. May be `void`."""

    name: str
    rank: int = 0
    slots: tuple[UnsizedType, ...] = ()


# Statements


@dataclass(frozen=True, eq=False)
class Statement(Node):
    """The base class of every statement, declarations included."""


@dataclass(frozen=True, eq=False)
class Declaration(Statement):
    """One variable; `real a, b;` is read as two declarations."""

    type: Type
    name: str
    value: Expr | None = None


@dataclass(frozen=True, eq=False)
class Assignment(Statement):
    target: Expr
    op: str
    value: Expr


@dataclass(frozen=True, eq=False)
class Tilde(Statement):
    """`variate ~ distribution(args) T[lower, upper];`, with the truncation held as a slice.

    `role` is the word of a comment `// @prior` or `// @likelihood` that follows the statement.
    """

    variate: Expr
    distribution: str
    args: tuple[Expr, ...]
    truncation: Slice | None = None
    role: str | None = None


@dataclass(frozen=True, eq=False)
class Increment(Statement):
    """`target += value;` or `jacobian += value;`."""

    accumulator: str
    value: Expr
    role: str | None = None


@dataclass(frozen=True, eq=False)
class CallStatement(Statement):
    """A void call; `print`, `reject` and `fatal_error` too."""

    call: Call
    role: str | None = None


@dataclass(frozen=True, eq=False)
class Return(Statement):
    value: Expr | None = None


@dataclass(frozen=True, eq=False)
class Jump(Statement):
    """`break` or `continue`."""

    keyword: str


@dataclass(frozen=True, eq=False)
class If(Statement):
    """Bodies are sequences, braces or not; `else if` is an `otherwise` of one `If`."""

    condition: Expr
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True, eq=False)
class For(Statement):
    variable: str
    lower: Expr
    upper: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class ForEach(Statement):
    variable: str
    container: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class While(Statement):
    condition: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Block(Statement):
    """`{ ... }`, or `profile("name") { ... }` with the name kept in its quotes."""

    body: tuple[Statement, ...]
    profile: str | None = None


@dataclass(frozen=True, eq=False)
class Comment(Statement):
    """A `//` line in generated code. The parser drops comments and empty statements."""

    text: str


# Programs


@dataclass(frozen=True, eq=False)
class Argument(Node):
    type: UnsizedType
    name: str
    data_only: bool = False


@dataclass(frozen=True, eq=False)
class Function(Node):
    """A definition, or a forward declaration when `body` is None."""

    returns: UnsizedType
    name: str
    arguments: tuple[Argument, ...]
    body: tuple[Statement, ...] | None


@dataclass(frozen=True, eq=False)
class Program(Node):
    """The seven blocks; an absent block and an empty one are the same."""

    functions: tuple[Function, ...] = ()
    data: tuple[Declaration, ...] = ()
    transformed_data: tuple[Statement, ...] = ()
    parameters: tuple[Declaration, ...] = ()
    transformed_parameters: tuple[Statement, ...] = ()
    model: tuple[Statement, ...] = ()
    generated_quantities: tuple[Statement, ...] = ()
