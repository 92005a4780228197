"""New rows are coded, centred and grouped as the fitted ones were."""

from dataclasses import replace

import derived
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanflow as sf
from stanflow.derive.new_rows.lockstep import in_lockstep
from stanflow.language import parse, to_stan

X = np.array([3.0, 5.0, 6.0, 10.0, 11.0, 13.0])
DATA = {"x": X, "y": np.array([2.0, 3.1, 3.9, 6.2, 6.4, 8.3])}


FUNCTIONS = """
real middle(vector v) {
  real t = 0;
  for (e in v)
    t += e;
  return t / size(v);
}
vector scaled(vector v) {
  return (v - mean(v)) / sd(v);
}
vector twice_removed(vector v) {
  vector[rows(v)] w = scaled(v);
  return w;
}
real one(vector v, int i) {
  return (v[i] - mean(v)) / sd(v);
}
vector by_loop(vector v, int n) {
  vector[n] w;
  real m = 0;
  real q = 0;
  for (i in 1:n)
    m += v[i];
  m /= n;
  for (i in 1:n) {
    w[i] = v[i] - m;
    q += square(w[i]);
  }
  return w / sqrt(q / (n - 1));
}
matrix by_column(matrix M) {
  int n = rows(M);
  int k = cols(M);
  matrix[n, k] W;
  for (j in 1:k)
    W[:, j] = (col(M, j) - mean(col(M, j))) / sd(M[:, j]);
  return W;
}
"""


def fit_of(setup, likelihood, parameters=""):
    code = f"""
    functions {{
      {FUNCTIONS}
    }}
    data {{
      int N;
      vector[N] x;
      vector<lower=0>[N] y;
    }}
    transformed data {{
      {setup}
    }}
    parameters {{
      real a;
      real b;
      real<lower=0> s;
      {parameters}
    }}
    model {{
      a ~ normal(0, 9);
      b ~ normal(0, 9);
      s ~ exponential(1);
      {likelihood}
    }}
    """
    return sf.Model.from_code(code, DATA, engine="stanli").fit(chains=2, draws=100)


@pytest.mark.parametrize(
    ("setup", "prior"),
    [
        ("", "a + b * mean(x) ~ normal(5, 1);"),
        ("real m = mean(x);", "target += normal_lpdf(a + b * m | 5, 1);"),
    ],
)
def test_a_prior_on_the_centred_intercept_is_still_a_prior_at_new_rows(setup, prior):
    fit = fit_of(setup, f"{prior} y ~ normal(a + b * x, s);")
    expected = fit.predict({"x": [20.0]}, expected=True)["y"][..., 0]
    np.testing.assert_allclose(expected, fit.posterior["a"] + 20 * fit.posterior["b"])


@pytest.mark.parametrize(
    ("setup", "predictor"),
    [
        ("vector[N] z = x - mean(x);", "z"),
        (
            """
            real m = mean(x);
            vector[N] z;
            for (n in 1:N)
              z[n] = x[n] - m;
            """,
            "z",
        ),
        (
            """
            real m = 0;
            for (n in 1:N)
              m += x[n] / N;
            vector[N] z = x - m;
            """,
            "z",
        ),
        (
            """
            real t;
            vector[N] z;
            for (n in 1:N) {
              t = x[n] - mean(x);
              z[n] = t;
            }
            """,
            "z",
        ),
        (
            """
            matrix[N, 1] z;
            for (k in 1:1)
              z[:, k] = x - mean(x[:]);
            """,
            "z[:, 1]",
        ),
        ("vector[N] z = x - sum(x) / N;", "z"),
        ("", "(x - mean(x))"),
        ("", "(x - middle(x))"),
        ("vector[N] z = x - x[1] - mean(x - x[1]);", "z"),
        ("vector[N] z = x - rep_row_vector(1, N) * x / N;", "z"),
        ("vector[N] z = x - dot_product(x, rep_vector(1.0 / N, N));", "z"),
        (
            """
            real m = 0;
            int n = 1;
            while (n <= N) {
              m += x[n];
              n += 1;
            }
            m /= N;
            """,
            "(x - m)",
        ),
    ],
)
def test_the_fitted_centre_is_kept(setup, predictor):
    fit = fit_of(setup, f"y ~ normal(a + b * {predictor}, s);")
    means = fit.predict({"x": [20.0, 5.0]}, expected=True)["y"].values
    a, b = (fit.posterior[name].values[..., None] for name in "ab")
    np.testing.assert_allclose(means, a + b * (np.array([20, 5]) - X.mean()))


