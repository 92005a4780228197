"""Wrong answers that means and sds of the parameters alone would not show."""

import numpy as np
import pytest
from inference.method_models import assert_follows, coin, model, two_modes, verdicts
from scipy import stats

import stanflow as sf


@pytest.mark.parametrize("placeholder", [0, 99])
def test_abc_leaves_out_the_rows_that_the_model_skips(placeholder):
    used = np.array([0, 1, 0, 1])
    skipping = model(
        """
        data {
          int N;
          array[N] int y, used;
        }
        parameters {
          real<lower=0> mu;
        }
        model {
          mu ~ gamma(2, 0.2);
          for (i in 1:N) {
            if (used[i] == 1) {
              y[i] ~ poisson(mu);
            }
          }
        }
        """,
        {"y": np.where(used, 3, placeholder), "used": used},
    )
    fit = skipping.fit("abc", summaries=np.sum, tolerance=0, simulations=20_000)
    assert_follows(fit.posterior["mu"], stats.gamma(8, scale=1 / 2.2))


def waiting(count):
    return model(
        """
        data {
          int y;
        }
        parameters {
          real a;
        }
        transformed parameters {
          real wait = exp(-a);
          vector[600] same = rep_vector(2, 600);
        }
        model {
          a ~ normal(0, 100);
          y ~ poisson_log(a);
        }
        """,
        {"y": count},
    )


def test_an_approximation_is_judged_on_transformed_parameters_too():
    diagnosis = waiting(5).fit("laplace").diagnose()
    [finding] = [f for f in diagnosis.findings if f.check == "approximation"]
    assert (str(finding.verdict), finding.numbers["element"]) == ("failure", "wait")
    assert waiting(200).fit("laplace").diagnose().ok


@pytest.mark.parametrize("method", ["laplace", "importance", "grid"])
def test_a_ratio_with_no_variance_raises_no_alarm(method):
    ratio = model(
        """
        parameters {
          real a, b;
        }
        transformed parameters {
          real r = a / b;
        }
        model {
          a ~ normal(1, 1);
          b ~ normal(2, 1);
        }
        """
    )
    found = verdicts(ratio.fit(method))
    assert (found["approximation"], found["heavy tails"]) == ("pass", "note")


def test_a_grid_fails_where_the_density_is_infinite_at_a_bound():
    assert verdicts(coin(0, 10, 0.2, 0.2).fit("grid"))["grid"] == "failure"
    assert coin(0, 10, 1, 1).fit("grid").diagnose().ok


@pytest.mark.parametrize("method", ["rejection", "importance"])
def test_a_proposal_that_misses_part_of_the_support_fails(method):
    normal = model("""
    parameters {
      real x;
    }
    model {
      x ~ std_normal();
    }
    """)
    fit = normal.fit(method, proposal={"x": stats.uniform(-1.3, 7)})
    assert fit.info["uncovered"] == pytest.approx(stats.norm.cdf(-1.3), abs=0.015)
    assert verdicts(fit)["support"] == "failure"
    assert normal.fit(method, proposal={"x": stats.uniform(-5, 10)}).diagnose().ok


@pytest.mark.parametrize("method", ["nuts", "metropolis", "hmc"])
def test_one_chain_in_one_of_several_modes_fails(method):
    mirrored = model("""
    parameters {
      real x;
    }
    model {
      x ~ normal(0, 10);
      64 ~ normal(x^2, 1);
    }
    """)
    assert verdicts(mirrored.fit(method, chains=1, progress=False))["modes"] == "failure"


def test_a_chain_that_visits_every_mode_is_not_blamed_for_them():
    assert "modes" not in verdicts(two_modes().fit("metropolis", chains=1, step_size=6))


def test_every_method_draws_the_transformed_data_from_the_fits_seed():
    random = model(
        """
        transformed data {
          real c = normal_rng(0, 5);
        }
        parameters {
          real x;
        }
        model {
          x ~ normal(c, 1);
        }
        generated quantities {
          real drawn = c;
        }
        """
    )
    drawn = [
        float(random.fit(method, seed=7, draws=50, progress=False).posterior["drawn"][0, 0])
        for method in ("nuts", "laplace", "slice")
    ]
    assert drawn == pytest.approx([drawn[0]] * 3)


def test_masked_values_are_not_counted_as_data():
    with pytest.raises(sf.StanflowError, match="masked"):
        sf.conjugate.normal_known_variance(np.ma.masked_equal([1, 2, -999], -999), sd=1)


@pytest.mark.parametrize("sd", [0.001, 1000])
def test_evidence_beyond_a_float_points_to_its_log(sd):
    update = sf.conjugate.normal_known_variance(np.zeros(300), sd=sd, prior_sd=1)
    with pytest.raises(sf.StanflowError, match="log_evidence"):
        _ = update.evidence
