"""The same model on other data, with what it learned from the fitted data held fixed.

The fitted values stay in the program under new names, and summaries such as `mean(x)` read those.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from stanflow.derive.flow import Flow, all_written, located, prune, reads, rename, root, written
from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.derive.recognize.variates import indices_of, places
from stanflow.derive.result import Derivation, Outcome, Refusal, RefusedError
from stanflow.derive.scope import Scope, plain, shape
from stanflow.language import parse
from stanflow.language.tree import Binary, Call, Declaration, Node, Program, Variable
from stanflow.language.walk import find, names, rewrite

_REDUCTIONS = SUMMARIES | {"sum", "prod", "norm1", "norm2", "dot_self", "log_sum_exp"}


@dataclass(frozen=True)
class NewRows:
    """`copies` names the fitted copy of each row-wise variable; `unread` need no new values."""

    program: Program
    size: str
    copies: dict[str, str]
    unread: frozenset[str]


def _freeze(
    program: Program, scope: Scope, data: Collection[str], computed: Collection[str]
) -> tuple[Program, dict[str, str]]:
    """`data` take new values, and the transformed data in `computed` follow them."""
    live = {*data, *computed}
    copies = {name: scope.fresh(f"{name}_fitted") for name in sorted(live)}

    def summary(node: Node) -> Node | None:
        if isinstance(node, Binary) and node.op == "/":
            left = rewrite(node.left, summary)
            if left != node.left and not scope.rank(node.left) and not names(left) & live:
                return rename(node, copies)  # sum(x) / N
        if not isinstance(node, Call) or node.name not in _REDUCTIONS or scope.rank(node):
            return None
        whole = [
            place
            for place in places(node)
            if root(place) in live
            and scope.rank(place)
            and not any(map(scope.is_single, indices_of(place)[:1]))
        ]
        varying = reads([node]) & (
            all_written((program.transformed_parameters, program.model)) | {*scope.parameters}
        )
        return rename(node, copies) if whole and not varying else None

    frozen = rewrite(replace(program, generated_quantities=()), summary)
    fitted = tuple(rename(statement, copies) for statement in program.transformed_data)
    given = set(scope.transformed_data) - set(computed)
    again = prune(frozen.transformed_data, computed, given=given)
    declared = []
    for declaration in program.data:
        if declaration.name in data:
            declared.append(
                replace(rename(declaration, copies), type=rename(plain(declaration.type), copies))
            )
        declared.append(declaration)
    result = replace(frozen, data=tuple(declared), transformed_data=(*fitted, *again))
    return result, {name: copies[name] for name in data}


def _computed_from(program: Program, scope: Scope, data: Collection[str]) -> set[str]:
    flow = Flow(program.transformed_data)
    return {name for name in scope.transformed_data if flow.sources(Variable(name)) & set(data)}


def _require_data(scope: Scope, outcomes: Sequence[Outcome], what: str) -> None:
    for outcome in outcomes:
        if outcome.name not in scope.data:
            raise RefusedError(
                outcome.span,
                f"cannot {what} '{outcome.name}', which is computed from other data",
                "pass it in as data",
            )


def for_simulated_outcomes(
    program: Program, outcomes: Sequence[Outcome]
) -> tuple[Program, dict[str, str]]:
    """The program with no bounds on its outcomes, and priors that stay as they were."""
    scope = Scope(program)
    _require_data(scope, outcomes, "refit to a simulated")
    observed = [outcome.name for outcome in outcomes]
    data = tuple(replace(d, type=plain(d.type)) if d.name in observed else d for d in program.data)
    program = replace(program, data=data)
    if not any(outcome.feeds or outcome.transform for outcome in outcomes):
        return program, {}
    return _freeze(program, scope, observed, _computed_from(program, scope, observed))


def for_new_rows(
    program: Program, outcomes: Sequence[Outcome], derivation: Derivation, size: str
) -> NewRows:
    scope = Scope(program)
    _require_data(scope, outcomes, "predict")

    def by_row(block: Sequence[str]) -> set[str]:
        return {name for name in block if size in names(shape(scope.declarations[name].type))}

    for name in sorted(by_row(scope.parameters)):
        raise RefusedError(
            scope.declarations[name].span,
            f"cannot predict: '{name}' has a value for each fitted row, and none for a new one",
            "index it by a group column, and predict with new_levels",
        )
    for outcome in outcomes:
        if "likelihood" in outcome.feeds:
            raise RefusedError(
                outcome.span,
                f"cannot predict '{outcome.name}' row by row: its values enter other rows' terms",
                "pass the earlier values in as a column of their own",
            )
    data, computed = by_row(scope.data) | {size}, by_row(scope.transformed_data)
    for statement in program.transformed_data:
        if all_written(statement) & computed:
            inner = {name for s, _ in located((statement,)) for name in written(s)}
            computed |= {n for n in inner & {*scope.transformed_data} if _is_scratch(program, n)}
    frozen, copies = _freeze(program, scope, data, computed)
    simulator = derivation.replicates
    assert not isinstance(simulator, Refusal)
    drawn = parse(simulator)
    read = Flow(drawn.transformed_data).sources(
        *drawn.generated_quantities, stop=_fixed(drawn, size)
    )
    unread = data - read - {size} | {
        o.name for o in outcomes if "multinomial" not in "".join(o.families)
    }
    # Bounds that hold for any rows stay on a count, since they say which values it can take.
    bounded = {
        o.name
        for o in outcomes
        if o.is_integer and not names((o.declaration.type.lower, o.declaration.type.upper)) & data
    }
    free = {size, *unread} - bounded
    loose = [replace(d, type=plain(d.type)) if d.name in free else d for d in frozen.data]
    return NewRows(replace(frozen, data=tuple(loose)), size, copies, frozenset(unread & data))


def _fixed(program: Program, size: str) -> set[str]:
    declared = (s for s in program.transformed_data if isinstance(s, Declaration))
    return {
        d.name
        for d in declared
        if size not in names(shape(d.type)) and not _is_scratch(program, d.name)
    }


def _is_scratch(program: Program, name: str) -> bool:
    """Whether a scalar is only ever overwritten within loops, and so holds no summary."""
    definitions = Flow(program.transformed_data).definitions.get(name, [])
    declared = next(d for d in find(Declaration, program.transformed_data) if d.name == name)
    return (
        not shape(declared.type)
        and bool(definitions)
        and all(d.path and d.op == "=" and name not in names(d.value) for d in definitions)
    )
