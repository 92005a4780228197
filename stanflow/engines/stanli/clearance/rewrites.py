"""Edits to a program that spare stanli what it gets wrong, does slowly, or does not need."""

import functools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from stanflow.derive.syntax.build import ONE
from stanflow.derive.syntax.flow import all_written, rename
from stanflow.derive.syntax.scope import Kind, Scope, kind_of
from stanflow.engines.stanli.interpreter import CannotRunError
from stanflow.language import parse, to_stan
from stanflow.language.tree import (
    Call,
    Declaration,
    ForEach,
    Function,
    Node,
    Program,
    Statement,
    Tilde,
    Type,
    Unary,
    Variable,
)
from stanflow.language.walk import Nodes, find, names, rewrite, walk

_UNKNOWN = Declaration(Type("matrix", dims=(ONE, ONE)), "")
_VECTORS = ("simplex", "ordered", "positive_ordered", "unit_vector", "sum_to_zero_vector", "vector")


def without_multipliers(program: Program, parameters: Container[str]) -> Program:
    def plain(declaration: Declaration) -> Declaration:
        if declaration.name not in parameters:
            return declaration
        return replace(declaration, type=replace(declaration.type, offset=None, multiplier=None))

    return replace(program, parameters=tuple(map(plain, program.parameters)))


@functools.lru_cache(maxsize=256)
def mended(code: str) -> str:
    """The same program in a spelling that avoids three faults of stanli's."""
    program = parse(code)
    changed = _with_distinct_locals(program)
    if "student_t_lccdf" in code:
        changed = rewrite(changed, _by_symmetry)
    if any(tilde.truncation for tilde in find(Tilde, program)):
        functions = tuple(_truncated_singly(f, scope_of(changed, f)) for f in changed.functions)
        blocks = _truncated_singly(replace(changed, functions=()), scope_of(changed))
        changed = replace(blocks, functions=functions)
    return code if changed is program else to_stan(changed)


def _with_distinct_locals(program: Program) -> Program:
    """It can confuse a function's local variable with one of the same name outside it."""
    if not program.functions:
        return program
    taken, functions = all_written(replace(program, functions=())), []
    for number, function in enumerate(program.functions):
        own = {declaration.name for declaration in find(Declaration, function)}
        fresh = {name: f"{name}_local_to_{number}" for name in own & taken}
        functions.append(rename(function, fresh) if fresh else function)
        taken |= own
    same = all(new is old for new, old in zip(functions, program.functions, strict=True))
    return program if same else replace(program, functions=tuple(functions))


def scope_of(program: Program, function: Function | None = None) -> Scope:
    """The types in one function, or in the blocks. A name with several is `_UNKNOWN`."""
    scope, first = Scope(program), dict[str, Kind]()
    declared = list(find(Declaration, function or replace(program, functions=())))
    for own in function.arguments if function else ():
        declared.append(Declaration(Type(own.type.name, dims=(ONE,) * own.type.rank), own.name))
    for declaration in declared:
        same = first.setdefault(declaration.name, kind_of(declaration.type)) == kind_of(
            declaration.type
        )
        if same and scope.declarations.get(declaration.name) is not _UNKNOWN:
            scope.add(declaration)
        else:
            scope.declarations[declaration.name] = _UNKNOWN
    return scope


def _truncated_singly[N: Node](nodes: N, scope: Scope) -> N:
    """It loses the normaliser of a truncated vector of parameters whose arguments are scalars."""

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Tilde) and node.truncation and scope.rank(node.variate)):
            return None
        if any(scope.declarations.get(name) is _UNKNOWN for name in names(node)):
            line = node.span.line
            raise CannotRunError(f"a name in a truncation has several types (line {line})")
        is_data = isinstance(node.variate, Variable) and scope.is_constant(node.variate.name)
        if is_data or any(map(scope.rank, node.args)):
            return None
        element = scope.fresh("element")
        return ForEach(element, node.variate, (replace(node, variate=Variable(element)),))

    return rewrite(nodes, rule)


def _by_symmetry(node: Node) -> Node | None:
    """Its `student_t_lccdf` can read only the first element of each argument."""
    if not (isinstance(node, Call) and node.name == "student_t_lccdf"):
        return None
    y, nu, mu, sigma = (rewrite(argument, _by_symmetry) for argument in node.args)
    return Call("student_t_lcdf", (Unary("-", y), nu, Unary("-", mu), sigma))


def declarations_only(program: Program) -> Program:
    """The parameters, with only the data and the statements that their declarations need."""
    needed, kept = names(program.parameters), list[Statement]()
    for statement in reversed(program.transformed_data):
        if needed & all_written(statement) or (_is_random([statement]) and _is_random(kept)):
            kept.insert(0, statement)
            needed |= names(statement)
    data: list[Declaration] = []
    for declaration in reversed(program.data):
        if declaration.name in needed:
            data.insert(0, declaration)
            needed |= names(declaration)
    blocks = Program(data=tuple(data), transformed_data=tuple(kept), parameters=program.parameters)
    return replace(blocks, functions=reached(program.functions, blocks))


def _is_random(statements: Iterable[Statement]) -> bool:
    return any(call.name.endswith("_rng") for call in find(Call, statements))


def reached(functions: Sequence[Function], nodes: Nodes) -> tuple[Function, ...]:
    """The functions that `nodes` can call, directly or not."""
    found: set[str] = set()
    waiting = [nodes]
    while waiting:
        stems = {_stem(name) for name in _mentioned(waiting.pop())} - found
        found |= stems
        waiting += [function for function in functions if _stem(function.name) in stems]
    return tuple(function for function in functions if _stem(function.name) in found)


def _mentioned(nodes: Nodes) -> Iterator[str]:
    """A function may be called, stand after `~`, or be passed by name."""
    for node in walk(nodes):
        if isinstance(node, Call | Variable):
            yield node.name
        elif isinstance(node, Tilde):
            yield node.distribution


def _stem(name: str) -> str:
    return re.sub(r"_(lu?p[dm]f|lc?cdf)$", "", name)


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
