import tracemalloc

import numpy as np
import pytest
from predictive.made_up import fit_from
from predictive.programs import (
    BIKES,
    KINDS,
    fitted,
    misfits,
    model,
    of_kind,
    prior_warnings,
    regression,
    simulated,
    warnings,
)
from scipy import stats
from scipy.special import expit

import stanflow as sf
from stanflow import library
from stanflow.findings import Verdict
from stanflow.predictive.posterior_check import check_posterior
from stanflow.predictive.prior.check import check_prior
from stanflow.predictive.statistics import Comparison
from stanflow.predictive.tails import Tails

PLAIN = ("normal", "count", "binary", "grouped")
X = np.linspace(-1, 1, 400)


def test_newcombs_minimum_is_flagged():
    first = misfits(sf.Model("normal", engine="stanli").fit(progress=False))[0]
    assert "the minimum of `time` is -44" in first.message
    assert "student_t" in first.advice


def test_overdispersed_counts_are_sent_to_the_negative_binomial():
    y = np.random.default_rng(1).negative_binomial(1, 0.1, len(X))
    first = misfits(fitted(regression("count"), {"x": X, "y": y}))[0]
    assert first.message.startswith(f"Overdispersed: the sd of `y` is {y.std(ddof=1):.3g}")
    assert first.advice.startswith("Use `neg_binomial_2_log`") and first.line == 15


@pytest.mark.slow
def test_counts_selected_above_a_floor_are_flagged_at_the_low_end():
    y = np.random.default_rng(1).negative_binomial(1, 0.04, 1000)
    fit = sf.Model(
        "negative_binomial_regression",
        {"y": y[y >= 3], "K": 0, "X": np.empty((sum(y >= 3), 0))},
        engine="stanli",
    ).fit(progress=False)
    assert misfits(fit)[0].message.startswith("No value of `y` is under 3, yet the model puts")


def test_one_row_that_falls_short_is_not_taken_for_selected_data():
    x = np.linspace(0, 3, 21)
    mean = np.exp(5 + x)
    sds = np.append(np.tile([-1, 1], 10), -3.8)
    y = np.round(mean + sds * np.sqrt(mean)).astype(int)
    fit = fitted(regression("count", a="5, 0.001", b="1, 0.001"), {"x": x, "y": y})
    (short,) = [f for f in misfits(fit) if f.message.startswith("No value of `y` is over")]
    assert short.advice.startswith("That is a miss at a row or two")


@pytest.mark.parametrize(
    ("kind", "draw", "words"),
    [
        ("normal", lambda r: r.normal(2 * X**2), "pattern along `x`"),
        ("normal", lambda r: r.normal(0, 1.2 + 0.7 * X), "spread changes with `x`"),
        ("normal", lambda r: r.normal(r.choice([-2, 2], len(X))), "shape differs|No value"),
        ("binary", lambda r: r.binomial(1, expit(5 * X**2 - 2)), "pattern along `x`"),
        ("count", lambda r: r.poisson(2, len(X)) * r.binomial(1, 0.7, len(X)), "many zeros"),
    ],
)
def test_each_kind_of_misfit_is_named(kind, draw, words):
    found = misfits(fitted(regression(kind), {"x": X, "y": draw(np.random.default_rng(1))}))
    assert any(part in f.message for f in found for part in words.split("|"))


def test_a_grouping_that_the_model_ignores_is_named():
    code, data = simulated("grouped", 1)
    pooled = code.replace("theta[g]", "mu").replace(
        "theta ~ normal(mu, tau)", "theta ~ normal(0, 1)"
    )
    assert "differences by `g`" in " ".join(f.message for f in misfits(fitted(pooled, data)))


@pytest.mark.parametrize("kind", PLAIN)
def test_a_true_model_raises_no_warning(kind):
    assert warnings(fitted(*simulated(kind, 0)).report().findings) == []


@pytest.mark.parametrize("replicates", [200, 1000])
@pytest.mark.parametrize("distribution", [stats.norm(), stats.t(3), stats.poisson(0.01)])
def test_one_statistic_seldom_cries_wolf(replicates, distribution):
    values = distribution.rvs((3000, replicates + 1), random_state=1).astype(float)
    alarms = sum(Tails().side(Comparison(row[0], row[1:])) != 0 for row in values)
    assert alarms <= stats.binom(3000, 0.01).mean()


@pytest.mark.validate
@pytest.mark.parametrize("kind", [*PLAIN, *KINDS])
def test_the_whole_report_seldom_cries_wolf(kind):
    make = of_kind if kind in KINDS else simulated
    runs = [fitted(*make(kind, seed), seed=seed).report() for seed in range(100)]
    assert not [f for run in runs for f in run.findings if "fault in stanflow" in f.message]
    alarms = [[f.check for f in found] for run in runs if (found := warnings(run.findings))]
    print(f"{kind}: {len(alarms)} of 100 reports warn: {alarms}")
    assert len(alarms) <= 10


@pytest.mark.parametrize("kind", PLAIN[:3])
def test_a_prior_a_hundred_times_too_wide_is_flagged_by_its_line(kind):
    _, data = simulated(kind, 1)
    found = prior_warnings(regression(kind, b="0, 100"), data)
    assert found
    assert {f.line for f in found} == {13}


