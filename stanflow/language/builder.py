"""One method for each rule of the grammar, turning Lark's tree into ours."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lark import Token, Tree

from stanflow.errors import ProgramError
from stanflow.language import tree as t
from stanflow.language.source import Source

type Body = tuple[t.Statement, ...]
type Items = tuple[t.Expr, ...]
type Section = tuple[t.Span, str, tuple[t.Node, ...]]

BLOCKS = (
    "functions",
    "data",
    "transformed_data",
    "parameters",
    "transformed_parameters",
    "model",
    "generated_quantities",
)
_ROLE = re.compile(r"[ \t;]*//[ \t]*@(prior|likelihood)\b")


def _sequence(*statements: t.Statement | Body) -> Body:
    """One declaration may give several statements, and a lone `;` gives none."""
    return tuple(s for one in statements for s in (one if isinstance(one, tuple) else (one,)))


def _body(statement: t.Statement | Body | None) -> Body:
    if isinstance(statement, t.Block) and statement.profile is None:
        return statement.body
    return _sequence(statement or ())


def _fields_of(kind: Callable[..., t.Node]) -> Callable[..., t.Node]:
    """The method for a rule whose parts are exactly the fields of one kind of node."""
    return lambda _, span, *parts: kind(*parts, span=span)


class Builder:
    """Each method takes the span of its rule, then what the rule's parts have become."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def build(self, root: Tree[Token]) -> Any:
        """Build the tree, children first and without recursion, since its depth is unchecked."""
        built: dict[int, Any] = {}
        for rule in root.iter_subtrees():
            parts = [
                built.pop(id(part)) if isinstance(part, Tree) else part and str(part)
                for part in rule.children
            ]
            meta = rule.meta
            span = t.Span() if meta.empty else self.source.span(meta.start_pos, meta.end_pos)
            built[id(rule)] = getattr(self, rule.data)(span, *parts)
        return built[id(root)]

    def _refuse(self, span: t.Span, message: str, hint: str) -> ProgramError:
        return ProgramError(self.source.render(span, message, hint))

    def _role(self, span: t.Span) -> str | None:
        comment = _ROLE.match(self.source.text, span.end)
        return comment[1] if comment else None

    # Programs

    def program(self, span: t.Span, *sections: Section) -> t.Program:
        blocks: dict[str, Any] = {}
        allowed: tuple[str, ...] = BLOCKS
        for place, name, body in sections:
            if name not in allowed:
                order = ", ".join(BLOCKS).replace("_", " ")
                raise self._refuse(place, "this block cannot come here.", f"the order is {order}")
            allowed = BLOCKS[BLOCKS.index(name) + 1 :]
            blocks[name] = body
        for node in blocks.get("data", ()) + blocks.get("parameters", ()):
            if not isinstance(node, t.Declaration) or node.value is not None:
                raise self._refuse(
                    node.span, "this block only declares.", "move this to a transformed block"
                )
        return t.Program(**blocks, span=span)

    def section(self, span: t.Span, *parts: Any) -> Section:
        words = [part for part in parts if isinstance(part, str)]
        return span, "_".join(words), _sequence(*parts[len(words) :])

    def functions(self, span: t.Span, *functions: t.Function) -> Section:
        return span, "functions", functions

    def function(
        self,
        span: t.Span,
        returns: t.UnsizedType,
        name: str,
        arguments: tuple[t.Argument, ...],
        body: t.Block | Body,
    ) -> t.Function:
        statements = body.body if isinstance(body, t.Block) else None
        return t.Function(returns, name, arguments, statements, span=span)

    def argument(self, span: t.Span, data: str | None, kind: t.UnsizedType, name: str) -> t.Node:
        return t.Argument(kind, name, data is not None, span=span)

    def items(self, span: t.Span, *parts: Any) -> tuple[Any, ...]:
        return parts

    arguments = items

    # Types

    unsized_name = _fields_of(t.UnsizedType)

    def unsized_tuple(self, span: t.Span, *slots: t.UnsizedType) -> t.Node:
        return t.UnsizedType("tuple", slots=slots, span=span)

    def unsized_array(self, span: t.Span, *parts: Any) -> t.Node:
        element: t.UnsizedType = parts[-1]
        return replace(element, rank=element.rank + len(parts), span=span)

    def named_type(
        self, span: t.Span, name: str, bounds: dict[str, Any] | None, sizes: Items | None
    ) -> t.Node:
        return t.Type(name, sizes or (), **bounds or {}, span=span)

    def tuple_type(self, span: t.Span, *slots: t.Type) -> t.Node:
        return t.Type("tuple", slots=slots, span=span)

    def array_type(self, span: t.Span, dims: Items, element: t.Type) -> t.Node:
        return replace(element, dims=dims + element.dims, span=span)

    def sizes(self, span: t.Span, sizes: Items) -> Items:
        return sizes

    def bounds(self, span: t.Span, *parts: Any) -> dict[str, t.Expr]:
        return dict(parts[1:-1])

    def bound(self, span: t.Span, name: str, _: str, value: t.Expr) -> tuple[str, t.Expr]:
        if name not in ("lower", "upper", "offset", "multiplier"):
            hint = "use lower, upper, offset or multiplier"
            raise self._refuse(span, f"'{name}' is not a constraint.", hint)
        return name, value

    # Statements

    def statements(self, span: t.Span, *statements: t.Statement | Body) -> Body:
        return _sequence(*statements)

    empty = statements

    def declaration(self, span: t.Span, kind: t.Type, *named: tuple[str, t.Expr | None]) -> Body:
        return tuple(t.Declaration(kind, name, value, span=span) for name, value in named)

    def declarator(self, span: t.Span, name: str, *value: Any) -> tuple[str, t.Expr | None]:
        return name, value[-1] if value else None

    def assignment(self, span: t.Span, target: t.Expr, op: str, value: t.Expr) -> t.Node:
        if op == "+=" and isinstance(target, t.Variable) and target.name in ("target", "jacobian"):
            return t.Increment(target.name, value, self._role(span), span=span)
        return t.Assignment(target, op, value, span=span)

    def tilde(self, span: t.Span, variate: t.Expr, call: t.Call, ends: t.Slice | None) -> t.Node:
        return t.Tilde(variate, call.name, call.args, ends, self._role(span), span=span)

    def truncation(self, span: t.Span, name: str, *ends: t.Expr | None) -> t.Node:
        if name != "T":
            raise self._refuse(span, "expected ';' or a truncation.", "write T[lower, upper]")
        return t.Slice(*ends, span=span)

    def call_statement(self, span: t.Span, call: t.Call) -> t.Node:
        return t.CallStatement(call, self._role(span), span=span)

    return_statement = _fields_of(t.Return)

    jump = _fields_of(t.Jump)

    def if_statement(self, span: t.Span, condition: t.Expr, then: Any, otherwise: Any) -> t.Node:
        return t.If(condition, _body(then), _body(otherwise), span=span)

    def while_loop(self, span: t.Span, condition: t.Expr, body: Any) -> t.Node:
        return t.While(condition, _body(body), span=span)

    def for_loop(
        self, span: t.Span, name: str, first: t.Expr, last: t.Expr | None, body: Any
    ) -> t.Node:
        if last is None:
            return t.ForEach(name, first, _body(body), span=span)
        return t.For(name, first, last, _body(body), span=span)

    def block(self, span: t.Span, *statements: t.Statement | Body) -> t.Node:
        return t.Block(_sequence(*statements), span=span)

    def profile(self, span: t.Span, name: str, block: t.Block) -> t.Node:
        return t.Block(block.body, name, span=span)

    # Expressions

    conditional = _fields_of(t.Conditional)

    def binary(self, span: t.Span, left: t.Expr, op: str, right: t.Expr) -> t.Node:
        return t.Binary(op, left, right, span=span)

    prefix = _fields_of(t.Unary)

    def transpose(self, span: t.Span, operand: t.Expr) -> t.Node:
        return t.Unary("'", operand, span=span)

    literal = _fields_of(t.Literal)

    variable = _fields_of(t.Variable)

    def projection(self, span: t.Span, base: t.Expr, slot: str) -> t.Node:
        if len(slot) > 9:
            raise self._refuse(span, "no tuple has so many elements.", "is an operator missing?")
        return t.Projection(base, int(slot[1:].replace("_", "")), span=span)

    def indexed(self, span: t.Span, base: t.Expr, *indices: t.Expr) -> t.Node:
        return t.Index(base, indices, span=span)

    slice = _fields_of(t.Slice)

    def everything(self, span: t.Span) -> t.Node:
        return t.Slice(None, None, span=span)

    def tuple_items(self, span: t.Span, first: t.Expr, rest: Items | None) -> t.Node:
        return t.Collection("(", (first, *(rest or ())), span=span)

    def array_items(self, span: t.Span, items: Items) -> t.Node:
        return t.Collection("{", items, span=span)

    def row_items(self, span: t.Span, items: Items | None) -> t.Node:
        return t.Collection("[", items or (), span=span)

    def call(self, span: t.Span, name: str, args: Items | None) -> t.Node:
        return t.Call(name, args or (), span=span)

    def density(self, span: t.Span, name: str, variate: t.Expr, args: Items | None) -> t.Node:
        return t.Call(name, (variate, *(args or ())), span=span)
