"""A check either looks at everything, or says what it left out."""

import arviz_stats as azs
import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow.comparison.cross_validation.scores import Scores
from stanflow.comparison.evidence import integrals
from stanflow.diagnostics.methods import judge
from stanflow.quantities.certificates import verification
from stanflow.quantities.draws import label, to_tree

MEANS = """data {
  int N;
  vector[N] y;
}
parameters {
  vector[N] a;
}
model {
  a ~ normal(0, 300);
  y ~ normal(a, 1);
}"""


@pytest.mark.slow
def test_sensitivity_of_a_large_model_uses_every_draw_and_its_pass_names_its_limit(fit_of):
    rng = np.random.default_rng(0)
    y = rng.normal(size=1001)
    fit = fit_of(MEANS, {"y": y}, {"a": rng.normal(y, 1, (4, 500, 1001))})
    few, everything = fit.sensitivity(most=5), fit.sensitivity(most=None)
    measured = few.table[["prior", "likelihood"]]
    np.testing.assert_allclose(measured, everything.table.loc[measured.index, measured.columns])
    (finding,) = few.findings
    assert finding.verdict == "pass"
    assert "Of 1,001 elements, only the 5 were measured" in finding.message
    assert "only" not in everything.findings[0].message


def test_pareto_k_of_a_large_model_is_arviz_own(fit_of, monkeypatch):
    monkeypatch.setattr(Scores, "integrate_own_effects", lambda scores: None)
    rng = np.random.default_rng(0)
    y = rng.normal(size=102)
    a = rng.normal(y, 1, (4, 200, 102))
    a[:, 1::2, 1::2] = a[:, ::2, 1::2]  # every other element has half the effective draws
    fit = fit_of(MEANS, {"y": y}, {"a": a})
    with pytest.warns(UserWarning, match="shape parameter"):
        theirs = azs.loo(fit.to_arviz(), pointwise=True)
    np.testing.assert_allclose(fit.loo(warn=False).pareto_k, theirs.pareto_k)


def test_every_prior_that_matters_is_named(fit_of):
    priors = "\n".join(f"{name} ~ normal(0, 1);" for name in "abcde")
    code = f"""data {{
      vector[5] y;
    }}
    parameters {{
      real a, b, c, d, e;
    }}
    model {{
      {priors}
      y ~ normal([a, b, c, d, e]', 1);
    }}"""
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(2, 0.5**0.5, (4, 1000)) for name in "abcde"}
    findings = fit_of(code, {"y": [4.0] * 5}, draws).sensitivity().findings
    assert sorted(finding.line for finding in findings) == [8, 9, 10, 11, 12]


def test_sensitivity_says_that_generated_quantities_were_not_measured(normal, fit_of, y):
    mu = normal.fit(y).posterior["mu"].values
    fit = fit_of(normal.code(generated="real g = exp(mu);"), {"y": y}, {"mu": mu, "g": np.exp(mu)})
    assert "Generated quantities were not measured" in fit.sensitivity().findings[0].message


