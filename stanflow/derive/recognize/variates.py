"""What stands left of `~`: which data it is, and by what transform."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from stanflow.derive.build import ZERO, expr, total
from stanflow.derive.distributions import density_of
from stanflow.derive.elements import select
from stanflow.derive.flow import Flow, loops, reads, root
from stanflow.derive.scope import INT, SIZE_FUNCTIONS, Scope
from stanflow.language.tree import Binary, Call, Expr, For, Index, Node, Unary, Variable
from stanflow.language.walk import Nodes, children, find, rewrite, substitute, walk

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
    inverse: Expr
    log_jacobian: Expr

    def undo(self, value: Expr) -> Expr:
        return substitute(self.inverse, {DRAW.name: value})


def indices_of(place: Expr) -> tuple[Expr, ...]:
    if isinstance(place, Index):
        return (*indices_of(place.base), *place.indices)
    return ()


def places(value: Node) -> Iterator[Expr]:
    """The variables that `value` reads, each with the indices that it reads them at."""
    stack = [value]
    while stack:
        node = stack.pop()
        if isinstance(node, Index | Variable) and root(node):
            yield node
            stack += indices_of(node)
        elif not (isinstance(node, Call) and node.name in SIZE_FUNCTIONS):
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


def is_summary(scope: Scope, flow: Flow, name: str) -> bool:
    """Whether a variable is one number computed from many data, such as a mean."""
    if name not in flow.definitions or scope.rank(Variable(name)):
        return False
    return name in scope.transformed_data and any(
        scope.rank(Variable(source)) for source in flow.sources(Variable(name), by_value=True)
    )


def resolve(scope: Scope, flow: Flow, value: Expr, stop: Collection[str] = ()) -> Expr:
    """`value` with each variable that has one elementwise definition written out."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, Call) and node.name in SIZE_FUNCTIONS:
            return node
        name = root(node) if isinstance(node, Index | Variable) else None
        if name is None or not isinstance(node, Expr):
            return None
        definitions = flow.definitions.get(name, [])
        if name in stop or len(definitions) != 1 or is_summary(scope, flow, name):
            return node
        (definition,) = definitions
        written, wanted = indices_of(definition.target), indices_of(node)
        inner = definition.path[len(flow.declared_at[name]) :]
        counters = [Variable(loop.variable) for loop in loops(inner) if isinstance(loop, For)]
        if (
            definition.op != "="
            or name in flow.sources(definition.value)
            or len(inner) != len(counters)
            or len(wanted) < len(written)
            or sorted(map(repr, written)) != sorted(map(repr, counters))
            or not all(map(scope.is_single, wanted[: len(written)]))
        ):
            return node
        bound = {str(root(w)): index for w, index in zip(written, wanted, strict=False)}
        meaning = select(scope, substitute(definition.value, bound), wanted[len(written) :])
        return rewrite(meaning, rule)

    return rewrite(value, rule)


def invert(scope: Scope, value: Expr, outcome: str, unknown: Collection[str]) -> Transform | None:
    """`value` as an invertible function of one element of `outcome`, if it is one.

    The constants of the function may shift by `unknown` variables, but not scale by them.
    """
    inverse: Expr = DRAW
    slopes = []
    while not (root(value) == outcome and not scope.rank(value)):
        constant: Expr = ZERO
        match value:
            case Call(name, (inner,)) if name in _FUNCTIONS:
                step = _FUNCTIONS[name]
            case Unary("-" | "+" as op, inner):
                step = (f"{op}z", "0")
            case Binary("+" | "-" | "*" | "/" as op, left, right):
                first = outcome in reads([left])
                inner, constant = (left, right) if first else (right, left)
                step = _OPERATIONS[f"x {op} c" if first else f"c {op} x"]
                scales = op in "*/" and (scope.kind(value) == INT or reads([constant]) & {*unknown})
                if outcome in reads([constant]) or scales or scope.rank(value):
                    return None
            case _:
                return None
        if any(reads([inner]) & {*unknown}) and step[1] != "0":
            return None
        inverse = expr(step[0], z=inverse, c=constant)
        slopes.append(expr(step[1], x=inner, c=constant))
        value = inner
    if outcome in reads(indices_of(value)):
        return None
    return Transform(value, inverse, total(slopes))


def is_linear(value: Expr, unknown: Collection[str]) -> bool:
    """Whether `value` is linear in the `unknown` variables, so that its Jacobian is constant."""
    reshaping = ("to_", "append_", "rep_", "sub_")
    linear = {"sum", "mean", "head", "tail", "segment", "col", "row", "diagonal", "transpose"}
    linear |= {"cumulative_sum", "reverse", "block", *SIZE_FUNCTIONS}

    def varies(node: Node) -> bool:
        return bool(reads([node], by_value=True) & {*unknown})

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
