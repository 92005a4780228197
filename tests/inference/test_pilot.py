"""The pilot run: faster where it is safe, and never hiding what Stan's defaults would show."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import stanflow as sf
from stanflow.engines import Sampler, Stretch
from stanflow.inference import mode
from stanflow.inference.nuts import metric, mode_search, pilot, sample
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.quantities.draws import info_of

RNG = np.random.default_rng(7)
X = RNG.normal(2000, 10, 60)
LINE = {"x": X, "y": 5000 - 2 * X + RNG.normal(0, 3, 60)}
REGRESSION = """
data {
  int N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real a;
  real b;
}
model {
  y ~ normal(a + b * x, 3);
}
"""
Y = {"y": RNG.normal(3, 1, 30)}
HARD_DATA = """
data {
  vector[30] y;
}
"""
HARD = {
    "mirrored modes": """
    parameters {
      real a;
    }
    model {
      a ~ normal(0, 5);
      y ~ normal(a^2, 1);
    }
    """,
    "unequal modes": """
    parameters {
      real a;
    }
    model {
      target += log_mix(0.3, normal_lpdf(a | -4, 0.5), normal_lpdf(a | 6, 0.5));
    }
    """,
    "modes that are close along each axis": """
    parameters {
      vector[9] x;
    }
    model {
      target += log_mix(0.5, normal_lpdf(x | -2, 1), normal_lpdf(x | 2, 1));
    }
    """,
    "a mode beyond the starting points": """
    parameters {
      real a;
    }
    model {
      target += log_mix(0.5, normal_lpdf(a | 0, 0.5), normal_lpdf(a | 8, 0.5));
    }
    """,
    "funnel": """
    parameters {
      real v;
      vector[9] x;
    }
    model {
      v ~ normal(0, 3);
      x ~ normal(0, exp(v / 2));
    }
    """,
    "unidentified": """
    parameters {
      real a;
      real b;
    }
    model {
      y ~ normal(a + b, 1);
    }
    """,
    "identified by wide priors alone": """
    parameters {
      real a;
      real b;
    }
    model {
      a ~ normal(0, 300);
      b ~ normal(0, 300);
      y ~ normal(a + b, 1);
    }
    """,
}


def fit(code, data, *, seed=1, **settings):
    problem = sf.Model.from_code(code, data, engine="stanli").problem
    return sample.fit(problem, seed=seed, **settings)


def flagged(name, **settings):
    tree = fit(HARD_DATA + HARD[name], Y, reparameterize=False, **settings)
    values = np.dstack([value.values for value in tree["posterior"].data_vars.values()])
    return bool(
        tree["sample_stats"]["diverging"].any()
        or array_stats.rhat(values, chain_axis=0, draw_axis=1).max() > 1.01
        or array_stats.ess(values, chain_axis=0, draw_axis=1).min() < 400
    )


def test_a_few_points_far_from_the_mode_give_a_normals_covariance():
    covariance = np.array([[4.0, 0.19], [0.19, 0.01]])
    points = 50 + np.random.default_rng(1).normal(size=(6, 2)) * [2, 0.1]
    gradients = -points @ np.linalg.inv(covariance)
    assert metric.dense(points, gradients) == pytest.approx(covariance, rel=1e-2)


def test_a_correlated_posterior_gets_a_dense_metric_and_the_exact_answer():
    tree = fit(REGRESSION, LINE)
    assert tree.attrs["chosen"].startswith("A dense metric")
    assert tree["sample_stats"]["n_steps"].mean() < 8
    design = np.column_stack([np.ones(60), X])
    means = np.linalg.lstsq(design, LINE["y"])[0]
    sds = 3 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    for name, mean, sd in zip("ab", means, sds, strict=True):
        values = tree["posterior"][name].values
        assert values.mean() == pytest.approx(mean, abs=4 * array_stats.mcse(values))
        assert values.std() == pytest.approx(sd, abs=4 * array_stats.mcse(values, method="sd"))
    assert tree["posterior"].identical(fit(REGRESSION, LINE)["posterior"])


def test_only_a_nearly_normal_posterior_gets_steps_as_long_as_the_target_allows():
    def accepted(code, data, **settings):
        return fit(code, data, **settings)["sample_stats"]["acceptance_rate"].mean()

    skewed = """
    parameters {
      vector<lower=0>[2] x;
    }
    model {
      x ~ exponential(1);
    }
    """
    assert accepted(REGRESSION, LINE) == pytest.approx(0.8, abs=0.05)
    assert accepted(REGRESSION, LINE, adapt_delta=0.85) > 0.88
    assert accepted(skewed, {}) > 0.85


def test_the_misfit_is_the_variance_of_the_gradient_that_a_normal_leaves_unexplained():
    points = np.random.default_rng(1).normal(size=(50, 2))
    covariance = np.array([[4.0, 0.19], [0.19, 0.01]])
    gradients = -points @ np.linalg.inv(covariance)
    assert metric.misfit(covariance, points, gradients) == pytest.approx(0, abs=1e-20)
    assert metric.misfit(np.ones(2), points, -3 * points) == pytest.approx(4 * points.var(0).max())


def pilot_of(code):
    problem = sf.Model.from_code(code, {}, engine="stanli").problem
    return pilot._Pilot(AsWritten(problem), Sampler(), None)


@pytest.mark.parametrize(
    ("departure", "nearly_normal"),
    [
        ("0.03 * x^3", True),
        ("exp(3 * (x - 4))", False),
        ("exp(300 * (x - 4))", False),
        ("sqrt(4 - x) / 100", False),
    ],
)
def test_a_steep_tail_beyond_the_pilots_draws_is_not_nearly_normal(departure, nearly_normal):
    run = pilot_of(f"""
    parameters {{
      real x;
    }}
    model {{
      target += -x^2 / 2 - ({departure});
    }}
    """)
    points = stats.norm.ppf((np.arange(160) + 0.5) / 160)[:, None]
    assert run._nearly_normal(np.ones(1), points) == nearly_normal


def resting(run, places):
    points = np.array(places)[:, None, None] + np.linspace(-0.1, 0.1, 12)[:, None]
    heights = [[run.explorer.log_density_gradient(p)[0] for p in chain] for chain in points]
    return Stretch(points, np.array(heights), None, None, None)


MINOR_MODE = """
parameters {
  real x;
}
model {
  target += log_sum_exp(normal_lpdf(x | -9, 0.3) - 60, normal_lpdf(x | 3, 0.3));
}
"""


def test_a_chain_on_its_way_to_the_main_mode_is_no_sign_of_another():
    run = pilot_of(MINOR_MODE)
    modes = mode_search.weigh_modes(run.problem, resting(run, [3, 3, -9, 6]))
    assert modes.important.tolist() == [True, True, False, False]


def test_one_chain_starts_at_the_highest_place_if_the_pilots_were_trapped_below_it():
    run = pilot_of(MINOR_MODE)
    now = resting(run, [-9, -9, 3, -9])
    tuned = run._keep_apart(now, now, mode_search.weigh_modes(run.problem, now))
    first, *others = tuned.sampler.inits
    assert first["x"] == pytest.approx(3, abs=1)
    assert tuned.sampler.adapt
    assert not any(others)


def test_the_best_chain_counts_however_low_it_is():
    run = pilot_of("""
    parameters {
      real x;
    }
    model {
      target += -exp(x);
    }
    """)
    modes = mode_search.weigh_modes(run.problem, resting(run, [90, 100]))
    assert modes.important.tolist() == [True, False]


def test_an_empty_parameter_does_not_stop_the_pilot():
    code = """
    data {
      int K;
    }
    parameters {
      real a;
      matrix[K, 2] b;
    }
    model {
      a ~ std_normal();
    }
    """
    assert "from a pilot run" in fit(code, {"K": 0}, draws=10).attrs["chosen"]


def test_many_independent_parameters_get_a_diagonal_metric():
    code = """
    parameters {
      vector[60] z;
    }
    model {
      z ~ normal(0, linspaced_vector(60, 0.01, 100));
    }
    """
    assert fit(code, {}, draws=10).attrs["chosen"].startswith("A diagonal metric")


@pytest.mark.parametrize(
    "given",
    [
        {"warmup": 77},
        {"metric": "diag_e"},
        {"metric": "unit_e", "max_treedepth": 3},
        {"adapt_delta": 0.99, "max_treedepth": 4, "chains": 7, "thin": 2},
    ],
)
def test_the_users_settings_win(given):
    tree = fit(REGRESSION, LINE, draws=50, **given)
    assert given.items() <= info_of(tree)["settings"].items()
    assert tree["sample_stats"]["tree_depth"].max() <= given.get("max_treedepth", 10)
    assert tree["posterior"]["a"].shape == (given.get("chains", 4), 50)
    assert tree["sample_stats"]["acceptance_rate"].mean() > given.get("adapt_delta", 0.03) - 0.03


def test_a_small_radius_keeps_the_pilot_and_narrows_its_starts():
    assert "from a pilot run" in fit(REGRESSION, LINE, draws=10, inits=0.1).attrs["chosen"]
    problem = sf.Model.from_code(REGRESSION, LINE, engine="stanli").problem
    points = pilot._Pilot(AsWritten(problem), Sampler(seed=1, inits=0.1), None).points
    assert 0 < np.abs(points).max() <= 0.1


def test_a_dense_metric_that_was_asked_for_is_kept_on_a_ridge():
    tree = fit(HARD_DATA + HARD["identified by wide priors alone"], Y, metric="dense_e")
    assert tree.attrs["chosen"].startswith("A dense metric") and info_of(tree)["unidentified"]
    difference = (tree["posterior"]["a"] - tree["posterior"]["b"]).values
    error = array_stats.mcse(difference, chain_axis=0, draw_axis=1, method="sd")
    assert difference.std() == pytest.approx(300 * np.sqrt(2), abs=4 * error)


@pytest.mark.parametrize("seed", range(1, 5))
def test_chains_that_are_still_climbing_get_time_to_reach_a_tiny_scale(seed):
    code = """
    data {
      vector[30] y;
    }
    parameters {
      real mu;
      real<lower=0> sigma;
    }
    model {
      y ~ normal(mu, sigma);
    }
    """
    y = Y["y"] * 1e-9
    mu = fit(code, {"y": y}, seed=seed)["posterior"]["mu"].values
    error = array_stats.mcse(mu, chain_axis=0, draw_axis=1, method="sd")
    exact = stats.t.std(28) * np.sqrt(y.var() / 28)
    assert mu.std() == pytest.approx(exact, abs=4 * error) and error < exact / 10


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_starts_at_which_a_moving_average_explodes_do_not_cost_the_pilot(seed):
    code = """
    data {
      vector[150] y;
    }
    parameters {
      real weight;
      real<lower=0> s;
    }
    model {
      real shock = 0;
      weight ~ normal(0, 2);
      s ~ exponential(1);
      for (t in 1:150) {
        y[t] ~ normal(weight * shock, s);
        shock = y[t] - weight * shock;
      }
    }
    """
    shocks = np.random.default_rng(0).normal(size=151)
    model = sf.Model.from_code(code, {"y": shocks[1:] + 0.5 * shocks[:-1]}, engine="stanli")
    fit = model.fit(seed=seed, progress=False)
    assert "started apart and agreed" in fit.info["chosen"]
    assert fit.posterior.weight.mean() == pytest.approx(0.5, abs=4 * np.sqrt(0.75 / 150))


def test_given_inits_are_used_and_misspelled_ones_refused():
    tree = fit(REGRESSION, LINE, draws=1, warmup=0, inits={"a": 7.0, "b": 1.0})
    assert tree["posterior"]["a"].values == pytest.approx(7)
    with pytest.raises(sf.StanflowError, match=r"'alpha'.*a, b"):
        fit(REGRESSION, LINE, inits={"alpha": 1})


@pytest.mark.parametrize("name", HARD)
def test_hard_posteriors_are_flagged(name):
    assert flagged(name)


@pytest.mark.validate
@pytest.mark.parametrize("name", HARD)
def test_hard_posteriors_are_flagged_at_least_as_often_as_under_stans_defaults(name):
    ours = sum(flagged(name, seed=seed) for seed in range(1, 21))
    stans = sum(flagged(name, seed=seed, warmup=1000) for seed in range(1, 21))
    print(f"{name}: flagged for {ours} seeds of 20, and {stans} under Stan's defaults")
    assert ours >= stans


def test_chains_at_distinct_peaks_are_kept_there_however_close_along_each_axis():
    tree = fit(HARD_DATA + HARD["modes that are close along each axis"], Y, draws=9)
    assert info_of(tree)["several_modes"]


def mixture(weight, seed):
    density = f"log_mix({weight}, normal_lpdf(x | -1.5, 0.3), normal_lpdf(x | 1.5, 0.3))"
    return fit(
        f"""
        parameters {{
          real x;
        }}
        model {{
          target += {density};
        }}
        """,
        {},
        seed=seed,
        draws=50,
    )


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_chain_is_kept_in_a_mode_of_negligible_mass(seed):
    assert (mixture(1e-4, seed)["posterior"]["x"] > 0).all()
    assert "negligible" not in mixture(0.02, seed).attrs["chosen"]


def test_a_light_mode_counts_if_it_is_far_enough_to_change_a_variance():
    major, near, far = (
        mode.Mode(np.array([x]), height, np.eye(1)) for x, height in ((0, 0), (10, -9), (100, -9))
    )
    assert mode.negligible(near, major)
    assert not mode.negligible(far, major)


FAR_FROM_THE_PRIOR = {
    "an unknown scale": (
        """
        data {
          int N;
          vector[N] y;
        }
        parameters {
          real mu;
          real<lower=0> sigma;
        }
        model {
          mu ~ student_t(3, 0, 2.5);
          sigma ~ student_t(3, 0, 2.5);
          y ~ normal(mu, sigma);
        }""",
        [999.2, 1000.4, 1001.1, 999.7, 1000.3, 998.9, 1000.8, 1000.1],
    ),
    "heavy tails on both sides": (
        """
        data {
          int N;
          vector[N] y;
        }
        parameters {
          real mu;
          vector[5] z;
        }
        model {
          mu ~ student_t(3, 0, 0.3);
          z ~ std_normal();
          y ~ student_t(3, mu, 0.3);
        }""",
        [29.8, 30, 30.2],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAR_FROM_THE_PRIOR)
def test_the_mode_beside_the_data_is_found_under_every_seed(name):
    code, y = FAR_FROM_THE_PRIOR[name]
    problem = sf.Model.from_code(code, {"y": y}, engine="stanli").problem
    for seed in range(1, 21):
        mu = sample.fit(problem, seed=seed, draws=100)["posterior"]["mu"]
        np.testing.assert_allclose(mu.median("draw"), np.mean(y), atol=0.5)


def test_an_overflow_at_stans_starting_points_is_named_and_avoided():
    code = """data { int N; vector[N] x; array[N] int y; }
    parameters { real b; }
    model { y ~ poisson_log(b * x); }"""
    tree = fit(code, {"N": 2, "x": [1000, -1000], "y": [3, 3]}, draws=10)
    assert "all but overflows" in tree.attrs["chosen"]
    assert np.abs(tree["posterior"]["b"]).max() < 0.003
