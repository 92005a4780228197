import arviz_stats as azs
import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow.comparison.cross_validation import observations

GROUPED = """data {
  int N, J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  vector[J] theta;
}
model {
  PRIOR
  y ~ normal(theta[g], 1);
}"""


def grouped(prior, y):
    data = {"y": y[:12], "school": list("bbbaaacccddd")}
    code = GROUPED.replace("PRIOR", prior)
    return sf.Model.from_code(code, data, bind={"g": "school"}, engine="stanli").fit(progress=False)


def test_kfold_matches_the_exact_scores_of_its_folds(normal, y):
    result = normal.fit(y).kfold(4)
    folds = result.folds.values
    assert list(np.bincount(folds)) == [0, 10, 10, 10, 10]
    exact = [
        normal.predictive(y[folds != fold]).logpdf(v) for v, fold in zip(y, folds, strict=True)
    ]
    error = (np.abs(y - y.mean()) + 0.4) / np.sqrt(30 * 1000)
    assert (np.abs(result.elpd_i.values - exact) < 4 * error).all()
    assert not result.warning
    assert azs.compare({"a": result, "b": result}).elpd_diff.tolist() == [0, 0]


@pytest.mark.slow
def test_other_processes_give_the_same_numbers(normal, y, monkeypatch):
    here = normal.fit(y).kfold(2)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    np.testing.assert_allclose(normal.fit(y).kfold(2).elpd_i, here.elpd_i, rtol=1e-12)


def test_left_out_group_is_predicted_from_its_prior(y):
    result = grouped("theta ~ normal(1, 1);", y).kfold(group_by="school")
    assert result.n_folds == 4
    assert np.ptp(result.folds.values.reshape(4, 3), axis=1).max() == 0
    # The likelihood's coefficient of variation is under 1.3 here, with 2,000 effective draws.
    exact = stats.norm.logpdf(y[:12], 1, np.sqrt(2))
    np.testing.assert_allclose(result.elpd_i, exact, atol=4 * 1.3 / np.sqrt(2000))


@pytest.mark.slow
def test_joint_score_of_a_group_is_its_multivariate_density(y):
    fit = grouped("theta ~ normal(1, 1);", y)
    result = fit.kfold(group_by="school", joint=True)
    exact = stats.multivariate_normal.logpdf(y[:12].reshape(4, 3), np.ones(3), 1 + np.eye(3))
    # The likelihood's coefficient of variation is under 1.3 here, with 2,000 effective draws.
    by_group = result.elpd_group.sel(group=list("bacd"))
    np.testing.assert_allclose(by_group, exact, atol=4 * 1.3 / np.sqrt(2000))
    comparison = sf.compare({"a": fit, "b": fit}, group_by="school", joint=True)
    assert comparison.table.elpd.iloc[0] == pytest.approx(result.elpd)
    with pytest.raises(sf.StanflowError, match="needs group_by"):
        sf.compare({"a": fit, "b": fit}, joint=True)


def test_refit_whose_computation_fails_does_not_pass_silently(y):
    fit = grouped("theta ~ cauchy(1, 1e4);", y)
    with pytest.warns(UserWarning) as warned:
        result = fit.kfold(2, group_by="g", draws=20, chains=2)
    assert "2 of 2 refits failed" in str(warned[0].message)
    assert result.warning
    assert "cannot be trusted" in str(result)


def test_scores_that_rest_on_a_few_draws_are_doubted(y):
    with pytest.warns(UserWarning, match="and 11 more rests on under 10 draws"):
        assert grouped("theta ~ normal(1, 5000);", y).kfold(2, group_by="g").warning


