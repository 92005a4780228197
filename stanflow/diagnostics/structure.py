"""What a program's text says of its posterior: constant elements, hierarchies, missing bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanflow.advice.faults import Centred
from stanflow.arrays import Array
from stanflow.derive.distributions import FAMILIES, GLMS, density_of
from stanflow.derive.syntax.scope import is_constrained
from stanflow.language import tree
from stanflow.language.walk import names, walk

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
    sources = {name: {name} for name in parameters}
    for node in walk((program.transformed_parameters, program.model)):
        if isinstance(node, tree.Assignment | tree.Declaration):
            name = node.name if isinstance(node, tree.Declaration) else _base(node.target)
            sources.setdefault(name, set()).update(*(sources.get(n, ()) for n in names(node.value)))
    hierarchies = []
    for span, family, variate, arguments in _densities(program):
        name = _base(variate)
        if family not in _LOCATION_SCALE or name not in parameters or parameters[name].multiplier:
            continue
        location, scale = (arguments[k] for k in _LOCATION_SCALE[family])
        scales = set[str]().union(*(sources.get(n, ()) for n in names(scale))) - {name}
        if scales:
            fault = None if family in _NO_MULTIPLIER else Centred(name, location, scale)
            hierarchies.append(Hierarchy(name, tuple(sorted(scales)), span, fault))
    return hierarchies


def unbounded_scales(program: tree.Program) -> list[tree.Declaration]:
    """The parameters that may be negative, though a distribution needs them to be positive."""
    used = set[str]()
    for _, family, _, arguments in _densities(program):
        roles = GLMS[family][1].split() if family in GLMS else []
        roles += [role for _, role in FAMILIES[family].arguments] if family in FAMILIES else []
        pairs = zip(roles, arguments, strict=False)
        used |= {_base(argument) for role, argument in pairs if role in _POSITIVE}
    return [d for d in program.parameters if d.name in used and not is_constrained(d.type)]


def _densities(
    program: tree.Program,
) -> Iterator[tuple[tree.Span, str, tree.Expr, tuple[tree.Expr, ...]]]:
    for node in walk(program.model):
        if isinstance(node, tree.Tilde):
            yield node.span, node.distribution, node.variate, node.args
        elif isinstance(node, tree.Call) and (call := density_of(node)) and call.kind == "density":
            yield node.span, call.family, call.variate, call.args


def _base(expression: tree.Expr) -> str:
    match expression:
        case tree.Variable(name):
            return name
        case tree.Index(base) | tree.Call("to_vector" | "to_array_1d", (base,)):
            return _base(base)
    return ""
