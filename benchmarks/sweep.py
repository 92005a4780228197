"""What stanflow derives from every Stan program in a folder, and what it refuses and why.

    python benchmarks/sweep.py FOLDER [NAME[=OUTCOME[,OUTCOME]] ...] [--outcomes FILE] [--quick]

A program's data is the file of the same name ending in .json, .data.json or .csv, or, in a copy
of posteriordb, the smallest data set that a posterior pairs it with. Each program gets a short
chain, so that what is derived is verified, and run, at values that the sampler visits.
"""

import argparse
import json
import sys
import time
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import loky
import numpy as np

import stanflow as sf
from stanflow import engines
from stanflow.language import Source, parse, to_stan
from stanflow.quantities import terms
from stanflow.quantities.certificates import verification
from stanflow.quantities.certificates.register import Certificates
from stanflow.quantities.certificates.results import Result
from stanflow.quantities.draws import parameters_of, to_tree
from stanflow.quantities.prior import draw
from stanflow.quantities.replicates import simulate

SHORT = engines.Sampler(chains=1, warmup=60, draws=10, max_treedepth=6, seed=1)
SHORTEST = engines.Sampler(chains=1, warmup=60, draws=4, max_treedepth=5, seed=1)


def find_data(folder: Path, program: Path) -> Any:
    for ending in (".json", ".data.json", ".csv"):
        if (beside := program.with_name(program.stem + ending)).exists():
            return beside
    posteriors = (json.loads(path.read_text()) for path in folder.rglob("posteriors/*.json"))
    names = [p["data_name"] for p in posteriors if p["model_name"] == program.stem]
    archives = [path for name in names for path in folder.rglob(f"{name}.json.zip")]
    if not archives:
        return None
    with zipfile.ZipFile(min(archives, key=lambda path: path.stat().st_size)) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def attempt(step: Callable[[], str]) -> str:
    try:
        return step()
    except sf.NotDerivableError as error:
        lines = str(error).splitlines()
        where, _, reason = lines[0].rpartition(".stan:")[2].partition(": ")
        return f"refused at line {where.split(':')[0]}: {reason} -> {lines[-1].lstrip(' |^')}"


def examine(folder: Path, program: Path, outcomes: list[str], quick: bool) -> dict[str, str]:
    warnings.simplefilter("ignore")
    tree = parse(Source.from_file(program))
    results = {"round trip": "yes" if parse(to_stan(tree)) == tree else "DIFFERS"}
    data = find_data(folder, program)
    if data is None and tree.data:
        return results | {"data": "missing"}
    problem = sf.Model(program, data, outcomes=outcomes or None).problem
    short = SHORTEST if quick else SHORT
    sample = partial(engines.sample, problem.source.text, problem.data, short, progress=False)
    try:
        engines.Explorer(problem.source.text, problem.data, seed=1)  # within the default budget
        run = sample(engine="stanli")
    except sf.EngineError:
        run = sample(engine="cmdstan")
    fit = to_tree(problem, run.draws, run.stats, method="nuts", seed=1, info=run.info)
    problem = Certificates(verification.verified(problem, fit), fit).problem(Result.REPLICATES)
    draws = parameters_of(problem, fit["posterior"])

    def log_likelihood() -> str:
        terms.pointwise(problem, draws)
        return f"yes, {sum(len(rows) for _, rows in terms.observations(problem))} terms"

    def replicates() -> str:
        made = simulate.replicates(problem, draws, seed=1)
        layout = terms.layout(problem)
        finite = all(
            np.isfinite(values[~made.failed][:, layout[name].modelled]).all()
            for name, values in made.values.items()
        )
        return "yes" if finite and not made.failed.all() else f"FAILED {made.error}"

    def prior_draws() -> str:
        drawn = draw.draw_prior(problem, 100, seed=1)
        return f"yes, {drawn.method}" + ("" if drawn.trusted else f" ({drawn.findings[0]})")

    steps = {"log-likelihood": log_likelihood, "replicates": replicates}
    steps |= {} if quick else {"prior": prior_draws}
    return results | {name: attempt(step) for name, step in steps.items()}


def outcomes_by_name(entries: list[str]) -> dict[str, list[str]]:
    pairs = (entry.partition("=") for entry in entries)
    return {name: outcomes.split(",") if outcomes else [] for name, _, outcomes in pairs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path)
    add("names", nargs="*", metavar="NAME[=OUTCOME[,OUTCOME]]", help="only these programs")
    add("--outcomes", type=Path, metavar="FILE", help="a file of NAME=OUTCOME[,OUTCOME] lines")
    add("--quick", action="store_true", help="a shorter chain, and no prior draws")
    add("--seconds", type=float, default=900, help="the time limit for each program")
    options = parser.parse_intermixed_args()
    chosen = outcomes_by_name(options.names)
    listed = outcomes_by_name(options.outcomes.read_text().split() if options.outcomes else [])
    programs = [p for p in sorted(options.folder.rglob("*.stan")) if not chosen or p.stem in chosen]
    counts: Counter[str] = Counter()
    for program in programs:
        outcomes = chosen.get(program.stem) or listed.get(program.stem, [])
        pool, start = loky.get_reusable_executor(max_workers=1, timeout=60), time.monotonic()
        try:
            job = pool.submit(examine, options.folder, program, outcomes, options.quick)
            results = job.result(options.seconds)
        except TimeoutError:
            pool.shutdown(kill_workers=True)
            results = {"out of time": "yes"}
        except Exception as error:
            pool.shutdown(kill_workers=True)
            results = {"crash": f"yes, {error!r} {str(error.__cause__ or '')[-600:]}"}
        named = f", outcomes {', '.join(outcomes)}" if outcomes else ""
        title = f"{program.stem} ({time.monotonic() - start:.0f} s{named})"
        print(title, *(f"  {k}: {v}" for k, v in results.items()), sep="\n", flush=True)
        counts.update(name for name, result in results.items() if result.startswith("yes"))
        if "the prior is improper" in results.get("prior", ""):
            counts["improper prior"] += 1
    print(f"\n{len(programs)} programs:", ", ".join(f"{k} {n}" for k, n in counts.items()))
    return int(counts["crash"] + counts["out of time"] > 0)


if __name__ == "__main__":
    sys.exit(main())
