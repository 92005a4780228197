"""Drawing a count by adding up its own terms over one candidate value after another."""

from dataclasses import replace
from functools import partial
from operator import eq

from stanflow.derive.build import ONE, ZERO, Body, add_to, code, expr, reals
from stanflow.derive.distributions import FAMILIES, density_of
from stanflow.derive.flow import (
    all_written,
    expand,
    prune,
    reads,
    rename,
    root,
)
from stanflow.derive.recognize.codes import readings
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.variates import resolve
from stanflow.derive.result import Reading, RefusedError
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Binary,
    Block,
    Call,
    Declaration,
    Expr,
    Index,
    Node,
    Type,
    Variable,
    While,
)
from stanflow.language.walk import find, names, rewrite

LARGEST_COUNT = "100000"


def by_mass(seen: Observations, owner: Expr, site: Body, *, means: bool) -> tuple[Body, Expr, Expr]:
    """The statements, then the draw or the mean, and the log of the total probability."""
    scope = seen.scope
    stems = ("k", "log_p", "below", "u", "moment", "drawn")
    values = {stem: Variable(scope.fresh(stem)) for stem in stems}
    k, log_p, below, u, moment, drawn = values.values()
    terms = _at_candidate(seen, owner, site, k, log_p)
    declaration = scope.declarations[str(root(owner))]
    declared = declaration.type
    least, most = (e if e and not scope.rank(e) else None for e in (declared.lower, declared.upper))
    densities = [
        d for call in find(Call, terms) if (d := density_of(call)) and d.family in FAMILIES
    ]
    indices = [index for place in find(Index, terms) for index in place.indices]
    category = any(d.variate == k and FAMILIES[d.family].support == "1:" for d in densities)
    picks = any(Reading.CODE in readings(scope, s, partial(eq, k)) for s in terms)
    codes = [b.right for b in find(Binary, terms) if b.op in ("==", "!=") and b.left == k]
    if not (least or densities or picks) and set(codes) - {ZERO}:
        raise RefusedError(
            declaration.span,
            f"cannot tell which values '{declaration.name}' can take",
            "declare its bounds, as in `int<lower=1, upper=2>`",
        )
    least = least or (ONE if category or picks else ZERO)
    test = "below < 1 - 1e-9"
    if not densities and k.name not in names(indices):
        # A formula that lacks its constant can be exactly one at the first value, so see a second.
        test = f"({test} || k <= least)"
    step = "if (below < u) { drawn = k; } below += exp(log_p); moment += k * exp(log_p);"
    body = (
        Declaration(Type("int"), k.name, expr("least - 1", least=least)),
        Declaration(Type("real"), u.name, expr("uniform_rng(0, 1)")),
        # stanli may never leave a loop whose condition starts from a literal.
        Declaration(Type("real"), below.name, expr("0 * u", u=u)),
        reals(moment.name, zero=True),
        reals(drawn.name, zero=True),
        While(
            expr(f"{test} && k < most", least=least, most=most or expr(LARGEST_COUNT), **values),
            (
                *code("k += 1;", k=k),
                reals(log_p.name, zero=True),
                Block(terms),
                *code(step, **values),
            ),
        ),
    )
    return body, moment if means else drawn, Call("log", (below,))


def _at_candidate(seen: Observations, owner: Expr, site: Body, k: Expr, log_p: Expr) -> Body:
    """The observation's statements with `k` in its place, adding their terms to `log_p`."""
    scope = seen.scope
    untouched = scope.declarations.keys() - seen.tainted
    body = prune(seen.before(site[0]), reads(site), given=untouched) + site
    inside = {*seen.outcomes, *all_written(body)}

    def rule(node: Node) -> Node | None:
        if isinstance(node, Index | Variable) and root(node) in seen.tainted:
            meaning = resolve(scope, seen.flow, node, inside)
            if meaning == owner:
                return k
            if meaning != node:
                return rewrite(meaning, rule)
        return None

    def weigh(term: Term) -> Body:
        amount = replace(term, weight=None).amount(bounded=True) if term.is_likelihood else ZERO
        return add_to(log_p, amount)

    fresh = {
        declaration.name: scope.fresh(declaration.name) for declaration in find(Declaration, body)
    }
    return tuple(rename(rewrite(s, rule), fresh) for s in expand(body, Term, weigh))
