"""Printing a tree as Stan text, in the style of the Stan User's Guide."""

from collections.abc import Iterable, Iterator, Sequence

from stanflow.language import tree as t
from stanflow.language.builder import BLOCKS
from stanflow.language.wrapping import Row, Text, lay_out

_CONDITIONAL, _OR, _AND, _EQUAL, _ORDER, _SUM, _PRODUCT, _QUOTIENT = range(8)
_PREFIX, _POWER, _TRANSPOSE, _LITERAL, _ATOM = range(8, 13)
_BINARY = {
    "||": _OR,
    "&&": _AND,
    **dict.fromkeys(("==", "!="), _EQUAL),
    **dict.fromkeys(("<", "<=", ">", ">="), _ORDER),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "%", ".*", "./"), _PRODUCT),
    **dict.fromkeys(("%/%", "\\"), _QUOTIENT),
    **dict.fromkeys(("^", ".^"), _POWER),
}
_TAKES_A_BAR = ("_lpdf", "_lupdf", "_lpmf", "_lupmf", "_cdf", "_lcdf", "_lccdf")
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def to_stan(node: t.Node | Sequence[t.Statement | t.Function]) -> str:
    """Stan text that parses back to `node`. Expressions and types stay on one line."""
    match node:
        case t.Program():
            return "".join(f"{line}\n" for line in _program(node))
        case t.Expr():
            return lay_out(_expression(node), None)
        case t.Type() | t.UnsizedType():
            return lay_out(_type(node), None)
        case t.Argument():
            return lay_out(_argument(node), None)
    return "\n".join(_statements([node] if isinstance(node, t.Node) else node, 0))


def _program(program: t.Program) -> Iterator[str]:
    for name in BLOCKS:
        if body := getattr(program, name):
            yield from _braced(name.replace("_", " ") + " ", body, 0)


def _braced(head: Text, body: Iterable[t.Node], indent: int) -> Iterator[str]:
    yield lay_out(Row(head, "{"), indent)
    yield from _statements(body, indent + 2)
    yield " " * indent + "}"


def _statements(nodes: Iterable[t.Node], indent: int) -> Iterator[str]:
    for n, node in enumerate(nodes):
        if n and isinstance(node, t.Function):
            yield ""
        yield from _statement(node, indent)


def _statement(node: t.Node, indent: int) -> Iterable[str]:
    match node:
        case t.Comment(text):
            return [f"{' ' * indent}// {line}".rstrip() for line in text.splitlines() or [""]]
        case t.If():
            return _branches(node, indent)
        case t.For(variable, lower, upper, body):
            span = _expression(t.Slice(lower, upper))
            return _braced(Row(f"for ({variable} in ", span, ") "), body, indent)
        case t.ForEach(variable, container, body):
            return _braced(Row(f"for ({variable} in ", _expression(container), ") "), body, indent)
        case t.While(condition, body):
            return _braced(Row("while (", _expression(condition), ") "), body, indent)
        case t.Block(body, profile):
            return _braced(f"profile({profile}) " if profile else "", body, indent)
        case t.Function(returns, name, arguments, definition):
            head = Row(_type(returns), f" {name}(", _commas(map(_argument, arguments)), ")")
            if definition is None:
                return [lay_out(Row(head, ";"), indent)]
            return _braced(Row(head, " "), definition, indent)
        case (
            t.Tilde(role=str(role)) | t.Increment(role=str(role)) | t.CallStatement(role=str(role))
        ):
            return [f"{lay_out(Row(_simple_statement(node), ';'), indent)} // @{role}"]
    return [lay_out(Row(_simple_statement(node), ";"), indent)]


def _branches(node: t.If, indent: int) -> Iterator[str]:
    opening = "if ("
    rest: tuple[t.Statement, ...] = (node,)
    while len(rest) == 1 and isinstance(branch := rest[0], t.If):
        yield lay_out(Row(opening, _expression(branch.condition), ") {"), indent)
        yield from _statements(branch.then, indent + 2)
        opening, rest = "} else if (", branch.otherwise
    if rest:
        yield from _braced("} else ", rest, indent)
    else:
        yield " " * indent + "}"


