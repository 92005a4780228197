import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import stanflow as sf
from stanflow.predictive.sensitivity import sensitivity
from stanflow.report.figures.checks.criticism import sensitivity_plan

MEANS = """data {
  int N;
  vector[N] y;
  real z;
}
parameters {
  vector[N] a;
  real b;
}
model {
  a ~ normal(0, 300);
  b ~ normal(0, 0.5);
  y ~ normal(a, 1);
  z ~ normal(b, 1);
}"""


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_values_are_arviz_own(normal, y):
    fit = normal.fit(y, normal.code(prior="normal(0, 0.2)"), scale=0.2)
    mu = fit.posterior["mu"]
    groups = {
        "posterior": mu,
        "log_prior": mu.copy(data=stats.norm.logpdf(mu, 0, 0.2)),
        "log_likelihood": mu.copy(data=stats.norm.logpdf(y, mu.values[..., None]).sum(-1)),
    }
    tree = xr.DataTree.from_dict({name: values.to_dataset() for name, values in groups.items()})
    for group in ("prior", "likelihood"):
        expected = float(azs.psense(tree, group=group)["mu"])
        assert fit.sensitivity().table[group]["mu"] == pytest.approx(expected, rel=1e-6)


def test_a_derived_quantity_is_measured_as_a_parameter_would_be(normal, y):
    fit = normal.fit(y, normal.code(prior="normal(0, 0.2)"), scale=0.2)
    own, derived = fit.sensitivity(), fit.sensitivity(same=lambda p: p.mu, twice=lambda p: 2 * p.mu)
    assert set(derived.table.index) == {"same", "twice"}
    np.testing.assert_allclose(derived.table["prior"], own.table["prior"]["mu"])
    twice = derived.scaled.query("element == 'twice'")
    np.testing.assert_allclose(twice["mean"], 2 * own.scaled["mean"])
    with pytest.raises(sf.StanflowError, match="not always finite"):
        fit.sensitivity(broken=lambda p: p.mu * np.nan)


def test_a_prior_is_quoted_with_its_summaries_as_written(normal, y):
    fit = normal.fit(y, normal.code(prior="normal(0, 0.1 * sd(y))"), scale=0.1)
    assert fit.sensitivity().table["statement"]["mu"] == "mu ~ normal(0, 0.1 * sd(y))"


def test_weak_prior_passes_even_beside_a_conflict(normal, y):
    fit = normal.fit(y)
    (finding,) = sensitivity(fit.problem, fit.tree, prior_conflict=True).findings
    assert finding.verdict == "pass"


def test_strong_prior_is_a_note_and_with_a_conflict_a_warning(normal, y):
    fit = normal.fit(y, normal.code(prior="normal(0, 0.1)"), scale=0.1)
    for conflict, verdict in ((False, "note"), (True, "warning")):
        (finding,) = sensitivity(fit.problem, fit.tree, prior_conflict=conflict).findings
        assert (finding.verdict, finding.line) == (verdict, 12)
        assert "mu ~ normal(0, 0.1)" in finding.message


def test_one_sensitive_element_among_many_is_found_and_its_statement_blamed(fit_of):
    rng = np.random.default_rng(0)
    y = rng.normal(size=300)
    draws = {"a": rng.normal(y, 1, (4, 250, 300)), "b": rng.normal(0.8, 0.2**0.5, (4, 250))}
    fit = fit_of(MEANS, {"y": y, "z": 4.0}, draws)
    result, everything = fit.sensitivity(most=10), fit.sensitivity(most=None)
    assert (result.table.index[0], result.table.line.iloc[0]) == ("b", 12)
    assert (len(result.table), len(everything.table)) == (10, 301)
    assert list(everything.table.query("prior > 0.05").index) == ["b"]
    assert "Of 301 elements, only the 10" in result.findings[0].message
    assert sensitivity_plan(result)["sensitivity"]().image.address


def test_raw_group_effects_are_not_scaled(fit_of):
    code = """data {
      int N;
      vector[N] y;
    }
    parameters {
      real<lower=0> tau;
      vector[N] z;
    }
    model {
      tau ~ normal(0, 100);
      z ~ std_normal();
      y ~ normal(tau * z, 1);
    }"""
    y = np.random.default_rng(0).normal(0, 2, 30)
    fit = sf.Model.from_code(code, {"y": y}, engine="stanli").fit(progress=False)
    assert [finding.verdict for finding in fit.sensitivity().findings] == ["pass"]


def test_flat_prior_has_nothing_to_scale(normal, y):
    result = normal.fit(y, normal.code(prior="uniform(-9, 9)", bounds="<lower=-9, upper=9>"))
    assert "flat" in result.sensitivity().findings[0].message
    assert result.sensitivity().table.prior["mu"] == 0


def test_scaled_estimates_are_those_of_the_conjugate_posterior(normal, y):
    fit = normal.fit(y, normal.code(prior="normal(0, 0.3)"), scale=0.3)
    scaled = fit.sensitivity().scaled.set_index("power")
    assert {0.8, 1, 1.25} <= set(scaled.index)
    for power, row in scaled.loc[0.8:1.25].iterrows():
        precision = len(y) + power / 0.3**2
        exact = stats.norm(y.sum() / precision, precision**-0.5)
        error = exact.std() / np.sqrt(fit.posterior["mu"].size / 2)
        assert row["mean"] == pytest.approx(exact.mean(), abs=4 * error)
        assert (row.lower, row.upper) == pytest.approx(exact.interval(0.95), abs=11 * error)


def test_powers_that_the_draws_cannot_reach_are_left_out(normal, y):
    fit = normal.fit(y + 4, normal.code(prior="normal(0, 0.2)"), scale=0.2)
    assert list(fit.sensitivity().scaled.power) == [1]
