"""stanli may hang, swell or crash in its worker. This process goes on, and CmdStan takes over."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from engine_programs import crash
from scipy import stats

import stanflow as sf
from stanflow import engines
from stanflow.engines.stanli import budget, hosted
from stanflow.engines.stanli.interpreter import Interpreter
from stanflow.engines.workers import pool
from stanflow.engines.workers.worker import Worker

NORMAL = """
parameters {
  real a;
}
model {
  a ~ std_normal();
}
"""
SWELLING = """data {
  int N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real a;
}
model {
  array[N] int z = rep_array(0, N);
  for (n in 1:N)
    %s
  z ~ bernoulli_logit(a * x);
}"""
ROWS = dict(zip("xy", np.random.default_rng(1).normal(size=(2, 20_000)), strict=True))


@pytest.fixture(autouse=True)
def no_memory_of_failures(monkeypatch):
    monkeypatch.setattr(hosted, "_over_budget", {})


@pytest.mark.slow
def test_this_process_never_loads_stanli_or_cmdstanpy():
    worker = Worker("stanflow")
    assert worker.call(
        eval, "[__import__('stanflow').Model('bike_regression').fit(draws=50)] and 1"
    )
    assert worker.call(eval, "{'stanli', 'cmdstanpy'} & __import__('sys').modules.keys()") == set()


def test_large_arrays_come_back_whole_and_writable():
    values = np.random.default_rng(1).normal(size=(300, 1000))
    back = pool.stanli_worker().call(np.transpose, values)
    np.testing.assert_array_equal(back, values.T)
    back[0, 0] = 1


def test_an_object_is_made_again_in_a_worker_that_has_been_replaced():
    model = engines.Evaluator(NORMAL, {}, fallback=False)
    worker = pool.stanli_worker()
    worker.process.send_signal(signal.SIGSEGV)
    worker.process.wait()
    assert model.log_density(np.array([2.0])) == -2
    with ThreadPoolExecutor() as threads:
        assert threads.submit(model.log_density, np.array([4.0])).result() == -8


def test_an_object_that_is_dropped_here_leaves_its_worker():
    engines.Evaluator(NORMAL, {}).log_density(np.zeros(1))
    count = "len(__import__('sys').modules['stanflow.engines.stanli.residents']._residents)"
    before = pool.stanli_worker().call(eval, count)
    for _ in range(5):
        engines.Evaluator(NORMAL, {}).log_density(np.zeros(1))
    assert pool.stanli_worker().call(eval, count) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_copy_leaves_our_worker_alone():
    model, worker = engines.Evaluator(NORMAL, {}), pool.stanli_worker()
    if not (child := os.fork()):
        os._exit(model.log_density(np.array([2.0])) != -2 or pool.stanli_worker() is worker)
    assert os.waitpid(child, 0)[1] == 0
    assert pool.stanli_worker() is worker


@pytest.mark.slow
def test_cmdstan_answers_a_call_in_which_stanli_crashes(monkeypatch):
    # The two engines drop different constants from this density.
    code = """
    parameters {
      cov_matrix[2] S;
    }
    model {
      S ~ wishart(100, [[1, 0.5], [0.5, 2]]);
    }
    """
    model, alone = (engines.Evaluator(code, {}, fallback=given) for given in (True, False))
    points = np.random.default_rng(1).normal(size=(3, model.size))
    right = model.log_densities(points)
    monkeypatch.setattr(Interpreter, "log_densities", crash)
    np.testing.assert_allclose(model.log_densities(points), right)
    with pytest.raises(sf.EngineError, match="its process was ended by SIGABRT"):
        alone.log_densities(points)


def test_an_endless_program_is_given_up_once(monkeypatch):
    monkeypatch.setattr(budget, "SECONDS", 0.3)
    code = (
        """
    transformed data {
      real total = 0;
      while (total < 1) {
        total *= 2;
      }
    }
    """
        + NORMAL
    )
    for _ in range(2):
        worker = pool.stanli_worker()
        with pytest.raises(sf.EngineError, match="took over 0 seconds"):
            hosted.HostedInterpreter(code, hosted.Inputs({}, 1, fallback=True))
    assert worker.alive


@pytest.mark.slow
def test_a_program_that_swells_goes_to_cmdstan():
    code, peak, done = SWELLING % "z[n] = y[n] > 0;", [0], threading.Event()

    def measure():
        while not done.wait(0.02):
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    peak[0] = max(peak[0], child.memory_info().rss)

    with ThreadPoolExecutor() as threads:
        threads.submit(measure)
        try:
            value = engines.Evaluator(code, ROWS | {"N": 20_000}).log_density(np.zeros(1))
        finally:
            done.set()
    assert value == pytest.approx(stats.bernoulli.logpmf(ROWS["y"] > 0, 0.5).sum())
    assert peak[0] < 2e9  # stanli would take 4.6 GB


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("z[n] = y[n] > 0;", "array of integers"), ("target += a * mean(y[1:n]);", "slices")],
)
def test_stanli_alone_refuses_it_by_line(statement, cause):
    code = SWELLING % statement
    with pytest.raises(sf.EngineError, match=rf"GB of memory.*{cause}.*\(<code>:12\)"):
        sf.Model.from_code(code, ROWS, engine="stanli").fit()
