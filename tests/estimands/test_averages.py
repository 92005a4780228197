"""Averages, effects and contrasts equal plain NumPy on the same draws."""

import numpy as np
import pandas as pd
import pytest
from normal_model import with_draws
from numpy.testing import assert_allclose
from regressions import CUTS, DRAWS, REGRESSIONS, SHAPE, SITES, S, eta, program, table
from scipy import stats
from scipy.special import expit

import stanflow as sf
from stanflow.estimands.averages import averaging, subsets

NORMAL = REGRESSIONS["normal"]


@pytest.mark.parametrize("kind", REGRESSIONS)
def test_each_call_matches_numpy(kind):
    fit, mean, rows = REGRESSIONS[kind].fit(), REGRESSIONS[kind].mean, table()

    def average(rows, **at):
        return mean(rows.assign(**at)).mean(axis=2)

    assert_allclose(fit.average().draws, average(rows))
    effect = fit.effect("x", values=[1, 2.5], by="site", at={"z": 1})
    for x in (1, 2.5):
        for site in SITES:
            expected = average(rows[rows["site"] == site], x=x, z=1)
            assert_allclose(effect.draws.sel(x=x, site=site), expected)
    ends = average(rows, site="oak", z=0), average(rows, site="ash", z=1)
    pairs, is_positive = {"site": ("oak", "ash"), "z": (0, 1)}, kind != "normal"
    assert_allclose(fit.contrast(pairs).draws, ends[1] - ends[0])
    if is_positive:
        assert_allclose(fit.contrast(pairs, ratio=True).draws, ends[1] / ends[0])


def test_table_summarises_the_draws():
    effect = NORMAL.fit().effect("z", by="site", ci_prob=0.8)
    assert effect.draws.dims == ("chain", "draw", "z", "site")
    assert list(effect.table.columns) == ["mean", "sd", "lower", "upper"]
    draws = effect.draws.sel(z=1, site="fir").values
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.1, 0.9])]
    assert_allclose(effect.table.loc[(1, "fir")], expected)
    assert "80% intervals" in str(effect)


@pytest.mark.parametrize("seed", range(3))
def test_poststratifying_in_blocks_matches_numpy(seed, monkeypatch):
    monkeypatch.setattr(averaging, "_ROWS_AT_ONCE", 7)
    monkeypatch.setattr(averaging, "_VALUES_AT_ONCE", 100)
    rng, count = np.random.default_rng(seed), REGRESSIONS["count"]
    cells = table(60, seed).assign(x=rng.integers(2, 4, 60), people=rng.integers(0, 50, 60))
    cells["state"] = rng.choice(["=north", "south"], 60)
    result = count.fit().average(over=cells, weights="people", by=["state", "z"], at={"x": [2, 3]})
    for (state, z), rows in cells.groupby(["state", "z"]):
        expected = np.average(count.mean(rows.assign(x=3)), axis=2, weights=rows["people"])
        assert_allclose(result.draws.sel(x=3, group=(state, z)), expected)
        assert result.table.loc[(3, state, z), "mean"] == pytest.approx(expected.mean())


def test_weights_in_a_series_go_by_label():
    rows, weights = table(), pd.Series(np.arange(40.0))
    result = NORMAL.fit().average(over=rows, weights=weights[::-1])
    assert_allclose(result.draws, np.average(eta(rows), axis=2, weights=weights))
    with pytest.raises(sf.DataError, match="cannot match the labels of `weights`"):
        NORMAL.fit().average(weights=weights[::-1])


def test_successes_have_a_proportion_in_which_rows_without_trials_do_not_count():
    rows = table().assign(trials=[0, 5] * 20)
    result = REGRESSIONS["binomial"].fit().average(over=rows)
    assert_allclose(result.proportion.draws, expit(eta(rows[1::2])).mean(axis=2))
    assert_allclose(result.draws, result.proportion.draws * 2.5)
    assert NORMAL.fit().average().proportion is None


FORMULA = """data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  vector[K] beta;
}
model {
  beta ~ normal(0, 1);
  y ~ normal(X * beta, 1);
}"""


def test_effects_go_through_a_formula_also_from_a_saved_fit(tmp_path):
    rows = table().assign(smoker=lambda t: np.where(t["z"], "yes", "no"), secret="hidden text")
    beta = np.random.default_rng(0).normal(size=(*SHAPE, 6))
    bind = {"X": "~ log(x) * smoker + site", "y": "amount"}
    fit = with_draws(FORMULA, rows, {"beta": beta}, bind=bind)
    fit.save(tmp_path / "fit.nc")
    assert b"hidden text" not in (tmp_path / "fit.nc").read_bytes()
    fit, beta = sf.load(tmp_path / "fit.nc"), fit.posterior["beta"]
    slope = beta.sel(K="log(x)") + beta.sel(K="log(x):smoker")
    contrast = fit.contrast({"x": (1, 4)}, by="smoker")
    assert_allclose(contrast.draws.sel(smoker="yes"), slope * np.log(4))
    assert list(fit.effect("site").table.index) == list(SITES)
    expected = beta.sel(K="smoker") + beta.sel(K="log(x):smoker") * np.log(rows["x"]).mean()
    assert_allclose(fit.contrast({"smoker": ("no", "yes")}).draws, expected)
    assert_allclose(fit.contrast({"smoker": (False, 1)}).draws, expected)


