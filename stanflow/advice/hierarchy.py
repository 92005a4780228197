"""The edit that samples a hierarchical effect in standard units."""

from dataclasses import replace

from stanflow.advice.faults import Centred, NoEditError
from stanflow.derive.syntax.build import ZERO
from stanflow.language import to_stan
from stanflow.language.revision import Revision
from stanflow.language.walk import names
from stanflow.problem import Problem


def uncentre(problem: Problem, revision: Revision, fault: Centred) -> str:
    """Give the declaration an offset and a multiplier, after the parameters that those read."""
    parameters, declaration = problem.program.parameters, problem.declarations[fault.parameter]
    declared, read = declaration.type, names((fault.location, fault.scale))
    shared = sum(other.span == declaration.span for other in parameters) > 1
    if shared or declared.lower or declared.upper or fault.parameter in read:
        raise NoEditError
    offset = None if fault.location == ZERO else fault.location
    moved = to_stan(replace(declared, offset=offset, multiplier=fault.scale))
    last = [other for other in parameters if other.name in read | {fault.parameter}][-1]
    if last is declaration:
        revision.replace(declared.span.start, declared.span.end, moved)
    else:
        comment = revision.remove(declaration.span)
        revision.after(last.span, [f"{moved} {fault.parameter};{comment}"])
    return (
        f"Declare `{fault.parameter}` in standard units. The model is the same, and the statement "
        "of its prior stays as it is."
    )
