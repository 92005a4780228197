"""A fit: its draws, their summary and diagnosis, its report and its file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stanflow.fit.answers import Answers
from stanflow.fit.predictions import Predictions
from stanflow.fit.scores import Scores
from stanflow.options import MEASURED
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stanflow.diagnostics.computation import Diagnosis
    from stanflow.predictive.sensitivity import Sensitivity
    from stanflow.report.result import Report


class Fit(Predictions, Answers, Scores):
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

    def sensitivity(
        self, *, most: int | None = MEASURED, **derived: Callable[[Any], Any]
    ) -> Sensitivity:
        """Measure how far power-scaling the priors and the likelihood moves each estimate.

        Parameters
        ----------
        most
            The most elements to measure, chosen by how far the priors move them. None measures
            all.
        **derived
            `name=function`, as in `summary`. These are then measured in place of the parameters.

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

        problem = self._certified(Result.TOTALS)
        return diagnosed_sensitivity(problem, self.tree, most=most, derived=derived)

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
        from stanflow.workflow import reporting

        return reporting.report(self._certificates, self.tree, path)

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
        from stanflow.storage import netcdf

        netcdf.save(self._problem, self.tree, path)

    def __repr__(self) -> str:
        from stanflow.report.terminal import describe_fit

        return describe_fit(self._problem, self.tree, self.diagnose())


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit.

    Parameters
    ----------
    path
        A file that `Fit.save` or `stanflow run` wrote, in this release or an earlier one. An
        output folder opens its fit, and a name such as "out/bikes@3" a version that it keeps.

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
    from stanflow.storage import netcdf, versions

    return Fit(*netcdf.load(versions.locate(path)))
