"""New observations, or their expected values, at new rows."""

from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import by_chain
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities.arviz_groups import typed, warn_of_failures
from stanflow.quantities.draws import label, parameters_of, stored_name
from stanflow.quantities.kinds import Law, laws
from stanflow.quantities.prediction import mediation
from stanflow.quantities.prediction.new_rows import at_new_rows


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
    fitted = laws(problem)
    if expected and not all(law.is_categorical for law in fitted.values()):
        problem.require(problem.derivation.expected)
    problem.require(problem.derivation.replicates)
    draws = parameters_of(problem, tree["posterior"])
    new = at_new_rows(problem, draws, table, new_levels=new_levels, seed=seed + 1, **reading)
    made = (mediation.expected if expected else mediation.drawn)(problem, new, seed)
    if made.failed.all():
        raise DataError(f"the model cannot be evaluated at the new rows: {made.error}")
    warn_of_failures(made, "prediction")
    values = made.values if expected else typed(problem, made.values)
    dataset = label(new.problem, by_chain(values, tree["posterior"].sizes.get("chain", 1)))
    for law in fitted.values():
        dataset = _by_label(problem, law, dataset) if expected and law.is_categorical else dataset
    return dataset.assign_attrs(failed_draws=int(made.failed.sum()), failure=made.error)


def _by_label(problem: Problem, law: Law, dataset: xr.Dataset) -> xr.Dataset:
    """The last axis takes the name of the size that counts the categories, where there is one."""
    name, labels = stored_name(law.outcome.name), np.array(law.labels)
    size = problem.binding.indexes.get(law.outcome.name)
    if size is None or size in dataset[name].dims or problem.data.get(size) != len(labels):
        size = f"{law.outcome.name}_category"
    codes = np.array(law.codes)
    chances = dataset[name].rename({dataset[name].dims[-1]: size})
    chances = chances.assign_coords(
        {size: codes if (labels == codes.astype(str)).all() else labels}
    )
    return dataset.assign({name: chances}).drop_vars([dataset[name].dims[-1]])
