"""Damaged fits end in a message, and so does a crash in native code."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import stanflow as sf

RUN = "run coin.stan Y=9 --engine stanli -o out"
supervised = pytest.mark.skipif(sys.platform != "linux", reason="no parent watches the command")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.mark.slow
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
def test_a_crash_in_native_code_becomes_a_message(shell):
    os.mkfifo("slow.stan")
    command = [sys.executable, "-m", "stanflow", "run", "slow.stan"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        with Path("slow.stan").open("w"):  # returns once the command reads its program
            psutil.Process(process.pid).children()[0].send_signal(signal.SIGSEGV)
        message = process.communicate()[1]
    assert process.returncode == 1
    assert "crashed (SIGSEGV)" in message