STANDARDISED = [
    """
    vector[N] z = x;
    z -= mean(z);
    z /= sd(z);
    """,
    """
    vector[N] z = x;
    z = z - mean(z);
    z = z / sqrt(dot_self(z) / (N - 1));
    """,
    """
    vector[N] z = x;
    real m = mean(z);
    real c = sd(z);
    for (n in 1:N)
      z[n] = (z[n] - m) / c;
    """,
    """
    real t = mean(x);
    vector[N] z = x - t;
    t = sd(z);
    z /= t;
    """,
    """
    real t = mean(y);
    vector[N] w = y - t;
    t = mean(x);
    vector[N] z = (x - t) / sd(x);
    """,
    """
    vector[N] z;
    real t = 0;
    for (n in 1:N)
      t += x[n];
    for (n in 1:N)
      z[n] = x[n] - t / N;
    t = 0;
    for (n in 1:N)
      t += z[n]^2;
    z /= sqrt(t / (N - 1));
    """,
    """
    matrix[N, 2] M = append_col(x, square(x));
    for (k in 1:2) {
      M[:, k] -= mean(M[:, k]);
      M[:, k] /= sd(M[:, k]);
    }
    vector[N] z = M[:, 1];
    """,
    """
    matrix[N, 2] M = append_col(x, square(x));
    real m;
    real c;
    for (k in 1:2) {
      m = mean(col(M, k));
      c = sd(col(M, k));
      for (n in 1:N)
        M[n, k] = (M[n, k] - m) / c;
    }
    vector[N] z = M[:, 1];
    """,
    """
    matrix[N, 2] M = append_col(x, square(x));
    matrix[N, 2] W;
    for (n in 1:N)
      for (k in 1:2)
        W[n, k] = (M[n, k] - mean(M[:, k])) / sd(M[:, k]);
    vector[N] z = W[:, 1];
    """,
    """
    matrix[N, 2] M = append_col(x, square(x));
    row_vector[2] m = ones_row_vector(N) * M / N;
    M -= rep_matrix(m, N);
    M ./= rep_matrix(sqrt(columns_dot_self(M) / (N - 1)), N);
    vector[N] z = col(M, 1);
    """,
    """
    array[N] real v = to_array_1d(x);
    vector[N] z;
    {
      real m = mean(v);
      for (n in 1:size(v))
        z[n] = (v[n] - m) / sd(v);
    }
    """,
    """
    vector[N] z = x;
    if (sd(z) > 0) {
      z -= mean(z);
      z /= sd(z);
    }
    """,
    "vector[N] z = scaled(x);",
    """
    vector[N] z = 2 * x;
    z = twice_removed(z + 1);
    """,
    """
    vector[N] z;
    for (n in 1:N)
      z[n] = one(x, n);
    """,
    "vector[N] z = by_loop(x, N);",
    "vector[N] z = by_column(append_col(x, square(x)))[:, 1];",
]


@pytest.mark.parametrize("in_model", [False, True], ids=["transformed data", "model"])
@pytest.mark.parametrize("statements", STANDARDISED, ids=range(len(STANDARDISED)))
def test_a_predictor_is_standardised_as_it_was_in_the_fit(statements, in_model):
    likelihood = "y ~ normal(a + b * z, s);"
    fit = fit_of("", statements + likelihood) if in_model else fit_of(statements, likelihood)
    means = fit.predict({"x": [20.0, 5.0]}, expected=True)["y"].values
    a, b = (fit.posterior[name].values[..., None] for name in "ab")
    np.testing.assert_allclose(means, a + b * (np.array([20, 5]) - X.mean()) / X.std(ddof=1))


