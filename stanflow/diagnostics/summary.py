"""Estimates and their diagnostics, one row for each scalar quantity."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.ndimage import gaussian_filter1d

from stanflow.arrays import Array
from stanflow.diagnostics import convergence
from stanflow.errors import StanflowError
from stanflow.problem import Problem
from stanflow.quantities.draws import SAMPLE_DIMS, declared_name, element_names
from stanflow.runs import ImportanceRun, is_chain, run_of
from stanflow.samplers.settings import check_value
from stanflow.wording import listing, suggestion

ESTIMATES = ("mean", "sd", "median", "mode", "q25", "q75")
LIMITS = ("hdi_lower", "hdi_upper", "eti_lower", "eti_upper")
COLUMNS = (*ESTIMATES, *LIMITS, *convergence.COLUMNS)
_BLOCK_VALUES = 200_000
_ROUNDING = 8 * np.finfo(float).eps
_MODE_BINS = 256

type Derived = Mapping[str, Callable[[Any], Any]]


class Variables(SimpleNamespace):
    """A program's variables, as `p.name` or `p["name"]`."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"no variable {name!r}; there are: {', '.join(vars(self))}")


def summarise(
    problem: Problem,
    tree: xr.DataTree,
    *,
    ci_prob: float = 0.95,
    derived: Derived | None = None,
    var_names: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Unrounded `COLUMNS`, indexed like `theta[label]`, with `derived` quantities last.

    R-hat and ESS are NaN for a quantity that does not vary and for draws that are not chains.
    A quantity with a NaN draw has no summary at all: dropping draws would bias it.
    """
    check_value("ci_prob", ci_prob)
    variables = variables_of(tree)
    extra = derived_draws(tree, derived or {})
    if var_names is not None:
        asked = {name.partition("[")[0] for name in var_names}
        variables = {name: each for name, each in variables.items() if name in asked}
    chains, run = is_chain(tree), run_of(tree)
    effective = run.effective_draws if isinstance(run, ImportanceRun) else None
    names: list[str] = []
    blocks = [np.empty((0, len(COLUMNS)))]
    for name, variable in (variables | extra).items():
        names += element_names(name, variable)
        draws = elements(variable)
        step = max(1, _BLOCK_VALUES // (draws.shape[1] * draws.shape[2]))
        blocks += [
            _summarise(np.ascontiguousarray(draws[k : k + step], float), ci_prob, chains, effective)
            for k in range(0, len(draws), step)
        ]
    table = pd.DataFrame(np.concatenate(blocks), pd.Index(names, name="name"), COLUMNS)
    return table if var_names is None else table.loc[rows_of([*var_names, *extra], names)]


def rows_of(var_names: Iterable[str], rows: Sequence[str]) -> list[str]:
    """The rows of these variables or elements, in the order asked for."""
    chosen = (row for name in var_names for row in rows if name in (row, row.partition("[")[0]))
    return list(dict.fromkeys(chosen))


def require_known(var_names: str | Iterable[str], trees: Iterable[xr.DataTree]) -> list[str]:
    """The names as a list, if each is a variable or an element in at least one of the fits."""
    var_names = [var_names] if isinstance(var_names, str) else list(var_names)
    variables = [each for tree in trees for each in variables_of(tree).items()]
    for name in var_names:
        same = [each for each in variables if each[0] == name.partition("[")[0]]
        known = [element for each in same for element in (each[0], *element_names(*each))]
        if name not in known:
            choices = list(dict.fromkeys(known or [variable for variable, _ in variables]))
            raise StanflowError(
                f"var_names has {name!r}, which is not among the draws.{suggestion(name, choices)} "
                f"There are {listing(choices, 12)}."
            )
    return var_names


def variables_of(tree: xr.DataTree) -> dict[str, xr.DataArray]:
    variables = tree["posterior"].to_dataset().data_vars
    return {declared_name(name): variable for name, variable in variables.items()}


def elements(variable: xr.DataArray) -> Array:
    """The draws as `(element, chain, draw)`."""
    values = variable.values
    return np.moveaxis(values.reshape(*values.shape[:2], int(np.prod(values.shape[2:]))), 2, 0)


def element_draws(tree: xr.DataTree, position: int) -> Array:
    """The `(chain, draw)` values behind the summary's row `position`."""
    for variable in variables_of(tree).values():
        draws = elements(variable)
        if position < len(draws):
            return np.asarray(draws[position])
        position -= len(draws)
    raise IndexError(position)


def derived_draws(tree: xr.DataTree, derived: Derived) -> dict[str, xr.DataArray]:
    """The draws of each named function of the program's variables."""
    return {name: _derive(name, function, variables_of(tree)) for name, function in derived.items()}


def _derive(name: str, function: Any, variables: dict[str, xr.DataArray]) -> xr.DataArray:
    if name in variables:
        raise StanflowError(f"{name!r} is a variable of the program: choose another name.")
    if not callable(function) or not variables:
        raise StanflowError(
            f"{name} must be a function of the parameters, such as {name}=lambda p: p.a / p.b."
        )
    shape = next(iter(variables.values())).shape[:2]
    try:
        value = function(Variables(**variables))
    except AttributeError as error:
        raise StanflowError(f"cannot compute {name}: {error}.") from error
    if isinstance(value, xr.DataArray) and set(SAMPLE_DIMS) <= set(value.dims):
        value = value.transpose(*SAMPLE_DIMS, ...)
    elif isinstance(value, np.ndarray) and value.ndim >= len(SAMPLE_DIMS):
        value = xr.DataArray(value, dims=[*SAMPLE_DIMS, *map(str, range(value.ndim - 2))])
    if not (
        isinstance(value, xr.DataArray)
        and (value.dims[:2], value.shape[:2]) == (SAMPLE_DIMS, shape)
        and value.dtype.kind in "biuf"
    ):
        raise StanflowError(
            f"{name} must give a number for each chain and draw. Those are the first two axes of "
            "every variable: pick an element with p.beta[..., 0] or p.theta.sel(J='label')."
        )
    return value


def _summarise(draws: Array, ci_prob: float, chains: bool, effective: float | None) -> Array:
    result = np.full((len(draws), len(COLUMNS)), np.nan)
    ordered = np.sort(draws.reshape(len(draws), -1))
    known = ~np.isnan(ordered[:, -1])
    if not known.any():
        return result
    if not known.all():
        draws, ordered = draws[known], ordered[known]
    size, edge = ordered.shape[1], (1 - ci_prob) / 2
    with np.errstate(invalid="ignore", over="ignore"):
        quantiles = _quantiles(ordered, [0.5, 0.25, 0.75, edge, 1 - edge, 0.05, 0.95])
        columns = dict(zip(("median", "q25", "q75", *LIMITS[2:]), quantiles[:5], strict=True))
        columns["mean"] = ordered.mean(axis=1)
        columns["sd"] = ordered.std(axis=1, ddof=1) if size > 1 else np.full(len(draws), np.nan)
        columns["hdi_lower"], columns["hdi_upper"] = array_stats.hdi(ordered, ci_prob).T
        spread = ordered[:, -1] - ordered[:, 0]
        varies = np.isfinite(columns["sd"]) & (spread > _ROUNDING * np.abs(columns["median"]))
    columns["mode"] = np.where(np.isfinite(spread), columns["median"], np.nan)
    columns["mode"][varies] = _modes(ordered[varies])
    columns |= {name: np.full(len(draws), np.nan) for name in convergence.COLUMNS}
    if not chains:  # resampling adds its own noise to that of the weights
        columns["mcse_mean"] = columns["sd"] * np.sqrt(1 / size + 1 / (effective or np.inf))
    elif varies.any() and draws.shape[2] >= convergence.FEWEST_DRAWS:
        for name, values in convergence.convergence(draws[varies], quantiles[5:, varies]).items():
            columns[name][varies] = values
    result[known] = np.column_stack([columns[name] for name in COLUMNS])
    return result


def _quantiles(ordered: Array, levels: list[float]) -> Array:
    """NumPy's default quantiles, of rows that are sorted already."""
    position = np.array(levels) * (ordered.shape[1] - 1)
    low, high = (
        ordered[:, np.floor(position).astype(int)],
        ordered[:, np.ceil(position).astype(int)],
    )
    return np.where(low == high, low, low + (high - low) * (position % 1)).T


def _modes(ordered: Array) -> Array:
    """The commonest value of whole numbers; otherwise the peak of a kernel density.

    The kernel's width follows the shortest interval that holds a share of the draws, and that share
    shrinks as n^(-1/7), the rate that is best for a mode (Eddy 1980), so skew leaves no bias.
    The kernel is reflected at the ends, so a mode on a bound is found. ArviZ's half-sample mode
    is twice as noisy, and its density estimate takes longer than all the rest of a summary.
    """
    size, rows = ordered.shape[1], np.arange(len(ordered))
    span = int(size * min((size / 1000) ** (-1 / 7), 1) / 2)
    first = (ordered[:, span:] - ordered[:, : size - span]).argmin(axis=1)
    left, right = ordered[rows, first], ordered[rows, first + span]
    reach = 3 * (right - left)
    low, high = np.maximum(ordered[:, 0], left - reach), np.minimum(ordered[:, -1], right + reach)
    edges = np.linspace(low, high, _MODE_BINS + 1, axis=1)
    counts = np.array(list(map(np.searchsorted, ordered, edges)), float).reshape(edges.shape)
    peak = gaussian_filter1d(np.diff(counts), _MODE_BINS / 28).argmax(axis=1)
    modes = np.asarray(low + (high - low) * (peak + 0.5) / _MODE_BINS)
    for k in np.flatnonzero(low == np.round(low)):
        if np.array_equal(ordered[k], np.round(ordered[k])):
            values, frequency = np.unique(ordered[k], return_counts=True)
            modes[k] = values[frequency.argmax()]
    return modes
