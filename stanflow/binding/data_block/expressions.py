"""Evaluating Stan expressions over data, such as sizes, bounds and defaults, without Stan."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stanflow.binding.operators import BINARY, ELEMENTWISE, Operations
from stanflow.language import tree


def _divide(a: Any, b: Any) -> Any:
    whole = all(np.asarray(x).dtype.kind == "i" for x in (a, b))
    return int(a / b) if whole else np.divide(a, b)


def _multiply(a: Any, b: Any) -> Any:
    if np.ndim(a) and np.ndim(b):
        raise ValueError("a matrix product")
    return a * b


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: choose(args if len(args) > 1 else args[0])


def _sd(x: Any, axis: int | None = None) -> Any:
    """The sample standard deviation. It is exactly zero for constant values or a single value."""
    return np.std(x, axis, ddof=int(len(x) > 1)) * (np.ptp(x, axis) > 0)


_OPERATORS: Operations = {
    **BINARY,
    "*": _multiply,
    ".*": np.multiply,
    "/": _divide,
    "%/%": _divide,
    "./": np.divide,
    "%": np.fmod,
    "^": np.float_power,
    "&&": np.logical_and,
    "||": np.logical_or,
}
_FUNCTIONS: Operations = {
    **ELEMENTWISE,
    "sum": np.sum,
    "prod": np.prod,
    "min": _extreme(np.min),
    "max": _extreme(np.max),
    "fmin": np.fmin,
    "fmax": np.fmax,
    "mean": np.mean,
    "sd": _sd,
    "square": lambda x: np.square(x, dtype=float),
    "logit": lambda p: np.log(p / (1 - p)),
    "floor": np.floor,
    "ceil": np.ceil,
    "to_int": int,
    "choose": math.comb,
    "size": lambda x: len(x) if np.ndim(x) == 1 else None,  # It is ambiguous in two axes.
    "num_elements": np.size,
    "rows": lambda x: np.shape(x)[0] if np.ndim(x) == 2 else None,
    "cols": lambda x: np.shape(x)[1],
    "pi": lambda: math.pi,
    "positive_infinity": lambda: math.inf,
    "negative_infinity": lambda: -math.inf,
    # Stan has no such functions, but defaults may use them.
    "column_means": lambda x: np.mean(x, axis=0),
    "column_ranges": lambda x: np.ptp(x, axis=0),
    "column_sds": lambda x: _sd(x, axis=0),
}


def evaluate(expr: tree.Expr, data: Mapping[str, Any]) -> Any:
    """The value of `expr`, or None if it cannot be computed here with certainty."""
    try:
        with np.errstate(all="ignore"):
            return _value(expr, data)
    except (LookupError, ValueError, TypeError, ArithmeticError):
        return None


def bounds(declared: tree.Type, data: Mapping[str, Any]) -> tuple[Any, Any]:
    """The lower and upper bound. One that is missing, or cannot be computed here, is infinite."""
    lower, upper = (
        evaluate(end, data) if end else None for end in (declared.lower, declared.upper)
    )
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def _value(expr: tree.Expr, data: Mapping[str, Any]) -> Any:
    def of(part: tree.Expr) -> Any:
        return _value(part, data)

    def index(part: tree.Expr) -> Any:
        if isinstance(part, tree.Slice):
            return slice(part.lower and of(part.lower) - 1, part.upper and of(part.upper))
        position = int(of(part))
        if position < 1:
            raise IndexError(position)
        return position - 1

    value: Any = None
    match expr:
        case tree.Literal(text):
            value = int(text) if text.replace("_", "").isdigit() else float(text)
        case tree.Variable(name):
            value = data[name]
        case tree.Unary("-" | "+" as op, operand):
            value = _OPERATORS[op](0, of(operand))
        case tree.Unary("!", operand):
            value = int(not of(operand))
        case tree.Binary(op, left, right):
            value = _OPERATORS[op](of(left), of(right)) * 1
        case tree.Conditional(condition, then, otherwise):
            value = of(then if of(condition) else otherwise)
        case tree.Call(name, args):
            value = _FUNCTIONS[name](*map(of, args))
        case tree.Index(base, indices):
            value = of(base)[tuple(map(index, indices))]
        case tree.Collection("{" | "[", items):
            value = np.array([of(item) for item in items])
    if value is None:
        raise ValueError("not evaluated")
    return value
