"""Reading a formula's terms. Formulaic splits the text into factors and expands the operators.

Its default parser is not used whole, because that reprints each factor as Python, where `^` is
not a power. Nor does it object when an operator that was meant as arithmetic has no effect.
"""

from collections.abc import Callable
from typing import Any

from stanflow.binding.formula import arithmetic
from stanflow.binding.formula.arithmetic import Call, Expression, Name, Operation, spell
from stanflow.binding.formula.vocabulary import FUNCTIONS, as_factor, function_of, read_factor
from stanflow.errors import DataError

_ARITHMETIC = "Arithmetic goes inside I(), as in I(x^2), I(a - b) or I(2 * a)."
_POWERS = ("^", "**")
_GROUPS = "it takes predictors only, with no |. For a varying intercept, give the column as group."
_REFUSED = {
    "|": _GROUPS,
    "||": _GROUPS,
    "~": "it takes predictors only, with no outcome and no second ~.",
    "in": "R and Python read %in% differently. Write b / a for b and a within it, or else a:b.",
    "[": "only round brackets group terms.",
    "]": "only round brackets group terms.",
    ".": "name each predictor in place of the dot.",
}


def read_terms(text: str) -> tuple[list[list[str]], bool | None]:
    """The factors of each term, and whether an intercept is asked for, removed or not mentioned."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos.tokens_to_ast import tokens_to_ast

    spellings: dict[Expression, str] = {}
    tokens = [_checked(text, token, spellings) for token in _tokenize(text)]
    resolver = DefaultOperatorResolver()
    try:
        root = tokens_to_ast(tokens, resolver)
    except FormulaicError as error:
        advice = "Put a column's name in backticks if it has spaces or punctuation."
        raise _unreadable(text, f"{str(error).splitlines()[0]} {advice}") from error
    if root is None:
        return [], None
    nodes, intercept = _nodes_and_intercept(text, root)
    terms = _expand(text, nodes, resolver.operator_table[":"][0])
    return sorted(([factor.expr for factor in term.factors] for term in terms), key=len), intercept


def write_terms(terms: list[list[str]]) -> str:
    """The text that `read_terms` reads as these terms."""

    def write(text: str) -> str:
        node = arithmetic.parse(text)
        text = spell(node, quote=arithmetic.escape_label)
        return text if isinstance(node, Name | Call) else f"{{{text}}}"

    return " + ".join(":".join(map(write, term)) for term in terms)


def column_or_formula(text: str, is_column: Callable[[str], bool]) -> str:
    """An outcome or an offset as an entry of `bind`: a column, or else arithmetic throughout.

    `is_column` tells `per-capita` from `post - pre`. It may have to read a file, so it is not
    asked about a plain name or a call such as `log(price)`.
    """
    try:
        node = arithmetic.parse(text)
    except DataError:
        return text
    if text.lstrip().startswith("~") or not isinstance(node, Call | Operation):
        return text
    if not (isinstance(node, Call) and function_of(node) in FUNCTIONS) and is_column(text):
        return text
    return f"~{write_terms([[spell(as_factor(read_factor(text)))]])}"


def _unreadable(text: str, reason: str) -> DataError:
    return DataError(f"cannot read the formula {text!r}: {reason}")


def _tokenize(text: str) -> list[Any]:
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    try:
        return list(tokenize(text))
    except FormulaicError as error:
        raise _unreadable(
            text,
            "a bracket or a quote is unpaired or out of place. Put a column's name in backticks "
            "if it has punctuation, and a backslash before each bracket in a label, as in "
            r'C(age, "\(0, 5\]").',
        ) from error


def _checked(text: str, token: Any, spellings: dict[Expression, str]) -> Any:
    """Refuse an unsupported token, and spell a factor the same way wherever it occurs."""
    kind, symbol = token.kind.value, token.token
    if kind in ("name", "python"):
        node = Name(symbol) if kind == "name" else read_factor(symbol)
        spelling = f"`{node.name}`" if isinstance(node, Name) else spell(node)
        return token.copy_with_attrs(token=spellings.setdefault(node, spelling))
    if symbol in _REFUSED:
        raise _unreadable(text, _REFUSED[symbol])
    if kind == "value" and symbol[0] in "'\"":
        raise _unreadable(text, f"write a column's name in backticks, as `{symbol[1:-1]}`.")
    if kind == "operator" and symbol.strip("+-") and symbol not in ("*", "/", ":", *_POWERS):
        raise _unreadable(text, f"{symbol} does not join terms. {_ARITHMETIC}")
    return token


def _is_number(node: Any) -> bool:
    return not hasattr(node, "operator") and node.kind.value == "value"


def _nodes_and_intercept(text: str, root: Any) -> tuple[list[Any], bool | None]:
    """Every node, each before its operands, and whether the formula keeps the intercept.

    As in R, the last 0 or 1 decides. A number may only be a whole exponent, or a 0 or 1 that is
    added to or subtracted from the formula.
    """
    nodes, intercept = [], None
    pending: list[tuple[Any, bool | None]] = [(root, True)]  # whether it is added, if a summand
    while pending:
        node, added = pending.pop()
        nodes.append(node)
        if _is_number(node):
            if added is None or node.token not in ("0", "1"):
                raise _unreadable(text, f"the number {node.token} is not a term. {_ARITHMETIC}")
            intercept = added == (node.token == "1")
        elif hasattr(node, "operator"):
            symbol, operands = node.operator.symbol, list(node.args)
            if symbol in _POWERS:
                exponent = operands.pop()
                if not (_is_number(exponent) and exponent.token.isdigit()):
                    raise _unreadable(text, f"{symbol} needs a whole number. {_ARITHMETIC}")
            signs = [added if symbol in ("+", "-") else None] * len(operands)
            if symbol == "-" and added is not None:
                signs[-1] = not added
            pending += reversed(list(zip(operands, signs, strict=True)))
    return nodes, intercept


def _expand(text: str, nodes: list[Any], interaction: Any) -> Any:
    """The terms of the first node. An operator with no effect is refused as likely arithmetic."""
    from formulaic.parser.types import OrderedSet

    terms = {}
    for node in reversed(nodes):
        if not hasattr(node, "operator"):
            terms[id(node)] = OrderedSet() if _is_number(node) else node.to_terms()
            continue
        symbol, first = node.operator.symbol, terms[id(node.args[0])]
        if symbol in _POWERS:
            result = first
            for _ in range(min(int(node.args[1].token), len(first)) - 1):
                result = interaction.to_terms(result, first)
            no_effect = result == first
        elif symbol in ("+", "-"):
            result = node.operator.to_terms(*(terms[id(operand)] for operand in node.args))
            removed = terms[id(node.args[-1])]
            no_effect = symbol == "-" and removed and (len(node.args) == 1 or result == first)
        else:
            second = terms[id(node.args[1])]
            result = node.operator.to_terms(first, second) if first and second else first
            no_effect = result == first
        if no_effect:
            raise _unreadable(text, f"its {symbol} adds or removes no term. {_ARITHMETIC}")
        terms[id(node)] = result
    return terms[id(nodes[0])]
