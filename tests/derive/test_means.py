"""Means of truncated distributions and of densities written by hand, against SciPy's integrals."""

import derived
import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow.quantities.replicates import expectation

LAWS = {
    "beta(a, 3)": stats.beta(1.5, 3),
    "chi_square(a)": stats.chi2(1.5),
    "double_exponential(0.4, a)": stats.laplace(0.4, 1.5),
    "exponential(a)": stats.expon(scale=1 / 1.5),
    "gamma(a, 2)": stats.gamma(1.5, scale=0.5),
    "logistic(0.4, a)": stats.logistic(0.4, 1.5),
    "lognormal(0.4, a)": stats.lognorm(1.5, scale=np.exp(0.4)),
    "normal(0.4, a)": stats.norm(0.4, 1.5),
    "rayleigh(a)": stats.rayleigh(scale=1.5),
    "student_t(4, 0.4, a)": stats.t(4, 0.4, 1.5),
    "weibull(a, 2)": stats.weibull_min(1.5, scale=2),
}


def mean_of(statement):
    code = f"""
        data {{
          real y;
        }}
        parameters {{
          real<lower=0> a;
        }}
        model {{
          {statement}
        }}
    """
    problem = derived.problem(code, {"y": 0.5}, outcomes=["y"])
    return expectation.expected(problem, derived.repeated({"a": 1.5}, 1))["y"][0]


@pytest.mark.parametrize(("low", "high"), [(0.2, None), (None, 0.8), (0.2, 0.8)])
@pytest.mark.parametrize("law", LAWS)
def test_a_truncated_mean(law, low, high):
    true = LAWS[law].expect(lb=low, ub=high, conditional=True)
    assert mean_of(f"y ~ {law} T[{low or ''}, {high or ''}];") == pytest.approx(true, rel=1e-6)


def test_the_mean_of_a_skewed_density_by_hand():
    gumbel = "target += a - y - exp(a - y);"
    assert mean_of(gumbel) == pytest.approx(stats.gumbel_r(1.5).mean(), rel=1e-5)


def test_a_density_by_hand_may_have_no_mean():
    with pytest.raises(sf.NotDerivableError, match="no mean"):
        mean_of("target += -log(pi() * (1 + square(y - a)));")


@pytest.mark.parametrize("nu", ["0.4", "1", "1.0", "a / 1.5", "a / 2"])
def test_a_student_t_between_two_ends_has_a_mean_however_heavy_its_tails(nu):
    true = stats.t(eval(nu, {"a": 1.5}), 0.4, 1.5).expect(lb=-1, ub=9, conditional=True)
    assert mean_of(f"y ~ student_t({nu}, 0.4, a) T[-1, 9];") == pytest.approx(true, rel=1e-6)


def test_a_draw_with_no_mean_is_counted_and_warned_of():
    code = """
        data {
          int N;
          vector[N] x;
          vector[N] y;
        }
        parameters {
          real<lower=0> nu;
        }
        model {
          nu ~ exponential(0.5);
          y ~ student_t(nu, x, 1);
        }
    """
    data = {"x": np.zeros(6), "y": [-1.2, 7.5, -0.3, 0.1, -6, 0.6]}
    fit = sf.Model.from_code(code, data, engine="stanli").fit(draws=200, progress=False)
    with pytest.warns(UserWarning, match="'y' has no finite mean"):
        expected = fit.predict({"x": [1.0]}, expected=True)
    assert expected.attrs["failed_draws"] == (fit.posterior["nu"] <= 1).sum() > 0
