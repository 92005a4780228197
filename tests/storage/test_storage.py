"""Saved fits: whole, portable, and refused where they are not what was saved."""

import random
import shutil
import time
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import stanflow as sf
from stanflow.language import Source
from stanflow.storage import netcdf

CODE = """
data {
  int N, J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
  real limit;
}
parameters { vector[J] a; }
model {
  #include prior.stan
  y ~ normal(a[g], 1); // σ is known
}
generated quantities {
  array[2] int signs = {a[1] > 0, a[2] > 0};
  real gap = a[1] > 0 ? not_a_number() : limit;
}
"""
LABELS = ["=1+1", "a/b $5_$6", "Beyoncé 東京"]


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "m.stan").write_text(CODE, encoding="utf-8")
    (folder / "prior.stan").write_text("a ~ normal(0, 3);")
    data = {"g": LABELS * 2, "y": [0.1, 1 / 3, 2, -1, 5e-324, 3], "limit": np.inf}
    model = sf.Model(folder / "m.stan", data, outcomes="y", engine="stanli")
    shutil.rmtree(folder)
    return model.fit(chains=2, draws=50)


@pytest.fixture
def saved(fit, tmp_path):
    fit.save(tmp_path / "größe fit.nc")
    return tmp_path / "größe fit.nc"


def test_a_saved_fit_comes_back_the_same_without_its_files(fit, saved):
    problem, tree = netcdf.load(saved)
    xr.testing.assert_identical(tree, fit.tree)
    assert tree["sample_stats"]["diverging"].dtype == bool
    assert sorted(tree["posterior"]["J"].values) == sorted(LABELS)
    assert problem.source == fit._problem.source
    assert (problem.name, problem.engine, problem.chosen_outcomes) == ("m", "stanli", ("y",))
    np.testing.assert_equal(problem.data, fit._problem.data)


def test_a_loaded_fit_can_be_saved_over_its_own_file(fit, saved):
    sf.load(saved).save(saved)
    xr.testing.assert_identical(sf.load(saved).tree, fit.tree)
    assert list(saved.parent.iterdir()) == [saved]


def test_the_file_does_not_depend_on_when_it_was_saved(fit, saved):
    first = saved.read_bytes()
    time.sleep(1.1)  # HDF5 can stamp each group with the time, to the second
    fit.save(saved)
    assert saved.read_bytes() == first


def test_plain_arviz_opens_it(fit, saved):
    import arviz

    with arviz.from_netcdf(saved) as tree:
        means = arviz.summary(tree, var_names="a", kind="stats", round_to="none")["mean"]
        assert "y ~ normal(a[g], 1);" in tree["stanflow"].attrs["program"]
    np.testing.assert_allclose(means, fit.posterior["a"].mean(("chain", "draw")))


def test_a_newer_format_is_refused(fit, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(netcdf, "FORMAT", netcdf.FORMAT + 1)
        fit.save(saved)
    with pytest.raises(sf.DataError, match="Upgrade stanflow"):
        sf.load(saved)


def damaged_copies(content):
    """Cut short, with a byte changed, with a block of zeros, with a piece lost, and with more."""
    places = random.Random(1).sample(range(len(content) - 100), 40)
    for at in (0, 1, 8, *places, len(content) - 73, len(content) - 1):
        yield content[:at]
        yield content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]
        yield content[:at] + bytes(512) + content[at + 512 :] + b"\n"
        yield content[:at] + content[at + 50 :]


@pytest.mark.slow
def test_a_damaged_file_never_reaches_hdf5(fit, saved, monkeypatch):
    content = saved.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", lambda *_, **__: None)
    for owner, name in ((h5py.h5f, "open"), (h5py.h5f, "is_hdf5")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("HDF5 was given the file"))
    for damaged in damaged_copies(content):
        saved.write_bytes(damaged)
        with pytest.raises(sf.DataError, match="damaged"):
            sf.load(saved)
        with suppress(sf.StanflowError):
            fit.save(saved)


def test_a_fit_replaces_a_damaged_one_only_if_that_is_known_for_a_fit(fit, saved):
    content = saved.read_bytes()
    for known in (b"", bytes(1000) + content[1000:]):
        saved.write_bytes(known)
        fit.save(saved)
        xr.testing.assert_identical(sf.load(saved).tree, fit.tree)
    saved.write_bytes(content[:1000])
    with pytest.raises(sf.StanflowError, match="or is a damaged one"):
        fit.save(saved)
    assert saved.read_bytes() == content[:1000]


