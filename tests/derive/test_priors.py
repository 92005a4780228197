"""Prior draws come from the prior that Stan really uses."""

import derived
import numpy as np
import pytest
from scipy import integrate, stats

import stanflow as sf
from stanflow.inference.prior import draw_prior

norm = stats.norm


def prior(parameters, model, transformed="", draws=3000):
    code = f"""parameters {{ {parameters} }} transformed parameters {{ {transformed} }}
    model {{ {model} }}"""
    return draw_prior(derived.problem(code), draws, seed=1)


def from_density(density, low, high):
    grid = np.linspace(low, high, 20_001)
    below = integrate.cumulative_trapezoid(density(grid), grid, initial=0)
    return lambda v: np.interp(v, grid, below / below[-1])


@pytest.mark.parametrize(
    ("parameters", "model", "cdf", "log_mass"),
    [
        ("real<lower=0> x;", "x ~ normal(0, 1);", stats.halfnorm.cdf, np.log(0.5)),
        ("real<lower=0> x;", "x ~ normal(0, 1) T[0, ];", stats.halfnorm.cdf, 0),
        ("real<lower=5> x;", "x ~ normal(0, 1);", stats.truncnorm(5, np.inf).cdf, norm.logsf(5)),
        ("real<lower=2, upper=5> x;", "", stats.uniform(2, 3).cdf, np.log(3)),
        ("real<offset=9, multiplier=4> x;", "x ~ normal(0, 1);", norm.cdf, 0),
        ("real<lower=0, upper=1> x;", "x ~ uniform(-1, 3);", stats.uniform.cdf, np.log(0.25)),
        ("real x;", 'x ~ normal(0, 1); if (x < 0) reject("no");', stats.halfnorm.cdf, np.log(0.5)),
        (
            "real<lower=0> x;",
            "target += student_t_lpdf(x | 3, 0, 1) - 1 * student_t_lccdf(0 | 3, 0, 1);",
            lambda v: 2 * stats.t.cdf(v, 3) - 1,
            0,
        ),
        # Bounds do not renormalise, so they pull on the parameter above; T[] does.
        ("real x; real<lower=0> z;", "x ~ normal(0, 1); z ~ normal(x, 1);", stats.skewnorm(1).cdf, np.log(0.5)),
        ("real x; real<lower=0> z;", "x ~ normal(0, 1); z ~ normal(x, 1) T[0, ];", norm.cdf, 0),
        ("real x; real<lower=x> z;", "x ~ normal(0, 1); z ~ normal(0, 1);", stats.skewnorm(-1).cdf, np.log(0.5)),
        ("real<lower=0, upper=1> x; real<lower=0, upper=1 - x> z;", "", stats.beta(1, 2).cdf, np.log(0.5)),
        ("real x; real z;", "x ~ normal(z, 1); z ~ normal(0, 1);", norm(0, np.sqrt(2)).cdf, 0),
        ("ordered[3] x;", "x ~ normal(0, 1);", lambda v: 1 - norm.sf(v) ** 3, -np.log(6)),
        ("positive_ordered[2] x;", "x ~ normal(0, 1);", lambda v: 1 - stats.halfnorm.sf(v) ** 2, -np.log(8)),
        (
            "ordered[2] x;",
            "x ~ normal([1, 0]', 1);",
            from_density(lambda v: norm.pdf(v, 1) * norm.sf(v), -8, 8),
            norm.logsf(1 / np.sqrt(2)),
        ),
        (
            "ordered[2] x;",
            "real m = 1; for (i in 1:2) { x[i] ~ normal(m, 1); m -= 1; }",
            from_density(lambda v: norm.pdf(v, 1) * norm.sf(v), -8, 8),
            norm.logsf(1 / np.sqrt(2)),
        ),
        (
            "real<lower=-pi(), upper=pi()> x;",
            "x ~ von_mises(3, 2);",
            from_density(lambda v: np.exp(2 * np.cos(v - 3)), -np.pi, np.pi),
            0,
        ),
        ("vector[2] x;", "x ~ multi_student_t(4, [0, 0]', identity_matrix(2));", stats.t(4).cdf, 0),
        ("real x; vector[3 - 3] z;", "x ~ normal(0, 1);", norm.cdf, 0),
        ("simplex[3] x;", "", stats.beta(1, 2).cdf, -np.log(2)),
        ("simplex[40] x;", "x ~ dirichlet(rep_vector(0.3, 40));", stats.beta(0.3, 11.7).cdf, 0),
        ("vector[3] x;", "x[3] ~ normal(0, 1); x[1:2] ~ normal(x[3], 1);", norm(0, np.sqrt(2)).cdf, 0),
        ("matrix[2, 3] x;", "to_vector(x) ~ logistic(0, 1);", stats.logistic.cdf, 0),
        ("sum_to_zero_vector[4] x;", "x ~ normal(0, 2);", norm(0, np.sqrt(3)).cdf, None),
        ("unit_vector[3] x;", "", stats.uniform(-1, 2).cdf, None),
    ],
)  # fmt: skip
def test_forward_draws(parameters, model, cdf, log_mass):
    drawn = prior(parameters, model)
    assert drawn.method == "forward"
    derived.assert_follows(drawn.values["x"].reshape(3000, -1)[:, 0], cdf)
    if log_mass is not None:
        assert drawn.log_mass == pytest.approx(log_mass, abs=4.5 * drawn.log_mass_mcse + 1e-9)


