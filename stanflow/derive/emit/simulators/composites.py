"""A composite law as Stan: the log of its mass, and a draw from it or its mean.

lp[k] = log(w[k])                       lp[k] = log(w[k]);
  + normal_lpdf(y[n] | mu[k], s);       lp_draw[k] = normal_rng(mu[k], s);
target += log_sum_exp(lp);              log_mass += log_sum_exp(lp);
                                        drawn = pick_rng(lp, lp_draw);
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from stanflow.derive.distributions import density_of, with_cdf
from stanflow.derive.emit.assemble import helper
from stanflow.derive.emit.simulators.random import Sampler, intersect
from stanflow.derive.normalize.scalarise import vectorised
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.grouping import DEFINE_RNG
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import OPEN, ZERO, Body, add_to, at, expr, negate, reals, total
from stanflow.derive.syntax.elements import length
from stanflow.derive.syntax.flow import calls_rng, expand, indices_of, map_bodies, root
from stanflow.derive.syntax.scope import INT
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Block,
    Call,
    Collection,
    Declaration,
    Expr,
    If,
    Node,
    Slice,
    Span,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import rewrite


class Composites:
    """Writes the log mass of a composite law, and a draw from it unless `draws` is false."""

    def __init__(self, model: Recognized, sampler: Sampler, *, draws: bool = True) -> None:
        self.model, self.scope, self.sampler, self.draws = model, model.scope, sampler, draws
        self.mixtures = model.sites.mixtures
        readable = filter(self.mixtures.is_readable, sorted(self.mixtures.holders))
        self.twins = {name: self.scope.fresh(f"{name}_draw") for name in readable}
        for name, twin in self.twins.items():
            self.scope.add(replace(self.scope.declarations[name], name=twin, value=None))

    def family(self, law: laws.Family, span: Span, window: Slice = OPEN) -> tuple[Expr, Expr]:
        """The log mass that a family has within `window` and the support, and a draw from there."""
        sampler, density = self.sampler, law.density
        transform = self.model.transform(density.variate)
        if transform and self.model.is_bare(density.variate):
            window = intersect(window, self.model.support(transform.place))
        else:
            window = OPEN
        inner = sampler.cut(density, intersect(window, law.truncation))
        outer = sampler.cut(density, law.truncation)
        if inner != outer and not sampler.can_truncate(density, inner):
            density = with_cdf(density)
            if not sampler.can_truncate(density, inner):
                why = f"'{density.family}' has no distribution function to cut it by"
                raise RefusedError(span, why, DEFINE_RNG)
        draw = sampler.value(density, inner, span) if self.draws else ZERO
        if inner == outer:
            return ZERO, draw
        masses = [sampler.log_mass(density, inner), negate(sampler.log_mass(density, outer))]
        if self.scope.kind(density.variate) == INT:  # zero trials, or no exposure, leave no count
            draw = expr("mass > negative_infinity() ? draw : 0", mass=masses[0], draw=draw)
        return total(masses), draw

    def part(self, law: laws.Part, span: Span, window: Slice = OPEN) -> tuple[Expr, Expr]:
        match law:
            case laws.Family():
                return self.family(law, span, window)
            case laws.Weighted(log_weight, inner):
                mass, draw = self.part(inner, span, window)
                return total([self._listed(log_weight), mass]), draw
            case laws.Components(components):
                pairs = zip(*(self.part(each, span, window) for each in components), strict=True)
                masses, draws = (self._listed(Collection("[", items)) for items in pairs)
                return masses, draws
            case laws.Stored(place):
                if window != OPEN:
                    raise RefusedError(span, "a stored density cannot be cut here", DEFINE_RNG)
                twin = at(self.twins[str(root(place))], indices_of(place))
                return self._listed(place), self._listed(twin)
            case laws.Mixture(components):
                masses, draws = self.part(components, span, window)
                return Call("log_sum_exp", (masses,)), self.sampler.pick(masses, draws)
        assert_never(law)

    def _listed(self, value: Expr) -> Expr:
        return Call("to_vector", (value,)) if self.scope.rank(value) == 1 else value

    def statements(
        self, law: laws.Composite, span: Span, mass: Expr, draw: Expr, window: Slice = OPEN
    ) -> Body:
        """Statements that add to the log `mass` and, once on every path, set `draw`."""
        match law:
            case laws.Steps(before, inner, after):
                drawn = self.statements(inner, span, mass, draw, window)
                return *add_terms(before, mass), *drawn, *add_terms(after, mass)
            case laws.Branch(test, then, otherwise):
                sides = (self.statements(s, span, mass, draw, window) for s in (then, otherwise))
                return (If(test, *sides),)
            case laws.PointMasses():
                return self._point_masses(law, span, mass, draw)
        log_mass, value = self.part(law, span, window)
        return *add_to(mass, log_mass), *self._drawing(Assignment(draw, "=", value))

    def _drawing(self, statement: Statement) -> Body:
        """Store the draws that `pick_rng` picks from, or stanli would redraw them at each read."""
        held: list[Statement] = []

        def hold(node: Node) -> Node | None:
            if not (isinstance(node, Call) and node.name == helper("pick_rng").name):
                return None
            masses, draws = node.args[0], rewrite(node.args[1], hold)
            if not calls_rng(draws):
                return None
            kind = Type("vector", (length(self.scope, masses),))
            declared = self.scope.add(Declaration(kind, self.scope.fresh("draws"), draws))
            held.append(declared)
            return replace(node, args=(masses, Variable(declared.name)))

        statement = rewrite(statement, hold)
        return *held, statement

    def _point_masses(self, law: laws.PointMasses, span: Span, mass: Expr, draw: Expr) -> Body:
        stems = ("rest", "log_rest", *["log_point"] * len(law.points))
        declared = [self.scope.add(reals(self.scope.fresh(stem), zero=True)) for stem in stems]
        other, on_rest, *on_points = (Variable(declaration.name) for declaration in declared)
        masses = self._listed(Collection("[", (*on_points, on_rest)))
        values = self._listed(Collection("[", (*(value for value, _ in law.points), other)))
        return (
            *declared,
            *(Block(add_terms(t, on)) for (_, t), on in zip(law.points, on_points, strict=True)),
            Block(self.statements(law.rest, span, on_rest, other, law.window)),
            *add_to(mass, Call("log_sum_exp", (masses,))),
            Assignment(draw, "=", self.sampler.pick(masses, values)),
        )

    def integrated[N: Node](self, node: N) -> N:
        """With each density of an outcome replaced by its log mass, which is zero."""

        def rule(inner: Node) -> Node | None:
            density = density_of(inner)
            if density and density.kind == "density":
                elements = self.model.references.elements(density.variate)
                repeats = vectorised(self.scope, density) and not self.scope.rank(density.variate)
                if all(map(self.model.is_bare, elements)) and not repeats:
                    return expr("0.0")
            return None

        return rewrite(node, rule)

    def split(self, statement: Statement) -> Iterator[Statement]:
        """Keep a draw beside each variable that holds log densities of an observation."""
        if isinstance(statement, Declaration) and statement.name in self.twins:
            yield replace(statement, value=None)
            yield replace(statement, name=self.twins[statement.name], value=None)
            if statement.value is None:
                return
            target = Variable(statement.name)
            statement = Assignment(target, "=", statement.value, span=statement.span)
        if not isinstance(statement, Assignment | Declaration):
            yield map_bodies(statement, lambda body: expand(body, Statement, self.split))
        elif isinstance(statement, Declaration) or root(statement.target) not in self.twins:
            yield statement if self.draws else self.integrated(statement)
        elif law := self.mixtures.part(statement.value):
            mass, draw = self.part(law, statement.span)
            twin = at(self.twins[str(root(statement.target))], indices_of(statement.target))
            yield from self._assigned(replace(statement, value=mass))
            yield from self._drawing(*self._assigned(Assignment(twin, "=", draw)))
        else:
            yield statement

    def _assigned(self, assignment: Assignment) -> Body:
        """The same with a vector turned into the kind of container that it is assigned to."""
        kind = self.scope.kind(assignment.target)
        turn = "to_array_1d" if kind.dims else f"to_{kind.base}"
        value = Call(turn, (assignment.value,)) if kind.rank == 1 else assignment.value
        return (replace(assignment, value=value),)


def add_terms(body: Body, total: Expr) -> Body:
    """Statements whose terms add to `total`."""
    return expand(body, Term, lambda term: add_to(total, term.amount(bounded=True)))
