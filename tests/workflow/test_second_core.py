"""Work on a second core gives what the same work gives in one process."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow import dialect
from stanflow.language import Source
from stanflow.quantities.certificates.register import Certificates
from stanflow.workflow import reporting
from stanflow.workflow.second_core import InlineExecutor

TASKS = """
import os, time
from stanflow import EngineError
from stanflow.workflow.second_core import SecondCore
from stanflow.engines.workers.starting import own_process

own_process()
with SecondCore() as executor:
    print(executor.submit(os.getpid).result() == os.getpid())
    executor.submit(time.sleep, 600)
try:
    with SecondCore() as executor:
        executor.submit(os._exit, 1).result()
except EngineError as error:
    print("died" in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() == 1, reason="needs a second core")
def test_a_task_runs_in_another_process_that_is_ended_on_exit_and_whose_death_is_an_error():
    printed = subprocess.check_output([sys.executable, "-c", TASKS], text=True, timeout=60)
    assert printed.split() == ["False", "True"]


INTERRUPTED = """
import os, signal
from stanflow.workflow import second_core
from stanflow.engines.workers.starting import own_process

own_process()
second_core.cores = lambda: 2
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
try:
    with second_core.SecondCore() as executor:
        executor.submit(signal.pause)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere nothing is forked")
def test_ctrl_c_during_a_fork_is_not_lost():
    assert subprocess.check_output([sys.executable, "-c", INTERRUPTED]) == b"interrupted\n"


@pytest.mark.slow
def test_the_shell_writes_the_report_that_python_makes_inline(tmp_path):
    command = ["run", "bike_regression", "--engine", "stanli", "-o", tmp_path]
    subprocess.run([sys.executable, "-m", "stanflow", *command], check=True)
    with dialect.shell():
        report = sf.load(tmp_path / "fit.nc").report()
        pages = (tmp_path / "report.html").read_text(encoding="utf-8"), report.html
    shell, python = (re.findall(r"<img.*?>", page) for page in pages)
    assert len(shell) > 10
    assert shell == python
    assert json.loads((tmp_path / "results.json").read_bytes()) == report.to_dict()


def test_steps_that_do_not_wait_for_the_certificates_have_the_fits_own_random_data():
    code = """
    data { int N; vector[N] y; }
    transformed data { real shift = normal_rng(0, 5); }
    parameters { real mu; }
    model { mu ~ normal(0, 1000); y ~ normal(mu + shift, 1); }
    """
    y = np.random.default_rng(1).normal(size=30)
    fit = sf.Model.from_code(code, {"y": y}, engine="stanli").fit(seed=7)
    exact = stats.norm((y.sum() - y) / 29, np.sqrt(30 / 29)).logpdf(y).sum()
    # elpd is about lppd less a variance near 1, which 1,000 effective draws give to 0.045.
    assert fit.report().to_dict()["loo"]["elpd"] == pytest.approx(exact, abs=4 * 0.045)


def test_what_was_worked_out_early_is_dropped_if_the_certificates_withhold_it():
    class Unfinished(InlineExecutor):
        def submit(self, *task, **options):
            future = super().submit(*task, **options)
            future.done = lambda: False
            return future

    fit = sf.Model("bike_regression", engine="stanli").fit(draws=100)
    other = fit.problem.source.text.replace("Y ~ normal(", "Y ~ student_t(5, ")
    assert other != fit.problem.source.text
    certificates = Certificates(replace(fit.problem, source=Source.from_code(other)), fit.tree)
    analysis = reporting.report(certificates, fit.tree, executor=Unfinished()).analysis
    assert analysis.problem.withheld and not analysis.effects.effects
