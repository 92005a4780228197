"""Parsing Stan text into a tree, within limits on depth that keep every later pass safe."""

import sys
from contextlib import suppress
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, cast

from lark import Lark, UnexpectedInput, UnexpectedToken

from stanflow import directories
from stanflow.errors import ProgramError
from stanflow.language.builder import Builder
from stanflow.language.limits import MAX_DEPTH, MAX_NESTING, TOO_LONG, TOO_NESTED
from stanflow.language.source import Source
from stanflow.language.tree import Binary, Expr, Node, Program, Statement
from stanflow.language.walk import children

_ORDINARY_DEPTH = 40
_FRAMES_PER_LEVEL = 12


def parse(source: Source | str) -> Program:
    """Read a whole program. Raises ProgramError where the text is not Stan."""
    return _program(Source.from_code(source) if isinstance(source, str) else source)


def parse_expression(text: str) -> Expr:
    """Read one expression, such as `alpha + beta * x[n]`."""
    return cast(Expr, _parse(Source.verbatim(text, "<code>"), "expression"))


def parse_statements(text: str) -> tuple[Statement, ...]:
    """Read what could stand inside a block."""
    return cast(tuple[Statement, ...], _parse(Source.verbatim(text, "<code>"), "statements"))


@lru_cache(maxsize=64)
def _program(source: Source) -> Program:
    return cast(Program, _parse(source, "program"))


@cache
def _parser() -> Lark:
    """The parser. Its tables take 0.1 s to build, so Lark caches them and rebuilds a stale copy."""
    tables = directories.cache("grammar")
    with suppress(OSError):
        tables.parent.mkdir(parents=True, exist_ok=True)
    return Lark(
        files("stanflow.language").joinpath("stan.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["program", "statements", "expression"],
        propagate_positions=True,
        cache=str(tables),
    )


def _parse(source: Source, start: str) -> Any:
    try:
        rules = _parser().parse(source.text, start=start)
    except UnexpectedInput as error:
        raise ProgramError(_describe(source, error)) from None
    tree = Builder(source).build(rules)
    _check_depth(source, tree if isinstance(tree, tuple) else (tree,))
    return tree


def _describe(source: Source, error: UnexpectedInput) -> str:
    start = error.pos_in_stream or 0
    if not isinstance(error, UnexpectedToken):
        text = source.text[start : start + 2]
        what = "a comment that is never closed" if text == "/*" else repr(text[0])
        return source.render(source.span(start, start + 1), f"syntax error: found {what}.")
    if error.token.type == "$END":
        end = len(source.text.rstrip())
        hint = "is a closing bracket or ';' missing?"
        return source.render(source.span(end, end), "syntax error: the text ends too soon.", hint)
    span = source.span(start, start + len(error.token))
    hint = "is a ';' missing before this?" if "SEMICOLON" in error.expected else ""
    return source.render(span, f"syntax error: did not expect {error.token[:40]!r} here.", hint)


def _check_depth(source: Source, roots: tuple[Node, ...]) -> None:
    """Refuse a tree that is too deep, and raise Python's recursion limit for a deep one that is
    not.
    """
    level, depth = [(root, 0) for root in roots], 0
    while level:
        depth += 1
        node, nesting = max(level, key=lambda entry: entry[1])
        if depth > MAX_DEPTH or nesting > MAX_NESTING:
            message_and_hint = TOO_LONG if depth > MAX_DEPTH else TOO_NESTED
            raise ProgramError(source.render(node.span, *message_and_hint))
        level = [
            (child, nesting + (not isinstance(node, Binary) or child is not node.left))
            for node, nesting in level
            for child in children(node)
        ]
    if depth > _ORDINARY_DEPTH:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_LEVEL * depth))
