"""Methods that are exact in the limit, against closed forms and NUTS."""

import numpy as np
import pytest
from inference.method_models import (
    ERRORS,
    assert_follows,
    assert_mean,
    bioassay,
    coin,
    estimate,
    model,
    two_modes,
    verdicts,
)
from scipy import special, stats

import stanflow as sf

EXACT = [
    ("grid", {}),
    ("rejection", {}),
    ("importance", {}),
    ("metropolis", {}),
    ("metropolis", {"step_size": 0.2}),
    ("gibbs", {}),
    ("gibbs", {"update": "metropolis", "draws": 4000}),
    ("slice", {}),
    ("hmc", {}),
]
each_exact = pytest.mark.parametrize(("method", "settings"), EXACT, ids=str)


@each_exact
def test_beta_binomial(method, settings):
    fit = coin().fit(method, **settings)
    pi = fit.posterior["pi"].values
    assert_follows(pi, stats.beta(11, 3))
    assert fit.method == method
    assert fit.diagnose().ok
    assert ("R-hat" in verdicts(fit)) == (method in ("metropolis", "gibbs", "slice", "hmc"))
    np.testing.assert_allclose(fit.posterior["odds"], pi / (1 - pi))
    np.testing.assert_allclose(fit.tree["sample_stats"]["lp"], 11 * np.log(pi) + 3 * np.log1p(-pi))


@pytest.fixture(scope="module")
def bounded():
    """One parameter's bound depends on the other, so a forgotten Jacobian shows."""
    both = model(
        """
        data {
          int N;
          vector[N] y;
        }
        parameters {
          real<lower=0> sigma;
          real<lower=0, upper=2 * sigma> mu;
        }
        model {
          sigma ~ gamma(4, 4);
          mu ~ exponential(1);
          y ~ normal(mu, sigma);
        }
        """,
        {"y": [0.3, 1.9, -0.4, 1.1, 0.8, 2.2]},
    )
    return both, both.fit(draws=5000).posterior


@each_exact
def test_bounded_model_matches_nuts(bounded, method, settings):
    both, nuts = bounded
    ours = both.fit(method, **settings).posterior
    for statistic in (
        lambda p: p.mu,
        lambda p: p.sigma,
        lambda p: p.mu**2,
        lambda p: p.mu * p.sigma,
    ):
        (a, error_a), (b, error_b) = estimate(statistic(ours)), estimate(statistic(nuts))
        assert a == pytest.approx(b, abs=ERRORS * np.hypot(error_a, error_b))


@pytest.mark.parametrize("method", ["grid", "rejection", "importance", "slice"])
def test_density_that_is_infinite_at_its_bounds(method):
    jeffreys = model("""
    parameters {
      real<lower=0, upper=1> p;
    }
    model {
      p ~ beta(0.5, 0.5);
    }
    """)
    assert_mean((jeffreys.fit(method).posterior["p"] - 0.5) ** 2, 1 / 8)


@pytest.mark.parametrize("method", ["grid", "importance", "metropolis"])
def test_density_with_no_peak(method):
    flat = model("""
    parameters {
      real x;
    }
    model {
      x ~ uniform(-1, 3);
    }
    """)
    assert_follows(flat.fit(method).posterior["x"], stats.uniform(-1, 4))


@pytest.mark.parametrize("method", ["grid", "rejection", "importance"])
def test_separate_modes_get_their_shares(method):
    assert_mean(two_modes().fit(method).posterior["x"] < 0, 0.3)


def test_chains_start_in_every_mode_so_that_rhat_sees_them():
    assert verdicts(two_modes().fit("metropolis", draws=500, warmup=200))["R-hat"] == "failure"


def test_grid_reproduces_the_textbook_globe():
    fit = coin(6, 9, 1, 1).fit("grid", ranges={"pi": (0, 1)}, points=1000)
    probability = fit.tree["grid"].probability
    assert probability.sel(pi=slice(0, 0.5)).sum() == pytest.approx(0.1718746, abs=5e-8)
    assert fit.info["log_integral"] == pytest.approx(special.betaln(7, 4), abs=1e-6)


def test_grid_draws_on_a_bound_stay_usable():
    fit = coin(3, 3, 1, 1).fit("grid", ranges={"pi": (0, 1)}, points=6)
    assert fit.posterior["pi"].max() == pytest.approx(1)
    assert np.isfinite(fit.tree["sample_stats"]["lp"]).all()
    assert "too coarse" in str(fit.diagnose())


