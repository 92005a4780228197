"""Running the checks of a report, and overlapping them with imports."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stanflow.errors import StanflowError
from stanflow.findings import Finding, not_checked
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.certificates.results import Result
from stanflow.workflow.second_core import InlineExecutor

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.diagnostics.computation import Diagnosis
    from stanflow.estimands.main_effects import MainEffects
    from stanflow.predictive.posterior_check import PosteriorCheck
    from stanflow.predictive.prior.check import PriorCheck
    from stanflow.quantities.certificates.register import Certificates
    from stanflow.report.result import Report

type Path = str | os.PathLike[str]

# arviz_base inspects the stack and all loaded modules, so it is quickest when imported first.
REPORT_IMPORTS = ("arviz_base", "arviz_stats", "matplotlib.figure", "stanflow.report.sections")


def report(
    certificates: Certificates,
    tree: xr.DataTree,
    path: Path | None = None,
    executor: Executor | None = None,
) -> Report:
    """Run every check on a fit. A step that is refused, or that fails, does not stop the rest.

    The `executor` gets the work that can overlap with an import. By default it runs inline.
    """
    executor, seed = executor or InlineExecutor(), int(tree.attrs["seed"])
    unverified = certificates.unverified
    derived = unverified.derivation  # before any fork, or each would derive it again

    import_module(REPORT_IMPORTS[0])
    import_module("stanflow.predictive.posterior_check")  # or both processes would import SciPy
    predictive_checks = executor.submit(_predictive_checks, certificates, tree, seed)
    from stanflow.comparison.cross_validation.assessment import assess
    from stanflow.predictive.sensitivity import sensitivity
    from stanflow.quantities.certificates import verification

    # These steps do not wait for the certificates, and are run again if those withhold anything.
    cross_validation = executor.submit(_attempt, "loo", assess, unverified, tree, seed=seed)
    early = None if predictive_checks.done() else _describe_draws(unverified, tree, seed)
    from stanflow.report import analysis as topics
    from stanflow.report.result import Report

    import_module("stanflow.report.sections")
    certificates, prior, posterior = predictive_checks.result()
    problem = certificates.problem(Result.EXPECTED)
    if early is None or problem.derivation != derived:
        early = _describe_draws(problem, tree, seed)
    computation, effects = early
    conflict = prior.result is not None and prior.result.conflict
    scaling = _attempt("sensitivity", sensitivity, problem, tree, prior_conflict=conflict)
    vouching = certificates.findings()
    derivation = _attempt("verification", verification.findings, problem, tree, vouching)
    comparable = certificates.problem(Result.REPLICATES, Result.JACOBIAN)
    if comparable.derivation == derived:
        loo = cross_validation.result()
    else:
        loo = _attempt("loo", assess, comparable, tree, seed=seed)

    findings = {
        topics.COMPUTATION: computation.findings,
        topics.PRIORS: prior.findings,
        topics.FIT: posterior.findings,
        topics.SENSITIVITY: scaling.findings,
        topics.PREDICTION: loo.findings,
        topics.DERIVATION: derivation.findings,
    }
    analysis = topics.Analysis(
        problem,
        seed,
        findings,
        prior=prior.result,
        tree=tree,
        diagnosis=computation.result,
        posterior=posterior.result,
        loo=loo.result,
        sensitivity=scaling.result,
        effects=effects,
    )
    return Report(analysis, path, executor)


def prior_report(
    problem: Problem, path: Path | None = None, *, draws: int = 1000, seed: int = DEFAULT_SEED
) -> Report:
    """Run the prior check alone, with no fit. Priors that cannot be drawn from are an error."""
    from stanflow.predictive.prior.check import check_prior
    from stanflow.report import analysis as topics
    from stanflow.report.result import Report

    prior = check_prior(problem, seed=seed, draws=draws)
    findings = {topics.PRIORS: prior.findings, topics.DERIVATION: ()}
    return Report(topics.Analysis(problem, seed, findings, prior), path, InlineExecutor())


@dataclass(frozen=True)
class _Step[T]:
    """The result of a check with its findings. One that could not run has only a finding."""

    result: T | None
    findings: tuple[Finding, ...]


def _predictive_checks(
    certificates: Certificates, tree: xr.DataTree, seed: int
) -> tuple[Certificates, _Step[PriorCheck], _Step[PosteriorCheck]]:
    """Make the certificates that a report needs, then run the checks that need no ArviZ."""
    from stanflow.predictive.posterior_check import check_posterior
    from stanflow.predictive.prior.check import check_prior

    certificates.problem(Result.JACOBIAN)
    problem = certificates.problem(Result.EXPECTED)
    prior = _attempt("prior predictive", check_prior, problem, seed=seed)
    posterior = _attempt("posterior predictive", check_posterior, problem, tree, seed=seed)
    return certificates, prior, posterior


def _describe_draws(
    problem: Problem, tree: xr.DataTree, seed: int
) -> tuple[_Step[Diagnosis], MainEffects]:
    from stanflow.diagnostics.computation import diagnose
    from stanflow.estimands.main_effects import main_effects

    effects = main_effects(problem, tree["posterior"].to_dataset(), seed)
    return _attempt("computation", diagnose, problem, tree), effects


def _attempt[T](check: str, run: Callable[..., T], *arguments: Any, **options: Any) -> _Step[T]:
    """Run a check that returns findings, or a result that has them. An error becomes a finding."""
    try:
        result = run(*arguments, **options)
    except StanflowError as error:
        return _Step(None, (not_checked(check, error),))
    except Exception as error:
        why = f"of a fault in stanflow ({type(error).__name__}: {error})"
        return _Step(None, (not_checked(check, why),))
    findings = tuple(getattr(result, "findings", result))  # type: ignore[arg-type]
    return _Step(result, findings or (not_checked(check, "there is nothing to check"),))