def test_a_bound_on_a_transformed_parameter_rejects_the_whole_draw():
    drawn = prior(
        "real x; real z;", "x ~ normal(0, 1); z ~ normal(0, 1);", "real<lower=0> d = x - z;"
    )
    derived.assert_follows(drawn.values["x"], stats.skewnorm(1).cdf)
    np.testing.assert_allclose(drawn.values["d"], drawn.values["x"] - drawn.values["z"])


def test_a_funnel_is_drawn_forward_down_to_its_neck():
    drawn = prior("real v; vector[9] x;", "v ~ normal(0, 3); x ~ normal(0, exp(v / 2));")
    derived.assert_follows(drawn.values["v"], norm(0, 3).cdf)


def test_a_random_walk_is_drawn_step_by_step():
    drawn = prior("vector[9] x;", "x[1] ~ normal(0, 1); x[2:9] ~ normal(x[1:8], 1);")
    assert drawn.method == "forward"
    derived.assert_follows(drawn.values["x"][:, 8], norm(0, 3).cdf)


@pytest.mark.parametrize(
    ("parameters", "model", "eta"),
    [
        ("corr_matrix[3] R;", "", 1),
        ("corr_matrix[3] R;", "R ~ lkj_corr(2);", 2),
        ("cholesky_factor_corr[3] R;", "R ~ lkj_corr_cholesky(2);", 2),
    ],
)
def test_correlations(parameters, model, eta):
    drawn = prior(parameters, model)
    matrices = drawn.values["R"]
    matrices = matrices @ matrices.transpose(0, 2, 1) if "cholesky" in model else matrices
    assert drawn.acceptance == 1
    derived.assert_follows(matrices[:, 1, 2], stats.beta(eta + 0.5, eta + 0.5, -1, 2).cdf)


@pytest.mark.parametrize(
    ("model", "sd"),
    [("2 * x ~ normal(0, 1);", 0.5), ("x ~ normal(0, 1); x ~ normal(0, 1);", np.sqrt(0.5))],
)
def test_other_proper_priors_are_sampled(model, sd):
    drawn = prior("real x;", model, draws=500)
    assert (drawn.method, drawn.trusted) == ("nuts", True)
    derived.assert_follows(drawn.values["x"], norm(0, sd).cdf)


def test_only_the_parameters_that_need_it_are_sampled():
    model = "2 * x ~ normal(0, 1); v ~ normal(x, 3); z ~ normal(0, exp(v / 2));"
    drawn = prior("real x; real v; vector[9] z;", model, "real d = v - x;", draws=1000)
    assert (drawn.method, drawn.trusted) == ("nuts", True)
    derived.assert_follows(drawn.values["v"], norm(0, np.sqrt(9.25)).cdf)
    np.testing.assert_allclose(drawn.values["d"], drawn.values["v"] - drawn.values["x"])


@pytest.mark.parametrize(
    ("parameters", "model"),
    [
        ("real x;", ""),
        ("real<lower=0> x; real z;", "z ~ normal(0, x);"),
        ("real<lower=0> x;", "target += -log(x);"),
        ("vector[2] x;", "x[1] ~ normal(0, 1);"),
        ("vector[5] x;", "x[2:5] ~ normal(x[1:4], 1);"),
        ("vector[2] x;", "x[1] - x[2] ~ normal(0, 1);"),
        ("ordered[2] x;", ""),
    ],
)
def test_an_improper_prior_is_refused_by_name(parameters, model):
    with pytest.raises(sf.NotDerivableError, match=r"improper.*'x'"):
        prior(parameters, model)


def test_overflowing_counts_are_kept_and_counted():
    code = "data { int y; } parameters { real a; } model { a ~ normal(0, 15); y ~ poisson_log(a); }"
    tree = sf.Model.from_code(code, {"y": 1}, engine="stanli").prior_predictive(draws=4000)
    failed = np.isnan(tree["prior_predictive"]["y"].values[0])
    np.testing.assert_array_equal(failed, tree["prior"]["a"].values[0] > 30 * np.log(2))
    assert tree["prior_predictive"].attrs["failed_draws"] == failed.sum() > 0
