"""The same model on simulated outcomes, with what it learned from the real ones held fixed.

The fitted values stay in the program under new names, and summaries such as `mean(y)` read those.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.derive.recognize.terms.variates import accesses
from stanflow.derive.result import Outcome, RefusedError
from stanflow.derive.syntax.flow import Flow, all_written, indices_of, prune, reads, rename, root
from stanflow.derive.syntax.scope import Scope, plain, unbounded
from stanflow.language.tree import Binary, Call, Node, Program, Variable
from stanflow.language.walk import names, rewrite

_REDUCTIONS = SUMMARIES | {"sum", "prod", "norm1", "norm2", "dot_self", "log_sum_exp"}


def _freeze(
    program: Program, scope: Scope, data: Collection[str], computed: Collection[str]
) -> tuple[Program, dict[str, str]]:
    """`data` take new values, and the transformed data in `computed` follow them."""
    live = {*data, *computed}
    copies = {name: scope.fresh(f"{name}_fitted") for name in sorted(live)}
    varying = all_written((program.transformed_parameters, program.model)) | {*scope.parameters}

    def summary(node: Node) -> Node | None:
        if isinstance(node, Binary) and node.op == "/":
            left = rewrite(node.left, summary)
            if left != node.left and not scope.rank(node.left) and not names(left) & live:
                return rename(node, copies)  # sum(x) / N
        if not isinstance(node, Call) or node.name not in _REDUCTIONS or scope.rank(node):
            return None
        whole = [
            place
            for place in accesses(node)
            if root(place) in live
            and scope.rank(place)
            and not any(map(scope.is_single, indices_of(place)[:1]))
        ]
        return rename(node, copies) if whole and not reads([node]) & varying else None

    frozen = rewrite(replace(program, generated_quantities=()), summary)
    fitted = tuple(rename(statement, copies) for statement in program.transformed_data)
    given = set(scope.transformed_data) - set(computed)
    again = prune(frozen.transformed_data, computed, given=given)
    declared = []
    for declaration in program.data:
        if declaration.name in data:
            declared.append(rename(replace(declaration, type=plain(declaration.type)), copies))
        declared.append(declaration)
    result = replace(frozen, data=tuple(declared), transformed_data=(*fitted, *again))
    return result, {name: copies[name] for name in data}


def _computed_from(program: Program, scope: Scope, data: Collection[str]) -> set[str]:
    flow = Flow(program.transformed_data)
    return {name for name in scope.transformed_data if flow.sources(Variable(name)) & set(data)}


def require_data(scope: Scope, outcomes: Sequence[Outcome], what: str) -> None:
    for outcome in outcomes:
        if outcome.name not in scope.data:
            why = f"cannot {what} '{outcome.name}', which is computed from other data"
            raise RefusedError(outcome.span, why, "pass it in as data")


def for_simulated_outcomes(
    program: Program, outcomes: Sequence[Outcome]
) -> tuple[Program, dict[str, str]]:
    """The program with no bounds on its outcomes, and priors that stay as they were."""
    scope = Scope(program)
    require_data(scope, outcomes, "refit to a simulated")
    observed = [outcome.name for outcome in outcomes]
    program = unbounded(program, observed)
    if not any(outcome.feeds or outcome.transform for outcome in outcomes):
        return program, {}
    return _freeze(program, scope, observed, _computed_from(program, scope, observed))
