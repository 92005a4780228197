"""The public calls that set several fits against each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from stanflow import findings
from stanflow.errors import StanflowError
from stanflow.fit.fit import Fit
from stanflow.fit.scores import EVIDENCE_RESULTS, scored_results
from stanflow.options import EVIDENCE_DRAWS, EVIDENCE_MCSE, RefitSettings
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    import xarray as xr

    from stanflow.comparison.evidence.marginal_likelihood import BayesFactor
    from stanflow.report.comparison import Comparison


def compare(
    fits: Mapping[str, Fit],
    *,
    refit: bool = False,
    k: int | None = None,
    group_by: Any = None,
    joint: bool = False,
    test: Any = None,
    new_levels: bool = False,
    future: int | None = None,
    executor: Executor | None = None,
    warn: bool = True,
    **settings: Unpack[RefitSettings],
) -> Comparison:
    """Rank models of the same observations by cross-validation, or on held-out rows.

    Parameters
    ----------
    fits
        The fits, by the names that the result is to show.
    refit
        Whether LOO refits for the observations whose Pareto k is high.
    k
        The number of folds, to use k-fold cross-validation in place of LOO.
    group_by
        A bound column, a data variable or a value for each row. Its groups are left out
        whole.
    joint
        Whether each group is scored by the joint density of its values.
    test
        A table, a mapping or a file of held-out rows, to score in place of cross-validation.
    new_levels
        Whether to draw the effects of groups that are only in `test` from the fitted population.
    future
        The number of a row, from 1. It and each later row are scored given the rows before, by
        leave-future-out cross-validation.
    executor
        Where the refits run. By default they use all local cores.
    warn
        Whether doubts about the numbers also raise Python warnings.
    **settings
        NUTS's settings for the refits. Those not given follow the fit's.

    Returns
    -------
    Comparison
        It has ArviZ's `.table`, a `.sentence` to quote, and `.report(path)`.

    Examples
    --------
    >>> other = model.fit(seed=2)
    >>> len(sf.compare({"first": fit, "second": other}).table)
    2
    """
    from stanflow.workflow import comparing

    results = scored_results(refits=refit or any(x is not None for x in (k, group_by, future)))
    return comparing.compare(
        _unpack(fits, *results, *[Result.REPLICATES] * (test is not None)),
        refit=refit,
        k=k,
        group_by=group_by,
        joint=joint,
        test=test,
        new_levels=new_levels,
        future=future,
        executor=executor,
        warn=warn,
        **settings,
    )


def bayes_factor(
    a: Fit,
    b: Fit,
    *,
    mcse: float = EVIDENCE_MCSE,
    max_draws: int = EVIDENCE_DRAWS,
    seed: int = DEFAULT_SEED,
) -> BayesFactor:
    """Weigh the evidence for one model over another.

    Parameters
    ----------
    a, b
        Fits of the same observations. A value above 1 favours `a`.
    mcse
        The Monte Carlo standard error to aim for, on the log scale.
    max_draws
        The most posterior draws to use in reaching it.
    seed
        The seed of the random numbers. The default is fixed, so a call can be repeated.

    Returns
    -------
    BayesFactor
        It has `.value`, `.log_value`, the `.mcse` of the log, and `.words`.

    Examples
    --------
    >>> round(sf.bayes_factor(fit, model.fit(seed=2)).value)
    1
    """
    from stanflow.comparison.evidence.marginal_likelihood import bayes_factor

    return bayes_factor(
        *_unpack({"a": a, "b": b}, *EVIDENCE_RESULTS).values(),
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
    """Give the posterior probability of each of several models.

    Parameters
    ----------
    fits
        Fits of the same observations, by name.
    prior
        A weight for each name. By default the models are equally likely beforehand.
    mcse
        The Monte Carlo standard error to aim for, on the log scale.
    max_draws
        The most posterior draws to use in reaching it.
    seed
        The seed of the random numbers. The default is fixed, so a call can be repeated.

    Returns
    -------
    pandas.DataFrame
        One row for each model, with its `probability` and its `log_evidence`.

    Examples
    --------
    >>> table = sf.model_probabilities({"first": fit, "second": model.fit(seed=2)})
    >>> table["probability"].round(1).tolist()
    [0.5, 0.5]
    """
    from stanflow.comparison.evidence.marginal_likelihood import model_probabilities

    return model_probabilities(
        _unpack(fits, *EVIDENCE_RESULTS), prior=prior, mcse=mcse, max_draws=max_draws, seed=seed
    )


def table(
    fits: Mapping[str, Fit], var_names: str | Iterable[str] | None = None, *, ci_prob: float = 0.95
) -> pd.DataFrame:
    """Set the estimates of several fits side by side, as text for a paper.

    Parameters
    ----------
    fits
        The fits, by the names that are to head the columns.
    var_names
        The variables or elements to give, such as `["sigma", "beta[age]"]`. None gives all.
    ci_prob
        The probability inside the equal-tailed intervals.

    Returns
    -------
    pandas.DataFrame
        Each cell has a mean and its interval, or is empty if the fit has no such quantity. Its
        `to_latex(escape=True)` and `to_markdown()` write it out.

    Examples
    --------
    >>> list(sf.table({"bikes": fit}, ["beta1", "sigma"]).index)
    ['beta1', 'sigma']
    """
    from stanflow.diagnostics.summary import require_known, rows_of, summarise
    from stanflow.estimands.tables import side_by_side

    fitted = _unpack(fits)
    trees = [tree for _, tree in fitted.values()]
    names = None if var_names is None else require_known(var_names, trees)
    summaries = {
        name: summarise(problem, tree, ci_prob=ci_prob, var_names=names)
        for name, (problem, tree) in fitted.items()
    }
    for name in (name for name, fit in fits.items() if not fit.diagnose().ok):
        findings.warn(f"The computation of {name} failed its checks, so do not rely on its column.")
    cells = side_by_side(summaries)
    return cells if names is None else cells.loc[rows_of(names, list(cells.index))]


def _unpack(fits: Mapping[str, Fit], *results: Result) -> dict[str, tuple[Problem, xr.DataTree]]:
    if not (isinstance(fits, Mapping) and fits and all(isinstance(f, Fit) for f in fits.values())):
        raise StanflowError("give fits by name, such as {'a': model_a.fit(), 'b': model_b.fit()}")
    return {str(name): (fit._certified(*results), fit.tree) for name, fit in fits.items()}
