"""LOO repairs the observations with a high Pareto k, and shows no number that it cannot repair."""

import json
import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import stanflow as sf
from stanflow import dialect
from stanflow.comparison.cross_validation import assessment
from stanflow.comparison.cross_validation.repair import own_effects
from stanflow.comparison.cross_validation.scores import Posterior

N = 30
MU, TAU = np.meshgrid(np.linspace(-5, 7, 161), np.linspace(0.02, 6, 150), indexing="ij")
MU, TAU = MU.reshape(-1, 1), TAU.reshape(-1, 1)
LOG_PRIOR = (stats.norm.logpdf(MU, 0, 2) + stats.norm.logpdf(TAU, 0, 2)).ravel()


def program(effects, model, data="vector[N] y;"):
    return f"""data {{
      int N;
      {data}
    }}
    parameters {{
      real mu;
      real<lower=0> tau;
      {effects}
    }}
    model {{
      mu ~ normal(0, 2);
      tau ~ normal(0, 2);
      {model}
    }}"""


def fitted(code, data):
    return sf.Model.from_code(code, data, engine="stanli").fit(progress=False)


def exact_loo(marginal_terms, log_prior=LOG_PRIOR):
    """Exact scores, from each row's log-likelihood on a grid of the two hyperparameters."""
    joint = log_prior + marginal_terms.sum(axis=1)
    return logsumexp(joint) - logsumexp(joint[:, None] - marginal_terms, axis=0)


def assert_close(result, exact, effective_draws=300):
    """A score's error is the spread of its weights, √(e^p - 1), over the root of the draws.

    The row's effective number of the other parameters, p, is under 0.3 in these tests.
    """
    error = np.sqrt(np.expm1(0.3) / effective_draws)
    np.testing.assert_allclose(result.elpd_i, exact, atol=4 * error)
    assert result.elpd == pytest.approx(exact.sum(), abs=4 * np.sqrt(2 * 2 / effective_draws))
    assert result.reliable
    assert not result.warning


def counted(result, repair):
    return sum(finding.numbers.get(repair, 0) for finding in result.findings)


