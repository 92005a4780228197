"""Parsing Stan text into an immutable tree that remembers its source, and printing it back."""

from stanflow.language.parser import parse, parse_expression, parse_statements
from stanflow.language.printer import to_stan
from stanflow.language.source import Source

__all__ = ["Source", "parse", "parse_expression", "parse_statements", "to_stan"]
