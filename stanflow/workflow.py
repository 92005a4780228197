"""Which steps run, in what order, and what overlaps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stanflow.problem import Problem

if TYPE_CHECKING:
    import xarray as xr


def fit(problem: Problem, method: str, *, seed: int, **settings: Any) -> xr.DataTree:
    """Draw from the posterior by `method`."""
    from stanflow.inference.methods import run

    return run(problem, method, seed=seed, **settings)
