"""From a save to the finished report: `stanflow run --watch` beside hand-written scripts.

    python benchmarks/watch.py [--repeats N] [--only REGEX]

Each save gives the README's model a prior that it has not had, so CmdStan compiles every time, as
it does for the cmdstanpy script. Each figure is a median, and the two sides take turns.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
from report import run
from timing import BIKES, STANFLOW, bike_table

# For each engine, its script and how many times as fast the watch is meant to be.
PEERS = {"cmdstan": ("cmdstanpy", 8), "stanli": ("stanli", 5)}


def save(program):
    """Save by a rename, so that the watch never meets half a file."""
    draft = program.with_suffix(".new")
    draft.write_text(BIKES.replace("1000)", f"1000.000{uuid.uuid4().int % 10**9})"))
    draft.replace(program)


def wait_for(words, watch):
    for line in watch.stdout:
        if line.startswith(words):
            return
        if line.startswith("error:"):
            raise SystemExit(line)
    raise SystemExit(f"the watch ended with {watch.wait()}")


def rounds(engine, folder, repeats):
    """The seconds of the watch and of the script, for each of several saves."""
    program, table = folder / f"{engine}.stan", bike_table(folder, 500)
    save(program)
    command = [STANFLOW, "run", program, table, "Y=rides", "X=temp_feel", "--watch"]
    command += ["--engine", engine, "-o", folder / engine]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **streams) as watch:
        try:
            wait_for("Written:", watch)
            for _ in range(repeats):
                theirs, _ = run(PEERS[engine][0], folder, table, new=True)
                began = time.perf_counter()
                save(program)
                wait_for("Written:", watch)
                yield time.perf_counter() - began, theirs
                wait_for("Version", watch)  # its comparison would slow the script
        finally:
            watch.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="engines whose name matches this")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["STANFLOW_CACHE"] = str(folder / "cache")
        for engine, (peer, goal) in PEERS.items():
            if re.search(options.only, engine):
                ours, theirs = np.median(list(rounds(engine, folder, options.repeats)), axis=0)
                print(
                    f"save to report, {engine:8}{ours:6.2f} s   {peer + ' script':17}"
                    f"{theirs:6.2f} s{theirs / ours:6.1f}x (goal {goal}x)",
                    flush=True,
                )


if __name__ == "__main__":
    main()