def test_a_mediator_is_held_unless_the_rows_leave_it_out():
    code = program("vector[N] y, m;", "m ~ normal(s * x, 1); y ~ normal(eta + 2 * m, 1);")
    fit = with_draws(code, table().assign(y=lambda t: t["amount"], m=lambda t: t["count"]), DRAWS)
    direct = fit.contrast({"x": (2, 3)}, outcome="y")
    assert_allclose(direct.draws, DRAWS["b"])
    assert "m is held" in direct.notes[0]
    total = fit.contrast({"x": (2, 3)}, outcome="y", over=table())
    assert_allclose(total.draws, DRAWS["b"] + 2 * DRAWS["s"])
    with pytest.raises(sf.DataError, match="Name one as `outcome`"):
        fit.average()


def test_a_mean_without_a_formula_is_simulated_within_its_stated_error():
    code = program("vector<lower=0, upper=1>[N] y;", "logit(y) ~ normal(eta, s);")
    fit = with_draws(code, table().assign(y=lambda t: expit(t["amount"])), DRAWS)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    exact = (expit(eta(table())[..., None] + S[..., None] * nodes) @ weights).mean(axis=2)
    result = fit.average()
    errors = result.draws.values - exact / weights.sum()
    # Each of the two errors is estimated from 60 draws, so their ratio has an sd of 0.13.
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(result.error, rel=4 * 0.13)
    assert result.error < 0.2 * result.table["sd"].item()
    assert "simulation" in result.notes[0]


@pytest.mark.parametrize("law", ["y ~ cauchy(eta, s);", "log(y) ~ student_t(30, eta, s);"])
def test_a_mean_that_does_not_exist_is_refused(law):
    rows = table().assign(y=lambda t: t["amount"])
    with pytest.raises(sf.NotDerivableError, match="no formula gives the mean"):
        with_draws(program("vector[N] y;", law), rows, DRAWS).average()


@pytest.mark.slow
@pytest.mark.parametrize(("sites", "weighted"), [(4, True), (500, False)])
def test_subsets_of_the_rows_serve_only_where_they_are_accurate(sites, weighted, monkeypatch):
    monkeypatch.setattr(subsets, "_FEWEST_VALUES", 0)
    rng, values = np.random.default_rng(2), np.linspace(0, 6, 10)
    z, site = rng.normal(size=2000), np.arange(2000) % sites
    rows = {"x": rng.normal(3, 1, 2000), "z": z, "site": site + 1, "y": rng.integers(0, 2, 2000)}
    b, c = rng.normal([[0.4], [-0.5]], 0.05, (2, 800))
    a = rng.normal(0, 0.1, (800, sites))
    draws = {"a": a[None], "b": b[None], "c": c[None], "s": np.ones((1, 800))}
    effect = with_draws(REGRESSIONS["logistic"].code, rows, draws).effect("x", values=values)
    rest = a[:, site] + c[:, None] * z
    exact = [expit(rest + b[:, None] * (x - rows["x"].mean())).mean(axis=1) for x in values]
    assert "interpolating" in effect.notes[0]
    assert ("weighting" in effect.notes[0]) == weighted
    errors = np.sqrt(np.mean((effect.draws.values[0] - np.transpose(exact)) ** 2, axis=0))
    assert np.all(errors < subsets.TOLERANCE * np.std(exact, axis=1))
    assert errors.max() < effect.error


def test_a_jump_that_few_rows_make_is_not_interpolated_away(monkeypatch):
    monkeypatch.setattr(subsets, "_FEWEST_VALUES", 0)
    rng, values = np.random.default_rng(3), np.linspace(0, 6, 25)
    rows = {"x": rng.normal(3, 1, 2000), "z": rng.normal(size=2000), "y": rng.normal(size=2000)}
    rows["site"] = np.arange(2000) % 4 + 1
    jump = "(x[n] > 2.6 && z[n] > 1 && z[n] < 1.002)"
    rows["z"][7] = 1.001
    code = program("vector[N] y;", f"for (n in 1:N) y[n] ~ normal(eta[n] + 90 * {jump}, s);")
    b, c = rng.normal([[0.4], [-0.5]], 0.05, (2, 800))
    draws = {"a": np.zeros((1, 800, 4)), "b": b[None], "c": c[None], "s": np.ones((1, 800))}
    effect = with_draws(code, rows, draws).effect("x", values=values)
    jumps = 90 * np.mean((rows["z"] > 1) & (rows["z"] < 1.002)) * (values > 2.6)
    exact = np.outer(b, values - rows["x"].mean()) + c[:, None] * rows["z"].mean() + jumps
    assert np.all(np.abs(effect.draws.values[0] - exact) <= subsets.TOLERANCE * exact.std(axis=0))


