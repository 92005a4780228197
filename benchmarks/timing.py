"""Timing whole processes, and the tables that the benchmarks share."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

ROOT = Path(__file__).parent.parent
STANFLOW = str(Path(sys.executable).with_name("stanflow"))
BIKES = """data {
  int<lower=0> n;
  vector[n] Y;
  vector[n] X;
}
parameters {
  real beta0;
  real beta1;
  real<lower=0> sigma;
}
model {
  Y ~ normal(beta0 + beta1 * X, sigma);
  beta0 ~ normal(-2000, 1000);
  beta1 ~ normal(100, 40);
  sigma ~ exponential(0.0008);
}
"""


def bike_table(folder, rows):
    """The real 500 days, or as many simulated ones."""
    if rows == 500:
        return ROOT / "data" / "bikes.csv"
    rng = np.random.default_rng(rows)
    warmth = rng.uniform(45, 87, rows).round(3)
    rides = rng.normal(-2177 + 82 * warmth, 1283).round()
    path = folder / f"bikes-{rows}.csv"
    pd.DataFrame({"rides": rides, "temp_feel": warmth}).to_csv(path, index=False)
    return path


def measure(command, *, expect=(0,), share_pages=False, **options):
    """Wall seconds, and the peak of the memory of a process and its children together, in MB.

    With `share_pages`, a page that several of them hold counts once.
    """

    def memory(member):
        return member.memory_full_info().pss if share_pages else member.memory_info().rss

    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options
    )
    while True:
        with suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(map(memory, family)))
        with suppress(subprocess.TimeoutExpired):
            _, errors = process.communicate(timeout=0.1)
            break
    if process.returncode not in expect:
        raise SystemExit(f"{command} ended with {process.returncode}:\n{errors.decode()[-2000:]}")
    return time.perf_counter() - began, peak / 1e6


def as_shipped():
    """A conda environment with CmdStan and its own settings, fetched once."""
    from stanflow.engines.toolchain import discovery, installation

    prefix = discovery.own_prefix().with_name("as-shipped")
    if not (prefix / "bin" / "cmdstan" / "makefile").exists():
        installation.fetch(prefix, [f"cmdstan={discovery.VERSION}"])
    return prefix
