import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanflow as sf
from stanflow.comparison.comparable import require_comparable
from stanflow.comparison.ranking import conclude

COUNTS = "array[N] int y;"
LOOP = "for (n in {}:N) y[n] ~ normal({}, 1);"
VALUES = [0.5, 1.5, 2.0, 3.5, 4.0, 7.0]


def test_difference_and_paired_error_match_closed_forms(normal, y):
    tight = normal.fit(y, normal.code(prior="normal(0, 0.05)"), scale=0.05)
    result = sf.compare({"tight": tight, "wide": normal.fit(y)})
    gaps = normal.exact_loo(y, 0.05) - normal.exact_loo(y)
    assert list(result.table.index) == ["wide", "tight"]
    row = result.table.loc["tight"]
    assert row.elpd_diff == pytest.approx(gaps.sum(), abs=0.15)
    assert row.dse == pytest.approx(np.sqrt(len(y) * gaps.var(ddof=1)), rel=0.01)
    assert result.table.weight["wide"] > 0.9
    assert "wide predicts better than tight" in result.sentence
    assert "under 100 observations" in result.sentence
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["ok"]


@pytest.mark.parametrize("where", ["program", "with Jacobian", "table"])
def test_log_of_the_outcome_scores_as_the_lognormal(normal, y, where):
    lognormal = normal.fit(np.exp(y), normal.code("y ~ lognormal(mu, 1);"), values=y)
    statement = "log(y) ~ normal(mu, 1);"
    statement += " target += -sum(log(y));" if where == "with Jacobian" else ""
    logged = normal.fit(np.exp(y), normal.code(statement), values=y)
    fits = {"logged": normal.fit(y) if where == "table" else logged, "lognormal": lognormal}
    result = sf.compare(fits)
    exact = (normal.exact_loo(y) - y).sum()
    assert result.table.elpd.tolist() == pytest.approx([exact, exact], abs=0.1)
    assert result.table.dse.max() < 1e-8
    assert "about as well as" in result.sentence
    total = require_comparable({name: fit.problem for name, fit in fits.items()})["logged"].total
    assert total == pytest.approx(0 if where == "with Jacobian" else -y.sum())


@pytest.mark.parametrize("where", ["program", "table"])
def test_standardised_outcome_is_scored_in_its_own_units(normal, y, where):
    raw = 500 + 20 * y
    z = (raw - raw.mean()) / raw.std(ddof=1)
    code = normal.code("z ~ normal(mu, 1);", transformed="vector[N] z = (y - mean(y)) / sd(y);")
    scaled = normal.fit(raw, code, values=z) if where == "program" else normal.fit(z)
    plain = normal.fit(raw, normal.code("y ~ normal(500 + 20 * mu, 20);"), values=y)
    result = sf.compare({"plain": plain, "scaled": scaled})
    exact = normal.exact_loo(z) - np.log(raw.std(ddof=1))
    assert result.table.elpd["scaled"] == pytest.approx(exact.sum(), abs=0.1)
    assert result.table.elpd["plain"] == pytest.approx(
        (normal.exact_loo(y) - np.log(20)).sum(), abs=0.1
    )
    assert "Jacobian" in str(result)


def spec(likelihood="y ~ normal(mu, 1);", data="vector[N] y;", **values):
    return likelihood, data, values or {"y": VALUES}


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (spec(), spec(y=VALUES[:5]), "6 and 5 values"),
        (spec(), spec(y=VALUES[::-1]), "another order"),
        (spec(), spec(y=[*VALUES[:5], 7.5]), r"first at value 6 \(7 and 7.5\)"),
        (spec(), spec(y=np.sqrt(VALUES)), "write any transform in the program"),
        (spec(y=[1, 2, 3]), spec("y ~ poisson_log(mu);", COUNTS, y=[1, 2, 3]), "probabilities"),
        (
            spec(y=[0.0, 1.5, 2.0]),
            spec(
                """
                for (n in 1:N) {
                  if (y[n] == 0) target += bernoulli_logit_lpmf(1 | mu);
                  else target += bernoulli_logit_lpmf(0 | mu) + lognormal_lpdf(y[n] | mu, 1);
                }
                """,
                y=[0.0, 1.5, 2.0],
            ),
            "probabilities",
        ),
        (
            spec("y ~ bernoulli_logit(mu);", COUNTS, y=[1, 0, 1, 1]),
            spec("y ~ binomial_logit(2, mu);", COUNTS, y=[1, 2]),
            "aggregated",
        ),
        (
            spec(),
            spec(
                """
            y ~ normal(mu, 1);
            z ~ normal(mu, 1);
            """,
                "vector[N] y, z;",
                y=VALUES,
                z=VALUES,
            ),
            "same outcomes",
        ),
        (
            spec(),
            spec(
                "y ~ multi_normal([mu, mu]', identity_matrix(2));",
                "array[N] vector[2] y;",
                y=np.reshape(VALUES, (3, 2)),
            ),
            "holds 1 and 2 values",
        ),
        (spec(), spec(LOOP.format(2, "mu")), "term for value 1"),
        (spec(LOOP.format(2, "mu")), spec(LOOP.format(2, "mu * y[n - 1]")), "conditional"),
        (spec(), spec("for (n in 1:N) target += 2 * normal_lpdf(y[n] | mu, 1);"), "weights"),
        (
            spec(),
            spec(
                """
                for (n in 1:N) {
                  if (c[n]) target += normal_lccdf(y[n] | mu, 1);
                  else y[n] ~ normal(mu, 1);
                }
                """,
                "vector[N] y; array[N] int c;",
                y=VALUES,
                c=[0, 0, 0, 0, 0, 1],
            ),
            "censor",
        ),
        (spec(), spec("square(y - 2) ~ normal(mu, 1);"), "Jacobian|monotone"),
    ],
)
def test_what_cannot_be_compared_is_refused(normal, a, b, reason):
    fits = {
        name: normal.fit(values, normal.code(likelihood, data=data), values=[0.0])
        for name, (likelihood, data, values) in {"a": a, "b": b}.items()
    }
    with pytest.raises(sf.NotDerivableError, match=reason):
        sf.compare(fits)


