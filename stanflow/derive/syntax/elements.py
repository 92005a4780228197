"""One element of a container expression, written in terms of elements: `(a + b * x)[n]`."""

from collections.abc import Callable, Sequence

from stanflow.derive.syntax.build import ONE, Body, expr
from stanflow.derive.syntax.scope import INT, Scope, is_elementwise
from stanflow.language.tree import (
    Binary,
    Call,
    Collection,
    Expr,
    For,
    Index,
    Literal,
    Slice,
    Unary,
    Variable,
)
from stanflow.language.walk import find, map_children, names

type Hoist = Callable[[Expr], Expr]

_SLICES = {
    ("col", 2): "x[:, a]",
    ("row", 2): "x[a]",
    ("head", 2): "x[1:a]",
    ("tail", 2): "x[size(x) - a + 1:]",
    ("segment", 3): "x[a:a + b - 1]",
    ("sub_col", 4): "x[a:a + c - 1, b]",
    ("sub_row", 4): "x[a, b:b + c - 1]",
    ("transpose", 1): "x'",
}
_FLATTENING = ("to_vector", "to_row_vector", "to_array_1d")
_REPEATING = ("rep_vector", "rep_row_vector", "rep_array")


def _keep(value: Expr) -> Expr:
    return value


def _as_operators(value: Expr) -> Expr:
    if isinstance(value, Call) and (template := _SLICES.get((value.name, len(value.args)))):
        return expr(template, **dict(zip("xabc", value.args, strict=False)))
    return value


def _operands(scope: Scope, value: Expr) -> tuple[Expr, ...]:
    """The operands of an elementwise operation; none for anything else."""
    match value:
        case Unary("-" | "+", operand):
            return (operand,)
        case Binary("+" | "-" | ".*" | "./" | ".^", left, right):
            return left, right
        case Binary("*", left, right) if not (scope.rank(left) and scope.rank(right)):
            return left, right
        case Binary("/", left, right) if not scope.rank(right):
            return left, right
        case Call(_, args) if is_elementwise(value) and not scope.function(value):
            return args
    return ()


def element(scope: Scope, value: Expr, i: Expr, hoist: Hoist = _keep) -> Expr:
    """`value[i]`, or `value` if it is a scalar. `hoist` gives a costly part its own variable."""
    if not scope.rank(value):
        return hoist(value) if any(find(Call, value)) else value
    value = _as_operators(value)
    if operands := _operands(scope, value):
        return _rebuild(scope, value, [element(scope, part, i, hoist) for part in operands])
    match value:
        case Variable():
            return Index(value, (i,))
        case Collection("[" | "{", items) if isinstance(i, Literal):
            return items[int(i.text) - 1]
        case Index(base, (first, *rest)) if not scope.is_single(first):
            inner = element(scope, base, _position(scope, first, i, hoist), hoist)
            return select(scope, inner, rest, hoist)
        case Index(base, indices):
            inner = select(scope, base, indices, hoist)
            if isinstance(inner, Index) and all(map(scope.is_single, inner.indices)):
                return Index(inner.base, (*inner.indices, i))
            return element(scope, inner, i, hoist)
        case Unary("'", operand) if scope.rank(operand) == 1:
            return element(scope, operand, i, hoist)
        case Unary("'", operand):
            return Unary("'", Index(operand, (Slice(None, None), i)))
        case Call(name, (item, _)) if name in _REPEATING:
            return item if scope.rank(item) else element(scope, item, i, hoist)
        case Call(name, (inner,)) if name in _FLATTENING and scope.rank(inner) == 1:
            return element(scope, inner, i, hoist)
        case Call(name, (inner,)) if name in _FLATTENING and scope.rank(inner) == 2:
            by_rows = scope.kind(inner).dims > 0
            run = length(scope, inner, int(by_rows))
            fast, slow = (expr(f"(i - 1) {op} n + 1", i=i, n=run) for op in ("%", "%/%"))
            return select(scope, inner, (slow, fast) if by_rows else (fast, slow), hoist)
    match whole := hoist(value):
        case Binary("*", left, right) if scope.rank(left) == 2 and scope.rank(right) == 1:
            return Binary("*", element(scope, left, i, hoist), right)
    return Index(whole, (i,))


