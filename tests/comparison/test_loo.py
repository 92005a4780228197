import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
from arviz_stats.utils import ELPDData
from scipy import stats

import stanflow as sf
from stanflow.comparison.cross_validation import assessment, loo
from stanflow.findings import worst
from stanflow.report.figures.checks.criticism import loo_plan
from stanflow.report.figures.drawing.style import styled
from stanflow.report.pages import html

POISSON = """data {
  int N;
  array[N] int y;
}
parameters {
  real<lower=0> rate;
}
model {
  rate ~ gamma(1, 1);
  y ~ poisson(rate);
}"""
JOINT = "target += log_mix(0.5, normal_lpdf(y | mu, 1), normal_lpdf(y | mu, 1));"


def poisson_fit(fit_of, data):
    rate = np.random.default_rng(0).gamma(1 + sum(data["y"]), 1 / (1 + len(data["y"])), (4, 1000))
    return fit_of(POISSON, data, {"rate": rate})


def assessed(fit):
    return assessment.assess(fit.problem, fit.tree)


def test_agrees_with_exact_leave_one_out(normal, y):
    result, exact = normal.fit(y).loo(), normal.exact_loo(y)
    # Each score's Monte Carlo error is |residual| x posterior sd / sqrt(draws).
    error = (np.abs(y - y.mean()) + 0.2) / np.sqrt(len(y) * 4000)
    assert (np.abs(result.elpd_i.values - exact) < 4 * error).all()
    assert result.se == pytest.approx(np.sqrt(len(y) * exact.var(ddof=1)), rel=0.01)
    assert not result.warning


def test_result_is_arviz_own_and_works_in_its_functions(normal, y):
    import arviz_plots as azp
    import matplotlib

    matplotlib.use("agg")
    fit = normal.fit(y)
    ours, theirs = fit.loo(), azs.loo(fit.to_arviz(), pointwise=True)
    assert isinstance(ours, ELPDData)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k)
    assert ours.elpd_i.dims == theirs.elpd_i.dims
    assert str(ours) == str(theirs).rstrip()
    table = azs.compare({"a": ours, "b": normal.fit(y, seed=1).loo()})
    assert azp.plot_compare(table).viz["figure"].item().axes
    assert azp.plot_khat(ours).viz["figure"].item().axes


def test_bike_regression_gives_the_published_score_and_accuracy():
    fit = sf.Model("bike_regression", engine="stanli").fit(progress=False)
    result, row = fit.loo(), fit.accuracy().iloc[0]
    assert (result.elpd, result.se, result.p) == pytest.approx((-4289.01, 13.11, 2.48), abs=0.2)
    # A predictive mean is off by about 80 / sqrt(3000) = 1.5, and each predictive sd by 1%.
    assert row.mae == pytest.approx(989.6, abs=6)
    assert row.mae_scaled == pytest.approx(0.7699, abs=0.016)
    assert (row.within_50, row.within_95) == pytest.approx((0.436, 0.968), abs=0.012)


def test_row_of_zero_trials_is_exact(fit_of):
    code = """data {
      int N;
      array[N] int n, y;
    }
    parameters {
      real<lower=0, upper=1> p;
    }
    model {
      y ~ binomial(n, p);
    }"""
    n, y = np.array([9, 0, 8, 10, 7, 9]), np.array([4, 0, 3, 5, 4, 5])
    a, b = 1 + y.sum(), 1 + (n - y).sum()
    fit = fit_of(code, {"n": n, "y": y}, {"p": np.random.default_rng(0).beta(a, b, (4, 1000))})
    result = fit.loo()
    assert (result.elpd_i[1], result.pareto_k[1]) == pytest.approx((0, 0))
    np.testing.assert_allclose(
        result.elpd_i, stats.betabinom.logpmf(y, n, a - y, b - n + y), atol=0.03
    )


def test_shape_of_the_outcome_changes_nothing(normal, y):
    code = normal.code("for (i in 1:N) y[i] ~ normal(mu, 1);", data="matrix[N, 20] y;")
    table, flat = normal.fit(y.reshape(2, 20), code).loo(), normal.fit(y).loo()
    assert table.elpd_i.shape == (2, 20)
    np.testing.assert_allclose(table.elpd_i.values.ravel(), flat.elpd_i)


def test_infinite_term_is_named(normal, fit_of):
    code = normal.code("y ~ uniform(mu - 2, mu + 2);")
    mu = np.random.default_rng(0).uniform(-0.4, 0.4, (4, 100))
    fit = fit_of(code, {"y": [0.1, -0.3, 1.5]}, {"mu": mu})
    problem = fit.problem.with_data(y=np.array([0.1, -0.3, 1.7]))
    with pytest.raises(sf.NotDerivableError, match=r"row 3 \(y 1.7\) is (-inf|nan)"):
        loo.loo(problem, fit.tree)
    assert worst(assessment.assess(problem, fit.tree).findings) == "not checked"


def test_two_outcomes_are_scored_together_and_the_unit_is_stated(normal, y):
    code = normal.code(
        """
    y ~ normal(mu, 1);
    z ~ normal(mu, 1);
    """,
        data="vector[N] y, z;",
    )
    check = assessed(normal.fit({"y": y[:20], "z": y[20:]}, code, values=y))
    np.testing.assert_allclose(check.elpd.elpd_i, normal.fit(y).loo().elpd_i)
    assert "one value of `y` or one value of `z`" in check.findings[0].message
    assert check.elpd.elpd_i.observation.values[20] == "z[1]"
    assert set(check.pit) == {"y", "z"}


