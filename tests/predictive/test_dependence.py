"""Curves that a line misses, rows that depend on their neighbours, and tables that are sorted."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color
from predictive.programs import (
    GROUPED,
    KINDS,
    fitted,
    misfits,
    of_kind,
    regression,
    simulated,
    verdict_on_fit,
)
from scipy.signal import lfilter
from scipy.special import expit

from stanflow.findings import Verdict
from stanflow.report.figures.drawing import style

WELLS = """data {
  int N;
  vector[N] distance;
  vector[N] arsenic;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  real a;
  vector[2] b;
}
model {
  y ~ bernoulli_logit_glm(append_col(distance, arsenic), a, b);
}"""
AUTOREGRESSION = """data {
  int N;
  vector[N] y;
}
parameters {
  real a;
  real<lower=-1, upper=1> r;
  real<lower=0> s;
}
model {
  a ~ normal(0, 1);
  s ~ lognormal(0, 1);
  y[2:N] ~ normal(a + r * y[1:N - 1], s);
}"""
LOCAL_LEVEL = """data {
  int N;
  vector[N] y;
}
parameters {
  vector[N] level;
  real<lower=0> s;
}
model {
  s ~ lognormal(0, 0.2);
  level[1] ~ normal(0, 3);
  level[2:N] ~ normal(level[1:N - 1], 0.7);
  y ~ normal(level, s);
}"""
PANEL = """data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] t;
  vector[N] y;
}
parameters {
  vector[J] a;
  real b;
  real<lower=0> s;
}
model {
  a ~ normal(0, 3);
  b ~ normal(0, 1);
  s ~ lognormal(0, 1);
  y ~ normal(a[g] + b * t, s);
}"""


def series(rng, size, correlation=0.76):
    """A stationary autoregression with an sd of 1."""
    shocks = rng.normal(0, np.sqrt(1 - correlation**2), size + 100)
    return lfilter([1], [1, -correlation], shocks)[100:]


def wells(seed):
    """As Gelman and Hill's 3,020 households: switching rises steeply at low arsenic, then eases."""
    rng = np.random.default_rng(seed)
    arsenic, distance = 0.5 + rng.gamma(1.1, 1.05, 3020), rng.gamma(1.6, 0.3, 3020)
    eta = 0.59 - distance + 1.05 * np.log(arsenic) - 0.23 * np.log(arsenic) ** 2
    return WELLS, {"distance": distance, "arsenic": arsenic, "y": rng.binomial(1, expit(eta))}


def trend(seed, correlation=0.76):
    rng, x = np.random.default_rng(seed), np.linspace(-1, 1, 100)
    return regression("normal"), {"x": x, "y": 1 + x + series(rng, 100, correlation)}


def local_level(seed):
    rng = np.random.default_rng(seed)
    return LOCAL_LEVEL, {"y": rng.normal(rng.normal(0, 0.7, 80).cumsum())}


def autoregression(seed):
    return AUTOREGRESSION, {"y": series(np.random.default_rng(seed), 150, 0.9)}


def dependence(fit):
    return [f for f in misfits(fit) if f.numbers["statistic"] == "neighbours"]


def reds(report):
    return {
        name
        for name, figure in report.figures.items()
        for line in figure.axes[0].lines
        if name.startswith("Fit") and same_color(line.get_color(), style.RED)
    }


@pytest.mark.slow
def test_a_line_through_a_gentle_curve_is_flagged_and_marked():
    report = fitted(*wells(0)).report()
    assert "misses a pattern along `arsenic`" in report.verdicts["fit"].message
    assert "Fit to the data: y mean by arsenic" in reds(report)


@pytest.mark.parametrize("seed", range(3))
def test_a_pass_has_no_red_marks(seed):
    report = fitted(*simulated("binary", seed, rows=600)).report()
    assert (report.verdicts["fit"].verdict == Verdict.PASS) == (not reds(report))


