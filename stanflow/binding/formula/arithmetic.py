"""Parsing and printing one factor of a formula, such as `I((a - 40)^2)`.

Python's parser cannot do this job: it gives `^`, `&` and `|` other precedences than R does, and
rejects ordinary names of columns, such as `yield` and `class`.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from stanflow.binding.operators import COMPARISONS
from stanflow.errors import DataError

_GRAMMAR = r"""
!?either: both | either "|" both -> infix
!?both: negation | both "&" negation -> infix
!?negation: comparison | "!" negation -> prefix
!?comparison: sum | sum ("<" | "<=" | ">" | ">=" | "==" | "!=") sum -> infix
!?sum: product | sum ("+" | "-") product -> infix
!?product: signed | product ("*" | "/") signed -> infix
!?signed: power | ("+" | "-" | "~") signed -> prefix
!?power: atom | atom ("^" | "**") signed -> infix
?atom: NUMBER -> number
     | STRING -> string
     | NAME -> name
     | QUOTED -> quoted
     | NAME "(" (argument ("," argument)*)? ")" -> call
     | "[" either ("," either)* "]" -> sequence
     | "(" either ")"
?argument: either | NAME "=" either -> keyword

NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /([\w.]|[^\s\x00-\x7f])+/
QUOTED: /`[^`]+`/
STRING: /"([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*'/
%ignore /\s+/
"""
_INFIX = dict.fromkeys(COMPARISONS, 3) | {"|": 0, "&": 1, "+": 4, "-": 4, "*": 5, "/": 5, "**": 7}
_PREFIX = {"!": 2, "+": 6, "-": 6, "~": 6}
_TRUTHS = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0}


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Number:
    value: float
    text: str = field(compare=False)


@dataclass(frozen=True)
class String:
    value: str


@dataclass(frozen=True)
class Operation:
    """A unary or binary operation. `^` is stored as `**`; `written` keeps the user's spelling."""

    operator: str
    arguments: tuple[Expression, ...]
    written: str = field(compare=False)


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class Keyword:
    name: str
    value: Expression


type Expression = Name | Number | String | Operation | Call | Keyword


@v_args(inline=True)
class _Builder(Transformer[Token, Expression]):
    def infix(self, left: Expression, symbol: Token, right: Expression) -> Expression:
        return Operation("**" if symbol == "^" else str(symbol), (left, right), str(symbol))

    def prefix(self, symbol: Token, operand: Expression) -> Expression:
        return Operation(str(symbol), (operand,), str(symbol))

    def number(self, text: Token) -> Expression:
        return Number(float(text), str(int(text) if text.isdigit() else float(text)))

    def string(self, text: Token) -> Expression:
        return String(_unescape_label(text))

    def name(self, text: Token) -> Expression:
        return Number(_TRUTHS[text], str(text)) if text in _TRUTHS else Name(str(text))

    def quoted(self, text: Token) -> Expression:
        return Name(text[1:-1])

    def call(self, function: Token, *arguments: Expression) -> Expression:
        return Call(str(function), arguments)

    def sequence(self, *items: Expression) -> Expression:
        return Call("c", items)

    def keyword(self, name: Token, value: Expression) -> Expression:
        return Keyword(str(name), value)


def escape_label(label: str) -> str:
    """A label in quotes, for formulaic, which pairs the brackets in it unless they are escaped."""
    return "".join(f"\\{char}" if char in "()[]" else char for char in repr(label))


def _unescape_label(text: str) -> str:
    return str(ast.literal_eval(re.sub(r"(\\\\)|\\(?=[][()])", r"\1", text)))


@cache
def _parser() -> Any:
    return Lark(_GRAMMAR, start="either", parser="lalr", transformer=_Builder())


def parse(text: str) -> Expression:
    try:
        expression: Expression = _parser().parse(text)
    except (UnexpectedInput, SyntaxError) as error:
        raise DataError(
            f"cannot read {text!r} in a formula, which may use columns, numbers, functions, "
            "+ - * / ^, and comparisons joined as in (1 < a) & (a < 3). Put a column's "
            "name in backticks if it has spaces or punctuation."
        ) from error
    return expression


def walk(node: Expression) -> Iterator[Expression]:
    """A node and all below it, from left to right."""
    yield node
    if isinstance(node, Keyword):
        yield from walk(node.value)
    elif isinstance(node, Operation | Call):
        for argument in node.arguments:
            yield from walk(argument)


def spell(
    node: Expression,
    *,
    backticks: bool = True,
    carets: bool = True,
    quote: Callable[[str], str] = repr,
) -> str:
    """The text of a tree, with only the brackets that it needs.

    With `backticks`, the text parses back to `node`. Without `carets`, a power is always `**`.
    """

    def write(node: Expression, at_least: int = 0) -> str:
        match node:
            case Name(name):
                plain = all(map(str.isidentifier, name.split("."))) and name not in _TRUTHS
                return name if plain or not backticks else f"`{name}`"
            case Number(_, text):
                return text
            case String(value):
                return quote(value)
            case Keyword(name, value):
                return f"{name}={write(value)}"
            case Call(function, arguments):
                return f"{function}({', '.join(map(write, arguments))})"
        if len(node.arguments) == 1:
            level = _PREFIX[node.operator]
            text = node.operator + write(node.arguments[0], level)
        else:
            level, (left, right) = _INFIX[node.operator], node.arguments
            right_associative = node.operator == "**"
            left_associative = not right_associative and node.operator not in COMPARISONS
            symbol = node.written if carets else node.operator
            first, second = level + (not left_associative), level + (not right_associative)
            text = f"{write(left, first)} {symbol} {write(right, second)}"
        return f"({text})" if level < at_least else text

    return write(node)
