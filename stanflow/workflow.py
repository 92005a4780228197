"""Which steps run, in what order, and what overlaps."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from threading import Thread
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from stanflow import engines, overlap
from stanflow.errors import StanflowError
from stanflow.findings import Finding
from stanflow.inference.certificates.results import Result
from stanflow.problem import DEFAULT_SEED, Problem

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.checks.prior_check import PriorCheck
    from stanflow.inference.certificates.register import Certificates
    from stanflow.report.result import Report

_CACHE_SECONDS = 0.2
_SLOW_IMPORTS = ("xarray", "arviz_stats", "matplotlib.figure", "stanflow.report.sections")
_EARLY: WeakKeyDictionary[Problem, tuple[int, PriorCheck]] = WeakKeyDictionary()


def fit(problem: Problem, method: str, *, seed: int, **settings: Any) -> xr.DataTree:
    """Draw from the posterior by `method`."""
    from stanflow.inference import methods

    methods.checked(method, seed=seed, **settings)
    kept = (settings.get("chains") or 4) * (settings.get("draws") or 1000)
    engines.require_room_for_draws(problem.program, problem.data, kept)
    if method == "nuts" and (building := engines.prepare(problem.source.text, problem.engine)):
        _while_building(building, problem, seed)
    return methods.run(problem, method, seed=seed, **settings)


def report(
    certificates: Certificates, tree: xr.DataTree, path: str | os.PathLike[str] | None = None
) -> Report:
    """Run every check on a fit. A step that is refused, or that fails, does not stop the rest."""
    from stanflow.inference import verify
    from stanflow.report import analysis as topics

    engines.dismiss_idle()
    seed, steps = int(tree.attrs["seed"]), _Steps()
    problem = certificates.problem(Result.EXPECTED)
    comparable = certificates.problem(Result.REPLICATES, Result.JACOBIAN)

    def simulate() -> tuple[Any, ...]:
        from stanflow.checks.posterior_check import check_posterior

        own = _Steps()
        prior = own.run(topics.PRIORS, "prior predictive", lambda: _prior_check(problem, seed))
        posterior = own.run(
            topics.FIT, "posterior predictive", lambda: check_posterior(problem, tree, seed=seed)
        )
        return own.areas, prior, posterior

    # The predictive checks need no ArviZ, and the others no matplotlib: each runs beside an import.
    with overlap.beside(simulate, problem.data) as simulated:
        from stanflow.checks.computation import diagnose
        from stanflow.checks.loo import assess
        from stanflow.checks.sensitivity import sensitivity
        from stanflow.report.result import Report

        predictive, prior, posterior = simulated()

    def reweigh() -> tuple[Any, ...]:
        own, conflict = _Steps(), prior is not None and prior.conflict
        scaled = own.run(
            topics.SENSITIVITY,
            "sensitivity",
            lambda: sensitivity(problem, tree, prior_conflict=conflict),
        )
        loo = own.run(topics.PREDICTION, "loo", lambda: assess(comparable, tree, seed=seed))
        return own.areas, scaled, loo

    with overlap.beside(reweigh, problem.data) as reweighed:
        diagnosis = steps.run(topics.COMPUTATION, "computation", lambda: diagnose(problem, tree))
        import_module(_SLOW_IMPORTS[-1])
        weighted, scaled, loo = reweighed()
    steps.areas |= predictive | weighted
    steps.run(
        topics.DERIVATION,
        "verification",
        lambda: verify.findings(problem, tree, certificates.findings()),
    )
    analysis = topics.Analysis(
        problem, seed, steps.areas, prior, tree, diagnosis, posterior, loo, scaled
    )
    return Report(analysis, path)


def prior_report(
    problem: Problem,
    path: str | os.PathLike[str] | None = None,
    *,
    draws: int = 1000,
    seed: int = DEFAULT_SEED,
) -> Report:
    """The prior check alone, with no fit. Priors that cannot be drawn from are an error."""
    from stanflow.checks.prior_check import check_prior
    from stanflow.report import analysis as topics
    from stanflow.report.result import Report

    prior = check_prior(problem, seed=seed, draws=draws)
    areas = {topics.PRIORS: prior.findings, topics.DERIVATION: ()}
    return Report(topics.Analysis(problem, seed, areas, prior), path)


def _while_building(building: Thread, problem: Problem, seed: int) -> None:
    """Get ahead with the report for as long as the compiler keeps the sampler waiting."""
    building.join(_CACHE_SECONDS)
    for module in _SLOW_IMPORTS:
        if building.is_alive():
            import_module(module)
    with suppress(Exception):  # the report meets the same error, and says so
        if building.is_alive() and isinstance(problem.derivation.prior_draws, str):
            from stanflow.checks.prior_check import check_prior

            _EARLY[problem] = (seed, check_prior(problem, seed=seed))


def _prior_check(problem: Problem, seed: int) -> PriorCheck:
    from stanflow.checks.prior_check import check_prior

    early = _EARLY.get(problem)
    return early[1] if early and early[0] == seed else check_prior(problem, seed=seed)


class _Steps:
    """Collects each step's findings; what stopped a step becomes its finding."""

    def __init__(self) -> None:
        self.areas: dict[str, tuple[Finding, ...]] = {}

    def run[T](self, topic: str, check: str, step: Callable[[], T]) -> T | None:
        from stanflow.checks.words import not_checked

        try:
            result = step()
        except StanflowError as error:
            self.areas[topic] = (not_checked(check, error),)
        except Exception as error:
            why = f"of a fault in stanflow ({type(error).__name__}: {error})"
            self.areas[topic] = (not_checked(check, why),)
        else:
            found = tuple(getattr(result, "findings", result))  # type: ignore[arg-type]
            self.areas[topic] = found or (not_checked(check, "there is nothing to check"),)
            return result
        return None
