"""Finding products of integers that may exceed 2^31 on the data, which only CmdStan wraps."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from stanflow.derive.syntax.scope import SIZE_FUNCTIONS
from stanflow.language import parse, tree
from stanflow.language.tree import Binary, Call, Expr, Index, Variable
from stanflow.language.walk import walk

_LARGEST = 2**31 - 1


def overflowing(code: str, data: Mapping[str, Any]) -> Binary | None:
    """The first such product outside the functions block, if there is one."""
    products, values = _integers(code)
    bounds: dict[str, float | None] = {}

    def largest(value: Expr) -> float | None:
        """A bound on the size of an integer; None for a real, or if no bound is known."""
        match value:
            case tree.Literal(text) if text.isdigit():
                return float(text)
            case Variable(name) if name in values:
                if name not in bounds:
                    bounds[name] = None  # so `k = k * 2` does not recurse for ever
                    sizes = [np.abs(data[name]).max(initial=0)] if name in data else []
                    bounds[name] = max(
                        filter(None, [*sizes, *map(largest, values[name])]), default=0
                    )
                return bounds[name]
            case Index(inner, _) | tree.Unary("-", inner) | Call("max" | "min" | "abs", (inner,)):
                return largest(inner)
            case Call(name, (Variable(table),)) if name in SIZE_FUNCTIONS and table in data:
                return len(data[table])
            case Binary("+" | "-" | "*" as op, left, right):
                if (b := largest(right)) is not None and (a := largest(left)) is not None:
                    return a * b if op == "*" else a + b
        return None

    return next((product for product in products if (largest(product) or 0) > _LARGEST), None)


@lru_cache(maxsize=256)
def _integers(code: str) -> tuple[list[Binary], dict[str, list[Expr]]]:
    """The products outside functions, and all that is assigned to each integer variable."""
    products, values = [], dict[str, list[Expr]]()
    for node in walk(replace(parse(code), functions=())):
        match node:
            case Binary("*"):
                products.append(node)
            case tree.Declaration(kind, name, value) if kind.name == "int":
                values.setdefault(name, []).extend(filter(None, [value]))
            case tree.For(name, _, upper):
                values.setdefault(name, []).append(upper)
            case tree.Assignment(Variable(name) | Index(Variable(name)), "=", value) if (
                name in values
            ):
                values[name].append(value)
    return products, values
