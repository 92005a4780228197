"""The limits within which Stan's statements are cleared for stanli.

Each rule yields the statements that lie outside its limit. `tests/engines/test_cleared.py` has a
program for each on which stanli 0.24 differs from CmdStan.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from stanflow.derive.syntax.flow import Flow, Path, located, loops, root, written
from stanflow.engines.stanli.clearance.rewrites import reached, scope_of
from stanflow.language.tree import (
    Assignment,
    Call,
    Declaration,
    Expr,
    Function,
    Index,
    Jump,
    Node,
    Program,
    Return,
    Slice,
    Statement,
    Unary,
    Variable,
    While,
)
from stanflow.language.walk import find, names

type Obstacle = tuple[Node, str]


def obstacles(program: Program) -> Iterator[Obstacle]:
    """Most of the faults are in stanli's optimiser, which leaves the transformed data alone."""
    yield from _several_length_scales(program)
    fixed = (replace(s, value=None) for s in program.transformed_data if isinstance(s, Declaration))
    blocks = replace(program, functions=(), transformed_data=tuple(fixed))
    optimised = replace(blocks, functions=reached(program.functions, blocks))
    for rule in (
        _bare_while,
        _returns_from_while,
        _jumps_past_integers,
        _random_containers,
        _overlapping_slices,
        _stored_then_changed,
        _moving_indices,
    ):
        yield from rule(optimised)


def _bare_while(program: Program) -> Iterator[Obstacle]:
    """Outside a function, a `while` may only count through integers that the data fix, and may
    call none of the user's functions.

    That holds in the model block too, whose statements go into derived programs' outputs.
    """
    body = program.transformed_parameters + program.model + program.generated_quantities
    for loop in find(While, body):
        flow = Flow(body)
        read = flow.sources(loop.condition)
        values = [own.value for name in read for own in flow.definitions.get(name, ())]
        reals = any(d.name in read and d.type.name != "int" for d in find(Declaration, program))
        if (
            reals
            or reached(program.functions, loop)
            or any(map(_is_random, [loop.condition, *values]))
        ):
            yield loop, "it can misread a `while` loop that is not inside a function"


def _random_containers(program: Program) -> Iterator[Obstacle]:
    for call in find(Call, program if program.functions else ()):
        overloads = (function for function in program.functions if function.name == call.name)
        for function in overloads:
            if any(_is_random(value) for value in _container_arguments(function, call)):
                yield call, f"it can repeat the random draw in an argument of `{call.name}`"


def _container_arguments(function: Function, call: Call) -> list[Node]:
    pairs = zip(function.arguments, call.args, strict=False)
    return [value for own, value in pairs if own.type.rank or own.type.name not in ("int", "real")]


def _is_random(value: Node) -> bool:
    return any(call.name.endswith("_rng") for call in find(Call, value))


def _overlapping_slices(program: Program) -> Iterator[Obstacle]:
    """`v[2:3] = v[1:2]`. To read the very place that is written is sound."""
    for statement in find(Assignment, program):
        target, value = statement.target, statement.value
        if any(part.lower or part.upper for part in find(Slice, target)):
            mentions = [found for found in find(Variable, value) if found.name == root(target)]
            if len(mentions) > sum(place == target for place in find(Index, value)):
                yield statement, "it can overwrite a slice while it still reads the same variable"


def _moving_indices(program: Program) -> Iterator[Obstacle]:
    """Where such an index leaves its range, CmdStan stops, and stanli reports a divergence."""
    body = program.transformed_parameters + program.model
    integers = {d.name for d in find(Declaration, body) if d.type.name == "int"}
    if not integers:
        return
    flow = Flow(body)
    moving = integers & flow.dependants(d.name for d in program.parameters)
    for place in find(Index, body if moving else ()):
        if moving & names(place.indices):
            yield place, "an index depends on the parameters, and it would hide one out of range"


def _returns_from_while(program: Program) -> Iterator[Obstacle]:
    for found in find(Return, find(While, program.functions)):
        yield found, "it can miss a `return` inside a `while` loop"


def _jumps_past_integers(program: Program) -> Iterator[Obstacle]:
    for body in (program.transformed_parameters + program.model, *_function_bodies(program)):
        arrays = {d.name for d in find(Declaration, body) if d.type.name == "int" and d.type.dims}
        for statement, path in located(body if arrays else ()):
            if isinstance(statement, Jump) and any(
                root(change.target) in arrays for change in find(Assignment, loops(path)[-1])
            ):
                yield statement, "it can lose a change to an array of integers at this jump"


def _stored_then_changed(program: Program) -> Iterator[Obstacle]:
    """`for (n in 1:N) { v[2] = x[n]; m[n] = v'; }` gives every row the last `v`."""
    outputs = program.transformed_parameters + program.model + program.generated_quantities
    for body in (outputs, *_function_bodies(program)):
        statements = list(located(body))
        stored = {_copied(s.value) for s, _ in statements if _sets_a_part(s)} - {None}
        for place, (statement, path) in enumerate(statements if stored else ()):
            if not isinstance(statement, Assignment | Declaration) or not statement.value:
                continue
            name = _copied(statement.value)
            if name and (_sets_a_part(statement) or stored & written(statement)):
                later = [s for s, _ in statements[place:]] + _in_next_turn(name, path)
                if any(_sets_a_part(s) and root(s.target) == name for s in later):
                    yield statement, f"it can let a later change to `{name}` alter this copy of it"


def _several_length_scales(program: Program) -> Iterator[Obstacle]:
    for function in (None, *program.functions):
        for call in find(Call, function or replace(program, functions=())):
            is_covariance = call.name.startswith("gp_") and call.name.endswith("_cov")
            if is_covariance and scope_of(program, function).rank(call.args[-1]):
                yield call, f"it takes only one length scale in `{call.name}`"


def _sets_a_part(statement: Statement) -> TypeGuard[Assignment]:
    return isinstance(statement, Assignment) and isinstance(statement.target, Index)


def _copied(value: Expr) -> str | None:
    """The variable whose elements `value` has, all and unchanged."""
    match value:
        case Variable(name):
            return name
        case Unary("'" | "+", inner):
            return _copied(inner)
        case Index(inner, indices) if all(index == Slice(None, None) for index in indices):
            return _copied(inner)
        case Call(name, (inner,)) if name.startswith(("to_", "transpose")):
            return _copied(inner)
    return None


def _in_next_turn(name: str, path: Path) -> list[Statement]:
    """The statements of the loops around `path` from whose turns a variable carries over."""
    around = (loop for loop in loops(path) if all(d.name != name for d in find(Declaration, loop)))
    return list(find(Assignment, around))


def _function_bodies(program: Program) -> list[tuple[Statement, ...]]:
    return [function.body or () for function in program.functions]
