"""Spreading jobs over processes, and leaving none behind."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stanflow import dialect
from stanflow.errors import EngineError, StanflowError
from stanflow.executors import dask_executor, run_all

UNGUARDED = """
import os
from stanflow.executors import run_all
print("started")
results = run_all(lambda k: (k * k, os.getpid()), range(5))
print([square for square, _ in results], os.getpid() in [pid for _, pid in results])
"""
BUSY = """
import os
from stanflow.engines.workers.pool import stanli_worker
from stanflow.executors import run_all

def job(k):
    stanli_worker().call(os.system, "sleep 600 &")
    os.write(1, b".")
    stanli_worker().call(os.system, "exec sleep 600")

run_all(job, range(6))
"""
several_cores = pytest.mark.skipif(os.cpu_count() == 1, reason="one core needs no workers")


@several_cores
def test_a_script_with_no_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert (ended.stdout, ended.stderr) == ("started\n[0, 1, 4, 9, 16] False\n", "")


@several_cores
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["ctrl-c", "interrupt", "killed"],
)
def test_no_process_outlives_an_interrupted_run(tmp_path, send, number):
    with subprocess.Popen(
        [sys.executable, "-c", "import signal as s; s.signal(2, s.default_int_handler)" + BUSY],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        process_group=0,
    ) as parent:
        assert parent.stdout.read(2) == b".."
        family = psutil.Process(parent.pid).children(recursive=True)
        send(parent.pid, number)
        _, errors = parent.communicate(timeout=60)
    deadline = time.monotonic() + 60
    while any(map(running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(family) >= 4
    assert not any(map(running, family))
    assert errors.count(b"Traceback") == (number == signal.SIGINT)


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@several_cores
def test_a_worker_that_dies_is_explained():
    with pytest.raises(EngineError, match="worker process died"):
        run_all(os._exit, [1, 1])


@several_cores
def test_an_error_in_a_worker_is_raised_and_ends_the_rest():
    with pytest.raises(ValueError, match="non-negative"):
        run_all(time.sleep, [-1, 600, 600])


def test_a_given_executor_keeps_the_order_and_stays_open():
    seen = {}
    with ThreadPoolExecutor(3) as pool:
        assert run_all(abs, [-3, 2, -1], executor=pool, on_result=seen.__setitem__) == [3, 2, 1]
        assert pool.submit(abs, -1).result() == 1
    assert seen == {0: 3, 1: 2, 2: 1}
    assert run_all(abs, []) == []


def test_what_is_not_an_executor_or_an_address_is_refused():
    with pytest.raises(StanflowError, match="get_executor"):
        run_all(abs, [1], executor=4)
    with pytest.raises(StanflowError, match="tcp://HOST:PORT"), dask_executor("nonsense://"):
        pass


def test_workers_word_their_advice_as_the_caller_does():
    with dialect.shell():
        assert run_all(dialect.setting, ["draws", "thin"]) == ["`--draws`", "`--thin`"]
