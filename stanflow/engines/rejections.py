"""Keeping the rejections that stanc's optimiser would lose.

    matrix[2, 2] L = cholesky_decompose([[1, b], [b, 1]]);

rejects every b beyond 1, even if nothing reads L. The optimiser drops an assignment to a local
variable that is not read, and so changes the posterior. stanli always uses that optimiser.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from functools import cached_property

from stanflow.derive.syntax.build import Body, code, expr
from stanflow.derive.syntax.flow import (
    Flow,
    Path,
    bodies,
    declared_in,
    guards,
    header,
    map_bodies,
    written,
)
from stanflow.language.tree import (
    Assignment,
    Block,
    Call,
    Conditional,
    Declaration,
    Expr,
    ForEach,
    Function,
    If,
    Node,
    Program,
    Statement,
    Variable,
)
from stanflow.language.walk import Nodes, children, declared_by, find, names

_NEVER = expr("pi() < 0")  # which the optimiser cannot work out
# These give a value, if only NaN, whatever the parameters are. Any other function may reject.
_TOTAL = (
    *("exp", "log", "sqrt", "square", "pow", "abs", "inv", "inv_sqrt", "inv_logit", "logit"),
    *("sum", "mean", "cumulative_sum", "dot_product", "dot_self", "size", "rows", "cols"),
    *("num_elements", "rep_vector", "rep_row_vector", "rep_matrix", "rep_array", "to_vector"),
)


def keeping_rejections(program: Program) -> Program:
    """The program, with a read that never runs after each unread assignment that may reject."""
    inputs = {declaration.name for declaration in (*program.data, *program.parameters)}
    outputs = set(declared_by(program.transformed_parameters))
    density = program.transformed_parameters + program.model
    reader = _Reader(program.transformed_data + density, inputs, outputs)
    passed = _passed(program, inputs | outputs | declared_in(program.transformed_data))
    functions = tuple(_function(each, passed) for each in program.functions)
    transformed = reader.keep(program.transformed_parameters, set())[0]
    model = reader.keep(program.model, set())[0]
    if not reader.has_added and functions == program.functions:
        return program
    return replace(program, functions=functions, transformed_parameters=transformed, model=model)


def _passed(program: Program, safe: set[str]) -> set[tuple[str, int]]:
    """Each function and position that is given a value which may reject, or come from one."""
    return {
        (call.name, position)
        for call in (find(Call, program) if program.functions else ())
        for position, value in enumerate(call.args)
        if _calls_what_may_reject(value) or not names(value) <= safe
    }


def _calls_what_may_reject(values: Nodes) -> bool:
    return any(call.name not in _TOTAL for call in find(Call, values))


def _function(function: Function, passed: set[tuple[str, int]]) -> Function:
    """Once a function is inlined, an argument is computed only where the function reads it."""
    if function.body is None:
        return function
    body, read = _Reader(function.body, (), ()).keep(function.body, set())
    computed = (
        _computed(each.name)
        for position, each in enumerate(function.arguments)
        if (function.name, position) in passed and each.name not in read
    )
    return replace(function, body=(*computed, *body))


def _computed(argument: str) -> Statement:
    local = f"{argument}_as_passed"
    return ForEach(local, expr("{x}", x=Variable(argument)), (_read(local),))


def _read(name: str) -> Statement:
    return If(_NEVER, code("print(x);", x=Variable(name)))


class _Reader:
    """Follows which variables are read, backwards. The optimiser never drops the `outputs`.

    It may settle a condition that reads none of the `inputs`, and then drops one of the branches.
    """

    def __init__(self, body: Body, inputs: Collection[str], outputs: Collection[str]) -> None:
        self._body, self._inputs, self._outputs = body, inputs, outputs
        self.has_added = False

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._body)

    def keep(self, body: Body, read: set[str], path: Path = ()) -> tuple[Body, set[str]]:
        """`body` with the reads that it needs, and what is `read` from its start, given its end."""
        kept: list[Statement] = []
        for statement in reversed(body):
            if bodies(statement):
                changed, read = self._compound(statement, read, (*path, statement))
                kept.append(changed)
                continue
            sets, used = written(statement), self._reads(statement)
            if isinstance(statement, Assignment | Declaration):
                is_unread = statement.value and sets.isdisjoint({*read, *self._outputs})
                if is_unread and self._may_reject(statement, path):
                    kept += map(_read, sorted(sets))
                    self.has_added = True
                replaces = isinstance(statement, Declaration) or (
                    statement.op == "="
                    and isinstance(statement.target, Variable)
                    and sets.isdisjoint(self._reads(statement.value))
                )
                read, used = read - sets if replaces else read, used - sets
            kept.append(statement)
            read = read | used
        return tuple(reversed(kept)), read

    def _compound(
        self, statement: Statement, read: set[str], path: Path
    ) -> tuple[Statement, set[str]]:
        starts: list[set[str]] = []

        def keep(body: Body) -> Body:
            body, start = self.keep(body, read, path)
            starts.append(start)
            return body

        if not isinstance(statement, If | Block):  # the next iteration reads too
            read = read | self._reads(*header(statement)) | self._probe(bodies(statement)[0], read)
        changed = map_bodies(statement, keep)
        if isinstance(statement, If):
            return changed, self._either(statement.condition, *starts)
        return changed, starts[0] if isinstance(statement, Block) else starts[0] | read

    def _probe(self, body: Body, read: set[str]) -> set[str]:
        """What is read from the start of `body`, which is left as it is."""
        return copy(self).keep(body, read)[1]

    def _either(self, condition: Expr, then: set[str], otherwise: set[str]) -> set[str]:
        is_open = condition == _NEVER or not self._flow.sources(condition).isdisjoint(self._inputs)
        return self._reads(condition) | (then | otherwise if is_open else then & otherwise)

    def _reads(self, *nodes: Node) -> set[str]:
        read: set[str] = set()
        for node in nodes:
            match node:
                case Variable(name):
                    read.add(name)
                case Conditional(condition, then, otherwise):
                    read |= self._either(condition, self._reads(then), self._reads(otherwise))
                case _:
                    read |= self._reads(*children(node))
        return read

    def _may_reject(self, statement: Statement, path: Path) -> bool:
        """Whether a statement may, or any local value that may be dropped along with it."""
        values = [*header(statement), *guards(path)]
        sources = self._flow.sources(*values, stop=self._outputs).difference(self._outputs)
        values += [value for name in sources for value in self._flow.assigned_to(name)]
        return _calls_what_may_reject(values)
