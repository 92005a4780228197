"""Densities, transforms and generated quantities, by stanli and by the CmdStan fallback."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stanflow import engines
from stanflow.engines.columns import join, regroup, split
from stanflow.errors import DataError, EngineError, ProgramError, StanflowError

NORMAL = """
data {
  int<lower=0> N;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> sigma;
}
transformed parameters {
  real variance = square(sigma);
  print("noise");
}
model {
  target += normal_lpdf(y | mu, sigma);
  if (mu > 50) {
    reject("too far");
  }
}
generated quantities {
  real echo = mu;
  real z = normal_rng(0, 1);
  if (mu > 1) {
    reject("over one");
  }
}
"""
Y = {"N": 3, "y": np.array([0.5, -1.0, 2.0])}

# stanli has neither tuples nor pareto_rng, so it refuses the model block and the outputs.
BEYOND_STANLI = """
parameters {
  real<lower=0> s;
  matrix[2, 3] m;
}
transformed parameters {
  real twice = 2 * s;
}
model {
  tuple(real, real) t = (s, 1.0);
  target += normal_lpdf(t.1 | 0, t.2);
  if (s > 100) {
    reject("too far");
  }
}
generated quantities {
  real p = pareto_rng(s, 3);
  matrix[2, 3] echo = m;
  tuple(real, vector[2]) t = (7.0, [8, 9]');
  complex_vector[2] z = [1 + 2i, 3 + 4i]';
  if (abs(s - 20) < 1) {
    reject("twenty");
  }
  if (abs(s - 30) < 1) {
    fatal_error("thirty");
  }
}
"""


def test_validate_gives_stancs_message():
    with pytest.raises(ProgramError, match=r"(?s)line 3.*foo_lpdf"):
        engines.validate("""
        model {
          1 ~ foo(1);
        }
        """)


def test_log_density_and_gradient_match_the_closed_form_silently(capfd):
    model = engines.Evaluator(NORMAL, Y | {"unused": 1})
    point = np.array([0.3, math.log(2)])
    expected = stats.norm.logpdf(Y["y"], 0.3, 2).sum() + math.log(2)
    residuals = (Y["y"] - 0.3) / 2
    value, gradient = model.log_density_gradient(point)
    assert [value, model.log_density(point)] == pytest.approx([expected] * 2)
    assert gradient == pytest.approx([residuals.sum() / 2, (residuals**2).sum() - 2])
    assert model.log_densities(np.array([point, [60, 0]])) == pytest.approx([expected, -np.inf])
    assert capfd.readouterr() == ("", "")


def test_transforms_round_trip_and_mark_invalid_draws():
    model = engines.Evaluator(NORMAL, Y)
    points = model.unconstrain({"mu": np.zeros(2), "sigma": np.array([3.0, -1.0])})
    assert np.isnan(points[1]).all()
    assert model.constrain(points[:1], transformed=True)["variance"] == pytest.approx([9])
    with pytest.raises(StanflowError, match="shape"):
        model.unconstrain({"mu": np.zeros(2), "sigma": np.ones((2, 1))})


def test_failed_draws_keep_their_rows():
    mu, sigma = np.array([0.1, 2.0, 0.3, 0.4]), np.array([1.0, 1.0, 1.0, -1.0])
    made = engines.Evaluator(NORMAL, Y).generate({"mu": mu, "sigma": sigma})
    assert made.failed.tolist() == [False, True, False, True]
    assert made.error == "over one"
    np.testing.assert_array_equal(made.values["echo"], [0.1, np.nan, 0.3, np.nan])


def test_restarted_streams_depend_only_on_seed_and_position():
    model = engines.Evaluator(NORMAL, Y)

    def z(mu, seed):
        values = {"mu": np.array(mu), "sigma": np.array([mu[0], 1, 1])}
        return model.generate(values, seed=seed, restart=True).values["z"]

    assert z([0.5, 0, 0], 1)[1:].tolist() == z([-1, 0, 0], 1)[1:].tolist()
    assert len({*z([0.5, 0, 0], 1), *z([0.5, 0, 0], 2)}) == 6


def test_every_cell_spells_its_index():
    code = """
    data {
      array[2] matrix[3, 4] given;
    }
    parameters {
      array[2] matrix[3, 4] m;
    }
    generated quantities {
      array[2] matrix[3, 4] spelled;
      real from_data = given[2, 1, 3];
      real from_draw = m[2, 1, 3];
      for (a in 1:2) {
        for (i in 1:3) {
          for (j in 1:4) {
            spelled[a, i, j] = 100 * a + 10 * i + j;
          }
        }
      }
    }
    """
    cells = np.fromfunction(lambda a, i, j: 100 * a + 10 * i + j + 111, (2, 3, 4))
    made = engines.Evaluator(code, {"given": cells}).generate({"m": cells[None]}).values
    np.testing.assert_array_equal(made["spelled"][0], cells)
    assert made["from_data"] == made["from_draw"] == 213


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(1, 3), max_size=3).map(tuple), min_size=1, max_size=4))
def test_columns_round_trip(sizes):
    shapes = {"x" * (k + 1): shape for k, shape in enumerate(sizes)}
    names = [
        ".".join([name, *(str(i + 1) for i in index[::-1])])
        for name, shape in shapes.items()
        for index in np.ndindex(shape[::-1])
    ]
    rows = np.arange(2.0 * len(names)).reshape(2, -1)
    assert regroup(names)[0] == shapes
    np.testing.assert_array_equal(join(split(rows, shapes), shapes), rows)


def test_many_draws_skip_the_transforms_with_the_same_results():
    code = """
    data {
      int K;
    }
    parameters {
      real<lower=0> s;
      vector<offset=1, multiplier=s>[40] v;
      array[2] matrix<upper=s>[2, 3] m;
      array[2] simplex[3] w;
      cholesky_factor_corr[3] L;
      cov_matrix[2] C;
      vector[K] none;
      array[2, 3] real a;
      array[2, 2] row_vector[3] r;
    }
    generated quantities {
      real total = v[7] + m[2, 1, 3] + w[1, 3] + L[3, 2] + C[2, 1] + a[1, 2]
                   + r[1, 2, 2];
    }
    """
    model = engines.Evaluator(code, {"K": 0})
    x = model.constrain(np.random.default_rng(1).normal(size=(1000, model.size)))
    x["s"][3], x["w"][5, 1, 0] = -1, 2
    made = model.generate(x)
    assert "s is -1" in made.error  # only the direct way names it
    assert np.flatnonzero(made.failed).tolist() == [3, 5]
    total = x["v"][:, 6] + x["m"][:, 1, 0, 2] + x["w"][:, 0, 2] + x["L"][:, 2, 1] + x["C"][:, 1, 0]
    assert made.values["total"][6:] == pytest.approx(
        (total + x["a"][:, 0, 1] + x["r"][:, 0, 1, 1])[6:]
    )


def test_non_finite_data_and_no_parameters():
    code = """
    data {
      vector[3] x;
    }
    generated quantities {
      vector[3] same = x;
    }
    """
    x = np.array([np.inf, -np.inf, np.nan])
    made = engines.Evaluator(code, {"x": x}).generate({}, draws=2)
    np.testing.assert_array_equal(made.values["same"], [x, x])


def test_an_empty_parameter_with_a_multiplier_adds_nothing():
    code = """
    data {
      int K;
      vector[K] s;
      real z;
    }
    parameters {
      real a;
      vector<multiplier=s>[K] b;
    }
    model {
      a ~ normal(z, 1);
    }
    """
    assert engines.Evaluator(code, {"K": 0, "s": [], "z": -3}).log_density([0]) == -4.5


def test_rejected_data_is_a_data_error():
    with pytest.raises(DataError, match=r"Stan rejects the data.*dimension"):
        engines.Evaluator(NORMAL, {"N": 2, "y": [1.0]})


def test_vanished_outputs_are_refused_without_the_fallback(capfd):
    code = """
    generated quantities {
      real p = pareto_rng(1, 3);
    }
    """
    with pytest.raises(EngineError, match="pareto_rng"):
        engines.Evaluator(code, {}, fallback=False)
    with pytest.raises(EngineError, match="pareto_rng"):
        engines.sample(code, {}, engines.Sampler(), engine="stanli")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_cmdstan_stands_in_for_densities_and_transforms():
    model = engines.Evaluator(BEYOND_STANLI, {})
    assert (model.size, model.parameters) == (7, {"s": (), "m": (2, 3)})
    points = np.zeros((3, 7))
    points[:, 0] = np.log([2, 200, 3])
    expected = stats.norm.logpdf([2, 3]) + np.log([2, 3])
    assert model.log_densities(points) == pytest.approx([expected[0], -np.inf, expected[1]])
    assert model.log_density_gradient(points[0])[1][0] == pytest.approx(1 - 2**2)
    assert model.constrain(points, transformed=True)["twice"] == pytest.approx([4, 400, 6])


def test_cmdstan_stands_in_for_outputs_without_misaligning_rows():
    s = np.array([20, 1, 30, -1, np.nan, *[1] * 1500], dtype=float)
    m = np.random.default_rng(1).normal(size=(len(s), 2, 3))
    made = engines.Evaluator(BEYOND_STANLI, {}).generate({"s": s, "m": m})
    good = ~made.failed
    assert np.flatnonzero(made.failed).tolist() == [0, 2, 3, 4]
    assert "twenty" in made.error
    np.testing.assert_allclose(made.values["echo"][good], m[good], rtol=1e-15)
    assert len(set(made.values["p"][good])) == good.sum()
    assert stats.kstest(made.values["p"][good], stats.pareto(3).cdf).pvalue > 1e-3
    parts = {name: made.values[name][1].tolist() for name in ("t.1", "t.2", "z.real", "z.imag")}
    assert parts == {"t.1": 7, "t.2": [8, 9], "z.real": [1, 3], "z.imag": [2, 4]}