def test_a_changed_draw_label_or_datum_is_noticed(fit, saved):
    content = saved.read_bytes()
    for part in (fit.posterior["a"].values[0, 7].tobytes(), b"a/b $5_$6", b"0.3333333333"):
        damaged = bytearray(content)
        damaged[content.index(part) + random.Random(1).randrange(len(part))] ^= 1
        saved.write_bytes(damaged)
        with pytest.raises(sf.DataError, match="damaged"):
            sf.load(saved)


def test_other_files_are_neither_opened_nor_overwritten(fit, tmp_path):
    fit.tree.to_netcdf(tmp_path / "arviz.nc", engine="h5netcdf")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sf.DataError, match="not saved by stanflow"):
        sf.load(tmp_path / "arviz.nc")
    with pytest.raises(sf.DataError, match="No such file"):
        sf.load(tmp_path / "gone.nc")
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(sf.StanflowError, match="is not a stanflow fit"):
            fit.save(path)
        assert path.read_bytes() == before


def test_a_failed_write_leaves_the_earlier_fit(fit, saved):
    resource = pytest.importorskip("resource")
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(sf.StanflowError, match="cannot save the fit"):
            fit.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_fit_of_the_first_format_still_predicts_and_reports():
    """Never make this file again: it stands for the fits that people have kept."""
    fit = sf.load(Path(__file__).with_name("format-1.nc"))
    assert fit.posterior["sigma"].mean() == pytest.approx(0.31240907325815065, rel=1e-12)
    a, b = fit.posterior["a"].sel(J="Malmö").values, fit.posterior["b"].values
    new = {"town": ["Malmö"], "size": [10], "kind": ["house"]}
    predicted = fit.predict(new, expected=True)["y"].values[..., 0]
    np.testing.assert_allclose(predicted, a + b @ [10 - 6.5, 1])
    assert "Malmö" in fit.report().html


def test_a_fit_of_the_second_format_still_predicts_and_reports():
    """Never make this file again either."""
    fit = sf.load(Path(__file__).with_name("format-2.nc"))
    assert fit.posterior["b"].mean() == pytest.approx(0.25182806051925444, rel=1e-12)
    z, b = fit.posterior["z"].sel(T=["2001", "2002", "2003"]).values, fit.posterior["b"].values
    new = {"year": [2003], "age": [20], "smoker": ["yes"]}
    predicted = fit.predict(new, expected=True)["y"].values[..., 0]
    np.testing.assert_allclose(predicted, z.sum(axis=-1) + b @ [4, 0, 1])
    assert "I(((age - 40) / 10) ^ 2)" in fit.report().html


def test_a_stored_formula_is_never_run_as_python(tmp_path):
    problem, tree = netcdf.load(Path(__file__).with_name("format-1.nc"))
    python = f"open({(tmp_path / 'ran').as_posix()!r}, 'w')"
    binding = type(problem.binding).from_json(
        problem.binding.to_json().replace("center(size)", python)
    )
    netcdf.save(replace(problem, binding=binding), tree, tmp_path / "fit.nc")
    with pytest.raises(sf.DataError):
        sf.load(tmp_path / "fit.nc").predict({"town": ["Lund"], "size": [1], "kind": ["flat"]})
    assert not (tmp_path / "ran").exists()


def test_a_stored_program_cannot_include_a_local_file(fit, tmp_path):
    (tmp_path / "local.stan").write_text("model { }")
    source = Source.verbatim(f"#include {tmp_path / 'local.stan'}", "m.stan")
    netcdf.save(replace(fit._problem, source=source), fit.tree, tmp_path / "fit.nc")
    with pytest.raises(sf.ProgramError, match="found '#'"):
        sf.load(tmp_path / "fit.nc")


def test_large_draws_are_saved_whole_without_a_copy(fit, tmp_path):
    shape = fit.tree["posterior"]["a"].shape[:2]
    rows = np.random.default_rng(1).normal(size=(*shape, 8_000_000 // np.prod(shape)))
    tree = fit.tree.copy()
    tree["posterior/wide"] = xr.DataArray(rows[..., 1:], dims=("chain", "draw", "row"))
    tracemalloc.start()
    try:
        netcdf.save(fit.problem, tree, tmp_path / "wide.nc")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 3
    np.testing.assert_array_equal(sf.load(tmp_path / "wide.nc").posterior["wide"], rows[..., 1:])
