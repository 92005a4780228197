"""Programs whose form suggests another model than their value: each result is right or refused."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import stanflow as sf

X = np.array([-1, 0.5, 1.2, 0.3, -0.4, 0.9, -1.3, 0.1])
DATA = {
    "x": X,
    "y": [0.4, 1.7, 2.1, 0.9, 0.6, 1.3, 0.2, 1.1],
    "w": np.zeros(8),
    "f": [0, 1, 0, 0, 1, 0, 1, 0],
    "k": [1, 4, 3, 1, 2, 5, 1, 2],
}
EACH = "for (n in 1:N)"


def model(statements, parameters="", functions="", data=DATA, **options):
    code = f"""functions {{ {functions} }}
    data {{ int N; vector[N] x; vector[N] y; vector[N] w; array[N] int f; array[N] int k; }}
    parameters {{ real a; real<lower=0> s; real<lower=0, upper=1> p; {parameters} }}
    model {{ a ~ std_normal(); s ~ lognormal(0, 0.3); p ~ beta(2, 2); {statements} }}"""
    return sf.Model.from_code(code, data, engine="stanli", **options)


def fit(statements, **options):
    return model(statements, **options).fit(draws=500, chains=2, progress=False)


def test_a_mediator_that_picks_a_branch_is_averaged_over():
    fitted = fit(
        f"f ~ bernoulli_logit(a * x); {EACH} if (f[n]) y[n] ~ normal(p, s); else y[n] ~ normal(5, s);"
    )
    a, p = (fitted.posterior[name].values[..., None] for name in "ap")
    chance = expit(a * [2, -2])
    means = fitted.predict({"x": [2, -2]}, expected=True)["y"]
    np.testing.assert_allclose(means, chance * p + (1 - chance) * 5)


def test_a_limit_that_was_constant_in_the_fit_follows_its_column():
    fitted = fit(f"y ~ normal(a, s); {EACH} target += -log(Phi((a - w[n]) / s));")
    a, s = (fitted.posterior[name].values[..., None] for name in "as")
    true = stats.truncnorm.mean(([1.5, 0] - a) / s, np.inf, a, s)
    np.testing.assert_allclose(fitted.predict({"w": [1.5, 0]}, expected=True)["y"], true, rtol=1e-6)


def test_a_range_that_suited_the_fit_by_coincidence_is_not_used_at_new_rows():
    statements = f"k ~ poisson(s); {EACH} target += -log1m(poisson_cdf(2 * f[n] - 2 | s));"
    fitted = fit(statements, data=DATA | {"f": [1] * 8})
    assert fitted.predict({"f": [1, 1]})["k"].min() == 1
    with pytest.raises(sf.NotDerivableError, match="new rows"):
        fitted.predict({"f": [1, 3]})


@pytest.mark.parametrize(
    "statements",
    [
        "y ~ normal(a + p * x, s); x ~ normal(0.9 * y, s);",
        "y ~ normal(a + p * y[{2, 1, 4, 3, 6, 5, 8, 7}], s);",
        "for (n in 2:N - 1) f[n] ~ bernoulli_logit(a + p * (f[n - 1] + f[n + 1]));",
    ],
)
def test_values_that_read_each_other_in_a_cycle_have_no_evidence(statements):
    with pytest.raises(sf.NotDerivableError, match="cycle"):
        fit(statements).evidence()


@pytest.mark.parametrize("rows", [8, 160])
@pytest.mark.parametrize("lag", ["y[n - 1]", "y[n + 1]", "(y[n - 1] - mean(y))"])
def test_a_series_in_either_direction_has_no_cycle(lag, rows):
    data = {name: np.resize(column, rows) for name, column in DATA.items()}
    fitted = fit(f"for (n in 2:N - 1) y[n] ~ normal(a + p * {lag}, s);", data=data)
    assert np.isfinite(fitted.evidence(mcse=0.1).log_value)


@pytest.mark.parametrize(
    ("statements", "parameters"),
    [
        ("k ~ poisson(s); target += -4 * log1m_exp(-s);", ""),
        ("y ~ exponential(s); target += -3 * s * 2.5;", ""),
        ("z ~ normal((2 * to_vector(f) - 1) * a, 1);", "vector<lower=0>[N] z;"),
        (
            "y ~ normal(a, s); (z - a) / s ~ std_normal(); target += -3 * log(s);",
            "vector<lower=2.5>[3] z;",
        ),
        ("a ~ normal(y, 1 + w);", ""),
    ],
)
def test_what_may_be_likelihood_is_not_drawn_as_prior(statements, parameters):
    with pytest.raises(sf.NotDerivableError):
        model(statements, parameters).prior_predictive(draws=10)


def test_a_comment_settles_it():
    drawn = model("y ~ normal(a, s); target += -a^4; // @prior\n").prior_predictive(draws=4000)
    total = stats.norm.expect(lambda a: np.exp(-(a**4)))
    true = stats.norm.expect(lambda a: a**2 * np.exp(-(a**4))) / total
    squares = drawn["prior"]["a"].values ** 2
    assert abs(squares.mean() - true) < 4.5 * squares.std() / np.sqrt(squares.size)


def test_a_generator_of_the_users_must_match_the_density():
    functions = """real bell_lpdf(real y, real m, real s) { return normal_lpdf(y | m, s); }
    real bell_rng(real m, real s) { return normal_rng(m, 1.5 * s); }"""
    with pytest.raises(sf.NotDerivableError, match="failed verification"):
        fit(f"{EACH} y[n] ~ bell(a, s);", functions=functions).posterior_predictive()


def test_a_density_of_a_whole_vector_by_hand_has_no_evidence():
    functions = "real bell_lpdf(vector y, real m) { return -dot_self(y - m) / 2; }"
    with pytest.raises(sf.NotDerivableError, match="constants"):
        fit("y ~ bell(a);", functions=functions).evidence()


def test_a_cured_share_keeps_its_terms():
    fitted = fit(
        f"{EACH} if (f[n]) target += log1m(p) + exponential_lpdf(y[n] | s);"
        " else target += log_sum_exp(log(p), log1m(p) + exponential_lccdf(y[n] | s));"
    )
    p, s = (fitted.posterior[name].values[..., None] for name in "ps")
    waiting = (1 - p) * np.exp(-s * DATA["y"])
    true = np.log(np.where(DATA["f"], s * waiting, p + waiting))
    np.testing.assert_allclose(fitted.log_likelihood()["y"], true)
