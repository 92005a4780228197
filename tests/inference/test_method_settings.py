"""One door for every method: the same kind of fit, and clear refusals."""

import numpy as np
import pytest
import xarray as xr
from inference.method_models import coin, model
from scipy import stats

import stanflow as sf
from stanflow.inference.registry import NAMES


@pytest.mark.parametrize("method", [name for name in NAMES if name != "nuts"])
def test_every_fit_repeats_saves_and_predicts(method, tmp_path):
    settings = {"chains": 2, "draws": 50} | ({"keep": 0.1} if method == "abc" else {})
    fit = coin().fit(method, seed=3, **settings)
    assert fit.posterior["pi"].shape == (2, 50)
    xr.testing.assert_equal(fit.posterior, coin().fit(method, seed=3, **settings).posterior)
    assert not fit.posterior.equals(coin().fit(method, seed=4, **settings).posterior)
    fit.save(tmp_path / "fit.nc")
    assert str(sf.load(tmp_path / "fit.nc").diagnose()) == str(fit.diagnose())
    assert fit.posterior_predictive()["posterior_predictive"]["Y"].shape == (2, 50)


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("metroplis", {}, "Did you mean 'metropolis'"),
        ("nuts", {"iter_sampling": 10}, "spelled 'draws'"),
        ("grid", {"warmup": 10}, "no setting 'warmup'"),
        ("slice", {"draws": 0}, "draws must be a whole number"),
        ("slice", {"draws": True}, "draws must be a whole number"),
        ("slice", {"seed": -1}, "seed must be"),
        ("slice", {"inits": {"p": 0.5}}, "inits names 'p'"),
        ("slice", {"inits": {"pi": 1.5}}, "strictly inside"),
        ("slice", {"inits": {"pi": [0.5, 0.5]}}, "one number"),
        ("grid", {"points": 1}, "2 or more"),
        ("grid", {"ranges": (0, 1)}, "must map"),
        ("grid", {"ranges": {"pi": (1, 0)}}, r"\(low, high\)"),
        ("grid", {"ranges": {"pi": (2, 3)}}, "zero at every point"),
        ("metropolis", {"step_size": -1}, "positive"),
        ("metropolis", {"proposal": lambda rng, v: v}, "Hastings"),
        ("metropolis", {"proposal": lambda rng, v: 0.5, "symmetric": True}, "values by name"),
        ("gibbs", {"update": "exact"}, "'slice' or 'metropolis'"),
        ("gibbs", {"conditionals": {}}, "no function for pi"),
        ("gibbs", {"conditionals": {"pi": lambda rng, v: 2.0}}, "forbid: pi = 2"),
        ("hmc", {"metric": "diag_e"}, "'unit_e' or 'dense_e'"),
        ("importance", {"proposal": {"pi": 3}}, "SciPy distribution for pi"),
        ("importance", {"proposal": {"pi": stats.uniform(2)}}, "zero at every proposal"),
        ("rejection", {"log_envelope": 0}, "give `proposal` too"),
        ("rejection", {"proposals": 100}, "of 100 proposals"),
        ("advi", {"algorithm": "full"}, "'fullrank' or 'meanfield'"),
        ("abc", {"keep": 0.1, "tolerance": 1}, "not both"),
        ("abc", {"summaries": "mean"}, "must be a function"),
        ("abc", {"summaries": lambda y: np.nan}, "must be finite"),
    ],
)
def test_bad_settings_are_named(method, settings, words):
    with pytest.raises(sf.StanflowError, match=words):
        coin().fit(method, **settings)


def test_simplex_has_no_own_scale():
    shares = model("""
    parameters {
      simplex[3] t;
    }
    model {
      t ~ dirichlet([20, 30, 50]');
    }
    """)
    with pytest.raises(sf.NotDerivableError, match="simplex such as 't'"):
        shares.fit("grid")
    assert shares.fit("laplace").diagnose().ok


def test_program_without_parameters_is_refused():
    with pytest.raises(sf.StanflowError, match="no parameters"):
        model("""
        generated quantities {
          real x = normal_rng(0, 1);
        }
        """).fit("metropolis")
