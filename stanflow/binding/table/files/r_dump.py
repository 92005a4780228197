"""R's dump format, as CmdStan reads it and as stan_rdump(), dump() and dput() write it.

The text is parsed, never run. Only the calls with which R spells a value are understood.
"""

import ast
from dataclasses import replace
from functools import cache

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from stanflow.arrays import Array
from stanflow.binding.memory_limit import BYTES_PER_VALUE, require_memory
from stanflow.binding.table.columns import label
from stanflow.binding.table.files.r_objects import RObject, from_object, from_workspace
from stanflow.binding.table.table import ReadOptions, Table
from stanflow.errors import DataError

# A vector of plain numbers is one token, which makes long ones quick to read.
_GRAMMAR = r"""
?start: definitions | value
definitions: (definition ";"?)+
definition: (NAME | STRING) ("<-" | "=") value
?value: NUMBERS -> numbers
      | NUMBER -> number
      | NUMBER ":" NUMBER -> sequence
      | STRING -> string
      | NAME -> constant
      | POINTER -> pointer
      | NAME "(" (argument ("," argument)*)? ")" -> call
argument: [(NAME | STRING) "="] value
NUMBERS.3: /c\(\s*[-+\d][-+\d\s.,eEL]*\)/
NUMBER.2: /[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?L?|(inf(inity)?|nan)(?![\w.]))/i
NAME: /(?!\d)[\w.]+/ | /`[^`]+`/
STRING: /"(\\.|[^"\\])*"/ | /'(\\.|[^'\\])*'/
POINTER: /<pointer: [^>]*>/
%ignore /\s+|#.*/
"""
_CONSTANTS = {"TRUE": 1.0, "T": 1.0, "FALSE": 0.0, "F": 0.0} | dict.fromkeys(
    ["NA", "NA_integer_", "NA_real_", "NA_character_"], np.nan
)
_VECTOR_TYPES = ("integer", "double", "numeric", "logical", "character")
_OLD_NAMES = {".Dim": "dim", ".Dimnames": "dimnames", ".Names": "names", ".Label": "levels"}
_NO_SCRIPT = (
    "stanflow reads R's dump format and runs no R code. If this is a script, run it in R and "
    "save the data with saveRDS()."
)


class _NotAValueError(Exception):
    """Text that parses but is not a value. The message gives the line of the token at fault."""

    def __init__(self, token: Token, reason: str) -> None:
        super().__init__(f"line {token.line}: {reason}")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def read_r_dump(text: str, name: str, options: ReadOptions) -> Table:
    require_memory(BYTES_PER_VALUE * text.count(","), name)
    try:
        parsed = _parser().parse(text)
        if parsed.data != "definitions":
            return from_object(_evaluate(parsed), name)
        return from_workspace(_definitions(parsed), name, options.get("sheet"))
    except UnexpectedInput as error:
        found = text[error.pos_in_stream :][:30].partition("\n")[0]
        raise DataError(
            f"{name}, line {error.line}: cannot read {found!r}. {_NO_SCRIPT}"
        ) from error
    except _NotAValueError as error:
        raise DataError(f"{name}, {error}") from error


def _definitions(parsed: Tree[Token]) -> dict[str, RObject]:
    objects = {}
    for definition in parsed.children:
        match definition:
            case Tree(children=[Token() as key, Tree() as value]):
                if _unquoted(key) in objects:
                    raise _NotAValueError(key, f"{_unquoted(key)!r} is given more than once.")
                objects[_unquoted(key)] = _evaluate(value)
    return objects


def _unquoted(token: Token) -> str:
    return str(ast.literal_eval(token)) if token.type == "STRING" else token.strip("`")


def _numbers(token: Token) -> Array:
    try:
        return np.array(token.removeprefix("c").strip("()").replace("L", "").split(","), float)
    except ValueError as error:
        raise _NotAValueError(token, f"{error}. {_NO_SCRIPT}") from error


