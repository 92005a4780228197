"""Making Stan syntax from templates."""

from collections.abc import Iterable
from functools import cache, reduce

from stanflow.language import parse_expression, parse_statements
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Declaration,
    Expr,
    Index,
    Literal,
    Slice,
    Statement,
    Type,
    Unary,
    Variable,
)
from stanflow.language.walk import substitute

type Body = tuple[Statement, ...]

ZERO = Literal("0")
ONE = Literal("1")
OPEN = Slice(None, None)
UNKNOWN = Call("not_a_number", ())

_expression = cache(parse_expression)
_statements = cache(parse_statements)


def expr(template: str, /, **values: Expr) -> Expr:
    """An expression, with `values` in place of the template's variables."""
    return substitute(_expression(template), values)


def code(template: str, /, **values: Expr) -> Body:
    """Statements, with `values` in place of the template's variables."""
    return tuple(substitute(statement, values) for statement in _statements(template))


def literal(value: object) -> Literal:
    return Literal(str(value))


def placeholders(count: int) -> list[Variable]:
    """Indices that stand for any element, with names that no Stan variable can have."""
    return [Variable(f"<{k}>") for k in range(count)]


def number(value: Expr | None) -> float | None:
    """The value of a signed numeric literal."""
    match value:
        case Literal(text) if text[-1] not in 'i"':
            return float(text)
        case Unary("-", Literal(text)) if text[-1] not in 'i"':
            return -float(text)
    return None


def total(values: Iterable[Expr]) -> Expr:
    """The sum of `values`, without the zeros."""
    kept = [value for value in values if value != ZERO]
    return reduce(_plus, kept) if kept else ZERO


def _plus(left: Expr, right: Expr) -> Expr:
    if isinstance(right, Unary) and right.op == "-":
        return Binary("-", left, right.operand)
    return Binary("+", left, right)


def negate(value: Expr) -> Expr:
    if isinstance(value, Unary) and value.op == "-":
        return value.operand
    return value if value == ZERO else Unary("-", value)


def at(name: str, indices: Iterable[Expr]) -> Expr:
    """`name[indices]`, or the bare variable where there are none."""
    given = tuple(indices)
    return Index(Variable(name), given) if given else Variable(name)


def add_to(target: Expr, value: Expr) -> Body:
    return () if value == ZERO else (Assignment(target, "+=", value),)


def reals(name: str, shape: Iterable[Expr] = (), *, zero: bool = False) -> Declaration:
    """An array of reals, of any rank: zeros, or not-a-number until assigned."""
    dims = tuple(shape)
    if not zero:
        return Declaration(Type("real", dims=dims), name)
    return filled(name, dims, Literal("0.0") if dims else ZERO)


def tally(name: str, shape: Iterable[Expr] = (), start: Expr = ZERO) -> Declaration:
    """An array of reals whose values will depend on the data alone.

    stanli would precompute such an array, in time quadratic in its length. Multiplying the starting
    value by a random number prevents that.
    """
    return filled(name, tuple(shape), expr("start * uniform_rng(0, 1)", start=start))


def filled(name: str, dims: tuple[Expr, ...], value: Expr) -> Declaration:
    """An array of reals that all start at `value`."""
    for size in reversed(dims):
        value = expr("rep_array(value, n)", value=value, n=size)
    return Declaration(Type("real", dims=dims), name, value)
