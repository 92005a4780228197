"""No approximation may be wrong and pass."""

import json

import numpy as np
import pytest
from inference.method_models import (
    assert_follows,
    assert_mean,
    bikes,
    bioassay,
    coin,
    funnel,
    model,
    two_modes,
    verdicts,
)
from scipy import special, stats

import stanflow as sf
from stanflow.engines import Evaluator
from stanflow.inference import coordinates
from stanflow.inference.mode import find_modes

# Coefficients integrated out, and sigma on a grid.
CENTRES, SDS = np.array([-2177.0, 81.856, 1281.9]), np.array([335.7, 4.799, 40.71])
MUST_SUCCEED = ["grid", "quadratic", "laplace", "importance", "metropolis", "pathfinder", "advi"]
ON_BIKES = [(method, {}) for method in (*MUST_SUCCEED, "rejection", "gibbs", "slice", "hmc")] + [
    ("advi", {"algorithm": "meanfield"}),
    ("abc", {"simulations": 10_000}),
]


def right_and_passed(method, settings, seed):
    fit = bikes().fit(method, seed=seed, **settings)
    table = fit.summary()
    near = (abs(table["mean"] - CENTRES) < 0.25 * SDS) & (abs(table["sd"] / SDS - 1) < 0.2)
    return bool(near.all()), fit.diagnose().ok


@pytest.mark.parametrize(("method", "settings"), ON_BIKES, ids=str)
def test_badly_scaled_regression(method, settings):
    right, passed = right_and_passed(method, settings, 1)
    assert right or not passed
    assert passed or settings or method not in MUST_SUCCEED


@pytest.mark.validate
@pytest.mark.parametrize(("method", "settings"), ON_BIKES, ids=str)
def test_badly_scaled_regression_over_seeds(method, settings):
    results = [right_and_passed(method, settings, seed) for seed in range(1, 11)]
    print(method, settings, "right, passed:", np.sum(results, axis=0))
    assert (False, True) not in results
    if method in MUST_SUCCEED and not settings:
        assert results.count((True, True)) >= 9


def test_high_pareto_k_of_nearly_equal_weights_is_no_alarm():
    fit = bikes().fit("laplace")
    for size, verdict in ((9950, "note"), (9000, "failure")):
        fit.tree.attrs["info"] = json.dumps(fit.info | {"pareto_k": 0.9, "effective_size": size})
        assert verdicts(fit)["Pareto k"] == verdict


def test_mode_is_found_from_every_random_start():
    evaluator = bikes().problem.evaluator()
    for seed in range(20):
        (mode,) = find_modes(evaluator, seed=seed, starts=1)
        assert mode.point[:2] == pytest.approx(CENTRES[:2], rel=1e-3)
        assert np.sqrt(np.diag(mode.covariance))[:2] == pytest.approx(SDS[:2], rel=0.01)


@pytest.mark.slow
def test_mode_of_many_parameters_on_unlike_scales():
    scales = 10 ** np.linspace(-3, 3, 30)
    wide = model(
        """
        data {
          int N;
          vector[N] s;
        }
        parameters {
          vector[N] x;
        }
        model {
          x ~ normal(5 * s, s);
        }
        """,
        {"s": scales},
    )
    (mode,) = find_modes(wide.problem.evaluator())
    np.testing.assert_allclose(mode.point, 5 * scales, rtol=1e-5)
    np.testing.assert_allclose(np.diag(mode.factor), scales, rtol=1e-5)


@pytest.mark.parametrize("statement", ["1 ~ bernoulli_logit(a + b);", "a + b ~ std_normal();"])
def test_plateau_or_ridge_is_no_mode(statement):
    improper = model(f"""
    parameters {{
      real a;
      real b;
    }}
    model {{
      {statement}
    }}
    """)
    assert find_modes(improper.problem.evaluator()) == []


