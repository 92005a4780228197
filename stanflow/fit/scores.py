"""The methods of a `Fit` that score it: by its predictions of left-out rows, or by its evidence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from stanflow.fit.certified import Certified
from stanflow.options import EVIDENCE_DRAWS, EVIDENCE_MCSE, RefitSettings
from stanflow.problem import DEFAULT_SEED
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from stanflow.comparison.cross_validation.elpd import KFold, Loo
    from stanflow.comparison.evidence.marginal_likelihood import Evidence
    from stanflow.comparison.held_out.score import Score

EVIDENCE_RESULTS = (Result.JACOBIAN, Result.ORDER)


class Scores(Certified):
    """The numbers by which one model is set against another."""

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


def scored_results(*, refits: bool) -> tuple[Result, ...]:
    """What cross-validation rests on."""
    return Result.JACOBIAN, Result.MASKED if refits else Result.POINTWISE
