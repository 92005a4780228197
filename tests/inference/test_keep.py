"""`keep` leaves variables out of a fit, and changes nothing else."""

import numpy as np
import pytest
import xarray as xr
from inference import hierarchies
from scipy import stats

import stanflow as sf
from stanflow import engines
from stanflow.language import Source, parse

X = np.linspace(-1, 1, 30)
DATA = {"x": X, "y": np.random.default_rng(1).normal(1 + 2 * X, 1)}
LINE = """data { int N; vector[N] x; vector[N] y; }
parameters { real a; real b; }
transformed parameters {
  vector[N] mu = a + b * x;
  real<lower=0> spread = exp(b);
}
model {
  y ~ normal(mu, 1);
}
generated quantities {
  vector[N] log_lik;
  for (n in 1:N) {
    real total = normal_lpdf(y[n] | mu[n], 1);
    log_lik[n] = total;
  }
  real total = sum(log_lik);
  real n = N;
}"""
RANDOM = LINE.replace("real n = N;", "array[N] real y_rep = normal_rng(mu, 1);")
QUICK = {"draws": 500, "progress": False}


def model(code=LINE, engine="stanli"):
    return sf.Model.from_code(code, DATA, engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_the_draws_that_are_kept_are_those_of_the_whole_fit(engine):
    line = model(engine=engine)
    whole, fit = line.fit(**QUICK), line.fit(keep=["total", "n"], **QUICK)
    assert list(fit.posterior) == ["a", "b", "total", "n"]
    assert fit.info["dropped"] == ["mu", "spread", "log_lik"]
    xr.testing.assert_allclose(fit.posterior, whole.posterior[list(fit.posterior)], rtol=1e-9)
    assert fit.problem.withheld is None


def test_a_saved_fit_without_them_has_the_same_scores_and_its_own_program(tmp_path):
    whole = model(RANDOM).fit(**QUICK)
    model(RANDOM).fit(keep=[], **QUICK).save(tmp_path / "fit.nc")
    fit = sf.load(tmp_path / "fit.nc")
    assert list(fit.posterior) == ["a", "b"]
    assert fit.problem.source.text == whole.problem.source.text
    assert fit.loo().elpd == pytest.approx(whole.loo().elpd)
    assert fit.report().ok
    only = model(RANDOM).fit(keep="y_rep", **QUICK).posterior
    noise = only["y_rep"].values - only["a"].values[..., None] - only["b"].values[..., None] * X
    assert noise.std() == pytest.approx(1, abs=4 / np.sqrt(2 * noise.size))


@pytest.mark.parametrize("method", ["laplace", "metropolis"])
def test_other_methods_keep_the_same_draws(method):
    whole, fit = (model().fit(method, keep=keep, **QUICK) for keep in (None, "total"))
    xr.testing.assert_allclose(fit.posterior, whole.posterior[["a", "b", "total"]])
    assert fit.diagnose().ok == whole.diagnose().ok


def test_a_reparameterized_fit_keeps_its_effects():
    schools = hierarchies.model("eight_schools", "stanli")
    more = "transformed parameters { vector[8] gap = theta - mu; }\nmodel {"
    code = schools.code.replace("model {", more) + "generated quantities { real top = max(gap); }"
    fit = sf.Model.from_code(code, schools.data, engine="stanli").fit(keep=["top"], progress=False)
    draws = fit.posterior
    assert list(draws) == ["mu", "tau", "theta", "top"]
    assert fit.info["reparameterized"] == ["theta"]
    assert fit.problem.withheld is None
    np.testing.assert_allclose(draws["top"], draws["theta"].values.max(axis=2) - draws["mu"])


@pytest.mark.parametrize("block", ["transformed parameters", "generated quantities"])
def test_a_log_lik_that_nothing_can_replace_is_computed_again(block):
    terms = "vector[N] log_lik; for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | a, 1);"
    blocks = [
        f"{block} {{ {terms} }}",
        "model { target += -dot_self(y - a) / 2 - N * log(2 * pi()) / 2; }",
    ]
    blocks = blocks[::-1] if block == "generated quantities" else blocks
    code = "data { int N; vector[N] x; vector[N] y; } parameters { real a; }" + "".join(blocks)
    fit = model(code).fit(keep=[], **QUICK)
    assert not isinstance(fit.problem.derivation.pointwise, str)
    expected = stats.norm.logpdf(DATA["y"], fit.posterior["a"].values[..., None])
    np.testing.assert_allclose(*fit.log_likelihood().data_vars.values(), expected)
    assert fit.loo(warn=False).n_data_points == len(X)
    assert "log_lik" not in fit.posterior


@pytest.mark.parametrize(
    ("keep", "message"),
    [(["log_lk"], "'log_lk'.*log_lik"), (["x"], "not a transformed"), (0.5, "must list")],
)
def test_what_cannot_be_kept_is_refused(keep, message):
    for method in ("nuts", "laplace"):
        with pytest.raises(sf.StanflowError, match=message):
            model().fit(method, keep=keep)


@pytest.mark.parametrize(
    ("block", "written"),
    [
        ("real u = a; real k = b; real v = u * k;", "k"),
        ("real k = a; real u = k; k = b; real v = u;", "k u"),
        ("real u = a; real k = u + b; u = 2 * b; real v = u;", "u k"),
        ("real u = pull_lp(a); real k = b; real v = u;", "u k"),
        ("real<lower=0> u = a; real k = b; real v = u;", "u k"),
        ('real k = b; real v = a; real u = 0; if (v < 0) reject("negative");', "k"),
        ("real v = 0; for (k in 1:2) v += a; real k = b;", "v k"),
    ],
)
def test_moving_transformed_parameters_keeps_the_density(block, written):
    source = Source.from_code(
        "functions { real pull_lp(real x) { target += -x^2; return x; } }"
        f"parameters {{ real a; real b; }} transformed parameters {{ {block} }}"
        "model { [a, b] ~ normal(v + k, 1); }"
    )
    lean = engines.without_outputs(source, ("u", "v"))
    assert engines.optional_outputs(parse(lean)) == written.split()
    points = np.random.default_rng(1).normal(size=(10, 2))
    before, after = (engines.Evaluator(each.text, {}) for each in (source, lean))
    np.testing.assert_allclose(after.log_densities(points), before.log_densities(points))


def test_a_jacobian_adjustment_stays_in_its_block():
    code = "parameters { real a; } transformed parameters { real u = a; jacobian += u; }"
    assert engines.without_outputs(Source.from_code(code), ("u",)).text == code


def test_a_statement_that_moved_keeps_its_line():
    lean = engines.without_outputs(Source.from_code(LINE), ("mu", "log_lik"))
    lines = dict(zip(map(str.strip, lean.text.split("\n")), lean.origins, strict=True))
    assert lines["y ~ normal(mu, 1);"] == ("<code>", 8)
    assert lines["vector[N] mu = a + b * x;"] == ("<code>", 4)


def test_the_pilot_has_the_same_density_without_its_many_transformed_parameters():
    x = np.linspace(-1, 1, 2500)
    problem = sf.Model.from_code(LINE, {"x": x, "y": 2 * x}, engine="stanli").problem
    explorer = engines.Explorer(problem.source.text, problem.data, seed=1)
    log_densities, _ = explorer.log_densities_and_gradients(np.array([[0.0, 2.0], [1.0, 2.0]]))
    assert log_densities[0] - log_densities[1] == pytest.approx(2500 / 2)
