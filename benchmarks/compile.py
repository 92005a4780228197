"""Seconds to compile a new program: stanflow's build against the same CmdStan as shipped.

python benchmarks/compile.py [PROGRAM.stan ...] [--repeats N]
"""

import argparse
import os
import statistics
import tempfile
import time
import uuid
from pathlib import Path
from unittest import mock

import timing

from stanflow import engines
from stanflow.engines.toolchain import cache

LIBRARY = Path(__file__).parent.parent / "stan_models"
PROGRAMS = [LIBRARY / f"{name}.stan" for name in ("bike_regression", "hierarchical_normal")]


def seconds(build, code):
    began = time.perf_counter()
    build(f"{code}\n// {uuid.uuid4()}\n")
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", type=Path, default=PROGRAMS)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    print(engines.setup())
    shipped = timing.as_shipped() / "bin" / "cmdstan"

    def as_shipped(code):
        with mock.patch.dict(os.environ, CMDSTAN=str(shipped)):
            cache.build(code)

    print(f"{'program':28}{'as shipped':>12}{'stanflow':>10}{'share':>8}")
    with tempfile.TemporaryDirectory() as cold, mock.patch.dict(os.environ, STANFLOW_CACHE=cold):
        for path in options.programs:
            code = path.read_text(encoding="utf-8")
            theirs, ours = (
                statistics.median(seconds(build, code) for _ in range(options.repeats))
                for build in (as_shipped, cache.build)
            )
            print(f"{path.stem:28}{theirs:12.1f}{ours:10.1f}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
