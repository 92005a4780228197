"""Verification withholds wrong derivations, and the user's own quantities are checked."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow.findings import Verdict
from stanflow.quantities.certificates import verification

CODE = """
data {
  int N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real a;
  real b;
  real<lower=0> s;
}
model {
  a ~ normal(0, 5);
  b ~ normal(0, 2);
  s ~ exponential(1);
  y ~ normal(a + b * x, s);
}
"""
X = np.linspace(-1, 1, 20)
DATA = {"x": X, "y": 3 + X + np.random.default_rng(1).normal(size=20)}


def fit_with(quantities="", code=CODE):
    text = f"{code}\ngenerated quantities {{ {quantities} }}"
    return sf.Model.from_code(text, DATA, engine="stanli").fit(draws=250)


def finding_of(fit, check):
    (finding,) = (f for f in verification.findings(fit.problem, fit.tree) if f.check == check)
    return finding


@pytest.fixture(scope="module")
def fit():
    return fit_with()


@pytest.mark.parametrize(
    ("program", "right", "wrong"),
    [
        ("totals", "normal_lpdf(b | 0, 2)", "0"),
        ("pointwise", "x[n]", "x[n % N + 1]"),
        ("totals", "normal_lpdf(a | 0, 5)", "normal_lpdf(5 | 0, abs(a))"),
        ("pointwise", "a + b * x[n]", "b + a * x[n]"),
    ],
    ids=["lost term", "shifted index", "swapped argument", "swapped coefficients"],
)
def test_a_planted_fault_is_withheld(fit, program, right, wrong):
    derivation = fit.problem.derivation
    assert fit.problem.withheld is None
    assert right in getattr(derivation, program)
    faulty = {program: getattr(derivation, program).replace(right, wrong)}
    planted = fit.problem.with_derivation(replace(derivation, **faulty))
    withheld = sf.Fit(planted, fit.tree)
    for ask in (withheld.log_likelihood, withheld.posterior_predictive, withheld.loo):
        with pytest.raises(sf.NotDerivableError, match="failed verification"):
            ask()
    assert len(withheld.summary()) == 3


def test_draws_of_another_density_are_withheld(fit):
    other = fit.problem.with_data(y=DATA["y"][::-1].copy())
    assert "lp__" in verification.verified(other, fit.tree).withheld.reason


def test_log_lik_that_only_sets_one_element():
    fit = fit_with("""
    vector[N] log_lik;
    for (n in 1:N)
      log_lik[1] = normal_lpdf(y[n] | a, s);
    """)
    assert "never set at 19 of 20 elements: 2, 3" in finding_of(fit, "own log_lik").message
    assert np.isfinite(fit.log_likelihood()["y"]).all()


@pytest.mark.parametrize(
    ("term", "verdict"),
    [("y[n] | a + b * x[n], s", Verdict.PASS), ("y | a + b * x[n], s", Verdict.WARNING)],
)
def test_log_lik_is_compared_with_the_model(term, verdict):
    fit = fit_with(f"""
    vector[N] log_lik;
    for (n in 1:N)
      log_lik[n] = normal_lpdf({term});
    """)
    assert finding_of(fit, "own log_lik").verdict == verdict


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        ("a + b * x, s", Verdict.PASS),
        ("a + b * x, 2 * s", Verdict.WARNING),
        ("b + a * x, s", Verdict.WARNING),
    ],
)
def test_y_rep_is_compared_with_the_model(arguments, verdict):
    fit = fit_with(f"array[N] real y_rep = normal_rng({arguments});")
    assert finding_of(fit, "own y_rep").verdict == verdict


def test_own_quantities_fill_a_gap():
    code = CODE.replace(
        "y ~ normal(a + b * x, s)", "target += -dot_self(y - a - b * x) / (2 * s^2) - N * log(s)"
    )
    fit = fit_with(
        """
        array[N] real y_rep = normal_rng(a + b * x, s);
        vector[N] log_lik;
        for (n in 1:N)
          log_lik[n] = normal_lpdf(y[n] | a + b * x[n], s);
        """,
        code,
    )
    assert fit.posterior_predictive()["posterior_predictive"]["y"].shape == (4, 250, 20)
    (terms,) = fit.log_likelihood().values()
    np.testing.assert_array_equal(terms, fit.posterior["log_lik"])


def test_failing_generated_quantities_spoil_nothing_else():
    fit = fit_with("real<lower=0> v = b - 1;")
    posterior = fit.posterior
    assert (
        finding_of(fit, "generated quantities").numbers["failed"] == (posterior["b"] < 1).sum() > 0
    )
    mean = (posterior["a"].values + posterior["b"].values * X[0], posterior["s"].values)
    np.testing.assert_allclose(
        fit.log_likelihood()["y"][..., 0], stats.norm.logpdf(DATA["y"][0], *mean)
    )


def test_every_cell_of_a_nested_outcome_spells_its_index():
    code = """
    data {
      array[2] matrix[3, 4] m;
    }
    parameters {
      real c;
    }
    model {
      c ~ normal(0, 1e-9);
      for (a in 1:2)
        to_vector(m[a]) ~ normal(c, 1);
    }
    """
    cells = np.fromfunction(lambda a, i, j: 100 * a + 10 * i + j + 111, (2, 3, 4))
    fit = sf.Model.from_code(code, {"m": cells}, engine="stanli").fit(draws=20, inits={"c": 0})
    np.testing.assert_allclose(fit.log_likelihood()["m"][0, 0], stats.norm.logpdf(cells))


def test_random_transformed_data_is_the_fits_own():
    code = CODE.replace(
        "parameters",
        """
        transformed data {
          real e = normal_rng(0, 1);
        }
        parameters
        """,
    )
    assert fit_with(code=code.replace("a + b", "e + a + b")).problem.withheld is None
