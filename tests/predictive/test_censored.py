"""Data censored by a flag, against the Kaplan-Meier curves of replicates censored alike."""

import pickle

import numpy as np
import pytest
from advice.following import applied
from matplotlib.colors import same_color
from predictive.made_up import fit_from
from predictive.programs import fitted, misfits, model, warnings
from scipy import stats

import stanflow as sf
from stanflow.findings import Verdict
from stanflow.predictive.posterior_check import check_posterior
from stanflow.quantities import terms
from stanflow.report.figures.drawing import style

PROGRAM = """data {{
  int N;
  vector[N] x;
  array[N] int<lower=0, upper=1> cens;
  {data}
}}
parameters {{
  real a;
  real b;
  real<lower=0> s;
}}
model {{
  a ~ normal(1, 0.5);
  b ~ normal(0, 0.5);
  s ~ lognormal(0.3, 0.3);
  vector[N] mu = a + b * x;
  for (n in 1:N) {{
    {body}
  }}
}}"""
FLAGGED = """
if (cens[n]) target += {0}_{2}(t[n] | {1});
else t[n] ~ {0}({1});
"""
WEIBULL = ("weibull", "s, exp(mu[n])")
EXPONENTIAL = ("exponential", "exp(-mu[n])")
LOGNORMAL = ("lognormal", "mu[n], s")
GROUPS = "int J; array[N] int<lower=1, upper=J> g; vector[J] beds; vector[N] t;"
APART = """data {
  int N, M;
  vector[N] x_obs, t_obs;
  vector[M] x_cens, t_cens;
}
parameters {
  real a;
  real b;
  real<lower=0> s;
}
model {
  a ~ normal(1, 0.5);
  b ~ normal(0, 0.5);
  s ~ lognormal(0.3, 0.3);
  t_obs ~ weibull(s, exp(a + b * x_obs));
  target += weibull_lccdf(t_cens | s, exp(a + b * x_cens));
}"""
SITES = """data {
  int N, J;
  array[N] int<lower=1, upper=J> x;
  array[N] int cens;
  vector[N] t;
}
parameters {
  vector[J] a;
  real<lower=0> s;
}
model {
  a ~ normal(1, 0.7);
  s ~ lognormal(0.3, 0.3);
  for (n in 1:N) {
    if (cens[n]) target += weibull_lccdf(t[n] | s, exp(a[x[n]]));
    else t[n] ~ weibull(s, exp(a[x[n]]));
  }
}"""
COUNTED = """data {
  int N;
  vector[N] y;
  int C;
  real U;
}
parameters {
  real a;
  real<lower=0> s;
}
model {
  a ~ normal(0, 1);
  s ~ lognormal(0, 0.3);
  y ~ normal(a, s);
  target += C * normal_lccdf(U | a, s);
}"""


def flagged(law, tail="lccdf", data="vector[N] t;"):
    return PROGRAM.format(data=data, body=FLAGGED.format(*law, tail))


def recorded(x, truth, limits):
    return {"N": len(x), "x": x, "t": np.minimum(truth, limits), "cens": 1 * (truth > limits)}


def weibull(seed, rows=150, shape=None, extra=0.0):
    """Times from the program's own priors, with about a third censored at random."""
    rng, x = np.random.default_rng(seed), np.arange(rows) % 2.0
    scale = np.exp(rng.normal(1, 0.5) + rng.normal(0, 0.5) * x)
    truth = (scale * np.exp(extra)) * rng.weibull(shape or rng.lognormal(0.3, 0.3), rows)
    return flagged(WEIBULL), recorded(x, truth, rng.uniform(0, 3 * scale.mean(), rows))


