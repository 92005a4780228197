"""New rows are coded, centred and grouped as the fitted ones were."""

import derived
import numpy as np
import pytest

import stanflow as sf

X = np.array([3.0, 5.0, 6.0, 10.0, 11.0, 13.0])
DATA = {"x": X, "y": np.array([2.0, 3.1, 3.9, 6.2, 6.4, 8.3])}


def fit_of(setup, likelihood, parameters=""):
    code = f"""data {{ int N; vector[N] x; vector<lower=0>[N] y; }}
    transformed data {{ {setup} }}
    parameters {{ real a; real b; real<lower=0> s; {parameters} }}
    model {{ a ~ normal(0, 9); b ~ normal(0, 9); s ~ exponential(1); {likelihood} }}"""
    return sf.Model.from_code(code, DATA, engine="stanli").fit(chains=2, draws=100)


@pytest.mark.parametrize(
    ("setup", "predictor"),
    [
        ("vector[N] z = x - mean(x);", "z"),
        ("real m = mean(x); vector[N] z; for (n in 1:N) z[n] = x[n] - m;", "z"),
        ("real m = 0; for (n in 1:N) m += x[n] / N; vector[N] z = x - m;", "z"),
        ("real t; vector[N] z; for (n in 1:N) { t = x[n] - mean(x); z[n] = t; }", "z"),
        ("matrix[N, 1] z; for (k in 1:1) z[:, k] = x - mean(x[:]);", "z[:, 1]"),
        ("vector[N] z = x - sum(x) / N;", "z"),
        ("", "(x - mean(x))"),
    ],
)
def test_the_fitted_centre_is_kept(setup, predictor):
    fit = fit_of(setup, f"y ~ normal(a + b * {predictor}, s);")
    means = fit.predict({"x": [20.0, 5.0]}, expected=True)["y"].values
    a, b = (fit.posterior[name].values[..., None] for name in "ab")
    np.testing.assert_allclose(means, a + b * (np.array([20, 5]) - X.mean()))


def test_a_transformed_outcome_comes_back_on_its_own_scale():
    fit = fit_of("vector[N] z = log(y) - mean(log(y));", "z ~ normal(a + b * x, s);")
    a, b, s = (fit.posterior[name].values for name in "abs")
    centre = a + 7 * b + np.log(DATA["y"]).mean()
    means = fit.predict({"x": [7.0]}, expected=True)["y"].values[..., 0]
    np.testing.assert_allclose(means, np.exp(centre + s**2 / 2))
    errors = (np.log(fit.predict({"x": [7.0]})["y"].values[..., 0]) - centre) / s
    derived.assert_mean(errors.ravel() ** 2, 1)


@pytest.mark.parametrize(
    ("setup", "likelihood", "parameters", "reason"),
    [
        ("vector[N] z = cumulative_sum(x);", "y ~ normal(a + b * z, s);", "", "other rows"),
        ("", "vector[N] z = x; z = z / max(z); y ~ normal(a + b * z, s);", "", "other rows"),
        ("", "for (n in 1:N) y[n] ~ normal(a + b * n, s);", "", "position"),
        ("", "for (n in 2:N) y[n] ~ normal(a + b * y[n - 1], s);", "", "other rows' terms"),
        ("", "e ~ std_normal(); y ~ normal(a + e, s);", "vector[N] e;", "each fitted row"),
    ],
)
def test_rows_that_do_not_stand_alone_are_refused(setup, likelihood, parameters, reason):
    with pytest.raises(sf.NotDerivableError, match=reason):
        fit_of(setup, likelihood, parameters).predict({"x": [1.0, 2.0]})


@pytest.mark.parametrize(
    ("transformed", "prior"),
    [("effect", "normal(mu, tau)"), ("mu + tau * effect", "std_normal()")],
    ids=["centred", "non-centred"],
)
def test_an_unseen_group_comes_from_the_population(transformed, prior, tmp_path):
    code = f"""data {{ int N; int J; array[N] int<lower=1, upper=J> g; vector[N] y; }}
    parameters {{ real mu; real<lower=0> tau; vector[J] effect; }}
    transformed parameters {{ vector[J] theta = {transformed}; }}
    model {{ mu ~ normal(0, 9); tau ~ gamma(9, 3); effect ~ {prior}; y ~ normal(theta[g], 1); }}"""
    data = {"g": ["north", "south", "east"] * 2, "y": DATA["y"]}
    sf.Model.from_code(code, data, engine="stanli").fit().save(tmp_path / "fit.nc")
    fit, new = sf.load(tmp_path / "fit.nc"), {"g": ["south", "nort", "nort"]}
    with pytest.raises(sf.DataError, match="north"):
        fit.predict(new)
    means = fit.predict(new, new_levels=True, expected=True)["y"].values
    np.testing.assert_allclose(means[..., 0], fit.posterior["theta"].sel(J="south"))
    np.testing.assert_array_equal(means[..., 1], means[..., 2])
    z = ((means[..., 1] - fit.posterior["mu"]) / fit.posterior["tau"]).values.ravel()
    derived.assert_mean(np.c_[z, z**2], [0, 1])


def test_a_row_that_the_model_skips_is_not_predicted():
    fit = fit_of("", "for (n in 1:N) if (x[n] < 12) y[n] ~ normal(a + b * x[n], s);")
    with pytest.raises(sf.DataError, match="new row 2"):
        fit.predict({"x": [1.0, 20.0]})


def test_a_missing_outcome_among_the_fitted_rows_does_not_stop_a_prediction():
    code = """data { int N; vector[N] x; array[N] int k; } parameters { real b; }
    model { b ~ std_normal(); for (n in 1:N) if (k[n] >= 0) k[n] ~ poisson_log(b * x[n]); }"""
    data = {"x": X / 10, "k": [1, -1, 2, 3, -1, 4]}
    fit = sf.Model.from_code(code, data, engine="stanli").fit(draws=50)
    means = fit.predict({"x": [0.5, 1.0, 2.0]}, expected=True)["k"].values
    np.testing.assert_allclose(means, np.exp(fit.posterior["b"].values[..., None] * [0.5, 1, 2]))


@pytest.mark.parametrize("condition", ["n > 197", "n < 3"])
def test_a_rule_for_the_first_or_last_few_rows_is_refused(condition):
    code = f"""data {{ int N; vector[N] x; vector[N] y; }} parameters {{ real b; }}
    model {{ for (n in 1:N) y[n] ~ normal(({condition} ? 2 : 1) * b * x[n], 1); }}"""
    data = dict.fromkeys("xy", np.linspace(1, 2, 200))
    with pytest.raises(sf.NotDerivableError, match="position"):
        sf.Model.from_code(code, data, engine="stanli").fit(draws=50).predict({"x": [1.0]})


def test_an_unseen_group_may_not_move_the_known_ones():
    code = """data { int N; int J; array[N] int<lower=1, upper=J> g; vector[N] y; }
    parameters { vector[J] z; } model { z ~ normal(0, 3); y ~ normal((z - mean(z))[g], 1); }"""
    fit = sf.Model.from_code(code, {"g": ["u", "v"] * 3, "y": X}, engine="stanli").fit(draws=50)
    with pytest.raises(sf.NotDerivableError, match="other rows or groups"):
        fit.predict({"g": ["v", "w"]}, new_levels=True)
