"""`bs()` and `poly()`, against SciPy's B-splines and a QR decomposition."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import stanflow as sf
from stanflow.binding import Binding, bind
from stanflow.binding.new_rows import bind_new_rows
from stanflow.binding.table.reading import read_table
from stanflow.language import parse

PROGRAM = parse("data { int N; int K; matrix[N, K] X; }")
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {"x": RNG.uniform(1, 9, 40), "f": ["ash", "oak"] * 20, "tied": [0] * 34 + [1, 2, 3, 4, 5, 6]}
)
X = TABLE.x.to_numpy()


def bound(formula, table=TABLE):
    return bind(PROGRAM, table, {"X": f"~{formula}"})


def at(binding, **rows):
    saved = Binding.from_json(binding.to_json())
    return bind_new_rows(saved, PROGRAM, read_table(rows, {}), (), False).data["X"]


def splines(x, inner, ends, degree=3):
    knots = np.r_[[ends[0]] * (degree + 1), inner, [ends[1]] * (degree + 1)]
    return BSpline.design_matrix(x, knots, degree, extrapolate=True).toarray()


@pytest.mark.parametrize("seed", range(12))
def test_a_spline_has_its_knots_at_quantiles_and_keeps_them(seed):
    rng = np.random.default_rng(seed)
    degree, count, intercept = rng.integers(1, 5), rng.integers(0, 5), seed % 2
    x = rng.normal(size=50) * 10.0 ** rng.integers(-3, 5)
    formula = f"bs(x, df={degree + count + intercept}, degree={degree}, intercept={intercept})"
    binding, ends = bound(formula, {"x": x}), (x.min(), x.max())
    inner = np.quantile(x, np.arange(1, count + 1) / (count + 1))
    expected = splines(x, inner, ends, degree)[:, 1 - intercept :]
    np.testing.assert_allclose(binding.data["X"], expected, atol=1e-12)
    new = np.array([2 * ends[0], x[0], 1.5 * ends[1]])
    with pytest.warns(UserWarning, match="2 values beyond its boundary knots"):
        found = at(binding, x=new)
    np.testing.assert_allclose(
        found, splines(new, inner, ends, degree)[:, 1 - intercept :], 0, 1e-8
    )


@pytest.mark.parametrize(
    ("formula", "x", "inner", "ends"),
    [
        ("bs(x)", X, [], None),
        ("bs(x, 4)", X, [np.median(X)], None),
        ("bs(x, knots=c(6, 3))", X, [3, 6], None),
        ("bs(x, knots=[3, 6], Boundary.knots=c(-1, 10))", X, [3, 6], (-1, 10)),
        ("bs(log(x), df=4)", np.log(X), [np.median(np.log(X))], None),
        ("bs(center(x), knots=-1)", X - X.mean(), [-1], None),
    ],
)
def test_ways_to_write_a_spline(formula, x, inner, ends):
    expected = splines(x, inner, ends or (x.min(), x.max()))[:, 1:]
    binding = bound(formula)
    np.testing.assert_allclose(binding.data["X"], expected, atol=1e-12)
    np.testing.assert_allclose(at(binding, x=X[:2]), expected[:2], atol=1e-12)


def test_quantiles_are_taken_within_the_boundary():
    with pytest.warns(UserWarning, match="beyond its boundary knots, 2 and 6"):
        found = bound("bs(x, df=4, Boundary.knots=c(2, 6))").data["X"]
    expected = splines(X, [np.median(X[(X >= 2) & (X <= 6)])], (2, 6))
    np.testing.assert_allclose(found, expected[:, 1:], atol=1e-10)


@pytest.mark.parametrize(("degree", "shift"), [(1, 0), (2, 0), (5, 0), (4, 2000)])
def test_polynomials_are_those_of_a_qr_decomposition(degree, shift):
    def powers(x):
        return np.vander(x - X.mean(), degree + 1, increasing=True)

    r = np.linalg.qr(powers(X))[1]
    weights = (np.linalg.inv(r) * np.sign(np.diag(r)))[:, 1:]
    binding, new = bound(f"poly(x, {degree})", {"x": X + shift}), np.array([-3, 4, 20])
    np.testing.assert_allclose(binding.data["X"], powers(X) @ weights, atol=1e-9)
    np.testing.assert_allclose(at(binding, x=new + shift), powers(new) @ weights, rtol=1e-8)


def test_raw_polynomials_are_powers():
    assert at(bound("poly(x, degree=3, raw=TRUE)"), x=[2]).tolist() == [[2, 4, 8]]


def test_a_basis_interacts_and_names_its_columns():
    binding = bound("poly(log(x), 2) * f")
    names = ["poly(log(x))[1]", "poly(log(x))[2]"]
    assert binding.labels["K"] == (*names, "f=oak", *(f"{name}:f=oak" for name in names))
    matrix = binding.data["X"]
    np.testing.assert_array_equal(matrix[:, 3:], matrix[:, :2] * matrix[:, [2]])
    assert binding.kept.keys() == {"x", "f"}


def test_a_saved_fit_predicts_with_its_own_knots(tmp_path):
    table = TABLE.assign(y=np.sin(X) + np.random.default_rng(2).normal(0, 0.1, 40))
    model = sf.models.regression("y ~ 1 + bs(x, knots=c(3, 6))", table, engine="stanli")
    assert "has its knots at" in model.problem.binding.described["X"]
    model.fit(chains=2, progress=False).save(tmp_path / "fit.nc")
    fit = sf.load(tmp_path / "fit.nc")
    basis = splines([2.5, 7.0], [3, 6], (X.min(), X.max()))[:, 1:]
    expected = fit.posterior["intercept"].values[..., None] + fit.posterior["beta"].values @ basis.T
    np.testing.assert_allclose(fit.predict({"x": [2.5, 7]}, expected=True)["y"], expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("bs()", "takes one column"),
        ("bs(x, df=2)", "df must be a whole number, at least 3"),
        ("bs(x, df=4.5)", "df must be a whole number"),
        ("bs(x, degree=0)", "degree must be a whole number, at least 1"),
        ("bs(x, df=5, knots=3)", "not both"),
        ("bs(x, dof=5)", "any of df, knots"),
        ("bs(x, 5, 2)", "Only df may go without its name"),
        ("bs(x, knots=c(3, x))", "plain numbers"),
        ("bs(x, knots=30)", "strictly between"),
        ("bs(x, Boundary.knots=3)", "two different numbers"),
        ("bs(x, Boundary.knots=c(20, 30))", "no value lies within"),
        ("bs(x, intercept=2)", "TRUE or FALSE"),
        ("bs(x, df=1e12)", "fewer columns"),
        ("bs(tied, df=5)", "lower df"),
        ("bs(f)", "not a number"),
        ("bs(log(tied))", "not a finite number"),
        ("poly(tied, 7)", "needs 8 different values, but tied has 7"),
        ("poly(x, tied)", "degree must be a whole number"),
        ("poly(1e200 * x, 2)", "not a finite number"),
        ("log(bs(x))", "several columns"),
        ("ns(x, 3)", r"write bs\(x, df=5\)"),
    ],
)
def test_bad_arguments_are_named(formula, message):
    with pytest.raises(sf.DataError, match=message):
        bound(formula)


def test_formulaic_is_not_imported_until_it_is_used():
    code = "import sys, stanflow.binding; assert 'formulaic' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
