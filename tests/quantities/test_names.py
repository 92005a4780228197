"""A program may use the names of ArviZ's axes, and what is handed out is a copy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanflow as sf
from stanflow.cli.commands.fit.predictions import tabulate

CODE = """
data {{
  int N;
  vector[N] {x};
  array[N] int<lower=0, upper=1> {y};
}}
parameters {{
  vector[2] {b};
}}
model {{
  {b} ~ normal(0, 1);
  {y} ~ bernoulli_logit({b}[1] + {b}[2] * {x});
}}
generated quantities {{
  real {q} = exp({b}[2]);
}}
"""
PLAIN = {name: name for name in "xybq"}


def model_with(**names):
    names = PLAIN | names
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    table = pd.DataFrame({names["x"]: x, names["y"]: rng.logistic(x) > 0})
    return sf.Model.from_code(CODE.format(**names), table, engine="stanli")


def numbers(model, path, x):
    model.fit(draws=500).save(path)
    fit = sf.load(path)
    report = fit.report()
    assert report.html
    (predicted,) = fit.predict({x: [1.0]}, expected=True).values()
    (replicates,) = fit.to_arviz()["posterior_predictive"].data_vars.values()
    approximate = model.fit("laplace")
    values = [
        *fit.summary()["mean"],
        *approximate.summary()["mean"],
        *(fit.loo().elpd, fit.evidence().log_value, fit.check("mean").p_upper),
        *(predicted.mean(), replicates.mean(), fit.sensitivity().table.prior.sum()),
    ]
    findings = (*report.findings, *approximate.diagnose().findings)
    return np.array(values, float), [(finding.check, finding.verdict) for finding in findings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        {"b": "draw", "q": "chain", "x": "sample"},
        {"y": "draw", "x": "chain", "q": "sample"},
        {"b": "chain", "y": "sample", "q": "draw"},
        {"q": "b_dim_0"},
    ],
    ids=str,
)
def test_the_names_of_variables_change_no_result(names, tmp_path):
    expected = numbers(model_with(), tmp_path / "plain.nc", "x")
    found = numbers(model_with(**names), tmp_path / "named.nc", names.get("x", "x"))
    np.testing.assert_allclose(found[0], expected[0])
    assert found[1] == expected[1]


@pytest.mark.slow
def test_a_variable_named_like_an_axis_keeps_its_name_where_it_can():
    model = model_with(b="draw", q="chain")
    fit = model.fit(draws=100)
    summary = fit.summary(slope=lambda p: p.draw[..., 1])
    assert list(summary.index) == ["draw[1]", "draw[2]", "chain", "slope"]
    assert fit.posterior["chain__"].dims == ("chain", "draw")
    assert "draw[1]" in model.calibrate(simulations=20).report().html


def test_changing_what_is_handed_out_changes_no_saved_fit(tmp_path):
    model = model_with()
    fit = model.fit()
    fit.save(tmp_path / "before.nc")
    model.data["x"][0] += 4
    fit.posterior["b"].values.sort(axis=1)
    for tree in (fit.to_arviz(), fit.posterior_predictive(), model.prior_predictive(draws=10)):
        for group in tree.children.values():
            for variable in group.data_vars.values():
                variable.values[...] = 0
    fit.save(tmp_path / "after.nc")
    assert (tmp_path / "after.nc").read_bytes() == (tmp_path / "before.nc").read_bytes()
    assert fit.loo().elpd == sf.load(tmp_path / "before.nc").loo().elpd


def test_the_shell_predicts_a_category_that_is_named_like_an_axis():
    code = """
    data {
      int N;
      int K;
      array[N] int<lower=1, upper=K> draw;
      vector[N] x;
    }
    parameters {
      vector[K] b;
    }
    model {
      b ~ std_normal();
      for (n in 1:N)
        draw[n] ~ categorical_logit(b * x[n]);
    }
    """
    table = pd.DataFrame({"draw": list("abcabcaab"), "x": np.linspace(-1, 1, 9)})
    fit = sf.Model.from_code(code, table, engine="stanli").fit(draws=100)
    lines = tabulate(fit, {"x": [0.0]}, {}, 0.9)
    assert list(lines["outcome"]) == ["draw"] * 3
    np.testing.assert_allclose(lines["probability"], 1 / 3)


def test_names_that_cpp_reserves_are_kept():
    code = """data { int N; vector[N] y; real class; }
    parameters { real new; }
    model { y ~ normal(new, class); }
    generated quantities { real delete = new + 1; }"""
    fit = sf.Model.from_code(code, {"y": [1.0, 2], "class": 2.0}, engine="stanli").fit()
    new = fit.posterior["new"].values
    np.testing.assert_allclose(fit.posterior["delete"], new + 1)
    expected = stats.norm.logpdf([1, 2], new[..., None], 2)
    np.testing.assert_allclose(fit.log_likelihood()["y"], expected)
