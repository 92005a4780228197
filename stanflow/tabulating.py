"""The public call that sets the estimates of several fits side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from stanflow.errors import StanflowError
from stanflow.findings import warn
from stanflow.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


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

    if not (isinstance(fits, Mapping) and fits and all(isinstance(f, Fit) for f in fits.values())):
        raise StanflowError("give fits by name, such as {'a': model_a.fit(), 'b': model_b.fit()}")
    trees = [fit.tree for fit in fits.values()]
    names = None if var_names is None else require_known(var_names, trees)
    summaries = {
        str(name): summarise(fit._problem, fit.tree, ci_prob=ci_prob, var_names=names)
        for name, fit in fits.items()
    }
    for name in (name for name, fit in fits.items() if not fit.diagnose().ok):
        warn(f"The computation of {name} failed its checks, so do not rely on its column.")
    cells = side_by_side(summaries)
    return cells if names is None else cells.loc[rows_of(names, list(cells.index))]