def test_a_value_far_outside_the_fitted_range_gets_a_note():
    assert "x = 30 lies far outside" in str(NORMAL.fit().contrast({"x": (3, 30)}))
    assert "x = -9 lies far" in NORMAL.fit().average(over=table().assign(x=-9)).notes[0]
    assert not NORMAL.fit().effect("x").notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": {"xx": 1}}, "no column 'xx'. Did you mean 'x'"),
        ({"at": {"amount": 1}}, "no column 'amount'"),
        ({"at": {"y": 1}}, "no column 'y'"),
        ({"at": {"site": "oakk"}}, "has not seen 'oakk'. Did you mean 'oak'"),
        ({"at": {"x": "warm"}}, "'warm' is not a number"),
        ({"at": {"x": np.inf}}, "finite"),
        ({"at": {"x": []}}, "finite"),
        ({"at": {"z": 1}, "by": "z"}, "'z' is set for every row"),
        ({"by": 3}, "takes a column's name"),
        ({"by": "count"}, "no column 'count'.*as `over`"),
        ({"over": table().drop(columns="z")}, "no column 'z'"),
        ({"over": table().assign(x=[1, np.nan] + [2] * 38)}, "column 'x' has 1 missing.*row 2"),
        ({"over": table().assign(site=["ash"] * 39 + ["yew"], x=1)}, "row 40: .* not seen 'yew'"),
        ({"over": table()[:0]}, "no rows"),
        (
            {"over": table().assign(w=[1] * 39 + [-2]), "weights": "w"},
            "'w', row 40: a weight is -2",
        ),
        ({"weights": [1, 2]}, "2 values, but there are 40 rows"),
        ({"weights": [0, 1, 1, 1] * 10, "by": "site"}, "weights of 'ash' add up to 0"),
        ({"outcome": "z"}, "'z' is not an outcome"),
        ({"ci_prob": 95}, "between 0 and 1"),
        ({"wieghts": "w"}, "unknown option 'wieghts'"),
    ],
)
def test_bad_questions_name_their_fault(options, message):
    with pytest.raises(sf.StanflowError, match=message):
        NORMAL.fit().average(**options)


def test_a_contrast_needs_two_values_and_a_ratio_positive_averages():
    with pytest.raises(sf.DataError, match="two values"):
        NORMAL.fit().contrast({"x": (1, 2, 3)})
    with pytest.raises(sf.DataError, match="above 0"):
        NORMAL.fit().contrast({"x": (-5, 5)}, ratio=True)


@pytest.mark.parametrize("kind", [k for k in REGRESSIONS if k not in ("ordinal", "censored")])
def test_r2_matches_numpy(kind):
    regression = REGRESSIONS[kind]
    means = regression.mean(table())
    residuals = regression.y(table()).to_numpy() - means
    expected = means.var(axis=2) / (means.var(axis=2) + residuals.var(axis=2))
    assert_allclose(regression.fit().r2().draws, expected)


@pytest.mark.parametrize("kind", ["ordinal", "censored"])
def test_r2_is_refused_without_residuals(kind):
    with pytest.raises(sf.NotDerivableError, match="cannot give R²"):
        REGRESSIONS[kind].fit().r2()


TIMES = [0, 0.5, 1, 3, 20]


@pytest.mark.parametrize("kind", [k for k in REGRESSIONS if REGRESSIONS[k].tail])
def test_survival_matches_scipy(kind):
    rows, regression = table(3, seed=5), REGRESSIONS[kind]
    expected = np.stack([regression.tail(rows, t) for t in TIMES], axis=-1)
    assert_allclose(regression.fit().survival(rows, TIMES).draws, expected, atol=1e-9)


def test_survival_goes_on_beyond_declared_bounds():
    code = program("array[N] int<lower=0, upper=3> y;", "y ~ poisson_log(eta);")
    fit = with_draws(code, table().assign(y=lambda t: t["count"]), DRAWS)
    rows, times = table(3, seed=5), [-1, 2, 3, 4, 8]
    expected = stats.poisson.sf(times, np.exp(eta(rows))[..., None])
    assert_allclose(fit.survival(rows, times).draws, expected, atol=1e-9)


