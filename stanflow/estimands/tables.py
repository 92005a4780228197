"""The estimates of several fits side by side, as text for a paper."""

import math
from collections.abc import Mapping

import pandas as pd

from stanflow.wording import number


def side_by_side(summaries: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A column for each summary and a row for each quantity, as "82.3 (72.3 to 92.5)".

    A row is rounded alike in every column, to two digits of its smallest sd. A fit that lacks a
    quantity has an empty cell.
    """
    names = list(dict.fromkeys(name for summary in summaries.values() for name in summary.index))
    sds = pd.DataFrame({fit: summary["sd"] for fit, summary in summaries.items()})
    precision = sds.where(sds > 0).min(axis=1) / 10

    def cell(name: str, row: pd.Series) -> str:
        mean, lower, upper = (
            number(row[k], precision[name]) for k in ("mean", "eti_lower", "eti_upper")
        )
        return mean if lower == upper or math.isnan(row["mean"]) else f"{mean} ({lower} to {upper})"

    columns = {
        fit: {name: cell(str(name), row) for name, row in summary.iterrows()}
        for fit, summary in summaries.items()
    }
    return pd.DataFrame(columns, index=names).fillna("")
