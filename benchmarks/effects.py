"""An effect at 50 values over 10,000 rows, and poststratifying 50,000 cells.

    python benchmarks/effects.py [CASE]...

Each starts from a saved fit of 4,000 draws. In Python, the imports and the loading are not timed.
The shell poststratifies a contrast, which is twice the work. Memory is the peak of a process and
its children together.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import STANFLOW, measure

import stanflow as sf

CASES = {
    "logistic": ("bernoulli_regression", {"y": "bought", "X": "~ age + income + wealth + sex"}),
    "count": ("poisson_regression", {"y": "visits", "X": "~ bs(age, df=5) + income * sex"}),
    "multilevel": (
        "bernoulli_multilevel",
        {"y": "bought", "X": "~ age + income", "group": "state"},
    ),
}
QUESTIONS = {
    "effect": lambda fit, cells: fit.effect("age"),
    "poststratify": lambda fit, cells: fit.average(over=cells, weights="people", by="state"),
}


def people(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["income", "wealth"])
    table["age"], table["sex"] = rng.uniform(18, 80, rows), rng.choice(["f", "m"], rows)
    table["state"], table["people"] = rng.integers(1, 51, rows), rng.integers(1, 900, rows)
    eta = 0.03 * (table["age"] - 50) + 0.5 * table["income"] + 0.4 * np.sin(table["state"])
    return table.assign(
        bought=rng.binomial(1, 1 / (1 + np.exp(-eta))), visits=rng.poisson(np.exp(eta))
    )


def ask(question, saved, cells):
    import stanflow.estimands.questions  # noqa: F401

    fit, began = sf.load(saved), time.perf_counter()
    QUESTIONS[question](fit, cells)
    Path(saved).with_suffix(".seconds").write_text(str(time.perf_counter() - began))


def main(cases):
    with tempfile.TemporaryDirectory() as folder:
        saved, cells = Path(folder, "saved.nc"), Path(folder, "cells.csv")
        people(50_000, 2).to_csv(cells, index=False)
        commands = {
            "effect": ["effect", saved, "age"],
            "poststratify": [
                "contrast",
                saved,
                "age=30,60",
                "--over",
                cells,
                "--weights",
                "people",
            ],
        }
        for case in cases:
            program, bind = CASES[case]
            sf.Model(program, people(10_000, 1), bind=bind).fit(progress=False).save(saved)
            for question, command in commands.items():
                _, memory = measure([sys.executable, __file__, "--ask", question, saved, cells])
                seconds = float(saved.with_suffix(".seconds").read_text())
                print(f"{case:12}{question:14}Python {seconds:6.1f} s {memory:5.0f} MB", end="")
                seconds, memory = measure([STANFLOW, *command], cwd=folder)
                print(f"   shell {seconds:6.1f} s {memory:5.0f} MB", flush=True)


if __name__ == "__main__":
    ask(*sys.argv[2:]) if "--ask" in sys.argv else main(sys.argv[1:] or CASES)
