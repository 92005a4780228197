"""NUTS runs again when a shorter step or more draws are all that a fit lacks, and only then."""

import numpy as np
import pytest

import stanflow as sf

# The density falls so steeply beyond 1.5 that a long step there sometimes diverges.
WALL = """
parameters {
  real x;
}
model {
  x ~ std_normal();
  target += -exp(3 * (x - 1.5));
}"""
# With trees this shallow, the sampler moves along the ridge by small steps.
RIDGE = """
parameters {
  real a;
  real b;
}
model {
  a ~ std_normal();
  b ~ normal(a, 0.3);
}"""
SHALLOW = {"max_treedepth": 2, "metric": "diag_e"}
TWO_MODES = """
parameters {
  real x;
}
model {
  target += log_mix(0.5, normal_lpdf(x | -1.5, 0.1), normal_lpdf(x | 1.5, 0.1));
}"""


def fit(code, **settings):
    return sf.Model.from_code(code, engine="stanli").fit(progress=False, **settings)


def test_a_few_divergences_are_mended_by_a_shorter_step():
    assert fit(WALL, adapt_delta=0.8).diagnose().headline.check == "divergences"
    mended = fit(WALL)
    assert mended.diagnose().ok
    assert mended.info["settings"]["adapt_delta"] > 0.8
    assert "adapt_delta" not in mended.info["given"]
    assert "`adapt_delta` became" in " ".join(f.message for f in mended.diagnose().findings)


def test_chains_that_are_too_short_run_longer_and_keep_their_shape():
    assert fit(RIDGE, thin=1, **SHALLOW).diagnose().headline.check in ("ESS", "R-hat")
    mended = fit(RIDGE, **SHALLOW)
    assert mended.diagnose().ok
    assert mended.info["settings"]["thin"] > 1
    assert mended.posterior["a"].shape == (4, 1000)
    summary = mended.summary().loc["b"]
    assert summary["mean"] == pytest.approx(0, abs=4 * summary["mcse_mean"])
    assert summary["sd"] == pytest.approx(np.hypot(1, 0.3), rel=4 / np.sqrt(summary["ess_bulk"]))


def test_a_run_too_short_to_pass_is_not_repeated():
    assert "mended" not in fit(RIDGE, draws=100, **SHALLOW).info


def test_separate_modes_still_fail():
    failed = fit(TWO_MODES)
    assert not failed.diagnose().ok
    assert "mended" not in failed.info
