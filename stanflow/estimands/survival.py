"""The chance that the outcome exceeds each of several times, at new rows."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.binding import ReadOptions
from stanflow.binding.memory_limit import require_memory
from stanflow.binding.table.columns import Column
from stanflow.binding.table.levels import encode
from stanflow.binding.table.reading import read_table
from stanflow.errors import DataError
from stanflow.estimands.estimand import Estimand
from stanflow.estimands.outcome import Response
from stanflow.estimands.rows.columns import as_written
from stanflow.problem import Problem
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.kinds import Kind
from stanflow.quantities.prediction.exceedance import exceedances, later_labels
from stanflow.quantities.prediction.new_levels import NewLevels
from stanflow.quantities.prediction.new_rows import at_new_rows
from stanflow.wording import listing


def survival(
    problem: Problem,
    posterior: xr.Dataset,
    rows: Any,
    times: Any,
    *,
    outcome: str | None,
    new_levels: NewLevels,
    seed: int,
    reading: ReadOptions,
) -> Estimand:
    """The draws are `(chain, draw, row, time)`."""
    response, table = Response.named(problem, outcome), read_table(rows, reading)
    law, given = response.law, Column.of("times", list(times) if np.ndim(times) else [times])
    is_ordinal = law.kind == Kind.ORDINAL
    times = given.labels().astype(str) if is_ordinal else given.numbers()
    if times.ndim > 1 or not (times.size and (is_ordinal or np.isfinite(times).all())):
        raise DataError(
            "times must be one or more finite numbers, or labels of an ordinal outcome."
        )
    draws = parameters_of(problem, posterior)
    new = at_new_rows(problem, draws, table, new_levels=new_levels, seed=seed + 1)
    length, chains = len(new.problem.data[response.name]), posterior.sizes.get("chain", 1)
    size = chains * posterior.sizes.get("draw", 1) * length * len(times)
    require_memory(16 * size, "the draws", "Ask for fewer rows or times.")
    if is_ordinal:
        chances = later_labels(problem, law, new, encode(given, law.labels) - 1, seed)
    else:
        chances = exceedances(problem, law, new, times, seed)
    cells = {name: np.resize(table.column(name).texts(), length) for name in table.values}
    differing = [name for name, texts in cells.items() if len(set(texts)) > 1]
    return Estimand(
        f"Chance that {response.title} exceeds each time",
        f"chance that {response.title} exceeds the time",
        chances.reshape(chains, -1, length, len(times)),
        (pd.RangeIndex(1, length + 1, name="row"), pd.Index(as_written(times), name="time")),
        curve=1,
        curve_names=tuple(
            listing(f"{n} = {cells[n][k]}" for n in differing) for k in range(length)
        ),
    )
