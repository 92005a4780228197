"""Each result of a fit has an identity, which right derivations meet and planted faults do not."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from certified import CASES, COUNTS, Case, planted, withheld
from scipy import stats

import stanflow as sf
from stanflow.findings import Verdict
from stanflow.quantities.certificates import register
from stanflow.quantities.certificates.identities import frequencies
from stanflow.quantities.certificates.results import Result

SIMULATORS, TERMS = {"replicates", "expected", "forward"}, {"pointwise", "selected", "masked"}


def messages(fit):
    return " ".join(finding.message for finding in fit._certificates.findings())


def assert_withholds(fit, programs):
    derived = {
        name for name, code in fit.problem.derivation.programs().items() if type(code) is str
    }
    assert fit.problem.withheld is None, "the sum of the terms alone should not show this fault"
    assert withheld(fit) == programs & derived, messages(fit)
    assert "fault in stanflow" not in messages(fit)


def test_a_table_whose_data_name_rows_is_certified_whole_and_without_cmdstan(monkeypatch):
    code = """data { int N; vector[N] y; array[1] int special; }
    parameters { real a; }
    model {
      vector[N] mu = zeros_vector(N);
      mu[special] = rep_vector(a, 1);
      a ~ normal(0, 1);
      y ~ normal(mu, 1);
    }"""
    data = {"y": np.random.default_rng(0).normal(size=200), "special": [200], "N": 200}
    fit = sf.Model.from_code(code, data, engine="stanli").fit(draws=50, progress=False)
    monkeypatch.setattr("stanflow.engines.evaluator.Compiled", lambda *_: pytest.fail("it built"))
    assert not withheld(fit), messages(fit)


@pytest.mark.parametrize("name", CASES)
def test_right_results_are_tested_and_stand(name):
    fit = CASES[name].fit()
    assert fit.problem.withheld is None
    assert not withheld(fit), messages(fit)
    for result in (Result.POINTWISE, Result.REPLICATES, Result.MASKED):
        assert "y" in fit._certificates._computed[result].tested, messages(fit)


@pytest.mark.parametrize(
    ("name", "rows", "point"),
    [
        ("root", 100, {"a": 0.52, "b": -0.36, "s": 0.49, "p": 0.8}),
        ("censored at a limit", 400, {"a": -0.68, "b": -1.36, "s": 0.43, "p": 0.3}),
    ],
)
def test_results_stand_beside_a_pole_and_where_every_replicate_is_the_limit(name, rows, point):
    law = CASES[name]
    fit = replace(law, draw=lambda rng, v: np.r_[1e-8, law.draw(rng, v)[1:]]).fit(rows, point=point)
    assert not withheld(fit), messages(fit)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("normal", "normal_rng(mu, s)", "normal_rng(mu, 1.25 * s)"),
        ("normal", "normal_rng(mu, s)", "normal_rng(mu, s / 100)"),
        ("normal", "normal_rng(mu, s)", "normal_rng(mu + 30, s)"),
        ("normal", "normal_rng(mu, s)", "normal_rng(reverse(mu), s)"),
        ("normal", "normal_rng(mu, s)", "normal_rng(y, s)"),
        ("normal", "normal_rng(mu, s)", "double_exponential_rng(mu, s / sqrt(2))"),
        ("normal", "a + b * x", "b + a * x"),
        ("known scale", "1.5", "sqrt(1.5)"),
        ("cauchy", "cauchy_rng", "normal_rng"),
        ("gamma with a pole", "exp(-mu)", "exp(mu)"),
        ("beta with poles", "0.3 + p", "0.3 + s"),
        ("moving support", "2 * s", "s"),
        (
            "truncated",
            "y_rep[n] = normal_lower_rng(mu[n], s, 0)",
            "y_rep[n] = normal_rng(mu[n], s)",
        ),
        ("counts", "a + b * x", "0.2 + a + b * x"),
        ("large counts", "1 + s", "inv(1 + s)"),
        ("trials", "trials[n]", "trials[n % N + 1]"),
        ("ranks", "a + b * x", "-a - b * x"),
        ("zero-inflated", "a + b * x", "a - b * x"),
        ("hurdle", "2 * s", "s"),
        ("censored at a limit", "[0, rest_3]", "[-1, rest_3]"),
        ("censored by a flag", "1 + s, exp(mu[n])", "exp(mu[n]), 1 + s"),
        ("weighted", "mu[n], s", "mu[n], s * inv_sqrt(0.1 + w[n])"),
        ("own density", "normal_rng(m, s)", "normal_rng(m, 2 * s)"),
        ("series", "y[n - 1]", "y[max(n - 2, 1)] * 3"),
        ("logged", "exp(y_scaled[n])", "exp2(y_scaled[n])"),
        ("standardised", "+ mean_y", "+ mean(x)"),
        ("standardised", "* sd_y", "* 1.05 * sd_y"),
        ("rows", "[mu[n], -mu[n]]", "[-mu[n], mu[n]]"),
        ("rows", "1 + s", "2 + s"),
        ("two columns", "-mu[n]]", "mu[n]]"),
    ],
)
def test_a_wrong_simulator_is_withheld(name, right, wrong):
    reads_itself = "(y," in wrong
    fit = planted(CASES[name].fit(), ("replicates", right, wrong))
    assert_withholds(fit, SIMULATORS | TERMS if reads_itself else SIMULATORS)


@pytest.mark.parametrize("rows", [1, 2, 2000])
def test_a_wrong_simulator_is_caught_in_a_table_of_any_length(rows):
    fit = CASES["normal"].fit(rows)
    assert not withheld(fit)
    assert_withholds(planted(fit, ("replicates", "mu, s)", "mu, 2 * s)")), SIMULATORS)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("normal", "N + 1 - n"),
        ("normal", "n % N + 1"),
        ("normal", "n == 3 ? 17 : n == 17 ? 3 : n"),
        ("normal", "max(n, 2)"),
        ("counts", "n == 3 ? 17 : n == 17 ? 3 : n"),
        ("trials", "n % N + 1"),
        ("standardised", "n % N + 1"),
        ("rows", "n % N + 1"),
        ("series", "n - 1"),
        ("series", "N + 2 - n"),
    ],
)
@pytest.mark.parametrize("rows", [40, 400])
def test_terms_at_the_wrong_observation_are_withheld(name, place, rows):
    fit = planted(CASES[name].fit(rows), ("pointwise", "y_log_lik[n]", f"y_log_lik[{place}]"))
    is_cycle = place == "N + 2 - n"  # terms in reverse order seem to read each other
    assert withheld(fit) == (TERMS | {"totals"} if is_cycle else TERMS), messages(fit)
    assert fit.problem.withheld is None


def test_a_likelihood_taken_for_prior_withholds_all():
    fit = CASES["normal"].fit()
    lost = ("pointwise", "y_log_lik[n] +=", "y_log_lik[n] += 0 *")
    fit = planted(fit, ("totals", "log_lik +=", "log_prior[1] +="), lost)
    assert_withholds(fit, set(fit.problem.derivation.programs()))
    assert "the log prior changes" in messages(fit)


def test_terms_that_hold_only_on_the_fitted_data_are_withheld():
    fit = CASES["normal"].fit()
    frozen = f"(sum(y) - ({fit.problem.data['y'].sum():.17g})) * a +"
    spoiled = planted(fit, ("totals", "log_lik +=", f"log_lik += {frozen}"))
    assert_withholds(spoiled, set(fit.problem.derivation.programs()))
    frozen = f"(n == 1) * (y[n] - ({fit.problem.data['y'][0]:.17g})) * a +"
    assert_withholds(planted(fit, ("pointwise", "lik[n] +=", f"lik[n] += {frozen}")), TERMS)


@pytest.mark.parametrize(
    "law",
    [
        "normal(a + p * mean(y[1:n]), s)",
        "normal(a + p * (y[n - 1] + y[n]) / 2, s)",
        "normal(a + p * y[n - 1], s * sqrt(1 + square(y[n])))",
    ],
)
def test_a_law_that_reads_its_own_value_has_no_results(law):
    fit = replace(CASES["series"], model=f"for (n in 2:N) y[n] ~ {law};").fit()
    for ask in (fit.log_likelihood, fit.posterior_predictive):
        with pytest.raises(sf.NotDerivableError):
            ask()


@pytest.mark.parametrize(
    "model",
    [
        "for (n in 2:N) y[n] ~ normal(a + p * mean(y[1:n - 1]), s);",
        "for (n in 1:N - 1) y[n] ~ student_t(5, a + p * y[n + 1], s);",
        "for (n in 1:N) y[n] ~ normal(a + p * (sum(y) - y[n]) / N, s);",
    ],
)
def test_a_law_may_read_other_values(model):
    fit = replace(CASES["series"], model=model).fit()
    assert not withheld(fit), messages(fit)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("sort_indices_desc(y_keep)", "sort_indices_desc(reverse(y_keep))"),
        ("sort_indices_desc(y_keep)", "linspaced_int_array(N, 1, N)"),
        ("sort_indices_desc", "sort_indices_asc"),
        ("b | 0, 2", "b | 2, 1"),
    ],
)
def test_a_wrong_program_for_refits_is_withheld(right, wrong):
    fit = planted(CASES["normal"].fit(), ("masked", right, wrong))
    assert_withholds(fit, {"masked"})
    with pytest.raises(sf.NotDerivableError, match="failed verification"):
        fit.kfold(2)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("normal", "= mu[n]", "= mu[n] + s / 10"),
        ("normal", "= mu[n]", "= mu[n % N + 1]"),
        ("logged", "/ 2", "* 0"),
        ("lognormal", "/ 2", "* 0"),
        ("truncated", "2 * log(s)", "log(s)"),
        ("counts", "exp(mu[n])", "mu[n]"),
        ("trials", "trials[n]", "1"),
        ("angles", "= mu[n]", "= -mu[n]"),
        ("rows", "[mu[n], -mu[n]]", "[-mu[n], mu[n]]"),
    ],
)
def test_a_wrong_expected_value_is_withheld(name, right, wrong):
    assert_withholds(planted(CASES[name].fit(), ("expected", right, wrong)), {"expected"})


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("logged", "+= -log(y[n])", "+= log(y[n])"),
        ("logged", "+= -log(y[n])", "+= 0"),
        ("logged", "+= -log(y[n])", "+= -log(y[n % N + 1])"),
        ("standardised", "abs(sd_y)", "sd(x)"),
        ("standardised", "abs(sd_y)", "sd_y * sqrt(1 - inv(N))"),
    ],
)
def test_a_wrong_jacobian_withholds_only_what_compares(name, right, wrong):
    fit = planted(CASES[name].fit(), ("layout", right, wrong))
    for ask in (fit.loo, fit.evidence, lambda: sf.compare({"a": fit, "b": fit})):
        with pytest.raises(sf.NotDerivableError, match=r"Jacobian .* failed verification"):
            ask()
    assert np.isfinite(fit.log_likelihood()["y"]).all()
    assert np.isfinite(fit.posterior_predictive()["posterior_predictive"]["y"]).all()


@pytest.mark.slow
def test_a_jacobian_that_is_counted_twice_is_withheld():
    fit = planted(CASES["own Jacobian"].fit(), ("layout", "+= log(y[n])", "+= 0"))
    assert "layout" in withheld(fit)


def test_replicates_of_a_top_coded_count_never_pass_the_top():
    model = """
    for (n in 1:N)
      if (y[n] < 3)
        y[n] ~ poisson(exp(a));
      else
        target += poisson_lccdf(2 | exp(a));
    """
    fit = Case(model, lambda rng, v: np.minimum(rng.poisson(1.5, len(v.x)), 3), COUNTS).fit()
    if "replicates" not in withheld(fit):
        assert fit.posterior_predictive()["posterior_predictive"]["y"].max() == 3


def test_a_law_by_hand_does_not_stand_untested(monkeypatch):
    monkeypatch.setattr(frequencies, "agree", lambda *_, **__: None)
    own = CASES["series"].fit()
    assert not withheld(own)
    assert "No identity could test the replicates" in messages(own)
    by_hand = replace(CASES["own density"], model="for (n in 2:N) y[n] ~ bell(p * y[n - 1], s);")
    assert_withholds(by_hand.fit(), SIMULATORS)


def test_replicates_are_scored_by_the_total_where_terms_are_withheld():
    fit = CASES["normal"].fit()
    misplaced = ("pointwise", "y_log_lik[n]", "y_log_lik[n % N + 1]")
    assert_withholds(right := planted(fit, misplaced), TERMS)
    assert "mean score of zero" in messages(right)
    wrong = planted(fit, misplaced, ("replicates", "mu, s)", "mu, 2 * s)"))
    assert_withholds(wrong, TERMS | SIMULATORS)


def test_each_certificate_is_made_once_and_only_when_wanted(monkeypatch):
    made, certify = [], register.Certificates._certify

    def counted(self, result, problem):
        made.append(result)
        return certify(self, result, problem)

    monkeypatch.setattr(register.Certificates, "_certify", counted)
    fit = CASES["normal"].fit()
    fit.summary()
    assert not made
    fit.log_likelihood()
    assert Result.POINTWISE in made and Result.REPLICATES not in made
    fit.to_arviz()
    pickle.loads(pickle.dumps(fit)).posterior_predictive()
    assert Result.REPLICATES in made and len(made) == len(set(made))


def test_a_failure_reaches_every_call_that_depends_on_it_and_no_other():
    fit = planted(CASES["normal"].fit(), ("replicates", "mu, s)", "mu, 2 * s)"))
    new = {"x": [0.0, 1.0]}
    for ask in (
        fit.posterior_predictive,
        fit.accuracy,
        lambda: fit.check("mean"),
        lambda: fit.predict(new),
        lambda: fit.predict(new, expected=True),
    ):
        with pytest.raises(sf.NotDerivableError, match="replicates failed verification"):
            ask()
    groups = fit.to_arviz().children
    assert "log_likelihood" in groups and "posterior_predictive" not in groups
    assert np.isfinite(fit.loo(warn=False).elpd)
    found = [f for f in fit.report().findings if f.check == "certificate"]
    assert [f.line for f in found if f.verdict == Verdict.WARNING] == [25]
    assert any("pointwise" in f.message for f in found if f.verdict == Verdict.PASS)


def test_a_loaded_fit_is_certified(tmp_path, monkeypatch):
    CASES["normal"].fit().save(tmp_path / "fit.nc")
    monkeypatch.setattr(frequencies, "agree", lambda *_, **__: False)
    with pytest.raises(sf.NotDerivableError, match="failed verification"):
        sf.load(tmp_path / "fit.nc").posterior_predictive()


def test_explain_says_what_will_vouch():
    problem = CASES["normal"].fit().problem
    explained = sf.Model(problem.source, problem.data, engine="stanli").explain()
    assert "expected values, if on the fit they are the means of the replicates" in str(explained)


@pytest.mark.validate
@pytest.mark.parametrize("name", CASES)
def test_right_results_are_seldom_withheld(name):
    """Each fit has five results. None lost in 3,000 puts the rate under 1 in 1,000, at 95%."""
    rng, lost = np.random.default_rng(list(name.encode())), []
    for seed in range(1, 2 + 3000 // (5 * len(CASES))):
        point = {"a": rng.normal(), "b": rng.normal(0, 0.7), "s": rng.lognormal(-0.3, 0.5)}
        point["p"], rows = rng.uniform(0.05, 0.9), int(rng.choice([3, 5, 10, 30, 100, 400]))
        fit = CASES[name].fit(rows, seed=seed, point=point)
        if withheld(fit):
            lost.append((rows, seed, point, messages(fit)))
    assert not lost


def test_multiplier_that_reads_the_outcome_withholds_nothing():
    code = """data {
      int N;
      array[N] int<lower=0> y;
    }
    transformed data {
      vector[N] precision = to_vector(y) + 1;
    }
    parameters {
      real<lower=0> tau;
      vector<multiplier=inv_sqrt(inv_square(tau) + precision)>[N] a;
    }
    model {
      tau ~ lognormal(0, 0.3);
      a ~ normal(0, tau);
      y ~ poisson_log(a);
    }"""
    y = [0, 3, 1, 7, 2, 1]
    fit = sf.Model.from_code(code, {"y": y}, engine="stanli").fit(progress=False)
    exact = stats.poisson.logpmf(y, np.exp(fit.posterior["a"]))
    np.testing.assert_allclose(fit.log_likelihood()["y"], exact)
