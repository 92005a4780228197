"""Statements that draw one parameter from its prior, and add the draw's importance weight.

real<lower=0> tau;                      tau = normal_lower_rng(0, 1, 0);
tau ~ normal(0, 1);                     log_weight += normal_lccdf(0 | 0, 1);
"""

from collections.abc import Callable

from stanflow.derive.distributions import Density
from stanflow.derive.emit.assemble import block, mark_helpers, source_line
from stanflow.derive.emit.priors.proposals import components
from stanflow.derive.emit.simulators.random import Sampler, intersect
from stanflow.derive.recognize.propriety import COMPACT, is_bounded
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, at, code, expr, negate, total
from stanflow.derive.syntax.elements import bounds_at, each_element, lengths, select
from stanflow.derive.syntax.flow import indices_of, root
from stanflow.derive.syntax.scope import Kind, Scope
from stanflow.derive.term import Term
from stanflow.language.tree import Assignment, Call, Declaration, Expr, For, Slice, Span, Variable
from stanflow.language.walk import substitute

_FLAT_DRAWS = {
    "simplex": "dirichlet_rng(rep_vector(1, K))",
    "corr_matrix": "correlation_rng(K, 1)",
    "unit_vector": "direction_rng(K)",
}


def not_forward(span: Span, why: str) -> RefusedError:
    return RefusedError(
        span,
        f"the prior is sampled by NUTS, not drawn forward: {why}",
        "give each element one `~` statement on the bare parameter",
    )


class ParameterDraws:
    def __init__(self, scope: Scope, weight: Variable) -> None:
        self.scope, self.sampler, self.weight = scope, Sampler(scope), weight

    def place(self, variate: Expr, indices: list[Expr] | None = None) -> Expr:
        axes = indices or [ONE] * self.scope.rank(variate)
        return select(self.scope, variate, axes)

    def _bounds(self, place: Expr) -> Slice:
        declared = self.scope.type_of(str(root(place)))
        if declared.name == "positive_ordered":
            return Slice(ZERO, None)
        return bounds_at(self.scope, Slice(declared.lower, declared.upper), indices_of(place))

    def draw(self, term: Term) -> Body:
        density, sampler = term.density, self.sampler
        if density is None:
            return self._draw_mixture(term)
        variate = density.variate
        if rank := self.scope.rank(variate):
            value = sampler.value(density, None, term.span)
            is_users = isinstance(value, Call) and self.scope.function(value)
            kind = self.scope.kind(value) if is_users else Kind(("vector", "matrix")[rank - 1])
            declared = kind.sized(lengths(self.scope, variate))
            drawn = Declaration(declared, self.scope.fresh("drawn"), value)

            def copy(i: list[Expr]) -> Body:
                return (Assignment(self.place(variate, i), "=", at(drawn.name, i)),)

            copied = block((drawn, *each_element(self.scope, variate, copy)))
            return source_line(term), *copied, *add_to(self.weight, sampler.log_total(density))
        value, weight = self._within_bounds(density, term)
        return source_line(term), Assignment(variate, "=", value), *add_to(self.weight, weight)

    def _within_bounds(self, density: Density, term: Term) -> tuple[Expr, Expr]:
        """A draw of a scalar, and the log of the mass that its declared bounds leave."""
        sampler = self.sampler
        truncation = sampler.cut(density, term.truncation)
        window = sampler.cut(density, intersect(term.truncation, self._bounds(density.variate)))
        if window == truncation or not sampler.can_truncate(density, window):
            return sampler.value(density, truncation, term.span), ZERO
        inside, whole = (sampler.log_mass(density, ends) for ends in (window, truncation))
        weight = total([inside, negate(whole)])
        return sampler.value(density, window, term.span), weight

    def _draw_mixture(self, term: Term) -> Body:
        (first, one), (second, other) = components(term)
        (a, a_mass), (b, b_mass) = (self._within_bounds(density, term) for density in (one, other))
        drawn = code(
            """if (bernoulli_rng(inv_logit(u - v))) x = a; else x = b;
            weight += log_sum_exp(u, v);""",
            **{"x": one.variate, "a": a, "b": b, "weight": self.weight},
            **{"u": total([first, a_mass]), "v": total([second, b_mass])},
        )
        return source_line(term), *drawn

    def draw_state(self, term: Term) -> Body:
        """Draw a state and subtract its proposal density from the log weight.

        Its density at the final values is added later.
        """
        return *self.draw(term), *add_to(self.weight, negate(term.amount()))

    def flat(self, declaration: Declaration) -> Body:
        declared, name = declaration.type, declaration.name
        if not is_bounded(declared) or declared.name in COMPACT - _FLAT_DRAWS.keys():
            raise not_forward(declaration.span, f"no one density describes '{name}' itself")
        if declared.name in _FLAT_DRAWS:
            size = declared.sizes[0]
            value = substitute(mark_helpers(expr(_FLAT_DRAWS[declared.name])), {"K": size})
            volume = expr("-lgamma(K)", K=size) if declared.name == "simplex" else ZERO
            return self.each_vector(
                declaration, lambda x: (Assignment(x, "=", value), *add_to(self.weight, volume))
            )

        def one(indices: list[Expr]) -> Body:
            bounds = self._bounds(at(name, indices))
            assert bounds.lower and bounds.upper
            template = "x = uniform_rng(a, b); weight += log(b - a);"
            x = at(name, indices)
            return code(template, x=x, a=bounds.lower, b=bounds.upper, weight=self.weight)

        return each_element(self.scope, Variable(name), one)

    def each_vector(self, declaration: Declaration, do: Callable[[Expr], Body]) -> Body:
        counters = [self.scope.fresh("a") for _ in declaration.type.dims]
        body = do(at(declaration.name, map(Variable, counters)))
        for name, size in reversed(list(zip(counters, declaration.type.dims, strict=True))):
            body = (For(name, ONE, size, body),)
        return body
