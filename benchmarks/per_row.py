"""The time and memory to a report, for programs that have a quantity for each row.

python benchmarks/per_row.py [ROWS] [CASE]...

Memory is the peak of a process and its children together. A page that forks share counts once,
which needs Linux.
"""

import resource
import sys
import tempfile
from pathlib import Path

from timing import BIKES, bike_table, measure

OWN = f"""{BIKES}generated quantities {{
  vector[n] log_lik;
  array[n] real Y_rep = normal_rng(beta0 + beta1 * X, sigma);
  for (i in 1:n) {{
    log_lik[i] = normal_lpdf(Y[i] | beta0 + beta1 * X[i], sigma);
  }}
}}
"""
MU = BIKES.replace("beta0 + beta1 * X", "mu").replace(
    "model {", "transformed parameters {\n  vector[n] mu = beta0 + beta1 * X;\n}\nmodel {"
)
CASES = {  # the program, `keep`, and how many values it stores for each row
    "plain": (BIKES, None, 0),
    "own-none": (OWN, [], 0),
    "mu-none": (MU, [], 0),
    "own-all": (OWN, None, 2),
}
FROM_PYTHON = """import sys, stanflow as sf
fit = sf.Model(*sys.argv[1:], bind={{"Y": "rides", "X": "temp_feel"}}).fit(keep={})
fit.save("fit.nc")
fit.report("report.html")"""


def commands(table, keep):
    shell = ["-m", "stanflow", "run", "model.stan", table, "Y=rides", "X=temp_feel", "--force"]
    return {
        "shell": [sys.executable, *shell, *([] if keep is None else ["--keep="])],
        "Python": [sys.executable, "-c", FROM_PYTHON.format(keep), "model.stan", table],
    }


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(rows=20_000, *cases):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table = bike_table(folder, int(rows))
        for case in cases or CASES:
            code, keep, per_row = CASES[case]
            (folder / "model.stan").write_text(code)
            measure(commands(bike_table(folder, 500), keep)["shell"], cwd=folder)  # compiles
            draws = 8 * 4000 * per_row * int(rows) / 1e6
            for way, command in commands(table, keep).items():
                before = cpu_seconds()
                seconds, memory = measure(command, share_pages=True, cwd=folder)
                ratio = f", {memory / draws:.2f} times the draws' {draws:.0f} MB" if draws else ""
                print(
                    f"{case:9}{way:7}{seconds:7.1f} s {cpu_seconds() - before:7.1f} CPU s "
                    f"{memory:6.0f} MB{ratio}",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
