"""Each outcome is checked, and predicted, by the kind of the law that its data reach."""
# ruff: noqa: E501  (tables of one-line Stan programs)

import pickle

import numpy as np
import pandas as pd
import pytest
from predictive.made_up import fit_from
from predictive.programs import (
    KINDS,
    MODES,
    RANKS,
    fitted,
    misfits,
    model,
    of_kind,
    prior_warnings,
    warnings,
)
from scipy import stats
from scipy.special import expit, softmax

import stanflow as sf
from stanflow.cli.commands.fit.predictions import tabulate
from stanflow.findings import Verdict
from stanflow.predictive.posterior_check import check_posterior
from stanflow.predictive.prior.check import check_prior
from stanflow.quantities.kinds import laws

TRAVEL = """data {
  int N;
  int K;
  array[N] int<lower=1, upper=K> mode;
}
parameters {
  simplex[K] p;
}
model {
  mode ~ categorical(p);
}"""
WIND = """data {
  int N;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> kappa;
}
model {
  mu ~ normal(3, 0.5);
  kappa ~ lognormal(1, 0.5);
  y ~ von_mises(mu, kappa);
}"""
FLAGGED = """functions {{
  real either_lpmf(int y, int nb, real lam, real phi) {{
    if (nb) return neg_binomial_2_lpmf(y | lam, phi);
    return poisson_lpmf(y | lam);
  }}
}}
data {{
  int N;
  int nb;
  matrix[N, 1] X;
  array[N] int y;
}}
transformed data {{
  int wide = 0;
  for (i in 1:nb) wide += 1;
}}
parameters {{
  real<lower=0> lam;
  real<lower=0> phi;
}}
model {{
  lam ~ lognormal(2, 1);
  phi ~ lognormal(0, 1);
  {}
}}"""
BRANCHES = [
    """
    if (nb) y ~ neg_binomial_2(lam, phi);
    else y ~ poisson(lam);
    """,
    """
    if (wide > 0) y ~ neg_binomial_2(lam, phi);
    else y ~ poisson(lam);
    """,
    """
    if (nb) target += neg_binomial_2_lpmf(y | lam, phi);
    if (!nb) target += poisson_lpmf(y | lam);
    """,
    "target += nb ? neg_binomial_2_lpmf(y | lam, phi) : poisson_lpmf(y | lam);",
    "for (n in 1:N) { real lp = nb ? neg_binomial_2_lpmf(y[n] | lam, phi)"
    " : poisson_lpmf(y[n] | lam); target += lp; }",
    "for (n in 1:N) y[n] ~ either(nb, lam, phi);",
    "if (nb) y ~ neg_binomial_2_log_glm(X, log(lam), [0]', phi);"
    " else y ~ poisson_log_glm(X, log(lam), [0]');",
]