def test_a_prior_in_the_wrong_units_is_a_conflict():
    _, data = simulated("normal", 1)
    check = check_prior(model(regression("normal", a="30, 1"), data).problem, seed=1)
    assert check.conflict
    assert "a ~ normal(30, 1)` on line 12" in check.findings[0].advice


@pytest.mark.slow
def test_neither_bike_model_has_a_prior_warning():
    own = model(BIKES, library.data_path("bikes.csv"), bind={"Y": "rides", "X": "temp_feel"})
    for bikes in (own, sf.Model("bike_regression", engine="stanli")):
        verdict = bikes.fit(progress=False).report().verdicts["priors"].verdict
        assert verdict in (Verdict.PASS, Verdict.NOTE)


def test_overflowing_counts_are_a_finding_about_the_prior():
    code = """data {
      int y;
    }
    parameters {
      real a;
    }
    model {
      a ~ normal(0, 15);
      y ~ poisson_log(a);
    }"""
    check = check_prior(model(code, {"y": 3}).problem, seed=1, draws=4000)
    exact = stats.norm.sf(30 * np.log(2) / 15)
    assert check.failed == pytest.approx(exact, abs=4 * np.sqrt(exact / 4000))
    assert "overflow" in warnings(check.findings)[0].message


def test_a_scale_without_its_bound_is_blamed_and_not_the_width_of_the_priors():
    code = "data { real y; } parameters { real s; } model { s ~ normal(0, 1); y ~ normal(0, s); }"
    check = check_prior(model(code, {"y": 1}).problem, seed=1, draws=1000)
    assert check.failed == pytest.approx(0.5, abs=4 * np.sqrt(0.25 / 1000))
    assert [f.advice for f in warnings(check.findings)] == ["Declare `s` with `<lower=0>`."]


def test_counts_beyond_the_sum_of_a_hand_written_law_are_not_called_an_overflow():
    code = """data { int<lower=0> y; }
    parameters { real<lower=0, upper=1> p; }
    model { p ~ beta(1, 1000); target += y * log1m(p) + log(p); }"""
    problem = sf.Model.from_code(code, {"y": 3}, outcomes=["y"], engine="stanli").problem
    assert "too far out" in check_prior(problem, seed=1, draws=200).findings[0].message


def test_replicates_outside_declared_bounds_are_a_note():
    code = """data {
      int N;
      vector<lower=0>[N] y;
    }
    parameters {
      real m;
    }
    model {
      m ~ normal(1, 0.001);
      y ~ normal(m, 1);
    }"""
    fit = fitted(code, {"y": [0.5, 1.0, 2.0, 0.2, 1.4]})
    note = check_posterior(fit.problem, fit.tree, seed=1).findings[-1]
    assert note.verdict == Verdict.NOTE
    assert note.numbers["outside"] == pytest.approx(stats.norm.cdf(-1), abs=0.021)


def test_replicates_of_a_long_table_do_not_exhaust_memory():
    rng, rows = np.random.default_rng(1), 50_000
    x = rng.normal(size=rows)
    bound = model(regression("normal"), {"x": x, "y": rng.normal(x)})
    centres = {"a": 0, "b": 1, "sigma": 1}
    fit = fit_from(bound, {k: rng.normal(v, 0.005, (4, 1000)) for k, v in centres.items()})
    tracemalloc.start()
    check = check_posterior(bound.problem, fit.tree, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert check.outcomes["y"].count >= 200
    assert peak < 8 * rows * 200  # less than the replicates themselves


def test_an_outcome_that_the_program_computes_is_checked():
    code = """data {
      array[2] int times;
    }
    transformed data {
      array[sum(times)] int r = append_array(rep_array(0, times[1]), rep_array(1, times[2]));
    }
    parameters {
      real<lower=0, upper=1> p;
    }
    model {
      r ~ bernoulli(p);
    }"""
    model = sf.Model.from_code(code, {"times": [12, 8]}, outcomes="r", engine="stanli")
    found = {finding.check: finding.verdict for finding in model.fit().report().findings}
    assert found["prior predictive"] == found["posterior predictive"] == "pass"


def test_a_computed_outcome_has_abc_but_no_calibration_and_its_sources_do_not_predict_it():
    code = """data {
      int N;
      array[N, 2] int y;
    }
    transformed data {
      array[N] int s;
      for (n in 1:N) s[n] = sum(y[n]);
    }
    parameters {
      real<lower=0, upper=1> p;
    }
    model {
      s ~ binomial(2, p);
    }"""
    model = sf.Model.from_code(code, {"y": [[0, 1], [0, 0], [1, 1], [0, 0]]}, engine="stanli")
    assert [(o.name, o.predictors) for o in model.problem.outcomes] == [("s", ())]
    p = model.fit(method="abc", simulations=4000, summaries=np.sum, tolerance=0.5).tree["posterior"]
    assert abs(p["p"].mean() - 0.4) < 4 * p["p"].std() / np.sqrt(p["p"].size)  # Beta(4, 6)
    with pytest.raises(sf.NotDerivableError, match="computed from other data"):
        model.calibrate(simulations=5)
