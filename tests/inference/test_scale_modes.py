"""A group-level scale can have one mode at its prior's peak and another at the data's scale."""

import numpy as np
import pytest
from inference import hierarchies
from inference.test_reparameterization import assert_mean_is
from scipy import stats
from scipy.special import logsumexp, softmax

import stanflow as sf
from stanflow.inference.nuts import scale_modes

# By name: the declaration of the effects, and the statements that use them and their scale `tau`.
SPELLINGS = {
    "centred": ("vector[J] theta;", "theta ~ normal(mu, tau); y ~ normal(theta, se);"),
    "non-centred": ("vector[J] z;", "z ~ std_normal(); y ~ normal(mu + tau * z, se);"),
    "multiplier": (
        "vector<offset=mu, multiplier=TAU>[J] theta;",
        "theta ~ normal(mu, tau); y ~ normal(theta, se);",
    ),
    "matrix": (
        "matrix[1, J] z;",
        "z[1] ~ std_normal(); y ~ normal(mu + diag_pre_multiply([tau]', z)[1], se);",
    ),
}
# By name: the prior of `v`, the scale in Stan, and the log density of the scale's logarithm.
PRIORS = {
    "variance": (
        "inv_gamma(1, 1)",
        "sqrt(v)",
        lambda t: stats.invgamma.logpdf(np.exp(2 * t), 1) + 2 * t + np.log(2),
    ),
    "precision": (
        "gamma(1, 5e-5)",
        "inv_sqrt(v)",
        lambda t: stats.expon.logpdf(np.exp(-2 * t), scale=2e4) - 2 * t + np.log(2),
    ),
}
LOG_TAU, WIDE = np.arange(-10, 16, 0.005), 1e4


def slow(case):
    return pytest.param(case, marks=pytest.mark.validate)


def effects(count, sd):
    """Values whose standard deviation is just `sd`, so that no seed decides which mode wins."""
    return sd * stats.zscore(stats.norm.ppf((np.arange(count) + 0.5) / count))


def means(prior, count, tau, se, spelling="centred"):
    """A hierarchical normal, and the log density of the data and the scale on `LOG_TAU`."""
    (declared, statements), (law, scale, log_prior) = SPELLINGS[spelling], PRIORS[prior]
    code = f"""
    data {{
      int J;
      vector[J] y;
      real se;
    }}
    parameters {{
      real mu;
      real<lower=0> v;
      {declared.replace("TAU", scale)}
    }}
    transformed parameters {{
      real tau = {scale};
    }}
    model {{
      mu ~ normal(0, {WIDE});
      v ~ {law};
      {statements}
    }}"""
    y, variance = effects(count, np.hypot(tau, se)), np.exp(2 * LOG_TAU) + se**2
    log_determinant = (count - 1) * np.log(variance) + np.log(variance + count * WIDE**2)
    likelihood = -(count * np.log(2 * np.pi) + log_determinant + y @ y / variance) / 2
    model = sf.Model.from_code(code, {"y": y, "se": se}, engine="stanli")
    return model, likelihood + log_prior(LOG_TAU)


def assert_right(fit, joint):
    assert fit.diagnose().ok
    assert_mean_is(np.log(fit.posterior["tau"].values), LOG_TAU @ softmax(joint))


@pytest.mark.parametrize(
    "case",
    [
        ("variance", 30, 2000, 1000),
        ("variance", 30, 2000, 1000, "matrix"),
        ("precision", 8, 400, 100, "non-centred"),
        slow(("variance", 30, 2000, 1000, "non-centred")),
        slow(("variance", 30, 2000, 1000, "multiplier")),
        slow(("precision", 8, 400, 100)),
        slow(("precision", 30, 1e5, 1e4)),
        slow(("variance", 260, 1000, 1000)),
    ],
    ids=str,
)
def test_the_mode_at_the_scale_of_the_data_is_sampled_if_it_holds_the_mass(case):
    model, joint = means(*case)
    assert_right(model.fit(progress=False), joint)


