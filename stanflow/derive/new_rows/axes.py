"""The size of each axis of an expression, in terms of the program's declared sizes."""

from stanflow.derive.syntax.build import ONE, total
from stanflow.derive.syntax.scope import SIZE_FUNCTIONS, Scope, is_elementwise
from stanflow.language.tree import (
    Binary,
    Call,
    Conditional,
    Declaration,
    Expr,
    For,
    ForEach,
    Index,
    Slice,
    Statement,
    Type,
    Unary,
    Variable,
)

type Axes = tuple[Expr | None, ...]

UNKNOWN_SIZE = Variable("<unknown>")
_SAME_SHAPE = {
    *("cumulative_sum", "reverse", "sort_asc", "sort_desc", "softmax", "log_softmax"),
    *("to_vector", "to_row_vector", "to_array_1d", "to_array_2d", "to_matrix", "qr_thin_Q"),
}
_ONE_AXIS_OF_FIRST = {
    **dict.fromkeys(("col", "rows_dot_product", "rows_dot_self"), 0),
    **dict.fromkeys(("row", "columns_dot_product", "columns_dot_self"), 1),
}


def declare(scope: Scope, statement: Statement) -> None:
    """Record in `scope` the variable that a statement introduces, replacing any of that name."""
    match statement:
        case Declaration():
            scope.add(statement)
        case For(name):
            scope.declarations.pop(name, None)
        case ForEach(name, container):
            kind = scope.kind(container)
            sizes = axes(scope, container)[1:] if kind.dims else ()
            scope.add(Declaration(typed(kind.base if kind.dims else "real", sizes), name))


def typed(base: str, sizes: Axes) -> Type:
    """A type with these axes; the name `<unknown>` stands for a size that is not known."""
    named = tuple(size or UNKNOWN_SIZE for size in sizes)
    dims = len(named) - ("vector" in base) - 2 * ("matrix" in base)
    return Type(base, named[dims:], named[:dims])


def stated_sizes(call: Call) -> tuple[Expr, ...]:
    """The arguments of one of Stan's functions that give its result a size."""
    if call.name.startswith("rep_") or call.name in ("head", "tail"):
        return call.args[1:]
    if call.name.startswith(("zeros_", "ones_", "linspaced_", "one_hot_", "identity_")):
        return call.args[:1]
    return call.args[-1:] if call.name in ("segment", "sub_col", "sub_row") else ()


def measured(scope: Scope, call: Call) -> Axes:
    """The axes whose lengths a call such as `rows(X)` gives."""
    if call.name not in SIZE_FUNCTIONS:
        return ()
    kind, sizes = scope.kind(call.args[0]), axes(scope, call.args[0])
    if call.name == "size" and kind.dims:
        return sizes[:1]
    if call.name == "rows":
        return () if kind.base == "row_vector" else sizes[:1]
    if call.name == "cols":
        return () if kind.base == "vector" else sizes[-1:]
    return sizes


def axes(scope: Scope, value: Expr) -> Axes:
    """The size of each axis of `value`, with None for a size that is not known."""
    rank = scope.rank(value)
    sizes = _axes(scope, value) if rank else ()
    return sizes if len(sizes) == rank else (None,) * rank


def _axes(scope: Scope, value: Expr) -> Axes:
    match value:
        case Variable(name):
            return tuple(None if size == UNKNOWN_SIZE else size for size in scope.shape_of(name))
        case Index(base, indices):
            whole = axes(scope, base)
            picks = zip(indices, whole, strict=False)
            kept = (_picked(scope, i, size) for i, size in picks if not scope.is_single(i))
            return *kept, *whole[len(indices) :]
        case Unary("'", operand) | Call("transpose", (operand,)):
            return axes(scope, operand)[::-1]
        case Unary(_, operand):
            return axes(scope, operand)
        case Binary("*", left, right) if scope.rank(left) and scope.rank(right):
            rows = axes(scope, left)[:1] * (scope.kind(left).base != "row_vector")
            return rows + axes(scope, right)[-1:] * (scope.kind(right).base != "vector")
        case Binary("\\", _, right):
            return axes(scope, right)
        case Binary(_, left, right) | Conditional(_, left, right):
            return _widest(scope, (left, right))
        case Call() if not scope.function(value):
            return _returned(scope, value)
    return ()


def _picked(scope: Scope, index: Expr, size: Expr | None) -> Expr | None:
    if not isinstance(index, Slice):
        return axes(scope, index)[0]
    upper = index.upper or size
    return upper if not upper or index.lower in (None, ONE) else Binary("-", upper, index.lower)


def _widest(scope: Scope, values: tuple[Expr, ...]) -> Axes:
    return max((axes(scope, value) for value in values), key=lambda a: (len(a), None not in a))


def _returned(scope: Scope, call: Call) -> Axes:
    if is_elementwise(call):
        return _widest(scope, call.args)
    first, stated = axes(scope, call.args[0]), stated_sizes(call)
    match call.name:
        case "rep_matrix" if first:
            return (*first, *stated)[:: 1 if scope.kind(call.args[0]).base == "vector" else -1]
        case "append_col" if scope.kind(call).base == "matrix":
            widths = [(*axes(scope, part), ONE)[1] for part in call.args]
            return first[0], None if None in widths else total(filter(None, widths))
        case "rep_array":
            return *stated, *first
        case "head" | "tail" | "segment":
            return *stated, *first[1:]
        case "diag_pre_multiply" | "quantile":
            return axes(scope, call.args[1])
        case "crossprod" | "qr_thin_R":
            return first[1:] * 2
        case name if name in _ONE_AXIS_OF_FIRST:
            return first[_ONE_AXIS_OF_FIRST[name] :][:1]
        case name if name in _SAME_SHAPE or name == "diag_post_multiply":
            return first
    return stated
