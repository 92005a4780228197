"""Forecasts follow the program's own law, given the fitted series."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from normal_model import with_draws
from scipy import stats
from series_models import STATES, kalman, program, simulated, state_space

import stanflow as sf
from stanflow.quantities.draws import to_tree

Y, STEPS, LEVEL = 8 + simulated(12), 4, 1e-4
RNG = np.random.default_rng(0)
SCALARS = {
    "a": RNG.normal(1, 0.3, (2, 500)),
    "b": RNG.uniform(0.2, 0.8, (2, 500)),
    "s": RNG.uniform(0.3, 1, (2, 500)),
}
A, B, S = (value.ravel() for value in SCALARS.values())


def fit_of(model, table=None, state="", **blocks):
    """A fit whose draws are arbitrary, since a forecast takes each as it comes."""
    priors = "a ~ normal(0, 5); b ~ normal(0, 1); s ~ exponential(1);\n"
    code = program(f"real a, b; real<lower=0> s; {state}", priors + model, **blocks)
    states = {"x": np.random.default_rng(1).uniform(0.1, 1, (2, 500, len(Y)))} if state else {}
    return with_draws(code, {"y": Y} if table is None else table, SCALARS | states)


def series_of(fit, future=STEPS, observed=Y):
    """The fitted values followed by each path, as `(step, draw)`."""
    paths = fit.forecast(future)["y"].values.reshape(len(A), -1).T
    return np.vstack([np.tile(observed[:, None], len(A)), paths])


def assert_standard_normal(z):
    """Independent standard normal innovations, `(step, draw)`."""
    assert min(stats.kstest(step, "norm").pvalue for step in z) > LEVEL
    correlations = np.corrcoef(z)[np.triu_indices(len(z), 1)]
    assert np.abs(correlations).max() < 4.5 / np.sqrt(z.shape[1])


def assert_follows(paths, exact, steps):
    z = (paths.values.reshape(-1, len(steps)) - exact.mean()[steps]) / exact.std()[steps]
    assert min(stats.kstest(step, "norm").pvalue for step in z.T) > LEVEL


def running_errors(y):
    errors = [y[0] - A]
    for t in range(1, len(y)):
        errors.append(y[t] - A - B * y[t - 1] - 0.6 * errors[-1])
    return np.array(errors) / S


def garch_errors(y):
    sds = [np.ones(len(A))]
    for t in range(1, len(y)):
        sds.append(np.sqrt(S + 0.2 * (y[t - 1] - A) ** 2 + B * sds[-1] ** 2))
    return (y - A) / np.array(sds)


def lagged(y):
    return (y[1:] - A - B * y[:-1]) / S


@pytest.mark.parametrize(
    ("model", "blocks", "innovations"),
    [
        ("for (t in 2:T) y[t] ~ normal(a + b * y[t - 1], s);", {}, lagged),
        (
            "tail(y, T - 1) ~ normal(a + b * lag, s);",
            {"setup": "vector[T - 1] lag = head(y, T - 1);"},
            lagged,
        ),
        (
            "log(y[1]) ~ normal(0, 3); log(y[2:T]) ~ normal(a + b * log(y[1:T - 1]), s);",
            {},
            lambda y: lagged(np.log(y)),
        ),
        (
            "z[1] ~ normal(a, s); z[2:T] ~ normal(a + b * z[1:T - 1], s);",
            {"setup": "vector[T] z = (y - mean(y)) / sd(y);"},
            lambda y: lagged((y - Y.mean()) / Y.std(ddof=1)),
        ),
        (
            "for (t in 1:T) y[t] ~ normal(a + 9 * b * t / T, s);",
            {},
            lambda y: (y - A - 9 * B * np.arange(1, len(y) + 1)[:, None] / len(Y)) / S,
        ),
        (
            """real e = y[1] - a;
            e ~ normal(0, s);
            for (t in 2:T) { e = y[t] - (a + b * y[t - 1] + 0.6 * e); e ~ normal(0, s); }""",
            {},
            running_errors,
        ),
        (
            "y ~ normal(a, v);",
            {
                "transformed": """vector<lower=0>[T] v; v[1] = 1; for (t in 2:T)
                v[t] = sqrt(s + 0.2 * square(y[t - 1] - a) + b * square(v[t - 1]));"""
            },
            garch_errors,
        ),
    ],
    ids=["ar", "stored lag", "logged", "standardised", "trend", "arma", "garch"],
)
def test_a_path_has_the_innovations_that_the_program_states(model, blocks, innovations):
    assert_standard_normal(innovations(series_of(fit_of(model, **blocks)))[-STEPS:])


def test_counts_go_on_from_their_own_draws_and_the_coming_predictors():
    counts, exposure = np.array([3, 0, 5, 2, 9]), np.array([0.5, 3, 1])
    fit = fit_of(
        "for (t in 2:T) y[t] ~ poisson(w[t] * (s + b * y[t - 1]));",
        pd.DataFrame({"y": counts, "w": 1.0}),
        data="int T; array[T] int<lower=0> y; vector[T] w;",
    )
    y = series_of(fit, {"w": exposure}, counts)
    rate = exposure[:, None] * (S + B * y[-4:-1])
    assert y.dtype.kind == "i"
    assert np.abs(((y[-3:] - rate) / np.sqrt(rate)).mean(axis=1)).max() < 4 / np.sqrt(len(A))
    assert fit.forecast({"w": exposure}).coords["w"].values.tolist() == exposure.tolist()
    with pytest.raises(sf.DataError, match="does not say what 'w' will be"):
        fit.forecast(3)


def test_the_library_autoregression_goes_on_by_steps_without_predictors():
    problem = sf.models.autoregression("y ~ 1", {"y": Y}, engine="stanli").problem
    draws = {"intercept_centered": SCALARS["a"], "partial": SCALARS["b"][..., None]}
    draws |= {"sigma": SCALARS["s"], "beta": np.zeros((2, 500, 0))}
    fit = sf.Fit(problem, to_tree(problem, draws, {}, method="gibbs", seed=1, info={}))
    assert_standard_normal(lagged(series_of(fit))[-STEPS:] + B * Y.mean() / S)


def test_a_censored_outcome_needs_its_flag_for_a_score_and_not_for_a_forecast():
    fit = fit_of(
        """for (t in 1:T) if (seen[t]) y[t] ~ normal(a + b * t, s);
        else target += normal_lccdf(y[t] | a + b * t, s);""",
        {"y": Y / 4, "seen": np.arange(len(Y)) % 2},
        data="int T; vector[T] y; array[T] int seen;",
    )
    steps = len(Y) + np.arange(1, STEPS + 1)[:, None]
    assert_standard_normal((series_of(fit)[-STEPS:] - A - B * steps) / S)
    tail = stats.norm.sf(7, A + B * steps[0], S).mean()
    assert fit.score({"y": [7], "seen": [0]}).elpd == pytest.approx(np.log(tail))
    with pytest.raises(sf.DataError, match="seen"):
        fit.score({"y": [7]})


def test_successes_stay_within_the_coming_trials():
    fit = fit_of(
        "for (t in 2:T) y[t] ~ binomial_logit(n[t], a - b * y[t - 1]);",
        {"y": [2, 3, 1], "n": [5, 5, 5]},
        data="int T; array[T] int n; array[T] int<lower=0, upper=n> y;",
    )
    none, many = fit.forecast({"n": [0, 400]})["y"].values.reshape(-1, 2).T
    assert not none.any()
    assert np.mean(many - 400 / (1 + np.exp(-A))) == pytest.approx(0, abs=4 * 10 / np.sqrt(len(A)))


def test_a_size_that_does_not_follow_the_series_is_refused():
    fit = fit_of(
        "x ~ std_normal(); y ~ normal(cumulative_sum(x), s);",
        {"y": Y, "M": len(Y)},
        "vector[M] x;",
        data="int T, M; vector[T] y;",
    )
    with pytest.raises(sf.NotDerivableError, match="fails on a longer series"):
        fit.forecast(2)


def test_two_series_feed_each_other():
    both = np.column_stack([Y, -Y])
    fit = fit_of(
        "for (t in 2:T) y[t] ~ multi_normal(b * reverse(y[t - 1]), s^2 * identity_matrix(2));",
        {"y": both},
        data="int T; array[T] vector[2] y;",
    )
    paths = fit.forecast(2)["y"].values.reshape(len(A), 2, 2).transpose(1, 2, 0)
    before = np.stack([np.tile(both[-1][:, None], len(A)), paths[0]])
    assert_standard_normal(((paths - B * before[:, ::-1]) / S).reshape(4, -1))


@pytest.mark.parametrize(("form", "rho"), [*zip(STATES, [1.0, 0.6, 1.0, 0.8], strict=True)])
def test_latent_states_match_the_kalman_filter(form, rho):
    y = simulated(12)
    paths = state_space(y, form, rho).forecast(STEPS)["y"]
    assert paths["T"].values.tolist() == [13, 14, 15, 16]
    assert_follows(paths, kalman([*y, *[np.nan] * STEPS], rho), np.arange(12, 16))


@pytest.mark.parametrize("form", ["centred", "non-centred"])
def test_calendar_gaps_are_kept(form, tmp_path):
    y = simulated(11)
    y[[3, 9]] = np.nan
    state_space(y, form, times=[f"2020-{m:02}" for m in range(1, 12)]).save(tmp_path / "fit.nc")
    fit, exact = sf.load(tmp_path / "fit.nc"), kalman([*y, *[np.nan] * 20])
    next_two = fit.forecast(2)["y"]
    assert next_two["time"].values.tolist() == ["2020-12", "2021-01"]
    assert_follows(next_two, exact, np.array([11, 12]))
    assert_follows(fit.forecast({"time": ["2022-03", "2021-01"]})["y"], exact, np.array([26, 12]))


def test_a_walk_needs_no_prior_for_its_start():
    fit = fit_of("x[2:T] - x[1:T - 1] ~ normal(0, s); y ~ normal(x, 1e-6);", state="vector[T] x;")
    last = fit.posterior["x"].values.reshape(len(A), -1)[:, -1]
    assert_standard_normal(np.diff(series_of(fit)[-STEPS:], axis=0, prepend=last[None]) / S)


def test_a_fit_of_the_second_format_goes_on_from_its_last_year():
    fit = sf.load(Path(__file__).parents[1] / "storage" / "format-2.nc")
    y = fit.forecast({"year": [2007], "age": [40], "smoker": ["no"]})["y"].values.ravel()
    mean = (fit.posterior["b"].values[..., 1] + fit.posterior["z"].values.sum(axis=-1)).ravel()
    assert stats.kstest((y - mean) / np.sqrt(3 + 1), "norm").pvalue > LEVEL


WALK = "for (t in 2:T) x[t] ~ normal(x[t - 1], s); y ~ normal(x, 1);"


@pytest.mark.parametrize(
    ("model", "state", "reason"),
    [
        (f"{WALK} sum(x) ~ normal(0, 0.1);", "vector[T] x;", "3:.*changes the fitted prior"),
        (f"{WALK} x ~ normal(0, 3);", "vector[T] x;", "3:.*changes the fitted prior"),
        (WALK, "vector<lower=0>[T] x;", "3:.*changes the fitted prior"),
        (WALK.replace("1], s", "1] + b * y[t - 1], s"), "vector[T] x;", "3:.*the fitted prior"),
        ("x[1:T - 1] ~ normal(x[2:T], s); y ~ normal(x, 1);", "vector[T] x;", "3:.*one density"),
        ("x ~ std_normal(); y ~ normal(x - mean(x), s);", "vector[T] x;", "7:.*the fitted rows"),
        ("y ~ normal(b * linspaced_vector(T, 0, 1), s);", "", "7:.*the fitted rows"),
        (
            "y ~ multi_normal(rep_vector(a, T), add_diag(rep_matrix(s, T, T), 1));",
            "",
            "7:.*no density for each row",
        ),
    ],
)
def test_what_a_longer_series_would_change_is_refused_by_line(model, state, reason):
    with pytest.raises(sf.NotDerivableError, match=reason):
        fit_of(model, state=state).forecast(STEPS)


@pytest.mark.parametrize(("kind", "first"), [("int", 1), ("int", 0), ("real", 1)])
def test_only_the_last_of_several_series_in_one_column_goes_on(kind, first):
    fit = fit_of(
        "for (t in 2:T) y[t] ~ normal(a + (unit[t] == unit[t - 1]) * b * y[t - 1], s);",
        {"y": Y, "unit": np.repeat([first, first + 1], 6)},
        data=f"int T; vector[T] y; array[T] {kind} unit;",
    )
    assert_standard_normal(lagged(series_of(fit, {"unit": [first + 1] * 2}))[-2:])
    with pytest.raises(sf.NotDerivableError, match="only the last can go on"):
        fit.forecast({"unit": [first] * 2})


def test_time_must_be_the_first_axis():
    fit = fit_of(
        "for (j in 1:J) for (t in 2:T) y[j, t] ~ normal(b * y[j, t - 1], s);",
        {"y": Y.reshape(2, 6)},
        data="int J, T; matrix[J, T] y;",
    )
    with pytest.raises(sf.NotDerivableError, match="time first"):
        fit.forecast(2)


def test_an_unseen_group_is_no_later_time():
    fit = sf.load(Path(__file__).parents[1] / "storage" / "format-1.nc")
    rows = {"town": ["Ystad"], "size": [3], "kind": ["flat"]}
    with pytest.raises(sf.DataError, match="has not seen the group 'Ystad'"):
        fit.forecast(rows)
    assert fit.forecast(rows, new_levels=True)["y"].std() == pytest.approx(5, rel=0.2)


@pytest.mark.parametrize("future", [0, -3, 2.5, True])
def test_steps_must_be_a_positive_whole_number(future):
    with pytest.raises(sf.StanflowError, match=r"step"):
        fit_of("y ~ normal(a, s);").forecast(future)
