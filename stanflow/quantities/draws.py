"""Convert between plain arrays of draws and the labelled tree that every method returns."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws
from stanflow.problem import Problem
from stanflow.runs import MethodRun

SAMPLE_DIMS = ("chain", "draw")


def stored_name(name: str) -> str:
    """A variable's name in a Dataset.

    A variable called `chain` or `draw` would clash with an axis, so it gets `__` appended. No Stan
    name can end that way.
    """
    return f"{name}__" if name in SAMPLE_DIMS else name


def declared_name(stored: Hashable) -> str:
    """The inverse of `stored_name`: the variable's name in the program."""
    name = str(stored).removesuffix("__")
    return name if name in SAMPLE_DIMS else str(stored)


def label(
    problem: Problem, values: Mapping[str, Array], leading: Sequence[str] = SAMPLE_DIMS
) -> xr.Dataset:
    """Name the axes after `leading` as the variables were declared, and label them."""
    variables: dict[str, tuple[tuple[str, ...], Array]] = {}
    lengths: dict[str, int] = {}
    for name, value in values.items():
        shape = np.shape(value)[len(leading) :]
        declaration = problem.declarations.get(name)
        declared = problem.binding.axes(declaration) if declaration else ()
        axes = []
        for k, length in enumerate(shape):
            fits = k < len(declared) and lengths.get(declared[k], length) == length
            axis = declared[k] if fits else f"{name}_dim_{k}"
            axes.append(f"{axis}__" if axis in values and axis not in problem.data else axis)
            lengths[axes[-1]] = length
        shares_data = np.may_share_memory(value, problem.data.get(name, 0))
        variables[stored_name(name)] = (
            (*leading, *axes),
            np.array(value, copy=shares_data or None),
        )
    coordinates = {
        dim: np.asarray(problem.binding.coordinates(dim, n)) for dim, n in lengths.items()
    }
    if values:
        shape = np.shape(next(iter(values.values())))
        coordinates |= dict(zip(leading, map(np.arange, shape), strict=False))
    return xr.Dataset(variables, coordinates)


def element_name(name: str, labels: Iterable[object]) -> str:
    """An element as Stan writes it, such as `theta[1,2]`. A scalar has no labels or brackets."""
    index = list(map(str, labels))
    return f"{name}[{','.join(index)}]" if index else name


def element_names(name: str, variable: xr.DataArray) -> list[str]:
    """The name of each element of a `(chain, draw, ...)` variable, with the last axis fastest."""
    labels = (
        variable[dim].values if dim in variable.coords else range(1, variable.sizes[dim] + 1)
        for dim in variable.dims[2:]
    )
    return [element_name(name, index) for index in product(*labels)]


def to_tree(
    problem: Problem,
    draws: Mapping[str, Array],
    stats: Mapping[str, Array],
    *,
    method: str,
    seed: int,
    info: MethodRun | Mapping[str, Any],
    groups: Mapping[str, xr.Dataset] | None = None,
) -> xr.DataTree:
    """Build a fit's tree from `(chain, draw, ...)` arrays.

    `info` is the method's record of its run, or a mapping with the keys of that record.
    """
    sampled = {"posterior": label(problem, draws), "sample_stats": label(problem, stats)}
    tree = xr.DataTree.from_dict({**sampled, **(groups or {})})
    stored = info.to_json() if isinstance(info, MethodRun) else json.dumps(dict(info))
    tree.attrs = {"method": method, "seed": seed, "info": stored}
    return tree


def info_of(tree: xr.DataTree) -> dict[str, Any]:
    """The run's record as the plain mapping that users see. Code should read `runs.run_of`."""
    return dict(json.loads(tree.attrs["info"]))


def parameters_of(problem: Problem, group: xr.Dataset | xr.DataTree | xr.DataArray) -> Draws:
    """The parameters block as `(chain * draw, ...)` arrays, one chain after another."""
    declared = {declaration.name for declaration in problem.program.parameters}
    return {
        declared_name(name): variable.values.reshape(
            variable.shape[0] * variable.shape[1], *variable.shape[2:]
        )
        for name, variable in group.data_vars.items()
        if declared_name(name).partition(".")[0] in declared
    }
