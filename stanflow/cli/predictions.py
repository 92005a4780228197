"""The table that `stanflow predict` writes and shows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

from stanflow.cli.text import tell
from stanflow.errors import NotDerivableError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stanflow.fit import Fit

_ROWS_SHOWN = 30
_ROWS_AT_ONCE = 100


def tabulate(fit: Fit, rows: Any, options: Mapping[str, Any], ci_prob: float) -> pd.DataFrame:
    """New observations beside their expected values."""
    predictions = _intervals(fit.predict(rows, **options), ci_prob)
    try:
        means = _intervals(fit.predict(rows, expected=True, **options), ci_prob)
        predictions["expected_" + means.columns] = means.to_numpy()
    except NotDerivableError as refusal:
        tell(f"Expected values are left out: {refusal}")
    return predictions.reset_index()


def briefly(predictions: pd.DataFrame) -> str:
    """Means and intervals, to three digits of the smallest spread."""
    spreads = predictions.filter(regex="sd$").to_numpy()
    decimals = max(0, 2 - math.floor(math.log10(spreads[spreads > 0].min(initial=100))))
    shown = predictions.filter(regex="^(outcome|row)$|(mean|lower|upper)$")
    form = f"{{:,.{decimals}f}}".format
    return str(shown.to_string(index=False, max_rows=_ROWS_SHOWN, float_format=form))


def _intervals(draws: xr.Dataset, share: float) -> pd.DataFrame:
    """A line for each element of each outcome, indexed by outcome and row."""
    import numpy as np
    import pandas as pd

    tail, tables = (1 - share) / 2, {}
    for name, variable in draws.data_vars.items():
        if failed := int(variable.isnull().sum()):
            tell(f"{failed:,} of {variable.size:,} draws of {name} failed; their rows are empty.")
        values = variable.values.reshape(variable.shape[0] * variable.shape[1], -1)
        lines = []
        for first in range(0, values.shape[1] or 1, _ROWS_AT_ONCE):
            block = np.sort(values[:, first : first + _ROWS_AT_ONCE].T.copy())
            limits = np.quantile(block, [0.5, tail, 1 - tail], axis=1)
            lines.append(np.column_stack([block.mean(axis=1), block.std(axis=1, ddof=1), *limits]))
        keys = product(*(variable[dim].values for dim in variable.dims[2:]))
        labels = [",".join(map(str, key)) if len(key) > 1 else (*key, 1)[0] for key in keys]
        columns = ["mean", "sd", "median", "lower", "upper"]
        tables[name] = pd.DataFrame(np.concatenate(lines), labels, columns)
    return pd.concat(tables, names=["outcome", "row"])
