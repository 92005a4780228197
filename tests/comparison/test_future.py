"""Leave-future-out against exact one-step-ahead densities, and models with different lags."""

import numpy as np
import pytest
from normal_model import with_draws
from series_models import autoregression, kalman, one_step_ahead, program, simulated, state_space

import stanflow as sf
from stanflow.comparison.held_out.future import future_observations, leave_future_out

Y = simulated(60)
# A score's Monte Carlo sd is its weights' coefficient of variation over the root of the effective
# draws. Allow four sds at 1.5, with a quarter of 4,000 draws effective.
TOLERANCE = 4 * 1.5 / np.sqrt(1000)


def assert_exact(scores, exact):
    np.testing.assert_allclose(scores.elpd_i, exact, atol=TOLERANCE)
    assert scores.elpd == pytest.approx(np.sum(exact), abs=TOLERANCE * np.sqrt(len(exact)))


@pytest.mark.slow
def test_scores_match_exact_refits_whatever_the_lags():
    result = sf.compare({str(lags): autoregression(Y, lags) for lags in (0, 3)}, future=3)
    assert "By leave-future-out cross-validation on 57 observations" in result.sentence
    for lags in (0, 3):
        scores = result.scores[str(lags)]
        assert_exact(scores, [one_step_ahead(Y, lags, row) for row in range(3, 60)])
        assert 1 <= scores.n_refits <= 12
        assert scores.pareto_k.max() <= 0.7
    assert "0: Its score leaves out 1 observation" in result.html


def test_a_short_future_needs_no_refit():
    result = sf.compare({str(lags): autoregression(Y, lags) for lags in (1, 2)}, future=57)
    assert [scores.n_refits for scores in result.scores.values()] == [0, 0]
    assert_exact(result.scores["2"], [one_step_ahead(Y, 2, row) for row in range(56, 60)])


def test_latent_states_match_the_kalman_filter():
    y = Y[:16]
    fits = {"level": state_space(y, "non-centred"), "lag": autoregression(y, 1)}
    assert_exact(sf.compare(fits, future=11).scores["level"], kalman(y).logpdf(y)[10:])


def test_several_outcomes_are_taken_row_by_row(normal):
    y, z = Y[:10] / 2, Y[10:20] / 2
    code = normal.code("y ~ normal(mu, 1); z ~ normal(mu, 1);", data="vector[N] y, z;")
    fit, in_time = normal.fit({"y": y, "z": z}, code, values=[y, z]), np.ravel([y, z], "F")
    exact = [normal.predictive(in_time[:k]).logpdf(in_time[k]) for k in range(2, 20)]
    assert_exact(sf.compare({"a": fit, "b": fit}, future=2).scores["a"], exact[::2] + exact[1::2])


def test_loo_compares_different_lags_on_the_rows_that_both_describe():
    fits = {str(lags): autoregression(Y, lags) for lags in (1, 3)}
    result, own = sf.compare(fits), fits["1"].loo()
    assert "on 57 observations" in result.sentence
    assert result.table.elpd["1"] == pytest.approx(own.elpd_i[2:].sum())
    assert result.table.p["1"] == pytest.approx(own.p_loo_i[2:].sum())
    worst = np.abs(result.ranking.differences).argmax()
    assert result.ranking.largest.index[0].startswith(f"row {worst + 4} ")


def test_a_row_that_reads_a_later_one_is_refused():
    code = program("real b;", "b ~ normal(0, 1); y[1:T - 1] ~ normal(b * y[2:T], 1);")
    b = np.random.default_rng(0).normal(0.6, 0.1, (4, 200))
    fits = {"backward": with_draws(code, {"y": Y}, {"b": b}), "forward": autoregression(Y, 1)}
    with pytest.raises(sf.NotDerivableError, match=r"backward: <code>:6:.*later values"):
        sf.compare(fits, future=50)


@pytest.mark.parametrize(
    ("model", "setup", "warning"),
    [
        ("y ~ normal(m + b, 9);", "real m = mean(y[40:T]);", "summary of `y`"),
        ("y ~ normal(mean(y) + b, 9); b ~ normal(0, sd(y));", "", "summary of `y`"),
        ("for (t in 1:T - 2) y[t] ~ normal(b * mean(y[t + 1:t + 2]), 9);", "", "summary of `y`"),
        ("y ~ normal(b, 9); b ~ normal(y[T], 1);", "", "prior reads future values"),
        ("for (t in 3:T) y[t] ~ normal(b * mean(y[t - 2:t - 1]), 9);", "", ""),
        ("y[2:T] ~ normal(b, 9); b ~ normal(y[1], sd(y));", "", ""),
    ],
)
def test_a_future_that_reaches_the_past_gets_a_warning(model, setup, warning):
    code = program("real b;", f"b ~ normal(0, 1); {model}", setup=setup)
    fit = with_draws(code, {"y": Y}, {"b": np.random.default_rng(0).normal(0, 0.1, (4, 200))})
    findings = leave_future_out(future_observations(fit.problem, 56), fit.tree).findings
    warned = [f.message for f in findings if "future" in f.message and "took" not in f.message]
    assert [warning in message for message in warned] == [True] * bool(warning)


def test_rows_out_of_time_order_get_a_warning():
    code = program(
        "vector[T] x;",
        "x[1] ~ normal(0, 1); x[2:T] ~ normal(x[1:T - 1], 1); y ~ normal(x[time], 30);",
        data="int N, T; array[N] int<lower=1, upper=T> time; vector[N] y;",
    )
    x = np.random.default_rng(0).normal(size=(4, 500, 3)).cumsum(axis=-1)
    fit = with_draws(code, {"time": [1, 2, 3] * 2, "y": Y[:6]}, {"x": x})
    with pytest.warns(UserWarning, match="not sorted by `time`"):
        sf.compare({"a": fit, "b": fit}, future=5)


@pytest.mark.parametrize("start", [0, 1, 60, 2.5, "2020"])
def test_the_start_must_be_a_row(start):
    fit = autoregression(Y, 1)
    with pytest.raises(sf.StanflowError, match="from 2 to 59"):
        sf.compare({"a": fit, "b": fit}, future=start)
