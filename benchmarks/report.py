"""From a program and a table to a finished report: stanflow beside hand-written scripts.

    python benchmarks/report.py [--repeats N] [--only REGEX]

Each figure is the median of whole processes, run in turn. The cmdstanpy script uses the same
version of CmdStan as stanflow, as conda-forge ships it.
"""

import argparse
import os
import re
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np
from timing import BIKES, STANFLOW, as_shipped, bike_table, measure

PEERS = Path(__file__).parent / "peers"
ACTIVATE = """export CONDA_PREFIX="$0" PATH="$0/bin:$PATH" MPLBACKEND=agg
for script in "$0"/etc/conda/activate.d/*.sh; do . "$script"; done; exec "$@"
"""
# Rows; whether the program is new; who runs it.
CASES = {
    "new program, 500 rows": (500, True, ["stanflow", "cmdstanpy"]),
    "built program, 500 rows": (500, False, ["stanflow", "cmdstanpy", "stanflow stanli", "stanli"]),
    "10,000 rows": (10_000, False, ["stanflow", "cmdstanpy", "stanflow stanli", "stanli"]),
    "100,000 rows": (100_000, False, ["stanflow"]),
}


def run(route, folder, table, *, new):
    ours = route.startswith("stanflow")
    program = folder / ("ours.stan" if ours else "theirs.stan")
    if new or not program.exists():
        code = BIKES if ours else (PEERS / "bikes.stan").read_text()
        program.write_text(code.replace("1000)", f"1000.000{uuid.uuid4().int % 10**9})"))
    out = folder / uuid.uuid4().hex
    if ours:
        engine = ["--engine", "stanli"] * route.endswith("stanli")
        bind = ["Y=rides", "X=temp_feel"]
        return measure([STANFLOW, "run", program, table, *bind, *engine, "-o", out])
    script = [sys.executable, PEERS / "by_hand.py", route, program, table, out]
    return measure(["bash", "-c", ACTIVATE, as_shipped(), *script])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="cases whose name matches this")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["STANFLOW_CACHE"] = str(folder / "cache")
        built = set()
        for name, (rows, new, routes) in CASES.items():
            if not re.search(options.only, name):
                continue
            for route in set(routes) - built if not new else ():
                run(route, folder, bike_table(folder, 500), new=False)
            built |= set(routes)
            table = bike_table(folder, rows)
            rounds = range(options.repeats)
            results = [[run(route, folder, table, new=new) for route in routes] for _ in rounds]
            for route, (seconds, memory) in zip(routes, np.median(results, axis=0), strict=True):
                print(f"{name:26}{route:18}{seconds:7.2f} s{memory:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
