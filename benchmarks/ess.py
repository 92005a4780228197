"""Lowest bulk ESS per second, against cmdstanpy's defaults or nutpie.

    python benchmarks/ess.py FOLDER [--only REGEX] [--every K] [--seeds N] [--nutpie]

FOLDER is posteriordb's `posterior_database`, or has NAME.stan and NAME.json for each posterior.
The peer is cmdstanpy on the same CmdStan, built as conda-forge ships it. With --nutpie it is the
better of nutpie's diagonal and low-rank adaptations, which need nutpie and BridgeStan's source.
Builds are cached and not timed; stanflow's time includes its pilot. Each side's `z` is the largest
distance of a mean or a standard deviation from the reference draws', in Monte Carlo standard
errors.
"""

import argparse
import json
import os
import re
import time
import zipfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cmdstanpy
import numpy as np
import psutil
import timing
from arviz_stats.base import array_stats

import stanflow as sf
from stanflow.engines.toolchain import cache
from stanflow.inference.nuts import sample
from stanflow.language import parse
from stanflow.runs import nuts_settings, run_of

Z_LIMIT = 4.5


def processor_seconds():
    """Those of this process, of stanflow's living workers, and of all their ended children."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def unzip(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def posteriors(database, only, every):
    """The name, program, data and any reference draws of each posterior."""
    for path in [p for p in sorted(database.glob("*.stan")) if re.search(only, p.name)][::every]:
        yield path.stem, path.read_text(), json.loads(path.with_suffix(".json").read_text()), None
    archives = sorted((database / "reference_posteriors/draws/draws").glob("*.json.zip"))
    for archive in [a for a in archives if re.search(only, a.name)][::every]:
        name = archive.name.removesuffix(".json.zip")
        entry = json.loads((database / f"posteriors/{name}.json").read_text())
        code = (database / f"models/stan/{entry['model_name']}.stan").read_text()
        data = unzip(database / f"data/data/{entry['data_name']}.json.zip")
        chains = unzip(archive)
        yield name, code, data, {k: np.array([chain[k] for chain in chains]) for k in chains[0]}


class Sampled(NamedTuple):
    """One side's draws, `(chain, draw, ...)`, with what they cost."""

    draws: dict
    seconds: float
    gradients: int
    remark: str = ""


def run_peer(code, data, seed, clock, *, as_shipped=True):
    """A CmdStan named by CMDSTAN is built by cmdstanpy, with make and that CmdStan's flags."""
    named = {"CMDSTAN": str(timing.as_shipped() / "bin" / "cmdstan")} if as_shipped else {}
    with mock.patch.dict(os.environ, named):
        executable, toolchain = cache.build(code)
        os.environ["CMDSTAN"] = str(toolchain.cmdstan)
        model = cmdstanpy.CmdStanModel(exe_file=executable)
        began = clock()
        fit = model.sample(data, chains=4, seed=seed, show_progress=False)
        draws = fit.stan_variables()
        seconds = clock() - began
    return Sampled(
        {k: v.reshape(4, -1, *v.shape[1:]) for k, v in draws.items()},
        seconds,
        fit.method_variables()["n_leapfrog__"].sum(),
        f"{fit.divergences.sum()} divergences",
    )


def run_nutpie(code, data, seed, clock, adaptation):
    import nutpie

    options = {"extra_stanc_args": ["--O1"], "cache": True, "prune_cache": False}
    model = nutpie.compile_stan_model(code=code, **options).with_data(**data)
    began = clock()
    tree = nutpie.sample(
        model, chains=4, seed=seed, save_warmup=False, progress_bar=False, adaptation=adaptation
    )
    seconds = clock() - began
    draws = {name: value.values for name, value in tree.posterior.data_vars.items()}
    return Sampled(draws, seconds, int(tree.sample_stats.n_steps.sum()))


def run_peers(code, data, seed, options):
    if options.nutpie:
        return [run_nutpie(code, data, seed, options.clock, each) for each in ("diag", "low_rank")]
    return [run_peer(code, data, seed, options.clock, as_shipped=options.as_shipped)]