NORMAL_EFFECTS = {
    "centred": ("vector[N] a;", "a ~ normal(mu, tau);\ny ~ normal(a, 0.3);"),
    "non-centred": ("vector[N] z;", "z ~ std_normal();\ny ~ normal(mu + tau * z, 0.3);"),
    "affine": (
        "vector<offset=mu, multiplier=tau>[N] a;",
        "a ~ normal(mu, tau);\ny ~ normal(a, 0.3);",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", NORMAL_EFFECTS)
def test_normal_effect_of_each_row_is_integrated_out(form):
    y = np.random.default_rng(0).normal(1, 1.5, N)
    result = fitted(program(*NORMAL_EFFECTS[form]), {"y": y}).loo()
    assert_close(result, exact_loo(stats.norm.logpdf(y, MU, np.hypot(TAU, 0.3))))
    assert counted(result, "integrated") == N


@pytest.mark.slow
def test_effects_are_integrated_out_though_another_prior_is_improper():
    y = np.random.default_rng(0).normal(1, 1.5, N)
    code = program(*NORMAL_EFFECTS["non-centred"]).replace("mu ~ normal(0, 2);", "")
    result = fitted(code, {"y": y}).loo()
    terms = stats.norm.logpdf(y, MU, np.hypot(TAU, 0.3))
    assert_close(result, exact_loo(terms, stats.norm.logpdf(TAU, 0, 2).ravel()))
    assert counted(result, "integrated") == N
    assert counted(result, "p_others") == pytest.approx(2, abs=1)  # mu and tau


@pytest.mark.slow
def test_poisson_effect_of_each_row_is_integrated_out():
    rng = np.random.default_rng(1)
    y = rng.poisson(np.exp(rng.normal(2, 1, N)))
    model = "a ~ normal(mu, tau);\ny ~ poisson(exp(a));"
    fit = fitted(program("vector[N] a;", model, "array[N] int y;"), {"y": y})
    a = np.arange(-30, 7, 0.02)
    terms = stats.norm.pdf(a, MU, TAU) @ stats.poisson.pmf(y, np.exp(a)[:, None]) * 0.02
    assert_close(fit.loo(), exact_loo(np.log(terms + 1e-300)))


@pytest.mark.slow
def test_bounded_effects_with_other_priors_are_integrated_out():
    rng = np.random.default_rng(2)
    y = rng.poisson(rng.gamma(2, 10, N))
    model = "r ~ gamma(tau, tau / exp(mu));\ny ~ poisson(r);"
    fit = fitted(program("vector<lower=0>[N] r;", model, "array[N] int y;"), {"y": y})
    assert_close(fit.loo(), exact_loo(stats.nbinom.logpmf(y, TAU, TAU / (TAU + np.exp(MU)))))

    y = rng.binomial(60, rng.beta(4, 3, N))
    model = "p ~ beta_proportion(inv_logit(mu), 4 * tau);\ny ~ binomial(60, p);"
    fit = fitted(program("vector<lower=0, upper=1>[N] p;", model, "array[N] int y;"), {"y": y})
    terms = stats.betabinom.logpmf(y, 60, expit(MU) * 4 * TAU, expit(-MU) * 4 * TAU)
    assert_close(fit.loo(), exact_loo(terms))


def normal_loo(y, covariance):
    """The exact scores of a joint normal with mean 0."""
    precision = np.linalg.inv(covariance)
    variance = 1 / np.diag(precision)
    return stats.norm.logpdf(variance * (precision @ y), 0, np.sqrt(variance))


GROUPS = """data {
  int N, J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  real mu;
  vector[J] a;
}
model {
  mu ~ normal(0, 2);
  a ~ normal(mu, 2);
  y ~ normal(a[g], 0.3);
}"""


@pytest.mark.slow
def test_groups_of_one_are_integrated_out():
    rng, g = np.random.default_rng(3), np.r_[np.repeat([0, 1, 2], 20), 3:13]
    y = rng.normal(rng.normal(0, 2, 13)[g], 0.3)
    result = fitted(GROUPS, {"g": g + 1, "y": y, "J": 13}).loo()
    assert_close(result, normal_loo(y, 4 + 4 * (g == g[:, None]) + 0.09 * np.eye(70)))
    assert counted(result, "integrated") == 10


WALK = """data {
  int N;
  vector[N] y;
}
parameters {
  vector[N] level;
}
model {
  level[1] ~ normal(0, 1);
  level[2:N] ~ normal(level[1:N - 1], 1);
  y ~ normal(level, 0.2);
}"""


@pytest.fixture(scope="module")
def walk():
    y = np.cumsum(np.random.default_rng(4).normal(size=N))
    return y, fitted(WALK, {"y": y})


@pytest.mark.slow
def test_states_of_a_random_walk_are_integrated_out_in_turn(walk):
    y, fit = walk
    times = np.arange(1, N + 1)
    assert_close(fit.loo(), normal_loo(y, np.minimum(times, times[:, None]) + 0.04 * np.eye(N)))


def test_effects_that_are_not_independent_are_not_moved_together(walk):
    posterior = Posterior.of(walk[1].problem, walk[1].tree)
    points = posterior.densities.posterior.unconstrain(posterior.draws)[:100]
    neighbours = own_effects.OwnEffects(*[np.array([0, 1, 5])] * 2)
    moved = points[::-1, neighbours.coordinates]
    assert list(own_effects.confirm(posterior.densities, neighbours, points, moved)) == [0, 0, 1]


@pytest.mark.slow
def test_report_gives_the_repaired_score_and_the_pit_of_a_new_row():
    y = np.random.default_rng(0).normal(1, 1.5, N)
    fit = fitted(program(*NORMAL_EFFECTS["centred"]), {"y": y})
    check = assessment.assess(fit.problem, fit.tree)
    assert check.elpd.elpd == pytest.approx(fit.loo().elpd)
    terms = stats.norm.logpdf(y, MU, np.hypot(TAU, 0.3))
    left_out = (LOG_PRIOR + terms.sum(axis=1))[:, None] - terms
    weights = np.exp(left_out - logsumexp(left_out, axis=0))
    exact = (weights * stats.norm.cdf(y, MU, np.hypot(TAU, 0.3))).sum(axis=0)
    np.testing.assert_allclose(check.pit["y"], exact, atol=4 * np.sqrt(0.25 / 800))
    assert check.findings[0].verdict == "pass"


OUTLIER = """data {
  int N;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> sigma;
}
model {
  target += -log(sigma);
  y ~ normal(mu, sigma);
}"""


def with_outlier(value):
    y = np.r_[value, np.random.default_rng(5).normal(size=N - 1)]
    others = [np.delete(y, i) for i in range(N)]
    scale = np.std(others, axis=1, ddof=1) * np.sqrt(1 + 1 / (N - 1))
    return fitted(OUTLIER, {"y": y}), stats.t.logpdf(y, N - 2, np.mean(others, axis=1), scale)


def test_outlier_is_moment_matched():
    fit, exact = with_outlier(10)
    result = fit.loo()
    assert counted(result, "matched") == 1
    assert result.pareto_k[0] < 0.7 < result.influence_pareto_k[0]
    # Weights whose k is 0.7 count as 100 draws (Vehtari and others 2024), and two means are taken.
    assert result.elpd_i[0] == pytest.approx(exact[0], abs=3 * np.sqrt(2 / 100))
    report = fit.report().to_dict()
    assert report["loo"]["elpd"] == pytest.approx(result.elpd)
    assert "cannot explain" in report["verdicts"]["prediction"]["message"]


@pytest.mark.slow
def test_score_that_stays_unreliable_is_shown_nowhere():
    fit, _ = with_outlier(1000)
    with pytest.warns(UserWarning, match="refit=True"):
        result = fit.loo()
    with dialect.shell(), pytest.warns(UserWarning, match="`stanflow compare --refit`"):
        with_outlier(1000)[0].loo()
    assert not result.reliable
    report = fit.report()
    assert report.to_dict()["loo"] is None
    comparison = sf.compare({"a": fit, "b": fit}, warn=False)
    assert "cannot rank" in comparison.sentence
    assert comparison.table[["elpd", "elpd_diff", "weight"]].isna().all(axis=None)
    for shown in (str(result), report.html, report.text, comparison.html, repr(comparison)):
        assert f"{result.elpd:,.1f}" not in shown
        assert f"{result.elpd:.2f}" not in shown
        assert "unreliable" in shown
    json.dumps(comparison.to_dict(), allow_nan=False)


@pytest.mark.slow
def test_unreliable_model_can_lose_on_its_score_in_sample_but_never_win():
    y = np.random.default_rng(6).normal(size=N)
    plain = fitted(OUTLIER, {"y": y})
    loose, tight = (
        fitted(program("vector[N] a;", f"y ~ normal(a, {sd});"), {"y": y}) for sd in (100, 0.01)
    )
    sentence = sf.compare({"plain": plain, "loose": loose, "tight": tight}, warn=False).sentence
    assert "cannot rank" in sentence
    assert "tight predicts" not in sentence
    found = re.search(r"loose predicts worse than plain .* at least ([\d.]+),", sentence)
    # In sample, y has a normal density of variance 2 sd² about itself. Each row's error is 0.01.
    exact = plain.loo().elpd - N * stats.norm.logpdf(0, 0, 100 * np.sqrt(2))
    assert float(found[1]) == pytest.approx(exact, abs=4 * 0.01 * np.sqrt(N) + 0.05)

    code = program("vector[N] a;", "y ~ normal(a, 100);")
    model = sf.Model.from_code(code, {"y": y}, engine="stanli")
    fits = {"plain": plain, "stuck": model.fit(max_treedepth=1, thin=1, draws=200)}
    stuck = sf.compare(fits, warn=False)
    assert "cannot rank" in stuck.sentence and "predicts" not in stuck.sentence


def test_effect_with_a_flat_prior_has_no_score():
    y = np.random.default_rng(6).normal(size=6)
    fit = fitted(program("vector[N] a;", "y ~ normal(a, 1);"), {"y": y})
    assert not fit.loo(warn=False).reliable


def test_group_of_one_is_found_even_where_its_k_is_low(fit_of):
    """The draws of its effect have thin tails, as some do by chance."""
    rng, g = np.random.default_rng(7), np.r_[np.zeros(30, int), 1]
    y = rng.normal(3 * g, 0.3)
    variances = 1 / (np.bincount(g) / 0.09 + 1 / 4)
    spread = stats.truncnorm.rvs(-2.5, 2.5, size=(4, 1000, 2), random_state=rng)
    a = variances * np.bincount(g, y) / 0.09 + np.sqrt(variances) * spread
    fit = fit_of(GROUPS, {"g": g + 1, "y": y, "J": 2}, {"mu": np.zeros((4, 1000)), "a": a})
    exact = stats.norm.logpdf(y[-1], 0, np.hypot(2, 0.3))
    assert fit.loo().elpd_i[-1] == pytest.approx(exact, abs=0.02)


def two_classes(rng):
    model = """for (n in 1:N) {
        target += log_mix(0.5, normal_lpdf(a[n] | -5, 0.5), normal_lpdf(a[n] | 5, 0.5));
      }
      y ~ normal(a, 0.3);"""
    y = rng.normal(rng.choice([-5, 5], N), 0.6)
    return program("vector[N] a;", model), y, {"inits": {"a": y}}


def component_of_one_row(rng):
    model = """m ~ normal(0, 10);
      for (n in 1:N) {
        target += log_mix(0.7, normal_lpdf(y[n] | m[1], 1), normal_lpdf(y[n] | m[2], 1));
      }"""
    y = np.r_[15, rng.normal(size=N - 1)]
    return program("ordered[2] m;", model), y, {"inits": {"m": [0, 15]}}


def outlier_with_an_effect(rng):
    return program(*NORMAL_EFFECTS["centred"]), np.r_[14, rng.normal(1, 1, N - 1)], {}


def non_centred_walk(rng):
    model = "z ~ std_normal();\ny ~ normal(cumulative_sum(z), 0.5);"
    return program("vector[N] z;", model), rng.normal(np.cumsum(rng.normal(size=N)), 0.5), {}


@pytest.mark.parametrize(
    "case", [two_classes, component_of_one_row, outlier_with_an_effect, non_centred_walk]
)
def test_repair_that_would_be_wrong_is_not_claimed(case):
    code, y, settings = case(np.random.default_rng(0))
    fit = sf.Model.from_code(code, {"y": y}, engine="stanli").fit(progress=False, **settings)
    assert not fit.loo(warn=False).reliable