def test_the_last_of_many_predictors_is_checked():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(400, 20))
    code = """data {
      int N;
      int K;
      matrix[N, K] X;
      vector[N] y;
    }
    parameters {
      real a;
      vector[K] b;
      real<lower=0> s;
    }
    model {
      y ~ normal_id_glm(X, a, b, s);
    }"""
    fit = fitted(code, {"X": x, "y": rng.normal(0.4 * x[:, -1] ** 2)})
    assert "along `X[,20]`" in misfits(fit)[0].message


def test_the_last_of_many_groupings_is_checked():
    rng = np.random.default_rng(1)
    groups = {f"g{k}": rng.integers(1, 5, 200) for k in range(5)}
    declared = " ".join(f"array[N] int<lower=1, upper=J> {name};" for name in groups)
    code = f"""data {{
      int N;
      int J;
      {declared} vector[J] area;
      vector[N] y;
    }}
    parameters {{
      real a;
      real<lower=0> s;
    }}
    model {{
      y ~ normal(a, s);
    }}"""
    fit = fitted(code, groups | {"J": 6, "area": np.ones(6), "y": rng.normal(groups["g4"] == 2)})
    assert "differences by `g4`" in misfits(fit)[0].message


@pytest.mark.parametrize("correlation", [0.76, -0.6])
def test_independent_errors_on_a_series_are_flagged(correlation):
    code, data = trend(1, correlation)
    residuals = data["y"] - np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])
    lagged = np.corrcoef(residuals[1:], residuals[:-1])[0, 1]
    (found,) = dependence(fitted(code, data))
    assert found.numbers["by"] == "in row order"
    assert found.numbers["observed"] == pytest.approx(lagged, abs=0.03)


def test_a_series_is_checked_along_its_time_when_shuffled():
    code, data = trend(1)
    (found,) = dependence(fitted(code, pd.DataFrame(data).sample(frac=1, random_state=1)))
    assert found.numbers["by"] == "along `x`"


def test_a_series_that_only_grows_is_not_taken_for_a_sorted_table():
    x = np.linspace(-1, 1, 100)
    y = x + series(np.random.default_rng(1), 100, 0.9) / 100
    assert np.all(np.diff(y) > 0)
    assert dependence(fitted(regression("normal"), {"x": x, "y": y}))


def test_a_panel_in_order_of_time_is_checked_within_its_groups():
    rng = np.random.default_rng(1)
    y = np.column_stack([rng.normal() + series(rng, 30) for _ in range(8)])
    t, g = np.indices(y.shape).reshape(2, -1)
    (found,) = dependence(fitted(PANEL, {"g": g + 1, "t": t, "y": y.ravel()}))
    assert "within `g`" in found.message


@pytest.mark.parametrize("kind", KINDS)
def test_dependence_is_found_in_every_kind(kind):
    drift = series(np.random.default_rng(1), 400, 0.9) * (
        1.5 if kind in ("nominal", "ordinal") else 0.7
    )
    assert dependence(fitted(*of_kind(kind, 1, 400, extra=drift)))


@pytest.mark.parametrize("make", [autoregression, local_level])
def test_a_model_of_the_dependence_is_not_flagged(make):
    assert misfits(fitted(*make(1))) == []


@pytest.mark.parametrize("kind", ["normal", "count", "binary", *KINDS])
def test_a_table_sorted_by_its_outcome_passes_and_says_so(kind):
    code, data = of_kind(kind, 2) if kind in KINDS else simulated(kind, 2)
    table = pd.DataFrame(data).sort_values("y", ascending=kind != "count", kind="stable")
    finding = verdict_on_fit(fitted(code, table))
    assert finding.verdict == Verdict.PASS
    assert "Not tested: the order of the rows, as they are sorted by `y`" in finding.message


