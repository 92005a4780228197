"""`inits="pathfinder"` starts each chain at a draw from a path of its own."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from inference import hierarchies

import stanflow as sf
from stanflow import engines
from stanflow.inference.nuts import pathfinder_starts

MIXTURE = """data { real near; real far; real weight; }
parameters { real a; }
model { target += log_mix(weight, normal_lpdf(a | near, 0.5), normal_lpdf(a | far, 0.5)); }"""
SETTINGS = {"inits": "pathfinder", "progress": False}


@pytest.mark.slow
def test_the_chains_start_apart_and_in_the_bulk(monkeypatch):
    samplers, sample = [], engines.sample
    monkeypatch.setattr(
        engines, "sample", lambda *a, **k: samplers.append(a[2]) or sample(*a, **k), raising=False
    )
    fit = sf.Model.from_code(MIXTURE, {"near": 500, "far": 500, "weight": 0.5}).fit(
        warmup=200, **SETTINGS
    )
    starts = np.array([start["a"] for start in samplers[0].inits])
    assert len(set(starts)) == 4
    assert starts == pytest.approx(500, abs=2.5)
    draws = fit.posterior["a"].values
    assert draws.mean() == pytest.approx(500, abs=4 * array_stats.mcse(draws))
    assert "Pathfinder" in fit.info["chosen"]


def test_a_mode_beyond_the_starting_points_still_fails_the_fit():
    fit = sf.Model.from_code(MIXTURE, {"near": 0, "far": 8, "weight": 0.5}).fit(**SETTINGS)
    assert set(fit.posterior["a"].mean("draw").values.round()) == {0, 8}
    assert not fit.diagnose().ok


@pytest.mark.slow
def test_a_centred_hierarchy_is_still_reparameterized():
    fit = hierarchies.model("eight_schools").fit(**SETTINGS)
    assert fit.info["reparameterized"] == ["theta"]
    assert fit.diagnose().ok


def test_where_pathfinder_cannot_run_the_error_says_so(monkeypatch):
    with pytest.raises(sf.EngineError, match="found no start"):
        sf.Model.from_code(MIXTURE, {"near": 0, "far": 0, "weight": 2}).fit(**SETTINGS)
    model = sf.Model.from_code(MIXTURE, {"near": 0, "far": 0, "weight": 0}, engine="stanli")
    with pytest.raises(sf.StanflowError, match="NUTS also takes 'pathfinder'"):
        model.fit("metropolis", **SETTINGS)
    monkeypatch.setattr(pathfinder_starts, "obstacle", lambda: "There is no compiler.")
    with pytest.raises(sf.EngineError, match="needs CmdStan"):
        model.fit(**SETTINGS)


def test_the_method_runs_from_given_starts_and_says_that_it_sought_no_other_mode():
    model = sf.Model.from_code(MIXTURE, {"near": 0, "far": 40, "weight": 0.5})
    fit = model.fit("pathfinder", inits={"a": 39.0})
    assert fit.posterior["a"].mean() == pytest.approx(40, abs=4 * 0.5 / np.sqrt(2000))
    assert "no other mode was sought" in str(fit.diagnose())
    with pytest.raises(sf.StanflowError, match="inits names 'b'"):
        model.fit("pathfinder", inits={"b": 1})
