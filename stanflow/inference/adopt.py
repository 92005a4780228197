"""A fit from a CmdStan run that was made elsewhere."""

from typing import Any

import numpy as np
import xarray as xr

from stanflow import engines
from stanflow.arrays import count, spaced, take
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities.certificates.verification import follows_lp, keeps_lp
from stanflow.quantities.draws import parameters_of, to_tree
from stanflow.runs import NutsRun


def adopt(problem: Problem, source: Any) -> xr.DataTree:
    """Read a CmdStan run as a fit, after checking that it is of this program and this data."""
    run = engines.read_run(source)
    evaluator = problem.evaluator()
    for name, shape in evaluator.parameters.items():
        run_shape = run.draws[name].shape[2:] if name in run.draws else None
        if run_shape != shape:
            has = f"has shape {run_shape}" if run_shape is not None else "is missing"
            raise DataError(
                f"this run is not of this model: '{name}' {has} there, and has shape {shape} here. "
                "Give the program and the data that the run was made with."
            )
    record = NutsRun(**run.info)
    seed = int(record.settings.get("seed", 0))
    tree = to_tree(problem, run.draws, run.stats, method="nuts", seed=seed, info=record)
    draws = parameters_of(problem, tree["posterior"])
    rows = np.unique(spaced(count(draws), 40))
    if keeps_lp(problem) and not follows_lp(
        problem, evaluator, take(draws, rows), run.stats["lp"].ravel()[rows], record.sig_figs or 17
    ):
        raise DataError(
            "this run is not of this model: its lp__ does not follow this program's log density on "
            "this data. Give the program and the data that the run was made with."
        )
    return tree
