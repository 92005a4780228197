"""A posterior, and all that can be asked of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from stanflow.errors import StanflowError
from stanflow.options import EVIDENCE_DRAWS, EVIDENCE_MCSE, MEASURED, RefitSettings
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    import xarray as xr

    from stanflow.comparison.cross_validation.elpd import KFold, Loo
    from stanflow.comparison.evidence.marginal_likelihood import BayesFactor, Evidence
    from stanflow.diagnostics.computation import Diagnosis
    from stanflow.predictive.sensitivity import Sensitivity
    from stanflow.predictive.user_statistic import Check
    from stanflow.quantities.certificates.register import Certificates
    from stanflow.report.comparison import Comparison
    from stanflow.report.result import Report

_EVIDENCE = (Result.JACOBIAN, Result.ORDER)


class Fit:
    """Draws from a posterior, whichever method made them."""

    def __init__(self, problem: Problem, tree: xr.DataTree) -> None:
        self._problem = problem
        self.tree = tree

    @property
    def problem(self) -> Problem:
        """The problem, with its derivations withheld unless they reproduce this fit's density."""
        return self._certificates.verified

    @cached_property
    def _certificates(self) -> Certificates:
        from stanflow.quantities.certificates.register import Certificates

        return Certificates(self._problem, self.tree)

    def _certified(self, *results: Result) -> Problem:
        """The problem, with these results withheld unless their identities hold."""
        return self._certificates.problem(*results)

    @property
    def posterior(self) -> xr.Dataset:
        """A copy of the draws, `(chain, draw, ...)`, with labelled dimensions."""
        return self.tree["posterior"].to_dataset().copy(deep=True)

    @property
    def method(self) -> str:
        return str(self.tree.attrs["method"])

    @property
    def info(self) -> dict[str, Any]:
        """What the method recorded: its settings, versions, timings and own diagnostics."""
        from stanflow.quantities.draws import info_of

        return info_of(self.tree)

    def summary(self, *, ci_prob: float = 0.95, **derived: Callable[[Any], Any]) -> pd.DataFrame:
        """Unrounded estimates and diagnostics; `name=function` adds a derived quantity."""
        from stanflow.diagnostics.summary import summarise

        if ci_prob == 0.95 and not derived:
            return self._summary.copy()
        return summarise(self._problem, self.tree, ci_prob=ci_prob, derived=derived)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        from stanflow.diagnostics.summary import summarise

        return summarise(self._problem, self.tree)

    def diagnose(self) -> Diagnosis:
        """Whether the computation can be trusted: `.ok` and `.findings`."""
        from stanflow.diagnostics.computation import diagnose

        return diagnose(self._problem, self.tree, self._summary.copy())

    def posterior_predictive(self, *, seed: int = DEFAULT_SEED) -> xr.DataTree:
        """Groups `posterior_predictive` and `observed_data`."""
        from stanflow.quantities.arviz_groups import posterior_predictive

        return posterior_predictive(self._certified(Result.REPLICATES), self.tree, seed=seed)

    def log_likelihood(self) -> xr.Dataset:
        """One term for each observation and draw, constants included."""
        from stanflow.quantities.arviz_groups import log_likelihood

        return log_likelihood(self._certified(Result.POINTWISE), self.tree)

    def check(
        self, statistic: Any, *, outcome: str | None = None, seed: int = DEFAULT_SEED
    ) -> Check:
        """A posterior predictive check of a function of `y`, or of `(y, params)`."""
        from stanflow.predictive.user_statistic import check

        problem = self._certified(Result.REPLICATES)
        return check(problem, self.tree, statistic, outcome=outcome, seed=seed)

    def predict(
        self,
        new_data: Any,
        *,
        new_levels: bool = False,
        expected: bool = False,
        seed: int = DEFAULT_SEED,
        **reading: Any,
    ) -> xr.Dataset:
        """Draws of new observations, or of their expected values, by outcome.

        What is expected of a category is the probability of each label, along a last axis; of an
        angle, its mean direction.
        """
        from stanflow.quantities.prediction.predict import predict

        return predict(
            self._certified(Result.EXPECTED if expected else Result.REPLICATES),
            self.tree,
            new_data,
            new_levels=new_levels,
            expected=expected,
            seed=seed,
            **reading,
        )

    def loo(
        self,
        *,
        refit: bool = False,
        executor: Executor | None = None,
        warn: bool = True,
        **settings: Unpack[RefitSettings],
    ) -> Loo:
        """Leave-one-out cross-validation, as ArviZ's `ELPDData`."""
        from stanflow.comparison.cross_validation.loo import loo

        problem = self._certified(*_scores(refits=refit))
        return loo(problem, self.tree, refit=refit, executor=executor, warn=warn, **settings)

    def kfold(
        self,
        k: int = 10,
        *,
        group_by: Any = None,
        executor: Executor | None = None,
        warn: bool = True,
        **settings: Unpack[RefitSettings],
    ) -> KFold:
        """K-fold cross-validation, as ArviZ's `ELPDData`."""
        from stanflow.comparison.cross_validation.kfold import kfold

        problem = self._certified(*_scores(refits=True))
        return kfold(
            problem, self.tree, k, group_by=group_by, executor=executor, warn=warn, **settings
        )

    def accuracy(
        self,
        *,
        k: int | None = None,
        group_by: Any = None,
        executor: Executor | None = None,
        **settings: Unpack[RefitSettings],
    ) -> pd.DataFrame:
        """Median absolute error and interval coverage of the posterior predictions."""
        from stanflow.comparison.cross_validation.accuracy import accuracy

        refits = () if k is None else (Result.MASKED,)
        problem = self._certified(Result.EXPECTED, *refits)
        return accuracy(problem, self.tree, k=k, group_by=group_by, executor=executor, **settings)

    def sensitivity(self, *, most: int | None = MEASURED) -> Sensitivity:
        """How far power-scaling the priors and the likelihood moves each estimate."""
        from stanflow.predictive.sensitivity import diagnosed_sensitivity

        return diagnosed_sensitivity(self._certified(Result.TOTALS), self.tree, most=most)

    def evidence(
        self,
        *,
        mcse: float = EVIDENCE_MCSE,
        max_draws: int = EVIDENCE_DRAWS,
        seed: int = DEFAULT_SEED,
    ) -> Evidence:
        """The marginal likelihood: `.log_value` and `.mcse`."""
        from stanflow.comparison.evidence.marginal_likelihood import evidence

        problem = self._certified(*_EVIDENCE)
        return evidence(problem, self.tree, mcse=mcse, max_draws=max_draws, seed=seed)

    def report(self, path: str | os.PathLike[str] | None = None) -> Report:
        """The report: written to `path` if one is given, and shown inline in a notebook."""
        from stanflow import workflow

        return workflow.report(self._certificates, self.tree, path)

    def to_arviz(self) -> xr.DataTree:
        """The draws with every group that can be derived, for ArviZ's own functions."""
        from stanflow.quantities.arviz_groups import to_arviz

        return to_arviz(self._certified(Result.REPLICATES), self.tree)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one NetCDF file, which `stanflow.load` and plain ArviZ both open."""
        from stanflow import storage

        storage.save(self._problem, self.tree, path)

    def __repr__(self) -> str:
        from stanflow.report.terminal import describe_fit

        return describe_fit(self._problem, self.tree, self.diagnose())


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit."""
    from stanflow import storage

    return Fit(*storage.load(path))


