"""The functions that a formula may call, and what to write in place of others."""

from collections.abc import Callable

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.formula import arithmetic, bases
from stanflow.binding.formula.arithmetic import (
    Call,
    Expression,
    Keyword,
    Name,
    Number,
    Operation,
    String,
    spell,
)
from stanflow.binding.operators import BINARY, ELEMENTWISE, Operations
from stanflow.binding.table.columns import label
from stanflow.errors import DataError
from stanflow.wording import listing

# Functions are listed by name and number of arguments.
FUNCTIONS: dict[tuple[str, int], Callable[..., Array]] = {
    ("I", 1): np.asarray,
    **{(name, 1): function for name, function in ELEMENTWISE.items()},
    ("log", 2): lambda x, base: np.log(x) / np.log(base),
    ("log2", 1): np.log2,
    ("log10", 1): np.log10,
    ("log1p", 1): np.log1p,
    ("sin", 1): np.sin,
    ("cos", 1): np.cos,
    ("pmin", 2): np.minimum,
    ("pmax", 2): np.maximum,
}
SIGNS: Operations = {"+": np.positive, "-": np.negative}
OPERATORS: Operations = {**BINARY, "*": np.multiply, "/": np.divide, "**": np.power}
CONNECTIVES: Operations = {
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
    "~": np.logical_not,
}
CONSTANTS = {"pi": np.pi, "np.pi": np.pi}
_STANDARDIZING = (("center", 1), ("scale", 1))
_SYNONYMS = {"factor": "C", "as.factor": "C", "minimum": "pmin", "maximum": "pmax"}
_REMEDIES = {
    ("C", "relevel", "Treatment"): (
        'Write C(f) to take one column as labels, or C(f, "oak") to choose the reference, '
        "outside any arithmetic."
    ),
    ("center", "scale", "mean", "sd", "std", "standardize"): (
        "Write center(x) to subtract the mean, and scale(x) also to divide by the sd."
    ),
    ("power", "square"): "Write powers as in x + I(x^2).",
    ("ns", "s", "cr", "rcs", "splines.bs"): "For a spline, write bs(x, df=5).",
    ("Surv",): "For weibull_regression, the outcome is the time; give event=COLUMN.",
    ("ifelse", "where"): "A comparison is 0 or 1, so write it as in I((x > 3) * x).",
    ("cbind", "trials"): "For the binomial, the outcome is the successes; give trials=COLUMN.",
}


def function_of(call: Call) -> tuple[str, int]:
    """The name under which a function is listed, and its number of arguments."""
    name = call.function.removeprefix("np.")
    return _SYNONYMS.get(name, name), len(call.arguments)


def categorical(node: Expression) -> tuple[str, str | None] | None:
    """The column and any reference label of `C(f)`, `C(f, "oak")` or `factor(f)`."""
    match node:
        case Call(_, (Name(name),)) if function_of(node) == ("C", 1):
            return name, None
        case Call("C", (Name(name), String(reference))):
            return name, label(reference)
        case Call("C", (Name(name), Number(_, text))):
            return name, text.removesuffix(".0")
    return None


def label_test(node: Expression) -> tuple[str, str, bool] | None:
    """The column and label of `f == "oak"` or `f != "oak"`, and whether they are to be equal."""
    match node:
        case Operation("==" | "!=", (Name(name), String(text)) | (String(text), Name(name))):
            return name, text, node.operator == "=="
    return None


def read_factor(text: str) -> Expression:
    """Parse a factor, and refuse it if it uses anything that a formula does not support."""
    node = arithmetic.parse(text)
    if basis := bases.read_basis(node):
        _require_number(basis.x)
    elif categorical(node) is None:
        _require_number(node)
    return node


def _require_number(node: Expression) -> None:
    """Refuse an expression that does not evaluate to numbers."""
    match node:
        case Call("offset", (argument,)):
            text = spell(argument)
            raise DataError(
                f"{spell(node)} has no coefficient, so it is not part of the formula. For a "
                f"regression of the library, leave it out and give offset={text!r}. In a program "
                "of your own, add a vector of data to the linear predictor, and feed that vector "
                f"with {'~' + spell(as_factor(argument))!r}."
            )
        case Call(function) if function in bases.ARGUMENTS:
            raise DataError(
                f"{spell(node)} gives several columns, so it cannot stand inside arithmetic or a "
                f"function. Put the arithmetic inside it, as in {function}(log(x), 3), or join it "
                "to another term with a colon."
            )
        case Call(_, (x, Keyword("base", base))) if function_of(node) == ("log", 2):
            arguments: tuple[Expression, ...] = (x, base)
        case Call(_, arguments):
            supported = function_of(node) in (*FUNCTIONS, *_STANDARDIZING)
            if not supported or any(isinstance(argument, Keyword) for argument in arguments):
                raise _unknown(node)
        case Operation(_, arguments) if label_test(node) is None:
            pass
        case String(text):
            raise DataError(
                f"in a formula, {text!r} is a label, which only == and != can compare with a "
                f"column. For a column of that name, write `{text}`."
            )
        case _:
            return
    for argument in arguments:
        _require_number(argument)


def as_factor(node: Expression) -> Expression:
    """Arithmetic as it must be written among the terms of a formula."""
    return node if isinstance(node, Name | Call) else Call("I", (node,))


def _unknown(call: Call) -> DataError:
    name, _ = function_of(call)
    remedy = next(
        (remedy for names, remedy in _REMEDIES.items() if name in names),
        "Compute it as a column of the table. Put a column's name in backticks if it has spaces "
        "or punctuation.",
    )
    known = [*dict.fromkeys(n for n, _ in (*FUNCTIONS, *_STANDARDIZING)), "C", *bases.ARGUMENTS]
    return DataError(
        f"a formula may use columns, numbers, arithmetic and {listing(known, 20)}, but not "
        f"{spell(call)!r}. {remedy}"
    )