def own_log_lik(normal, fit_of, y, likelihood, element):
    generated = f"vector[N] log_lik; for (n in 1:N) log_lik[n] = normal_lpdf({element} | mu, 1);"
    mu = normal.fit(y).posterior["mu"].values
    terms = stats.norm.logpdf(y, mu[..., None])
    terms = terms if element == "y[n]" else np.repeat(terms.sum(-1, keepdims=True), len(y), -1)
    code = normal.code(likelihood, generated=generated)
    return fit_of(code, {"y": y}, {"mu": mu, "log_lik": terms})


def test_forgotten_index_in_own_log_lik_does_not_reach_the_score(normal, fit_of, y):
    fit = own_log_lik(normal, fit_of, y, "y ~ normal(mu, 1);", "y")
    assert fit.loo().elpd == pytest.approx(normal.exact_loo(y).sum(), abs=0.1)


def test_own_log_lik_fills_a_gap_and_its_sum_is_checked(normal, fit_of, y):
    with pytest.raises(sf.NotDerivableError):
        normal.fit(y, normal.code(JOINT)).loo()
    result = own_log_lik(normal, fit_of, y, JOINT, "y[n]").loo()
    assert result.elpd == pytest.approx(normal.exact_loo(y).sum(), abs=0.1)
    assert "sums to the model's likelihood" in str(result)
    with pytest.warns(UserWarning) as warned:
        assert own_log_lik(normal, fit_of, y, JOINT, "y").loo().warning
    assert any("Check its indexes" in str(warning.message) for warning in warned)


@pytest.mark.slow
def test_outlier_is_named_by_its_label(fit_of):
    counts = [3, 4, 2, 5, 3, 4, 1, 3, 160, 4, 2, 3]
    table = pd.DataFrame({"y": counts, "town": [f"<b>$town{i}$" for i in range(12)]})
    fit = poisson_fit(fit_of, table)
    check = assessed(fit)
    assert check.influential.index[0] == "row 9 (<b>$town8$, y 160)"
    assert any(f.verdict == "warning" and "town8" in f.message for f in check.findings)
    with styled():
        images = [draw().image for draw in loo_plan(check).values()]
    assert "<b>$" not in html.render("", [*check.findings, *images])
    assert "town8" in str(fit.loo())


def test_pit_matches_the_exact_predictive(normal, y):
    exact = [normal.predictive(np.delete(y, i)).cdf(v) for i, v in enumerate(y)]
    pit = assessed(normal.fit(y)).pit["y"]
    np.testing.assert_allclose(pit, exact, atol=4 * np.sqrt(0.25 / 4000))


def test_right_model_of_rare_counts_is_not_flagged(fit_of):
    check = assessed(poisson_fit(fit_of, {"y": np.random.default_rng(0).poisson(0.3, 600)}))
    assert worst(check.findings) == "pass"
    assert stats.kstest(check.pit["y"], "uniform").pvalue > 0.01


def test_overdispersed_counts_are_flagged(fit_of):
    y = np.random.default_rng(0).negative_binomial(3, 0.3, 300)
    findings = assessed(poisson_fit(fit_of, {"y": y})).findings
    assert any(f.verdict == "warning" and "too narrow" in f.message for f in findings)


def test_program_without_parameters_is_scored_exactly(y):
    code = """data {
      int N;
      vector[N] y;
    }
    model {
      y ~ normal(1, 1);
    }"""
    fit = sf.Model.from_code(code, {"y": y}, engine="stanli").fit(progress=False)
    exact = stats.norm.logpdf(y, 1).sum()
    assert fit.loo().elpd == fit.kfold(2).elpd == assessed(fit).elpd.elpd == pytest.approx(exact)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"likelihood": "for (n in 2:N) y[n] ~ normal(mu + y[n - 1] / 9, 1);"}, "one-step-ahead"),
        ({"prior": "normal(0, 3 * sd(y))"}, "prior is scaled by `y`"),
        ({"likelihood": "for (n in 1:N) target += 0.9 * normal_lpdf(y[n] | mu, 1);"}, "weighted"),
    ],
)
def test_scores_that_are_not_plain_cross_validation_say_so(normal, y, options, said):
    assert said in str(normal.fit(y, normal.code(**options)).loo())


def test_default_priors_scaled_by_the_outcome_say_so(y):
    data = {"y": y, "X": np.cos(np.arange(40))[:, None]}
    fit = sf.Model("normal_regression", data, engine="stanli").fit(progress=False)
    assert "prior is scaled by `y`" in str(fit.loo())


def test_outcome_in_a_bound_is_refused(normal, y):
    fit = normal.fit(y, normal.code(bounds="<upper=max(y)>"))
    for score in (fit.loo, fit.kfold):
        with pytest.raises(sf.NotDerivableError, match="bound"):
            score()


def test_one_observation_or_few_draws_are_refused(normal, fit_of, y):
    with pytest.raises(sf.NotDerivableError, match="fewer than two"):
        normal.fit([0.3]).loo()
    with pytest.raises(sf.NotDerivableError, match="at least 100 draws"):
        fit_of(normal.code(), {"y": y}, {"mu": np.linspace(0, 2, 20)[None]}).loo()
