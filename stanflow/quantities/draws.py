"""Between plain arrays of draws and the labelled tree that every method returns."""

import json
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws
from stanflow.problem import Problem

SAMPLE_DIMS = ("chain", "draw")


def stored_name(name: str) -> str:
    """A variable's name in a Dataset, where an axis's name is taken. No Stan name ends in `__`."""
    return f"{name}__" if name in SAMPLE_DIMS else name


def declared_name(stored: Hashable) -> str:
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
        own = np.may_share_memory(value, problem.data.get(name, 0))
        variables[stored_name(name)] = ((*leading, *axes), np.array(value, copy=own or None))
    coordinates = {
        dim: np.asarray(problem.binding.coordinates(dim, n)) for dim, n in lengths.items()
    }
    for value in islice(values.values(), 1):
        coordinates |= dict(zip(leading, map(np.arange, np.shape(value)), strict=False))
    return xr.Dataset(variables, coordinates)


def to_tree(
    problem: Problem,
    draws: Mapping[str, Array],
    stats: Mapping[str, Array],
    *,
    method: str,
    seed: int,
    info: Mapping[str, Any],
    groups: Mapping[str, xr.Dataset] | None = None,
) -> xr.DataTree:
    """A fit's tree from `(chain, draw, ...)` arrays. `info` holds anything that JSON can."""
    tree = xr.DataTree.from_dict(
        {
            "posterior": label(problem, draws),
            "sample_stats": label(problem, stats),
            **(groups or {}),
        }
    )
    tree.attrs = {"method": method, "seed": seed, "info": json.dumps(dict(info))}
    return tree


def info_of(tree: xr.DataTree) -> dict[str, Any]:
    """The settings, versions and timings that the method recorded."""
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
