"""In the command line, a worker is a fork. It must be as separate as a new Python is."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import fcntl, os, signal
from stanflow.engines.workers import starting
from stanflow.engines.workers.worker import Worker

starting.own_process()
"""


def run(script):
    """Run `script` in a process of its own, since a process with threads does not fork."""
    command = [sys.executable, "-X", "utf8", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.stdout.startswith("spawned"):
        pytest.skip("this locale is not UTF-8")
    assert done.returncode == 0, done.stderr


def test_a_fork_leads_its_group_and_has_default_signals():
    run("""
        signal.signal(signal.SIGTERM, lambda *_: None)
        worker = Worker("os")
        print("forked" if isinstance(worker.process, starting.Fork) else "spawned")
        assert worker.call(os.getpgrp) == worker.process.pid
        assert worker.call(signal.getsignal, signal.SIGTERM) == signal.SIG_DFL
        assert not worker.call(signal.pthread_sigmask, signal.SIG_BLOCK, [])
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        worker.stop()
        assert worker.process.returncode == -signal.SIGKILL
    """)


def test_a_fork_does_not_keep_its_parents_lock(tmp_path):
    run(f"""
        with open({str(tmp_path / "lock")!r}, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            worker = Worker("os")
            worker.call(os.getpid)
        with open(file.name) as again:
            fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
    """)
