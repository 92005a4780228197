"""New observations, or their expected values, at new rows."""

from typing import Any

import xarray as xr

from stanflow.errors import DataError
from stanflow.inference import simulate
from stanflow.inference.draws import by_chain, label, parameters_of
from stanflow.inference.new_rows import at_new_rows
from stanflow.inference.predictive import typed
from stanflow.problem import Problem


def predict(
    problem: Problem,
    tree: xr.DataTree,
    table: Any,
    *,
    new_levels: bool,
    expected: bool,
    seed: int,
    **reading: Any,
) -> xr.Dataset:
    problem.require(problem.derivation.expected if expected else problem.derivation.replicates)
    draws = parameters_of(problem, tree["posterior"])
    new, extended = at_new_rows(
        problem, draws, table, new_levels=new_levels, seed=seed + 1, **reading
    )
    made = simulate.Simulator(new, means=expected).draw(extended, seed=seed)
    if made.failed.all():
        raise DataError(f"the model cannot be evaluated at the new rows: {made.error}")
    values = made.values if expected else typed(problem, made.values)
    dataset = label(new, by_chain(values, tree["posterior"].sizes.get("chain", 1)))
    return dataset.assign_attrs(failed_draws=int(made.failed.sum()), failure=made.error)