def test_the_mode_at_the_priors_peak_is_kept_if_it_holds_the_mass():
    model, joint = means("precision", 8, 150, 100)
    assert softmax(joint)[LOG_TAU > 2].sum() < 1e-5
    assert_right(model.fit(progress=False), joint)


@pytest.mark.validate
def test_the_mode_is_found_without_a_pilot_run():
    model, joint = means("variance", 30, 2000, 1000)
    assert_right(model.fit(warmup=500, progress=False), joint)


@pytest.mark.parametrize("spelling", ["centred", *map(slow, list(SPELLINGS)[1:])])
def test_a_fit_fails_if_both_modes_hold_mass(spelling):
    model, joint = means("precision", 8, 265, 100, spelling)
    assert 0.05 < softmax(joint)[LOG_TAU > 2].sum() < 0.95
    assert not model.fit(progress=False).diagnose().ok


@pytest.mark.validate
def test_the_evidence_is_that_of_the_mode_that_holds_the_mass():
    model, joint = means("variance", 30, 2000, 1000)
    evidence = model.fit(progress=False).evidence()
    assert evidence.log_value == pytest.approx(logsumexp(joint, b=0.005), abs=4 * evidence.mcse)


def test_initial_values_are_kept_and_the_fit_fails_with_the_place_of_the_mode():
    model, _ = means("variance", 30, 2000, 1000, "non-centred")
    fit = model.fit(inits={"v": 1.0}, progress=False)
    assert fit.posterior["tau"].median() < 10
    assert "miss a mode that matters, at `v` = 3." in str(fit.diagnose())


@pytest.mark.parametrize("spelling", ["centred", slow("non-centred")])
def test_the_evidence_refuses_draws_that_miss_the_mode(spelling, monkeypatch):
    model, _ = means("variance", 30, 3000, 1000, spelling)
    model = sf.Model.from_code(model.code.replace("(1, 1)", "(3, 3)"), model.data, engine="stanli")
    monkeypatch.setattr("stanflow.inference.nuts.sample._measure_scales", lambda *_: (None, None))
    fit = model.fit(progress=False)
    assert fit.posterior["tau"].median() < 10
    assert fit.diagnose().ok
    with pytest.raises(sf.NotDerivableError, match="miss a mode at `v` = "):
        fit.evidence(mcse=0.2)


