"""A posterior, and all that can be asked of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from stanflow.answers import Answers
from stanflow.options import EVIDENCE_DRAWS, EVIDENCE_MCSE, MEASURED, RefitSettings
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    import xarray as xr

    from stanflow.comparison.cross_validation.elpd import KFold, Loo
    from stanflow.comparison.evidence.marginal_likelihood import Evidence
    from stanflow.comparison.held_out.score import Score
    from stanflow.diagnostics.computation import Diagnosis
    from stanflow.predictive.sensitivity import Sensitivity
    from stanflow.predictive.user_statistic import Check
    from stanflow.quantities.certificates.register import Certificates
    from stanflow.quantities.prediction.new_levels import NewLevels
    from stanflow.report.result import Report

EVIDENCE_RESULTS = (Result.JACOBIAN, Result.ORDER)


class Fit(Answers):
    """Draws from a posterior, with everything that can be derived from them.

    A fit comes from `Model.fit`, `Model.adopt` or `stanflow.load`. A method whose result does not
    follow from the program with certainty raises `NotDerivableError`, which names the line.

    Examples
    --------
    The examples of the methods use this fit of a normal regression:

    >>> fit = sf.Model("bike_regression", engine="stanli").fit()
    >>> fit.posterior["sigma"].shape
    (4, 1000)
    """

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
        """The name of the method that made the draws, such as "nuts"."""
        return str(self.tree.attrs["method"])

    @property
    def info(self) -> dict[str, Any]:
        """What the method recorded: its settings, versions, timings and own diagnostics."""
        from stanflow.quantities.draws import info_of

        return info_of(self.tree)

    def summary(
        self,
        var_names: str | Iterable[str] | None = None,
        *,
        ci_prob: float = 0.95,
        **derived: Callable[[Any], Any],
    ) -> pd.DataFrame:
        """Summarise each scalar quantity, with its convergence diagnostics.

        Parameters
        ----------
        var_names
            The variables or elements to give, such as `["sigma", "beta[age]"]`. None gives all.
        ci_prob
            The probability inside the equal-tailed and highest-density intervals.
        **derived
            `name=function` adds a row for a function of the program's variables.

        Returns
        -------
        pandas.DataFrame
            One row for each quantity. Nothing is rounded.

        Examples
        --------
        >>> table = fit.summary(ci_prob=0.8, warm_day=lambda p: p.beta0 + 75 * p.beta1)
        >>> round(float(table.loc["warm_day", "mean"]), -3)
        4000.0
        """
        from stanflow.diagnostics.summary import require_known, summarise

        if ci_prob == 0.95 and not derived and var_names is None:
            return self._summary.copy()
        names = None if var_names is None else require_known(var_names, [self.tree])
        return summarise(
            self._problem, self.tree, ci_prob=ci_prob, derived=derived, var_names=names
        )

    @cached_property
    def _summary(self) -> pd.DataFrame:
        from stanflow.diagnostics.summary import summarise

        return summarise(self._problem, self.tree)

    def diagnose(self) -> Diagnosis:
        """Judge whether the computation can be trusted, by the checks that suit its method.

        Returns
        -------
        Diagnosis
            `.ok` is the verdict, and `.findings` has the reasons, gravest first.

        Examples
        --------
        >>> fit.diagnose().ok
        True
        """
        from stanflow.diagnostics.computation import diagnose

        return diagnose(self._problem, self.tree, self._summary.copy())

    def posterior_predictive(self, *, seed: int = DEFAULT_SEED) -> xr.DataTree:
        """Simulate one replicate of the data from each posterior draw.

        Parameters
        ----------
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.

        Returns
        -------
        xarray.DataTree
            The groups `posterior_predictive` and `observed_data`.

        Examples
        --------
        >>> fit.posterior_predictive()["posterior_predictive"]["Y"].shape
        (4, 1000, 500)
        """
        from stanflow.quantities.arviz_groups import posterior_predictive

        return posterior_predictive(self._certified(Result.REPLICATES), self.tree, seed=seed)

    def log_likelihood(self) -> xr.Dataset:
        """Evaluate the pointwise log-likelihood, with its constants.

        Returns
        -------
        xarray.Dataset
            For each outcome, one term for each draw and observation.

        Examples
        --------
        >>> fit.log_likelihood()["Y"].shape
        (4, 1000, 500)
        """
        from stanflow.quantities.arviz_groups import log_likelihood

        return log_likelihood(self._certified(Result.POINTWISE), self.tree)

    def check(
        self, statistic: Any, *, outcome: str | None = None, seed: int = DEFAULT_SEED
    ) -> Check:
        """Compare a statistic of the data with the same statistic of their replicates.

        Parameters
        ----------
        statistic
            A name such as "max", a function of `y`, or a function of `y` and one draw of the
            parameters.
        outcome
            The outcome to check, if the program has several.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.

        Returns
        -------
        Check
            It has `.observed`, `.replicated`, and the tail probabilities `.p_upper` and
            `.p_lower`.

        Examples
        --------
        >>> check = fit.check(lambda y: y.mean())
        >>> bool(0.2 < check.p_upper < 0.8)
        True
        """
        from stanflow.predictive.user_statistic import check

        problem = self._certified(Result.REPLICATES)
        return check(problem, self.tree, statistic, outcome=outcome, seed=seed)

    def predict(
        self,
        new_data: Any,
        *,
        new_levels: NewLevels = False,
        expected: bool = False,
        seed: int = DEFAULT_SEED,
        **reading: Any,
    ) -> xr.Dataset:
        """Draw new observations, or their expected values, at new rows.

        Parameters
        ----------
        new_data
            A table, a mapping or a file with the columns that the outcome's distribution reads.
        new_levels
            Whether to draw the effects of unseen groups from the fitted population. "typical" puts
            them at its centre.
        expected
            Whether to give expected values in place of new observations. For a categorical
            outcome these are the probability of each label, along a last axis. For an angle they
            are its mean direction.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.
        **reading
            How to read the table, as for `Model`.

        Returns
        -------
        xarray.Dataset
            For each outcome, one value for each draw and new row, with the rows' columns as
            coordinates.

        Examples
        --------
        >>> fit.predict({"temp_feel": [60, 75]}, expected=True)["Y"].shape
        (4, 1000, 2)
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

    def score(
        self, test: Any, *, new_levels: bool = False, seed: int = DEFAULT_SEED, **reading: Any
    ) -> Score:
        """Score the predictions for rows that were not fitted.

        Parameters
        ----------
        test
            A table, a mapping or a file with the predictors and the outcomes.
        new_levels
            Whether to draw the effects of unseen groups from the fitted population.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.
        **reading
            How to read the table, as for `Model`.

        Returns
        -------
        Score
            It has `.elpd`, its `.se`, the `.pointwise` scores, and a `.table` with the coverage
            and the CRPS, or the Brier score.

        Examples
        --------
        >>> len(fit.score({"temp_feel": [60, 75], "rides": [2900, 4100]}).pointwise)
        2
        """
        from stanflow.comparison.held_out.score import score

        return score(
            self._certificates, self.tree, test, new_levels=new_levels, seed=seed, **reading
        )

    def forecast(
        self, future: Any, *, new_levels: bool = False, seed: int = DEFAULT_SEED, **reading: Any
    ) -> xr.Dataset:
        """Draw the coming values of a series.

        Parameters
        ----------
        future
            The number of steps, or a table of the coming rows.
        new_levels
            Whether to draw the effects of unseen groups from the fitted population. A later time
            is no unseen group.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.
        **reading
            How to read the table, as for `Model`.

        Returns
        -------
        xarray.Dataset
            For each outcome, one path for each draw.

        Examples
        --------
        >>> fit.forecast({"temp_feel": [60, 75]})["Y"].shape
        (4, 1000, 2)
        """
        from stanflow.quantities.forecast.forecast import forecast

        return forecast(
            self._certificates, self.tree, future, new_levels=new_levels, seed=seed, **reading
        )

    def loo(
        self,
        *,
        refit: bool = False,
        executor: Executor | None = None,
        warn: bool = True,
        **settings: Unpack[RefitSettings],
    ) -> Loo:
        """Estimate leave-one-out cross-validation by Pareto-smoothed importance sampling.

        An observation with a high Pareto k is repaired: an effect that belongs to it alone is
        integrated out, or else its weights are moment matched.

        Parameters
        ----------
        refit
            Whether to refit the model without each such observation, in place of moment matching.
        executor
            Where the refits run. By default they use all local cores.
        warn
            Whether doubts about the numbers also raise Python warnings.
        **settings
            NUTS's settings for the refits. Those not given follow the fit's.

        Returns
        -------
        Loo
            ArviZ's `ELPDData`, with `.findings` on its reliability.

        Examples
        --------
        >>> fit.loo().n_data_points
        500
        """
        from stanflow.comparison.cross_validation.loo import loo

        problem = self._certified(*scored_results(refits=refit))
        return loo(problem, self.tree, refit=refit, executor=executor, warn=warn, **settings)

    def kfold(
        self,
        k: int = 10,
        *,
        group_by: Any = None,
        joint: bool = False,
        executor: Executor | None = None,
        warn: bool = True,
        **settings: Unpack[RefitSettings],
    ) -> KFold:
        """Cross-validate by refitting the model with each of `k` folds left out.

        Parameters
        ----------
        k
            The number of folds.
        group_by
            A bound column, a data variable or a value for each row. Its groups are left out
            whole.
        joint
            Whether each group is scored by the joint density of its values. By default each value
            is scored on its own.
        executor
            Where the refits run. By default they use all local cores.
        warn
            Whether doubts about the numbers also raise Python warnings.
        **settings
            NUTS's settings for the refits. Those not given follow the fit's.

        Returns
        -------
        KFold
            ArviZ's `ELPDData`, with `.folds` and `.findings`.

        Examples
        --------
        >>> fit.kfold(2).n_data_points
        500
        """
        from stanflow.comparison.cross_validation.kfold import kfold

        problem = self._certified(*scored_results(refits=True))
        return kfold(
            problem,
            self.tree,
            k,
            group_by=group_by,
            joint=joint,
            executor=executor,
            warn=warn,
            **settings,
        )

    def accuracy(
        self,
        *,
        k: int | None = None,
        group_by: Any = None,
        executor: Executor | None = None,
        **settings: Unpack[RefitSettings],
    ) -> pd.DataFrame:
        """Measure the median absolute error and the interval coverage of the predictions.

        Parameters
        ----------
        k
            The number of folds, to describe left-out data. With None, the fitted data are
            described.
        group_by
            A bound column, a data variable or a value for each row. Its groups are left out
            whole.
        executor
            Where the refits run. By default they use all local cores.
        **settings
            NUTS's settings for the refits. Those not given follow the fit's.

        Returns
        -------
        pandas.DataFrame
            One row for each outcome.

        Examples
        --------
        >>> list(fit.accuracy().columns)
        ['mae', 'mae_scaled', 'within_50', 'within_95']
        """
        from stanflow.comparison.cross_validation.accuracy import accuracy

        refits = () if k is None else (Result.MASKED,)
        problem = self._certified(Result.EXPECTED, *refits)
        return accuracy(problem, self.tree, k=k, group_by=group_by, executor=executor, **settings)

    def sensitivity(self, *, most: int | None = MEASURED) -> Sensitivity:
        """Measure how far power-scaling the priors and the likelihood moves each estimate.

        Parameters
        ----------
        most
            The most elements to measure, chosen by how far the priors move them. None measures
            all.

        Returns
        -------
        Sensitivity
            It has a `.table` by element, and `.findings` that name any influential prior.

        Examples
        --------
        >>> "prior" in fit.sensitivity().table
        True
        """
        from stanflow.predictive.sensitivity import diagnosed_sensitivity

        return diagnosed_sensitivity(self._certified(Result.TOTALS), self.tree, most=most)

    def evidence(
        self,
        *,
        mcse: float = EVIDENCE_MCSE,
        max_draws: int = EVIDENCE_DRAWS,
        seed: int = DEFAULT_SEED,
    ) -> Evidence:
        """Estimate the marginal likelihood by bridge sampling.

        Parameters
        ----------
        mcse
            The Monte Carlo standard error to aim for, on the log scale.
        max_draws
            The most posterior draws to use in reaching it.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.

        Returns
        -------
        Evidence
            It has `.log_value`, its `.mcse`, and `.findings`.

        Examples
        --------
        >>> fit.evidence(mcse=0.05).mcse < 0.05
        True
        """
        from stanflow.comparison.evidence.marginal_likelihood import evidence

        problem = self._certified(*EVIDENCE_RESULTS)
        return evidence(problem, self.tree, mcse=mcse, max_draws=max_draws, seed=seed)

    def report(self, path: str | os.PathLike[str] | None = None) -> Report:
        """Run every check, and make the report. A notebook shows it inline.

        Parameters
        ----------
        path
            Where to write the page. With None, nothing is written.

        Returns
        -------
        Report
            It has `.ok`, `.verdicts`, `.findings`, `.figures` and `.html`.

        Examples
        --------
        >>> list(fit.report("bikes.html").verdicts)
        ['computation', 'priors', 'fit', 'prediction']
        """
        from stanflow import workflow

        return workflow.report(self._certificates, self.tree, path)

    def to_arviz(self) -> xr.DataTree:
        """Gather the draws and every group that can be derived, for ArviZ's own functions.

        Returns
        -------
        xarray.DataTree
            A copy, with the log-likelihood, replicates, prior draws and data.

        Examples
        --------
        >>> "log_likelihood" in fit.to_arviz().children
        True
        """
        from stanflow.quantities.arviz_groups import to_arviz

        return to_arviz(self._certified(Result.REPLICATES), self.tree)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one NetCDF file, which `stanflow.load` and plain ArviZ both open.

        Parameters
        ----------
        path
            The file to write. Only an earlier fit or an empty file is replaced.

        Examples
        --------
        >>> fit.save("bikes.nc")
        """
        from stanflow import storage

        storage.save(self._problem, self.tree, path)

    def __repr__(self) -> str:
        from stanflow.report.terminal import describe_fit

        return describe_fit(self._problem, self.tree, self.diagnose())


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit.

    Parameters
    ----------
    path
        A file that `Fit.save` or `stanflow run` wrote, in this release or an earlier one. A name
        such as "out/bikes@3" opens a version that an output folder keeps.

    Returns
    -------
    Fit
        It holds its own program and data.

    Examples
    --------
    >>> fit.save("bikes.nc")
    >>> sf.load("bikes.nc").method
    'nuts'
    """
    from stanflow import storage, versions

    return Fit(*storage.load(versions.locate(path)))


def scored_results(*, refits: bool) -> tuple[Result, ...]:
    """What cross-validation rests on."""
    return Result.JACOBIAN, Result.MASKED if refits else Result.POINTWISE
