"""The program that simulates outcomes which depend on earlier outcomes, as in a time series.

    transformed data {                      parameters { array[T] real y_start; real y_most; }
      left[1] = M;                          generated quantities {
      for (t in 2:T)                          y_now = y_start;
        left[t] = left[t - 1] - y[t - 1];     left_now[1] = M;
    }                                         for (t in 2:T)
    model {                                     left_now[t] = left_now[t - 1] - y_now[t - 1];
      y ~ binomial(left, p);                  for (t in 1:T) if (steps < y_most) {
    }                                           y_rep[t] = binomial_rng(left_now[t], p);
                                                y_now[t] = y_rep[t];
                                                steps += 1;
                                              }
                                            }

Feeding the output back in as `y_start`, with the same seed, converges to a forward simulation.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from stanflow.derive.emit.assemble import computing
from stanflow.derive.emit.simulators.simulator import Writer, replicates
from stanflow.derive.recognize.history import held_summaries
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.syntax.build import ZERO, Body, at, expr, filled, reals
from stanflow.derive.syntax.elements import each_element
from stanflow.derive.syntax.flow import all_written, loops, map_bodies, prune, reads, rename
from stanflow.derive.syntax.scope import SIZE_FUNCTIONS, plain, shape
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Comment,
    Declaration,
    Expr,
    If,
    Node,
    Statement,
    Variable,
    While,
)
from stanflow.language.walk import rewrite


def limit_name(prefix: str, outcomes: Sequence[str]) -> str:
    """The parameter that says after how many draws a pass stops."""
    return f"{prefix}{outcomes[0]}_most"


def forward(model: Recognized, prefix: str) -> str:
    scope, flat = model.scope, model.flat
    if not model.conditioned_on:
        return replicates(model, prefix)
    fixed = held_summaries(model) | model.parameter_sizes | set(model.outcomes)
    computed = model.from_outcomes - fixed
    given = set(scope.transformed_data) - computed - (_changing(flat.setup) - fixed)
    again = prune(flat.setup, computed, given=given)
    live = {
        name: scope.fresh(f"{name}_now") for name in (*model.outcomes, *sorted(all_written(again)))
    }
    writer = Writer(model, prefix, live=live)
    outputs, body = writer.write()
    limit = reals(limit_name(prefix, model.outcomes))
    starts: list[Declaration] = []
    copies: list[Statement] = []
    for y in model.outcomes:
        declared = plain(scope.type_of(y))
        start = reals(f"{prefix}{y}_start", shape(declared))
        starts.append(start)

        def copy(indices: list[Expr], y: str = y, start: str = start.name) -> Body:
            return (writer.keep(at(y, indices), at(start, indices)),)

        copies += [Declaration(declared, live[y]), *each_element(scope, Variable(y), copy)]
        # Unlike `tally`, this spends no random number, so the draws are those of `replicates`.
        zero = Binary("*", ZERO, Variable(limit.name))
        outputs.append(filled(f"{prefix}{y}_order", shape(declared), zero))
    if computed:  # otherwise every draw reads final values, and one pass is enough
        orders = {f"{prefix}{y}_order" for y in model.outcomes}
        body = _while_true(Binary("<", writer.steps, Variable(limit.name)), body, orders)
    body = tuple(rewrite(statement, in_step) for statement in body)
    originals = {live[y]: y for y in model.outcomes}

    def original_size(node: Node) -> Node | None:
        """Stan does not let the index of an assignment read the variable, even for its size."""
        match node:
            case Call(name, (Variable(),)) if name in SIZE_FUNCTIONS:
                return rename(node, originals)
        return None

    renamed = tuple(rewrite(rename(s, live), original_size) for s in (*again, *body))
    steps = (reals(writer.steps.name, zero=True), *copies, *renamed)
    program = replace(flat.program, parameters=(*flat.program.parameters, *starts, limit))
    purpose = "new outcomes, each from those drawn before it"
    functions = writer.sampler.functions.values()
    return computing(replace(flat, program=program), purpose, outputs, steps, functions)


def _changing(setup: Body) -> set[str]:
    """The variables that are read before they have their last value, as a counter is."""
    read, changing = set[str](), set[str]()
    for statement in setup:
        read |= reads([statement])
        changing |= all_written(statement) & read
    return changing


def _while_true(test: Expr, body: Body, marks: Collection[str]) -> Body:
    """`body`, which stops once `test` fails. Only an assignment to `marks` can cause that."""

    def draws(statement: Statement) -> bool:
        return not all_written(statement).isdisjoint(marks)

    def inside(statement: Statement) -> Statement:
        if isinstance(statement, While):
            statement = replace(statement, condition=Binary("&&", test, statement.condition))
        elif loops((statement,)):
            return map_bodies(statement, lambda b: (If(test, _while_true(test, b, marks)),))
        return map_bodies(statement, lambda inner: _while_true(test, inner, marks))

    result: list[Statement] = []
    has_drawn = False
    for statement in body:
        stops = draws(statement)
        statement = inside(statement) if stops else statement
        if has_drawn and isinstance(statement, Declaration) and statement.value:
            start = Assignment(Variable(statement.name), "=", statement.value)
            result += [replace(statement, value=None), If(test, (start,))]
        elif has_drawn and not isinstance(statement, Declaration | Comment):
            result.append(If(test, (statement,)))
        else:
            result.append(statement)
        has_drawn |= stops
    return tuple(result)


def in_step(node: Node) -> Node | None:
    """Make a Bernoulli draw consume a random number even at probability 0, which Stan's does not.

    Otherwise a probability that becomes 0 shifts all later draws, and independent series converge
    one after another instead of together.
    """
    match node:
        case Call("bernoulli_rng", (chance,)):
            return expr("bernoulli_rng(p + 1e-300)", p=chance)
        case Call("bernoulli_logit_rng", (odds,)):
            return expr("bernoulli_rng(inv_logit(x) + 1e-300)", x=odds)
    return None
