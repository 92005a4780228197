"""Seconds to read CmdStan's CSV files: stanflow's reader against that of cmdstanpy with stanio.

python benchmarks/reading.py [COLUMNS ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import cmdstanpy

from stanflow.engines.cmdstan.output import read_chains
from stanflow.engines.toolchain.cache import build

PROGRAM = """
data { int K; }
parameters { real a; }
model { a ~ std_normal(); }
generated quantities { array[K] real z = normal_rng(rep_vector(a, K), 1); }
"""


def seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def main():
    cmdstanpy.disable_logging()
    model = cmdstanpy.CmdStanModel(exe_file=build(PROGRAM)[0])
    print(f"{'columns':>8}{'cmdstanpy':>12}{'stanflow':>10}")
    for columns in map(int, sys.argv[1:] or (10, 10, 500, 5000)):
        with tempfile.TemporaryDirectory() as folder:
            fit = model.sample({"K": columns}, output_dir=folder, sig_figs=17, show_progress=False)
            theirs = seconds(fit.stan_variables)
            ours = seconds(read_chains, [Path(file) for file in fit.csv_files])
        print(f"{columns:8}{theirs:12.3f}{ours:10.3f}", flush=True)


if __name__ == "__main__":
    main()
