"""The forms of statement that stanli 0.24 gets wrong, and is therefore not given.

Each rule yields the statements that have its form, with a reason in which "it" is stanli.
`tests/engines/test_cleared.py` has a program that each rule refuses, and shows that stanli gets
it wrong. `_jumps_past_integers` is the exception: no test has a program that triggers its fault.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from stanflow.derive.syntax.flow import (
    RESHAPING,
    Flow,
    Path,
    calls_rng,
    header,
    located,
    loops,
    root,
    written,
)
from stanflow.engines.stanli.clearance import analysis
from stanflow.engines.stanli.clearance.analysis import per_draw
from stanflow.language import tree
from stanflow.language.tree import Assignment, Call, Declaration, Index, Node, Program, Statement
from stanflow.language.walk import find, names, walk

type Obstacle = tuple[Node, str]

_FEWEST_FUSED = 4


def obstacles(program: Program) -> Iterator[Obstacle]:
    """Each statement that a rule excludes.

    Most of the faults are in stanli's optimiser, which leaves the transformed data alone.
    """
    yield from _several_length_scales(program)
    fixed = (replace(s, value=None) for s in program.transformed_data if isinstance(s, Declaration))
    optimised = analysis.without_unused_functions(replace(program, transformed_data=tuple(fixed)))
    for rule in (
        _bare_while,
        _returns_from_while,
        _jumps_past_integers,
        _random_containers,
        _overlapping_slices,
        _stored_then_changed,
        _parameter_dependent_indices,
    ):
        yield from rule(optimised)


def repeats_parts(program: Program) -> bool:
    """Whether statements on parts of containers may repeat; see `engines.stanli.fusion`.

    stanli makes such a statement of an inner loop, and writes a function out at each call.
    """
    places = [(None, per_draw(program)), *((f, f.body or ()) for f in program.functions)]
    for function, body in places:
        scope, repeated = analysis.scope_of(program, function), int(function is not None)
        count = 0
        for statement, path in located(body):
            depth = repeated + len(loops(path))
            own = header(statement)
            bases = {id(node.base) for node in find(Index, own)}
            cuts = (n for n in walk(own) if isinstance(n, Index | Call) and id(n) not in bases)
            parts = sum(
                bool(scope.rank(n)) if isinstance(n, Index) else n.name in RESHAPING for n in cuts
            )
            count += parts
            if depth and (parts or loops((statement,))):
                return True
        if count >= _FEWEST_FUSED:
            return True
    return False


def _bare_while(program: Program) -> Iterator[Obstacle]:
    """Outside a function, a `while` may only count through integers that the data fix, and may
    call none of the user's functions.

    That holds in the model block too, whose statements go into derived programs' outputs.
    """
    if not (while_loops := list(find(tree.While, per_draw(program)))):
        return
    flow = Flow(per_draw(program))
    reals = {d.name for d in find(Declaration, program) if d.type.name != "int"}
    for loop in while_loops:
        read = flow.sources(loop.condition)
        values = [d.value for name in read for d in flow.definitions.get(name, ())]
        calls_function = analysis.reachable(program.functions, loop)
        if reals & read or calls_function or calls_rng([loop.condition, values]):
            yield loop, "it can misread a `while` loop that is not inside a function"


def _random_containers(program: Program) -> Iterator[Obstacle]:
    for call in find(Call, program if program.functions else ()):
        overloads = (function for function in program.functions if function.name == call.name)
        for function in overloads:
            if calls_rng(_container_arguments(function, call)):
                yield call, f"it can repeat the random draw in an argument of `{call.name}`"


def _container_arguments(function: tree.Function, call: Call) -> list[Node]:
    pairs = zip(function.arguments, call.args, strict=False)
    return [value for arg, value in pairs if arg.type.rank or arg.type.name not in ("int", "real")]


def _overlapping_slices(program: Program) -> Iterator[Obstacle]:
    """`v[2:3] = v[1:2]`. Reading exactly the elements that are written is safe."""
    for statement in find(Assignment, program):
        target, value = statement.target, statement.value
        if any(part.lower or part.upper for part in find(tree.Slice, target)):
            mentions = [node for node in find(tree.Variable, value) if node.name == root(target)]
            if len(mentions) > sum(part == target for part in find(Index, value)):
                yield statement, "it can overwrite a slice while it still reads the same variable"


def _parameter_dependent_indices(program: Program) -> Iterator[Obstacle]:
    """Where such an index leaves its range, CmdStan stops, and stanli reports a divergence."""
    body = program.transformed_parameters + program.model
    integers = {d.name for d in find(Declaration, body) if d.type.name == "int"}
    if not integers:
        return
    flow = Flow(body)
    dependent = integers & flow.dependants(d.name for d in program.parameters)
    for element in find(Index, body if dependent else ()):
        if dependent & names(element.indices):
            yield element, "an index depends on the parameters, and it would hide one out of range"


def _returns_from_while(program: Program) -> Iterator[Obstacle]:
    for statement in find(tree.Return, find(tree.While, program.functions)):
        yield statement, "it can miss a `return` inside a `while` loop"


def _jumps_past_integers(program: Program) -> Iterator[Obstacle]:
    for body in (program.transformed_parameters + program.model, *_function_bodies(program)):
        arrays = analysis.integer_arrays(body)
        for statement, path in located(body if arrays else ()):
            if isinstance(statement, tree.Jump) and any(
                root(change.target) in arrays for change in find(Assignment, loops(path)[-1])
            ):
                yield statement, "it can lose a change to an array of integers at this jump"


def _stored_then_changed(program: Program) -> Iterator[Obstacle]:
    """`for (n in 1:N) { v[2] = x[n]; m[n] = v'; }` gives every row the last `v`."""
    for body in (per_draw(program), *_function_bodies(program)):
        statements = list(located(body))
        stored = {_copied(s.value) for s, _ in statements if _sets_a_part(s)} - {None}
        for position, (statement, path) in enumerate(statements if stored else ()):
            if not isinstance(statement, Assignment | Declaration) or not statement.value:
                continue
            name = _copied(statement.value)
            if name and (_sets_a_part(statement) or stored & written(statement)):
                later = [s for s, _ in statements[position:]] + _in_next_iteration(name, path)
                if any(_sets_a_part(s) and root(s.target) == name for s in later):
                    yield statement, f"it can let a later change to `{name}` alter this copy of it"


def _several_length_scales(program: Program) -> Iterator[Obstacle]:
    for function in (None, *program.functions):
        for call in find(Call, function or replace(program, functions=())):
            is_covariance = call.name.startswith("gp_") and call.name.endswith("_cov")
            if is_covariance and analysis.scope_of(program, function).rank(call.args[-1]):
                yield call, f"it takes only one length scale in `{call.name}`"


def _sets_a_part(statement: Statement) -> TypeGuard[Assignment]:
    return isinstance(statement, Assignment) and isinstance(statement.target, Index)


def _copied(value: tree.Expr) -> str | None:
    """The variable whose elements `value` has, all and unchanged."""
    match value:
        case tree.Variable(name):
            return name
        case tree.Unary("'" | "+", inner):
            return _copied(inner)
        case Index(inner, indices) if all(index == tree.Slice(None, None) for index in indices):
            return _copied(inner)
        case Call(name, (inner,)) if name.startswith(("to_", "transpose")):
            return _copied(inner)
    return None


def _in_next_iteration(name: str, path: Path) -> list[Statement]:
    """The assignments in those loops around `path` that keep `name` between iterations."""
    around = (loop for loop in loops(path) if all(d.name != name for d in find(Declaration, loop)))
    return list(find(Assignment, around))


def _function_bodies(program: Program) -> list[tuple[Statement, ...]]:
    return [function.body or () for function in program.functions]
