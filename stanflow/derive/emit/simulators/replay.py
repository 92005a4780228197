"""The simulator of replicates, ready to take a forward simulation as its data.

data { vector<lower=0>[T] y; }          data { vector[T] y_fitted; vector[T] y; }
transformed data {                      transformed data {
  real centre = mean(y);                  real centre = mean(y_fitted);
}                                       }
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from stanflow.derive.emit.assemble import printed
from stanflow.derive.emit.simulators.forward import in_step
from stanflow.derive.emit.simulators.freeze import for_simulated_outcomes
from stanflow.derive.result import Outcome
from stanflow.derive.syntax.build import literal
from stanflow.derive.syntax.flow import all_written, as_locals
from stanflow.derive.syntax.scope import Scope, plain
from stanflow.language import parse
from stanflow.language.tree import Assignment, Declaration, Variable
from stanflow.language.walk import find, rewrite


@dataclass(frozen=True)
class Replay:
    """`inputs` names the data that take each outcome's simulated values, and `copies` the data
    that keep its observed ones."""

    code: str
    inputs: dict[str, str]
    copies: dict[str, str]


def replay(
    replicates: str,
    outcomes: Sequence[Outcome],
    shapes: Mapping[str, tuple[int, ...]],
    *,
    hold_summaries: bool,
) -> Replay:
    program = parse(replicates)
    scope = Scope(program)
    data = list(find(Declaration, as_locals(program.data)))
    setup = list(as_locals(program.transformed_data))
    inputs = {outcome.name: outcome.name for outcome in outcomes}
    for name in [name for name in inputs if name not in scope.data]:
        inputs[name] = scope.fresh(f"{name}_simulated")
        declared = plain(scope.type_of(name))
        sizes, dims = tuple(literal(n) for n in shapes[name]), len(declared.dims)
        declared = replace(declared, dims=sizes[:dims], sizes=sizes[dims:])
        data.append(Declaration(declared, inputs[name]))
        last = max(k for k, statement in enumerate(setup) if name in all_written(statement))
        setup.insert(last + 1, Assignment(Variable(name), "=", Variable(inputs[name])))
    draws = tuple(rewrite(statement, in_step) for statement in program.generated_quantities)
    program = replace(program, data=tuple(data), transformed_data=tuple(setup))
    copies: dict[str, str] = {}
    if hold_summaries:
        given = [replace(outcome, name=inputs[outcome.name]) for outcome in outcomes]
        program, copies = for_simulated_outcomes(program, given)
    return Replay(
        printed(replace(program, generated_quantities=draws), "replicates of simulated outcomes"),
        inputs,
        {name: copies[given] for name, given in inputs.items() if given in copies},
    )
