"""The coming values of a series, one path for each draw."""

from numbers import Number
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, count
from stanflow.binding.table.reading import Table, read_table
from stanflow.engines import Generated
from stanflow.quantities import terms
from stanflow.quantities.arviz_groups import labelled, typed
from stanflow.quantities.certificates.register import Certificates
from stanflow.quantities.certificates.results import Result
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.forecast.coming_rows import steps_ahead, unknown
from stanflow.quantities.forecast.extension import Extension, extend

_VALUES_AT_ONCE = 1_000_000


def forecast(
    certificates: Certificates,
    tree: xr.DataTree,
    future: Any,
    *,
    new_levels: bool,
    seed: int,
    **reading: Any,
) -> xr.Dataset:
    """Draws of the outcomes at the rows that follow the fitted ones, numbered on from those."""
    fitted = certificates.problem(Result.REPLICATES)
    fitted.require(fitted.derivation.replicates)
    if isinstance(future, Number):
        table = steps_ahead(fitted, future)
    else:
        table = read_table(future, reading)  # type: ignore[arg-type]
    draws = parameters_of(fitted, tree["posterior"])
    series = extend(fitted, draws, table, new_levels=new_levels, seed=seed + 1)
    paths = typed(fitted, _in_blocks(series, seed))
    dataset = labelled(series.problem, paths, tree["posterior"].sizes.get("chain", 1), "forecast")
    rows = series.template.size
    columns = {key: (rows, v) for key, v in _columns(series, table) if key not in dataset.variables}
    numbers = series.fitted_rows + np.arange(1, dataset.sizes[rows] + 1)
    return dataset.assign_coords(columns | {rows: numbers})


def _in_blocks(series: Extension, seed: int) -> Generated:
    """The paths of all draws. Each passes through the fitted rows, so a few go at a time."""
    size = sum(layout.observed.size for layout in terms.layout(series.problem).values())
    total, rng = count(series.draws), np.random.default_rng(seed)
    blocks = np.array_split(np.arange(total), min(total, 1 + total * size // _VALUES_AT_ONCE))
    parts = [series.paths(block, int(rng.integers(1, 2**31))) for block in blocks]
    values = {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values}
    failed = np.concatenate([part.failed for part in parts])
    return Generated(values, failed, max(part.error for part in parts))


def _columns(series: Extension, table: Table) -> list[tuple[str, Array]]:
    """The columns of the coming rows that the model reads. An index has the fit's own labels."""
    template, binding, columns = series.template, series.problem.binding, []
    for name in (name for name in template.row_wise if name not in unknown(template, table)):
        feed, values = binding.feed(name), binding.data[name][series.fitted_rows :]
        if (labels := binding.labels.get(binding.indexes.get(name, ""))) and values.ndim == 1:
            columns.append((feed.column or name, np.array(["", *labels])[values]))
            continue
        for column in (key for key in feed.reads() or [name] if table.find(key)):
            cells = table.column(column)
            if cells.cells.shape == (len(values),):
                columns.append((column, cells.labels() if cells.has_text() else cells.numbers()))
    return columns
