"""Outcomes at chosen values follow their closed forms, or are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from simulation.designs import GROUPED, REALS, X, assert_follows, design

import stanflow as sf

COUNTS = "int N; vector[N] x; array[N] int<lower=0> y;"
HIERARCHY = (
    GROUPED,
    "real mu; real<lower=0> tau; vector[J] a;",
    "mu ~ normal(1, 2); a ~ normal(mu, tau); y ~ normal(a[g], 1);",
)
HURDLE = "for (n in 1:N) if (y[n] == 0) target += log(p); else {{ target += log1m(p); y[n] ~ {}; }}"
CHANCE = "real<lower=0, upper=1> p;"
CASES = {
    "normal": (
        (REALS, "real b; real<lower=0> s;", "y ~ normal(b * x, s);"),
        {"b": 2, "s": 0.7},
        stats.norm(2 * X, 0.7).cdf,
        (-0.5, 0.5),
    ),
    "logistic": (
        (COUNTS, "real b;", "y ~ bernoulli_logit(b * x);"),
        {"b": 2},
        stats.bernoulli(expit(2 * X)).cdf,
        (0, 1),
    ),
    "count": (
        (COUNTS, "real b; real<lower=0> phi;", "y ~ neg_binomial_2_log(b * x, phi);"),
        {"b": 1, "phi": 2},
        stats.nbinom(2, 2 / (2 + np.exp(X))).cdf,
        (0, 1),
    ),
    "ordinal": (
        ("int N; vector[N] x; array[N] int y;", "ordered[2] c;", "y ~ ordered_logistic(x, c);"),
        {"c": [-1, 0.5]},
        lambda k: expit([-np.inf, -1, 0.5, np.inf][k] - X),
        (0, 1, 2, 3),
    ),
    "count hurdle": (
        (COUNTS, CHANCE, HURDLE.format("poisson(2) T[1, ]")),
        {"p": 0.3},
        lambda k: 1 - 0.7 * stats.poisson.sf(k, 2) / stats.poisson.sf(0, 2),
        (0, 1, 3),
    ),
    "lognormal hurdle": (
        ("int N; vector[N] x; vector<lower=0>[N] y;", CHANCE, HURDLE.format("lognormal(x[n], 1)")),
        {"p": 0.3},
        lambda y: 0.3 + 0.7 * stats.lognorm.cdf(y, 1, scale=np.exp(X)),
        (0, 1, 3),
    ),
    "censored at a limit": (
        (
            "int N; vector[N] x; vector<upper=1>[N] y;",
            "real b;",
            "for (n in 1:N) if (y[n] >= 1) target += normal_lccdf(1 | b * x[n], 1);"
            "else y[n] ~ normal(b * x[n], 1);",
        ),
        {"b": 1},
        lambda y: stats.norm.cdf(y, X) if y < 1 else 1.0,
        (0, 0.999, 1),
    ),
    "multilevel": (HIERARCHY, {"tau": 3}, stats.norm(1, np.sqrt(4 + 9 + 1)).cdf, (-2, 1, 5)),
    "series": (
        (REALS, "real r;", "y[1] ~ normal(0, 1); y[2:N] ~ normal(r * y[1:N - 1], 1);"),
        {"r": 1},
        stats.norm(0, np.sqrt(np.arange(1, 9))).cdf,
        (-1, 1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_outcomes_follow_their_distribution(case):
    blocks, values, cdf, points = CASES[case]
    tree = design(*blocks).simulate(values, draws=2000)
    assert set(tree.children) == {"prior", "prior_predictive"}
    assert all(np.all(tree["prior"][name].values == value) for name, value in values.items())
    assert_follows(tree["prior_predictive"]["y"].values[0], cdf, points)


def test_censoring_by_a_flag_is_refused_by_line():
    model = (
        "for (n in 1:N) if (c[n]) target += normal_lccdf(y[n] | m, 1); else y[n] ~ normal(m, 1);"
    )
    subject = design("int N; array[N] int c; vector[N] y;", "real m;", model, {"c": [0, 1, 0]})
    with pytest.raises(sf.NotDerivableError, match=r":5:.*censored"):
        subject.simulate({"m": 0})


@pytest.mark.parametrize(
    "model",
    [
        "for (n in 1:N) if (y[n] < 0) target += normal_lccdf(-y[n] | m, 1);"
        "else y[n] ~ normal(m, 1);",
        "y ~ normal(m, 1); target += sum(c) * normal_lccdf(5 | m, 1);",
    ],
)
def test_censoring_that_no_flag_shows_is_refused(model):
    table = {"c": [0, 2, 0], "y": [1, 2, 3]}
    with pytest.raises(sf.NotDerivableError):
        design("int N; array[N] int c; vector[N] y;", "real m;", model, table).simulate({"m": 6})


def test_a_limit_that_a_refit_would_take_as_observed_is_refused():
    model = (
        "for (n in 1:N) if (y[n] > 1) target += normal_lccdf(1 | m, 1); else y[n] ~ normal(m, 1);"
    )
    with pytest.raises(sf.NotDerivableError, match="count the limit as censored"):
        design(REALS, "real m;", model).simulate({"m": 1})


def test_a_difference_is_shown_with_its_indices():
    model = "for (n in 2:N) y[n] - y[n - 1] ~ normal(m, 1);"
    subject = design("int N; vector[N] y;", "real m;", model, {"y": [1, 3, 2]})
    assert "on the scale of y[n] - y[n - 1]" in str(subject.explain())


def test_times_to_an_event_are_simulated_and_refitted_if_no_row_is_censored():
    bind = {"X": "~ x", "event": 1, "y_center": 0}
    model = sf.Model("weibull_regression", pd.DataFrame({"x": X}), bind=bind, engine="stanli")
    values = {"intercept_centered": 0.5, "beta": 1, "shape": 2}
    times = model.simulate(values, draws=2000)["prior_predictive"]["y"].values[0]
    assert_follows(times, stats.weibull_min(2, scale=np.exp(0.5 + X)).cdf, (1, 2))
    power = model.power(values, lambda p: p["shape"].min() > 0, simulations=1, progress=False)
    assert power.rate == 1


def test_values_outside_the_declared_bounds_are_kept_with_a_warning():
    model = design("int N; vector[N] x; vector<lower=0>[N] y;", "real m;", "y ~ normal(m + x, 1);")
    with pytest.warns(UserWarning, match="In 20 of 20 simulated data sets, y has values outside"):
        assert model.simulate({"m": -3}, draws=20)["prior_predictive"]["y"].min() < 0


def test_values_go_by_label_and_a_seed_repeats():
    model, effects = design(*HIERARCHY), {"c": 300, "a": 100, "d": 400, "b": 200}
    first, second = (
        model.simulate({"mu": 0, "tau": 1, "a": a}, seed=3) for a in (effects, pd.Series(effects))
    )
    assert first.equals(second)
    assert first["prior"]["a"].sel(J="c") == 300
    assert np.allclose(first["prior_predictive"]["y"], [400, 300, 200, 100] * 2, atol=5)


def test_a_fixed_child_of_a_free_parent_is_refused():
    with pytest.raises(sf.NotDerivableError, match=r"(?s):5:.*ties it to 'a'.*give mu too"):
        design(*HIERARCHY).simulate({"a": 0, "tau": 1})
    with pytest.raises(sf.NotDerivableError, match=r"'tau' has no prior"):
        design(*HIERARCHY).simulate({"mu": 0})


def test_a_free_parameter_keeps_within_a_bound_that_is_fixed():
    prior = "a ~ exponential(1); b ~ normal(0, 1); y ~ normal(b, 1);"
    model = design(REALS, "real a; real<lower=a> b;", prior)
    draws = model.simulate({"a": -0.5}, draws=2000)["prior"]["b"].values[0]
    assert_follows(draws, stats.truncnorm(-0.5, np.inf).cdf, (-0.5, 0, 1))
    with pytest.raises(sf.NotDerivableError, match="ties it to 'b'"):
        model.simulate({"b": 1})


def test_bad_values_are_named():
    parameters = "real<lower=0> sigma; simplex[3] p; vector[J] a;"
    model = design(GROUPED, parameters, "y ~ normal(a[g], s);", transformed="real s = 2 * sigma;")
    good = {"sigma": 1, "p": [0.2, 0.3, 0.5], "a": 0}
    for bad, message in [
        ({"sigm": 1}, "no parameter 'sigm'. Did you mean 'sigma'"),
        ({"s": 1}, "'s' is a transformed parameter.*from: sigma"),
        ({"N": 1}, "'N' is data"),
        ({"sigma": -1}, "sigma: -1 is below the lower bound"),
        ({"sigma": np.inf}, "sigma must be finite"),
        ({"sigma": {"a": 1}}, "sigma must be a number"),
        ({"sigma": 0}, "nothing can be simulated"),
        ({"p": [0.5, 0.5, 0.5]}, "p is not a valid `simplex"),
        ({"a": [1, 2]}, "a has 2 values"),
        ({"a": {"a": 1, "b": 1, "c": 1, "e": 1}}, "lack 'd' and add 'e'"),
    ]:
        with pytest.raises(sf.StanflowError, match=message):
            model.simulate(good | bad)