@pytest.mark.parametrize(
    ("setup", "likelihood"),
    [
        (
            "vector[N] z = log(y);",
            """
            z ~ normal(a + b * x, s);
            target += -sum(z);
            """,
        ),
        (
            "",
            """
            log(y) ~ normal(a + b * x, s);
            target += -log(y);
            """,
        ),
        ("", "target += normal_lpdf(log(y) | a + b * x, s) - sum(log(y));"),
        (
            "real jac = -sum(log(y));",
            """
            log(y) ~ normal(a + b * x, s);
            target += jac;
            """,
        ),
        (
            "",
            """
            for (n in 1:N) {
              log(y[n]) ~ normal(a + b * x[n], s);
              target += -log(y[n]);
            }
            """,
        ),
    ],
)
def test_a_written_jacobian_changes_nothing(setup, likelihood):
    fit = fit_of(setup, likelihood)
    a, b, s = (fit.posterior[name].values for name in "abs")
    means = fit.predict({"x": [7.0]}, expected=True)["y"].values[..., 0]
    np.testing.assert_allclose(means, np.exp(a + 7 * b + s**2 / 2))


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
        (
            "",
            """
            vector[N] z = b * x;
            y ~ normal(a + z - mean(z), s);
            """,
            "",
            "other rows",
        ),
        (
            "",
            """
            real t = 0;
            for (n in 1:N) {
              t += x[n];
              y[n] ~ normal(t, s);
            }
            """,
            "",
            "other rows",
        ),
        (
            """
            vector[N] z = x;
            for (n in 1:N)
              z[n] -= mean(z);
            """,
            "y ~ normal(z, s);",
            "",
            "other rows",
        ),
        ("", "for (n in 1:N) y[n] ~ normal(a + b * n, s);", "", "position"),
        ("", "for (n in 2:N) y[n] ~ normal(a + b * y[n - 1], s);", "", "other rows' terms"),
        (
            "",
            """
            e ~ std_normal();
            y ~ normal(a + e, s);
            """,
            "vector[N] e;",
            "each fitted row",
        ),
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
    code = f"""
    data {{
      int N;
      int J;
      array[N] int<lower=1, upper=J> g;
      vector[N] y;
    }}
    parameters {{
      real mu;
      real<lower=0> tau;
      vector[J] effect;
    }}
    transformed parameters {{
      vector[J] theta = {transformed};
    }}
    model {{
      mu ~ normal(0, 9);
      tau ~ gamma(9, 3);
      effect ~ {prior};
      y ~ normal(theta[g], 1);
    }}
    """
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
    code = """
    data {
      int N;
      vector[N] x;
      array[N] int k;
    }
    parameters {
      real b;
    }
    model {
      b ~ std_normal();
      for (n in 1:N)
        if (k[n] >= 0)
          k[n] ~ poisson_log(b * x[n]);
    }
    """
    data = {"x": X / 10, "k": [1, -1, 2, 3, -1, 4]}
    fit = sf.Model.from_code(code, data, engine="stanli").fit(draws=50)
    means = fit.predict({"x": [0.5, 1.0, 2.0]}, expected=True)["k"].values
    np.testing.assert_allclose(means, np.exp(fit.posterior["b"].values[..., None] * [0.5, 1, 2]))


@pytest.mark.parametrize("condition", ["n > 197", "n < 3"])
def test_a_rule_for_the_first_or_last_few_rows_is_refused(condition):
    code = f"""
    data {{
      int N;
      vector[N] x;
      vector[N] y;
    }}
    parameters {{
      real b;
    }}
    model {{
      for (n in 1:N)
        y[n] ~ normal(({condition} ? 2 : 1) * b * x[n], 1);
    }}
    """
    data = dict.fromkeys("xy", np.linspace(1, 2, 200))
    with pytest.raises(sf.NotDerivableError, match="position"):
        sf.Model.from_code(code, data, engine="stanli").fit(draws=50).predict({"x": [1.0]})


def test_an_unseen_group_may_not_move_the_known_ones():
    code = """
    data {
      int N;
      int J;
      array[N] int<lower=1, upper=J> g;
      vector[N] y;
    }
    parameters {
      vector[J] z;
    }
    model {
      z ~ normal(0, 3);
      y ~ normal((z - mean(z))[g], 1);
    }
    """
    fit = sf.Model.from_code(code, {"g": ["u", "v"] * 3, "y": X}, engine="stanli").fit(draws=50)
    with pytest.raises(sf.NotDerivableError, match="other rows or groups"):
        fit.predict({"g": ["v", "w"]}, new_levels=True)


def fitted(code, data, draws=50):
    fit = sf.Model.from_code(code, data, engine="stanli").fit(chains=2, draws=draws)
    return fit, {name: v.values.reshape(2 * draws, -1) for name, v in fit.posterior.items()}


