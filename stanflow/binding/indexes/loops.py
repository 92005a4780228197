"""Deciding whether the iterations of a loop could run in any order."""

from collections.abc import Sequence

from stanflow.derive.syntax.flow import root
from stanflow.language import tree
from stanflow.language.walk import children, find, names


def loop_carried(counter: str, body: Sequence[tree.Statement], *, extremes: bool) -> set[str]:
    """The variables through which an iteration reads an earlier one's result, except plain sums.

    Without `extremes`, a variable that is only compared and then replaced is left out, since a
    running maximum or minimum is the same in any order.
    """
    reset = {declaration.name for declaration in find(tree.Declaration, body)}
    per_iteration = reset | {counter}
    assigned, read, compared = set[str](), set[str](), set[str]()
    for statement in find(tree.Statement, body):
        reads = names(part for part in children(statement) if isinstance(part, tree.Expr))
        match statement:
            case tree.Assignment(target, op, value) if not names(target) & per_iteration:
                name = str(root(target))
                if op != "=" or name in names(value):
                    read |= compared & {name}
                elif name not in assigned | read | compared:
                    reset.add(name)
                assigned.add(name)
                reads.discard(name)
            case tree.If() if not extremes:
                compared |= reads - assigned
                reads &= assigned
        read |= reads
    return assigned & read - reset


def visits_pairs(loop: tree.For, counters: set[str]) -> bool:
    """Whether a triangular loop reads a matrix at each pair of counters, as one for a covariance
    does.
    """
    pair = {loop.variable, *counters}
    written = {id(a.target) for a in find(tree.Assignment, loop.body)}
    return any(
        id(node) not in written
        and len({i.name for i in node.indices if isinstance(i, tree.Variable)} & pair) == 2
        for node in find(tree.Index, loop.body)
    )
