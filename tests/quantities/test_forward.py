"""Outcomes that feed later ones are simulated in order."""

import derived
import numpy as np
import pytest
from derive.three_rows import POINT, model

import stanflow as sf
from stanflow.quantities import terms
from stanflow.quantities.replicates import forward


@pytest.mark.parametrize(
    "statement",
    [
        "for (n in 2:N) y[n] ~ normal(a * y[n - 1], s);",
        """
        vector[N] m;
        for (n in 2:N)
          m[n] = a * y[n - 1];
        y[2:] ~ normal(m[2:], s);
        """,
        """
        real last = y[1];
        for (n in 2:N) {
          y[n] ~ normal(a * last, s);
          last = y[n];
        }
        """,
    ],
)
def test_autoregression_is_simulated_forward_or_one_step_ahead(statement):
    problem, point = model(statement).problem, {"a": 0.8, "s": 0.5}
    series = derived.replicates(problem, point, forward=True)["y"]
    derived.assert_mean(series, [1, 0.8, 0.64])
    derived.assert_mean((series[:, 2] - 0.64) ** 2, 0.25 * 1.64)
    derived.assert_mean(derived.replicates(problem, point)["y"], [1, 0.8, 2.0])
    np.testing.assert_array_equal(terms.layout(problem)["y"].modelled, [False, True, True])


def test_counts_are_simulated_forward():
    problem = model("for (n in 2:N) k[n] ~ poisson(s + a * k[n - 1]);").problem
    derived.assert_mean(derived.replicates(problem, POINT, forward=True)["k"], [0, 1.2, 1.56])


def test_simultaneous_dependence_is_not_simulated_forward():
    problem = model("y ~ normal(a * reverse(y), s);").problem
    with pytest.raises(sf.NotDerivableError, match="described later"):
        derived.replicates(problem, POINT, 5, forward=True)


def test_independent_series_settle_together_even_at_probability_zero(monkeypatch):
    code = """
    data {
      array[40, 3] int y;
    }
    parameters {
      real a;
    }
    model {
      array[3] vector[40] mean_of;
      for (n in 1:40)
        for (t in 1:3)
          mean_of[t, n] = t == 1 ? 0 : a * y[n, t - 1];
      for (n in 1:40)
        for (t in 1:3)
          y[n, t] ~ bernoulli_logit(mean_of[t, n]);
    }
    """
    problem = derived.problem(code, {"y": np.zeros((40, 3), int)})
    passes, run = [], forward.Forward._pass
    monkeypatch.setattr(forward.Forward, "_pass", lambda *a: passes.append(1) or run(*a))
    y = derived.replicates(problem, {"a": -1000}, 50, forward=True)["y"]
    derived.assert_mean(y.reshape(-1, 3), [0.5, 0.25, 0.375])
    assert len(passes) <= 3 + 1  # one for each step, and one to confirm


def removal(setup, statement="y ~ binomial(left, p);", functions=""):
    code = f"""
    functions {{
      {functions}
    }}
    data {{
      int T;
      int M;
      array[T] int<lower=0> y;
    }}
    transformed data {{
      {setup}
    }}
    parameters {{
      real<lower=0, upper=1> p;
    }}
    model {{
      p ~ beta(2, 4);
      {statement}
    }}
    """
    return derived.problem(code, {"M": 60, "y": [18, 12, 9, 7, 4]})


LEFT = "array[T] int<lower=0> left;"


@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        (
            f"""
            {LEFT}
            int gone = 0;
            for (t in 1:T) {{
              left[t] = M - gone;
              gone += y[t];
            }}
            """,
            None,
        ),
        (
            f"""
            {LEFT}
            int now = M;
            for (t in 1:T) {{
              left[t] = now;
              now = now - y[t];
            }}
            """,
            None,
        ),
        (
            f"""
            {LEFT}
            left[1] = M;
            for (t in 2:T)
              left[t] = left[t - 1] - y[t - 1];
            """,
            None,
        ),
        (
            f"""
            {LEFT}
            for (t in 1:T)
              left[t] = M - sum(y[1:t - 1]);
            """,
            None,
        ),
        (
            f"""
            {LEFT}
            int k = 1;
            left[1] = M;
            while (k < T) {{
              left[k + 1] = left[k] - y[k];
              k += 1;
            }}
            """,
            None,
        ),
        (
            f"""
            {LEFT}
            array[T] int gone = cumulative_sum(y);
            for (t in 1:T)
              left[t] = M - gone[t] + y[t];
            """,
            None,
        ),
        (
            f"""
            {LEFT}
            int first = y[1];
            int second = M - first;
            left[1] = M;
            left[2] = second;
            for (t in 3:T)
              left[t] = left[t - 1] - y[t - 1];
            """,
            None,
        ),
        (
            "",
            """
            int now = M;
            for (t in 1:T) {
              y[t] ~ binomial(now, p);
              now -= y[t];
            }
            """,
        ),
        ("", "for (t in 1:T) y[t] ~ binomial(M - sum(head(y, t - 1)), p);"),
        (
            "",
            """
            array[T] int left;
            left[1] = M;
            for (t in 2:T)
              left[t] = left[t - 1] - y[t - 1];
            y ~ binomial(left, p);
            """,
        ),
    ],
)
@pytest.mark.parametrize("p", [0.1, 0.7])
def test_a_running_total_follows_the_simulation_and_loses_no_draw(setup, statement, p):
    problem = removal(setup, statement or "y ~ binomial(left, p);")
    y = derived.replicates(problem, {"p": p}, 1000, forward=True)["y"]
    derived.assert_mean(y, 60 * p * (1 - p) ** np.arange(5))