def means_of(fit, rows, name="y", **options):
    values = fit.predict(rows, expected=True, **options)[name].values
    return values.reshape(-1, *values.shape[2:])


@pytest.mark.parametrize(
    "likelihood",
    [
        """
        vector[6] mu;
        for (i in 1:6)
          mu[i] = a[g[i]] + M[i] * b;
        y ~ normal(mu, 6);
        """,
        "y ~ normal(a[g] + M * b, 6);",
        "y ~ normal_id_glm(M, a[g], b, 6);",
        """
        vector[6] mu = rep_vector(0, 6);
        mu[1:6] += M * b;
        y ~ normal(mu + a[g], 6);
        """,
        """
        for (i in 1:6) {
          real mu = a[g[i]];
          for (k in 1:6)
            mu += M[i, k] * b[k];
          y[i] ~ normal(mu, 6);
        }
        """,
    ],
)
def test_a_literal_size_counts_the_rows_only_where_it_is_tied_to_them(likelihood):
    code = f"""
    data {{
      vector[6] y;
      matrix[6, 6] M;
      array[6] int g;
      array[6] int idle;
    }}
    parameters {{
      vector[6] a;
      vector[6] b;
    }}
    model {{
      for (j in 1:6)
        a[j] ~ normal(0, 6);
      b ~ std_normal();
      {likelihood}
    }}
    """
    table = np.random.default_rng(1).normal(size=(8, 6))
    data = {"y": X, "M": table[:6], "g": [2, 1, 3, 6, 5, 4], "idle": [1] * 6}
    fit, p = fitted(code, data)
    means = means_of(fit, {"M": table[6:], "g": [6, 2]})
    np.testing.assert_allclose(means, p["a"][:, [5, 1]] + p["b"] @ table[6:].T)


@pytest.mark.parametrize(("groups", "new"), [([1, 2, 3], [2, 4]), (["u", "v", "w"], ["v", "k"])])
def test_a_literal_number_of_groups_grows(groups, new):
    code = """
    data {
      array[6] int g;
      vector[6] y;
    }
    parameters {
      vector[3] a;
      real m;
    }
    model {
      vector[6] mu;
      m ~ normal(0, 9);
      a ~ normal(m, 2);
      for (i in 1:6)
        mu[i] = a[g[i]];
      y ~ normal(mu, 1);
    }
    """
    fit, p = fitted(code, {"g": groups * 2, "y": X}, draws=500)
    means = means_of(fit, {"g": new}, new_levels=True)
    np.testing.assert_allclose(means[:, 0], p["a"][:, 1])
    z = (means[:, 1] - p["m"][:, 0]) / 2
    derived.assert_mean(np.c_[z, z**2], [0, 1])
    with pytest.raises(sf.DataError):
        fit.predict({"g": new})


GROUPED = """
functions {{
  vector group_means(vector v, array[] int by, int groups) {{
    vector[groups] t = zeros_vector(groups);
    vector[groups] c = t;
    for (i in 1:size(v)) {{
      t[by[i]] += v[i];
      c[by[i]] += 1;
    }}
    return t ./ c;
  }}
}}
data {{
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] x;
  vector[N] y;
}}
transformed data {{
  {}
}}
parameters {{
  real a;
  real b;
}}
model {{
  a ~ normal(0, 9);
  b ~ normal(0, 9);
  y ~ normal(a * {} + b * x, 1);
}}
"""
GROUP_MEANS = [
    """
    vector[J] m = rep_vector(0, J);
    array[J] int c = rep_array(0, J);
    for (n in 1:N) {
      m[g[n]] += x[n];
      c[g[n]] += 1;
    }
    for (j in 1:J)
      m[j] /= c[j];
    """,
    """
    vector[J] m;
    for (j in 1:J) {
      real t = 0;
      int c = 0;
      for (n in 1:N)
        if (g[n] == j) {
          t += x[n];
          c += 1;
        }
      m[j] = t / c;
    }
    """,
    """
    vector[J] m;
    real t;
    real c;
    for (j in 1:J) {
      t = 0;
      c = 0;
      for (n in 1:N) {
        t += x[n] * (g[n] == j);
        c += g[n] == j;
      }
      m[j] = t / c;
    }
    """,
    """
    vector[J] m;
    for (j in 1:J) {
      vector[N] own;
      int c = 0;
      for (n in 1:N)
        if (g[n] == j) {
          c += 1;
          own[c] = x[n];
        }
      m[j] = mean(own[1:c]);
    }
    """,
    """
    matrix[N, J] Z = rep_matrix(0, N, J);
    for (n in 1:N)
      Z[n, g[n]] = 1;
    vector[J] m = (Z' * x) ./ (Z' * rep_vector(1, N));
    """,
    "vector[J] m = group_means(x, g, J);",
]


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("setup", GROUP_MEANS, ids=range(len(GROUP_MEANS)))
def test_a_known_group_keeps_its_summary_and_an_unseen_one_gets_its_own(setup, centred):
    code = GROUPED.format(setup + "m -= mean(m);" * centred, "m[g]")
    fit, p = fitted(code, DATA | {"g": list("uuvvww")})
    x, centre = np.array([30.0, 1, 2, 50, 6]), centred * 8
    means = means_of(fit, {"x": x, "g": list("vkkqk")}, new_levels=True)
    np.testing.assert_allclose(means, p["a"] * (np.array([8, 3, 3, 50, 3]) - centre) + p["b"] * x)
    means = means_of(fit, {"x": [30.0], "g": ["w"]})
    np.testing.assert_allclose(means, p["a"] * (12 - centre) + p["b"] * 30)


