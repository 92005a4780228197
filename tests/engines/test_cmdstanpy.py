"""cmdstanpy compiles and runs every algorithm, and a program that can use threads gets them."""

import subprocess
import sys

import numpy as np
import pytest
from arviz_stats.base import array_stats
from engine_programs import DATA, PROGRAM
from scipy import special

import stanflow as sf
from stanflow import engines
from stanflow.engines import sampling
from stanflow.engines.cmdstan import algorithms
from stanflow.engines.toolchain import cache, configuration, discovery
from stanflow.engines.workers import pool

SPY = """
import functools, cmdstanpy

calls = cmdstanpy.calls = []

def spy(owner, name, calls=calls, wraps=functools.wraps):
    real = getattr(owner, name)
    setattr(owner, name, wraps(real)(lambda *a, **k: calls.append(name) or real(*a, **k)))

spy(cmdstanpy, "compile_stan_file")
for name in ("sample", "pathfinder", "variational", "generate_quantities"):
    spy(cmdstanpy.CmdStanModel, name)
"""
PARALLEL = """
functions {
  real part_lpdf(array[] real some, int first, int last, real mu) {
    return normal_lupdf(some | mu, 1);
  }
}
data {
  int N;
  array[N] real y;
}
parameters {
  real mu;
}
model {
  target += reduce_sum(part_lpdf, y, 1, mu);
}
"""


@pytest.fixture
def calls():
    """What the idle worker's cmdstanpy has been asked since the last look."""
    with pool.cmdstanpy_worker() as worker:
        worker.call(exec, SPY, {})
    take = "[__import__('cmdstanpy').calls.pop(0) for _ in list(__import__('cmdstanpy').calls)]"
    yield lambda: worker.call(eval, take)
    worker.stop()


@pytest.mark.slow
def test_a_default_fit_is_compiled_and_sampled_by_cmdstanpy(calls, tmp_path, monkeypatch):
    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path))
    monkeypatch.setenv("MAKEFLAGS", "-n -- O=out")  # as under a user's own make
    monkeypatch.setenv("CXXFLAGS", "--no-such-flag")
    fit = sf.Model.from_code("""
    parameters {
      real a;
    }
    model {
      a ~ normal(3, 1);
    }
    """).fit()
    assert calls() == ["compile_stan_file", "sample"]
    draws = fit.posterior["a"].values
    assert draws.mean() == pytest.approx(3, abs=4 * array_stats.mcse(draws))


@pytest.mark.slow
def test_so_are_its_other_algorithms(calls):
    cache.build(PROGRAM)
    calls()
    run = engines.approximate(PROGRAM, DATA, "pathfinder", draws=50)
    engines.approximate(
        PROGRAM, DATA, "meanfield", draws=50, iter=100, adapt_engaged=False, eta=0.1
    )
    model = engines.Evaluator(PROGRAM, DATA)
    model._stanli.whole = None
    made = model.generate({name: value[0] for name, value in run.draws.items()})
    assert not made.failed.any()
    assert [name for name in calls() if name != "sample"] == [
        "pathfinder",
        "variational",
        "generate_quantities",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere conda-forge's settings stay")
def test_a_toolchain_with_other_settings_is_brought_up_to_date(tmp_path):
    own = discovery.Toolchain(tmp_path / "bin" / "cmdstan", "stanflow's own", tmp_path)
    (own.cmdstan / "make").mkdir(parents=True)
    (own.cmdstan / "make" / "local").write_text("PRECOMPILED_HEADERS=false\n")
    (own.cmdstan / "bin").symlink_to(discovery.find().cmdstan / "bin")
    (tmp_path / "model-header-0.pch").touch()
    configuration.configure(own)
    assert "clang++" in (own.cmdstan / "make" / "local").read_text()
    assert not list(tmp_path.glob("*.pch"))

    (own.cmdstan / "make" / "typical.hpp").write_text("// from an earlier release")
    configuration.configure(own)
    assert "no_initializer" in (own.cmdstan / "make" / "typical.hpp").read_text()


@pytest.mark.slow
def test_boosts_functions_are_right_without_their_initializers():
    code = """
    parameters { real x; }
    model { x ~ std_normal(); }
    generated quantities {
      real u = 1 + x^2;
      array[6] real f = {owens_t(u, 0.97), gamma_p(400, 390 + u), lgamma(u),
        bessel_first_kind(1, u), modified_bessel_second_kind(0, u),
        modified_bessel_second_kind(1, u)};
    }
    """
    draws = engines.sample(code, {}, engines.Sampler(chains=1, draws=20, seed=1)).draws
    u = draws["u"]
    exact = special.owens_t(u, 0.97), special.gammainc(400, 390 + u), special.gammaln(u)
    exact += special.j1(u), special.k0(u), special.k1(u)
    assert draws["f"] == pytest.approx(np.stack(exact, axis=-1), rel=1e-9)


@pytest.mark.parametrize(("asked", "given"), [(None, 4), (3, 3)])
def test_reduce_sum_gets_the_spare_cores_or_the_threads_asked_for(asked, given, monkeypatch):
    logs, read = [], algorithms.read_chains
    monkeypatch.setattr(sampling, "cores", lambda: 8)
    monkeypatch.setattr(
        algorithms, "read_chains", lambda p, *more: logs.append(p[0].read_text()) or read(p, *more)
    )
    y = np.random.default_rng(1).normal(2, 1, 100)
    draws = (
        sf.Model.from_code(PARALLEL, {"y": y}).fit(chains=2, threads=asked).posterior["mu"].values
    )
    assert f"num_threads = {given}" in logs[0]
    assert b"STAN_THREADS=true" in subprocess.check_output([cache.build(PARALLEL)[0], "info"])
    assert draws.mean() == pytest.approx(y.mean(), abs=4 * array_stats.mcse(draws))
