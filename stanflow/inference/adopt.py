"""A fit from a CmdStan run that was made elsewhere."""

from typing import Any

import numpy as np
import xarray as xr

from stanflow import engines
from stanflow.arrays import count, take
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities.certificates.verification import follows_lp, keeps_lp
from stanflow.quantities.draws import parameters_of, to_tree


def adopt(problem: Problem, made: Any) -> xr.DataTree:
    run = engines.read_run(made)
    evaluator = problem.evaluator()
    for name, shape in evaluator.parameters.items():
        found = run.draws[name].shape[2:] if name in run.draws else None
        if found != shape:
            has = f"has shape {found}" if found is not None else "is missing"
            raise DataError(
                f"this run is not of this model: '{name}' {has} there, and has shape {shape} here. "
                "Give the program and the data that the run was made with."
            )
    seed = int(run.info.get("settings", {}).get("seed", 0))
    tree = to_tree(problem, run.draws, run.stats, method="nuts", seed=seed, info=run.info)
    draws = parameters_of(problem, tree["posterior"])
    rows = np.unique(np.linspace(0, count(draws) - 1, 40).astype(int))
    digits = int(run.info.get("sig_figs", 17))
    if keeps_lp(problem) and not follows_lp(
        problem, evaluator, take(draws, rows), run.stats["lp"].ravel()[rows], digits
    ):
        raise DataError(
            "this run is not of this model: its lp__ does not follow this program's log density on "
            "this data. Give the program and the data that the run was made with."
        )
    return tree