def _simple_statement(node: t.Node) -> Text:
    match node:
        case t.Declaration(kind, name, value):
            return Row(_type(kind), f" {name}", Row(" = ", _expression(value)) if value else "")
        case t.Assignment(target, op, value):
            return Row(_expression(target), f" {op} ", _expression(value))
        case t.Increment(accumulator, value):
            return Row(f"{accumulator} += ", _expression(value))
        case t.Tilde(variate, distribution, args, truncation):
            text = Row(_expression(variate), f" ~ {distribution}", _enclosed("(", args))
            if truncation is None:
                return text
            lower, upper = (
                _expression(end) if end else "" for end in (truncation.lower, truncation.upper)
            )
            return Row(text, " T[", lower, ", ", upper, "]")
        case t.CallStatement(call):
            return _expression(call)
        case t.Return(value):
            return Row("return ", _expression(value)) if value else "return"
        case t.Jump(keyword):
            return keyword
    raise TypeError(f"not a statement: {node!r}")


def _argument(node: t.Argument) -> Text:
    return Row("data " * node.data_only, _type(node.type), f" {node.name}")


def _type(node: t.Type | t.UnsizedType) -> Text:
    name: Text = node.name
    if node.slots:
        name = Row("tuple(", _commas(map(_type, node.slots)), "," * (len(node.slots) == 1), ")")
    if isinstance(node, t.UnsizedType):
        return Row(f"array[{',' * (node.rank - 1)}] " if node.rank else "", name)
    bounds = [
        Row(f"{key}=", _expression(value, _SUM))
        for key in ("lower", "upper", "offset", "multiplier")
        if (value := getattr(node, key))
    ]
    return Row(
        Row("array", _enclosed("[", node.dims), " ") if node.dims else "",
        name,
        Row("<", _commas(bounds), ">") if bounds else "",
        _enclosed("[", node.sizes) if node.sizes else "",
    )


def _commas(items: Iterable[Text]) -> Text:
    texts = list(items)
    return Row(*(Row(text, ",") for text in texts[:-1]), *texts[-1:], spaced=True)


def _enclosed(bracket: str, items: Iterable[t.Expr]) -> Text:
    return Row(bracket, _commas([_expression(item) for item in items]), _CLOSING[bracket])


def _expression(node: t.Expr, at_least: int = _CONDITIONAL) -> Text:
    """`node`, in parentheses if it binds more loosely than `at_least`."""
    text, level = _bare(node)
    return text if level >= at_least else Row("(", text, ")")


def _bare(node: t.Expr) -> tuple[Text, int]:
    """The text of `node` without enclosing parentheses, and its precedence."""
    match node:
        case t.Literal(text):
            return text, _PREFIX if text.startswith(("-", "+")) else _LITERAL
        case t.Variable(name):
            return name, _ATOM
        case t.Unary("'", operand):
            return Row(_expression(operand, _TRANSPOSE), "'"), _TRANSPOSE
        case t.Unary(op, operand):
            return Row(op, _expression(operand, _POWER)), _PREFIX
        case t.Binary(op, left, right) if _BINARY[op] == _POWER:
            op = op if op == "^" else f" {op} "
            return Row(_expression(left, _TRANSPOSE), op, _expression(right, _POWER)), _POWER
        case t.Binary(op):
            return _chain(node, _BINARY[op]), _BINARY[op]
        case t.Conditional(condition, then, otherwise):
            branches = Row("? ", _expression(then, _OR)), Row(": ", _expression(otherwise))
            return Row(_expression(condition, _OR), *branches, spaced=True), _CONDITIONAL
        case t.Call(name, (variate, *given)) if given and name.endswith(_TAKES_A_BAR):
            rest = _commas([_expression(arg) for arg in given])
            inside = Row(Row(_expression(variate), " |"), rest, spaced=True)
            return Row(f"{name}(", inside, ")"), _ATOM
        case t.Call(name, args):
            return Row(name, _enclosed("(", args)), _ATOM
        case t.Slice(lower, upper):
            first, last = (_expression(end, _PREFIX) if end else "" for end in (lower, upper))
            return Row(first, ":", last), _ATOM
        case t.Index(base, indices):
            return Row(_expression(base, _ATOM), _enclosed("[", indices)), _ATOM
        case t.Projection(base, slot):
            return Row(_expression(base, _ATOM), f".{slot}"), _ATOM
        case t.Collection("(", (item,)):
            return Row("(", _expression(item), ",)"), _ATOM
        case t.Collection(bracket, items):
            return _enclosed(bracket, items), _ATOM
    raise TypeError(f"not an expression: {node!r}")


def _chain(node: t.Expr, level: int) -> Text:
    """Operators of one level, which group to the left; a line may break before each."""
    terms: list[Text] = []
    while isinstance(node, t.Binary) and _BINARY[node.op] == level:
        terms.append(Row(f"{node.op} ", _expression(node.right, level + 1)))
        node = node.left
    return Row(_expression(node, level), *reversed(terms), spaced=True)