def at(bound, draws=1000, **values):
    """A fit whose every draw is `values`."""
    same = {k: np.broadcast_to(v, (4, draws // 4, *np.shape(v))) * 1.0 for k, v in values.items()}
    return fit_from(bound, same)


@pytest.mark.parametrize(
    ("declared", "statement", "kind"),
    [
        ("array[N] int", "y ~ binomial(1, p);", "binary"),
        ("array[N] int", "y ~ binomial(3, p);", "proportion"),
        ("array[N] int", "y ~ bernoulli_logit_glm(rep_matrix(1, N, 1), 0, [p]');", "binary"),
        ("array[N] int", "y ~ binomial_logit_glm(rep_array(3, N), rep_matrix(1, N, 1), 0, [p]');", "proportion"),
        ("array[N] int", "y ~ ordered_logistic_glm(rep_matrix(1, N, 1), [p]', [0, 1]');", "ordinal"),
        ("array[N] int", "y ~ categorical_logit_glm(rep_matrix(1, N, 1), [0, 0, 0]', [[p, 0, 1]]);", "nominal"),
        ("array[N] int", """
        if (N > 9) y ~ categorical([p, 1 - p]');
        else y ~ poisson(p);
        """, "count"),
        ("array[N] int", """
        if (N < 9) y ~ categorical([p, 1 - p]');
        else y ~ poisson(p);
        """, "nominal"),
        ("array[N] int<lower=1, upper=2>", "for (n in 1:N) target += log([p, 1 - p][y[n]]);", "nominal"),
        ("array[N] int<lower=0, upper=1>", "for (n in 1:N) target += y[n] * log(p) + (1 - y[n]) * log1m(p);", "binary"),
        ("array[N] int", """
        for (n in 1:N) {
          (y[n] == 0) ~ bernoulli(p);
          if (y[n]) y[n] ~ poisson(2) T[1, ];
        }
        """, "count"),
        ("vector[N]", "y / 2 ~ beta(p, 1);", "fraction"),
        ("vector[N]", "for (n in 1:N) target += log_mix(p, von_mises_lpdf(y[n] | 0, 1), uniform_lpdf(y[n] | -pi(), pi()));", "circular"),
        ("vector[N]", "y ~ lognormal(p, 1);", "continuous"),
    ],
)  # fmt: skip
def test_the_law_in_force_decides_the_kind(declared, statement, kind):
    code = f"""data {{
      int N;
      {declared} y;
    }}
    parameters {{
      real<lower=0, upper=1> p;
    }}
    model {{
      {statement}
    }}"""
    bound = model(code, {"y": [1, 1, 1]}, outcomes="y")
    assert bound.explain().to_dict()["outcomes"][0]["kind"] == kind


@pytest.mark.parametrize("statement", BRANCHES)
def test_the_headline_and_advice_follow_the_branch_that_is_taken(statement):
    y = np.random.default_rng(1).negative_binomial(1, 0.1, 100)
    data = {"y": y, "X": np.ones((100, 1))}
    poisson, wider = (model(FLAGGED.format(statement), data | {"nb": nb}) for nb in (0, 1))
    assert laws(wider.problem)["y"].outcome.families[0].startswith("neg_binomial_2")
    assert "neg_binomial" not in str(poisson.explain()).partition("Outcomes")[2]
    report = poisson.fit(progress=False).report()
    assert "neg_binomial" not in report.analysis.description
    finding = report.verdicts["fit"]
    assert finding.message.startswith("Overdispersed") and "Try `neg_binomial_2" in finding.advice
    assert finding.line == 24 + statement.rstrip().count("\n")


def test_a_prior_in_a_branch_that_is_not_taken_is_not_blamed():
    code = """data {
      int N;
      int tight;
      vector[N] y;
    }
    parameters {
      real m;
    }
    model {
      if (tight) m ~ normal(0, 1);
      else m ~ normal(0, 1000);
      y ~ normal(m, 1);
    }"""
    (found,) = prior_warnings(code, {"y": np.linspace(-2, 2, 9), "tight": 0})
    assert "normal(0, 1000)" in found.advice


def test_a_transform_in_a_branch_that_is_not_taken_is_not_checked():
    code = """data {
      int N;
      int logs;
      vector[N] y;
    }
    parameters {
      real m;
    }
    model {
      m ~ normal(5, 1);
      if (logs) log(y) ~ normal(m, 1);
      else y ~ normal(m, 1);
    }"""
    report = fitted(code, {"y": np.random.default_rng(1).normal(5, 1, 50), "logs": 0}).report()
    assert report.verdicts["fit"].verdict == Verdict.PASS and "log(y)" not in report.text
    assert warnings(report.findings) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_true_model_of_each_kind_is_checked_in_full_and_raises_no_warning(kind):
    report = fitted(*of_kind(kind, 0)).report()
    assert {f.verdict for f in report.findings} <= {Verdict.PASS, Verdict.NOTE}
    assert "Not drawn" not in report.html and "groups by y" not in report.text
    sent = pickle.loads(pickle.dumps((report.analysis.prior, report.analysis.posterior)))
    assert sent[1].outcomes["y"].parts[0].aspects


@pytest.mark.parametrize("kind", KINDS)
def test_a_missed_curve_is_named_in_the_outcomes_own_words(kind):
    found = misfits(fitted(*of_kind(kind, 0, 400, extra=lambda x: 2.5 * x * x - 0.8)))
    (first,) = (f for f in found if f.numbers["statistic"] == "mean by part")
    words = {"nominal": MODES, "ordinal": RANKS, "circular": ["mean direction"]}.get(
        kind, ["mean", "rate"]
    )
    assert "pattern along `x`" in first.message
    assert any(word in first.message for word in words)


def test_an_outcome_is_not_binned_by_another_that_depends_on_it():
    code = """data {
      int N;
      int K;
      vector[N] x;
      array[N] int<lower=1, upper=K> y;
    }
    parameters {
      real m;
      ordered[K - 1] c;
    }
    model {
      m ~ normal(0, 1);
      c ~ normal(0, 2);
      x ~ normal(m, 1);
      y ~ ordered_logistic(3 * x, c);
    }"""
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    assert misfits(fitted(code, {"x": x, "y": 1 + np.digitize(rng.logistic(3 * x), [-1, 1])})) == []


@pytest.mark.slow
@pytest.mark.parametrize("curve", [0, 2])
def test_relabelling_categories_changes_no_verdict(curve):
    code, table = of_kind("nominal", 3, 300, extra=lambda x: curve * x * x)
    shuffled = table.assign(y=table["y"].cat.reorder_categories(["walk", "bus", "car"]))
    first, second = (fitted(code, each).report() for each in (table, shuffled))
    for topic in ("fit", "prediction"):
        assert first.verdicts[topic].verdict == second.verdicts[topic].verdict
    assert (first.verdicts["fit"].verdict == Verdict.WARNING) == bool(curve)
    assert not first.analysis.loo.pit


@pytest.mark.parametrize("start", [-np.pi, 0])
@pytest.mark.parametrize("second_mode", [0, 0.3])
def test_rotating_angles_changes_no_verdict(start, second_mode):
    rng = np.random.default_rng(1)
    y = rng.vonmises(np.pi * (rng.uniform(size=200) < second_mode), 4)
    found = []
    for turn in (0, 1, np.pi, 5):
        angles = start + (y + turn - start) % (2 * np.pi)
        fit = at(model(WIND, {"y": angles}), mu=turn, kappa=0.8 if second_mode else 4)
        findings = check_posterior(fit.problem, fit.tree, seed=1).findings
        found.append([(f.verdict, f.numbers.get("statistic")) for f in findings])
        drawn = fit.posterior_predictive()["posterior_predictive"]["y"]
        assert (start <= drawn.min() and drawn.max() <= start + 2 * np.pi) or np.ptp(angles) < np.pi
    assert all(each == found[0] for each in found)
    assert found[0][0][0] == (Verdict.WARNING if second_mode else Verdict.PASS)


@pytest.mark.slow
def test_angles_across_the_wrap_point_are_calibrated_and_accurate():
    y = np.random.default_rng(1).vonmises(3.1, 4, 300)
    fit = fitted(WIND.replace("real mu", "real<lower=0, upper=2 * pi()> mu"), {"y": y})
    assert warnings(fit.report().findings) == []
    accuracy, centre = fit.accuracy().loc["y"], stats.circmean(y)
    assert accuracy["mae"] == pytest.approx(
        np.median(np.abs(np.angle(np.exp(1j * (y - centre))))), abs=0.01
    )
    assert accuracy["within_50"] == pytest.approx(0.5, abs=4 * np.sqrt(0.25 / 300))
    assert fit.check("sd").observed == pytest.approx(stats.circstd(y))
    assert 0.2 < fit.check("mean").p_upper < 0.8
    with pytest.raises(sf.StanflowError, match="for a circular outcome, one of mean, sd"):
        fit.check("max")


def test_a_prior_that_points_the_other_way_is_a_conflict():
    y = np.random.default_rng(1).vonmises(3 - np.pi, 4, 100)
    (found,) = prior_warnings(WIND, {"y": y})
    assert "mean direction" in found.message


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_prior_that_points_nowhere_allows_any_direction(seed):
    code = """data {
      real y;
    }
    parameters {
      real<lower=-pi(), upper=pi()> m;
    }
    model {
      y ~ von_mises(m, 3);
    }"""
    check = check_prior(model(code, {"y": 3.0}).problem, seed=seed)
    assert check.outcomes["y"].linked["mean"].p_upper == pytest.approx(0.5, abs=4 * 0.016)


def test_degrees_are_predicted_on_the_interval_of_the_data():
    code = """data {
      int N;
      vector[N] x;
      vector[N] y;
    }
    parameters {
      real mu;
    }
    model {
      y * pi() / 180 ~ von_mises(mu + x, 8);
    }"""
    fit = at(model(code, {"x": [0, 0, 0.0], "y": [350, 10, 355.0]}), 4000, mu=-0.1)
    row = tabulate(fit, {"x": [0.0]}, {}, 0.9).iloc[0]
    law = stats.vonmises(8)
    sd = np.degrees(np.sqrt(-2 * np.log(law.expect(np.cos))))
    assert row["expected_mean"] == pytest.approx(360 - np.degrees(0.1))
    assert row["mean"] == pytest.approx(row["expected_mean"], abs=4 * sd / np.sqrt(4000))
    assert row["sd"] == pytest.approx(sd, abs=4 * sd / np.sqrt(2 * 4000))
    ends = np.degrees(law.ppf([0.05, 0.95]) - 0.1) % 360
    assert [row["lower"], row["upper"]] == pytest.approx(ends, abs=4 * 2.2 * sd / np.sqrt(4000))


def test_a_mixture_of_angles_has_no_expected_value():
    code = """data {
      int N;
      vector[N] x;
      vector[N] y;
    }
    parameters {
      real m;
    }
    model {
      for (n in 1:N) target += log_mix(0.5, von_mises_lpdf(y[n] | m, 4), von_mises_lpdf(y[n] | x[n], 4));
    }"""
    fit = at(model(code, {"x": [0.0, 1], "y": [0.0, 1]}), m=3)
    with pytest.raises(sf.NotDerivableError, match="a mixture of angles"):
        fit.predict({"x": [-3.0]}, expected=True)


def test_what_is_expected_of_a_category_is_the_probability_of_each_label():
    table = pd.DataFrame({"mode": ["bus"] * 9 + ["car"] + ["walk"] * 9})
    fit, new = fitted(TRAVEL, table), pd.DataFrame({"id": [1, 2]})
    chances = fit.predict(new, expected=True)["mode"]
    assert chances.dims[-1] == "K" and list(chances["K"].values) == list(MODES)
    np.testing.assert_allclose(chances[:, :, 0], fit.posterior["p"])
    written = tabulate(fit, new, {}, 0.9)
    assert list(written["label"]) == list(MODES) * 2 and not {"mean", "sd"} & set(written)
    error = 4 * fit.summary()["mcse_mean"].max()
    assert list(written["probability"][:3]) == pytest.approx([10 / 22, 2 / 22, 10 / 22], abs=error)
    assert fit.check("share of car").observed == pytest.approx(1 / 19)
    with pytest.raises(sf.StanflowError, match="one of share of bus"):
        fit.check("mean")


def test_ranks_are_predicted_by_label_and_their_errors_are_steps():
    code, table = of_kind("ordinal", 0)
    cuts, x = np.array([-1, 0.2, 1.0]), np.array([-1, 0.5])
    fit = at(model(code, table), b=2, c=cuts)
    chances = fit.predict({"x": x}, expected=True)["y"]
    assert list(chances["K"].values) == RANKS
    below = expit(cuts - 2 * x[:, None])
    np.testing.assert_allclose(chances[0, 0], np.diff(below, prepend=0, append=1))
    median = np.searchsorted(cuts, 2 * table["x"])
    with pytest.warns(UserWarning, match="stuck"):
        accuracy = fit.accuracy()
    assert accuracy.loc["y", "mae"] == np.median(np.abs(table["y"].cat.codes - median))


@pytest.mark.parametrize(
    "statement",
    [
        "y ~ categorical_logit_glm(to_matrix(x), rep_vector(0, 3), to_matrix(b'));",
        "for (n in 1:N) y[n] ~ own(b * x[n]);",
        "for (n in 1:N) target += log_softmax(b * x[n])[y[n]];",
        "for (n in 1:N) target += log_mix(0.3, categorical_logit_lpmf(y[n] | b * x[n]),"
        " categorical_logit_lpmf(y[n] | b * x[n]));",
    ],
)
def test_any_law_of_categories_gives_their_probabilities(statement):
    code = f"""functions {{
      real own_lpmf(int y, vector eta) {{
        return eta[y] - log_sum_exp(eta);
      }}
      int own_rng(vector eta) {{
        return categorical_logit_rng(eta);
      }}
    }}
    data {{
      int N;
      vector[N] x;
      array[N] int<lower=1, upper=3> y;
    }}
    parameters {{
      vector[3] b;
    }}
    model {{
      {statement}
    }}"""
    b = np.array([0, 1, -1.0])
    fit = at(model(code, {"x": [0, 1, 2.0], "y": [1, 2, 2]}, outcomes="y"), b=b)
    chances = fit.predict({"x": [0.5]}, expected=True)["y"]
    np.testing.assert_allclose(chances[0, 0, 0], softmax(b / 2))
    assert list(chances["y_category"].values) == [1, 2, 3]


def test_terms_that_are_no_probabilities_give_none():
    code = """functions {
      real own_lpmf(int y, vector eta) {
        return eta[y];
      }
      int own_rng(vector eta) {
        return categorical_logit_rng(eta);
      }
    }
    data {
      int N;
      vector[N] x;
      array[N] int<lower=1, upper=2> y;
    }
    parameters {
      vector[2] b;
    }
    model {
      for (n in 1:N) y[n] ~ own(b * x[n]);
    }"""
    fit = at(model(code, {"x": [0, 1.0], "y": [1, 2]}), 4000, b=[0, 1.0])
    for expected in (True, False):
        with pytest.raises(sf.NotDerivableError, match="add up to 2, not to 1"):
            fit.predict({"x": [1.0]}, expected=expected)


@pytest.mark.parametrize("concentration", [1e6, 3])
def test_a_composition_is_checked_by_its_shares(concentration):
    code = """data {
      int N;
      array[N, 3] int y;
    }
    parameters {
      simplex[3] p;
    }
    model {
      for (n in 1:N) y[n] ~ multinomial(p);
    }"""
    rng = np.random.default_rng(1)
    chances = rng.dirichlet(concentration * np.array([0.2, 0.3, 0.5]), 60)
    report = fitted(code, {"y": rng.multinomial(rng.integers(20, 200, 60), chances)}).report()
    finding = report.verdicts["fit"]
    assert finding.verdict == (Verdict.PASS if concentration > 3 else Verdict.WARNING)
    assert ("dirichlet_multinomial" in finding.advice) == (concentration == 3)
    assert report.verdicts["priors"].verdict in (Verdict.PASS, Verdict.NOTE)
    assert "Not drawn" not in report.html


@pytest.mark.parametrize("kind", ["successes", "nominal", "ordinal"])
def test_a_prior_that_makes_every_chance_certain_is_too_wide(kind):
    code, table = of_kind(kind, 0)
    (found,) = prior_warnings(code.replace("b ~ normal(0, 1)", "b ~ normal(0, 300)"), table)
    assert "far too wide" in found.message
    assert "b ~ normal(0, 300)" in " ".join([found.advice, *(edit.old for edit in found.edits)])


def test_a_prior_does_not_pass_on_the_draws_that_survive():
    rng = np.random.default_rng(1)
    data = {"y": rng.poisson(5, 100), "X": rng.normal(size=(100, 2))}
    bound = sf.Model("poisson_regression", data | {"beta_scale": [100, 100]}, engine="stanli")
    (finding,) = check_prior(bound.problem, seed=1).findings
    assert finding.verdict == Verdict.WARNING and finding.numbers["failed"] > 0.9


def test_a_fit_does_not_pass_on_the_replicates_that_survive():
    code = """data {
      int N;
      array[N] int y;
    }
    parameters {
      real a;
    }
    model {
      y ~ poisson_log(a);
    }"""
    rng = np.random.default_rng(1)
    a = np.where(rng.uniform(size=(4, 1000)) < 0.3, 40, np.log(5))
    fit = fit_from(model(code, {"y": rng.poisson(5, 50)}), {"a": a})
    (finding,) = check_posterior(fit.problem, fit.tree, seed=1).findings
    assert finding.verdict == Verdict.WARNING and "gave no replicate" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize(("p", "flagged"), [(0.0002, True), (0.008, False)])
def test_a_long_table_gets_more_replicates_when_the_answer_is_close(p, flagged):
    code = """data {
      int N;
      vector[N] y;
    }
    parameters {
      real m;
    }
    model {
      y ~ normal(m, 1);
    }"""
    y = np.random.default_rng(1).permutation(stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000))
    fit = at(model(code, {"y": y + stats.norm.isf(p) / 100}), m=0)
    check = check_posterior(fit.problem, fit.tree, seed=1)
    assert check.outcomes["y"].count >= 800
    assert [f.numbers["statistic"] for f in warnings(check.findings)] == ["mean"] * flagged
