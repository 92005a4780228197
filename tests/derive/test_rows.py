"""Observations of several values: rows of detections or counts, pairs, and one joint density."""

from itertools import product

import derived
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import stanflow as sf
from stanflow.quantities.replicates import expectation

HISTORIES = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 0], [0, 0, 0]])
DETECTION = """
    data {{
      int R;
      int T;
      array[R, T] int<lower=0, upper=1> y;
    }}
    transformed data {{
      array[R] int found;
      for (i in 1:R) {{
        found[i] = sum(y[i]);
      }}
    }}
    parameters {{
      real<lower=0, upper=1> psi;
      real<lower=0, upper=1> p;
    }}
    model {{
      for (i in 1:R) {{
        {}
      }}
    }}
"""
OCCUPANCY = """
    if (found[i] > 0) {
      1 ~ bernoulli(psi);
      y[i] ~ bernoulli(p);
    } else {
      target += log_sum_exp(log(psi) + T * log1m(p), log1m(psi));
    }
"""


def occupancy(rows):
    return 0.6 * stats.bernoulli.pmf(rows, 0.3).prod(axis=-1) + 0.4 * ~rows.any(axis=-1)


def test_a_detection_history_is_one_observation_and_is_drawn_whole():
    problem = derived.problem(DETECTION.format(OCCUPANCY), {"y": HISTORIES})
    point = {"psi": 0.6, "p": 0.3}
    np.testing.assert_allclose(derived.log_lik(problem, point)["y"], np.log(occupancy(HISTORIES)))
    patterns = np.array([*product([0, 1], repeat=3)])
    drawn = derived.replicates(problem, point)["y"].reshape(-1, 1, 3)
    derived.assert_mean((drawn == patterns).all(axis=-1), occupancy(patterns))
    np.testing.assert_allclose(expectation.expected(problem, derived.repeated(point, 1))["y"], 0.18)


def test_rows_that_do_not_add_up_to_one_are_not_drawn():
    problem = derived.problem(
        DETECTION.format(OCCUPANCY.replace("1 ~ bernoulli(psi);", "")), {"y": HISTORIES}
    )
    with pytest.raises(sf.NotDerivableError, match="not to 1"):
        derived.replicates(problem, {"psi": 0.6, "p": 0.3}, 5)


@pytest.mark.parametrize(
    ("first", "setup"), [("0", ""), ("most[i]", "for (i in 1:R) most[i] = max(y[i]);")]
)
def test_an_n_mixture_has_a_term_for_each_site(first, setup):
    code = f"""
        data {{
          int R;
          int T;
          array[R, T] int y;
        }}
        transformed data {{
          array[R] int most = rep_array(0, R);
          {setup}
        }}
        parameters {{
          real<lower=0> rate;
          real<lower=0, upper=1> p;
        }}
        model {{
          for (i in 1:R) {{
            vector[41] lp = rep_vector(negative_infinity(), 41);
            for (n in max({first}, max(y[i])):40) {{
              lp[n + 1] = poisson_lpmf(n | rate) + binomial_lpmf(y[i] | n, p);
            }}
            target += log_sum_exp(lp);
          }}
        }}
    """
    y, n = HISTORIES * [2, 1, 3], np.arange(41)
    each = stats.poisson.logpmf(n, 4) + stats.binom.logpmf(y[..., None], n, 0.3).sum(axis=1)
    found = derived.log_lik(derived.problem(code, {"y": y}), {"rate": 4, "p": 0.3})["y"]
    np.testing.assert_allclose(found, logsumexp(each, axis=1))


def test_a_pair_of_columns_is_scored_and_drawn_together():
    code = """
        data {
          int N;
          vector[N] x;
          vector[N] y;
        }
        parameters {
          real a;
        }
        model {
          array[N] vector[2] both;
          for (n in 1:N) {
            both[n] = [x[n], y[n]]';
          }
          both ~ multi_normal([a, 0]', [[1, 0.8], [0.8, 2]]);
        }
    """
    data = {"x": [0.1, 2.0, -1.0], "y": [0.5, 1.0, 0.2]}
    problem, law = (
        derived.problem(code, data),
        stats.multivariate_normal([3, 0], [[1, 0.8], [0.8, 2]]),
    )
    terms = derived.log_lik(problem, {"a": 3})
    np.testing.assert_allclose(sum(terms.values()), law.logpdf(np.c_[data["x"], data["y"]]))
    drawn = derived.replicates(problem, {"a": 3})
    derived.assert_mean((drawn["x"] - 3) * drawn["y"], 0.8)


@pytest.mark.parametrize(
    ("density", "nu"),
    [
        ("multi_normal(mu, K)", None),
        ("multi_normal_cholesky(mu, cholesky_decompose(K))", None),
        ("multi_normal_prec(mu, inverse(K))", None),
        ("multi_student_t(4, mu, K)", 4),
    ],
)
def test_one_joint_density_is_scored_by_its_conditionals(density, nu):
    code = f"""
        data {{
          int N;
          array[N] real x;
          vector[N] y;
        }}
        parameters {{
          real a;
          real<lower=0> s;
        }}
        model {{
          matrix[N, N] K = add_diag(gp_exp_quad_cov(x, s, 1.5), 0.3);
          vector[N] mu = rep_vector(a, N);
          y ~ {density};
        }}
    """
    x, y = np.array([0.0, 0.7, 2.0, 2.2]), np.array([0.4, 1.7, 3.1, 0.9])
    cov = 1.2**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * 1.5**2)) + 0.3 * np.eye(4)

    def marginal(rows):
        given = (np.full(len(rows), 0.5), cov[np.ix_(rows, rows)])
        law = stats.multivariate_t(*given, df=nu) if nu else stats.multivariate_normal(*given)
        return law.logpdf(y[rows])

    expected = [marginal(np.arange(4)) - marginal(np.delete(np.arange(4), n)) for n in range(4)]
    problem = derived.problem(code, {"x": x, "y": y})
    np.testing.assert_allclose(derived.log_lik(problem, {"a": 0.5, "s": 1.2})["y"], expected)
