"""Draws written with few digits are put back on their constraints."""

import numpy as np
import pytest

from stanflow.engines import Evaluator
from stanflow.engines.rounding import restore
from stanflow.language import parse

TYPES = [
    "array[2] simplex[40]",
    "unit_vector[9]",
    "cholesky_factor_corr[5]",
    "sum_to_zero_vector[9]",
    "sum_to_zero_matrix[4, 5]",
]


@pytest.mark.parametrize("digits", [6, 8])
@pytest.mark.parametrize("declared", TYPES)
def test_rounded_draws_meet_their_constraints_and_wrong_ones_do_not(declared, digits):
    evaluator = Evaluator(f"parameters {{ {declared} w; }}", {}, fallback=False)
    exact = evaluator.constrain(np.random.default_rng(1).normal(size=(50, evaluator.size)))["w"]
    rounded = np.char.mod(f"%.{digits}g", exact).astype(float)
    before = rounded.copy()
    back = evaluator.constrain(evaluator.unconstrain({"w": rounded}))["w"]
    np.testing.assert_allclose(back, exact, atol=10.0 ** (2 - digits))
    np.testing.assert_array_equal(rounded, before)
    assert np.isnan(evaluator.unconstrain({"w": 1.01 * exact + 1e-4})).any(axis=1).all()


def test_stochastic_matrices_are_mended_along_their_own_axis():
    rows = np.random.default_rng(1).dirichlet(np.ones(5), (50, 4)).round(6)
    values = {"r": rows, "c": rows.swapaxes(1, 2).copy()}
    code = """
    parameters {
      row_stochastic_matrix[4, 5] r;
      column_stochastic_matrix[5, 4] c;
    }
    """
    restore(values, parse(code).parameters)
    np.testing.assert_allclose([values["r"].sum(2), values["c"].sum(1)], 1, rtol=1e-12)