def dependent(seed, rows=1000):
    """The rows that would last longest are censored soonest."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    truth = np.exp(1 + 0.8 * x) * rng.weibull(1.4, rows)
    return flagged(WEIBULL), recorded(x, truth, rng.exponential(np.exp(1.5 - 1.5 * x)))


def apart(seed):
    data = dependent(seed, 400)[1]
    rows = {"obs": data["cens"] == 0, "cens": data["cens"] == 1}
    split = {f"{name}_{part}": data[name][at] for name in "xt" for part, at in rows.items()}
    return APART, split | {"N": rows["obs"].sum(), "M": rows["cens"].sum()}


def counts(seed, at_least=False):
    rng, x = np.random.default_rng(seed), np.arange(150) % 2.0
    truth = rng.poisson(np.exp(rng.normal(1, 0.3) + rng.normal(0, 0.3) * x))
    data = recorded(x, truth, rng.integers(1, 6, 150))
    code = flagged(("poisson", "exp(mu[n])"), data="array[N] int t;")
    if at_least:
        return code.replace("lccdf(t[n]", "lccdf(t[n] - 1"), data | {"t": data["t"] + data["cens"]}
    return code, data


def left(seed):
    """Concentrations under the detection limits of three instruments."""
    rng, x = np.random.default_rng(seed), np.linspace(-1, 1, 150)
    mu = rng.normal(1, 0.5) + rng.normal(0, 0.5) * x
    truth, limits = rng.lognormal(mu, rng.lognormal(0.3, 0.3)), rng.choice([0.5, 1, 3], 150)
    data = recorded(x, -truth, -limits)
    return flagged(LOGNORMAL, "lcdf"), data | {"t": -data["t"]}


def rounded(seed):
    """Times to the nearest month, under a density."""
    rng, x = np.random.default_rng(seed), np.arange(300) % 2.0
    truth = np.maximum((6 * rng.weibull(2, 300)).round(), 1)
    return flagged(WEIBULL), recorded(x, truth, rng.integers(3, 13, 300))


def sites(seed):
    """Each site follows its rows up for a time of its own."""
    rng, g = np.random.default_rng(seed), np.arange(240) % 12
    truth = np.exp(rng.normal(1, 0.7, 12))[g] * rng.weibull(rng.lognormal(0.3, 0.3), 240)
    return SITES, recorded(g, truth, rng.lognormal(1.3, 0.8, 12)[g]) | {"x": g + 1, "J": 12}


def too_simple(seed, shape=1.8):
    return flagged(EXPONENTIAL), weibull(seed, shape=shape)[1]


def checked(fit):
    return check_posterior(fit.problem, fit.tree, seed=1)


def at_a_point(code, data, **point):
    point = {"a": 1.0, "b": 0.2, "s": 1.3} | point
    return fit_from(model(code, data), {k: np.array([[v] * 50] * 2) for k, v in point.items()})


@pytest.fixture(scope="module")
def right():
    return fitted(*weibull(1))


@pytest.fixture(scope="module")
def wrong():
    return fitted(*too_simple(1))


def test_the_right_model_passes_and_the_curve_is_scipys(right):
    check, data = checked(right), right.problem.data
    (finding,) = check.findings
    assert finding.verdict == Verdict.PASS
    assert f"overall and by `x`, with {data['cens'].sum()} of 150 values" in finding.message
    curve = pickle.loads(pickle.dumps(check)).censored["t"].overall
    wanted = stats.ecdf(stats.CensoredData.right_censored(data["t"], data["cens"] == 1)).sf
    np.testing.assert_allclose(curve.observed, wanted.evaluate(curve.grid), atol=1e-12)


def test_replicates_have_the_laws_curve_although_they_are_censored():
    code, data = weibull(2, rows=1000)
    curve = checked(at_a_point(code, data, b=0.0)).censored["t"].overall
    early = curve.grid < np.median(data["t"])
    wanted = stats.weibull_min.sf(curve.grid[early], 1.3, scale=np.e)
    error = 1.25 * 0.5 / np.sqrt(500) / np.sqrt(500)  # a median of 500 curves, 500 rows at risk
    np.testing.assert_allclose(curve.bands[2, early], wanted, atol=4 * error + 1 / 1000)


def test_a_rising_hazard_is_named_and_the_advice_mends_it(wrong):
    (finding,) = misfits(wrong)
    assert finding.message.startswith("The hazard is lower than the model's at first, and higher")
    assert finding.advice.startswith("Use `weibull`")
    assert finding.line == 19
    mended = applied(wrong.problem.source.text, finding.edits)
    assert not misfits(fitted(mended, wrong.problem.data))


@pytest.mark.slow
def test_a_hazard_that_rises_and_falls_is_named_and_the_advice_mends_it():
    rng, x = np.random.default_rng(1), np.arange(600) % 2.0
    data = recorded(x, rng.lognormal(1, 1, 600), rng.uniform(0, 30, 600))
    (finding,) = misfits(fitted(flagged(WEIBULL), data))
    assert finding.advice.startswith("Try `lognormal`")
    assert not misfits(fitted(flagged(LOGNORMAL), data))


@pytest.mark.parametrize(("a", "hazard"), [(30.0, "higher"), (-30.0, "lower")])
def test_replicates_that_all_outlast_the_data_or_end_at_once_do_not_pass(a, hazard):
    (finding,) = misfits(at_a_point(*weibull(1), a=a))
    assert finding.message.startswith(f"The hazard is {hazard} than the model's:")


def test_a_missed_group_is_named():
    g = np.arange(300) // 50
    data = weibull(1, 300, 1.5, extra=-1.0 * (g == 2))[1] | {"beds": np.ones(6), "g": g + 1}
    finding = misfits(fitted(flagged(WEIBULL, data=GROUPS), data))[0]
    assert finding.message.startswith("The model misses differences by `g`: for 3, the Kaplan")


def test_curves_that_cross_are_named():
    rng, x = np.random.default_rng(1), np.arange(400) % 2.0
    data = recorded(x, 3 * rng.weibull(0.9 + 0.9 * x), rng.uniform(0, 12, 400))
    (finding,) = misfits(fitted(flagged(WEIBULL), data))
    assert finding.message.startswith("The shape of the curve changes with `x`")


@pytest.mark.parametrize("make", [dependent, apart, counts, left, rounded, sites])
def test_other_right_models_pass(make):
    (finding,) = checked(fitted(*make(1))).findings
    assert finding.verdict == Verdict.PASS
    assert "overall and by `x" in finding.message


def test_left_censoring_gives_the_share_below():
    code, data = left(1)
    curve = checked(at_a_point(code, data)).censored["t"].overall
    wanted = stats.ecdf(stats.CensoredData.right_censored(-data["t"], data["cens"] == 1)).sf
    np.testing.assert_allclose(curve.observed, wanted.evaluate(curve.grid), atol=1e-12)
    assert "share of `t` below" in misfits(at_a_point(code, data, a=3.0))[0].message


def test_an_integer_tail_is_read_as_it_is_written():
    fits = [at_a_point(*counts(1, at_least)) for at_least in (False, True)]
    for fit in fits:
        np.testing.assert_array_equal(checked(fit).censored["t"].data.times, counts(1)[1]["t"])
        assert fit.check(np.sum).observed == fit.problem.data["t"].sum()


@pytest.mark.parametrize(
    "body",
    [
        "target += cens[n] ? weibull_lccdf(t[n] | s, exp(mu[n]))"
        " : weibull_lpdf(t[n] | s, exp(mu[n]));",
        "if (cens[n]) target += normal_lccdf(log(t[n]) | mu[n], s);"
        " else log(t[n]) ~ normal(mu[n], s);",
        "if (cens[n]) target += gumbel_lcdf(-log(t[n]) | -mu[n], s);"
        " else -log(t[n]) ~ gumbel(-mu[n], s);",
    ],
)
def test_times_stay_on_their_own_scale_and_side(body):
    data = weibull(1)[1]
    read = checked(at_a_point(PROGRAM.format(data="vector[N] t;", body=body), data)).censored["t"]
    assert read.data.side == 1
    np.testing.assert_array_equal(read.data.times, data["t"])
    np.testing.assert_array_equal(read.data.events, data["cens"] == 0)


def test_counted_rows_join_the_observed_ones():
    y = np.random.default_rng(1).normal(size=200)
    fit = fitted(COUNTED, {"y": y[y <= 0.5], "C": (y > 0.5).sum(), "U": 0.5})
    (finding,) = checked(fit).findings
    assert finding.verdict == Verdict.PASS
    assert f"{(y > 0.5).sum()} of 200 values censored" in finding.message
    assert (fit.check(np.max).replicated == 0.5).all()


def test_a_status_is_no_group_to_check_by():
    data = weibull(1)[1]
    fit = fitted(flagged(WEIBULL, data=GROUPS), data | {"beds": np.ones(2), "g": data["cens"] + 1})
    assert not misfits(fit)


def test_data_with_no_censored_row_are_checked():
    data = too_simple(1)[1]
    assert misfits(fitted(flagged(EXPONENTIAL), data | {"cens": 0 * data["cens"]}))


TAIL, EVENT = "weibull_lccdf({} | s, exp(mu[n]))", "t[n] ~ weibull(s, exp(mu[n]))"
CENSORED = f"if (cens[n]) target += {TAIL.format('t[n]')};"
LOG_HAZARD = "log(s) + (s - 1) * log(t[n]) - s * mu[n]"
UNFIT = {
    "both sides": f"{CENSORED} else if (n < 9) target += weibull_lcdf(t[n] | s, exp(mu[n]));"
    f" else {EVENT};",
    "are not the chances": f"""
    if (cens[n]) target += {TAIL.format("c[n]")};
    else {EVENT};
    """,
    "every value": f"target += {TAIL.format('t[n]')};",
    "weighted": f"if (cens[n]) target += c[n] * {TAIL.format('t[n]')};"
    " else target += c[n] * weibull_lpdf(t[n] | s, exp(mu[n]));",
    "enters late": f"""
    {CENSORED} else {EVENT};
    target += -{TAIL.format("c[n]")};
    """,
    "not all at risk": f"""
    {CENSORED} else {EVENT};
    target += (c[n] / exp(mu[n]))^s;
    """,
    "interval": f"if (cens[n]) target += log_diff_exp({TAIL.format('c[n]')},"
    f" {TAIL.format('t[n]')}); else {EVENT};",
    "with a hazard": f"target += {TAIL.format('t[n]')} + (n % 2) * ({LOG_HAZARD});",
    "at risk at first": f"target += (1 - cens[n]) * ({LOG_HAZARD})"
    " - (t[n]^s - c[n]^s) * exp(-s * mu[n]);",
}


@pytest.mark.slow
@pytest.mark.parametrize("reason", UNFIT)
def test_what_a_curve_cannot_show_is_not_checked(reason):
    """The program has replicates of its own, so the reason does not hang on what is derived."""
    data = weibull(1)[1]
    code = PROGRAM.format(data="vector[N] t; vector[N] c;", body=UNFIT[reason])
    code += """generated quantities {
      array[N] real t_rep = weibull_rng(s, exp(a + b * x));
    }"""
    fit = at_a_point(code, data | {"c": data["t"] / 2})
    (finding,) = checked(fit).findings
    assert finding.verdict == Verdict.NOT_CHECKED
    assert reason in finding.message
    with pytest.raises(sf.NotDerivableError, match=reason):
        fit.check("mean")


def test_censored_values_that_are_parameters_are_not_checked():
    code = COUNTED.replace("real<lower=0> s;", "real<lower=0> s;\n  vector<lower=U>[C] rest;")
    code = code.replace("target += C * normal_lccdf(U | a, s)", "rest ~ normal(a, s)")
    (finding,) = checked(fitted(code, {"y": [0.1, -0.4, 0.3], "C": 2, "U": 0.5})).findings
    assert finding.verdict == Verdict.NOT_CHECKED
    assert "`rest` are parameters" in finding.message


def test_named_statistics_allow_for_the_censoring(right):
    data = right.problem.data
    curve = stats.ecdf(stats.CensoredData.right_censored(data["t"], data["cens"] == 1)).sf
    assert right.check("median").observed == curve.quantiles[curve.probabilities <= 0.5][0]
    area = np.diff(curve.quantiles, prepend=0) @ np.append(1, curve.probabilities[:-1])
    assert right.check("mean").observed == pytest.approx(area)
    check = right.check("censored")
    assert check.observed == pytest.approx(data["cens"].mean())
    assert min(check.p_lower, check.p_upper) > 0.05
    with pytest.raises(sf.StanflowError, match="median, mean, censored"):
        right.check("sd")


@pytest.mark.slow
def test_the_report_draws_the_curves_and_marks_only_a_misfit(right, wrong):
    for fit in (right, wrong):
        report = fit.report()
        figures = {name.partition(": ")[2]: each for name, each in report.figures.items()}
        assert {"t survival", "t survival by x"} <= set(figures)
        lines = figures["t survival"].axes[0].lines
        assert any(same_color(line.get_color(), style.RED) for line in lines) == (fit is wrong)
        assert "Not drawn" not in report.html


@pytest.mark.validate
def test_reports_on_data_from_the_model_seldom_warn():
    runs = (fitted(*weibull(seed), seed=seed).report().findings for seed in range(100))
    alarms = [[f.check for f in found] for findings in runs if (found := warnings(findings))]
    print(f"censored: {len(alarms)} of 100 reports warn: {alarms}")
    assert len(alarms) <= 10


@pytest.mark.validate
@pytest.mark.parametrize("make", [dependent, apart, counts, left, rounded, sites])
def test_censoring_seldom_raises_a_false_alarm(make):
    runs = [checked(fitted(*make(seed), seed=seed)).findings[0] for seed in range(100)]
    alarms = [finding.message for finding in runs if finding.verdict != Verdict.PASS]
    print(f"{make.__name__}: {len(alarms)} of 100 do not pass: {alarms}")
    assert len(alarms) <= 10


@pytest.mark.validate
@pytest.mark.parametrize("shape", [0.6, 1.8])
def test_an_exponential_on_weibull_times_is_seldom_missed(shape):
    runs = [misfits(fitted(*too_simple(seed, shape), seed=seed)) for seed in range(100)]
    named = sum(any("`weibull" in finding.advice for finding in found) for found in runs)
    print(f"shape {shape}: flagged in {sum(map(bool, runs))} of 100, and named in {named}")
    assert named >= 90


BY_HAND = {
    "hazard and tail": f"target += {TAIL.format('t[n]')} + (1 - cens[n]) * ({LOG_HAZARD});",
    "two hazards": f"""
    if (!cens[n]) target += {LOG_HAZARD};
    target += -(t[n] / exp(mu[n]))^s;
    """,
    "a tail by hand": f"""
    if (cens[n]) target += -(t[n] / exp(mu[n]))^s;
    else {EVENT};
    """,
}


def by_hand(body, data, **point):
    code = PROGRAM.format(data="vector[N] t;", body=body)
    fit = sf.Model.from_code(code, data, engine="stanli", outcomes="t")
    point = {"a": 1.0, "b": 0.2, "s": 1.3} | point
    return fit_from(fit, {k: np.array([[v] * 50, [v + 1e-9] * 50]) for k, v in point.items()})


@pytest.mark.slow
@pytest.mark.parametrize("spelling", BY_HAND)
def test_censoring_written_as_arithmetic_is_drawn_checked_and_predicted(spelling):
    data = weibull(1, rows=60)[1]
    fit, law = by_hand(BY_HAND[spelling], data), stats.weibull_min(1.3, scale=np.e)
    drawn = fit.posterior_predictive()["posterior_predictive"]["t"].values
    for rows in (data["cens"] == 1, data["cens"] == 0):
        alike = (drawn / np.exp(0.2 * data["x"]))[..., rows]
        assert stats.kstest(alike.ravel(), law.cdf).pvalue > 1e-4
    curve = checked(fit).censored["t"].overall
    wanted = stats.ecdf(stats.CensoredData.right_censored(data["t"], data["cens"] == 1)).sf
    np.testing.assert_allclose(curve.observed, wanted.evaluate(curve.grid), atol=1e-12)
    expected = fit.predict({"x": [3.0]}, expected=True)["t"]
    np.testing.assert_allclose(expected, law.mean() * np.exp(0.6), rtol=1e-4)


def test_a_tail_of_another_distribution_does_not_mark_censored_rows():
    body = f"""
    if (cens[n]) target += -t[n] / exp(mu[n]);
    else {EVENT};
    """
    with pytest.raises(sf.NotDerivableError, match="only a tail"):
        by_hand(body, weibull(1, rows=60)[1]).posterior_predictive()


def test_a_left_tail_by_hand_is_drawn_from_its_own_side():
    z = "(t[n] - mu[n]) / s"
    body = f"target += log_inv_logit({z}) + (1 - cens[n]) * (log1m_inv_logit({z}) - log(s));"
    fit = by_hand(body, weibull(1, rows=60)[1], b=0.0)
    drawn = fit.posterior_predictive()["posterior_predictive"]["t"].values
    assert stats.kstest(drawn.ravel(), stats.logistic(1, 1.3).cdf).pvalue > 1e-4
    assert set(terms.layout(fit.problem)["t"].censored) == {0, -1}
