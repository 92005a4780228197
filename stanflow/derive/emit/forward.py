"""The program that draws outcomes which feed later ones."""

from dataclasses import replace

from stanflow.derive.build import Body, at, expr, reals, tally
from stanflow.derive.emit.assemble import assemble, block
from stanflow.derive.emit.densities import each_element
from stanflow.derive.emit.simulator import Writer, replicates
from stanflow.derive.flow import (
    all_written,
    prune,
    rename,
)
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.scope import plain, shape
from stanflow.language.tree import (
    Call,
    Declaration,
    Expr,
    Node,
    Statement,
    Variable,
)
from stanflow.language.walk import rewrite


def forward(seen: Observations, prefix: str) -> str:
    """Outcomes that feed later ones start from given values, and each draw takes its place.

    Passing the result in again, with the same seed, settles on a forward simulation.
    """
    scope, flat = seen.scope, seen.flat
    if not seen.feeding:
        return replicates(seen, prefix)
    computed = seen.tainted - seen.known.summaries - seen.structure - set(seen.outcomes)
    again = prune(flat.setup, computed, given=set(scope.transformed_data) - computed)
    live = {
        name: scope.fresh(f"{name}_now") for name in (*seen.outcomes, *sorted(all_written(again)))
    }
    writer = Writer(seen, prefix, live=live)
    outputs, body = writer.write()
    starts: list[Declaration] = []
    copies: list[Statement] = []
    for y in seen.outcomes:
        declared = plain(scope.declarations[y].type)
        start = reals(f"{prefix}{y}_start", shape(declared))
        starts.append(start)

        def copy(indices: list[Expr], y: str = y, start: str = start.name) -> Body:
            return (writer.keep(at(y, indices), at(start, indices)),)

        copies += [Declaration(declared, live[y]), *each_element(scope, Variable(y), copy)]
        outputs.append(tally(f"{prefix}{y}_order", shape(declared)))
    body = tuple(rewrite(statement, _in_step) for statement in body)
    renamed = tuple(rename(statement, live) for statement in (*again, *body))
    steps = (reals(writer.steps.name, zero=True), *copies, *renamed)
    program = replace(flat.program, parameters=(*flat.program.parameters, *starts))
    return assemble(
        replace(flat, program=program),
        "new outcomes, each from those drawn before it",
        writer.sampler.functions.values(),
        generated_quantities=(*outputs, *block(prune(steps, [output.name for output in outputs]))),
    )


def _in_step(node: Node) -> Node | None:
    """A Bernoulli draw that uses a random number even at probability 0, as Stan's does not.

    Otherwise each such change shifts all later draws, and independent series settle one by one.
    """
    match node:
        case Call("bernoulli_rng", (chance,)):
            return expr("bernoulli_rng(p + 1e-300)", p=chance)
        case Call("bernoulli_logit_rng", (odds,)):
            return expr("bernoulli_rng(inv_logit(x) + 1e-300)", x=odds)
    return None
