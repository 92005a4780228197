"""Tracks which values change with the new rows, and which have a value in the fitted data.

A variable is *live* if it changes with the new rows. Its *twin* is its value on the fitted rows. A
*loose* variable has no twin.

real m = mean(x);                       not live: it is a summary
vector[N] z = x - m;                    live, and has a twin
vector[N] mu = b * z;                   live, and loose because it reads a parameter
"""

from collections.abc import Iterable

from stanflow.derive.new_rows.axes import axes, measured, stated_sizes
from stanflow.derive.syntax.flow import guards, header, located, reads, uses_target, written
from stanflow.derive.syntax.scope import INT, SIZE_FUNCTIONS, Scope, shape
from stanflow.language.tree import (
    Assignment,
    Call,
    Declaration,
    Expr,
    For,
    ForEach,
    Slice,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import Nodes, children, names, walk


def counts_in(users: Nodes, body: Nodes) -> set[str]:
    """The variables that set sizes or loop bounds in `users`, and their inputs in `body`."""
    counts: set[str] = set()
    for node in walk(users):
        match node:
            case Type():
                counts |= names(shape(node))
            case For(_, lower, upper) | Slice(lower, upper):
                counts |= names((lower, upper))
            case Call():
                counts |= names(stated_sizes(node))
    stores = [node for node in walk(body) if isinstance(node, Assignment | Declaration)]
    while more := names(s.value for s in stores if written(s) & counts) - counts:
        counts |= more
    return counts


class Liveness:
    """The live and the loose variables at one point of a program.

    `follows` maps each live size to the sizes of rows or groups that it changes with. `counts` are
    the integers that may become live. A variable in `loose` depends on a parameter, or on the
    counter of a loop over new rows.
    """

    def __init__(self, scope: Scope, rows: str, follows: dict[str, set[str]]) -> None:
        self.scope, self.rows, self.follows = scope, rows, follows
        self.counts: set[str] = set()
        self.loose: set[str] = set()

    def changes_with(self, size: Expr | None) -> set[str]:
        """The sizes of rows or groups that the value of an expression changes with."""
        match size:
            case None:
                return {self.rows}
            case Variable(name) if name in self.follows:
                return self.follows[name]
            case Variable():
                return self.along(axes(self.scope, size))
            case Call(name) if name in SIZE_FUNCTIONS:
                return self.along(measured(self.scope, size))
        parts = (part for part in children(size) if isinstance(part, Expr))
        return self.along(parts)

    def along(self, sizes: Iterable[Expr | None]) -> set[str]:
        return {name for size in sizes for name in self.changes_with(size)}

    def is_live(self, name: str) -> bool:
        return bool(self.changes_with(Variable(name)))

    def is_size(self, value: Expr) -> bool:
        """Whether it is an integer that reads live sizes, and no values along them."""
        return self.scope.kind(value) == INT and not any(
            self.is_live(name) for name in reads([value]) - self.follows.keys()
        )

    def has_twin(self, nodes: Nodes) -> bool:
        return not (names(nodes) & self.loose or uses_target(nodes))

    def is_count(self, name: str) -> bool:
        return name in self.counts and self.scope.kind(Variable(name)) == INT

    def forget(self, introduced: set[str]) -> None:
        """Forget any earlier variables that had these names."""
        self.loose -= introduced
        for name in introduced:
            self.follows.pop(name, None)

    def mark_loose(self, statement: Statement) -> None:
        """Mark what a compound statement makes loose in any iteration as loose in all of them."""
        inner = list(located((statement,)))
        self.loose -= {name for s, _ in inner for name in introduced_by(s)}
        while True:
            loose = (s for s, path in inner if not self.has_twin((header(s), guards(path))))
            if not (more := {n for s in loose for n in written(s) | introduced_by(s)} - self.loose):
                return
            self.loose |= more


def introduced_by(statement: Statement) -> set[str]:
    if isinstance(statement, For | ForEach):
        return {statement.variable}
    return {statement.name} if isinstance(statement, Declaration) else set()
