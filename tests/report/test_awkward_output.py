"""Programs whose output has tripped up other tools, from the fit to the saved file and report."""

import numpy as np
import pytest

import stanflow as sf

AWKWARD = """
data { int N; vector[N] y; int one; int none; }
parameters {
  simplex[40] w;
  real<offset=1e9, multiplier=0.01> mu;
  vector[one] b;
  vector[none] absent;
  cholesky_factor_corr[3] L;
}
model {
  w ~ dirichlet(rep_vector(0.3, 40));
  mu ~ normal(1e9, 0.01);
  b ~ normal(0, 1);
  absent ~ normal(0, 1);
  L ~ lkj_corr_cholesky(2);
  y ~ normal(b[1], 1);
}
generated quantities {
  tuple(real, vector[2]) t = (7.0, [8, 9]');
  complex_vector[2] z = [1 + 2i, 3 + 4i]';
  array[2] matrix[3, 4] m;
  for (a in 1:2) for (i in 1:3) for (j in 1:4) m[a, i, j] = 100 * a + 10 * i + j;
}
"""
FAILING = """
data { int N; vector[N] y; }
parameters { real u; }
model { u ~ normal(0, 1); y ~ normal(u, 10); }
generated quantities {
  real echo = u;
  real<lower=0> v = u;
  if (u > 1) reject("too large");
}
"""
Y = np.array([0.3, -1.2, 0.8, 0.1, -0.4, 0.9])


def unchecked(report):
    return [f.message for f in report.findings if f.verdict == "not checked"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The fit as it comes back from its file."""
    path = tmp_path_factory.mktemp("awkward") / "fit.nc"
    sf.Model.from_code(AWKWARD, {"y": Y, "one": 1, "none": 0}).fit().save(path)
    return sf.load(path)


@pytest.mark.slow
def test_rounding_neither_breaks_a_simplex_nor_flattens_a_large_mean(awkward):
    np.testing.assert_allclose(awkward.posterior["w"].values.sum(-1), 1, atol=1e-13)
    row = awkward.summary().loc["mu"]
    assert row["mean"] == pytest.approx(1e9, abs=5 * row["mcse_mean"])
    assert row["sd"] == pytest.approx(0.01, rel=0.1)
    assert np.isfinite(awkward.log_likelihood()["y"]).all()


def test_tuples_complex_numbers_and_matrix_cells_keep_their_values(awkward):
    means = awkward.summary()["mean"]
    expected = {"t.1": 7, "t.2[1]": 8, "t.2[2]": 9, "z.real[2]": 3, "z.imag[1]": 2, "m[2,3,1]": 231}
    assert {name: means[name] for name in expected} == expected


def test_length_one_stays_a_vector_and_an_empty_one_breaks_nothing(awkward):
    assert awkward.posterior["b"].shape == (4, 1000, 1)
    row = awkward.summary().loc["b[1]"]
    assert row["mean"] == pytest.approx(Y.sum() / 7, abs=5 * row["mcse_mean"])


def test_awkward_output_gets_a_whole_report(awkward, tmp_path):
    report = awkward.report(tmp_path / "report.html")
    assert awkward.diagnose().ok
    assert not unchecked(report)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_failed_generated_quantities_are_counted_aligned_and_spoil_nothing(engine, tmp_path):
    sf.Model.from_code(FAILING, {"y": Y}, engine=engine).fit().save(tmp_path / "fit.nc")
    fit = sf.load(tmp_path / "fit.nc")
    u, echo = (fit.posterior[name].values for name in ("u", "echo"))
    kept = np.isfinite(echo)
    assert kept[(u >= 0) & (u <= 1)].all()
    np.testing.assert_array_equal(echo[kept], u[kept])
    assert np.isnan(fit.summary().loc["v", "mean"])
    exact = -0.5 * ((Y - u[..., None]) / 10) ** 2 - np.log(10 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(fit.log_likelihood()["y"], exact)
    report = fit.report(tmp_path / "report.html")
    failed = int(np.isnan(fit.posterior["v"]).sum())
    assert any(f"in {failed} of" in f.message.replace(",", "") for f in report.findings)
    assert not unchecked(report)