def select(scope: Scope, value: Expr, indices: Sequence[Expr], hoist: Hoist = _keep) -> Expr:
    """`value[indices]`, with the leading single indices taken inside."""
    rest = list(indices)
    while rest and scope.is_single(rest[0]):
        value = element(scope, value, rest.pop(0), hoist)
    return Index(value, tuple(rest)) if rest else value


def _position(scope: Scope, index: Expr, i: Expr, hoist: Hoist) -> Expr:
    if not isinstance(index, Slice):
        return element(scope, index, i, hoist)
    if index.lower in (None, ONE):
        return i
    return expr("first + i - 1", first=index.lower or ONE, i=i)


def _rebuild(scope: Scope, value: Expr, parts: list[Expr]) -> Expr:
    if isinstance(value, Unary):
        return Unary(value.op, parts[0])
    if isinstance(value, Call):
        return Call(value.name, tuple(parts))
    assert isinstance(value, Binary)
    left, right = parts
    op = value.op if scope.rank(left) or scope.rank(right) else value.op.lstrip(".")
    if op == "/" and scope.kind(left) == scope.kind(right) == INT:
        left = expr("1.0 * x", x=left)
    return Binary(op, left, right)


def length(scope: Scope, value: Expr, axis: int = 0) -> Expr:
    """The size of one axis of a container, by its declaration where that can be followed."""
    value = _as_operators(value)
    for operand in _operands(scope, value):
        if scope.rank(operand):
            return length(scope, operand, axis)
    kind = scope.kind(value)
    match value:
        case Variable(name):
            declared = scope.shape_of(name)[axis]
            if all(map(scope.is_constant, names(declared))):
                return declared
        case Index(base, indices):
            whole = (Slice(None, None),) * (scope.rank(base) - len(indices))
            kept = [(k, i) for k, i in enumerate((*indices, *whole)) if not scope.is_single(i)]
            k, index = kept[axis]
            if not isinstance(index, Slice):
                return length(scope, index)
            last = index.upper or length(scope, base, k)
            if index.lower in (None, ONE):
                return last
            return expr("max(0, last - first + 1)", last=last, first=index.lower or ONE)
        case Unary("'", operand):
            return length(scope, operand, kind.rank - 1 - axis)
        case Binary("*", left, right):
            if axis == 0 and kind.base != "row_vector":
                return length(scope, left)
            return length(scope, right, scope.rank(right) - 1)
        case Call(name, (_, size)) if name in _REPEATING and axis == 0:
            return size
        case Call(name, (inner,)) if name in _FLATTENING and scope.rank(inner) == 1:
            return length(scope, inner)
        case Call(name, (inner,)) if name in _FLATTENING and scope.rank(inner) == 2:
            return Binary("*", length(scope, inner), length(scope, inner, 1))
    if kind.base == "matrix" and not kind.dims:
        return Call(("rows", "cols")[axis], (value,))
    return expr(f"dims(x)[{axis + 1}]" if axis else "size(x)", x=value)


def lengths(scope: Scope, value: Expr) -> tuple[Expr, ...]:
    return tuple(length(scope, value, axis) for axis in range(scope.rank(value)))


def bounds_at(scope: Scope, bounds: Slice, indices: Sequence[Expr]) -> Slice:
    """The bounds of one element. Each bound may be a scalar or a container."""
    return map_children(bounds, lambda end: select(scope, end, indices[: scope.rank(end)]))


def counter(scope: Scope, depth: int = 0) -> str:
    """The name of generated loops at one depth, which the program does not use."""
    while len(scope.counters) <= depth:
        free = [name for name in "nikjm" if name not in scope.taken]
        scope.counters.append(scope.fresh(free[0] if free else "i"))
    return scope.counters[depth]


def each_element(scope: Scope, value: Expr, do: Callable[[list[Expr]], Body]) -> Body:
    """Loops over a container, around `do(indices)`."""
    counters = [counter(scope, 3 + axis) for axis in range(scope.rank(value))]
    body = do([Variable(name) for name in counters])
    for axis in reversed(range(len(counters))):
        body = (For(counters[axis], ONE, length(scope, value, axis), body),)
    return body
