"""A vectorised term as a loop of terms, one for each element.

y ~ normal(a + X * b, s);               vector[N] linear = X * b;
                                        for (n in 1:N) y[n] ~ normal(a + linear[n], s);
"""

from dataclasses import replace

from stanflow.derive.distributions import FAMILIES, GLMS, UNDRAWN, Density
from stanflow.derive.syntax.build import ONE, Body, expr
from stanflow.derive.syntax.elements import counter, element, length
from stanflow.derive.syntax.flat import local
from stanflow.derive.syntax.scope import Scope
from stanflow.derive.term import Term
from stanflow.language.tree import Call, Expr, For, Statement, Variable
from stanflow.language.walk import map_children, names


def without_glm(term: Term) -> Term:
    """A `_glm` density as its plain family. The categorical one is left to go row by row."""
    call = term.call
    if call is None or call.family not in GLMS:
        return term
    family, given, templates = GLMS[call.family]
    values = dict(zip(given.split(), call.args, strict=True))
    args = (expr(template, **values) for template in templates)
    return replace(term, value=Call(FAMILIES[family].density, (call.variate, *args)))


def ranks(scope: Scope, call: Density) -> tuple[int, ...]:
    """The rank of each argument, the variate first, in a call that is not vectorised."""
    if call.family in FAMILIES and not is_users(scope, call):
        return FAMILIES[call.family].ranks
    if call.family == "categorical_logit_glm":
        return 0, 1, 1, 2
    given = (call.variate, *call.args)
    return tuple(0 if call.family in UNDRAWN else scope.rank(value) for value in given)


def is_users(scope: Scope, call: Density) -> bool:
    """Whether a call reaches a density that the program defines."""
    args = (call.variate, *call.args)
    return any(scope.function(Call(call.family + end, args)) for end in ("_lpdf", "_lpmf"))


def vectorised(scope: Scope, call: Density) -> list[Expr]:
    """The arguments, the variate first, that hold a value for each of several observations."""
    given = (call.variate, *call.args)
    return [v for v, rank in zip(given, ranks(scope, call), strict=True) if scope.rank(v) > rank]


def scalarise(scope: Scope, term: Term, depth: int = 0, *, hoisting: bool = True) -> Body:
    """With `hoisting`, what is costly to repeat is computed once, before the loop."""
    call = term.call
    if call and (call.family != "categorical_logit_glm" or not vectorised(scope, call)):
        term = without_glm(term)
        call = term.call
    value = term.value
    if call:
        containers = vectorised(scope, call)
    elif isinstance(value, Call) and value.name == "sum" and scope.rank(value.args[0]):
        containers = [value.args[0]]
    else:
        containers = []
    if not containers or not isinstance(value, Call):
        return (term,)
    i = Variable(counter(scope, depth))
    hoisted: list[Statement] = []

    def hoist(part: Expr) -> Expr:
        if i.name in names(part) or not hoisting:
            return part
        declaration = local(scope, "linear" if scope.rank(part) else "shared", part)
        hoisted.append(declaration)
        return Variable(declaration.name)

    args = tuple(
        element(scope, arg, i, hoist) if arg in containers or not scope.rank(arg) else arg
        for arg in value.args
    )
    inner = Call(value.name, args) if call or scope.rank(args[0]) else args[0]
    window = term.truncation and map_children(
        term.truncation, lambda e: element(scope, e, i, hoist)
    )
    body = scalarise(
        scope, replace(term, value=inner, truncation=window), depth + 1, hoisting=hoisting
    )
    loop = For(i.name, ONE, length(scope, containers[0]), body, span=term.span)
    return *hoisted, loop
