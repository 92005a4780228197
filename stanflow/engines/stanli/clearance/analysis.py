"""Questions about a program that the clearance rules and the rewrites share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stanflow.derive.syntax.build import ONE
from stanflow.derive.syntax.scope import Scope, kind_of
from stanflow.language import tree
from stanflow.language.tree import Call, Declaration, Function, Program, Tilde, Type, Variable
from stanflow.language.walk import Nodes, find, walk

AMBIGUOUS = Declaration(Type("matrix", dims=(ONE, ONE)), "")


def per_draw(program: Program) -> tuple[tree.Statement, ...]:
    """The statements that run again for each value of the parameters."""
    return program.transformed_parameters + program.model + program.generated_quantities


def integer_arrays(nodes: Nodes) -> set[str]:
    return {d.name for d in find(Declaration, nodes) if d.type.name == "int" and d.type.dims}


def scope_of(program: Program, function: Function | None = None) -> Scope:
    """The types in one function, or in the blocks. A name with several types is `AMBIGUOUS`."""
    scope, first = Scope(program), dict[str, Declaration]()
    declared = list(find(Declaration, function or replace(program, functions=())))
    for arg in function.arguments if function else ():
        kind = kind_of(arg.type)
        declared.append(Declaration(kind.sized((ONE,) * kind.rank), arg.name))
    for declaration in declared:
        earlier = first.setdefault(declaration.name, declaration)
        if kind_of(earlier.type) != kind_of(declaration.type):
            scope.declarations[declaration.name] = AMBIGUOUS
        elif scope.declarations.get(declaration.name) is not AMBIGUOUS:
            scope.add(declaration)
    return scope


def without_unused_functions(program: Program) -> Program:
    if not program.functions:
        return program
    blocks = replace(program, functions=())
    return replace(program, functions=reachable(program.functions, blocks))


def reachable(functions: Sequence[Function], nodes: Nodes) -> tuple[Function, ...]:
    """The functions that `nodes` can call, directly or not."""
    stems_seen: set[str] = set()
    waiting = [nodes]
    while waiting:
        stems = {_stem(name) for name in _mentioned(waiting.pop())} - stems_seen
        stems_seen |= stems
        waiting += [function for function in functions if _stem(function.name) in stems]
    return tuple(function for function in functions if _stem(function.name) in stems_seen)


def _mentioned(nodes: Nodes) -> Iterator[str]:
    """A function may be called, stand after `~`, or be passed by name."""
    for node in walk(nodes):
        if isinstance(node, Call | Variable):
            yield node.name
        elif isinstance(node, Tilde):
            yield node.distribution


def _stem(name: str) -> str:
    return re.sub(r"_(lu?p[dm]f|lc?cdf)$", "", name)
