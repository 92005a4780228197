"""Each feature's seconds, through the shell and through Python, on a small and a large table.

python benchmarks/features.py
"""

import compileall
import sys
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
from timing import BIKES, ROOT, STANFLOW, bike_table, measure

import stanflow as sf

BIND = {"Y": "rides", "X": "temp_feel"}


def show(name, seconds, more=""):
    print(f"{name:44}{seconds:8.2f} s  {more}", flush=True)


def timed(name, call):
    began = time.perf_counter()
    result = call()
    show(name, time.perf_counter() - began)
    return result


def shell(folder, rows):
    model = [folder / "bikes.stan", bike_table(folder, rows), "Y=rides", "X=temp_feel"]
    commands = {
        "run": ["run", *model, "-o", "a"],
        "run, nothing changed": ["run", *model, "-o", "a"],
        "run, another seed": ["run", *model, "--seed", "2", "-o", "b"],
        "explain": ["explain", *model],
        "prior": ["prior", *model, "-o", "prior"],
        "report": ["report", "a", "-o", "again"],
        "predict": ["predict", "a", model[1], "-o", "predictions.csv"],
        "compare": ["compare", "a", "b", "-o", "compared"],
    }
    if rows == 500:
        commands |= {
            "--help": ["--help"],
            "calibrate, 200 fits": ["calibrate", *model, "-o", "sbc"],
        }
        error = [STANFLOW, "run", *model[:3], "X=temp", "-o", "c"]
        show("shell: a data error", measure(error, expect=(2,), cwd=folder)[0])
    for name, command in commands.items():
        verdicts = (0, 3) if command[0] == "calibrate" else (0,)  # it has 1% of false alarms
        seconds, memory = measure([STANFLOW, *command], expect=verdicts, cwd=folder)
        show(f"shell, {rows:,} rows: {name}", seconds, f"{memory:.0f} MB")


def python(folder, rows):
    table, label = bike_table(folder, rows), f"Python, {rows:,} rows: "
    model = timed(label + "Model", lambda: sf.Model(folder / "bikes.stan", table, bind=BIND))
    timed(label + "prior_predictive", model.prior_predictive)
    fit = timed(label + "fit", model.fit)
    for name in ("summary", "posterior_predictive", "log_likelihood", "loo", "sensitivity"):
        timed(label + name, getattr(fit, name))
    for name in ("evidence", "kfold", "report"):
        timed(label + name, getattr(fit, name))
    timed(label + "predict", lambda: fit.predict(table))
    timed(label + "save", lambda: fit.save(folder / "saved.nc"))


def many_parameters(folder):
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(5000), 2)
    data = {"group": [f"g{j}" for j in group], "y": rng.normal(rng.normal(size=5000)[group])}
    fit = timed("5,000 parameters: fit", sf.Model("hierarchical_normal", data).fit)
    timed("5,000 parameters: summary and diagnosis", lambda: (fit.summary(), fit.diagnose()))
    timed("5,000 parameters: az.summary", lambda: az.summary(fit.tree))
    timed("5,000 parameters: report", lambda: fit.report(folder / "many.html"))
    print(f"5,000 parameters: the report is {(folder / 'many.html').stat().st_size / 1e6:.1f} MB")


def main():
    compileall.compile_dir(ROOT / "stanflow", quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "bikes.stan").write_text(BIKES)
        sf.Model(folder / "bikes.stan", bike_table(folder, 500), bind=BIND).fit()
        for rows in (500, 10_000):
            shell(folder, rows)
            python(folder, rows)
        many_parameters(folder)
        loo = "import stanflow as sf, sys; sf.load(sys.argv[1]).loo()"
        for rows in (10_000, 100_000):
            model = sf.Model(folder / "bikes.stan", bike_table(folder, rows), bind=BIND)
            model.fit().save(folder / "saved.nc")
            seconds, memory = measure([sys.executable, "-c", loo, folder / "saved.nc"])
            show(f"loo from a saved fit, {rows:,} rows", seconds, f"{memory:.0f} MB")


if __name__ == "__main__":
    main()
