"""The outcomes that a design may lack, and values that let Stan load the program without them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block import conform, declarations
from stanflow.binding.data_block.expressions import bounds
from stanflow.binding.table.columns import Column
from stanflow.derive.syntax.flow import Flow
from stanflow.derive.syntax.scope import REAL_TYPES
from stanflow.language import tree

_TYPES = ("int", *REAL_TYPES, "simplex")


def may_be_absent(program: tree.Program) -> set[str]:
    """The data variables that are given a distribution, directly or through transformed data."""
    variates = map(tree.Variable, declarations.variates(program))
    described = Flow(program.transformed_data).sources(*variates, by_value=True)
    described -= declarations.sizes(program)
    return {d.name for d in program.data if d.name in described and d.type.name in _TYPES}


def placeholder(
    declaration: tree.Declaration, data: Mapping[str, Any], *, other: bool = False
) -> Any:
    """A value within the declared bounds. With `other`, a second one that differs from it."""
    declared = declaration.type
    shape = tuple(length or 0 for length in conform.expected_shape(declared, data))
    lower, upper = bounds(declared, data)
    shares: Array = np.full(shape, 0.5)
    if other:
        shares = np.random.default_rng(0).uniform(0.6, 0.9, shape)
    values: Array
    if declared.name == "simplex":
        values = shares / shares.sum(axis=-1, keepdims=True)
    elif declared.name == "int":
        values = np.array(np.ones(shape).clip(lower, upper))
        if other:
            values = np.where(values < upper, values + 1, values - 1).clip(lower, upper)
        else:  # a hurdle has a branch for the zeros
            values.flat[1::2] *= np.any(lower != 0)
    else:
        start: Array = np.maximum(lower, np.minimum(0, upper - 1))
        values = start + shares * np.minimum(1, upper - start)
    values = np.asarray(values)
    return conform.conform(declaration, values, Column(declaration.name, values), data)
