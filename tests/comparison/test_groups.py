"""Where whole groups are left out, the group is the independent unit."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import stanflow as sf
from stanflow.comparison.ranking import conclude

# Without parameters every score is exact, and a refit costs nothing.
FIXED = """data {{
  int N;
  vector[N] y;
}}
model {{
  y ~ normal({}, 1);
}}"""
MEANS = {"up": 0.5, "down": -0.5}
METHODS = {
    "loo": lambda table: {},
    "rows": lambda table: {"k": 4},
    "groups": lambda table: {"group_by": table.school},
}


@pytest.fixture(scope="module")
def table():
    centres = np.repeat([1.5, -0.9, 0.8, -0.6, 1.1, -0.5], 20)
    schools = np.repeat(["oak", "ash", "elm", "yew", "fir", "box"], 20)
    return pd.DataFrame({"y": np.random.default_rng(0).normal(centres, 0.5), "school": schools})


def fits_of(table):
    return {
        name: sf.Model.from_code(FIXED.format(mean), table, engine="stanli").fit(progress=False)
        for name, mean in MEANS.items()
    }


def totals(table):
    scores = {name: stats.norm.logpdf(table.y, mean) for name, mean in MEANS.items()}
    return pd.DataFrame(scores, table.index).groupby(table.school).sum()


@pytest.mark.parametrize("k", [3, 10])
def test_standard_error_is_over_the_totals_of_groups(table, k):
    result, exact = fits_of(table)["up"].kfold(k, group_by=table.school), totals(table).up
    assert (result.elpd, result.se) == pytest.approx((exact.sum(), np.sqrt(6) * exact.std()))
    np.testing.assert_allclose(result.elpd_i, stats.norm.logpdf(table.y, 0.5))
    assert list(result.groups.values) == list(table.school)


def test_difference_that_is_clear_only_over_rows_is_no_win(table):
    fits, exact = fits_of(table), totals(table)
    assert "up predicts better than down" in sf.compare(fits, k=6).sentence
    result, gaps = sf.compare(fits, group_by=table.school), exact.up - exact.down
    row = result.table.loc["down"]
    assert (row.elpd_diff, row.dse) == pytest.approx((-gaps.sum(), np.sqrt(6) * gaps.std()))
    assert row.se == pytest.approx(np.sqrt(6) * exact.down.std())
    assert row.p_worse == pytest.approx(stats.ttest_1samp(gaps, 0, alternative="less").pvalue)
    assert "120 observations in 6 groups, up predicts not clearly better" in result.sentence
    assert "under 100 groups" in result.sentence
    assert result.ranking.largest.index[0] == gaps.abs().idxmax()
    assert "each scored on one group at a time" in result.html

    def loss(w):
        return -np.logaddexp(np.log(w) + exact.up, np.log1p(-w) + exact.down).sum()

    best = optimize.minimize_scalar(loss, bounds=(0, 1), method="bounded").x
    assert result.table.weight["up"] == pytest.approx(best, abs=0.002)


def test_groups_may_be_pairs_of_labels(table):
    pairs = pd.Series([(school, 1) for school in table.school])
    result = sf.compare(fits_of(table), group_by=pairs)
    assert result.table.se["up"] == pytest.approx(np.sqrt(6) * totals(table).up.std())


def test_jacobian_of_a_transformed_column_is_summed_by_group(table):
    fit = fits_of(table)["up"]
    code = """data {
      int N;
      vector[N] y;
    }
    model {
      y ~ lognormal(0.5, 1);
    }"""
    raw = sf.Model.from_code(code, {"y": np.exp(table.y)}, engine="stanli").fit(progress=False)
    result = sf.compare({"logged": fit, "raw": raw}, group_by=table.school)
    exact = totals(table).up - table.y.groupby(table.school).sum()
    assert result.table.se.tolist() == pytest.approx([np.sqrt(6) * exact.std()] * 2)
    assert result.table.dse.max() < 1e-8


@pytest.mark.parametrize("method", METHODS)
def test_difference_and_score_have_the_same_kind_of_error(table, method):
    """Scores that are twice another model's, less a constant, differ from them by themselves."""
    code = FIXED.replace("1);", "{});")
    fits = {
        name: sf.Model.from_code(code.format(0, sd), table, engine="stanli").fit(progress=False)
        for name, sd in {"once": 1, "twice": 0.5**0.5}.items()
    }
    result = sf.compare(fits, **METHODS[method](table)).table
    assert result.dse.max() == pytest.approx(result.se["once"])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_order_of_the_rows_changes_no_conclusion(table, method):
    code = """data {{
      int N;
      vector[N] y;
    }}
    parameters {{
      real mu;
    }}
    model {{
      mu ~ normal({});
      y ~ normal(mu, 1);
    }}"""
    results = []
    for rows in (table, table.sample(frac=1, random_state=1)):
        models = {
            prior: sf.Model.from_code(code.format(prior), rows, engine="stanli")
            for prior in ("0, 3", "-2, 0.1")
        }
        fits = {name: model.fit(progress=False) for name, model in models.items()}
        results.append(sf.compare(fits, **METHODS[method](rows)))
    first, second = results
    assert first.sentence.partition("(")[0] == second.sentence.partition("(")[0]
    # With 2,000 effective draws a fold's mean is off by 0.002, and a group's score by 20 to 50
    # times that. Other folds of rows move each fold's mean by 0.05, and its score by 30 x 0.05.
    error = 1.5 * np.sqrt(4) if method == "rows" else 0.1 * np.sqrt(2 * 6)
    for column in ("elpd", "se", "elpd_diff", "dse"):
        np.testing.assert_allclose(first.table[column], second.table[column], atol=4 * error)


def left_out_totals(y, x):
    """Each group's exact score under y ~ normal(a + b x, 1) with flat priors, fitted without it."""
    design, size = np.column_stack([np.ones(len(x)), x]), y.shape[1]
    leverage = np.einsum("ij,ji->i", design, np.linalg.pinv(design))
    means = y.mean(axis=1)
    residuals = (means - design @ np.linalg.pinv(design) @ means) / (1 - leverage)
    sd = np.sqrt(1 + leverage / (1 - leverage) / size)
    return stats.norm.logpdf(y, (means - residuals)[:, None], sd[:, None]).sum(axis=1)


@pytest.mark.parametrize("groups", [4, 6, 12, 30])
def test_true_tie_is_rarely_called_a_win(groups):
    """Two regressions on group-level predictors that are equally good, by symmetry."""
    rng, runs, wins = np.random.default_rng(groups), 1000, 0
    for _ in range(runs):
        a, b, noise = rng.normal(size=(3, groups))
        y = rng.normal((0.5 * (a + b) + 0.5 * noise)[:, None], 1, (groups, 20))
        gaps = left_out_totals(y, a) - left_out_totals(y, b)
        columns = {"elpd_diff": [0, gaps.sum()], "dse": [0, np.sqrt(groups * gaps.var(ddof=1))]}
        wins += "predicts better" in conclude(pd.DataFrame(columns), "k-fold", y.size, groups)
    print(groups, "groups:", wins, "wins in", runs)
    assert wins <= 0.1 * runs
