"""A flat prior fails a fit where the mass is infinite. Ridges and missing bounds are named."""

import numpy as np
import pytest

import stanflow as sf
from stanflow.diagnostics import identification
from stanflow.inference.nuts import flat_priors
from stanflow.inference.nuts.coordinates import AsWritten

RNG = np.random.default_rng(3)
X = np.linspace(-1, 1, 200)
DATA = {
    "x": X,
    "y": RNG.standard_t(1.5, 200),
    "count": RNG.negative_binomial(1, 0.01, 200),
    "split": (X > 0.4).astype(int),
    "mixed": (RNG.normal(size=200) < X).astype(int),
    "g": np.arange(200) % 5 + 1,
}
POSITIVE, LINE = "real a; real<lower=0> s;", "real a; real b;"


def model(parameters, statements):
    code = f"""
    data {{ int N; vector[N] x, y; array[N] int count, split, mixed, g; }}
    parameters {{ {parameters} }}
    model {{ {statements} }}"""
    return sf.Model.from_code(code, DATA, engine="stanli")


@pytest.mark.parametrize(
    ("parameters", "statements", "endless"),
    [
        (POSITIVE, "y ~ student_t(s, a, 1);", "s"),
        (POSITIVE, "s ~ cauchy(0, 5); y ~ student_t(s, a, 1);", None),
        ("real a; real<lower=1, upper=1e9> s;", "y ~ student_t(s, a, 1);", None),
        (POSITIVE, "count ~ neg_binomial_2_log(a, s);", "s"),
        (POSITIVE, "count ~ neg_binomial_2_log(a, inv(s));", None),
        (LINE, "y ~ normal(a, 1);", "b"),
        (f"simplex[1] one; sum_to_zero_vector[1] zero; {LINE}", "y ~ normal(a, 1);", "b"),
        (LINE, "split ~ bernoulli_logit(b * x - 0.4 * a);", "a"),
        (LINE, "mixed ~ bernoulli_logit(a + b * x);", None),
        ("real<lower=0> s;", "y[1] ~ normal(0, s);", "s"),
        ("real<lower=0> s;", "y[1:2] ~ normal(0, s);", None),
        (
            "real<lower=0> s; vector<multiplier=s>[5] u;",
            "u ~ normal(0, s); y ~ normal(u[g], 1);",
            None,
        ),
    ],
)
def test_the_mass_has_no_end_where_the_likelihood_falls_too_slowly(parameters, statements, endless):
    coordinates = AsWritten(model(parameters, statements).problem)
    typical = coordinates.density.constrain(np.full((1, coordinates.density.size), 0.5))
    assert flat_priors.unbounded(coordinates, typical) == endless


def test_a_fit_fails_though_its_chains_never_left_the_bulk():
    fit = model(POSITIVE, "y ~ student_t(s, a, 1);").fit()
    assert fit.posterior["s"].max() < 5
    diagnosis = fit.diagnose()
    assert not diagnosis.ok
    assert "improper: `s` has no prior" in diagnosis.headline.message


def test_a_ridge_that_only_the_priors_bound_is_named():
    fit = model(LINE, "a ~ normal(0, 3); b ~ normal(0, 3); y ~ normal(a + b, 1);").fit()
    (finding,) = (f for f in fit.diagnose().findings if f.check == "identification")
    assert "`a` and `b`" in finding.message
    assert finding.numbers["correlation"] == pytest.approx(-200 / (200 + 1 / 9), abs=2e-4)


@pytest.mark.parametrize(
    ("parameters", "statements", "named"),
    [
        (LINE, "y ~ normal(a, b);", ["b"]),
        (LINE, "target += neg_binomial_2_log_glm_lpmf(count | to_matrix(x), a, [1]', b);", ["b"]),
        (LINE, "y ~ normal(a, exp(b));", []),
        (POSITIVE, "y ~ normal(a, s);", []),
    ],
)
def test_a_scale_without_a_bound_is_named(parameters, statements, named):
    findings = identification.check_bounds(model(parameters, statements).problem)
    assert [finding.advice.split("`")[1] for finding in findings] == named
