"""A Stan program as immutable data. Positions are remembered but stay out of equality."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Span:
    """Where a node was written: the user's file and line, and offsets into `Source.text`."""

    file: str = ""
    line: int = 0
    column: int = 0
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Node:
    span: Span = field(default=Span(), compare=False, repr=False, kw_only=True)


# Expressions. Parentheses leave no node: the printer puts back those that precedence needs.


@dataclass(frozen=True)
class Expr(Node):
    pass


@dataclass(frozen=True)
class Literal(Expr):
    """An unsigned number as written (`3`, `1e-3`, `2i`), or a string with its quotes."""

    text: str


@dataclass(frozen=True)
class Variable(Expr):
    name: str


@dataclass(frozen=True)
class Unary(Expr):
    """Prefix `-`, `+` or `!`, or the postfix transpose `'`."""

    op: str
    operand: Expr


@dataclass(frozen=True)
class Binary(Expr):
    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Conditional(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Call(Expr):
    """A call, `target()` included. The bar of `f_lpdf(y | ...)` follows from the name."""

    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Slice(Expr):
    """`lower:upper` as an index; either end may be open."""

    lower: Expr | None
    upper: Expr | None


@dataclass(frozen=True)
class Index(Expr):
    base: Expr
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Projection(Expr):
    """`base.1`, an element of a tuple."""

    base: Expr
    slot: int


@dataclass(frozen=True)
class Collection(Expr):
    """`{a, b}`, `[a, b]` or `(a, b)`, told apart by the opening bracket."""

    bracket: str
    items: tuple[Expr, ...]


# Types


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class UnsizedType(Node):
    """A type in a function's signature; `array[,] real` has rank 2. May be `void`."""

    name: str
    rank: int = 0
    slots: tuple[UnsizedType, ...] = ()


# Statements


@dataclass(frozen=True)
class Statement(Node):
    pass


@dataclass(frozen=True)
class Declaration(Statement):
    """One variable; `real a, b;` is read as two declarations."""

    type: Type
    name: str
    value: Expr | None = None


@dataclass(frozen=True)
class Assignment(Statement):
    target: Expr
    op: str
    value: Expr


@dataclass(frozen=True)
class Tilde(Statement):
    """`variate ~ distribution(args) T[lower, upper];`, with the truncation held as a slice."""

    variate: Expr
    distribution: str
    args: tuple[Expr, ...]
    truncation: Slice | None = None


@dataclass(frozen=True)
class Increment(Statement):
    """`target += value;` or `jacobian += value;`."""

    accumulator: str
    value: Expr


@dataclass(frozen=True)
class CallStatement(Statement):
    """A void call; `print`, `reject` and `fatal_error` too."""

    call: Call


@dataclass(frozen=True)
class Return(Statement):
    value: Expr | None = None


@dataclass(frozen=True)
class Jump(Statement):
    """`break` or `continue`."""

    keyword: str


@dataclass(frozen=True)
class If(Statement):
    """Bodies are sequences, braces or not; `else if` is an `otherwise` of one `If`."""

    condition: Expr
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class For(Statement):
    variable: str
    lower: Expr
    upper: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class ForEach(Statement):
    variable: str
    container: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class While(Statement):
    condition: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Block(Statement):
    """`{ ... }`, or `profile("name") { ... }` with the name kept in its quotes."""

    body: tuple[Statement, ...]
    profile: str | None = None


@dataclass(frozen=True)
class Comment(Statement):
    """A `//` line in generated code. The parser drops comments and empty statements."""

    text: str


# Programs


@dataclass(frozen=True)
class Argument(Node):
    type: UnsizedType
    name: str
    data_only: bool = False


@dataclass(frozen=True)
class Function(Node):
    """A definition, or a forward declaration when `body` is None."""

    returns: UnsizedType
    name: str
    arguments: tuple[Argument, ...]
    body: tuple[Statement, ...] | None


@dataclass(frozen=True)
class Program(Node):
    """The seven blocks; an absent block and an empty one are the same."""

    functions: tuple[Function, ...] = ()
    data: tuple[Declaration, ...] = ()
    transformed_data: tuple[Statement, ...] = ()
    parameters: tuple[Declaration, ...] = ()
    transformed_parameters: tuple[Statement, ...] = ()
    model: tuple[Statement, ...] = ()
    generated_quantities: tuple[Statement, ...] = ()