def test_passes_that_fail_outside_a_draw_are_refused():
    problem = removal(
        f"""
        {LEFT}
        left[1] = M;
        for (t in 2:T)
          left[t] = less(left[t - 1], y[t - 1]);
        """,
        functions="""
        int less(int a, int b) {
          if (b > a)
            reject("too many");
          return a - b;
        }
        """,
    )
    with pytest.raises(sf.NotDerivableError, match="only partly drawn"):
        derived.replicates(problem, {"p": 0.7}, 200, forward=True)


def test_a_summary_keeps_its_observed_value():
    problem = model("for (n in 2:N) y[n] ~ normal(a * (y[n - 1] - mean(y)), s);").problem
    centre = np.mean([1.0, 2.5, 0.3])
    second = 0.3 * (1 - centre)
    series = derived.replicates(problem, POINT, forward=True)["y"]
    derived.assert_mean(series, [1, second, 0.3 * (second - centre)])


TOTAL = """
data {
  array[3] int y;
  int z;
}
transformed data {
  int caught = sum(y);
}
parameters {
  real<lower=0> rate;
}
model {
  rate ~ exponential(1);
  y ~ poisson(rate);
  z ~ binomial(caught, 0.5);
}
"""


def test_the_total_of_one_outcome_follows_it_into_another():
    problem = derived.problem(TOTAL, {"y": [9, 9, 9], "z": 12})
    derived.assert_mean(derived.replicates(problem, {"rate": 2}, forward=True)["z"], 3)


def test_calibration_is_refused_if_a_refit_would_hold_that_total_fixed():
    model = sf.Model.from_code(TOTAL, {"y": [9, 9, 9], "z": 12}, engine="stanli")
    with pytest.raises(sf.NotDerivableError, match="a refit would hold fixed"):
        model.calibrate(simulations=20, progress=False)


def test_an_outcome_of_the_transformed_data_is_simulated_forward():
    code = """
    data {
      vector[4] level;
    }
    transformed data {
      vector[3] d = level[2:] - level[:3];
    }
    parameters {
      real a;
    }
    model {
      for (t in 2:3)
        d[t] ~ normal(a * d[t - 1], 1);
    }
    """
    problem = derived.problem(code, {"level": [0.0, 2, 1, 5]}, outcomes=["d"])
    derived.assert_mean(derived.replicates(problem, {"a": 0.5}, forward=True)["d"], [2, 1, 0.5])


@pytest.mark.parametrize(
    "statement",
    [
        "for (n in 1:N) k[n] ~ poisson(s + a * k[N + 1 - n]);",
        """
        y[1] ~ normal(0, s);
        y[2] ~ normal(a * y[3], s);
        y[3] ~ normal(a * y[2], s);
        """,
    ],
)
def test_a_cycle_is_refused_even_in_a_single_draw(statement):
    with pytest.raises(sf.NotDerivableError, match="described later"):
        derived.replicates(model(statement).problem, POINT, 1, forward=True)


def test_a_fit_gives_whole_series_on_request():
    code = """
    data { vector[4] y; }
    parameters { real<lower=0.79, upper=0.81> a; }
    model { for (n in 2:4) y[n] ~ normal(a * y[n - 1], 5); }
    """
    fit = sf.Model.from_code(code, {"y": [10.0, 0, 20, 7]}, engine="stanli").fit()
    a = fit.posterior["a"].values.ravel()
    series = fit.posterior_predictive(forward=True)["posterior_predictive"]["y"].values
    derived.assert_mean(series.reshape(-1, 4) - 10 * a[:, None] ** np.arange(4), 0)
    whole, ahead = (fit.check(lambda y: y[-1], forward=each) for each in (True, False))
    assert (whole.one_step_ahead, ahead.one_step_ahead) == (False, True)
    derived.assert_mean(whole.replicated - 10 * a**3, 0)
    derived.assert_mean(ahead.replicated - 20 * a, 0)