@pytest.mark.parametrize("by", [["g"], ["g", "y"], ["y", "g"], ["batch", "y"]])
def test_a_table_sorted_by_groups_passes(by):
    _, data = simulated("grouped", 2)
    table = pd.DataFrame(data).assign(batch=np.arange(150) // 25).sort_values(by)
    assert misfits(fitted(GROUPED, table[["g", "y"]])) == []


@pytest.mark.parametrize(
    ("key", "likelihood"),
    [
        ("y - x", "to_vector(y) ~ normal(a + x, 3)"),
        ("y / x", "y ~ poisson(exp(a) * x)"),
        ("y / exp(x)", "y ~ poisson_log(a + x)"),
    ],
)
def test_a_table_sorted_by_a_rate_or_a_change_passes_and_says_so(key, likelihood):
    rng = np.random.default_rng(1)
    x = rng.uniform(1, 4, 100)
    draws = [rng.normal(x, 3), rng.poisson(3 * x), rng.poisson(np.exp(x))]
    table = pd.DataFrame({"x": x, "y": draws[key.count("/") + key.count("exp")]})
    code = f"""data {{
      int N;
      vector[N] x;
      array[N] {"int" if "/" in key else "real"} y;
    }}
    parameters {{
      real a;
    }}
    model {{
      {likelihood};
    }}"""
    finding = verdict_on_fit(fitted(code, table.iloc[np.argsort(table.eval(key).values)]))
    assert finding.verdict == Verdict.PASS and f"sorted by `{key}`" in finding.message


def test_rows_that_were_numbered_after_sorting_do_not_look_dependent():
    code = """data {
      int N;
      int J;
      array[N] int<lower=1, upper=J> id;
      array[N] int y;
    }
    parameters {
      real a;
      vector[J] e;
    }
    model {
      e ~ normal(0, 0.3);
      y ~ poisson_log(a + e[id]);
    }"""
    rng = np.random.default_rng(1)
    y = np.sort(rng.poisson(rng.lognormal(1.5, 0.3, 80)))
    finding = verdict_on_fit(fitted(code, pd.DataFrame({"id": np.arange(1, 81), "y": y})))
    assert finding.verdict == Verdict.PASS and "sorted by `y`" in finding.message


def test_a_shuffled_series_with_many_gaps_is_checked_along_its_time():
    rng = np.random.default_rng(1)
    days = rng.choice(1000, 100, replace=False)
    data = {"x": days / 500, "y": series(rng, 1000, 0.97)[days]}
    (found,) = dependence(fitted(regression("normal"), data))
    assert found.numbers["by"] == "along `x`"


def test_a_table_sorted_by_a_predictor_passes_with_its_order_checked():
    code, data = simulated("count", 2)
    finding = verdict_on_fit(fitted(code, pd.DataFrame(data).sort_values("x")))
    assert finding.verdict == Verdict.PASS and "from row to row" in finding.message


@pytest.mark.validate
@pytest.mark.parametrize(("make", "statistic"), [(wells, "mean by part"), (trend, "neighbours")])
def test_real_misfits_are_seldom_missed(make, statistic):
    runs = (misfits(fitted(*make(seed), seed=seed)) for seed in range(100))
    flagged = sum(any(f.numbers["statistic"] == statistic for f in found) for found in runs)
    print(f"{make.__name__}: flagged in {flagged} of 100")
    assert flagged >= 90


def sorted_by(*columns):
    def make(seed):
        code, data = simulated("grouped" if "g" in columns else "normal", seed)
        return code, pd.DataFrame(data).drop(columns="J", errors="ignore").sort_values([*columns])

    make.__name__ = f"sorted by {' and '.join(columns)}"
    return make


@pytest.mark.validate
@pytest.mark.parametrize(
    "make",
    [autoregression, local_level, *(sorted_by(*columns) for columns in ("x", "y", "g", "gy"))],
)
def test_order_seldom_raises_a_false_alarm(make):
    runs = (misfits(fitted(*make(seed), seed=seed)) for seed in range(100))
    alarms = [[f.numbers["statistic"] for f in found] for found in runs if found]
    print(f"{make.__name__}: {len(alarms)} of 100 warn of a misfit: {alarms}")
    assert len(alarms) <= 10