@pytest.mark.parametrize(
    "effect", ["a ~ normal(0, sqrt(v)); real k = 1;", "a ~ std_normal(); real k = sqrt(v);"]
)
@pytest.mark.validate
def test_two_scales_and_the_residual_one_all_move(effect):
    """In the mode at the priors' peaks, the residual scale takes up the effects' variance."""
    code = f"""
    data {{
      int N;
      array[N] int g;
      array[N] int h;
      vector[N] y;
    }}
    parameters {{
      real<lower=0> v;
      real<lower=0> w;
      real<lower=0> s;
      vector[15] a;
      vector[10] b;
    }}
    model {{
      [v, w] ~ inv_gamma(1, 1);
      s ~ exponential(1e-4);
      {effect}
      b ~ normal(0, sqrt(w));
      y ~ normal(k * a[g] + b[h], s);
    }}"""
    g, h = np.divmod(np.arange(150), 10)
    y = np.random.default_rng(1).normal(effects(15, 2e4)[g] + effects(10, 2e4)[h], 1e4)
    data = {"g": g + 1, "h": h + 1, "y": y}
    fit = sf.Model.from_code(code, data, engine="stanli").fit(progress=False)
    medians = [
        fit.posterior[name].median() ** power
        for name, power in zip("vws", (0.5, 0.5, 1), strict=True)
    ]
    np.testing.assert_allclose(medians, [2e4, 2e4, 1e4], rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", [slow("centred"), "non-centred"])
def test_the_scale_of_counts_leaves_its_priors_peak(spelling):
    centred = spelling == "centred"
    code = f"""
    data {{
      int J;
      array[J] int y;
    }}
    parameters {{
      real<lower=0> v;
      vector[J] a;
    }}
    transformed parameters {{
      real tau = inv_sqrt(v);
    }}
    model {{
      v ~ gamma(1, 1e-8);
      a ~ normal(0, {"tau" if centred else "1"});
      y ~ poisson_log(log(20) + {"" if centred else "tau * "}a);
    }}"""
    y = np.round(20 * np.exp(effects(30, 0.5))).astype(int)
    log_tau, (z, weights) = np.arange(-12, 1, 0.02), np.polynomial.hermite_e.hermegauss(150)
    rates = 20 * np.exp(np.exp(log_tau)[:, None] * z)
    joint = logsumexp(stats.poisson.logpmf(y[:, None, None], rates), b=weights, axis=2).sum(axis=0)
    joint += -1e-8 * np.exp(-2 * log_tau) - 2 * log_tau
    model = sf.Model.from_code(code, {"y": y}, engine="stanli")
    for seed in (1, 2):
        fit = model.fit(seed=seed, progress=False)
        assert fit.diagnose().ok
        assert_mean_is(np.log(fit.posterior["tau"].values), log_tau @ softmax(joint))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_modes_get_the_weights_that_quadrature_gives_them(prior, spelling):
    """Laplace's method is exact but for the skewness of each peak, which is worth under 0.3."""
    model, joint = means(prior, 12, 2500, 1000, spelling)
    density = (coordinates := scale_modes.AsWritten(model.problem)).density
    points = np.zeros((40, density.size))
    points[:, 1] = 0 if prior == "variance" else 10
    values = density.constrain(points)
    if spelling == "centred":
        coordinates = scale_modes.conditional(model.problem, density.constrain(points[:1]))
    survey = scale_modes.survey(coordinates, values, 4)
    low, high = sorted(survey.peaks, key=lambda peak: abs(peak.marginal.point[0] - points[0, 1]))
    valley = 4
    exact = logsumexp(joint[valley < LOG_TAU]) - logsumexp(joint[valley >= LOG_TAU])
    assert high.marginal.log_mass - low.marginal.log_mass == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize("name", ["eight_schools", "non_centred/crossed_groups"])
def test_a_scale_with_one_mode_costs_no_climb(name, monkeypatch):
    monkeypatch.setattr(scale_modes, "Summit", lambda *_: pytest.fail("it climbed"))
    assert "missed_mode" not in hierarchies.model(name).fit(draws=200, progress=False).info


def test_rounding_in_effects_with_an_offset_is_no_sign_of_a_mode(monkeypatch):
    """Below a scale of 1e-12, `theta - 100` is mostly rounding."""
    code = """
    data {
      vector[20] y;
    }
    parameters {
      real<lower=0> tau;
      vector<offset=100, multiplier=tau>[20] theta;
    }
    model {
      tau ~ exponential(1);
      theta ~ normal(100, tau);
      y ~ normal(theta, 1);
    }"""
    model = sf.Model.from_code(code, {"y": 100 + effects(20, 2)}, engine="stanli")
    monkeypatch.setattr(scale_modes, "Summit", lambda *_: pytest.fail("it climbed"))
    assert "missed_mode" not in model.fit(draws=200, progress=False).info


def test_a_scan_that_runs_out_of_gradients_is_not_a_pass(monkeypatch):
    monkeypatch.setattr(scale_modes, "_FEWEST_GRADIENTS", 10)
    monkeypatch.setattr("stanflow.inference.nuts.sample._gradients", lambda run: 0)
    model, _ = means("variance", 30, 2000, 1000, "non-centred")
    findings = model.fit(inits={"v": 1.0}, progress=False).diagnose().findings
    assert [f.verdict for f in findings if f.check == "modes"] == ["warning"]
