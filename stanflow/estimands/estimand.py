"""The draws of an answer, with what its table and its figure need."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array
from stanflow.quantities.draws import SAMPLE_DIMS, stored_name

GROUP = "group"


@dataclass(frozen=True)
class Observed:
    """The fitted rows on an effect's scale: their `values`, `(rows, parts)`, at each place `x`.

    `curve` numbers the curve that each row belongs with, or is -1. Values that are `shares` of so
    many `trials`, or of one, say little until they are pooled.
    """

    x: Array
    values: Array
    curve: Array
    trials: Array
    shares: bool


@dataclass(frozen=True)
class Estimand:
    """`values` are `(chain, draw, ...)`, with one further axis for each of the `axes`.

    `noun` names the quantity on an axis of a figure. A curve runs along the axis numbered `curve`,
    and `parts` says that the last axis holds the labels or elements of the outcome. `null` is the
    value of a contrast that means no difference. `error` is the root mean square error of a draw,
    where they are approximate.
    """

    title: str
    noun: str
    values: Array
    axes: tuple[pd.Index, ...] = ()
    curve: int | None = None
    curve_names: tuple[str, ...] = ()
    parts: bool = False
    null: float | None = None
    error: float = 0.0
    notes: tuple[str, ...] = ()
    observed: Observed | None = None
    proportion: "Estimand | None" = None

    def draws(self) -> xr.DataArray:
        dims = [GROUP if axis.nlevels > 1 else stored_name(str(axis.name)) for axis in self.axes]
        draws = xr.DataArray(self.values.copy(), dims=[*SAMPLE_DIMS, *dims], name=self.noun)
        draws = draws.assign_coords({dim: np.arange(draws.sizes[dim]) for dim in SAMPLE_DIMS})
        for dim, axis in zip(dims, self.axes, strict=True):
            if isinstance(axis, pd.MultiIndex):
                draws = draws.assign_coords(xr.Coordinates.from_pandas_multiindex(axis, dim))
            else:
                draws = draws.assign_coords({dim: axis.to_numpy()})
        return draws

    def table(self, ci_prob: float) -> pd.DataFrame:
        """The mean, the sd and the equal-tailed interval of each element."""
        flat = self.values.reshape(self.values.shape[0] * self.values.shape[1], -1)
        lower, upper = np.quantile(flat, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
        columns = {"mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=1)}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper}, self._index())

    def _index(self) -> pd.Index:
        if not self.axes:
            return pd.Index([self.noun])
        places = np.indices([len(axis) for axis in self.axes]).reshape(len(self.axes), -1)
        levels = [
            axis.get_level_values(k)[place]
            for axis, place in zip(self.axes, places, strict=True)
            for k in range(axis.nlevels)
        ]
        return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
