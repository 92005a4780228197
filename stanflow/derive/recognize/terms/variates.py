"""Analyses the left side of `~`: which data it reads, and through which transform."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import cast

from stanflow.derive.distributions import density_of
from stanflow.derive.syntax.build import ZERO, expr, total
from stanflow.derive.syntax.flow import Flow, indices_of, reads, root
from stanflow.derive.syntax.scope import INT, SIZE_FUNCTIONS, Scope, is_size_call
from stanflow.language.tree import Binary, Call, Collection, Expr, Index, Node, Unary, Variable
from stanflow.language.walk import Nodes, children, find, replaced, substitute, walk

# For each step: its inverse at z, and the log of its absolute derivative at x. c is the constant.
_FUNCTIONS = {
    "log": ("exp(z)", "-log(x)"),
    "log10": ("exp(z * log(10))", "-log(x * log(10))"),
    "log2": ("exp(z * log(2))", "-log(x * log(2))"),
    "log1p": ("exp(z) - 1", "-log1p(x)"),
    "exp": ("log(z)", "x"),
    "sqrt": ("z * abs(z)", "-log(2 * sqrt(x))"),
    "cbrt": ("z ^ 3", "-log(3 * square(cbrt(x)))"),
    "inv": ("inv(z)", "-2 * log(abs(x))"),
    "logit": ("inv_logit(z)", "-log(x * (1 - x))"),
    "inv_logit": ("logit(z)", "log_inv_logit(x) + log1m_inv_logit(x)"),
    "asinh": ("sinh(z)", "-log(hypot(1, x))"),
    "atanh": ("tanh(z)", "-log1m(square(x))"),
}
_OPERATIONS = {
    "x + c": ("z - c", "0"),
    "c + x": ("z - c", "0"),
    "x - c": ("z + c", "0"),
    "c - x": ("c - z", "0"),
    "x * c": ("z * inv(c)", "log(abs(c))"),
    "c * x": ("z * inv(c)", "log(abs(c))"),
    "x / c": ("z * c", "-log(abs(c))"),
    "c / x": ("c * inv(z)", "log(abs(c)) - 2 * log(abs(x))"),
}
DRAW = Variable("<draw>")


@dataclass(frozen=True)
class Transform:
    """An invertible function of one element of data. `inverse` is written in terms of `DRAW`."""

    place: Expr
    value: Expr
    inverse: Expr
    log_jacobian: Expr

    def at(self, place: Expr) -> Expr:
        """The same function of another element."""
        return replaced(self.value, self.place, place)

    def undo(self, value: Expr) -> Expr:
        return substitute(self.inverse, {DRAW.name: value})


def accesses(value: Node) -> Iterator[Expr]:
    """The variables that `value` reads, each with the indices that it reads them at."""
    stack = [value]
    while stack:
        node = stack.pop()
        if isinstance(node, Index | Variable) and root(node):
            yield node
            stack += indices_of(node)
        elif not (is_size_call(node)):
            stack += children(node)


def variates(scope: Scope, nodes: Nodes, callers: tuple[str, ...] = ()) -> Iterator[Expr]:
    """What densities describe in `nodes`, directly or within the user's functions."""
    for call in find(Call, nodes):
        if density := density_of(call):
            if density.kind == "density":
                yield density.variate
        elif call.name not in callers:
            for function in scope.overloads(call.name):
                inner = variates(scope, function.body, (*callers, call.name))
                reached = Flow(function.body or ()).sources(*inner, by_value=True)
                pairs = zip(function.arguments, call.args, strict=False)
                yield from (value for argument, value in pairs if argument.name in reached)


def parts(value: Expr) -> tuple[Expr, ...]:
    """The elements of a vector that is written out, such as `[x[n], y[n]]'`; otherwise none."""
    match value:
        case Unary("'", inner) | Call("to_vector" | "to_row_vector", (inner,)):
            return parts(inner)
        case Collection("[" | "{", items):
            return items
    return ()


def invert(scope: Scope, value: Expr, place: Expr, unknown: Container[str]) -> Transform | None:
    """`value` as an invertible function of the scalar `place`, if it is one.

    The constants of the function may shift by `unknown` variables, but not scale by them.
    """

    def varies(part: Expr) -> bool:
        return any(name in unknown for name in reads([part]))

    whole, inverse = value, cast(Expr, DRAW)
    slopes = []
    while value != place:
        constant: Expr = ZERO
        match value:
            case Call(name, (inner,)) if name in _FUNCTIONS:
                step = _FUNCTIONS[name]
            case Unary("-" | "+" as op, inner):
                step = (f"{op}z", "0")
            case Binary("+" | "-" | "*" | "/" as op, left, right):
                first = place in accesses(left)
                inner, constant = (left, right) if first else (right, left)
                step = _OPERATIONS[f"x {op} c" if first else f"c {op} x"]
                scales = op in "*/" and (scope.kind(value) == INT or varies(constant))
                if place in accesses(constant) or scales or scope.rank(value):
                    return None
            case _:
                return None
        if varies(inner) and step[1] != "0":
            return None
        inverse = expr(step[0], z=inverse, c=constant)
        slopes.append(expr(step[1], x=inner, c=constant))
        value = inner
    if scope.rank(place) or root(place) in reads(indices_of(place)):
        return None
    return Transform(place, whole, inverse, total(slopes))


def is_linear(value: Expr, unknown: Container[str]) -> bool:
    """Whether `value` is linear in the `unknown` variables, so that its Jacobian is constant."""
    reshaping = ("to_", "append_", "rep_", "sub_")
    linear = {"sum", "mean", "head", "tail", "segment", "col", "row", "diagonal", "transpose"}
    linear |= {"cumulative_sum", "reverse", "block", *SIZE_FUNCTIONS}

    def varies(node: Node) -> bool:
        return any(name in unknown for name in reads([node], by_value=True))

    for node in walk(value):
        match node:
            case Call("dot_product", (left, right)) | Binary("*" | ".*", left, right):
                if varies(left) and varies(right):
                    return False
            case Call(name, _) if varies(node):
                if name not in linear and not name.startswith(reshaping):
                    return False
            case Binary("/" | "./", _, right) if varies(right):
                return False
            case Binary("^" | ".^", _, _) if varies(node):
                return False
    return True