@pytest.mark.parametrize(
    ("setup", "mean"),
    [
        ("vector[J] v = (w - mean(w)) / sd(w);", "v"),
        (
            """
            vector[J] v = w;
            v -= mean(v);
            v /= sd(v);
            """,
            "v",
        ),
        (
            """
            vector[J] v;
            for (j in 1:J)
              v[j] = (w[j] - mean(w)) / sd(w);
            """,
            "v",
        ),
        (
            """
            real t = 0;
            for (j in 1:J)
              t += w[j] / J;
            """,
            "(w - t) / sd(w)",
        ),
        ("", "(w - mean(w)) / sd(w)"),
    ],
)
def test_a_predictor_of_groups_keeps_its_centre_and_scale(setup, mean):
    code = f"""
    data {{
      int N;
      int J;
      array[N] int<lower=1, upper=J> g;
      vector[J] w;
      vector[N] y;
    }}
    transformed data {{
      {setup}
    }}
    parameters {{
      real b;
      vector[J] u;
    }}
    model {{
      b ~ normal(3, 1);
      u ~ normal(b * {mean}, 1);
      y ~ normal(u[g], 1);
    }}
    """
    table = pd.DataFrame({"g": list("uvw") * 2, "w": [1.0, 2, 3] * 2, "y": X})
    fit, p = fitted(code, table, draws=500)
    means = means_of(fit, pd.DataFrame({"g": ["k", "q"], "w": [10.0, 12]}), new_levels=True)
    z = means - p["b"] * [8, 10]
    derived.assert_mean(np.c_[z, z**2], [0, 0, 1, 1])


MEDIATED = """
data {{
  int N;
  vector[N] x;
  vector[N] m;
  vector[N] y;
}}
transformed data {{
  vector[N] centred = m - mean(m);
}}
parameters {{
  real a;
  real b;
}}
model {{
  a ~ normal(0, 9);
  b ~ normal(0, 9);
  y ~ normal(b * {}, 1);
  m ~ normal(a * x, 2);
}}
"""
M = np.array([1.0, 3, 2, 6, 5, 7])


@pytest.mark.slow
@pytest.mark.parametrize(("mediator", "centre"), [("m", 0), ("centred", 4)])
def test_a_mediator_is_conditioned_on_or_carried_through(mediator, centre):
    fit, p = fitted(MEDIATED.format(mediator), DATA | {"m": M}, draws=500)
    x, m = np.array([2.0, 9]), np.array([-1.0, 20])
    np.testing.assert_allclose(means_of(fit, {"x": x, "m": m}), p["b"] * (m - centre))
    np.testing.assert_allclose(means_of(fit, {"x": x, "m": m}, "m"), p["a"] * x)
    for rows in ({"x": x}, pd.DataFrame({"x": x, "m": np.nan})):
        np.testing.assert_allclose(means_of(fit, rows), p["b"] * (p["a"] * x - centre))
    for rows in ({"x": x}, {"x": x, "m": m}):
        new = {name: v.values.reshape(-1, 2) for name, v in fit.predict(rows).items()}
        z = np.c_[
            (new["m"] - p["a"] * x) / 2, new["y"] - p["b"] * (rows.get("m", new["m"]) - centre)
        ]
        derived.assert_mean(z, 0)
        derived.assert_mean(z**2, 1)


