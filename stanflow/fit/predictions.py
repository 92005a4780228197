"""The methods of a `Fit` that give draws for the fitted rows or for new ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stanflow.fit.certified import Certified
from stanflow.problem import DEFAULT_SEED
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.predictive.user_statistic import Check
    from stanflow.quantities.prediction.new_levels import NewLevels


class Predictions(Certified):
    """Replicates and log-likelihoods of the data, and predictions beyond them."""

    def posterior_predictive(
        self, *, forward: bool = False, seed: int = DEFAULT_SEED
    ) -> xr.DataTree:
        """Simulate one replicate of the data from each posterior draw.

        Parameters
        ----------
        forward
            Draw a series from its own simulated past, not one step ahead of the observed values.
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

        problem = self._certified(Result.REPLICATES)
        return posterior_predictive(problem, self.tree, seed=seed, forward=forward)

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
        self,
        statistic: Any,
        *,
        outcome: str | None = None,
        forward: bool = False,
        seed: int = DEFAULT_SEED,
    ) -> Check:
        """Compare a statistic of the data with the same statistic of their replicates.

        Parameters
        ----------
        statistic
            A name such as "max", a function of `y`, or a function of `y` and one draw of the
            parameters.
        outcome
            The outcome to check, if the program has several.
        forward
            Draw a series from its own simulated past, not one step ahead of the observed values.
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
        return check(problem, self.tree, statistic, outcome=outcome, forward=forward, seed=seed)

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
