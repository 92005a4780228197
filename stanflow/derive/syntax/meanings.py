"""Writing out a variable's definition where it is read, if that cannot change its value.

    for (n in 1:N) {
      real centred = y[n] - m;
      z[n] = centred / c;                   z[k] means (y[k] - m) / c
    }

The substituted definition is called the variable's *meaning*. It has one if a single assignment
gives each element its value, and nothing that the assignment reads changes while the variable is
in use. Other variables are left as they are.
"""

from collections.abc import Container
from dataclasses import replace
from itertools import dropwhile, islice

from stanflow.derive.syntax.build import expr
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flow import (
    Definition,
    Flow,
    bodies,
    declared_in,
    indices_of,
    located,
    root,
)
from stanflow.derive.syntax.scope import INT, Scope, is_size_call
from stanflow.language.tree import Assignment, Binary, Expr, For, Jump, Node, Variable
from stanflow.language.walk import declared_by, find, map_children, names, rewrite, substitute, walk

# Definitions that each read the one before twice would double at every step.
_MOST_STEPS = 30
_MOST_NODES = 2000


class Meanings:
    """Substitutes the definitions of variables into expressions."""

    def __init__(self, scope: Scope, flow: Flow) -> None:
        self.scope, self.flow = scope, flow
        statements = [statement for statement, _ in located(flow.body)]
        self._order = {id(statement): k for k, statement in enumerate(statements)}
        self._last_read: dict[str, int] = {}
        for body in (flow.body, *(body for statement in statements for body in bodies(statement))):
            # The assignments that end a loop body are for the next iteration, and follow all reads.
            reading = dropwhile(lambda s: isinstance(s, Assignment), reversed(body))
            last = [s for s, _ in located(tuple(islice(reading, 1)))][-1:]
            end = len(statements) if body is flow.body or not last else self._order[id(last[0])]
            self._last_read |= dict.fromkeys(declared_by(body), end)
        self._known: dict[str, Definition | None] = {}

    def of(self, value: Expr, through: Container[str], steps: int = _MOST_STEPS) -> Expr:
        """`value` with the variables in `through` written out, as far as they have meanings."""

        def rule(node: Node) -> Node | None:
            if is_size_call(node):
                return node
            if isinstance(node, Binary) and node.op == "/" and self.scope.kind(node) != INT:
                ratio = map_children(node, lambda part: rewrite(part, rule))
                real = replace(ratio, left=expr("1.0 * x", x=ratio.left))
                return real if self.scope.kind(ratio) == INT else ratio
            if not isinstance(node, Expr) or (name := root(node)) is None:
                return None
            definition = self._definition(name) if name in through else None
            written, wanted = indices_of(definition.target) if definition else (), indices_of(node)
            single = sum(map(self.scope.is_single, wanted[: len(written)]))
            if not definition or single < len(written):
                return node
            bound = {str(root(w)): index for w, index in zip(written, wanted, strict=False)}
            return select(self.scope, substitute(definition.value, bound), wanted[len(written) :])

        for _ in range(steps):
            further = rewrite(value, rule)
            if further == value or any(islice(walk(further), _MOST_NODES, None)):
                break
            value = further
        return value

    def _definition(self, name: str) -> Definition | None:
        if name not in self._known:
            self._known[name] = None
            self._known[name] = self._find(name)
        return self._known[name]

    def _find(self, name: str) -> Definition | None:
        """A variable's only definition, with the local variables of its loops substituted."""
        flow, definitions = self.flow, self.flow.definitions.get(name, [])
        if len(definitions) != 1 or definitions[0].op != "=" or name not in flow.declared_at:
            return None
        (definition,) = definitions
        around = definition.path[len(flow.declared_at[name]) :]
        counters = [loop.variable if isinstance(loop, For) else "" for loop in around]
        written = [
            i.name if isinstance(i, Variable) else "?" for i in indices_of(definition.target)
        ]
        if root(definition.target) != name or sorted(written) != sorted(counters):
            return None
        if any(find(Jump, around[:1])):
            return None
        local = declared_in(around[:1])
        value = self.of(definition.value, local) if local else definition.value
        first = self._order[id(around[0] if around else definition.statement)]
        for read in names(value):
            times = (self._order[id(d.statement)] for d in flow.definitions.get(read, ()))
            if read in local or any(first <= time <= self._last_read[name] for time in times):
                return None
        return replace(definition, value=value)
