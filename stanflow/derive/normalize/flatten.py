"""Splits a program into terms, and inlines the functions that add to the target.

    y ~ normal(mu, s);                      target += normal_lpdf(y | mu, s);
    target += w * (bell_lpdf(a | s) - c);   target += w * normal_lpdf(a | 0, s);
                                            target += -w * c;

Every variable gets a name of its own, so braces that only hide one are dropped.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from stanflow.derive.distributions import FAMILIES, GLMS, density_of, is_discrete
from stanflow.derive.normalize.collectors import without_collectors, without_temporaries
from stanflow.derive.normalize.exits import exits_last, returns_last, without_last
from stanflow.derive.normalize.formulas import written_out
from stanflow.derive.normalize.summaries import name_summaries
from stanflow.derive.normalize.versions import versioned
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, ZERO, Body, expr, number
from stanflow.derive.syntax.elements import element, length
from stanflow.derive.syntax.flat import Flat, local
from stanflow.derive.syntax.flow import (
    adds_to_target,
    bodies,
    header,
    is_check,
    located,
    map_bodies,
    prune,
    root,
)
from stanflow.derive.syntax.scope import INT, REAL, Kind, Scope, kind_of
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Role, Term
from stanflow.language.tree import (
    Assignment,
    Binary,
    Block,
    Call,
    CallStatement,
    Conditional,
    Declaration,
    Expr,
    For,
    ForEach,
    Function,
    If,
    Increment,
    Node,
    Program,
    Return,
    Span,
    Statement,
    Tilde,
    Unary,
    Variable,
)
from stanflow.language.walk import (
    Nodes,
    children,
    declared_by,
    find,
    map_children,
    names,
    rewrite,
    substitute,
    walk,
)


@dataclass(frozen=True)
class _Frame:
    """What each name refers to at a statement, and where a `return` sends its value."""

    values: dict[str, Expr] = field(default_factory=dict)
    counters: frozenset[str] = frozenset()
    result: Term | Expr | None = None
    callers: tuple[str, ...] = ()
    span: Span | None = None
    role: Role | None = None


def flatten(program: Program) -> Flat:
    program = rewrite(replace(program, generated_quantities=()), _with_constants)
    reader = _Reader(Scope(program))
    setup = tuple(written_out(reader.scope, s) for s in reader.top(program.transformed_data))
    reader.finds_rejections = any(map(_rejects, walk(program.functions)))
    transformed = reader.top(program.transformed_parameters)
    model = reader.read(program.model, _Frame())
    for statement, _ in located(transformed + model):
        for call in find(Call, header(statement)):
            if call.name == "target" or adds_to_target(call):
                raise RefusedError(
                    statement.span,
                    f"cannot follow what {call.name}() does with the target here",
                    "call it in a statement of its own, with any `return` last in its branch",
                )
    flat = Flat(program, reader.scope, setup, transformed, model)
    counters = frozenset(reader.counters)

    def split(value: Expr, like: Term) -> Body:
        return reader.terms(value, like, _Frame(counters=counters, span=like.span))

    flat = without_collectors(without_temporaries(flat, split), split)
    flat = flat.map(lambda body: versioned(flat.scope, body))
    setup = versioned(flat.scope, flat.setup)
    flat.scope.transformed_data = tuple(declared_by(setup))
    return name_summaries(replace(flat, setup=setup))


def _with_constants(node: Node) -> Node | None:
    """Replace `_lupdf` and `_lupmf` by `_lpdf` and `_lpmf`, which keep the constants."""
    if isinstance(node, Call | Variable) and re.search(r"_lup[dm]f$", node.name):
        name = node.name[:-4] + node.name[-3:]
        return map_children(replace(node, name=name), lambda n: rewrite(n, _with_constants))
    return None


class _Reader:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.counters: set[str] = set()
        self.finds_rejections = False

    def top(self, body: Body) -> Body:
        """Read a program block, whose top-level variables keep their names."""
        frame = _Frame({name: Variable(name) for name in declared_by(body)})
        return self.read(body, frame, top=True)

    def read(self, body: Body, frame: _Frame, *, top: bool = False) -> Body:
        frame = replace(frame, values=dict(frame.values))
        result: list[Statement] = []
        for statement in exits_last(body):
            for value in header(statement) if self.finds_rejections else ():
                here = replace(frame, span=frame.span or statement.span)
                result += self._rejections(substitute(value, frame.values), here)
            if isinstance(statement, Declaration) and not top:
                result += self._declaration(statement, frame)
            else:
                result += self._statement(statement, frame)
        return tuple(result)

    def _rejections(self, value: Node, frame: _Frame) -> Body:
        """The `reject` statements, inlined, of the user's functions that an expression calls."""
        if not any(map(_rejects, self._reached(value))):
            return ()
        if isinstance(value, Binary) and value.op in ("&&", "||"):
            sides = (value.right, ZERO) if value.op == "&&" else (ONE, value.right)
            value = Conditional(value.left, *sides)
        if isinstance(value, Conditional):
            test, *branches = (self._rejections(part, frame) for part in children(value))
            return *test, *[If(value.condition, *branches)] * any(branches)
        checks = tuple(s for part in children(value) for s in self._rejections(part, frame))
        if not isinstance(value, Call) or density_of(value) or adds_to_target(value):
            return checks
        is_fixed = all(self.scope.is_constant(n) or n in self.counters for n in names(value))
        if is_fixed or self.scope.kind(value).base == "void":
            return checks
        return *checks, *prune(self._inline(value, frame, None) or (), keep=is_check)

    def _declaration(self, declaration: Declaration, frame: _Frame) -> Iterator[Statement]:
        name = declaration.name
        if name in self.scope.declarations or name in self.counters or frame.callers:
            name = self.scope.fresh(name)
        frame.values[declaration.name] = Variable(name)
        read = replace(substitute(declaration, frame.values), name=name)
        yield from self._defined(self.scope.add(read), frame)

    def _defined(self, declaration: Declaration, frame: _Frame) -> Body:
        value, target = declaration.value, Variable(declaration.name)
        if isinstance(value, Call) and adds_to_target(value):
            call = self._inline(value, replace(frame, span=frame.span or declaration.span), target)
            if call:
                return replace(declaration, value=None), *call
        return (declaration,)

    def _statement(self, statement: Statement, frame: _Frame) -> Body:
        if bodies(statement):
            return self._compound(statement, frame)
        statement = substitute(statement, frame.values)
        here = replace(frame, span=frame.span or statement.span)
        outer = frame.result if isinstance(frame.result, Term) else Term(ZERO)
        if isinstance(statement, Tilde | Increment | CallStatement) and statement.role:
            here = replace(here, role=Role(statement.role))
        elif isinstance(statement, Increment) and statement.accumulator == "jacobian":
            here = replace(here, role=Role.PRIOR)
        base = Term(ZERO, within=outer.within, presumed=here.role, span=here.span or statement.span)
        match statement:
            case Declaration():
                return self._defined(statement, frame)
            case Tilde(variate, family, args, truncation):
                call = Call(self._density_name(family, variate), (variate, *args))
                if truncation and (truncation.lower or truncation.upper):
                    return (replace(base, value=call, truncation=truncation),)
                return self.terms(call, base, here)
            case Increment(_, value):
                return self.terms(value, base, here)
            case Return(value) if frame.callers:
                if isinstance(frame.result, Term) and value:
                    return self.terms(value, frame.result, here)
                if isinstance(frame.result, Expr) and value:
                    return (Assignment(frame.result, "=", value, span=base.span),)
                return ()
            case CallStatement(call) if adds_to_target(call):
                inlined = self._inline(call, here, None)
                return (statement,) if inlined is None else inlined
            case Assignment(target, "=", Call() as call) if adds_to_target(call):
                return self._inline(call, here, target) or (statement,)
            case Assignment(target, "=", Binary("+", left, right)) if left == target:
                statement = replace(statement, op="+=", value=right)
        return (replace(statement, span=base.span),)

    def _density_name(self, family: str, variate: Expr) -> str:
        """The function that `~` calls. An unknown family goes by the variate's type."""
        if self.scope.overloads(f"{family}_lpmf") or is_discrete(family):
            return f"{family}_lpmf"
        if self.scope.overloads(f"{family}_lpdf") or family in FAMILIES or family in GLMS:
            return f"{family}_lpdf"
        return family + ("_lpmf" if self.scope.kind(variate).base == "int" else "_lpdf")

    def _compound(self, statement: Statement, frame: _Frame) -> Body:
        statement = map_children(
            statement, lambda n: substitute(n, frame.values) if isinstance(n, Expr) else n
        )
        if isinstance(statement, For | ForEach):
            name = statement.variable
            clash = name in frame.counters or name in self.scope.declarations or frame.callers
            counter = self.scope.fresh(name) if clash or isinstance(statement, ForEach) else name
            self.counters.add(counter)
            value: Expr = Variable(counter)
            if isinstance(statement, ForEach):
                items = statement.container
                if self.scope.kind(items) == Kind("matrix"):
                    items = Call("to_vector", (items,))
                value = element(self.scope, items, value)
                statement = For(name, ONE, length(self.scope, items), statement.body)
            statement = replace(statement, variable=counter)
            frame = replace(
                frame, values=frame.values | {name: value}, counters=frame.counters | {counter}
            )
            statement = replace(statement, body=without_last(exits_last(statement.body)))
        elif isinstance(statement, Block):
            return self.read(statement.body, frame)
        return (map_bodies(statement, lambda body: self.read(body, frame)),)

    def terms(self, value: Expr, like: Term, frame: _Frame) -> Body:
        """The summands of an increment, each with the sign and weight of `like`."""
        scope = self.scope
        if scope.rank(value):
            return (replace(like, value=Call("sum", (value,))),)
        flipped = replace(like, negative=not like.negative)
        match value:
            case Binary("+" | "-" as op, left, right):
                second = like if op == "+" else flipped
                return self.terms(left, like, frame) + self.terms(right, second, frame)
            case Unary("+" | "-" as op, operand):
                return self.terms(operand, like if op == "+" else flipped, frame)
            case Binary("*", left, right) if not scope.rank(left):
                for factor, rest in ((left, right), (right, left)):
                    is_log_density = self._has_density(rest) or log_chance(rest)
                    if is_log_density and not self._has_density(factor):
                        return self.terms(rest, _weighted(like, factor), frame)
            case Conditional(test, then, otherwise):
                branches = (self.terms(branch, like, frame) for branch in (then, otherwise))
                return (If(test, *branches, span=like.span),)
            case Call("reduce_sum" | "reduce_sum_static", (Variable(name), items, _, *shared)):
                whole = Call(name, (items, ONE, length(scope, items), *shared))
                return self.terms(whole, like, frame)
            case Call() if self._worth_inlining(value):
                density = density_of(value)
                if density and density.kind == "density" and not self._is_partial_sum(value):
                    like = replace(like, within=like.within or density.variate)
                if (inlined := self._inline(value, frame, like)) is not None:
                    return inlined
        return () if number(value) == 0 else (replace(like, value=value),)

    def _is_partial_sum(self, call: Call) -> bool:
        """Whether a call has the form that `reduce_sum` gives it. Its variate may be unused."""
        if len(call.args) < 3 or not self.scope.rank(call.args[0]):
            return False
        return call.args[1:3] == (ONE, length(self.scope, call.args[0]))

    def _worth_inlining(self, call: Call) -> bool:
        function = self.scope.function(call)
        if function is None:
            return False
        density = density_of(call)
        if density is None:
            return self._has_density(call) or adds_to_target(call)
        if density.kind != "density":
            return False
        draws = self.scope.overloads(f"{density.family}_rng")
        rank = self.scope.rank(density.variate)
        if any(kind_of(rng.returns).rank == rank for rng in draws) and rank == 0:
            return False
        return self._has_density(function.body) or any(find(For, function.body))

    def _reached(self, nodes: Nodes) -> list[Node]:
        """`nodes` and the bodies of all the user's functions that they lead to."""
        reached, visited = list(walk(nodes)), set()
        for node in reached:
            if isinstance(node, Call | Variable) and node.name not in visited:
                visited.add(node.name)
                reached += walk(function.body for function in self.scope.overloads(node.name))
        return reached

    def _has_density(self, nodes: Nodes) -> bool:
        return any(map(density_of, self._reached(nodes)))

    def _inline(self, call: Call, frame: _Frame, result: Term | Expr | None) -> Body | None:
        function = self.scope.function(call)
        if function is None or function.name in frame.callers or not returns_last(function):
            return None
        values: dict[str, Expr] = {}
        bound: list[Statement] = []
        for argument, value in zip(function.arguments, call.args, strict=True):
            if self.scope.kind(value) == INT and kind_of(argument.type) == REAL:
                if _is_divided(argument.name, function):
                    value = expr("1.0 * x", x=value)
            elif self.scope.rank(value) and not root(value) and not density_of(call):
                bound.append(held := local(self.scope, argument.name, value))
                value = Variable(held.name)
            values[argument.name] = value
        callers = (*frame.callers, function.name)
        inner = replace(frame, values=values, result=result, callers=callers)
        return *bound, *self.read(function.body or (), inner)


def _rejects(node: Node) -> bool:
    return isinstance(node, Call) and node.name == "reject"


def _is_divided(name: str, function: Function) -> bool:
    """Whether an integer passed for this real argument could meet integer division."""
    return any(b.op == "/" and name in names(b) for b in find(Binary, function.body))


def _weighted(term: Term, factor: Expr) -> Term:
    if isinstance(factor, Unary) and factor.op == "-":
        return _weighted(replace(term, negative=not term.negative), factor.operand)
    if number(factor) == 1:
        return term
    return replace(term, weight=Binary("*", term.weight, factor) if term.weight else factor)