def test_quadratic_globe_has_no_jacobian():
    fit = coin(6, 9, 1, 1).fit("quadratic")
    normal = fit.tree["normal"]
    assert (normal["mode"].item(), normal["sd"].item()) == pytest.approx(
        (0.66667, 0.15713), abs=5e-6
    )
    inside = stats.truncnorm(-(2 / 3) / 0.15713, (1 / 3) / 0.15713, 2 / 3, 0.15713)
    assert_follows(fit.posterior["pi"], inside)
    assert "0.667 and 0.157 for `pi`" in str(fit.diagnose())


def test_laplace_is_normal_on_the_logit_scale():
    logits = special.logit(coin().fit("laplace").posterior["pi"].values)
    assert_follows(logits, stats.norm(np.log(11 / 3), np.sqrt(1 / 11 + 1 / 3)))


def test_quadratic_bioassay():
    normal = bioassay().fit("quadratic").tree["normal"]
    assert normal["mode"].values == pytest.approx([0.84658, 7.74882], abs=1e-5)
    assert normal["sd"].values == pytest.approx([1.01909, 4.87277], abs=1e-5)
    assert normal["correlation"].values[0, 1] == pytest.approx(0.71409, abs=1e-5)


@pytest.mark.parametrize("seeds", [4, pytest.param(200, marks=pytest.mark.validate)])
def test_skewed_posterior_fails_though_pareto_k_may_pass(seeds):
    for seed in range(1, seeds + 1):
        assert verdicts(bioassay().fit("quadratic", seed=seed))["approximation"] == "failure"


def test_exactly_normal_posterior_passes():
    normal = model("""
    parameters {
      vector[3] x;
    }
    model {
      x ~ normal(1e6, 2);
    }
    """)
    assert set(verdicts(normal.fit("laplace")).values()) == {"pass"}


@pytest.mark.parametrize("method", ["quadratic", "laplace"])
def test_one_mode_of_two_fails(method):
    found = verdicts(two_modes().fit(method))
    assert (found["modes"], found["approximation"]) == ("failure", "failure")


@pytest.mark.slow
def test_funnel_is_refused_or_not_passed():
    with pytest.raises(sf.StanflowError, match="no peak"):
        funnel().fit("laplace")
    assert verdicts(funnel().fit("importance"))["approximation"] == "not checked"
    assert not funnel().fit("importance").diagnose().ok


@pytest.mark.parametrize("value", ["1", "not_a_number()"])
def test_a_remark_on_a_generated_quantity_does_not_vouch_for_an_unchecked_fit(value):
    code = f"""data {{ int y; }} parameters {{ real a; }}
    model {{ a ~ std_normal(); y ~ poisson_log(a); }}
    generated quantities {{ real c = {value}; }}"""
    fit = sf.Model.from_code(code, {"y": 2}, engine="stanli").fit("abc", simulations=2000)
    assert len(set(verdicts(fit).values())) == 2
    assert not fit.diagnose().ok


def test_mode_on_a_bound_is_refused():
    with pytest.raises(sf.StanflowError, match="highest on a parameter's bound"):
        coin(3, 3, 1, 1).fit("quadratic")


@pytest.mark.parametrize(
    ("method", "settings"), [("pathfinder", {}), ("advi", {}), ("advi", {"algorithm": "meanfield"})]
)
def test_variational_methods_on_the_beta_binomial(method, settings):
    pi = coin().fit(method, **settings).summary().loc["pi"]
    exact = stats.beta(11, 3)
    assert pi["mean"] == pytest.approx(exact.mean(), abs=0.25 * exact.std())
    assert pi["sd"] == pytest.approx(exact.std(), rel=0.2)