@pytest.mark.parametrize("mediator", ["square(m)", "fmax(m, 0)", "exp(m / 9)"])
def test_an_expected_value_that_is_not_linear_in_a_drawn_mediator_is_refused(mediator):
    fit, _ = fitted(MEDIATED.format(mediator), DATA | {"m": M})
    with pytest.raises(sf.NotDerivableError, match="not linear in 'm'"):
        fit.predict({"x": [1.0]}, expected=True)


def test_any_expected_value_is_linear_in_a_binary_mediator():
    code = """
    data {
      int N;
      vector[N] x;
      array[N] int<lower=0, upper=1> m;
      array[N] int y;
    }
    parameters {
      real a;
      real b;
    }
    model {
      a ~ std_normal();
      b ~ std_normal();
      for (n in 1:N) {
        m[n] ~ bernoulli_logit(a * x[n]);
        y[n] ~ poisson_log(b * m[n]);
      }
    }
    """
    fit, p = fitted(code, {"x": X / 9, "m": [0, 1, 0, 1, 1, 1], "y": [1, 2, 0, 4, 3, 2]})
    chance = expit(p["a"] * [1, -2])
    np.testing.assert_allclose(
        means_of(fit, {"x": [1.0, -2]}), 1 - chance + chance * np.exp(p["b"])
    )


def test_a_chain_of_mediators_is_drawn_from_the_last_that_is_given():
    code = """
    data {
      int N;
      vector[N] x;
      vector[N] m;
      vector[N] k;
      vector[N] y;
    }
    parameters {
      real a;
    }
    model {
      a ~ normal(0, 9);
      m ~ normal(a * x, 1);
      k ~ normal(2 * m, 1);
      y ~ normal(k + m, 1);
    }
    """
    fit, p = fitted(code, DATA | {"m": M, "k": 2 * M}, draws=500)
    np.testing.assert_allclose(means_of(fit, {"x": [2.0]}), 6 * p["a"])
    np.testing.assert_allclose(means_of(fit, {"x": [2.0], "m": [10.0]}), 30)
    z = (fit.predict({"x": [2.0], "m": [10.0]})["y"].values.ravel() - 30) / np.sqrt(2)
    derived.assert_mean(np.c_[z, z**2], [0, 1])
    with pytest.raises(sf.DataError, match="give 'k' but not 'm'"):
        fit.predict({"x": [2.0], "k": [10.0]})


@pytest.mark.parametrize(
    ("setup", "seen", "cut"),
    [
        (
            """
            int S = 0;
            int C = 0;
            array[N] int seen;
            array[N] int cut;
            for (n in 1:N) {
              if (cens[n] == 0) {
                S += 1;
                seen[S] = n;
              } else {
                C += 1;
                cut[C] = n;
              }
            }
            """,
            "seen[1:S]",
            "cut[1:C]",
        ),
        (
            """
            int C = sum(cens);
            int S = N - C;
            array[S] int seen;
            array[C] int cut;
            {
              int i = 1;
              int j = 1;
              for (n in 1:N) {
                if (cens[n]) {
                  cut[j] = n;
                  j += 1;
                } else {
                  seen[i] = n;
                  i += 1;
                }
              }
            }
            """,
            "seen",
            "cut",
        ),
    ],
)
def test_rows_that_transformed_data_sorts_into_censored_or_not(setup, seen, cut):
    code = f"""
    data {{
      int N;
      vector[N] x;
      vector[N] y;
      array[N] int cens;
    }}
    transformed data {{
      {setup}
    }}
    parameters {{
      real b;
    }}
    model {{
      b ~ normal(0, 9);
      vector[N] mu = b * (x - mean(x));
      target += normal_lpdf(y[{seen}] | mu[{seen}], 5);
      target += normal_lccdf(y[{cut}] | mu[{cut}], 5);
    }}
    """
    fit, p = fitted(code, DATA | {"cens": [0, 0, 1, 0, 1, 0]})
    for cens in ([0, 0], [1, 0]):
        np.testing.assert_allclose(means_of(fit, {"x": [1.0, 9], "cens": cens}), p["b"] * [-7, 1])