def test_a_column_of_y_and_n_can_be_set_to_one_of_them():
    rows = table().assign(y=NORMAL.y, z=lambda t: np.where(t["z"] == 1, "Y", "N"))
    fit = with_draws(NORMAL.code, rows, DRAWS)
    assert_allclose(fit.average(at={"z": "Y"}).draws, NORMAL.fit().average(at={"z": 1}).draws)


def test_survival_of_an_ordinal_outcome_is_the_chance_of_a_later_label():
    rows, labels = table(3, seed=5), ["poor", "fair", "good", "great"]
    rated = table().assign(y=lambda t: pd.Categorical.from_codes(t["count"], labels, ordered=True))
    fit = with_draws(REGRESSIONS["ordinal"].code, rated, DRAWS | {"cuts": CUTS})
    above = expit(eta(rows)[..., None] - CUTS[:, :, None])
    assert_allclose(fit.survival(rows, ["good", "poor"]).draws, above[..., [2, 0]])
    assert_allclose(REGRESSIONS["ordinal"].fit().survival(rows, 2).draws, above[..., [1]])
    with pytest.raises(sf.DataError, match="superb"):
        fit.survival(rows, "superb")


BY_HAND = {
    "hazard": (
        "vector<lower=0>[N] y;",
        "lost[n] * (log(s) + (s - 1) * log(y[n]) + eta[n]) - y[n] ^ s * exp(eta[n])",
        lambda rows, t: np.exp(-(t**S) * np.exp(eta(rows))),
    ),
    "density": (
        "vector<lower=0>[N] y;",
        "eta[n] - exp(eta[n]) * y[n]",
        lambda rows, t: np.exp(-t * np.exp(eta(rows))),
    ),
    "mass": (
        "array[N] int<lower=0> y;",
        "y[n] * log1m_inv_logit(eta[n]) + log_inv_logit(eta[n])",
        lambda rows, t: stats.geom.sf(t, expit(eta(rows)), loc=-1),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BY_HAND)
def test_survival_of_a_law_written_by_hand(kind):
    outcome, term, tail = BY_HAND[kind]
    flag = "array[N] int<lower=0, upper=1> lost;" * ("lost" in term)
    code = program(outcome, f"for (n in 1:N) target += {term};", data=flag)
    fit = with_draws(
        code, table().assign(y=lambda t: t["count" if kind == "mass" else "amount"]), DRAWS
    )
    rows = table(2, seed=5)
    expected = np.stack([tail(rows, t) for t in TIMES], axis=-1)
    assert_allclose(fit.survival(rows, TIMES).draws, expected, atol=1e-4)


def test_survival_is_refused_where_the_left_side_falls_as_the_outcome_rises():
    code = program("vector<lower=0>[N] y;", "-log(y) ~ normal(eta, s);")
    fit = with_draws(code, table().assign(y=lambda t: t["amount"]), DRAWS)
    with pytest.raises(sf.NotDerivableError, match="falls as it rises"):
        fit.survival(table(2), [1])


def test_survival_of_an_integer_under_a_density_of_reals_takes_whole_times():
    code = program("array[N] int y;", "y ~ normal(eta, s);")
    fit, rows = with_draws(code, table().assign(y=lambda t: t["count"]), DRAWS), table(2)
    assert_allclose(fit.survival(rows, 1).draws[..., 0], stats.norm.sf(1, eta(rows), S))
    with pytest.raises(sf.NotDerivableError, match="not whole"):
        fit.survival(rows, 1.1)


def test_survival_is_refused_where_the_trials_are_made_from_the_outcome():
    law = "for (n in 1:N) y[n] ~ binomial_logit(y[n] + failures[n], eta[n]);"
    code = program("array[N] int y;", law, data="array[N] int failures;")
    rows = table().assign(y=lambda t: t["count"], failures=2)
    with pytest.raises(sf.NotDerivableError, match="trials is made from it"):
        with_draws(code, rows, DRAWS).survival(rows[:2], 30)


def test_survival_stops_at_a_limit_of_censoring():
    law = """for (n in 1:N) {
      if (y[n] >= 3) target += lognormal_lccdf(3 | eta[n], s);
      else y[n] ~ lognormal(eta[n], s);
    }"""
    rows = table().assign(y=lambda t: t["amount"].clip(upper=3))
    fit = with_draws(program("vector<lower=0>[N] y;", law), rows, DRAWS)
    assert_allclose(fit.survival(rows, 2).draws[..., 0], REGRESSIONS["censored"].tail(rows, 2))
    assert "as it is recorded" in fit.average().notes[0]
    with pytest.raises(sf.NotDerivableError, match="beyond the limit"):
        fit.survival(rows, [2, 5])