@pytest.mark.parametrize(("repeats", "noted"), [(1, False), (20, True)])
def test_generated_quantity_with_few_effective_draws_is_named(normal, fit_of, y, repeats, noted):
    g = np.random.default_rng(0).normal(size=(4, 1000 // repeats)).repeat(repeats, axis=1)
    draws = {"mu": normal.fit(y).posterior["mu"].values, "g": g}
    diagnosis = fit_of(normal.code(generated="real g = mu;"), {"y": y}, draws).diagnose()
    assert diagnosis.ok
    assert ("estimates of `g` are rough" in diagnosis.headline.message) == noted


def test_own_log_lik_is_summed_at_every_draw(normal, fit_of, y):
    code = normal.code(
        "target += log_mix(0.5, normal_lpdf(y | mu, 1), normal_lpdf(y | mu, 1));",
        generated="vector[N] log_lik; for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu, 1);",
    )
    mu = normal.fit(y).posterior["mu"].values
    terms = stats.norm.logpdf(y, mu[..., None])
    terms[3, 777] += 0.1
    result = fit_of(code, {"y": y}, {"mu": mu, "log_lik": terms}).loo(warn=False)
    assert any("Check its indexes" in finding.advice for finding in result.findings)


def test_verification_says_at_how_many_draws(normal, y):
    fit = normal.fit(y)
    assert "40 of 4,000 draws" in verification.findings(fit.problem, fit.tree)[0].message


def test_correction_says_what_it_leaves_out():
    code = """parameters {
      real mu;
    }
    transformed parameters {
      vector[1000] line = mu + linspaced_vector(1000, 0, 1);
    }
    model {
      mu ~ normal(0, 1);
    }
    generated quantities {
      real g = exp(mu);
    }"""
    fit = sf.Model.from_code(code, {}, engine="stanli").fit("laplace", draws=100)
    (finding,) = (f for f in fit.diagnose().findings if f.check == "approximation")
    assert finding.verdict == "pass"
    assert "500 elements of transformed parameters and the generated quantities" in finding.message


@pytest.mark.parametrize("size", [500, 501])
def test_approximation_too_large_for_a_search_of_modes_says_so(size):
    problem = sf.Model.from_code(MEANS, {"y": np.zeros(size)}, engine="stanli").problem
    moments = np.array([0, 1, 0.01, 0.01])[:, None] * np.ones(size)
    groups = dict.fromkeys(
        ("uncorrected", "corrected"), label(problem, {"a": moments}, ("_statistic",))
    )
    info = {"pareto_k": 0.3, "effective_size": 5000, "proposals": 10_000, "other_modes": 0.0}
    draws = {"a": np.zeros((1, 10, size))}
    tree = to_tree(problem, draws, {}, method="pathfinder", seed=1, info=info, groups=groups)
    said = any("no other mode was sought" in f.message for f in judge(problem, tree))
    assert said == (size > 500)


def test_evidence_is_refused_if_a_rare_branch_drops_other_constants(fit_of):
    code = """data {
      real y;
    }
    parameters {
      real mu;
    }
    model {
      mu ~ normal(0, 1);
      if (mu > 12) y ~ normal(mu, 9);
      else y ~ normal(mu, 1);
    }"""
    mu = np.random.default_rng(0).normal(0, 0.5**0.5, (4, 1000))
    mu[1, 3] = 12.1
    with pytest.raises(sf.NotDerivableError, match="differs from draw to draw"):
        fit_of(code, {"y": 0.0}, {"mu": mu}).evidence()


def test_evidence_names_the_limit_on_draws_that_held_it_back(normal, y, monkeypatch):
    monkeypatch.setattr(integrals, "_MOST_NUMBERS", 4000)
    (finding,) = normal.fit(y).evidence(mcse=1e-6).findings
    assert "Fit with more than the 4,000 draws" in finding.advice


TWO_SCALES = """data {
  int N;
  vector[N] t;
  vector[N] z;
}
parameters {
  real mu;
}
model {
  mu ~ normal(0, 3);
  log(t) ~ normal(mu, 1);
  LEFT ~ normal(mu, 1);
}"""


@pytest.mark.parametrize("left", ["sqrt(z)", "pow(z, 0.25)", "asin(z / 10)", "square(z)"])
def test_loo_names_the_outcome_that_has_no_jacobian_and_keeps_that_of_the_others(normal, left):
    t, z = np.exp(np.linspace(-1, 2, 12)), np.linspace(0, 2, 12)
    fit = normal.fit({"t": t, "z": z}, TWO_SCALES.replace("LEFT", left), values=np.r_[np.log(t), z])
    loo = fit.loo(warn=False)
    np.testing.assert_allclose(loo.log_jacobian, np.r_[-np.log(t), np.zeros(12)], atol=1e-12)
    (note,) = (f.message for f in loo.findings if "no Jacobian" in f.message)
    assert "not of `z`" in note
