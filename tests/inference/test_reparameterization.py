"""Hierarchies get other coordinates, which mend their funnels and leave their posteriors alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from inference import hierarchies
from scipy import stats

import stanflow as sf
from stanflow.engines import Sampler
from stanflow.inference.nuts import coordinates, pilot


def conditional(problem):
    return coordinates.conditional(problem, pilot.typical_values(problem, Sampler()))


TAU = np.arange(0.025, 400, 0.05)


def joint_density(y, s):
    """That of tau and the eight schools' data on a grid, with mu and theta integrated out."""
    precision = 1 / (s**2 + TAU[:, None] ** 2)
    total = 1 / 25 + precision.sum(axis=1)
    squares = precision @ y**2 - (precision @ y) ** 2 / total
    scale = np.prod(precision / (2 * np.pi), axis=1) / (25 * total)
    return np.sqrt(scale) * np.exp(-squares / 2) * stats.halfcauchy.pdf(TAU, 0, 5)


def log_evidence(y, s):
    return np.log(0.05 * joint_density(y, s).sum())


def assert_mean_is(draws, truth):
    error = array_stats.mcse(draws.astype(float), chain_axis=0, draw_axis=1)
    assert draws.mean() == pytest.approx(truth, abs=4 * error)


@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_centred_eight_schools_pass_and_reach_the_neck_of_the_funnel(engine):
    fit = hierarchies.model("eight_schools", engine).fit(progress=False)
    assert fit.diagnose().ok
    assert fit.info["reparameterized"] == ["theta"]
    assert "`theta`" in fit.diagnose().headline.message
    assert list(fit.posterior) == ["mu", "tau", "theta"]
    assert fit.problem.withheld is None, "lp__ must be that of the user's program"
    density = joint_density(fit.problem.data["y"], fit.problem.data["s"])
    probability = density / density.sum()
    tau = fit.posterior["tau"].values
    assert_mean_is(tau, TAU @ probability)
    assert_mean_is(tau < 0.25, probability[TAU < 0.25].sum())


def test_as_written_they_diverge_and_no_shorter_step_hides_that():
    fit = hierarchies.model("eight_schools").fit(reparameterize=False, progress=False)
    assert fit.diagnose().headline.check == "divergences"
    assert not {"reparameterized", "mended"} & fit.info.keys()


@pytest.mark.parametrize("name", [*hierarchies.DATA, "non_centred/bernoulli_groups"])
def test_each_form_of_hierarchy_has_coordinates_with_the_same_density(name):
    problem = hierarchies.model(name).problem
    assert conditional(problem).effects
    assert (problem.first_sampled() == problem.source.text) == name.startswith("non_centred")


def test_the_precision_and_the_score_of_a_normal_likelihood_are_exact():
    problem = hierarchies.model("eight_schools").problem
    data, y, s = conditional(problem).problem.data, problem.data["y"], problem.data["s"]
    np.testing.assert_allclose(data["theta_precision"], s**-2.0, rtol=1e-4)
    np.testing.assert_allclose(data["theta_score"], y / s**2, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("+= log(conditional_sd)", "+= 2 * log(conditional_sd)"),
        ("target += log_jacobian", "target += 0"),
        ("cauchy(0, 5)", "cauchy(0, 4)"),
    ],
)
def test_a_program_with_another_density_is_never_sampled(right, wrong):
    problem = hierarchies.model("eight_schools").problem
    form = problem.reparameterization
    assert right in form.sampled
    form.sampled = form.sampled.replace(right, wrong)
    assert conditional(problem) is None


@pytest.mark.parametrize(
    "prior",
    [
        "theta ~ normal(mu, tau); theta[1] ~ normal(0, tau);",
        "theta[2:J] ~ normal(mu, tau);",
        "theta ~ normal(mean(theta), tau);",
    ],
)
def test_an_effect_whose_elements_lack_one_prior_each_stays_as_written(prior):
    code = hierarchies.model("eight_schools").code.replace("theta ~ normal(mu, tau);", prior)
    model = sf.Model.from_code(code, hierarchies.DATA["eight_schools"], engine="stanli")
    assert "reparameterized" not in model.fit(draws=100, progress=False).info


def test_initial_values_keep_the_coordinates_that_they_are_given_in():
    fit = hierarchies.model("eight_schools").fit(inits={"theta": np.zeros(8)}, draws=100)
    assert "reparameterized" not in fit.info


def test_explain_writes_the_program_that_is_sampled():
    assert "theta_raw" in hierarchies.model("eight_schools").explain().programs["sampled"]


@pytest.mark.validate
def test_default_fits_of_hierarchies_pass():
    fits = (
        hierarchies.model(name).fit(seed=seed, progress=False)
        for name in hierarchies.DATA
        for seed in range(1, 11)
    )
    passed = [fit.diagnose().ok for fit in fits]
    print(f"{sum(passed)} of {len(passed)} fits pass")
    assert np.mean(passed) >= 0.95


def test_the_evidence_and_refits_of_a_reparameterized_fit_are_those_of_the_users_program():
    y, s = (np.array(hierarchies.DATA["eight_schools"][name], float) for name in "ys")
    fit = hierarchies.model("eight_schools").fit(progress=False)
    evidence = fit.evidence(mcse=0.03)
    assert evidence.log_value == pytest.approx(log_evidence(y, s), abs=4 * evidence.mcse)
    exact = [log_evidence(y, s) - log_evidence(np.delete(y, j), np.delete(s, j)) for j in range(8)]
    with ThreadPoolExecutor(1) as executor:
        np.testing.assert_allclose(fit.kfold(8, executor=executor).elpd_i, exact, atol=0.05)


def test_an_effect_may_be_sized_in_transformed_data():
    code = hierarchies.model("eight_schools").code.replace("vector[J] theta", "vector[K] theta")
    code = code.replace("parameters {", "transformed data { int K = size(y); }\nparameters {")
    problem = sf.Model.from_code(code, hierarchies.DATA["eight_schools"], engine="stanli").problem
    assert conditional(problem).effects == ("theta",)


def test_mirrored_modes_of_a_factor_model_are_not_merged_by_the_coordinates():
    code = """
    data {
      int N;
      matrix[N, 3] Y;
    }
    parameters {
      vector[3] loading;
      real<lower=0> tau;
      vector[N] score;
    }
    model {
      loading ~ normal(0, 1);
      tau ~ lognormal(0, 0.2);
      score ~ normal(0, tau);
      for (k in 1:3) {
        Y[:, k] ~ normal(loading[k] * score, 0.5);
      }
    }"""
    rng = np.random.default_rng(0)
    data = {"Y": rng.normal(np.outer(rng.normal(size=30), [0.9, 0.7, -0.6]), 0.5)}
    problem = sf.Model.from_code(code, data, engine="stanli").problem
    for seed in range(1, 21):
        assert pilot.typical_values(problem, Sampler(seed=seed)) is None
