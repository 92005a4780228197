"""Summaries of the data, such as `mean(y)`, as variables of their own.

s ~ normal(0, sd(y));                   real sd_y = sd(y);  // in transformed data
                                        s ~ normal(0, sd_y);
"""

from dataclasses import replace

from stanflow.derive.syntax.flat import Flat, local
from stanflow.derive.syntax.flow import all_written, calls
from stanflow.derive.syntax.scope import SIZE_FUNCTIONS
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Call,
    Conditional,
    Declaration,
    Expr,
    If,
    Node,
    Slice,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import map_children, names, rewrite

SUMMARIES = {"mean", "sd", "variance", "min", "max", "quantile"}


def name_summaries(flat: Flat) -> Flat:
    """Give `mean(y)` and its like a variable in the transformed data, computed once."""
    scope, named = flat.scope, dict[Expr, Variable]()
    setup: list[Statement] = []

    def lift(statement: Statement) -> Statement:
        changing = all_written(statement)

        def rule(node: Node) -> Node | None:
            if isinstance(node, Term) and node.truncation:
                ends = map_children(node.truncation, lambda end: rewrite(end, rule))
                return replace(rewrite(replace(node, truncation=None), rule), truncation=ends)
            if isinstance(node, If | Conditional | Slice | Type):
                return node
            if not isinstance(node, Call) or node.name not in SUMMARIES or scope.rank(node):
                return None
            used = names(node)
            if len(node.args) > 1 or used & changing or not all(map(scope.is_constant, used)):
                return None
            if not used or calls(node) & SIZE_FUNCTIONS:
                return None
            if node not in named or not used <= set(scope.data):
                declaration = local(scope, f"{node.name}_{min(used)}", node)
                scope.transformed_data += (declaration.name,)
                setup.append(declaration)
                named[node] = Variable(declaration.name)
            return named[node]

        return rewrite(statement, rule)

    for statement in flat.setup:
        setup.append(lift(statement))
    flat = flat.map(lambda body: tuple(map(lift, body)))
    return replace(flat, setup=tuple(setup))


def written_summaries(flat: Flat) -> dict[str, Expr]:
    """What the user wrote in place of each variable that `name_summaries` made."""
    own = all_written(flat.program.transformed_data)
    made = (s for s in flat.setup if isinstance(s, Declaration) and s.name not in own)
    return {
        s.name: s.value for s in made if isinstance(s.value, Call) and s.value.name in SUMMARIES
    }
