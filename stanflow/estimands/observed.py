"""The fitted rows, to be drawn beside an effect."""

from collections.abc import Mapping

import numpy as np

from stanflow.estimands.estimand import Observed
from stanflow.estimands.outcome import Response
from stanflow.estimands.rows import scenarios
from stanflow.estimands.rows.columns import Predictors, as_written
from stanflow.estimands.rows.population import Population
from stanflow.quantities.kinds import Kind


def observed(
    response: Response,
    predictors: Predictors,
    along: str,
    at: Mapping[str, list[float | str]],
    rows: Population | None,
    *,
    as_shares: bool,
) -> Observed | None:
    """Each row goes with the curve that has its labels of `at`, and its group among the `rows`."""
    law, x, values = response.law, predictors[along].cells, response.observed()
    if x is None or values is None:
        return None
    curve, matches = np.zeros(len(x), int), np.ones(len(x), bool)
    for name, asked in at.items():
        cells = predictors[name].cells
        if cells is not None and scenarios.is_discrete(predictors[name]):
            same = cells[:, None] == np.array(asked)
            curve = curve * len(asked) + same.argmax(axis=1)
            matches &= same.any(axis=1)
        elif len(asked) > 1:
            return None
    if rows is not None and rows.groups is not None:
        curve = curve * len(rows.groups) + rows.group_of_given
    trials = np.ones(values.shape)
    if as_shares and law.trials is not None:
        trials = np.broadcast_to(law.trials.reshape(len(values), -1), values.shape)
        values = values / np.where(trials > 0, trials, np.nan)
    shares = as_shares or law.is_categorical or law.kind == Kind.BINARY
    return Observed(as_written(x), values, np.where(matches, curve, -1), trials, shares)
