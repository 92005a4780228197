"""Initial values from the draws of an earlier fit, which may be of another model."""

import numpy as np
import xarray as xr

from stanflow.arrays import Draws, count
from stanflow.errors import StanflowError
from stanflow.problem import Problem
from stanflow.quantities.draws import parameters_of


def starts_from(problem: Problem, posterior: xr.Dataset, wanted: int) -> list[Draws]:
    """Starts at different draws, evenly spaced, of those parameters that `posterior` has by name.

    A resampled fit repeats its draws. Starts repeat only if it has too few that differ.
    """
    shapes = problem.evaluator().parameters
    draws = parameters_of(problem, posterior)
    if not draws:
        raise StanflowError("inits is a fit that has none of this program's parameters.")
    for name, values in draws.items():
        if "." in name or np.iscomplexobj(values):
            raise StanflowError(f"a fit cannot start '{name}', which is in a tuple or is complex.")
        if values.size and values.shape[1:] != shapes.get(name):
            raise StanflowError(
                f"inits is a fit in which '{name}' has the shape {values.shape[1:]}, and here it "
                f"has {shapes.get(name, (0,))}. Give values by name instead."
            )
    flat = np.hstack([values.reshape(count(draws), -1) for values in draws.values()])
    distinct = np.sort(np.unique(flat, axis=0, return_index=True)[1])
    rows = distinct[np.arange(1, 2 * wanted, 2) * len(distinct) // (2 * wanted)]
    return [{name: values[row] for name, values in draws.items()} for row in rows]
