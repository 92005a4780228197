"""Scores that would be silently wrong: other data in refits, other weights, untrusted draws."""

import warnings

import numpy as np
import pytest

import stanflow as sf
from stanflow.comparison.cross_validation import assessment
from stanflow.diagnostics import trust

CALLS = {
    "loo": lambda fit: fit.loo(),
    "kfold": lambda fit: fit.kfold(2, progress=False),
    "accuracy": lambda fit: fit.accuracy(),
    "sensitivity": lambda fit: fit.sensitivity(),
}


@pytest.fixture(scope="module")
def unmixed(normal, fit_of, y):
    mu = np.random.default_rng(0).normal(y.mean(), 0.03, (4, 1000)) + 0.1 * np.arange(4)[:, None]
    return fit_of(normal.code(), {"y": y}, {"mu": mu})


def test_refits_keep_the_random_numbers_of_transformed_data(normal, y):
    code = normal.code(
        "y ~ normal(mu + c, 1);", prior="normal(-c, 3)", transformed="real c = normal_rng(0, 5);"
    )
    score = sf.Model.from_code(code, {"y": y}, engine="stanli").fit().kfold(2)
    for fold in (1, 2):
        held = score.folds.values == fold
        exact = normal.predictive(y[~held]).logpdf(y[held])
        assert score.elpd_i.values[held] == pytest.approx(exact, abs=0.06)


def test_weights_must_agree(normal, y):
    def weighted(w):
        statement = "for (n in 1:N) target += w[n] * normal_lpdf(y[n] | mu, 1);"
        code = normal.code(statement, data="vector[N] y; vector[N] w;")
        return normal.fit({"y": y, "w": w}, code)

    w = np.r_[0, np.ones(len(y) - 1)]
    score = sf.compare({"a": weighted(w), "b": weighted(w)}).scores["a"]
    assert score.n_data_points == len(y) - 1
    assert "1 row of weight 0" in str(score)
    assert not score.warning
    with pytest.raises(sf.NotDerivableError, match="weights differ, first at value 2"):
        sf.compare({"a": weighted(w), "b": weighted(w / 2)})
    with pytest.raises(sf.NotDerivableError, match="weights differ, first at value 1"):
        sf.compare({"a": weighted(w), "b": weighted(np.ones(len(y)))})


@pytest.mark.slow
def test_a_row_of_weight_0_is_no_observation(normal, y):
    w = np.arange(len(y)) % 2
    statement = "for (n in 1:N) target += w[n] * normal_lpdf(y[n] | mu, 1);"
    code = normal.code(statement, data="vector[N] y; vector[N] w;")
    fit = sf.Model.from_code(code, {"y": y, "w": w}, engine="stanli").fit(progress=False)
    kept = y[w == 1]
    exact = np.array([normal.predictive(np.delete(kept, i)).logpdf(v) for i, v in enumerate(kept)])
    for score in (fit.loo(), fit.kfold(len(kept), progress=False)):
        assert score.n_data_points == len(kept)
        assert score.elpd_i.values == pytest.approx(exact, abs=0.06)
        assert score.se == pytest.approx(np.sqrt(len(kept)) * exact.std(), rel=0.1)


@pytest.mark.parametrize("name", CALLS)
def test_only_untrusted_draws_raise_a_warning(name, unmixed, normal, y):
    with pytest.warns(UserWarning, match="cannot be trusted") as caught:
        result = CALLS[name](unmixed)
    assert caught[0].filename == __file__
    assert name == "accuracy" or result.findings[0].verdict == "failure"
    assert name not in ("loo", "kfold") or result.warning
    with warnings.catch_warnings(action="error"):
        CALLS[name](normal.fit(y))


def test_draws_that_could_not_be_checked_are_not_compared_in_silence(normal, y):
    rough = sf.Model.from_code(normal.code(), {"y": y}, engine="stanli").fit("abc")
    with pytest.warns(UserWarning, match="abc: .*cannot be trusted"):
        result = sf.compare({"exact": normal.fit(y), "abc": rough})
    assert not result.ok
    assert "abc did not pass" in result.sentence


def test_the_report_does_not_diagnose_again_for_its_scores(unmixed, monkeypatch):
    calls = []
    monkeypatch.setattr(trust, "diagnose", lambda *fit: calls.append(fit))
    unmixed.report()
    assert not calls


def test_loo_pit_is_calm_when_its_seed_also_simulated_the_data(fit_of):
    y = (np.random.default_rng(7).uniform(size=400) < 0.5).astype(int)
    code = """data {
      int N;
      array[N] int y;
    }
    parameters {
      real<lower=0, upper=1> p;
    }
    model {
      y ~ bernoulli(p);
    }"""
    p = np.random.default_rng(0).beta(1 + y.sum(), 401 - y.sum(), (4, 250))
    fit = fit_of(code, {"y": y}, {"p": p})
    findings = assessment.assess(fit.problem, fit.tree, seed=7).findings
    assert [f.verdict for f in findings if f.check == "loo_pit"] == ["pass"]


def test_unknown_options_are_blamed_on_the_call_that_was_made(normal, y):
    fit = normal.fit(y)
    for call in (fit.evidence, fit.report):
        with pytest.raises(TypeError, match=rf"\.{call.__name__}\(\) .* 'alpha'"):
            call(alpha=2)
    with pytest.raises(sf.StanflowError, match="alpha must be a function of the parameters"):
        fit.sensitivity(alpha=2)
    with pytest.raises(sf.StanflowError, match="give one of them"):
        sf.compare({"a": fit, "b": fit}, k=2, refit=True)


def test_accuracy_needs_observations(normal):
    with pytest.raises(sf.NotDerivableError, match="no observations"):
        normal.fit(np.zeros(0)).accuracy()