def every_type():
    return model(
        """
        parameters {
          real<lower=0> s;
          array[2, 3] real<lower=-s, upper=2 * s> a;
          array[2] vector<offset=s, multiplier=2>[2] v;
          row_vector<upper=[1, 2]>[2] r;
          matrix<multiplier=s>[2, 3] m;
          vector[0] none;
          ordered[2] o;
          positive_ordered[2] p;
          array[2] simplex[3] t;
          sum_to_zero_vector[3] z;
          corr_matrix[3] R;
          cholesky_factor_corr[3] L;
          cov_matrix[2] S;
        }
        transformed parameters {
          real twice = 2 * s;
        }
        model {
          twice ~ gamma(100, 50);
          for (i in 1:2) {
            a[i] ~ normal([0.1, 0.2, 0.3] * i, 0.1);
            v[i] ~ normal([1, 2] * i, 1);
            m[i] ~ normal([1, 2, 3] * i, 1);
            t[i] ~ dirichlet([20, 30, 50 * i]');
          }
          r ~ normal([-5, -9], 0.5);
          o ~ normal([0, 9], 1);
          p ~ normal([5, 15], 0.5);
          z ~ normal([1, 0, -1], 1);
          R ~ lkj_corr(30);
          L ~ lkj_corr_cholesky(40);
          S ~ wishart(100, [[1, 0.5], [0.5, 2]]);
        }
        """
    )


def test_standardised_program_is_the_same_posterior():
    problem, rng = every_type().problem, np.random.default_rng(1)
    original = problem.evaluator()
    size = original.size
    centre, factor, z = (rng.normal(0, 0.3, shape) for shape in (size, (size, size), (5, size)))
    code = coordinates.standardised(problem.program, "sf_")
    ours = Evaluator(code, {"sf_size": size, "sf_centre": centre, "sf_factor": factor})
    expected = original.log_densities(centre + z @ factor.T)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(ours.log_densities(z), expected)


@pytest.mark.validate
def test_advi_on_every_type():
    table = every_type().fit("advi", iterations=300).summary()
    for name, mean in {"m[2,1]": 2, "v[1,2]": 2, "S[2,2]": 200, "t[2,3]": 2 / 3}.items():
        assert table.loc[name, "mean"] == pytest.approx(mean, abs=0.25 * table.loc[name, "sd"])


def test_abc_with_a_sufficient_summary_is_exact_but_never_passes():
    fit = coin().fit("abc", summaries=lambda y: y, tolerance=0, simulations=30_000)
    assert_follows(fit.posterior["pi"], stats.beta(11, 3))
    rate = stats.betabinom.pmf(9, 10, 2, 2)
    assert fit.info["acceptance_rate"] == pytest.approx(rate, abs=4.5 * np.sqrt(rate / 30_000))
    assert verdicts(fit) == {"approximation": "not checked"}
    assert not fit.diagnose().ok


def test_abc_keeps_a_share_by_the_users_summaries():
    counts = model(
        """
        data {
          int N;
          array[N] int y;
        }
        parameters {
          real<lower=0> lambda;
        }
        model {
          lambda ~ gamma(3, 1);
          y ~ poisson(lambda);
        }
        """,
        {"y": [2, 8]},
    )
    fit = counts.fit("abc", summaries=[np.sum], keep=0.04, draws=400, chains=2)
    assert fit.posterior["lambda"].shape == (2, 400)
    assert fit.info["farthest"] == 0
    assert_follows(fit.posterior["lambda"], stats.gamma(13, scale=1 / 3))
    ignorant = counts.fit("abc", summaries=len, keep=0.5, simulations=4000)
    assert_mean(ignorant.posterior["lambda"], 3)


def test_abc_needs_a_proper_prior():
    with pytest.raises(sf.NotDerivableError, match="alpha"):
        bioassay().fit("abc")


@pytest.mark.validate
def test_funnel_never_passes():
    assert not any(funnel().fit("importance", seed=seed).diagnose().ok for seed in range(40))


@pytest.mark.validate
def test_type_that_is_not_standardised_runs_as_written():
    factor = model(
        """
        parameters {
          cholesky_factor_cov[2] L;
        }
        model {
          diagonal(L) ~ lognormal(1, 0.1);
          L[2, 1] ~ normal(-1, 0.2);
        }
        """
    )
    fit = factor.fit("pathfinder")
    assert_mean(fit.posterior["L"][..., 1, 0], -1)
    assert fit.diagnose().ok
