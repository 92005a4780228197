"""Metropolis, Gibbs and HMC against the numbers that textbooks give."""

import numpy as np
import pandas as pd
import pytest
from inference.method_models import (
    assert_follows,
    assert_mean,
    assert_quantiles,
    coin,
    model,
    verdicts,
)
from scipy import stats

import stanflow as sf
from stanflow import library

MIDGES = np.array([1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08])


@pytest.mark.parametrize(("width", "rate"), [(0.02, 0.9360), (0.2, 0.4938), (2, 0.0616)])
def test_kruschkes_acceptance_rates(width, rate):
    fit = coin(14, 20, 1, 1).fit(
        "metropolis", step_size=width, chains=1, draws=50_000, warmup=0, inits={"pi": 0.01}
    )
    accepted = fit.tree["sample_stats"]["acceptance_rate"]
    assert_mean(accepted, rate, rounding=5e-5)
    assert fit.info["acceptance_rate"] == pytest.approx(float(accepted.mean()))
    assert verdicts(fit)["acceptance"] == ("pass" if width == 0.2 else "note")


def test_burn_in_is_kept_and_thinning_drops_steps():
    settings = {"step_size": 0.1, "chains": 2, "inits": [{"pi": 0.1}, {"pi": 0.9}]}
    whole = coin().fit("metropolis", warmup=0, draws=130, **settings).posterior["pi"].values
    fit = coin().fit("metropolis", warmup=70, draws=20, thin=3, **settings)
    np.testing.assert_array_equal(fit.tree["start"]["pi"], [0.1, 0.9])
    np.testing.assert_array_equal(fit.tree["warmup_posterior"]["pi"], whole[:, :70])
    np.testing.assert_array_equal(fit.posterior["pi"], whole[:, 72::3])


def independent(rng, current):
    return {"pi": rng.beta(4, 2)}


@pytest.mark.slow
def test_hastings_correction():
    def log_proposal(to, start):
        return 3 * np.log(to["pi"]) + np.log1p(-to["pi"])

    fit = coin().fit(
        "metropolis", proposal=independent, log_proposal=log_proposal, draws=2000, warmup=50
    )
    assert_follows(fit.posterior["pi"], stats.beta(11, 3))
    assert fit.diagnose().ok


def test_proposal_wrongly_called_symmetric_fails():
    fit = coin().fit("metropolis", proposal=independent, symmetric=True, draws=2000, warmup=50)
    assert verdicts(fit)["R-hat"] == "pass"
    assert verdicts(fit)["target"] == "failure"


def midges():
    return model(
        """
        data {
          int n;
          vector[n] y;
        }
        parameters {
          real theta;
          real<lower=0> precision;
        }
        model {
          theta ~ normal(1.9, 0.95);
          precision ~ gamma(0.5, 0.005);
          y ~ normal(theta, inv_sqrt(precision));
        }
        """,
        {"y": MIDGES},
    )


def theta_given(rng, v):
    precision = 0.95**-2 + 9 * v["precision"]
    return rng.normal((1.9 / 0.95**2 + MIDGES.sum() * v["precision"]) / precision, precision**-0.5)


def precision_given(rng, v, shape=5.0):
    return rng.gamma(shape, 1 / (0.005 + np.sum((MIDGES - v["theta"]) ** 2) / 2))


@pytest.mark.parametrize(
    "settings", [{}, {"conditionals": {"theta": theta_given, "precision": precision_given}}]
)
def test_gibbs_on_the_midges(settings):
    fit = midges().fit("gibbs", **settings)
    levels = (0.025, 0.5, 0.975)
    assert_quantiles(fit.posterior["theta"], levels, (1.7093, 1.8047, 1.9003), 5e-5)
    assert_quantiles(fit.posterior["precision"], levels, (18.64, 57.55, 131.19), 5e-3)
    assert fit.diagnose().ok


def test_slip_in_a_conditional_fails():
    slipped = {"theta": theta_given, "precision": lambda rng, v: precision_given(rng, v, 4.5)}
    assert verdicts(midges().fit("gibbs", conditionals=slipped))["target"] == "failure"


@pytest.mark.slow
def test_gibbs_on_coagulation():
    table = pd.read_csv(library.data_path("coagulation.csv"))
    diets = model(
        """
        data {
          int N;
          int J;
          array[N] int<lower=1, upper=J> diet;
          vector[N] time;
        }
        parameters {
          vector[J] theta;
          real mu;
          real<lower=0> sigma;
          real<lower=0> tau;
        }
        model {
          target += -log(sigma);
          theta ~ normal(mu, tau);
          time ~ normal(theta[diet], sigma);
        }
        """,
        dict(table),
    )
    draws = diets.fit("gibbs").posterior
    levels = (0.025, 0.25, 0.5, 0.75, 0.975)
    for values, quantiles in [
        (draws["theta"].sel(J="A"), (58.83, 60.43, 61.24, 62.05, 63.70)),
        (draws["theta"].sel(J="C"), (65.70, 67.11, 67.78, 68.45, 69.77)),
        (draws["mu"], (54.77, 62.26, 64.01, 65.76, 73.24)),
        (draws["sigma"], (1.81, 2.17, 2.41, 2.70, 3.43)),
        (draws["tau"], (1.96, 3.49, 5.05, 7.94, 26.97)),
    ]:
        assert_quantiles(values, levels, quantiles, 5e-3)


def linkage():
    return model(
        """
        data {
          array[4] int y;
        }
        parameters {
          real<lower=0, upper=1> t;
        }
        model {
          y ~ multinomial([2 + t, 1 - t, 1 - t, t]' / 4);
        }
        """,
        {"y": [125, 18, 20, 34]},
    )


AUGMENTED = {
    "z": lambda rng, v: rng.binomial(125, v["t"] / (2 + v["t"])),
    "t": lambda rng, v: rng.beta(v["z"] + 35, 39),
}


def test_data_augmentation():
    fit = linkage().fit("gibbs", conditionals=AUGMENTED)
    t = np.linspace(0.3, 0.9, 2001)
    density = (2 + t) ** 125 * (1 - t) ** 38 * t**34
    assert_mean(fit.posterior["t"], np.average(t, weights=density))
    assert_mean(fit.tree["latent"]["z"], np.average(125 * t / (2 + t), weights=density))
    assert list(fit.posterior) == ["t"]
    assert fit.diagnose().ok


def test_latent_variable_needs_a_start_unless_drawn_first():
    backwards = dict(reversed(AUGMENTED.items()))
    with pytest.raises(sf.StanflowError, match="needs 'z' before it is drawn"):
        linkage().fit("gibbs", conditionals=backwards)
    assert linkage().fit("gibbs", conditionals=backwards, inits={"z": 30}, draws=500).diagnose().ok


def test_hmc_with_too_long_a_step_diverges():
    narrow = model("""
    parameters {
      real x;
    }
    model {
      x ~ normal(0, 0.1);
    }
    """)
    assert (
        verdicts(narrow.fit("hmc", step_size=0.3, steps=10, draws=100))["divergences"] == "failure"
    )
    assert_follows(narrow.fit("hmc", step_size=0.05, steps=3).posterior["x"], stats.norm(0, 0.1))


@pytest.mark.validate
def test_correct_conditionals_seldom_raise_an_alarm():
    right = {"theta": theta_given, "precision": precision_given}
    fits = (midges().fit("gibbs", conditionals=right, seed=s, draws=500) for s in range(200))
    alarms = sum(verdicts(fit)["target"] == "failure" for fit in fits)
    print(f"false alarms: {alarms} of 200")
    assert alarms <= 2
