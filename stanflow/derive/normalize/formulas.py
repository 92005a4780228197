"""Inlines the user's functions that only return a formula, so that it can be inverted.

vector[N] z = standardised(y);          vector[N] z = (y - mean(y)) / sd(y);
"""

from stanflow.derive.syntax.flow import calls_rng
from stanflow.derive.syntax.scope import Scope, kind_of
from stanflow.language.tree import Call, Expr, Node, Return, Statement
from stanflow.language.walk import map_children, rewrite, substitute


def written_out(scope: Scope, statement: Statement) -> Statement:
    def rule(node: Node) -> Node | None:
        if not isinstance(node, Call):
            return None
        call = map_children(node, lambda argument: rewrite(argument, rule))
        return _formula(scope, call) or call

    return rewrite(statement, rule)


def _formula(scope: Scope, call: Call) -> Expr | None:
    """The inlined call, unless that would change a type or repeat a random draw."""
    function = scope.function(call)
    if function is None or calls_rng(call):
        return None
    match function.body:
        case (Return(Expr() as value),):
            given = {a.name: arg for a, arg in zip(function.arguments, call.args, strict=True)}
            written = substitute(value, given)
            declared = [*(argument.type for argument in function.arguments), function.returns]
            if [*map(scope.kind, (*call.args, written))] == [*map(kind_of, declared)]:
                return written
    return None