def compare(
    fits: Mapping[str, Fit],
    *,
    refit: bool = False,
    k: int | None = None,
    group_by: Any = None,
    executor: Executor | None = None,
    warn: bool = True,
    **settings: Unpack[RefitSettings],
) -> Comparison:
    """Compare models of the same observations by cross-validation."""
    from stanflow import workflow

    scored = _unpack(fits, *_scores(refits=refit or k is not None or group_by is not None))
    return workflow.compare(
        scored, refit=refit, k=k, group_by=group_by, executor=executor, warn=warn, **settings
    )


def bayes_factor(
    a: Fit,
    b: Fit,
    *,
    mcse: float = EVIDENCE_MCSE,
    max_draws: int = EVIDENCE_DRAWS,
    seed: int = DEFAULT_SEED,
) -> BayesFactor:
    """The evidence for `a` over `b`."""
    from stanflow.comparison.evidence.marginal_likelihood import bayes_factor

    return bayes_factor(
        *_unpack({"a": a, "b": b}, *_EVIDENCE).values(),
        mcse=mcse,
        max_draws=max_draws,
        seed=seed,
    )


def model_probabilities(
    fits: Mapping[str, Fit],
    *,
    prior: Mapping[str, float] | None = None,
    mcse: float = EVIDENCE_MCSE,
    max_draws: int = EVIDENCE_DRAWS,
    seed: int = DEFAULT_SEED,
) -> pd.DataFrame:
    """Posterior probabilities of models, equally likely beforehand unless `prior` says so."""
    from stanflow.comparison.evidence.marginal_likelihood import model_probabilities

    return model_probabilities(
        _unpack(fits, *_EVIDENCE), prior=prior, mcse=mcse, max_draws=max_draws, seed=seed
    )


def _scores(*, refits: bool) -> tuple[Result, ...]:
    """What cross-validation rests on."""
    return Result.JACOBIAN, Result.MASKED if refits else Result.POINTWISE


def _unpack(fits: Mapping[str, Fit], *results: Result) -> dict[str, tuple[Problem, xr.DataTree]]:
    if not isinstance(fits, Mapping) or not all(isinstance(f, Fit) for f in fits.values()):
        raise StanflowError("give fits by name, such as {'a': model_a.fit(), 'b': model_b.fit()}")
    return {str(name): (fit._certified(*results), fit.tree) for name, fit in fits.items()}
