"""What stanli gets wrong or does slowly, and the edits to a program that avoid it."""

import functools
import re
from dataclasses import replace

from stanflow.language import parse, to_stan
from stanflow.language.tree import Call, Declaration, For, ForEach, Type, Variable, While
from stanflow.language.walk import find, walk

_VECTORS = ("simplex", "ordered", "positive_ordered", "unit_vector", "sum_to_zero_vector", "vector")


@functools.lru_cache(maxsize=64)
def miscompiled(code: str) -> str:
    """A form in the user's program for which stanli is known to give wrong outputs, if any."""
    if code.startswith("// Derived by stanflow") or not re.search(r"\b(while|functions)\b", code):
        return ""
    program = parse(code)
    loops = (node for node in walk(program.generated_quantities) if isinstance(node, For | ForEach))
    if any(next(find(While, loop), None) for loop in loops):
        return "it can misread a `while` inside a `for` in generated quantities"
    own = {function.name for function in program.functions}
    for call in find(Call, program):
        if call.name in own and any(c.name.endswith("_rng") for c in find(Call, call.args)):
            return f"it can repeat the random draw in an argument of '{call.name}'"
    return ""


def without_empty_multipliers(code: str, data: str) -> str:
    """stanli reads past the end of an empty parameter's multiplier."""
    zeros = set(re.findall(r'"(\w+)":0[,}]', data)) if "multiplier" in code else set()
    if not zeros:
        return code

    def plain(declaration: Declaration) -> Declaration:
        if not zeros.intersection(map(to_stan, declaration.type.dims + declaration.type.sizes)):
            return declaration
        return replace(declaration, type=replace(declaration.type, offset=None, multiplier=None))

    program = parse(code)
    return to_stan(replace(program, parameters=tuple(map(plain, program.parameters))))


@functools.lru_cache(maxsize=64)
def without_generated(code: str) -> str:
    return to_stan(replace(parse(code), generated_quantities=())) if "generated" in code else code


def is_matrix(kind: Type) -> bool:
    return kind.name not in ("real", "row_vector", *_VECTORS)


def without_transforms(code: str) -> str:
    """The same outputs from parameters taken as given, for stanli unconstrains slowly.

    Each parameter is copied to a transformed parameter of its own type, which checks its range.
    """
    program = parse(code)
    given, checked = [], []
    for declaration in program.parameters:
        kind, name = declaration.type, f"{declaration.name}_as_given"
        if is_matrix(kind):
            free = Type("matrix", (kind.sizes * 2)[:2], kind.dims)
        else:
            free = Type("vector" if kind.name in _VECTORS else kind.name, kind.sizes, kind.dims)
        given.append(Declaration(free, name))
        kind = replace(kind, offset=None, multiplier=None)
        checked.append(Declaration(kind, declaration.name, Variable(name)))
    transformed = (*checked, *program.transformed_parameters)
    return to_stan(
        replace(program, parameters=tuple(given), transformed_parameters=transformed, model=())
    )
