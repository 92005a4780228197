"""Power with 200 simulations of a small regression, beside calibration; and one simulated table.

    python benchmarks/power.py [SIMULATIONS [ENGINE]]

The program is built before the clock starts. Power and calibration use all cores.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import BIKES, STANFLOW, measure

import stanflow as sf

VALUES = {"beta0": -2000, "beta1": 40, "sigma": 1250}


def rises(posterior):
    return (posterior["beta1"] > 0).mean() > 0.975


def main(simulations="200", engine="cmdstan"):
    with tempfile.TemporaryDirectory() as folder:
        program, design = Path(folder, "bikes.stan"), Path(folder, "design.csv")
        program.write_text(BIKES)
        pd.DataFrame({"X": np.linspace(45, 87, 50)}).to_csv(design, index=False)
        model = sf.Model(program, design, engine=engine)
        model.calibrate(simulations=1, progress=False)
        options = {"simulations": int(simulations), "progress": False, "resume": False}
        calls = {
            "calibrate": lambda: model.calibrate(**options),
            "power": lambda: model.power(VALUES, rises, **options),
            "simulate, in Python": lambda: model.simulate(VALUES),
        }
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            print(f"{name:24}{time.perf_counter() - began:7.2f} s")
        values = [f"{name}={value}" for name, value in VALUES.items()]
        command = [STANFLOW, "simulate", program, design, *values, "--engine", engine]
        seconds, memory = measure(command, cwd=folder)
        print(f"{'simulate, in the shell':24}{seconds:7.2f} s {memory:5.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
