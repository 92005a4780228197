"""Whether a density written by hand uses an integer outcome as a category or as an amount."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import eq

from stanflow.derive.result import Reading
from stanflow.derive.syntax.scope import COMPARISONS, Scope
from stanflow.language.tree import Binary, Call, Index, Node, Variable
from stanflow.language.walk import children


def readings(
    scope: Scope, node: Node, is_value: Callable[[Node], bool], within: tuple[str, ...] = ()
) -> Iterator[Reading]:
    """Each way in which `node` uses the value that `is_value` picks out.

    Calls of the user's functions are followed; `within` are those already entered. A comparison of
    the value, or an index computed from it, fits both readings and yields neither.
    """
    match node:
        case _ if is_value(node):
            yield Reading.AMOUNT
            return
        case Index(base, indices):
            if any(map(is_value, indices)):
                yield Reading.CODE
            others: list[Node] = [base]
        case Binary(op) if op in COMPARISONS:
            others = []
        case Call(name, args) if name not in within and scope.overloads(name):
            for function in scope.overloads(name):
                for given, formal in zip(args, function.arguments, strict=False):
                    if is_value(given):
                        is_formal = partial(eq, Variable(formal.name))
                        for statement in function.body or ():
                            yield from readings(scope, statement, is_formal, (*within, name))
            others = [argument for argument in args if not is_value(argument)]
        case _:
            others = list(children(node))
    for other in others:
        yield from readings(scope, other, is_value, within)
