"""The table that `stanflow predict` writes and shows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

from stanflow.cli.text import remark
from stanflow.errors import NotDerivableError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stanflow.fit import Fit
    from stanflow.quantities.circle import Circle
    from stanflow.quantities.kinds import OutcomeLaw

_ROWS_SHOWN = 30
_ROWS_AT_ONCE = 100


def tabulate(fit: Fit, rows: Any, options: Mapping[str, Any], ci_prob: float) -> pd.DataFrame:
    """New observations beside their expected values. A category has a line for each label."""
    drawn, expected = fit.predict(rows, **options), None
    try:
        expected = fit.predict(rows, expected=True, **options)
    except NotDerivableError as refusal:
        remark(f"Expected values are left out: {refusal}")
    return tabulate_draws(fit, drawn, expected, ci_prob)


def tabulate_draws(
    fit: Fit, drawn: xr.Dataset, expected: xr.Dataset | None, ci_prob: float
) -> pd.DataFrame:
    """The table of draws that have been made already."""
    import pandas as pd

    from stanflow.quantities.draws import stored_name
    from stanflow.quantities.kinds import laws

    tables = {}
    for name, law in laws(fit.problem).items():
        stored = stored_name(name)
        means = None if expected is None else expected[stored]
        if law.is_categorical:
            tables[name] = _probabilities(drawn[stored], means, law, ci_prob)
            continue
        tables[name] = _intervals(drawn[stored], ci_prob, law.circle)
        if means is not None:
            more = _intervals(means, ci_prob, law.circle)
            tables[name]["expected_" + more.columns] = more.to_numpy()
    return pd.concat(tables, names=["outcome", "row"]).reset_index()


def briefly(predictions: pd.DataFrame, *columns: str) -> str:
    """Means and intervals, to three digits of the smallest spread, beside some other `columns`."""
    spreads = predictions.drop(columns=list(columns)).filter(regex="sd$").to_numpy()
    decimals = max(0, 2 - math.floor(math.log10(spreads[spreads > 0].min(initial=100))))
    shown = predictions.filter(regex="^(outcome|row|label|probability)$|(mean|lower|upper)$")
    shown = predictions[[name for name in predictions if name in shown or name in columns]]
    decimals = max(decimals, 3) if "probability" in predictions else decimals
    form = f"{{:,.{decimals}f}}".format
    return str(shown.to_string(index=False, max_rows=_ROWS_SHOWN, float_format=form, na_rep=""))


def _probabilities(
    drawn: xr.DataArray, chances: xr.DataArray | None, law: OutcomeLaw, share: float
) -> pd.DataFrame:
    """Tabulate each label's probability; without `chances`, its share of the new observations."""
    import numpy as np
    import pandas as pd

    rows = _rows(drawn)
    if chances is None:
        codes = _by_element(drawn)[..., None]
        hits = np.where(np.isnan(codes), np.nan, codes == np.array(law.codes))
        table = pd.DataFrame({"probability": hits.mean(axis=0).ravel()})
    else:
        table = _intervals(chances, share).add_prefix("probability_")
        table = table.rename(columns={"probability_mean": "probability"})
    table.insert(0, "label", list(law.labels) * len(rows))
    return table.set_axis([row for row in rows for _ in law.labels])


def _intervals(draws: xr.DataArray, share: float, circle: Circle | None = None) -> pd.DataFrame:
    """A line for each element. An interval of angles runs up from `lower`, round the circle."""
    import numpy as np
    import pandas as pd

    tail, values, lines = (1 - share) / 2, _by_element(draws), []
    for first in range(0, values.shape[1] or 1, _ROWS_AT_ONCE):
        block = values[:, first : first + _ROWS_AT_ONCE].T.copy()
        if circle:
            resultant = circle.resultant(block, 1)
            mean, sd = circle.direction(resultant), circle.sd(resultant)
            block = circle.near(block, mean[:, None])
        else:
            mean, sd = block.mean(axis=1), block.std(axis=1, ddof=1)
        limits = np.quantile(np.sort(block), [0.5, tail, 1 - tail], axis=1)
        lines.append(np.column_stack([mean, sd, *(circle.wrap(limits) if circle else limits)]))
    columns = ["mean", "sd", "median", "lower", "upper"]
    return pd.DataFrame(np.concatenate(lines), _rows(draws), columns)


def _by_element(draws: xr.DataArray) -> Any:
    if failed := int(draws.isnull().sum()):
        remark(f"{failed:,} of {draws.size:,} draws of {draws.name} failed; their rows are empty.")
    return draws.values.reshape(draws.shape[0] * draws.shape[1], -1)


def _rows(draws: xr.DataArray) -> list[Any]:
    keys = product(*(draws[dim].values for dim in draws.dims[2:]))
    return [",".join(map(str, key)) if len(key) > 1 else (*key, 1)[0] for key in keys]
