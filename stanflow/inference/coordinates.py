"""Rewrite the user's program so that its parameters are in other coordinates.

In each rewrite the original parameters become transformed parameters, so the rest of the program
stays as the user wrote it.
"""

from dataclasses import replace

from stanflow.language import parse, parse_statements, to_stan
from stanflow.language.tree import Declaration, Program, Statement, Type

_PLAIN = ("real", "vector", "row_vector", "matrix")
_FREE_TYPE = {name: name for name in _PLAIN} | {"ordered": "vector", "positive_ordered": "vector"}
# For each constrained type: how many free numbers it has, and the call that constrains them.
_TRANSFORMS = {
    "ordered": ("{0}", "ordered_jacobian({u})"),
    "positive_ordered": ("{0}", "positive_ordered_jacobian({u})"),
    "simplex": ("{0} - 1", "simplex_jacobian({u})"),
    "sum_to_zero_vector": ("{0} - 1", "sum_to_zero_jacobian({u})"),
    "corr_matrix": ("choose({0}, 2)", "corr_matrix_jacobian({u}, {0})"),
    "cholesky_factor_corr": ("choose({0}, 2)", "cholesky_factor_corr_jacobian({u}, {0})"),
    "cov_matrix": ("choose({0} + 1, 2)", "cov_matrix_jacobian({u}, {0})"),
    "real": ("1", "{u}[1]"),
    "vector": ("{0}", "{u}"),
    "row_vector": ("{0}", "{u}'"),
    "matrix": ("{0} * {1}", "to_matrix({u}, {0}, {1})"),
}


def fresh_prefix(text: str) -> str:
    """A prefix that no name in the program has."""
    prefix = "sf_"
    while prefix in text:
        prefix += "x_"
    return prefix


def jointly_constrained(program: Program) -> Declaration | None:
    """The first parameter whose elements cannot move one at a time, such as a simplex."""
    return next((d for d in program.parameters if d.type.name not in _FREE_TYPE), None)


def on_constrained_scale(program: Program, prefix: str) -> str:
    """The program with its parameters declared free of constraints, and so with no Jacobian.

    The constraints move to transformed parameters, so Stan rejects a point that breaks one.
    """
    free = []
    checked: list[Statement] = []
    for declaration in program.parameters:
        kind, name = declaration.type, declaration.name
        free.append(Declaration(Type(_FREE_TYPE[kind.name], kind.sizes, kind.dims), prefix + name))
        checked.append(Declaration(replace(kind, offset=None, multiplier=None), name))
        checked.extend(parse_statements(f"{name} = {prefix}{name};"))
    return _rewritten(program, tuple(free), checked)


def standardised(program: Program, prefix: str) -> str | None:
    """The posterior of z, where Stan's unconstrained vector is `centre + factor * z`.

    None if a parameter's type has no transform here.
    """
    if any(d.type.name not in _TRANSFORMS for d in program.parameters):
        return None
    p = prefix
    head = parse(
        f"data {{ int {p}size; vector[{p}size] {p}centre; matrix[{p}size, {p}size] {p}factor; }}"
        f"parameters {{ vector[{p}size] {p}z; }}"
    )
    body = f"vector[{p}size] {p}u = {p}centre + {p}factor * {p}z; int {p}next = 1;"
    body += "".join(_constraining(declaration, p) for declaration in program.parameters)
    declared = [
        Declaration(replace(d.type, offset=None, multiplier=None), d.name)
        for d in program.parameters
    ]
    program = replace(program, data=(*program.data, *head.data))
    return _rewritten(program, head.parameters, [*declared, *parse_statements(f"{{ {body} }}")])


def _constraining(declaration: Declaration, p: str) -> str:
    """Statements that fill one parameter from the next free numbers, in Stan's order."""
    kind, name = declaration.type, declaration.name
    sizes = [f"({to_stan(size)})" for size in kind.sizes]
    length, call = _TRANSFORMS[kind.name]
    length = length.format(*sizes)
    value = call.format(*sizes, u=f"segment({p}u, {p}next, {length})")
    element = name + "".join(f"[{p}i{k}]" for k in range(len(kind.dims)))
    guard = f"if ({length} > 0) " if sizes and kind.name in _PLAIN else ""
    code = f"{guard}{element} = {value};"
    code += f"{p}next += {length};"
    for k, dim in reversed(list(enumerate(kind.dims))):
        code = f"for ({p}i{k} in 1:{to_stan(dim)}) {{ {code} }}"
    if kind.lower and kind.upper:
        transform, arguments = "lower_upper_bound", [to_stan(kind.lower), to_stan(kind.upper)]
    elif bound := kind.lower or kind.upper:
        transform, arguments = "lower_bound" if kind.lower else "upper_bound", [to_stan(bound)]
    elif kind.offset or kind.multiplier:
        transform = "offset_multiplier"
        arguments = [
            to_stan(kind.offset) if kind.offset else "0",
            to_stan(kind.multiplier) if kind.multiplier else "1",
        ]
    else:
        return code
    return f"{code} {name} = {transform}_jacobian({name}, {', '.join(arguments)});"


def _rewritten(program: Program, free: tuple[Declaration, ...], first: list[Statement]) -> str:
    return to_stan(
        replace(
            program,
            parameters=free,
            transformed_parameters=(*first, *program.transformed_parameters),
            generated_quantities=(),
        )
    )
