"""Rewrites an early `return` or `continue` as a branch, so that the body can be inlined.

if (k == 0) return log(p);              if (k == 0) return log(p);
return log1m(p);                        else return log1m(p);
"""

from dataclasses import replace

from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.flow import map_bodies
from stanflow.language.tree import Block, Function, If, Jump, Return
from stanflow.language.walk import find


def _exits(body: Body) -> bool:
    if body and isinstance(body[-1], If):
        return _exits(body[-1].then) and _exits(body[-1].otherwise)
    return bool(body) and (isinstance(body[-1], Return) or body[-1] == Jump("continue"))


def exits_last(body: Body) -> Body:
    """`if (c) return a; rest` as `if (c) return a; else rest`, and the same for `continue`."""
    for k, statement in enumerate(body):
        if isinstance(statement, If):
            rest, then, otherwise = body[k + 1 :], statement.then, statement.otherwise
            if _exits(then):
                otherwise += () if _exits(otherwise) else rest
            elif _exits(otherwise):
                then += rest
            else:
                continue
            joined = replace(statement, then=exits_last(then), otherwise=exits_last(otherwise))
            return (*body[:k], joined)
    return body


def without_last(body: Body) -> Body:
    """A body without the exits that nothing follows."""
    if body and isinstance(body[-1], If | Block):
        return (*body[:-1], map_bodies(body[-1], lambda inner: without_last(exits_last(inner))))
    return body[:-1] if _exits(body) else body


def returns_last(function: Function) -> bool:
    return not any(find(Return, without_last(exits_last(function.body or ()))))
