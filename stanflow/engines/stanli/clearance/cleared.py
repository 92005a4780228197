"""What stanli may be given: the constructs on which it agrees with CmdStan in differential tests.

`cleared.txt` lists the functions and types. `forms` restricts the statements. Every program is
held to both, whoever wrote it.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from stanflow.engines.stanli.clearance.analysis import without_unused_functions
from stanflow.engines.stanli.clearance.forms import Obstacle, obstacles, repeats_parts
from stanflow.engines.stanli.clearance.overflow import overflowing
from stanflow.engines.stanli.interpreter import CannotRunError
from stanflow.language import parse, tree
from stanflow.language.tree import Node, Program
from stanflow.language.walk import walk


@cache
def cleared_names() -> frozenset[str]:
    text = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
    return frozenset(re.sub("#.*", "", text).split())


def require_cleared(code: str, data: Mapping[str, Any]) -> None:
    """Raise CannotRunError, with its line, at the first construct that is not cleared."""
    obstacle = _first_obstacle(code)
    if not obstacle and (product := overflowing(code, data)):
        obstacle = product, "a product of integers may overflow, which it computes unlike CmdStan"
    if obstacle:
        raise CannotRunError(f"{obstacle[1]} (line {obstacle[0].span.line})")


@lru_cache(maxsize=256)
def may_be_fused(code: str) -> bool | None:
    """Whether stanli may fuse repeated statements, or None if a trial must show it.

    Fusion can make a density several times faster. Outputs gain too little to repay a trial.
    """
    program = without_unused_functions(parse(code))
    if not repeats_parts(program):
        return True
    return None if program.model else False


@lru_cache(maxsize=256)
def _first_obstacle(code: str) -> Obstacle | None:
    program = without_unused_functions(parse(code))
    return next(chain(_unlisted(program), obstacles(program)), None)


def _unlisted(program: Program) -> Iterator[Obstacle]:
    known = cleared_names() | {function.name for function in program.functions}
    for node in walk(program):
        for name in _names_used(node, known):
            if re.sub(r"_lup([dm])f$", r"_lp\1f", name) not in known:
                yield node, f"it is not cleared for `{name}`"


def _names_used(node: Node, known: frozenset[str]) -> list[str]:
    match node:
        case tree.Call(name) | tree.Type(name) | tree.UnsizedType(name):
            return [name]
        case tree.Tilde(_, family, _, truncation):
            density = f"{family}_lpmf" if f"{family}_lpmf" in known else f"{family}_lpdf"
            lower, upper = (truncation.lower, truncation.upper) if truncation else (None, None)
            tails = ["lcdf"] if upper else ["lccdf"] if lower else []
            return [density, *(f"{family}_{tail}" for tail in tails)]
        case tree.Increment(accumulator):
            return [accumulator]
        case tree.Collection("("):
            return ["tuple"]
        case tree.Literal(text) if text.endswith("i"):
            return ["complex"]
    return []