def test_refit_mends_the_score_of_an_influential_row(fit_of):
    code = """data {
      int N;
      vector[N] x, y;
    }
    parameters {
      real b;
    }
    model {
      b ~ normal(0, 10);
      y ~ normal(b * x, 1);
    }"""
    rng = np.random.default_rng(3)
    x = np.append(rng.normal(size=20), 25.0)
    y = np.append(rng.normal(x[:-1]), 28.0)

    def posterior(x, y):
        variance = 1 / (x @ x + 0.01)
        return variance * x @ y, np.sqrt(variance)

    fit = fit_of(code, {"x": x, "y": y}, {"b": rng.normal(*posterior(x, y), (4, 1000))})
    with pytest.warns(UserWarning, match="Pareto"):
        rough = azs.loo(fit.to_arviz(), pointwise=True)
    mended, (mean, sd) = fit.loo(refit=True), posterior(x[:-1], y[:-1])
    exact = stats.norm.logpdf(28, 25 * mean, np.hypot(1, 25 * sd))
    assert mended.elpd_i[-1] == pytest.approx(exact, abs=4 * 2.2 / np.sqrt(2000))
    assert abs(rough.elpd_i[-1] - exact) > 0.3
    np.testing.assert_array_equal(mended.elpd_i[:-1], fit.loo(warn=False).elpd_i[:-1])
    assert not mended.warning


def test_a_refit_that_never_comes_near_its_row_does_not_score_it(normal, y):
    """The refit's best draw lies 4 sds towards the outlier, and the draws that matter lie at 9."""
    y = np.append(y, 60.0)
    result = normal.fit(y).loo(refit=True)
    assert result.elpd_i[-1] == pytest.approx(normal.predictive(y[:-1]).logpdf(60), abs=0.2)
    assert any("Moment matching repaired" in finding.message for finding in result.findings)


@pytest.mark.slow
def test_the_folds_of_a_long_table_are_scored_alone_as_they_are_among_all(normal, y, monkeypatch):
    fit = normal.fit(y)
    among_all = fit.kfold(4)
    monkeypatch.setattr(observations, "_MANY_TERMS", 0)
    np.testing.assert_allclose(fit.kfold(4).elpd_i, among_all.elpd_i, rtol=1e-10)


def test_refits_fall_back_on_the_mode_that_initial_values_chose_and_say_so(y):
    code = """data { int N; vector[N] y; }
    parameters { real root; }
    model { root ~ normal(0, 5); y ~ normal(square(root), 1); }"""
    model = sf.Model.from_code(code, {"y": y + 9}, engine="stanli")
    with pytest.warns(UserWarning, match="2 of 2 refits passed their checks only when started"):
        result = model.fit(inits={"root": 3}, progress=False).kfold(2)
    # Each half's mean is known to 0.22, which moves the total by a few units.
    assert result.elpd == pytest.approx(stats.norm.logpdf(y, y.mean()).sum(), abs=5)


def test_accuracy_of_left_out_predictions(normal, y):
    fit = normal.fit(y)
    folds = fit.kfold(2).folds.values
    errors = np.abs(y - [normal.posterior(y[folds != fold])[0] for fold in folds])
    row = fit.accuracy(k=2).loc["y"]
    assert row.mae == pytest.approx(np.median(errors), abs=4 / np.sqrt(4000))
    assert row.within_95 == pytest.approx(np.mean(errors < 1.96 * np.sqrt(1.05)), abs=0.026)


def test_intervals_of_counts_are_closed():
    code = """data {
      int N;
      array[N] int y;
    }
    model {
      y ~ poisson(2);
    }"""
    fit = sf.Model.from_code(code, {"y": [0, 1, 3, 4, 9]}, engine="stanli").fit(progress=False)
    row = fit.accuracy().loc["y"]  # the intervals are 1 to 3 and 0 to 5
    assert (row.within_50, row.within_95) == (0.4, 0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "at least 2"),
        ({"k": 2.5}, "whole number"),
        ({"joint": True}, "needs group_by"),
        ({"k": 41}, "cannot be made of 40"),
        ({"group_by": "school"}, "Pass another column's values"),
        ({"group_by": [1, 2]}, "one value for each row"),
        ({"group_by": [1] * 40}, "one group"),
        ({"group_by": ["a", None] * 20}, "no value at position 2"),
        ({"iter_sampling": 10}, "draws"),
    ],
)
def test_bad_arguments_are_explained(normal, y, options, message):
    with pytest.raises(sf.StanflowError, match=message):
        normal.fit(y).kfold(**options)
