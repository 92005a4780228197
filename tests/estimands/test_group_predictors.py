"""Group-level predictors and unseen groups give the same answers however a hierarchy is written."""

import numpy as np
import pandas as pd
import pytest
from normal_model import with_draws
from numpy.testing import assert_allclose

import stanflow as sf

rng = np.random.default_rng(0)
U, COUNTY = np.array([0.5, 2.0, 1.0, 3.5, 1.5]), np.arange(30) % 5
NAMES = np.array(["a", "b", "c", "d", "e"])
HOMES = pd.DataFrame({"county": NAMES[COUNTY], "u": U[COUNTY], "y": rng.poisson(2, 30)})
G, TAU = rng.normal(0.3, 0.1, (1, 50, 1)), rng.uniform(0.3, 0.6, (1, 50, 1))
Z = rng.normal(size=(1, 50, 5))


def effects(u):
    return G * (u - U.mean()) + TAU * Z


SPELLINGS = {
    "centred": ("a ~ normal(g * v, tau);", "a[county]", effects(U)),
    "non-centred": ("a ~ std_normal();", "g * v[county] + tau * a[county]", Z),
    "partly centred": ("a ~ normal(0, tau);", "g * v[county] + a[county]", TAU * Z),
    "lognormal": ("a ~ lognormal(g * v, tau);", "log(a[county])", np.exp(effects(U))),
}


