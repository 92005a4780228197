"""What a program's text says of its posterior: constant elements, hierarchies, missing bounds."""

from dataclasses import dataclass

import numpy as np

from stanflow.advice.faults import Centred
from stanflow.advice.uses import Use, flow_of, named_in
from stanflow.arrays import Array
from stanflow.derive.distributions import FAMILIES
from stanflow.derive.syntax.scope import is_constrained
from stanflow.language import tree

# The positions of location and scale among a distribution's arguments.
_LOCATION_SCALE = {
    "normal": (0, 1),
    "cauchy": (0, 1),
    "logistic": (0, 1),
    "double_exponential": (0, 1),
    "student_t": (1, 2),
    "lognormal": (0, 1),
    "multi_normal": (0, 1),
    "multi_normal_cholesky": (0, 1),
}
_NO_MULTIPLIER = ("lognormal", "multi_normal", "multi_normal_cholesky")
_POSITIVE = {"sigma", "omega", "scale", "rate", "nu", "phi", "kappa"}  # among the arguments' names


@dataclass(frozen=True)
class Hierarchy:
    """A parameter whose prior scale is itself unknown, sampled on its own (centred) scale.

    It has a `fault` if an offset and a multiplier can undo that.
    """

    parameter: str
    scales: tuple[str, ...]
    span: tree.Span
    fault: Centred | None


def fixed_cells(declared: tree.Type, shape: tuple[int, ...]) -> Array:
    """A mask of the elements that a type makes constant, like a correlation matrix's diagonal."""
    fixed = np.zeros(shape, bool)
    name = declared.name
    if name.startswith("cholesky_factor"):
        fixed |= np.tri(shape[-2], shape[-1]) == 0
        fixed[..., :1, :1] |= name == "cholesky_factor_corr"
    elif name == "corr_matrix":
        fixed |= np.eye(shape[-1], dtype=bool)
    elif name in ("simplex", "unit_vector", "sum_to_zero_vector", "row_stochastic_matrix"):
        fixed |= shape[-1] == 1
    elif name == "column_stochastic_matrix":
        fixed |= shape[-2] == 1
    elif name == "sum_to_zero_matrix":
        fixed |= 1 in shape[-2:]
    return fixed


def declared_type(program: tree.Program, variable: str) -> tree.Type | None:
    """The type of a parameter, or of a slot such as `t.2`; None for any other variable."""
    name, *slots = variable.split(".")
    declared = next((d.type for d in program.parameters if d.name == name), None)
    for slot in filter(str.isdigit, slots):
        declared = declared and declared.slots[int(slot) - 1]
    return declared


def centred_hierarchies(program: tree.Program) -> list[Hierarchy]:
    """Each statement that gives an unscaled parameter a prior whose scale is unknown."""
    parameters = {d.name: d.type for d in program.parameters}
    flow, hierarchies = flow_of(program), []
    for use in _densities(program):
        name = _base(use.variate)
        is_unscaled = name in parameters and not parameters[name].multiplier
        if use.family not in _LOCATION_SCALE or not is_unscaled:
            continue
        location, scale = (use.args[k] for k in _LOCATION_SCALE[use.family])
        if scales := (flow.sources(scale, by_value=True) & parameters.keys()) - {name}:
            fault = None if use.family in _NO_MULTIPLIER else Centred(name, location, scale)
            hierarchies.append(Hierarchy(name, tuple(sorted(scales)), use.node.span, fault))
    return hierarchies


def unbounded_scales(program: tree.Program) -> list[tree.Declaration]:
    """The parameters that may be negative, though a distribution needs them to be positive."""
    used = {
        _base(argument)
        for use in _densities(program)
        for (_, role), argument in zip(FAMILIES[use.family].arguments, use.args, strict=False)
        if role in _POSITIVE
    }
    return [d for d in program.parameters if d.name in used and not is_constrained(d.type)]


def _densities(program: tree.Program) -> list[Use]:
    return [use for use in named_in(program.model) if use.is_density]


def _base(expression: tree.Expr | None) -> str:
    match expression:
        case tree.Variable(name):
            return name
        case tree.Index(base) | tree.Call("to_vector" | "to_array_1d", (base,)):
            return _base(base)
    return ""