@pytest.mark.parametrize(
    ("declared", "data", "rows"),
    [
        (
            """
            array[N] int n;
            array[N] int y;
            """,
            {"n": [9] * 6},
            {"n": [1, 2]},
        ),
        (
            """
            array[N] int n;
            array[N] int<upper=n> y;
            """,
            {"n": [9] * 6},
            {"n": [1, 2]},
        ),
        (
            """
            int n;
            array[N] int<lower=0, upper=n> y;
            """,
            {"n": 9},
            {"n": 2},
        ),
    ],
)
def test_new_rows_may_have_fewer_trials_than_the_fitted_ones_had_successes(declared, data, rows):
    code = f"""
    data {{
      int N;
      vector[N] x;
      {declared}
    }}
    parameters {{
      real b;
    }}
    model {{
      b ~ std_normal();
      y ~ binomial_logit(n, b * x);
    }}
    """
    fit, p = fitted(code, data | {"x": X / 9, "y": [5, 6, 4, 8, 7, 9]})
    means = means_of(fit, rows | {"x": [1.0, 2]})
    np.testing.assert_allclose(means, rows["n"] * expit(p["b"] * [1, 2]))


GROUP_TOTAL = """
vector[J] m = rep_vector(0, J);
for (n in 1:N)
  m[g[n]] += {}[n] / 2;
"""
BY_GROUP = """
data {{
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] x;
  vector[N] y;
}}
transformed data {{
  {}
}}
parameters {{
  real b;
  vector[J] u;
}}
model {{
  b ~ normal(0, 9);
  {}
}}
"""
IN_PRIOR = """
u ~ normal(b * m, 1);
y ~ normal(u[g], 1);
"""
GROUPS = DATA | {"g": [1, 1, 2, 2, 3, 3]}


@pytest.mark.parametrize(
    ("setup", "model"),
    [
        (GROUP_TOTAL.format("x"), IN_PRIOR),
        (
            "",
            """
            for (j in 1:J) {
              real t = 0;
              for (n in 1:N)
                if (g[n] == j)
                  t += x[n] / 2;
              u[j] ~ normal(b * t, 1);
            }
            y ~ normal(u[g], 1);
            """,
        ),
    ],
)
def test_a_summary_in_the_prior_of_an_unseen_group_comes_from_its_rows(setup, model):
    fit, p = fitted(BY_GROUP.format(setup, model), GROUPS, draws=500)
    means = means_of(fit, {"g": [4, 1, 4], "x": [20.0, 9, 40]}, new_levels=True)
    z = means[:, 0] - 30 * p["b"][:, 0]
    derived.assert_mean(np.c_[z, z**2], [0, 1])
    with pytest.raises(sf.DataError, match="'x'"):
        fit.predict({"g": [4]}, new_levels=True)


def test_an_unseen_group_has_no_summary_of_its_outcome():
    fit, _ = fitted(BY_GROUP.format(GROUP_TOTAL.format("y"), IN_PRIOR), GROUPS)
    with pytest.raises(sf.NotDerivableError, match="own values"):
        fit.predict({"g": [4], "y": [1.0]}, new_levels=True)


def test_a_group_that_was_fitted_without_rows_has_no_summary():
    fit, _ = fitted(BY_GROUP.format(GROUP_TOTAL.format("x"), IN_PRIOR), GROUPS | {"J": 4})
    with pytest.raises(sf.DataError, match="group '4' of g had no rows"):
        fit.predict({"g": [4], "x": [1.0]})


def test_a_check_of_the_whole_table_is_not_put_to_new_rows():
    fit = fit_of('if (N < 3 || sd(x) == 0) reject("too few");', "y ~ normal(b * x, s);")
    np.testing.assert_allclose(
        means_of(fit, {"x": [1.0]}).ravel(), fit.posterior["b"].values.ravel()
    )


def test_a_qr_factor_keeps_its_fitted_rotation():
    code = """
    data {
      int N;
      matrix[N, 2] X;
    }
    transformed data {
      matrix[N, 2] Q = qr_thin_Q(X) * sqrt(N - 1);
    }
    """
    written = to_stan(in_lockstep(parse(code), "N").program)
    assert "Q = X / qr_thin_R(X_fitted) * sqrt(N_fitted - 1);" in written


