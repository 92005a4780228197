"""How often LOO warns about data simulated from the model itself."""

import numpy as np
import pytest

from stanflow.comparison.cross_validation.assessment import assess

RUNS = 200
SHAPE = (4, 1000)


def regression(rng, n, k):
    code = """data {
      int N, K;
      matrix[N, K] X;
      vector[N] y;
    }
    parameters {
      vector[K] b;
      real<lower=0> v;
    }
    model {
      v ~ inv_gamma(3, 2);
      b ~ normal(0, sqrt(v));
      y ~ normal(X * b, sqrt(v));
    }"""
    x, sd = rng.standard_t(5, (n, k)), np.sqrt(2 / rng.gamma(3))
    y = rng.normal(x @ rng.normal(0, sd, k), sd)
    cov = np.linalg.inv(x.T @ x + np.eye(k))
    mean = cov @ x.T @ y
    v = (2 + (y @ y - y @ x @ mean) / 2) / rng.gamma(3 + n / 2, size=SHAPE)
    b = mean + np.sqrt(v)[..., None] * rng.multivariate_normal(np.zeros(k), cov, SHAPE)
    return code, {"X": x, "y": y}, {"b": b, "v": v}


def groups(rng, n, j):
    code = """data {
      int N, J;
      array[N] int<lower=1, upper=J> g;
      vector[N] y;
    }
    parameters {
      vector[J] a;
    }
    model {
      a ~ normal(0, 2);
      y ~ normal(a[g], 1);
    }"""
    g = np.arange(n) % j
    y = rng.normal(rng.normal(0, 2, j)[g])
    variance = 1 / (np.bincount(g) + 0.25)
    a = rng.normal(variance * np.bincount(g, y), np.sqrt(variance), (*SHAPE, j))
    return code, {"g": g + 1, "y": y, "J": j}, {"a": a}


def counts(rng, n, shape):
    code = f"""data {{
      int N;
      array[N] int y;
    }}
    parameters {{
      real<lower=0> rate;
    }}
    model {{
      rate ~ gamma({shape}, 10);
      y ~ poisson(rate);
    }}"""
    y = rng.poisson(rng.gamma(shape, 0.1), n)
    return code, {"y": y}, {"rate": rng.gamma(shape + y.sum(), 1 / (10 + n), SHAPE)}


@pytest.mark.validate
@pytest.mark.parametrize(
    ("simulate", "sizes"),
    [
        (regression, (15, 3)),
        (regression, (60, 20)),
        (regression, (300, 2)),
        (groups, (8, 8)),
        (groups, (60, 60)),
        (groups, (120, 40)),
        (counts, (200, 3)),
        (counts, (30, 200)),
    ],
)
def test_warnings_are_rare_on_data_from_the_model(fit_of, simulate, sizes):
    rng, alarms = np.random.default_rng(0), []
    for run in range(RUNS):
        fit = fit_of(*simulate(rng, *sizes))
        check = assess(fit.problem, fit.tree, seed=run)
        assert check.pit
        alarms += [f.message for f in check.findings if f.verdict == "warning"][:1]
    print(simulate.__name__, sizes, len(alarms), "of", RUNS, alarms[:3])
    assert len(alarms) <= 0.02 * RUNS
