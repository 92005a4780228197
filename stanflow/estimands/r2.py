"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari 2019), with the variance of the residuals."""

import numpy as np
import xarray as xr

from stanflow.arrays import Array, count, take
from stanflow.errors import DataError
from stanflow.estimands.estimand import Estimand
from stanflow.estimands.outcome import Response
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.expectation import Expectation

_VALUES_AT_ONCE = 1_000_000


def r2(problem: Problem, posterior: xr.Dataset, outcome: str | None) -> Estimand:
    """At each draw, the variance of the expected values over that plus the residuals' variance.

    Rows count by the weights of their terms. An outcome with several columns has a value for each.
    """
    response = Response.named(problem, outcome)
    law, layout = response.law, terms.layout(problem)[response.name]
    obstacles = {
        "its labels are not amounts": law.is_categorical,
        "it is an angle": law.circle is not None,
        "its censored rows have no residuals": law.outcome.censored,
        "it has just one value": layout.observed.ndim == 0 or layout.counted.sum() < 2,
        "its weights depend on the parameters": np.isnan(layout.weight).any(),
    }
    for why in (why for why, holds in obstacles.items() if holds):
        raise cannot(problem, "give R² for", law.outcome, why, "judge its predictions by fit.loo()")
    observed = layout.observed.reshape(len(layout.observed), -1)
    weights = np.broadcast_to(
        (layout.counted * layout.weight).reshape(len(observed), -1), observed.shape
    )
    weights = weights / weights.sum(axis=0)

    def variance(values: Array) -> Array:
        values = values if weights.all() else np.where(weights > 0, values, 0)
        centred = values - np.einsum("snk,nk->sk", values, weights)[:, None]
        return np.asarray(np.einsum("snk,snk,nk->sk", centred, centred, weights))

    draws, expectation, ratios = parameters_of(problem, posterior), Expectation(problem), []
    step = 1 + _VALUES_AT_ONCE // observed.size
    for first in range(0, count(draws), step):
        means = expectation.at(take(draws, slice(first, first + step)))
        if means.failed.any():
            raise DataError(f"R² is not defined at some draws: {means.error}.")
        expected = means.values[response.name].reshape(-1, *observed.shape)
        explained = variance(expected)
        ratios.append(explained / (explained + variance(observed - expected)))
    axes = () if response.parts is None else (response.parts,)
    values = np.concatenate(ratios).reshape(posterior.sizes.get("chain", 1), -1, *map(len, axes))
    return Estimand(f"Bayesian R² of {response.title}", "R²", values, axes)
