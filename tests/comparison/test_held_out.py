"""Scores of held-out rows, against NumPy on the same draws."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from normal_model import with_draws
from scipy import stats
from scipy.special import expit, logsumexp
from series_models import autoregression, kalman, program, simulated, state_space

import stanflow as sf

RNG = np.random.default_rng(0)
DRAWS = {
    "a": RNG.normal(0.3, 0.2, (4, 1000)),
    "b": RNG.normal(0.7, 0.2, (4, 1000)),
    "s": RNG.uniform(0.8, 1.2, (4, 1000)),
}
A, B, S = (value.reshape(-1, 1) for value in DRAWS.values())
X, FITTED = RNG.normal(size=30), 20
ETA = A + B * X[FITTED:]
REAL = np.exp(0.3 + 0.7 * X + RNG.normal(size=30) / 2).clip(max=4.5)
COUNT, RANK, EVENT = RNG.poisson(1.5, 30), RNG.integers(1, 4, 30), RNG.integers(0, 2, 30)
EACH = "for (n in 1:N) {{ real eta = a + b * x[n]; {} }}".format


def fit_of(declared, likelihood, table, setup=""):
    code = program(
        "real a, b; real<lower=0> s;",
        f"a ~ normal(0, 1); b ~ normal(0, 1); s ~ exponential(1); {likelihood}",
        data=f"int N; vector[N] x; {declared}",
        setup=setup,
    )
    table = pd.DataFrame({"x": X, **table})
    return with_draws(code, table[:FITTED], DRAWS), table[FITTED:]


def log_mean(log_lik):
    return logsumexp(log_lik, axis=0) - np.log(len(log_lik))


def ordinal_chances():
    return np.diff(expit(np.array([-np.inf, 0, 1, np.inf]) - ETA[..., None]))


def standardised(y):
    centre, scale = REAL[:FITTED].mean(), REAL[:FITTED].std(ddof=1)
    x = X[FITTED:] - X[:FITTED].mean()
    return stats.norm.logpdf(y, centre + scale * (A + B * x), scale * S)


CASES = {
    "normal": ("vector[N] y;", "y ~ normal(a + b * x, s);", REAL, stats.norm(ETA, S).logpdf),
    "logged": (
        "vector[N] y;",
        "log(y) ~ normal(a + b * x, s);",
        REAL,
        stats.lognorm(S, scale=np.exp(ETA)).logpdf,
    ),
    "standardised": (
        "vector[N] y;",
        "(y - mean(y)) / sd(y) ~ normal(a + b * (x - mean(x)), s);",
        REAL,
        standardised,
    ),
    "logistic": (
        "array[N] int<lower=0, upper=1> y;",
        "y ~ bernoulli_logit(a + b * x);",
        EVENT,
        stats.bernoulli(expit(ETA)).logpmf,
    ),
    "count": (
        "array[N] int y;",
        "y ~ poisson_log(a + b * x);",
        COUNT,
        stats.poisson(np.exp(ETA)).logpmf,
    ),
    "ordinal": (
        "array[N] int<lower=1, upper=3> y;",
        "y ~ ordered_logistic(a + b * x, [0, 1]');",
        RANK,
        lambda y: np.log(ordinal_chances()[:, np.arange(len(y)), y - 1]),
    ),
    "hurdle": (
        "array[N] int<lower=0> y;",
        EACH(
            """if (y[n] == 0) target += log(0.3);
            else { target += log(0.7); y[n] ~ poisson(exp(eta)) T[1, ]; }"""
        ),
        COUNT,
        lambda y: np.log(
            np.where(y == 0, 0.3, 0.7 * stats.poisson.pmf(y, np.exp(ETA)) / -np.expm1(-np.exp(ETA)))
        ),
    ),
}


def case(name):
    declared, likelihood, y, _ = CASES[name]
    return fit_of(declared, likelihood, {"y": y})


@pytest.mark.parametrize("name", CASES)
def test_the_log_score_is_the_mean_density_over_the_draws(name):
    fit, test = case(name)
    score, wanted = fit.score(test), log_mean(CASES[name][3](test.y.to_numpy()))
    np.testing.assert_allclose(score.pointwise, wanted, rtol=1e-8)
    assert score.elpd == pytest.approx(wanted.sum()) == score.table.elpd["y"]
    assert score.se == pytest.approx(np.sqrt(len(wanted)) * wanted.std(ddof=1))
    assert "On 10 held-out observations" in str(score)
    table, y = score.table.loc["y"], test.y.to_numpy()
    if name == "logistic":
        assert table.brier == pytest.approx(np.mean((expit(ETA).mean(axis=0) - y) ** 2))
    elif name == "ordinal":
        misses = ordinal_chances().mean(axis=0) - np.eye(3)[y - 1]
        assert table.brier == pytest.approx(np.sum(misses**2) / len(y))


@pytest.mark.parametrize("name", ["normal", "count"])
def test_coverage_and_crps_follow_the_predictive_distribution(name):
    fit, test = case(name)
    table, y = fit.score(test).table.loc["y"], test.y.to_numpy()
    law = stats.norm(ETA, S) if name == "normal" else stats.poisson(np.exp(ETA))
    grid = np.arange(-8, 10, 0.05) if name == "normal" else np.arange(60)
    cdf = np.array([law.cdf(value).mean(axis=0) for value in grid])
    crps = (grid[1] - grid[0]) * np.sum((cdf - (grid[:, None] >= y)) ** 2, axis=0)
    error = law.std().max() / np.sqrt(ETA.size)
    assert table.crps == pytest.approx(crps.mean(), abs=4 * error + 0.05 / np.sqrt(12 * len(y)))
    tail = np.minimum(law.cdf(y).mean(axis=0), law.sf(y - 1e-9).mean(axis=0))
    for share, limit in ((table.within_50, 0.25), (table.within_95, 0.025)):
        slack = 4 * np.sqrt(limit / len(A))
        assert np.mean(tail > limit + slack) <= share <= np.mean(tail > limit - slack)


def test_a_censored_value_is_scored_by_its_tail():
    either = """if (ended[n]) y[n] ~ weibull(s, exp(eta));
    else target += weibull_lccdf(y[n] | s, exp(eta));"""
    fit, test = fit_of(
        "vector[N] y; array[N] int ended;", EACH(either), {"y": REAL, "ended": EVENT}
    )
    law, score = stats.weibull_min(S, scale=np.exp(ETA)), fit.score(test)
    wanted = log_mean(np.where(test.ended, law.logpdf(test.y), law.logsf(test.y)))
    np.testing.assert_allclose(score.pointwise, wanted, rtol=1e-8)
    assert list(score.table) == ["observations", "elpd"]
    assert "since it is censored" in str(score)


def test_an_unseen_group_is_scored_under_its_population():
    effects = RNG.normal([1, -1], 0.3, (4, 1000, 2))
    code = program(
        "real a; real<lower=0> s; vector[J] u;",
        "a ~ normal(0, 1); s ~ exponential(1); u ~ normal(a, s); y ~ normal(u[g], 1);",
        data="int N, J; array[N] int<lower=1, upper=J> g; vector[N] y;",
    )
    table = pd.DataFrame({"g": ["p", "q"] * 3, "y": [1.0, -1] * 3})
    fit = with_draws(code, table, {"a": DRAWS["a"], "s": DRAWS["s"], "u": effects})
    test = {"g": ["q", "new"], "y": [0.2, 1.5]}
    score = fit.score(test, new_levels=True)
    known, unseen = score.pointwise.values
    assert "standard error may be too small" in str(score)
    assert known == pytest.approx(log_mean(stats.norm.logpdf(0.2, effects[..., 1].ravel())))
    exact = log_mean(stats.norm.logpdf(1.5, A, np.hypot(S, 1))).item()
    assert unseen == pytest.approx(exact, abs=4 / np.sqrt(len(A)))
    with pytest.raises(sf.DataError, match="new_levels=True"):
        fit.score(test)


def test_a_value_that_no_draw_can_give_scores_minus_infinity():
    fit, test = fit_of("vector[N] y;", "y ~ uniform(0, 4 + s);", {"y": REAL})
    some = test[:2].assign(y=[1, 5.0])
    wanted = log_mean(stats.uniform.logpdf([1, 5], 0, 4 + S))
    np.testing.assert_allclose(fit.score(some).pointwise, wanted)
    with pytest.warns(UserWarning, match=r"No draw can give row 2 \(y 6\)"):
        assert fit.score(some.assign(y=[1, 6])).elpd == -np.inf


def test_one_row_has_no_standard_error():
    fit, test = case("normal")
    assert np.isnan(fit.score(test[:1]).se)


def test_the_outcome_must_be_given():
    fit, test = case("normal")
    with pytest.raises(sf.DataError, match="no column 'y'"):
        fit.score(test[["x"]])


def test_an_autoregression_is_scored_one_step_ahead():
    y = simulated(25)
    fit = autoregression(y[:20], 1)
    b = fit.posterior["b"].values.reshape(-1, 2)
    score = fit.score({"y": y[20:]})
    wanted = log_mean(stats.norm.logpdf(y[20:], b[:, :1] + b[:, 1:] * y[19:-1]))
    np.testing.assert_allclose(score.pointwise, wanted)
    assert "one step ahead" in str(score)


@pytest.mark.parametrize("scale", ["", "log"])
def test_a_differenced_series_is_scored_on_its_own_scale(scale):
    y, a = 8 + simulated(15), DRAWS["a"].reshape(-1, 1)
    code = program("real a;", f"for (t in 2:T) {scale}(y[t]) - {scale}(y[t - 1]) ~ normal(a, 1);")
    score = with_draws(code, {"y": y[:12]}, {"a": DRAWS["a"]}).score({"y": y[12:]})
    steps, jacobian = (np.diff(np.log(y)), -np.log(y[12:])) if scale else (np.diff(y), 0)
    wanted = log_mean(stats.norm.logpdf(steps[-3:], a)) + jacobian
    np.testing.assert_allclose(score.pointwise, wanted)


def test_a_parameter_without_elements_does_not_stop_a_score():
    code = program("real a; vector[0] b;", "a ~ normal(0, 1); y ~ normal(a + sum(b), 1);")
    fit = with_draws(code, {"y": simulated(9)}, {"a": DRAWS["a"], "b": np.zeros((4, 1000, 0))})
    wanted = np.log(stats.norm.pdf(1, DRAWS["a"]).mean())
    assert fit.score({"y": [1]}).elpd == pytest.approx(wanted)


def test_latent_states_are_scored_as_the_kalman_filter_forecasts():
    y, coming = simulated(12), np.array([0.5, -0.5, 1])
    exact = kalman([*y, *[np.nan] * 3]).logpdf([*y, *coming])[12:]
    score = state_space(y).score({"y": coming})
    np.testing.assert_allclose(score.pointwise, exact, atol=6 / np.sqrt(4000))


def test_a_fit_of_the_first_format_is_scored():
    fit = sf.load(Path(__file__).parents[1] / "storage" / "format-1.nc")
    draws = fit.posterior
    mean = draws["a"].sel(J="Malmö").values + draws["b"].values @ [10 - 6.5, 1]
    wanted = log_mean(stats.norm.logpdf(8.5, mean, draws["sigma"].values).ravel())
    test = {"town": ["Malmö"], "size": [10], "kind": ["house"], "price": [8.5]}
    with pytest.warns(UserWarning, match="Numbers from this fit cannot be trusted"):
        assert fit.score(test).elpd == pytest.approx(wanted)


def test_models_are_ranked_on_held_out_rows_on_one_scale():
    (normal, test), (logged, _) = case("normal"), case("logged")
    result = sf.compare({"normal": normal, "logged": logged}, test=test)
    each = {name: log_mean(CASES[name][3](test.y.to_numpy())) for name in ("normal", "logged")}
    assert result.table.elpd.to_dict() == pytest.approx({k: v.sum() for k, v in each.items()})
    gaps = each["normal"] - each["logged"]
    assert result.table.dse.max() == pytest.approx(np.sqrt(10) * gaps.std(ddof=1))
    assert "By held-out scores on 10 observations" in result.html


def test_held_out_probabilities_are_not_set_against_densities():
    count, test = case("count")
    normal, _ = fit_of(*CASES["normal"][:2], {"y": COUNT})
    with pytest.raises(sf.NotDerivableError, match="probabilities where the other gives densities"):
        sf.compare({"count": count, "normal": normal}, test=test)
    with pytest.raises(sf.StanflowError, match="only one of"):
        sf.compare({"count": count, "normal": normal}, test=test, k=5)