def test_grid_gives_joint_marginal_and_conditional_densities():
    correlated = model(
        """
        parameters {
          vector[2] x;
        }
        model {
          x ~ multi_normal([0, 0], [[1, 0.8], [0.8, 1]]);
        }
        """
    )
    joint = correlated.fit("grid", ranges={"x": (-6, 6)}, points=121).tree["grid"].density
    axis = joint["x[1]"].values
    np.testing.assert_allclose(joint.integrate("x[2]"), stats.norm.pdf(axis), atol=1e-6)
    given = joint.sel({"x[2]": 1.0}, method="nearest")
    expected = stats.norm.pdf(axis, 0.8, 0.6)
    np.testing.assert_allclose(given / given.integrate("x[1]"), expected, atol=1e-6)


def test_grid_finds_the_range_of_a_skewed_posterior():
    grid = bioassay().fit("grid").tree["grid"]
    assert (grid.probability * grid.alpha).sum() == pytest.approx(1.315, abs=0.003)
    assert (grid.probability * grid.beta).sum() == pytest.approx(11.64, abs=0.02)


def test_grid_that_cuts_off_the_posterior_fails():
    fit = coin().fit("grid", ranges={"pi": (0.6, 1)})
    assert fit.info["outside"] == pytest.approx(stats.beta(11, 3).cdf(0.6), abs=0.012)
    assert verdicts(fit)["grid"] == "failure"


def test_grid_too_large_shows_the_arithmetic():
    many = model("""
    parameters {
      vector[7] x;
    }
    model {
      x ~ std_normal();
    }
    """)
    with pytest.raises(sf.StanflowError, match=r"20\^7 = 1,280,000,000 points"):
        many.fit("grid")


def test_own_scale_keeps_elements_in_their_places():
    shifted = model(
        """
        parameters {
          array[2] row_vector<offset=3, multiplier=2>[2] a;
          matrix[2, 3] density;
        }
        model {
          for (i in 1:2) for (j in 1:2) {
            a[i, j] ~ normal(10 * i + j, 1);
          }
          for (i in 1:2) for (j in 1:3) density[i, j] ~ normal(-10 * i - j, 1);
        }
        """
    )
    fit = shifted.fit("quadratic")
    mode = fit.tree["normal"]["mode"]
    assert mode.sel(parameter=["a[1,2]", "density[2,1]"]).values == pytest.approx([12, -21])
    assert_mean(fit.posterior["a"][..., 1, 0], 21)
    assert_mean(fit.posterior["density"][..., 0, 1], -12)


def test_rejection_rate_is_the_evidence_over_the_envelope():
    fit = coin().fit("rejection", proposal={"pi": stats.uniform()}, log_envelope=np.log(0.4))
    rate, tried = stats.betabinom.pmf(9, 10, 2, 2) / 0.4, fit.info["proposals"]
    assert fit.info["acceptance_rate"] == pytest.approx(rate, abs=ERRORS * np.sqrt(rate / tried))
    assert_follows(fit.posterior["pi"], stats.beta(11, 3))
    assert fit.diagnose().ok


def test_rejection_notices_an_envelope_that_is_too_low():
    fit = coin().fit("rejection", proposal={"pi": stats.uniform()}, log_envelope=np.log(0.25))
    peak = stats.beta.pdf(5 / 6, 2, 2) * stats.binom.pmf(9, 10, 5 / 6)
    assert verdicts(fit)["envelope"] == "failure"
    assert fit.info["highest"] == pytest.approx(np.log(peak), abs=1e-4)


@pytest.mark.parametrize("method", ["importance", "rejection"])
def test_proposal_that_misses_part_of_the_posterior_fails(method):
    assert not coin().fit(method, proposal={"pi": stats.uniform(0.5, 0.3)}).diagnose().ok


def test_importance_reports_the_effective_size():
    fit = coin().fit("importance", proposal={"pi": stats.uniform()}, proposals=40_000)
    share = special.beta(11, 3) ** 2 / special.beta(21, 5)
    assert fit.info["effective_size"] / 40_000 == pytest.approx(share, rel=0.03)
    assert fit.info["pareto_k"] < 0.5


def test_grid_gives_the_evidence():
    evidence = coin().fit("grid").evidence()
    assert evidence.log_value == pytest.approx(stats.betabinom.logpmf(9, 10, 2, 2), abs=1e-4)
    assert "grid" in str(evidence)
