"""Outcomes that feed later ones are simulated in order."""

import derived
import numpy as np
import pytest

import stanflow as sf
from stanflow.inference import forward, terms

POINT = {"a": 0.3, "s": 1.2}


def model(statement, functions="", **options):
    code = f"""functions {{ {functions} }}
    data {{ int N; vector[N] x; vector[N] y; array[N] int k; }}
    parameters {{ real a; real<lower=0> s; }}
    model {{ a ~ normal(0, 1); s ~ exponential(1);
      {statement}
    }}"""
    data = {"x": [0.1, 0.5, 0.9], "y": [1.0, 2.5, 0.3], "k": [0, 2, 5]}
    return sf.Model.from_code(code, data, engine="stanli", **options)


@pytest.mark.parametrize(
    "statement",
    [
        "for (n in 2:N) y[n] ~ normal(a * y[n - 1], s);",
        "vector[N] m; for (n in 2:N) m[n] = a * y[n - 1]; y[2:] ~ normal(m[2:], s);",
        "real last = y[1]; for (n in 2:N) { y[n] ~ normal(a * last, s); last = y[n]; }",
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
    code = """data { array[40, 3] int y; } parameters { real a; }
    model {
      array[3] vector[40] mean_of;
      for (n in 1:40) for (t in 1:3) mean_of[t, n] = t == 1 ? 0 : a * y[n, t - 1];
      for (n in 1:40) for (t in 1:3) y[n, t] ~ bernoulli_logit(mean_of[t, n]);
    }"""
    problem = derived.problem(code, {"y": np.zeros((40, 3), int)})
    passes, run = [], forward.Forward._pass
    monkeypatch.setattr(forward.Forward, "_pass", lambda *a: passes.append(1) or run(*a))
    y = derived.replicates(problem, {"a": -1000}, 50, forward=True)["y"]
    derived.assert_mean(y.reshape(-1, 3), [0.5, 0.25, 0.375])
    assert len(passes) <= 6 + 4  # the test of order, then one for each step and one to confirm
