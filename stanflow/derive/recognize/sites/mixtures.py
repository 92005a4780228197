"""Reading terms as a composite law: weights, mixtures, and point masses beside a density.

    if (y[n] == 0)                          PointMasses(
      target += log(p);                       points=((0, [log(p)]),),
    else                                      rest=Steps([log1m(p)], Family(gamma)))
      target += log1m(p)
        + gamma_lpdf(y[n] | a, b);

Each function gives None for what it does not understand.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import product

from stanflow.derive.distributions import density_of
from stanflow.derive.normalize.scalarise import vectorised
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import accesses, variates
from stanflow.derive.syntax.build import ONE, ZERO, Body, expr, negate, number
from stanflow.derive.syntax.flow import expand, map_bodies, reads, root
from stanflow.derive.syntax.scope import INT
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Collection,
    Conditional,
    Expr,
    If,
    Index,
    Literal,
    Node,
    Slice,
    Statement,
    Unary,
    Variable,
)
from stanflow.language.walk import Nodes, find, map_children, rewrite

_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
_OPERATIONS: dict[str, Callable[[float, float], float]] = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}


class Mixtures:
    def __init__(self, model: Observations) -> None:
        self.model, self.scope = model, model.scope
        self.holders = {name for name in model.dependence.holders if self.described(Variable(name))}

    def described(self, value: Expr) -> list[Expr]:
        """The functions of outcomes that have densities in `value`, or in what it reads."""
        candidates = variates(self.scope, self.model.dependence.feeding(value))
        return list(filter(self.model.is_observed, candidates))

    def holds_density(self, nodes: Nodes) -> bool:
        is_direct = any(map(self.model.is_observed, variates(self.scope, nodes)))
        return is_direct or any(variable.name in self.holders for variable in find(Variable, nodes))

    def part(self, value: Expr) -> laws.Part | None:
        """The law of an expression that contains a density of the observation."""
        if (density := density_of(value)) and density.kind == "density":
            plain = self.model.transform(density.variate) and not self.holds_density(density.args)
            return laws.Family(density) if plain and not vectorised(self.scope, density) else None
        match value:
            case _ if (name := root(value)) in self.holders:
                return laws.Stored(value) if self.is_readable(str(name)) else None
            case Binary("+" | "-" as op, left, right):
                if not self.holds_density(right):
                    return _weighted(right if op == "+" else negate(right), self.part(left))
                if op == "+" and not self.holds_density(left):
                    return _weighted(left, self.part(right))
            case Collection("[" | "{", items):
                parts = [law for item in items if (law := self.part(item))]
                return laws.Components(tuple(parts)) if len(parts) == len(items) else None
            case Unary("'", operand) | Call("to_vector", (operand,)):
                return self.part(operand)
            case Call("log_mix", (share, first, second)):
                return self.part(
                    expr("log_sum_exp(log(p) + a, log1m(p) + b)", p=share, a=first, b=second)
                )
            case Call("log_mix", (shares, each)) if self.scope.rank(each) == 1:
                return self.part(expr("log_sum_exp(log(p) + a)", p=shares, a=each))
            case Call("log_sum_exp", args):
                each = Collection("[", args) if len(args) == 2 else args[0]
                components = self.part(each) if self.scope.rank(each) == 1 else None
                return laws.Mixture(components) if components else None
        return None

    def is_readable(self, name: str) -> bool:
        """Whether each element of a variable holds one law, times weights."""
        definitions = self.model.flow.definitions[name]
        holding = [d for d in definitions if self.holds_density(d.value)]
        added = [d for d in holding if d.op != "="]
        return (
            all(d.op in ("=", "+=", "-=") for d in definitions)
            and name not in self.model.flow.sources(*(d.value for d in holding))
            and (not added or (len(holding) == 1 and added[0].op == "+="))
            and all(self.part(definition.value) for definition in holding)
        )

    def composite(self, body: Body) -> laws.Composite | None:
        """The law of statements that add exactly one density of the observation on every path."""
        holding = [k for k, s in enumerate(body) if any(map(self.holds_density, _values(s)))]
        if len(holding) != 1:
            return None
        (k,) = holding
        law: laws.Composite | None = None
        match body[k]:
            case Term(value, False, None, truncation):
                law = self.part(value)
                if truncation and isinstance(law, laws.Family):
                    law = laws.Family(law.density, truncation)
            case If(test, then, otherwise):
                first, second = self.composite(then), self.composite(otherwise)
                law = laws.Branch(test, first, second) if first and second else None
        return laws.Steps(body[:k], law, body[k + 1 :]) if law and len(body) > 1 else law

    def point_masses(self, owner: Expr, body: Body) -> tuple[laws.PointMasses, Body] | None:
        """The law of statements that single out one or two values, and what runs for others."""
        body = tuple(rewrite(s, lambda node: self._tested(node, owner)) for s in body)
        tests = [test for test in find(Binary, body) if _is_test(test, owner)]
        values = list(dict.fromkeys(test.right for test in tests))
        discrete = self.scope.kind(owner) == INT
        of_zero = all(test.right == ZERO and test.op not in ("<", ">=") for test in tests)
        if not values or len(values) > 2 or (discrete and not of_zero):
            return None
        # Each value lies below the rest, or above it. A test by `==` does not say which.
        for sides in product((-1,) if discrete else (-1, 1), repeat=len(values)):
            side = dict(zip(values, sides, strict=True))
            rest = self.composite(others := _specialised(body, owner, side, None))
            points = tuple((value, _specialised(body, owner, side, value)) for value in values)
            if rest and (discrete or not any(self.holds_density(terms) for _, terms in points)):
                ends = {side[t.right]: t.right for t in tests if t.op not in ("==", "!=")}
                window = Slice(ONE, None) if discrete else Slice(ends.get(-1), ends.get(1))
                strict = any(_is_strict(test, side[test.right]) for test in tests)
                return laws.PointMasses(points, rest, window, strict), others
        return None

    def _tested(self, node: Node, owner: Expr) -> Node | None:
        """Rewrite each test of the observation as `owner <op> value`, inlining its indicators."""
        model = self.model

        def inner(part: Node) -> Node:
            return rewrite(part, lambda below: self._tested(below, owner))

        if isinstance(node, Assignment):
            return map_children(node, lambda part: part if part is node.target else inner(part))
        if isinstance(node, Index | Variable) and root(node) in model.from_outcomes - self.holders:
            meaning = model.references.meaning(node)
            return inner(meaning) if meaning != node and owner in accesses(meaning) else node
        if not isinstance(node, If | Conditional | Unary | Binary):
            return None
        match changed := map_children(node, inner):
            case If(test) | Conditional(test) if test == owner:
                return map_children(
                    changed, lambda n: Binary("!=", owner, ZERO) if n is test else n
                )
            case Unary("!", operand) if operand == owner:
                return Binary("==", owner, ZERO)
            case Binary(op, left, right) if op in _MIRRORED and owner in (left, right):
                op, value = (op, right) if left == owner else (_MIRRORED[op], left)
                if self.scope.kind(owner) == INT and number(value) == 1 and op in ("<", ">="):
                    op, value = {"<": "<=", ">=": ">"}[op], ZERO
                value = ZERO if number(value) == 0 else value
                fixed = not (reads([value]) & model.from_outcomes - model.dependence.summaries)
                return Binary(op, owner, value) if fixed else changed
        return changed


def _values(statement: Statement) -> Iterator[Expr]:
    return (term.value for term in find(Term, statement))


def _weighted(log_weight: Expr, law: laws.Part | None) -> laws.Part | None:
    return laws.Weighted(log_weight, law) if law else None


def _is_test(node: Node, owner: Expr) -> bool:
    return isinstance(node, Binary) and node.op in _MIRRORED and node.left == owner


def _is_strict(test: Binary, side: int) -> bool:
    """Whether a test counts its limit among the rest, and not with the values on that `side`."""
    return test.op in (("<", ">=") if side < 0 else (">", "<="))


def _specialised(body: Body, owner: Expr, side: dict[Expr, int], point: Expr | None) -> Body:
    """The statements that run if the observation is at `point`, or else at none of the points."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, Binary) and _is_test(node, owner):
            # What `y < limit` censors lies beyond the limit, and is replicated at it.
            away = side[node.right]
            beyond = away * _is_strict(node, away)
            return _truth(_OPERATIONS[node.op](beyond if node.right == point else -away, 0))
        if point and node == owner:
            return point
        match changed := map_children(node, lambda part: rewrite(part, rule)):
            case Unary("!", Literal(text)):
                return _truth(not float(text))
            case Binary(op, Literal(left), Literal(right)) if op in _OPERATIONS:
                return _truth(_OPERATIONS[op](float(left), float(right)))
            case Conditional(Literal(text), then, otherwise):
                return then if float(text) else otherwise
        return changed

    def taken(branch: If) -> Body:
        if (truth := number(branch.condition)) is None:
            return (map_bodies(branch, lambda inner: expand(inner, If, taken)),)
        return expand(branch.then if truth else branch.otherwise, If, taken)

    return expand(tuple(rewrite(statement, rule) for statement in body), If, taken)


def _truth(holds: float) -> Expr:
    return ONE if holds else ZERO
