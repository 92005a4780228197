"""Design matrices, and coding new rows with what they learned."""

from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from binding.rows import new_rows

import stanflow as sf
from stanflow.binding import Binding, bind
from stanflow.binding.formula import Formula
from stanflow.errors import DataError
from stanflow.language import parse

PROGRAM = parse("""
data {
  int N, K, J;
  matrix[N, K] X;
  array[N] int<lower=1, upper=J> g;
  vector[J] u;
  vector[N] w;
  vector[N] y;
}
parameters {
  vector[K] b;
  vector[J] a;
}
model {
  y ~ normal(X * b + a[g] + u[g], w);
}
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
        ("~x + offset(log(u))", r"offset='log\(u\)'.*'~log\(u\)'"),
        ("~x %in% f", "b / a"),
        ("~(x + u]", "round brackets"),
        ("~y ~ x", "no outcome"),
        ("~'x'", "backticks"),
        ("~I(1 < x < 2)", r"\(1 < a\) & \(a < 3\)"),
        ("~I(x & u)", "only true and false"),
        ("~I(x - mean(x))", r"center\(x\)"),
        ("~scale(x, scale=FALSE)", r"center\(x\)"),
        ("~log(x, b=2)", "may use columns"),
        ("~C(f, Treatment('q'))", r'C\(f, "oak"\)'),
        ("~relevel(f, ref='q')", r'C\(f, "oak"\)'),
        ("~power(x, 2)", r"I\(x\^2\)"),
        ("~I(f > 'p')", "only == and !="),
        ("~I(2^3)", "names no column"),
        ("~exp(center(log(u - 1)))", r"log\(u - 1\) is -inf"),
        ("~f + C(f, 'q')", "two columns named 'f=r'"),
    ],
)
def test_formulas_outside_the_fixed_list_are_refused(formula, message):
    with pytest.raises(DataError, match=message):
        bound(formula)


NUMBERS = pd.DataFrame(
    {"a": [20.0, 35, 50, 4], "b": [1.0, 2, 4, 3], "f": ["^", "q", "^", "(0, 5]"]}
)
NUMBERS[["a^b", "a - b", "log(a)", "body.mass", "yield", "log"]] = RNG.uniform(1, 2, (4, 6))
A, B = NUMBERS.a, NUMBERS.b
MATRIX = parse("""
data {
  int N, K;
  matrix[N, K] X;
}
""")


def design(formula, table=NUMBERS):
    return bind(MATRIX, table, {"X": f"~{formula}"})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I((a - 40)^2)", [400, 25, 100, 1296]),
        ("I((a / 10)^2)", [4, 12.25, 25, 0.16]),
        ("I(a^(1/2))", np.sqrt(A)),
        ("{(a - 40)^2}", (A - 40) ** 2),
        ("log((a + 1)^2)", 2 * np.log(A + 1)),
        ("I(center(a)^2)", (A - A.mean()) ** 2),
        ("scale((a - 40)^2)", ((A - 40) ** 2 - 455.25) / ((A - 40) ** 2).std()),
        ("I(-a^2)", -(A * A)),
        ("I((-a)^2)", A * A),
        ("I(a^-1 * b)", B / A),
        ("I(2^b^2)", 2 ** (B * B)),
        ("I((2^b)**2)", 4**B),
        ("I((a - 40)^2 > 99)", [1, 0, 1, 1]),
        ("I(`a^b`^2 * (f == '^'))", NUMBERS["a^b"] ** 2 * [1, 0, 1, 0]),
        ("I(a > 10 & b < 3 | b == 3)", [1, 1, 0, 1]),
        ("I(!a > 30)", [1, 0, 0, 1]),
        ("I(~(a > 30) * b)", [1, 0, 0, 3]),
        ("{'^' != f}", [0, 1, 0, 1]),
        (r"I(f == '\(0, 5\]')", [0, 0, 0, 1]),
        ("log(a, 2)", np.log2(A)),
        ("log(a, base = 10)", np.log10(A)),
        ("np.sqrt(`a`)", np.sqrt(A)),
        ("pmax(a - 30, 0)", [0, 5, 20, 0]),
        ("sin(2 * pi * b / 4)", [1, 0, 0, -1]),
        ("I(body.mass / yield)", NUMBERS["body.mass"] / NUMBERS["yield"]),
        ("log(log)", np.log(NUMBERS["log"])),
        ("I(a^2) + I(a ** 2) + I((a)^2.0)", A * A),
    ],
)
def test_arithmetic_is_read_as_written(formula, expected):
    np.testing.assert_allclose(design(formula).data["X"].T, [expected], atol=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        *("center(a) + center(a)^2", "log(b) + a + a^2 + log(b)", "a + (a)**2", "b * a^2"),
        *("(a - 40)^2", "(a / b)^2", "(a + b)^0.5", "a^-1", "a^b", "a + a:a", "a * b * a"),
        *("a + 2", "2 * a", "2:a", "a / 10", "(a - 1):b", "a - b", "-a", "a * --b", "a > 3"),
    ],
)
def test_arithmetic_between_terms_is_refused(formula):
    with pytest.raises(DataError, match=r"inside I\(\)"):
        design(formula)


# The columns of R 4.6.1's model.matrix, under stanflow's names.
@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("1 + x:f", "Intercept x:f=p x:f=q x:f=r"),
        ("1 + h:k", "Intercept h=s:k=no h=s:k=yes h=t:k=no h=t:k=yes"),
        ("0 + f + h", "f=p f=q f=r h=t"),
        ("h + f - 1", "h=s h=t f=q f=r"),
        ("1 + x + (h - 1)", "x h=s h=t"),
        ("0 + h + 1", "Intercept h=t"),
        ("1 + h / f", "Intercept h=t h=s:f=q h=s:f=r h=t:f=q h=t:f=r"),
        ("1 + x * h - x", "Intercept h=t x:h=s x:h=t"),
        ("1 + (x + u + h)^2", "Intercept x u h=t x:u x:h=t u:h=t"),
        ("1 + (x + u)^50", "Intercept x u x:u"),
        ("1 + x:u + x + u:x + x", "Intercept x x:u"),
        ("1 + factor(u) + ordinal", "Intercept u=2 ordinal=high"),  # with contr.treatment
        ("1 + x * k + b", "Intercept x k b x:k"),
        ("1 + k / x", "Intercept k k=no:x k=yes:x"),
        ("0 + b + h", "b=False b=True h=t"),
    ],
)
def test_terms_give_the_columns_that_r_gives(formula, names):
    ordinal = pd.Categorical(["high", "low"] * 12, ["none", "low", "high"], ordered=True)
    table = TABLE.assign(k=["yes", "no", "no"] * 8, b=TABLE.x > 1.5, ordinal=ordinal)
    binding = design(formula, table)
    assert binding.labels["K"] == tuple(names.split())
    numbers = table.assign(Intercept=1, k=table.k == "yes")
    for name, values in zip(names.split(), binding.data["X"].T, strict=True):
        parts = [part.partition("=") for part in name.split(":")]
        texts = table.assign(u=table.u.astype(int)).astype(str)
        factors = [texts[key] == level if level else numbers[key] for key, _, level in parts]
        np.testing.assert_allclose(values, np.prod(factors, axis=0))
    again = new_rows(Binding.from_json(binding.to_json()), MATRIX, table.iloc[[1]])
    np.testing.assert_equal(again.data["X"], binding.data["X"][[1]])


def test_a_thousand_terms_are_read():
    assert len(Formula.parse(" + ".join(f"x{k}" for k in range(1000))).terms) == 1000


@pytest.mark.parametrize(
    "formula", ["log(a) + `log(a)`", "{a - b} + `a - b`", "center(a - b) + exp(center(`a - b`))"]
)
def test_different_terms_never_share_a_name(formula):
    with pytest.raises(DataError, match=r"named '?(log\(a\)|a - b|center\(a - b\))"):
        design(formula)


def test_a_reference_must_be_in_the_data():
    table = pd.DataFrame({"f": pd.Categorical(["p", "q"], ["p", "q", "r"])})
    with pytest.raises(DataError, match="has no label 'r'"):
        design("C(f, 'r')", table)


def test_pi_is_a_column_only_if_the_first_table_has_one():
    with_pi = NUMBERS.assign(pi=2.0)
    np.testing.assert_equal(design("I(pi * b)", with_pi).data["X"][:, 0], 2 * B.values)
    new = new_rows(design("I(pi * b)"), MATRIX, with_pi)
    np.testing.assert_equal(new.data["X"][:, 0], np.pi * B.values)
    with pytest.raises(DataError, match="no column 'pi'"):
        new_rows(design("I(pi * b)", with_pi), MATRIX, NUMBERS)
    with pytest.raises(DataError, match=r"Write np\.pi or PI"):
        design("I(pi * b)", NUMBERS.assign(PI=2.0))


def test_a_misread_fit_predicts_as_it_was_fitted_and_says_so():
    """Saved by stanflow 0.1.0, with a = 20, 30, ... 70, b of mean 3.5, and the formula

    ~ 1 + center(b) + center(b)^2 + I((a - 40)^2) + scale((a / 10)^2)
    """
    fit = sf.load(Path(__file__).with_name("misread-formula.nc"))
    with pytest.warns(UserWarning, match=r"I\(\(a - 40\)\^2\).* as ~ 1 .*I\(a - 40 \^ 2\).*again"):
        predicted = fit.predict({"a": [20], "b": [5]}, expected=True)["y"].values[..., 0]
    fitted_as = [1, 5 - 3.5, 20 - 1600, (20 - 45) / np.arange(20, 71, 10).std(ddof=1)]
    np.testing.assert_allclose(predicted, fit.posterior["beta"].values @ fitted_as)


@pytest.mark.parametrize(
    ("text", "terms", "misread"),
    [
        ("~ a + I(2*a^2)", [["`a`"], ["I(2 * a ^ 2)"]], False),
        ("~ I(a+(b^2))", [["I(a + (b ^ 2))"]], False),
        ("~ I(a^(1/2))", [["I(a ^ 1 / 2)"]], True),
        ("~ center(a) + center(a)^2", [["center(a)"]], True),
    ],
)
def test_only_misread_formulas_are_reported(text, terms, misread):
    saved = Formula(text, terms, ones=False, contrasts=True, learned=True)
    assert (saved.misreading() is not None) == misread


@pytest.mark.parametrize("cells", [["1.5", "2.5", "oops"], ["$1", "$2", "$3"], ["2020-01-01"] * 3])
def test_spoilt_numbers_do_not_become_categories(cells):
    with pytest.raises(DataError, match="column 'x', row"):
        bound("~x", TABLE.assign(x=cells * 8))


def test_new_rows_get_what_they_got_in_the_full_table():
    binding = Binding.from_json(bound("~scale(x) * f + center(log(x))").to_json())
    new = new_rows(binding, PROGRAM, TABLE.iloc[[5, 7]].drop(columns="y"), skip=["y"])
    for name in ("X", "g", "w"):
        np.testing.assert_equal(new.data[name], binding.data[name][[5, 7]])
    assert (new.data["N"], new.data["J"], "y" in new.data) == (2, 2, False)


def test_a_single_value_in_a_mapping_stands_for_every_row():
    new = new_rows(bound("x"), PROGRAM, {"x": [1, 2], "g": "south"}, skip=["y"])
    assert new.data["X"].tolist() == [[1], [2]] and new.data["g"].tolist() == [2, 2]


def test_an_unseen_label_suggests_the_nearest():
    binding = bound("~f")
    with pytest.raises(DataError, match=r"row 1: .* 'suoth'\. Did you mean 'south'.*new_levels"):
        new_rows(binding, PROGRAM, {"f": "p", "g": "suoth"}, skip=["y"])
    with pytest.raises(DataError, match="has not seen 'z'"):
        new_rows(binding, PROGRAM, {"f": "z", "g": "south"}, skip=["y"], new_levels=True)


def test_new_groups_are_appended_with_their_own_values():
    table = pd.DataFrame({"x": 1.0, "g": ["east", "north", "east"], "u": [7, 1, 7]})
    new = new_rows(bound("x"), PROGRAM, table, skip=["y"], new_levels=True)
    assert new.labels["J"] == ("north", "south", "east") and new.data["J"] == 3
    assert new.data["g"].tolist() == [3, 1, 3] and new.data["u"].tolist() == [1, 2, 7]


def test_new_rows_of_stan_json_go_by_variable_name():
    program = parse("""
    data {
      int N;
      vector[N] x;
      vector[N] y;
      real s;
    }
    """)
    binding = bind(program, {"N": 2, "x": [1, 2], "y": [3, 4], "s": 5})
    np.testing.assert_equal(
        new_rows(binding, program, {"x": [7, 8, 9]}, skip=["y"]).data,
        {"N": 3, "x": [7, 8, 9], "s": 5},
    )
    with pytest.raises(DataError, match="no column 'x'"):
        new_rows(binding, program, {"z": [1]}, skip=["y"])


def test_a_misread_fit_says_so_in_its_report():
    fit = sf.load(Path(__file__).with_name("misread-formula.nc"))
    assert "fit the model again" in fit.report().html


def test_one_is_not_silently_dropped_from_a_vector():
    with pytest.raises(DataError, match=r"I\(a - 1\)"):
        bind(PROGRAM, TABLE, {"X": "x", "w": "~x - 1"})