def _evaluate(node: Tree[Token]) -> RObject:
    match node.data, node.children:
        case "numbers", [Token() as token] if "," not in token:  # c(3) is an array of one.
            return RObject(_numbers(token), {"dim": RObject(np.ones(1))})
        case "number" | "numbers", [Token() as token]:
            return RObject(_numbers(token))
        case "sequence", [Token() as first, Token() as last]:
            start, stop = _numbers(first)[0], _numbers(last)[0]
            length = abs(stop - start) + 1
            require_memory(
                BYTES_PER_VALUE * length, f"the sequence {first}:{last}", "Check its ends."
            )
            return RObject(start + np.sign(stop - start) * np.arange(int(length)))
        case "string", [Token() as token]:
            return RObject(np.array([_unquoted(token)], dtype=object))
        case "constant", [Token() as token] if token in _CONSTANTS:
            return RObject(np.array([_CONSTANTS[token]]))
        case "constant", [Token() as token] if token != "NULL":
            raise _NotAValueError(token, f"{token} is a name, not a value. {_NO_SCRIPT}")
        case "call", [Token() as function, *arguments]:
            return _call(function, [_argument(argument) for argument in arguments])
    return RObject(None)


def _argument(node: Tree[Token] | Token) -> tuple[str, RObject]:
    match node:
        case Tree(children=[key, Tree() as value]):
            return _unquoted(key) if isinstance(key, Token) else "", _evaluate(value)
    raise AssertionError(node)


def _call(function: Token, arguments: list[tuple[str, RObject]]) -> RObject:
    keys, parts = [key for key, _ in arguments], [part for _, part in arguments]
    names = {"names": RObject(np.array(keys, dtype=object))} if any(keys) else {}
    match str(function), arguments:
        case "list", _:
            return RObject(parts, names)
        case "c", _ if all(_is_plain(part, single=any(keys)) for part in parts):
            return RObject(_joined([np.asarray(part.content) for part in parts]), names)
        case "structure", [(".Data", _), *_]:
            raise _NotAValueError(
                function,
                "'.Data =' is how BUGS writes an array, row by row, but R and Stan fill it column "
                "by column. Write it as JSON; or, if it is in R's order, remove '.Data ='.",
            )
        case "structure", [("", value), *given]:
            attributes = {_OLD_NAMES.get(key, key): part for key, part in given}
            return _checked(function, replace(value, attributes={**value.attributes, **attributes}))
        case kind, [] if kind in _VECTOR_TYPES:
            return RObject(np.empty(0))
        case kind, [("", size)] if kind in _VECTOR_TYPES and _is_plain(size, single=True):
            length = int(np.asarray(size.content)[0])
            require_memory(BYTES_PER_VALUE * length, f"{function}({length})", "Check its size.")
            return RObject(np.full(length, None if function == "character" else 0.0))
        case "as.integer", [("", value)] if np.asarray(value.content).dtype == float:
            return RObject(np.trunc(np.asarray(value.content)))
    raise _NotAValueError(function, f"cannot read this call of {function}(). {_NO_SCRIPT}")


def _is_plain(value: RObject, *, single: bool) -> bool:
    cells = value.content
    return (
        isinstance(cells, np.ndarray) and not value.attributes and (cells.size == 1 or not single)
    )


def _joined(parts: list[Array]) -> Array:
    """R's `c()`. If any part is text, numbers become text and NA becomes None."""
    cells = np.concatenate([np.empty(0), *parts])
    if cells.dtype != object:
        return cells
    return np.array([c if isinstance(c, str) else label(c) or None for c in cells], dtype=object)


def _checked(function: Token, value: RObject) -> RObject:
    shape, count = value.attribute("dim"), len(() if value.content is None else value.content)
    if shape and np.prod(shape) != count:
        sizes = " by ".join(map(label, shape))
        raise _NotAValueError(function, f"{count} values do not fill an array of {sizes}.")
    return value