def hierarchy(prior, log_rate, a, setup="vector[J] v = u - mean(u);", size="J"):
    code = f"""data {{
      int N, J;
      array[N] int<lower=1, upper=J> county;
      vector[{size}] u;
      array[N] int<lower=0> y;
    }}
    transformed data {{
      {setup}
    }}
    parameters {{
      real g;
      real<lower=0> tau;
      vector{"<lower=0>" * ("log(a" in log_rate)}[J] a;
    }}
    model {{
      g ~ normal(0, 1);
      tau ~ exponential(1);
      {prior}
      y ~ poisson_log({log_rate});
    }}"""
    return with_draws(code, HOMES, {"g": G[..., 0], "tau": TAU[..., 0], "a": a})


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_group_keeps_its_own_deviation(spelling):
    fit = hierarchy(*SPELLINGS[spelling])
    effect = fit.effect("u", values=[1, 3], by="county")
    for u in (1, 3):
        assert_allclose(effect.draws.sel(u=u), np.exp(effects(u)))
    assert_allclose(fit.effect("county").draws, np.exp(effects(U)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_typical_group_is_at_the_centre_of_its_population(spelling):
    rows = pd.DataFrame({"county": ["new", "b"], "u": [3.0, 2.0]})
    fit = hierarchy(*SPELLINGS[spelling])
    predicted = fit.predict(rows, expected=True, new_levels="typical")["y"]
    assert_allclose(predicted[..., :1], np.exp(G * (3 - U.mean())))
    assert_allclose(predicted[..., 1], np.exp(effects(U))[..., 1])
    assert list(predicted["county"].values) == ["new", "b"]
    assert list(predicted["u"].values) == [3, 2]


def test_an_unseen_group_has_the_same_deviation_in_both_arms_of_a_contrast():
    fit = hierarchy(*SPELLINGS["centred"])
    ratio = fit.contrast({"u": (1, 2)}, ratio=True, over={"county": ["new", "b"]}, new_levels=True)
    assert_allclose(ratio.draws, np.exp(G[..., 0]))


def test_a_predictor_of_the_shape_of_a_population_is_refused():
    fit = hierarchy("a ~ gamma(exp(g * v), tau);", "log(a[county])", np.exp(Z))
    with pytest.raises(sf.NotDerivableError, match="changes the shape of the distribution of 'a'"):
        fit.contrast({"u": (1, 2)})


@pytest.mark.parametrize("spelling", ["centred", "non-centred"])
def test_a_predictor_may_be_standardised_in_a_loop(spelling):
    fit = hierarchy(*SPELLINGS[spelling], "vector[J] v; for (j in 1:J) v[j] = u[j] - mean(u);")
    assert_allclose(fit.contrast({"u": (1, 2)}, ratio=True).draws, np.exp(G[..., 0]))


RANKED = "vector[J] v; for (j in 1:J) v[j] = rank(u, j);"


@pytest.mark.parametrize(
    ("log_rate", "setup", "why"),
    [
        ("a[county]", "vector[J] v = u - mean(u[county]);", "stays as it was fitted"),
        ("a[county]", RANKED, "enters the other groups' rows"),
        ("a[county] - mean(a)", "vector[J] v = u;", "enters the other groups' rows"),
    ],
)
def test_a_predictor_that_the_groups_cannot_follow_is_refused(log_rate, setup, why):
    fit = hierarchy("a ~ normal(g * v, tau);", log_rate, Z, setup)
    with pytest.raises(sf.NotDerivableError, match=why):
        fit.contrast({"u": (1, 2)})


def test_a_column_that_is_constant_in_each_group_moves_with_the_group():
    fit = hierarchy("a ~ normal(0, tau);", "a[county] + g * u", Z, "", size="N")
    effect = fit.effect("county")
    assert_allclose(effect.draws, np.exp(Z + G * U))
    assert "its own u" in effect.notes[0]
    with pytest.raises(sf.DataError, match="'new' has none"):
        fit.effect("county", values=["a", "new"], new_levels="typical")


def test_a_column_that_the_program_gathers_by_group_cannot_be_set():
    gather = "vector[J] v; for (n in 1:N) v[county[n]] = u[n];"
    fit = hierarchy("a ~ normal(0, tau);", "a[county] + g * v[county]", Z, gather, size="N")
    assert_allclose(fit.effect("county").draws, np.exp(Z + G * U))
    for ask in (
        lambda: fit.contrast({"u": (1, 2)}),
        lambda: fit.average(over=HOMES.assign(u=2)),
        lambda: fit.predict({"county": "a", "u": 2}),
    ):
        with pytest.raises(sf.DataError, match="gathers it from the rows"):
            ask()


def test_a_gathered_column_of_a_matrix_cannot_be_set_but_the_others_can():
    code = """data { int N, J; array[N] int county; matrix[N, 2] X; array[N] int y; }
    transformed data { vector[J] v; for (n in 1:N) v[county[n]] = X[n, 1]; }
    parameters { real g; vector[J] a; }
    model { g ~ normal(0, 1); a ~ normal(0, 1);
      y ~ poisson_log(a[county] + g * (v[county] + X[, 2])); }
    """
    rows = HOMES.assign(w=HOMES["u"] ** 2)
    fit = with_draws(code, rows, {"g": G[..., 0], "a": Z}, bind={"X": ["u", "w"]})
    assert_allclose(fit.contrast({"w": (1, 2)}, ratio=True).draws, np.exp(G[..., 0]))
    with pytest.raises(sf.DataError, match="gathers it from the rows"):
        fit.average(over=rows.assign(u=2))


def test_a_predictor_that_a_default_was_computed_from_cannot_be_set():
    code = """data {
      int N, J; array[N] int county, y; vector[J] u;
      vector[J] square; // @default u .* u
    }
    parameters { real g; }
    model { g ~ normal(0, 1); y ~ poisson_log(g * (u[county] + square[county])); }"""
    fit = with_draws(code, HOMES, {"g": G[..., 0]})
    assert_allclose(fit.effect("county").draws, np.exp(G * (U + U**2)))
    with pytest.raises(sf.DataError, match="'square' was computed from it by its @default"):
        fit.contrast({"u": (1, 2)})


def test_a_program_that_counts_equal_rows_is_refused_although_none_were_fitted():
    code = """data { int N; vector[N] u; array[N] int y; }
    transformed data {
      vector[N] ties = rep_vector(0, N);
      for (n in 1:N) for (m in 1:N) ties[n] += u[m] == u[n];
    }
    parameters { real g; }
    model { g ~ normal(0, 1); y ~ poisson_log(g * u ./ ties); }"""
    fit = with_draws(code, HOMES.assign(u=np.arange(30) / 10), {"g": G[..., 0]})
    with pytest.raises(sf.NotDerivableError, match="on the other rows"):
        fit.predict({"u": [9, 9]})


def test_rows_that_are_groups_of_their_own_keep_their_effects():
    code = """data { int N, J; array[N] int<lower=1, upper=J> row; vector[N] u; array[N] int y; }
    parameters { real g; vector[J] z; }
    model { g ~ normal(0, 1); z ~ normal(0, 1); y ~ poisson_log(g * u + z[row]); }"""
    fit = with_draws(code, HOMES[:5].assign(row=range(1, 6)), {"g": G[..., 0], "z": Z})
    assert_allclose(fit.average(at={"u": 2}).draws, np.exp(2 * G + Z).mean(axis=2))


def test_an_unseen_group_whose_size_counts_is_refused():
    count = "vector[J] v = rep_vector(0, J); for (n in 1:N) v[county[n]] += 1;"
    fit = hierarchy("a ~ normal(u, tau);", "a[county] + g * v[county]", Z, count)
    with pytest.raises(sf.DataError, match="cannot average over an unseen group of county"):
        fit.average(over={"county": ["new"] * 3, "u": 1}, new_levels="typical")


NESTED = """data {
  int N, C, S;
  array[N] int<lower=1, upper=C> room;
  array[C] int<lower=1, upper=S> school;
  vector[S] funds;
  vector[N] y;
}
parameters {
  real g;
  vector[S] b;
  vector[C] a;
}
model {
  g ~ normal(0, 1);
  b ~ normal(g * funds, 1);
  a ~ normal(b[school], 1);
  y ~ normal(a[room], 1);
}"""


def test_a_school_level_predictor_moves_the_rooms_within_it():
    room = np.arange(24) % 6
    school = np.array(["east", "west"])[room // 3]
    rows = pd.DataFrame({"room": room + 1, "school": school, "funds": room // 3 * 2.0, "y": room})
    a, b = np.split(np.random.default_rng(1).normal(size=(1, 50, 8)), [6], axis=2)
    fit = with_draws(NESTED, rows, {"g": G[..., 0], "a": a, "b": b})
    assert_allclose(fit.contrast({"funds": (0, 2)}).draws, 2 * G[..., 0])
    assert_allclose(fit.contrast({"school": ("east", "west")}).draws, b[..., 1] - b[..., 0])
    assert_allclose(fit.average(by="school").draws.sel(school="west"), a[..., 3:].mean(axis=2))


WITHIN_SCHOOL = """data {
  int N, C, S;
  array[N] int<lower=1, upper=C> room;
  array[C] int<lower=1, upper=S> school;
  vector[C] size;
  vector[N] y;
}
transformed data {
  vector[C] relative;
  for (c in 1:C) {
    real total = 0;
    real rooms = 0;
    for (other in 1:C) {
      total += (school[other] == school[c]) * size[other];
      rooms += school[other] == school[c];
    }
    relative[c] = size[c] - total / rooms;
  }
}
parameters {
  real g;
  vector[S] b;
  vector[C] a;
}
model {
  g ~ normal(0, 1);
  b ~ normal(0, 1);
  a ~ normal(b[school], 1);
  y ~ normal(a[room] + g * relative[room], 1);
}"""


def test_a_predictor_centred_within_schools_is_kept_for_fitted_rooms_and_cannot_be_set():
    room = np.arange(24) % 6
    rows = pd.DataFrame({"room": room + 1, "school": room // 3 + 1, "size": room**2, "y": room})
    a, b = np.split(np.random.default_rng(1).normal(size=(1, 50, 8)), [6], axis=2)
    fit = with_draws(WITHIN_SCHOOL, rows, {"g": G[..., 0], "a": a, "b": b})
    new = pd.DataFrame({"room": [3, 7], "school": 1, "size": [4, 30]})
    predicted = fit.predict(new, expected=True, new_levels="typical")["y"]
    assert_allclose(predicted[..., 0], a[..., 2] + G[..., 0] * (4 - 5 / 3))
    with pytest.raises(sf.NotDerivableError, match="other values of 'size'"):
        fit.contrast({"size": (1, 2)})
