"""Lowest bulk ESS per second on centred hierarchies, against cmdstanpy's defaults.

    python benchmarks/hierarchies.py [FOLDER] [--only REGEX] [--seeds N] [--same-build]

stanflow's default fit gets the centred file. cmdstanpy gets that file and its hand-written
non-centred twin, and its draws count whether or not they diverged. Each side's first build is not
timed. stanflow's pilots, failed attempts and any second build are. The ESS is the lowest among the
centred program's parameters. Gradients are those of the draws that are kept.

The programs are those of the tests, and any in FOLDER, which has NAME.stan, NAME.json and
non_centred/NAME.stan for each.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import cmdstanpy
import ess
import numpy as np
import timing

import stanflow as sf
from stanflow.workflow import mending

sys.path.append(str(timing.ROOT / "tests"))
from inference import hierarchies

SIDES = ("centred", "non-centred", "stanflow")


def rates(sampled, names):
    """The lowest bulk ESS, per second and per 1,000 gradients."""
    lowest = ess.lowest_ess(sampled, names)
    return lowest / sampled.seconds, 1000 * lowest / sampled.gradients


def programs(folder):
    """The name, the centred model and its twin, for each program."""
    for name in hierarchies.DATA:
        yield name, hierarchies.model(name), hierarchies.model(f"non_centred/{name}")
    for path in sorted(folder.glob("*.stan")) if folder else ():
        data = json.loads(path.with_suffix(".json").read_text())
        twin = folder / "non_centred" / path.name
        yield f"{folder.name}/{path.stem}", sf.Model(path, data), sf.Model(twin, data)


def measure(model, twin, seed, options):
    """The rates of each of `SIDES`."""
    common = model.problem.data, seed, options.clock
    runs = [ess.run_peer(m.code, *common, as_shipped=options.as_shipped) for m in (model, twin)]
    runs.append(ess.run_stanflow(model.code, *common, options.engine, mending.fit))
    names = {declaration.name for declaration in model.problem.program.parameters}
    return [rates(run, names) for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="further programs")
    ess.add_options(parser)
    options = parser.parse_args()
    cmdstanpy.disable_logging()
    chosen = [each for each in programs(options.folder) if re.search(options.only, each[0])]
    if not chosen:
        parser.error(f"no program matches {options.only!r}")
    hierarchies.model("eight_schools", options.engine).fit(progress=False).diagnose()  # imports
    print(f"{'':26}{'ESS per second':>36}{'ESS per 1,000 gradients':>36}")
    print(f"{'program':26}" + "".join(f"{side:>12}" for side in SIDES * 2))
    table = {}
    for name, *models in chosen:
        seeds = range(1, options.seeds + 1)
        table[name] = np.median([measure(*models, seed, options) for seed in seeds], axis=0).T
        print(f"{name[:25]:26}" + "".join(f"{rate:12.1f}" for rate in table[name].flat), flush=True)
    for row, unit in enumerate(("second", "gradient")):
        for peers, label in ((1, "the centred file"), (2, "the better of the two files")):
            ratios = {name: r[row, -1] / r[row, :peers].max() for name, r in table.items()}
            print(f"ESS per {unit}, against {label}:\n  {ess.summarise(ratios)}")


if __name__ == "__main__":
    main()