def run_stanflow(code, data, seed, clock, engine, fit=sample.fit):
    """The first build is not timed, but the rewriting of the program that it builds is."""
    prepared, problem = (sf.Model.from_code(code, data, engine=engine).problem for _ in range(2))
    if engine == "cmdstan":
        cache.build(prepared.first_sampled())
    began = clock()
    tree = fit(problem, seed=seed, progress=False)
    seconds = clock() - began
    draws = {name: value.values for name, value in tree["posterior"].data_vars.items()}
    gradients = int(tree["sample_stats"]["n_steps"].sum()) * nuts_settings(tree).get("thin", 1)
    return Sampled(
        draws, seconds, gradients, " ".join(run_of(tree).mended or [tree.attrs["chosen"]])
    )


def add_options(parser):
    parser.add_argument("--only", default="", help="posteriors whose name matches this")
    parser.add_argument("--seeds", type=int, default=1, help="take medians over this many")
    parser.add_argument("--engine", default="cmdstan")
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=processor_seconds,
        default=time.perf_counter,
        help="processor time, for a busy machine",
    )
    parser.add_argument(
        "--same-build",
        dest="as_shipped",
        action="store_false",
        help="build the peer with stanflow's toolchain, which spares fetching another",
    )


def summarise(ratios):
    """The geometric mean of ratios by name, with their median and range."""
    values, lowest, highest = (
        list(ratios.values()),
        *(f(ratios, key=ratios.get) for f in (min, max)),
    )
    return (
        f"geometric mean over {len(values)}: {np.exp(np.mean(np.log(values))):.2f}x, "
        f"median {np.median(values):.2f}x, from {ratios[lowest]:.2f}x ({lowest}) "
        f"to {ratios[highest]:.2f}x ({highest})"
    )


def lowest_ess(sampled, names):
    """The lowest bulk ESS among some variables. Constant elements are left out."""
    draws = np.dstack([v.reshape(*v.shape[:2], -1) for k, v in sampled.draws.items() if k in names])
    varying = draws[..., np.ptp(draws, axis=(0, 1)) > 1e-12]
    return array_stats.ess(varying, method="bulk", chain_axis=0, draw_axis=1).min()


def score(sampled, reference, parameters):
    """The lowest bulk ESS per second, and the largest z if there is a reference."""
    if reference is None:
        return lowest_ess(sampled, parameters) / sampled.seconds, np.nan
    lowest, worst = np.inf, 0.0
    for label, truth in reference.items():
        name, *indices = re.findall(r"\w+", label)
        values = sampled.draws[name][(slice(None), slice(None), *(int(i) - 1 for i in indices))]
        lowest = min(lowest, array_stats.ess(values, method="bulk"))
        for method, statistic in (("mean", np.mean), ("sd", np.std)):
            error = np.hypot(*(array_stats.mcse(x, method=method) for x in (values, truth)))
            worst = max(worst, abs(statistic(values) - statistic(truth)) / error)
    return lowest / sampled.seconds, worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("database", type=Path)
    add_options(parser)
    parser.add_argument("--every", type=int, default=1, help="every K-th posterior")
    parser.add_argument("--alone", action="store_true", help="run no peer")
    parser.add_argument("--nutpie", action="store_true", help="set stanflow against nutpie")
    options = parser.parse_args()
    cmdstanpy.disable_logging()
    sf.Model("beta_binomial", engine=options.engine).fit(progress=False)  # imports and workers
    ratios, wrong = {}, []
    print(f"{'posterior':52}{'peer':>10}{'z':>6}{'stanflow':>10}{'z':>6}{'ratio':>8}")
    for name, code, data, reference in posteriors(options.database, options.only, options.every):
        scores, parameters = [], {declared.name for declared in parse(code).parameters}
        for seed in range(1, options.seeds + 1):
            sampled = run_stanflow(code, data, seed, options.clock, options.engine)
            peers = [] if options.alone else run_peers(code, data, seed, options)
            peer = max((score(run, reference, parameters) for run in peers), default=(np.nan, 0))
            scores.append((*peer, *score(sampled, reference, parameters)))
        theirs, their_z, ours, our_z = np.median(scores, axis=0)
        ratios[name] = ours / theirs
        wrong += [name] * any(s[3] > Z_LIMIT >= s[1] for s in scores)
        print(
            f"{name[:51]:52}{theirs:10.0f}{their_z:6.1f}{ours:10.0f}{our_z:6.1f}"
            f"{ratios[name]:8.2f}  {sampled.remark[:60]}",
            flush=True,
        )
    if ratios and not options.alone:
        print(summarise(ratios))
    print(f"off the reference (z > {Z_LIMIT}) where the peer is not: {wrong or 'none'}")


if __name__ == "__main__":
    main()
