"""Whether the turns of a loop could be taken in any order."""

from collections.abc import Sequence

from stanflow.binding.data_block.declarations import root
from stanflow.language import tree
from stanflow.language.walk import children, find, names


def carried(counter: str, body: Sequence[tree.Statement], *, extremes: bool) -> set[str]:
    """The variables through which a turn reads what an earlier one left, other than to add to it.

    Without `extremes`, one that is only compared and then replaced is left out: the best so far
    comes to the same in any order.
    """
    fresh = {declaration.name for declaration in find(tree.Declaration, body)}
    of_this_turn = fresh | {counter}
    assigned, read, compared = set[str](), set[str](), set[str]()
    for statement in find(tree.Statement, body):
        reads = names(part for part in children(statement) if isinstance(part, tree.Expr))
        match statement:
            case tree.Assignment(target, op, value) if not names(target) & of_this_turn:
                name = str(root(target))
                if op != "=" or name in names(value):
                    read |= compared & {name}
                elif name not in assigned | read | compared:
                    fresh.add(name)
                assigned.add(name)
                reads.discard(name)
            case tree.If() if not extremes:
                compared |= reads - assigned
                reads &= assigned
        read |= reads
    return assigned & read - fresh


def visits_pairs(loop: tree.For, counters: set[str]) -> bool:
    """Whether a loop over a triangle reads a matrix at each pair, as a covariance's does."""
    pair = {loop.variable, *counters}
    written = {id(a.target) for a in find(tree.Assignment, loop.body)}
    return any(
        id(node) not in written
        and len({i.name for i in node.indices if isinstance(i, tree.Variable)} & pair) == 2
        for node in find(tree.Index, loop.body)
    )
