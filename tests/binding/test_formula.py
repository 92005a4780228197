"""Design matrices, and coding new rows with what they learned."""

import formulaic
import numpy as np
import pandas as pd
import pytest

from stanflow.binding import Binding, bind
from stanflow.errors import DataError
from stanflow.language import parse

PROGRAM = parse("""
data { int N, K, J; matrix[N, K] X; array[N] int<lower=1, upper=J> g; vector[J] u;
       vector[N] w; vector[N] y; }
parameters { vector[K] b; vector[J] a; }
model { y ~ normal(X * b + a[g] + u[g], w); }
""")
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 2, 24),
        "my z": RNG.normal(size=24),
        "f": list("pqr") * 8,
        "h": list("sstt") * 6,
        "g": ["north", "south"] * 12,
        "u": [1.0, 2.0] * 12,
        "y": RNG.normal(size=24),
    }
)


def bound(formula, table=TABLE):
    return bind(PROGRAM, table, {"X": formula, "w": 1})


@pytest.mark.parametrize(
    "formula",
    [
        "1 + x + f",
        "0 + f + h",
        "1 + x * f",
        "1 + f * h",
        "1 + x:f",
        "1 + f / x",
        "1 + center(x) + scale(`my z`) + log(x) + I(x ** 2)",
    ],
)
def test_matrices_equal_formulaics(formula):
    ours = bound(f"~{formula}").data["X"]
    theirs = np.asarray(formulaic.model_matrix(formula, TABLE), dtype=float)
    assert ours.shape == theirs.shape
    for column in theirs.T:
        assert np.isclose(ours.T, column).all(axis=1).any()


def test_columns_are_named_and_ones_come_only_on_request():
    assert bound("~x + f").labels["K"] == ("x", "f=q", "f=r")
    assert bound("~1 + C(f, 'q')").labels["K"] == ("Intercept", "f=p", "f=r")
    assert bound("x,my z").labels["K"] == bound(["x", "my z"]).labels["K"] == ("x", "my z")
    assert bound("x").data["X"].shape == (24, 1)
    np.testing.assert_allclose(bound("~I(x^2 + 1)").data["X"][:, 0], TABLE.x**2 + 1)
    np.testing.assert_equal(bound("~I(f == 'q')").data["X"][:3, 0], [0, 1, 0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~open('file')", "may use columns"),
        ("~I(x.sum())", "may use columns"),
        ("~{[v for v in x]}", "no column 'v'|may use columns"),
        ("~x + (1 | g)", "give the column as group"),
        ("~x^2", r"I\(x\^2\)"),
        ("~x +", "cannot read the formula"),
        ("~.", "cannot read the formula"),
        ("~log(`my z`)", r"row \d+: .* not a finite number"),
        ("~I(f == 'Q')", "Did you mean 'q'"),
    ],
)
def test_formulas_outside_the_fixed_list_are_refused(formula, message):
    with pytest.raises(DataError, match=message):
        bound(formula)


@pytest.mark.parametrize("cells", [["1.5", "2.5", "oops"], ["$1", "$2", "$3"], ["2020-01-01"] * 3])
def test_spoilt_numbers_do_not_become_categories(cells):
    with pytest.raises(DataError, match="column 'x', row"):
        bound("~x", TABLE.assign(x=cells * 8))


def test_new_rows_get_what_they_got_in_the_full_table():
    binding = Binding.from_json(bound("~scale(x) * f + center(log(x))").to_json())
    new = binding.new_rows(PROGRAM, TABLE.iloc[[5, 7]].drop(columns="y"), skip=["y"])
    for name in ("X", "g", "w"):
        np.testing.assert_equal(new.data[name], binding.data[name][[5, 7]])
    assert (new.data["N"], new.data["J"], "y" in new.data) == (2, 2, False)


def test_a_single_value_in_a_mapping_stands_for_every_row():
    new = bound("x").new_rows(PROGRAM, {"x": [1, 2], "g": "south"}, skip=["y"])
    assert new.data["X"].tolist() == [[1], [2]] and new.data["g"].tolist() == [2, 2]


def test_an_unseen_label_suggests_the_nearest():
    binding = bound("~f")
    with pytest.raises(DataError, match=r"row 1: .* 'suoth'\. Did you mean 'south'.*new_levels"):
        binding.new_rows(PROGRAM, {"f": "p", "g": "suoth"}, skip=["y"])
    with pytest.raises(DataError, match="has not seen 'z'"):
        binding.new_rows(PROGRAM, {"f": "z", "g": "south"}, skip=["y"], new_levels=True)


def test_new_groups_are_appended_with_their_own_values():
    table = pd.DataFrame({"x": 1.0, "g": ["east", "north", "east"], "u": [7, 1, 7]})
    new = bound("x").new_rows(PROGRAM, table, skip=["y"], new_levels=True)
    assert new.labels["J"] == ("north", "south", "east") and new.data["J"] == 3
    assert new.data["g"].tolist() == [3, 1, 3] and new.data["u"].tolist() == [1, 2, 7]


def test_new_rows_of_stan_json_go_by_variable_name():
    program = parse("data { int N; vector[N] x; vector[N] y; real s; }")
    binding = bind(program, {"N": 2, "x": [1, 2], "y": [3, 4], "s": 5})
    np.testing.assert_equal(
        binding.new_rows(program, {"x": [7, 8, 9]}, skip=["y"]).data,
        {"N": 3, "x": [7, 8, 9], "s": 5},
    )
    with pytest.raises(DataError, match="no column 'x'"):
        binding.new_rows(program, {"z": [1]}, skip=["y"])
