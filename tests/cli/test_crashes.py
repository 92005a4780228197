"""Damaged fits end in a message, and a crash in native code is laid at the right door."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import stanflow as sf

RUN = "run coin.stan Y=9 --engine stanli -o out"
WITH_A_MODEL = """
from stanflow.cli.supervisor import supervise
supervise()
from stanflow.engines.interpreter import Interpreter
model = Interpreter("parameters { real x; } model { x ~ normal(0, 1); }", "{}", 1)
%s
"""
supervised = pytest.mark.skipif(sys.platform != "linux", reason="no parent watches the command")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_a_fit_cut_short_is_refused_by_each_reader_and_made_again_by_run(shell):
    shell(RUN)
    whole = Path("out/fit.nc").read_bytes()
    Path("whole.nc").write_bytes(whole)
    Path("out/fit.nc").write_bytes(whole[: len(whole) // 2])
    for line in ("report out", "predict out Y=1", "compare out whole.nc"):
        done = python("-m", "stanflow", *line.split())
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
        assert "damaged" in done.stderr
    assert shell(RUN).code == 0
    assert sf.load("out/fit.nc").problem.data["Y"] == 9


@supervised
def test_a_crash_before_stanli_runs_becomes_a_message(shell):
    os.mkfifo("slow.stan")
    command = [sys.executable, "-m", "stanflow", "run", "slow.stan"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        with Path("slow.stan").open("w"):  # returns once the command reads its program
            psutil.Process(process.pid).children()[0].send_signal(signal.SIGSEGV)
        message = process.communicate()[1]
    assert process.returncode == 1
    assert "crashed (SIGSEGV)" in message
    assert "stanli" not in message


@supervised
@pytest.mark.parametrize(
    ("crash", "blamed"),
    [
        ("model._model = 8; model.log_density([0.0])", True),
        ("model.log_density([0.0]); import ctypes; ctypes.string_at(0)", False),
    ],
)
def test_stanli_is_blamed_only_for_a_crash_inside_it(shell, crash, blamed):
    done = python("-c", WITH_A_MODEL % crash)
    assert done.returncode == 1
    assert "crashed (SIGSEGV)" in done.stderr
    assert ("stanli" in done.stderr) == blamed
