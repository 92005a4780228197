"""Several methods on one problem, each measured against the exact answer or against NUTS."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.stats import gaussian_kde

from stanflow.arrays import Array
from stanflow.diagnostics.computation import Diagnosis, diagnose
from stanflow.diagnostics.summary import elements
from stanflow.errors import StanflowError
from stanflow.inference import registry
from stanflow.problem import Problem
from stanflow.quantities.draws import element_names, stored_name
from stanflow.runs import AbcRun, ChainRun, RejectionRun, is_chain, run_of

COLUMNS = ("ok", "mean_error", "sd_error", "ess", "seconds", "ess_per_second", "acceptance_rate")
_REFERENCE_DRAWS = 5000


@dataclass(frozen=True)
class Entry:
    """One method's fit, its diagnosis, and its time in seconds without compilation."""

    tree: xr.DataTree
    diagnosis: Diagnosis
    seconds: float

    @property
    def estimates(self) -> pd.DataFrame:
        """The summary of the parameters that vary."""
        rows = self.diagnosis.elements
        return rows[(rows["block"] == "parameter") & ~rows["constant"]]

    def draws(self, element: str, group: str = "posterior") -> Array:
        """One element's draws, `(chain, draw)`; none if the fit lacks that group."""
        if group not in self.tree.children:
            return np.empty((self.tree["posterior"].sizes["chain"], 0))
        name = self.estimates.loc[element, "variable"]
        variable = self.tree[group].to_dataset()[stored_name(name)]
        if "draw" not in variable.dims:
            variable = variable.expand_dims("draw", axis=1)
        return np.asarray(elements(variable)[element_names(name, variable).index(element)])

    def path(self, element: str) -> Array:
        """The first chain from its start, warm-up included where it was kept."""
        groups = ("start", "warmup_posterior", "posterior")
        return np.concatenate([self.draws(element, group)[0] for group in groups])

    def autocorrelation(self, element: str, lags: int) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(array_stats.autocorr(self.draws(element)).mean(axis=0)[: lags + 1])


@dataclass(frozen=True)
class Contest:
    """The fits of several methods, and what they are measured against.

    That is the `exact` distributions if they were given, and otherwise the `reference` fit by NUTS.
    `refused` says why a method could not run.
    """

    entries: dict[str, Entry]
    refused: dict[str, str]
    exact: dict[str, Any]
    reference: Entry | None

    @property
    def truth(self) -> pd.DataFrame:
        """The mean and sd of each parameter that errors are measured from."""
        if self.reference is not None:
            return self.reference.estimates[["mean", "sd"]]
        moments = {name: (d.mean(), d.std()) for name, d in self.exact.items()}
        return pd.DataFrame.from_dict(moments, orient="index", columns=["mean", "sd"])

    def table(self) -> pd.DataFrame:
        """The largest error of a mean, in sds, and of an sd, as a fraction; and the efficiency."""
        truth, rows = self.truth, {}
        for label, entry in self.entries.items():
            estimates = entry.estimates.reindex(truth.index)
            errors = (estimates[["mean", "sd"]] - truth).abs().div(truth["sd"], axis=0).max()
            independent = (estimates["sd"] / estimates["mcse_mean"]) ** 2
            ess = (estimates["ess_bulk"] if is_chain(entry.tree) else independent).min()
            run = run_of(entry.tree)
            rate = (
                run.acceptance_rate if isinstance(run, ChainRun | RejectionRun | AbcRun) else None
            )
            efficiency = ess, entry.seconds, ess / entry.seconds
            rows[label] = (
                entry.diagnosis.ok,
                *errors,
                *efficiency,
                np.nan if rate is None else rate,
            )
        rows |= dict.fromkeys(self.refused, (False, *[np.nan] * (len(COLUMNS) - 1)))
        table = pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS)
        return table.rename_axis("method")


def run_contest(problem: Problem, chosen: Any, *, seed: int, exact: Any = None) -> Contest:
    """Check every request, then run them one at a time so that their times compare."""
    requests = _requests(chosen, seed)
    if exact is not None:
        exact = _exact(problem, exact)
    entries, refused = {}, {}
    for label, (method, settings) in requests.items():
        try:
            entries[label] = _enter(problem, method, settings)
        except StanflowError as error:
            refused[label] = str(error)
    if not entries:
        raise StanflowError("\n".join(f"{label}: {why}" for label, why in refused.items()))
    if exact:
        known = list(next(iter(entries.values())).estimates.index)
        if unknown := [name for name in exact if name not in known]:
            raise StanflowError(f"exact names {unknown[0]!r}, but the parameters are: {known}")
        return Contest(entries, refused, exact, None)
    settings = {"seed": (seed + 1) % 2**32, "draws": _REFERENCE_DRAWS, "progress": False}
    return Contest(entries, refused, {}, _enter(problem, "nuts", settings))


def joint_density(x: Array, y: Array) -> tuple[Array, Array, Array, Array]:
    """A smooth density on a grid, and the heights whose contours hold 95, 80 and 50% of it."""
    points = np.array([x.ravel(), y.ravel()])[:, :: max(1, x.size // 2000)]
    smooth = gaussian_kde(points)
    low, high = np.quantile(points, [0.001, 0.999], axis=1)
    across, up = np.meshgrid(*np.linspace(low - (high - low) / 8, high + (high - low) / 8, 100).T)
    height = smooth([across.ravel(), up.ravel()]).reshape(across.shape)
    return across, up, height, np.quantile(smooth(points), [0.05, 0.2, 0.5])


def _requests(chosen: Any, seed: int) -> dict[str, tuple[str, dict[str, Any]]]:
    if isinstance(chosen, Iterable) and not isinstance(chosen, str | Mapping):
        chosen = {str(name): {} for name in chosen}
    valid = isinstance(chosen, Mapping) and all(isinstance(s, Mapping) for s in chosen.values())
    if not valid or not chosen:
        raise StanflowError(
            "give a list of methods, such as ['grid', 'metropolis'], or settings by label, such "
            "as {'narrow': {'method': 'metropolis', 'step_size': 0.02}, 'grid': {}}"
        )
    requests = {}
    for label, given in chosen.items():
        settings = {"seed": seed, "progress": False, **given}
        method = settings.pop("method", label)
        requests[str(label)] = method, registry.checked(method, **settings)
    return requests


def _exact(problem: Problem, exact: Any) -> dict[str, Any]:
    if not isinstance(exact, Mapping) and len(problem.program.parameters) == 1:
        exact = {problem.program.parameters[0].name: exact}
    if isinstance(exact, Mapping):
        exact = {name: getattr(each, "posterior", each) for name, each in exact.items()}
        if exact and all(hasattr(each, "pdf") and hasattr(each, "std") for each in exact.values()):
            return dict(exact)
    raise StanflowError("exact must map parameters to SciPy distributions: {'p': stats.beta(7, 4)}")


def _enter(problem: Problem, method: str, settings: Mapping[str, Any]) -> Entry:
    tree = registry.run(problem, method, **settings)
    return Entry(tree, diagnose(problem, tree), run_of(tree).seconds or np.nan)
