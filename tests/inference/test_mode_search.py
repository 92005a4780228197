"""Modes far from where chains start are found from draws of the prior, by fits and the evidence."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import stanflow as sf
from stanflow.inference.nuts import mode_search
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.inference.nuts.linearity import is_generalised_linear
from stanflow.language import parse


def model(statements, y=(9.9, 10.0, 10.1, 10.2)):
    code = f"""
    data {{
      int N;
      vector[N] y;
    }}
    parameters {{
      real x;
    }}
    model {{
      {statements}
    }}"""
    return sf.Model.from_code(code, {"y": y}, engine="stanli")


def bumps(near):
    """A curve that reaches `near` at x = 0, and the data's mean of 10 at x = 300."""
    curve = f"{near} * exp(-square(x / 5)) + 10 * exp(-square((x - 300) / 30))"
    return model(f"x ~ normal(0, 300); y ~ normal({curve}, 1);")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_mode_that_holds_the_mass_is_found_anywhere_in_the_prior(seed):
    fit = bumps(6).fit(seed=seed, draws=200, progress=False)
    np.testing.assert_allclose(fit.posterior["x"].median("draw"), 300, atol=5)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_fit_fails_if_a_distant_mode_matters_too(seed):
    assert not bumps(10).fit(seed=seed, draws=200, progress=False).diagnose().ok


def test_the_evidence_is_that_of_the_mode_that_holds_the_mass():
    x = np.arange(-1500, 1500, 0.05)
    curve = 6 * np.exp(-((x / 5) ** 2)) + 10 * np.exp(-(((x - 300) / 30) ** 2))
    likelihood = stats.norm.logpdf([[9.9], [10], [10.1], [10.2]], curve).sum(axis=0)
    exact = logsumexp(likelihood + stats.norm.logpdf(x, 0, 300), b=0.05)
    evidence = bumps(6).fit(progress=False).evidence()
    assert evidence.log_value == pytest.approx(exact, abs=4 * evidence.mcse)


@pytest.mark.parametrize("near", [6, 10])
def test_the_evidence_refuses_draws_that_miss_a_mode(near):
    fit = bumps(near).fit(inits={"x": 0.0}, warmup=0, draws=4000, progress=False)
    with pytest.raises(sf.NotDerivableError, match=r"miss a mode at `x` = 29\d"):
        fit.evidence()


SCALE = """
data {
  int N;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> sigma;
}
model {
  mu ~ student_t(%s);
  sigma ~ student_t(3, 0, 2.5);
  y ~ normal(mu, sigma);
}"""


def test_the_evidence_refuses_draws_beside_the_prior_when_the_mass_is_beside_the_data():
    y = [999.2, 1000.4, 1001.1, 999.7, 1000.3, 998.9, 1000.8, 1000.1]
    far = sf.Model.from_code(SCALE % "3, 0, 2.5", {"y": y}, engine="stanli")
    fit = far.fit(inits={"mu": 0.0, "sigma": 1000.0}, progress=False)
    with pytest.raises(sf.NotDerivableError, match="miss a mode at `mu` = 1000"):
        fit.evidence()


def test_the_mode_beside_a_distant_prior_is_found():
    far = sf.Model.from_code(SCALE % "30, 1000, 1", {"y": [-0.1, 0, 0.1, 0.2]}, engine="stanli")
    for seed in range(1, 4):
        mu = far.fit(seed=seed, draws=200, progress=False).posterior["mu"]
        np.testing.assert_allclose(mu.median("draw"), 1000, atol=1)


@pytest.mark.parametrize(
    ("statements", "linear"),
    [
        ("x ~ student_t(3, 0, 1); y ~ normal(2 * x + 1, exp(x));", True),
        ("x ~ normal(0, 9); y ~ normal(sin(x), 1);", False),
        ("x ~ normal(0, 9); y ~ normal(x * x, 1);", False),
        ("x ~ normal(0, 9); y ~ normal(x > 0 ? x : -x, 1);", False),
        ("x ~ normal(0, 9); y ~ cauchy(x, 1);", False),
        ("target += log_mix(0.5, normal_lpdf(x | 0, 1), normal_lpdf(x | 90, 1));", False),
    ],
)
def test_the_form_of_a_program_says_whether_its_prior_is_searched(statements, linear):
    assert is_generalised_linear(model(statements).problem.program) == linear


@pytest.mark.parametrize(
    ("mean", "linear"),
    [("a * b * z + a * t", True), ("exp(-a * t) .* Phi(t / b)", False), ("t ./ (b + t)", False)],
)
def test_curves_of_positive_parameters_are_searched(mean, linear):
    code = f"""
    data {{ vector[3] t, y; }}
    parameters {{ real<lower=0> a, b; vector[3] z; }}
    model {{ y ~ normal({mean}, 1); }}"""
    assert is_generalised_linear(parse(code)) == linear


def test_chains_that_are_apart_prompt_a_search_that_needs_no_prior():
    """The peaks are at multiples of π/2, and the highest is at -π/2, where no chain is."""
    problem = model("y ~ normal(10 * cos(4 * x) - square(x + 1.5), 1);", y=[12.0]).problem
    centres = np.array([[0.0], [np.pi / 2]])
    peaks = mode_search.distant_peaks(AsWritten(problem), centres, np.array([0.01]), seed=1)
    assert peaks[0].point == pytest.approx(-np.pi / 2, abs=0.01)


@pytest.mark.parametrize("name", ["bike_regression", "beta_binomial", "gamma_poisson", "normal"])
def test_an_ordinary_fit_derives_nothing(name, monkeypatch):
    derived = []
    monkeypatch.setattr("stanflow.problem.Problem._derive", derived.append)
    sf.Model(name, engine="stanli").fit(draws=10, progress=False)
    assert not derived
