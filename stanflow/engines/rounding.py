"""Draws that were written with few digits, put back on their constraints.

Stan checks a simplex's sum to 1e-8, but by default CmdStan writes 8 digits, and once wrote 6.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from stanflow.arrays import Array
from stanflow.language.tree import Declaration

_EXACT, _ROUNDED = 1e-12, 1e-5
# The axis along which each type has a norm of one, and that norm's order.
_NORMS = {
    "simplex": (-1, 1),
    "row_stochastic_matrix": (-1, 1),
    "column_stochastic_matrix": (-2, 1),
    "unit_vector": (-1, 2),
    "cholesky_factor_corr": (-1, 2),
}
_ZERO_SUMS = {"sum_to_zero_vector": (-1,), "sum_to_zero_matrix": (-1, -2)}
ROUNDING_SENSITIVE_TYPES = (*_NORMS, *_ZERO_SUMS)


def restore(values: Mapping[str, Array], declarations: Iterable[Declaration]) -> None:
    """Correct `values` in place where rounding explains the error. A larger error is left."""
    for declaration in declarations:
        kind, value = declaration.type.name, values.get(declaration.name)
        if value is None:
            continue
        if kind in _NORMS:
            axis, order = _NORMS[kind]
            norm = np.linalg.norm(value, order, axis, keepdims=True)
            value /= np.where(_is_rounding(norm - 1, 1.0), norm, 1)
        for axis in _ZERO_SUMS.get(kind, ()):
            mean, size = (v.mean(axis, keepdims=True) for v in (value, np.abs(value)))
            value -= np.where(_is_rounding(mean, size), mean, 0)


def _is_rounding(gap: Array, size: Array | float) -> Array:
    return np.asarray((np.abs(gap) > _EXACT * size) & (np.abs(gap) < _ROUNDED * size))
