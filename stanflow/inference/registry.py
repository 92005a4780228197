"""The inference methods by name. Each is a module whose `fit` returns the same kind of tree."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stanflow import engines
from stanflow.errors import StanflowError
from stanflow.inference import keep
from stanflow.runs import run_of
from stanflow.wording import suggestion

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.problem import Problem

_MODULES = {
    "nuts": "nuts.sample",
    "grid": "independent.grid",
    "quadratic": "approximate.quadratic",
    "laplace": "approximate.laplace",
    "rejection": "independent.rejection",
    "importance": "independent.importance",
    "metropolis": "mcmc.metropolis",
    "gibbs": "mcmc.gibbs",
    "slice": "mcmc.slice",
    "hmc": "mcmc.hmc",
    "advi": "approximate.advi",
    "pathfinder": "approximate.pathfinder",
    "abc": "independent.abc",
}
NAMES = tuple(_MODULES)
SPELLINGS = {
    "iter_sampling": "draws",
    "iter_warmup": "warmup",
    "num_samples": "draws",
    "num_warmup": "warmup",
    "num_chains": "chains",
    "output_samples": "draws",
    "num_paths": "paths",
    "iter": "iterations",
    "tune": "warmup",
    "burn_in": "warmup",
    "burnin": "warmup",
    "init": "inits",
    "show_progress": "progress",
    "target_accept": "adapt_delta",
    "max_depth": "max_treedepth",
    "stepsize": "step_size",
    "random_seed": "seed",
}


def run(problem: Problem, method: str, *, seed: int, **settings: Any) -> xr.DataTree:
    """Fit `problem` by `method`. A setting of None leaves the method's default."""
    settings = checked(method, seed=seed, **settings)
    names = None if keep.is_share(method, settings.get("keep")) else settings.get("keep")
    dropped = keep.dropped(problem, names)
    draws = settings.get("chains", 4) * settings.get("draws", 1000)
    problem = problem.under_seed(settings["seed"])
    if method == "nuts":
        engines.require_memory_for_draws(problem.program, problem.data, draws, dropped)
        return _function(method)(problem, **settings)
    if dropped:
        problem = replace(problem, source=engines.without_outputs(problem.source, dropped))
    engines.require_memory_for_draws(problem.program, problem.data, draws)
    own = {name: value for name, value in settings.items() if name != "keep" or names is None}
    tree = _function(method)(problem, **own)
    if dropped:
        tree["posterior"] = _without(tree["posterior"].to_dataset(), dropped)
    given = settings_of(method) | settings
    plain = {k: v for k, v in given.items() if isinstance(v, int | float | str)}
    plain |= {} if names is None else {"keep": names}
    record = run_of(tree)
    record = replace(record, settings={**plain, **record.settings}, dropped=dropped or None)
    tree.attrs["info"] = record.to_json()
    return tree


def _without(posterior: xr.Dataset, dropped: tuple[str, ...]) -> xr.Dataset:
    """A copy, since a view would hold on to the draws that were dropped."""
    from stanflow.quantities.draws import declared_name

    names = [n for n in posterior.data_vars if not engines.is_part_of(declared_name(n), dropped)]
    return posterior[names].copy(deep=True)


def checked(method: str, **settings: Any) -> dict[str, Any]:
    """Validate a method's settings, and return those that are not None."""
    from stanflow.samplers.settings import check_value

    known = settings_of(method)
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given:
        if name not in known and name not in ("seed", "progress", "keep"):
            raise StanflowError(_unknown_setting(method, name, known))
    has_names = "keep" in given and not keep.is_share(method, given["keep"])
    names = {"keep": keep.as_names(given.pop("keep"))} if has_names else {}
    given = {name: check_value(name, value) for name, value in given.items()}
    if "progress" not in known:
        given.pop("progress", None)
    return given | names


def settings_of(method: str) -> dict[str, Any]:
    """A method's settings and their defaults; None means that the method chooses."""
    parameters = inspect.signature(_function(method)).parameters.values()
    settings = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return {name: default for name, default in settings.items() if name != "seed"}


def _function(method: str) -> Callable[..., xr.DataTree]:
    if method not in NAMES:
        raise StanflowError(
            f"unknown method {method!r}.{suggestion(str(method), NAMES)} "
            f"The methods are: {', '.join(NAMES)}"
        )
    function: Callable[..., xr.DataTree] = import_module(f"{__package__}.{_MODULES[method]}").fit
    return function


def _unknown_setting(method: str, name: str, known: dict[str, Any]) -> str:
    if SPELLINGS.get(name) in (*known, "seed"):
        return f"{name!r} is spelled {SPELLINGS[name]!r} in stanflow"
    return (
        f"method {method!r} has no setting {name!r}.{suggestion(name, known)} "
        f"Its settings are: {', '.join(known)}"
    )
