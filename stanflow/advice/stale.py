"""The saved quantities that an edit of the likelihood would leave describing the old model.

One that reads every parameter of a changed argument may be a copy of it, as a hand-written
`log_lik`, `y_rep` or R² is. Unless it is edited too, it would be wrong after the edit.
"""

from collections.abc import Sequence

from stanflow.advice.faults import NoEditError
from stanflow.advice.uses import Use, flow_of
from stanflow.derive.syntax.flow import written
from stanflow.derive.syntax.scope import shape
from stanflow.language import tree as t
from stanflow.language.walk import find
from stanflow.problem import Problem
from stanflow.wording import listed


def left_behind(
    problem: Problem,
    outcome: str,
    uses: Sequence[Use],
    position: int | None = None,
    *,
    keeps_mean: bool = False,
) -> str:
    """A sentence on the old argument's own variable, if it has one. Any other refuses the edit.

    The argument at `position` changes, or else the whole distribution. If the edit `keeps_mean`,
    a quantity that reads neither the outcome nor a random number still holds.
    """
    program, flow, args = problem.program, flow_of(problem.program), uses[0].args
    feeding = flow.sources(*(args if position is None else [args[position]]))
    parameters = feeding & {declaration.name for declaration in program.parameters}
    edited = flow.dependants(name for use in uses for name in written(use.statement))
    random = {
        name
        for name in flow.definitions
        if any(call.name.endswith("_rng") for call in find(t.Call, flow.assigned_to(name)))
    }
    beyond_the_mean = flow.dependants({outcome, *random})
    copies = [
        each
        for each in (*program.transformed_parameters, *program.generated_quantities)
        if isinstance(each, t.Declaration) and each.name not in edited
        if parameters and parameters <= flow.sources(t.Variable(each.name))
        if each.name in beyond_the_mean or not keeps_mean
    ]
    if any(each.name not in feeding for each in copies):
        raise NoEditError
    rows = shape(problem.declarations[outcome].type)
    names = [f"`{each.name}`" for each in copies if shape(each.type) == rows]
    return f" The new term is not part of {listed(names)}." if names else ""
