"""A real Jupyter kernel outlives an endless program, an interrupt at any stage, and a crash."""

import signal
import uuid
from contextlib import suppress

import psutil
import pytest
from engine_programs import DATA, PROGRAM, eventually, gone, running
from jupyter_client.manager import start_new_kernel

ENDLESS = """
transformed data {
  real total = 0;
  while (total < 1) {
    total *= 2;
  }
}
parameters {
  real a;
}
model {
  a ~ normal(total, 1);
}
"""
STANLI = "stanli.preload"
# By stage: a cell that does not end, and a word in the command of the process that it waits for.
STAGES = {
    "pilot": ("sf.Model.from_code(ENDLESS).fit()", STANLI),
    "compiling": (f"engines.sample(PROGRAM + '// {uuid.uuid4()}', DATA, LONG)", "model.hpp"),
    "sampling": ("engines.sample(PROGRAM, DATA, LONG)", "method=sample"),
    "sampling by stanli": ("engines.sample(PROGRAM, DATA, LONG, engine='stanli')", STANLI),
    "derived programs": ("sf.Model('bike_regression').prior_predictive(draws=100_000)", STANLI),
    "Metropolis": ("sf.Model('beta_binomial').fit('metropolis', draws=10, thin=10**7)", STANLI),
}


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel()
        self.process = psutil.Process(self.manager.provisioner.pid)

    def reply(self):
        return self.client.get_shell_msg(timeout=300)["content"]

    def run(self, cell):
        self.client.execute(cell)
        assert (reply := self.reply())["status"] == "ok", reply.get("evalue")

    def start(self, cell, word):
        """Begin a cell, and return a process of its own once that has worked for a while."""
        idle = {p.pid: p.cpu_times().user for p in running(self.process, word)}
        self.client.execute(cell, stop_on_error=False)

        def busy():
            with suppress(psutil.Error):
                found = running(self.process, word)
                return [p for p in found if p.cpu_times().user > idle.get(p.pid, 0) + 0.8]

        return eventually(busy)[0]

    def still_fits(self):
        self.run("assert sf.Model('beta_binomial', engine='stanli').fit().log_likelihood()")


@pytest.fixture(scope="module")
def kernel():
    kernel = Kernel()
    programs = (PROGRAM, DATA, ENDLESS)
    kernel.run(
        "import stanflow as sf\nfrom stanflow import engines\n"
        f"PROGRAM, DATA, ENDLESS = {programs!r}\n"
        "LONG = engines.Sampler(chains=1, warmup=10**9)"
    )
    kernel.still_fits()
    yield kernel
    children = kernel.process.children(recursive=True)
    kernel.manager.shutdown_kernel(now=True)
    assert eventually(lambda: all(map(gone, children)))


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_an_interrupt_returns_and_ends_the_work(kernel, stage):
    busy = kernel.start(*STAGES[stage])
    kernel.manager.interrupt_kernel()
    assert kernel.reply()["ename"] == "KeyboardInterrupt"
    assert eventually(lambda: gone(busy))
    kernel.still_fits()


def test_a_crash_of_the_interpreter_is_an_error_in_one_cell(kernel):
    kernel.start(*STAGES["sampling by stanli"]).send_signal(signal.SIGSEGV)
    reply = kernel.reply()
    assert "its process was ended by SIGSEGV" in reply["evalue"]
    kernel.still_fits()
