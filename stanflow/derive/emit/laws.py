"""The distribution of one observation, read off its terms, as statements that draw from it.

A term stands for a log weight and, if it holds a density of the observation, a draw. Sums add
weights; mixtures and branches on the observed value choose among draws. The weights of a
distribution add up to one, which the simulator reports so that it can be checked.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stanflow.derive.build import ONE, ZERO, Body, add_to, at, expr, negate, number, reals, total
from stanflow.derive.distributions import Density, density_of
from stanflow.derive.emit.random import OPEN, Sampler, intersect, no_mean
from stanflow.derive.flow import bodies, expand, located, map_bodies, reads, root
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.variates import indices_of, resolve, variates
from stanflow.derive.result import RefusedError
from stanflow.derive.scope import INT
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Binary,
    Block,
    Call,
    Collection,
    Declaration,
    Expr,
    If,
    Slice,
    Span,
    Statement,
    Unary,
    Variable,
)
from stanflow.language.walk import find, rewrite

_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}


def unknown_form(span: Span, why: str) -> RefusedError:
    return RefusedError(
        span,
        why,
        "write the observation's density as a function of your own with a matching `_rng`, or "
        "define `y_rep` in generated quantities",
    )


@dataclass(frozen=True)
class Law:
    """A log weight, and a draw unless the weight is all there is."""

    weight: Expr
    draw: Expr | None = None


@dataclass(frozen=True)
class Censoring:
    """The distribution behind censored terms, and the limits if they are known for every row."""

    density: Density
    limits: Slice | None


def comparison(seen: Observations, test: Expr, owner: Expr) -> tuple[str, Expr] | None:
    """A test as `observation <op> value`."""

    def is_owner(value: Expr) -> bool:
        return resolve(seen.scope, seen.flow, value, seen.outcomes) == owner

    match test:
        case Binary(op, left, right) if op in _MIRRORED:
            if is_owner(left) and not reads([right]) & seen.tainted:
                return op, right
            if is_owner(right) and not reads([left]) & seen.tainted:
                return _MIRRORED[op], left
        case Unary("!", operand) if is_owner(operand):
            return "==", ZERO
    return ("!=", ZERO) if is_owner(test) else None


def censoring(seen: Observations, owner: Expr, site: Body) -> Censoring | None:
    """Branches that each add the density, or a tail probability, of one distribution."""
    leaves = [(s, path) for s, path in located(site) if not bodies(s)]
    terms = [s for s, _ in leaves if isinstance(s, Term) and s.is_likelihood]
    calls = [term.density or term.tail for term in terms]
    laws = {call and call.law for call in calls}
    alternatives = len(site) == 1 or all(isinstance(statement, If) for statement in site)
    if not alternatives or len(terms) < len(leaves) or len(laws) > 1 or None in laws:
        return None
    crowded = any(len(b) > 1 for s, _ in located(site) for b in bodies(s))
    if crowded or not any(term.tail for term in terms) or any(t.truncation for t in terms):
        return None
    call = next((term.density for term in terms if term.density), None) or calls[0]
    assert call is not None
    limits: Slice | None = OPEN
    for term, path in leaves:
        if not isinstance(term, Term) or not term.tail:
            continue
        tests = [s for s in path if isinstance(s, If)]
        tested = comparison(seen, tests[-1].condition, owner) if tests else None
        if tested and limits and term.tail.variate in (tested[1], owner) and call.variate == owner:
            end = tested[1]
            if seen.scope.kind(owner) == INT and term.tail.kind == "lccdf":
                limits = None
            else:
                side = Slice(None, end) if term.tail.kind == "lccdf" else Slice(end, None)
                limits = intersect(limits, side)
        else:
            limits = None
    if not any(term.density for term in terms):
        call = replace(call, variate=owner)
    return Censoring(call, limits)


class Reader:
    """Reads laws. `variate` is what the last density read was a density of."""

    def __init__(self, seen: Observations, sampler: Sampler) -> None:
        self.seen, self.sampler, self.scope = seen, sampler, seen.scope
        self.variate: Expr | None = None
        self.twins: dict[str, str] = {}
        for name in seen.flow.definitions:
            described = variates(self.scope, seen.known.feeding(Variable(name)))
            if name in seen.known.unknown and any(map(seen.is_observed, described)):
                self.twins[name] = self.scope.fresh(f"{name}_draw")

    def _holds_density(self, value: Expr) -> bool:
        described = any(map(self.seen.is_observed, variates(self.scope, value)))
        return described or bool(reads([value]) & self.twins.keys())

    def law(self, value: Expr, span: Span, window: Slice = OPEN, own: Slice | None = None) -> Law:
        """`own` is the density's own truncation, and `window` the part of it that counts."""
        if not self._holds_density(value):
            return Law(value)
        if (density := density_of(value)) and density.kind == "density":
            return self._density(density, span, window, own)
        name = root(value)
        match value:
            case _ if name in self.twins and window == OPEN:
                for variate in variates(self.scope, self.seen.known.feeding(value)):
                    self.variate = variate if self.seen.is_observed(variate) else self.variate
                return Law(value, at(self.twins[str(name)], indices_of(value)))
            case Binary("+" | "-" as op, left, right):
                a, b = self.law(left, span, window), self.law(right, span, window)
                if not (b.draw and (a.draw or op == "-")):
                    second = b.weight if op == "+" else negate(b.weight)
                    return Law(total([a.weight, second]), a.draw or b.draw)
            case Collection("[" | "{" as bracket, items):
                laws = [self.law(item, span, window) for item in items]
                if all(law.draw for law in laws):
                    weights = tuple(law.weight for law in laws)
                    draws = tuple(law.draw or ZERO for law in laws)
                    return Law(Collection(bracket, weights), Collection(bracket, draws))
            case Unary("'", operand) | Call("to_vector", (operand,)):
                law = self.law(operand, span, window)
                return Law(*(Call("to_vector", (part or ZERO,)) for part in (law.weight, law.draw)))
            case Call("log_mix", (share, first, second)):
                both = expr("log_sum_exp(log(p) + a, log1m(p) + b)", p=share, a=first, b=second)
                return self.law(both, span, window)
            case Call("log_mix", (shares, parts)) if self.scope.rank(parts) == 1:
                both = expr("log_sum_exp(log(to_vector(p)) + to_vector(a))", p=shares, a=parts)
                return self.law(both, span, window)
            case Call("log_sum_exp", args):
                parts = Collection("[", args) if len(args) == 2 else args[0]
                if self.scope.rank(parts) == 1:
                    law = self.law(Call("to_vector", (parts,)), span, window)
                    draw = self.sampler.pick(law.weight, law.draw or ZERO)
                    return Law(Call("log_sum_exp", (law.weight,)), draw)
        raise unknown_form(span, "this term is not a density, a mixture or a hurdle that is known")

    def _density(self, density: Density, span: Span, window: Slice, own: Slice | None) -> Law:
        sampler, earlier, self.variate = self.sampler, self.variate, density.variate
        if earlier and self._scale(earlier) != self._scale(density.variate):
            raise unknown_form(span, "the components describe the outcome on different scales")
        if any(map(self.scope.rank, [density.variate])) or self._holds_density(
            Call("f", density.args)
        ):
            raise unknown_form(span, "this mixture's components describe several values at once")
        if sampler.means and density.family == "von_mises":
            raise no_mean(span, "a mixture of angles")
        if window != OPEN and not self.seen.is_bare(density.variate):
            window = OPEN
        inner, outer = sampler.cut(density, intersect(window, own)), sampler.cut(density, own)
        draw = sampler.value(density, inner, span)
        if inner == outer:
            return Law(ZERO, draw)
        if not sampler.can_truncate(density, inner):
            raise unknown_form(
                span, f"'{density.family}' has no distribution function to cut it by"
            )
        masses = [sampler.log_mass(density, inner), negate(sampler.log_mass(density, outer))]
        if self.scope.kind(density.variate) == INT:  # zero trials, or no exposure, leave no count
            draw = expr("mass > negative_infinity() ? draw : 0", mass=masses[0], draw=draw)
        return Law(total(masses), draw)

    def _scale(self, variate: Expr) -> Expr | None:
        transform = self.seen.transform(variate)
        return transform.inverse if transform else None

    def split(self, statement: Statement) -> Iterator[Statement]:
        """Keep a draw beside each variable that holds log densities of an observation."""
        if isinstance(statement, Declaration) and statement.name in self.twins:
            yield replace(statement, value=None)
            yield self.scope.add(replace(statement, name=self.twins[statement.name], value=None))
            if statement.value is None:
                return
            statement = Assignment(
                Variable(statement.name), "=", statement.value, span=statement.span
            )
        if not isinstance(statement, Assignment) or root(statement.target) not in self.twins:
            yield map_bodies(statement, lambda body: expand(body, Statement, self.split))
            return
        name, self.variate = str(root(statement.target)), None
        law = self.law(statement.value, statement.span)
        holders = [d for d in self.seen.flow.definitions[name] if self._holds_density(d.value)]
        if law.draw and statement.op != "=" and (statement.op != "+=" or len(holders) > 1):
            raise unknown_form(
                statement.span, "this multiplies several densities of one observation"
            )
        yield replace(statement, value=law.weight)
        if law.draw:
            yield Assignment(at(self.twins[name], indices_of(statement.target)), "=", law.draw)

    def statements(
        self, body: Body, owner: Expr, weight: Expr, draw: Expr, window: Slice = OPEN
    ) -> Body:
        """Statements that add to `weight` and, once on every path, set `draw`."""
        result: list[Statement] = []
        draws = 0
        span = body[0].span if body else Span()
        for statement in body:
            terms = [term for term in find(Term, statement) if term.is_likelihood]
            if not terms:
                result.append(statement)
            elif isinstance(statement, Term):
                if self.seen.is_jacobian(statement):
                    continue
                span, value = statement.span, statement.value
                law = self.law(
                    negate(value) if statement.negative else value,
                    span,
                    window,
                    statement.truncation,
                )
                result += add_to(weight, law.weight)
                result += [Assignment(draw, "=", law.draw)] if law.draw else []
                draws += bool(law.draw)
            elif isinstance(statement, If) and (point := self._point(statement, owner)):
                result.append(self._branch(*point, owner, weight, draw, window))
                draws += 1
            elif not any(self._holds_density(term.value) for term in terms):
                result += expand((statement,), Term, lambda t: _weigh(t, weight))
            elif isinstance(statement, If | Block):
                result.append(
                    map_bodies(statement, lambda b: self.statements(b, owner, weight, draw, window))
                )
                draws += 1
            else:
                raise unknown_form(
                    terms[0].span, "a loop adds several densities of one observation"
                )
        if draws != 1:
            raise unknown_form(
                span, "these terms do not hold exactly one density of the observation"
            )
        return tuple(result)

    def _point(self, statement: If, owner: Expr) -> tuple[Expr, Body, Body, Slice] | None:
        """A branch for one value: that value, its statements, the others', and their range."""
        tested = comparison(self.seen, statement.condition, owner)
        if tested is None:
            return None
        op, value = tested
        discrete = self.scope.kind(owner) == INT
        if discrete and number(value) == 1 and op in ("<", ">="):
            op, value = {"<": "<=", ">=": ">"}[op], ZERO
        if op in ("<", ">=") or (discrete and number(value) != 0):
            return None
        rest = Slice(ONE, None) if discrete else OPEN if op in ("==", "!=") else Slice(value, None)
        point, others = (statement.then, statement.otherwise)[:: 1 if op in ("==", "<=") else -1]
        if not discrete and any(self._holds_density(term.value) for term in find(Term, point)):
            raise unknown_form(statement.span, "the density is chosen by the observed value")
        return value, point, others, rest

    def _branch(
        self, value: Expr, point: Body, others: Body, rest: Slice,
        owner: Expr, weight: Expr, draw: Expr, window: Slice,
    ) -> Statement:  # fmt: skip
        names = [self.scope.fresh(stem) for stem in ("log_point", "log_rest", "rest")]
        declared = [self.scope.add(reals(n, zero=k < 2)) for k, n in enumerate(names)]
        on_point, on_rest, other = map(Variable, names)
        fixed = tuple(rewrite(s, lambda n: value if n == owner else None) for s in point)
        weights = Call("to_vector", (Collection("[", (on_point, on_rest)),))
        rest_body = self.statements(others, owner, on_rest, other, intersect(window, rest))
        if self.variate and not self.seen.is_bare(self.variate):
            raise unknown_form(others[0].span, "a hurdle is mixed with a transformed outcome")
        values = Call("to_vector", (Collection("[", (value, other)),))
        return Block(
            (
                *declared,
                Block(expand(fixed, Term, lambda term: _weigh(term, on_point))),
                Block(rest_body),
                *add_to(weight, Call("log_sum_exp", (on_point, on_rest))),
                Assignment(draw, "=", self.sampler.pick(weights, values)),
            )
        )


def _weigh(term: Term, weight: Expr) -> Body:
    return add_to(weight, replace(term, weight=None).amount()) if term.is_likelihood else ()
