"""Fitting a problem by any method."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stanflow import engines
from stanflow.problem import Problem
from stanflow.workflow.reporting import REPORT_IMPORTS

if TYPE_CHECKING:
    import xarray as xr


def fit(problem: Problem, method: str, *, seed: int, **settings: Any) -> xr.DataTree:
    """Draw from the posterior by `method`. While the compiler works, Python imports the rest."""
    from stanflow.inference import keep, registry
    from stanflow.workflow import mending

    registry.checked(method, seed=seed, **settings)
    if method != "nuts":
        return registry.run(problem, method, seed=seed, **settings)
    if build := engines.prepare(keep.first_built(problem, settings), problem.engine):
        for module in REPORT_IMPORTS:
            if build.is_alive():
                import_module(module)
    return mending.fit(problem, seed=seed, **settings)