def test_one_fit_is_no_comparison(normal, y):
    with pytest.raises(sf.StanflowError, match="at least two"):
        sf.compare({"a": normal.fit(y)})


def test_conditional_scores_are_compared_with_their_like(normal, y):
    fits = {
        name: normal.fit(y, normal.code(LOOP.format(2, f"mu + y[n - 1] / {by}")))
        for name, by in {"a": 50, "b": 99}.items()
    }
    assert "one-step-ahead conditional scores on 39 observations" in sf.compare(fits).sentence


def test_kfold_uses_the_same_folds_though_one_model_has_no_groups(normal, y):
    grouped = normal.code(data="vector[N] y; array[N] int g;")
    fits = {"a": normal.fit(y), "b": normal.fit({"y": y, "g": [2, 1] * 20}, grouped)}
    result = sf.compare(fits, group_by="g")
    exact = sum(normal.predictive(y[i::2]).logpdf(y[1 - i :: 2]).sum() for i in (0, 1))
    assert result.table.elpd.tolist() == pytest.approx([exact, exact], abs=0.25)
    assert "2-fold cross-validation by group" in result.sentence


def test_failed_fit_is_marked_in_the_sentence(normal, fit_of, y):
    apart = normal.fit(y).posterior["mu"].values + np.arange(4)[:, None] / 5
    fits = {"good": normal.fit(y), "bad": fit_of(normal.code(), {"y": y}, {"mu": apart})}
    with pytest.warns(UserWarning, match="bad: The chains disagree"):
        result = sf.compare(fits)
    assert not result.ok
    assert "did not pass" in result.sentence


def test_weights_survive_scores_too_small_to_exponentiate(y):
    code = """data {{
      int N;
      vector[N] y;
    }}
    model {{
      y ~ normal({}, 1);
    }}"""
    far = np.append(y, 60)
    fits = {
        str(mean): sf.Model.from_code(code.format(mean), {"y": far}, engine="stanli").fit()
        for mean in (1, 4)
    }
    table = sf.compare(fits).table
    grid = np.linspace(1e-6, 1 - 1e-6, 2001)[:, None]
    mixed = np.logaddexp(
        *(np.log(w) + stats.norm.logpdf(far, m) for w, m in ((grid, 1), (1 - grid, 4)))
    )
    assert table.weight["1"] == pytest.approx(grid[mixed.sum(axis=1).argmax(), 0], abs=0.005)


@pytest.mark.parametrize(
    ("gap", "se", "words"),
    [(3.9, 0.1, "about as well as"), (9, 5, "not clearly better than"), (11, 5, "better than")],
)
def test_sentence_follows_the_difference_and_its_error(gap, se, words):
    table = pd.DataFrame({"elpd_diff": [0, -gap], "dse": [0, se]}, ["a", "b"])
    assert f"a predicts {words} b" in conclude(table, "LOO", 500)


def test_page_keeps_names_as_text(normal, y, tmp_path):
    fits = {"<script>$a_$": normal.fit(y), "模型\x1b[2J": normal.fit(y, seed=1)}
    result = sf.compare(fits)
    html = result.report(tmp_path / "new" / "comparison.html").read_text(encoding="utf-8")
    assert "<script>" not in html
    assert "&lt;script&gt;$a_$" in html
    assert html.count("<img") == 2
    assert "\x1b" not in html + str(result)