@pytest.mark.parametrize(
    ("right", "wrong", "rows", "reason"),
    [
        ("mean(x_fitted)", "mean(x)", {"g": [1]}, "other rows"),
        ("max(x_fitted)", "fmax(max(x), max(x_fitted))", {"g": [1]}, "other rows"),
        ("max(x_fitted)", "(N == 1 ? 1 : max(x_fitted))", {"g": [1]}, "other rows"),
        ("m[1:J_fitted] = m_fitted;", "", {"g": [4]}, "other rows or groups"),
        ("m[g[n]] += x[n] / 2;", "m[g[n]] += 0 * x[n];", {"g": [4]}, "other rows or groups"),
        ("mean(w_fitted)", "mean(w)", {"g": [4], "w": [9.0]}, "a group's prior"),
    ],
    ids=["recentred", "beyond the range", "alone", "known group", "unseen group", "population"],
)
def test_the_certificate_catches_a_planted_fault(right, wrong, rows, reason, monkeypatch):
    code = f"""
    data {{
      int N;
      int J;
      array[N] int<lower=1, upper=J> g;
      vector[J] w;
      vector[N] x;
      vector[N] y;
    }}
    transformed data {{
      {GROUP_TOTAL.format("x")}
    }}
    parameters {{
      real b;
      vector[J] u;
    }}
    model {{
      b ~ std_normal();
      u ~ normal(w - mean(w), 1);
      y ~ normal(u[g] + b * m[g] + (x - mean(x)) / max(x), 1);
    }}
    """

    def faulty(*args, **options):
        written = in_lockstep(*args, **options)
        return replace(written, program=parse(to_stan(written.program).replace(right, wrong)))

    table = pd.DataFrame(GROUPS | {"w": [1.0, 1, 2, 2, 4, 4]})
    new = pd.DataFrame({"x": [20.0], "w": [1.0]} | rows)
    fitted(code, table)[0].predict(new, new_levels=True)
    monkeypatch.setattr("stanflow.quantities.prediction.template.in_lockstep", faulty)
    with pytest.raises(sf.NotDerivableError, match=reason):
        fitted(code, table)[0].predict(new, new_levels=True)


def test_the_certificate_catches_a_column_that_was_wrongly_filled_in(monkeypatch):
    monkeypatch.setattr("stanflow.quantities.prediction.new_rows._needed", lambda *_, **__: {"g"})
    for model in (
        IN_PRIOR,
        """
        u ~ std_normal();
        y ~ normal(u[g] + b * x, 1);
        """,
    ):
        fit, _ = fitted(BY_GROUP.format(GROUP_TOTAL.format("x"), model), GROUPS)
        with pytest.raises(sf.DataError, match="must give 'x'"):
            fit.predict({"g": [4]}, new_levels=True)


@pytest.mark.parametrize(
    ("prior", "effect", "refused"),
    [
        ("v ~ normal(0, 1);", "u", True),
        ("v ~ normal(u, 1);", "v", True),
        ("v ~ normal(0, 1);", "v", False),
    ],
)
def test_a_given_mediator_must_not_inform_an_unseen_groups_effect(prior, effect, refused):
    code = f"""
    data {{
      int N;
      int J;
      array[N] int<lower=1, upper=J> g;
      vector[N] m;
      vector[N] y;
    }}
    parameters {{
      vector[J] u;
      vector[J] v;
    }}
    model {{
      u ~ normal(0, 1);
      {prior}
      m ~ normal(u[g], 0.5);
      y ~ normal({effect}[g] + 0.5 * m, 1);
    }}
    """
    data = {"g": [1, 2, 3] * 2, "m": [0.3, -1, 0.8, 0.1, -0.6, 1.2], "y": np.arange(6.0)}
    fit = sf.Model.from_code(code, data, engine="stanli").fit(progress=False)
    new = {"g": [4], "m": [2.0]}
    if refused:
        with pytest.raises(sf.NotDerivableError, match="would be informative"):
            fit.predict(new, expected=True, new_levels=True)
    else:
        expected = fit.predict(new, expected=True, new_levels=True)["y"]
        assert expected.mean() == pytest.approx(1, abs=4 / np.sqrt(expected.size))
