"""Rewrites a program to compute on new rows, and to take its summaries from the fitted rows.

    vector[N] z = x;                vector[N] z = x;
    z -= mean(z);                   vector[N_fitted] z_fitted = x_fitted;
    for (n in 1:N)                  z -= mean(z_fitted);
      total[g[n]] += x[n];          for (n in 1:N) total[g[n]] += x[n];
                                    for (n in 1:N_fitted) total_fitted[g_fitted[n]] += x_fitted[n];
                                    total[1:J_fitted] = total_fitted;

Every variable has a *twin* that holds its value on the fitted rows; unused twins are dropped. A
size is *live* if the new rows change it: the number of rows, a number of groups that gains unseen
ones, or a count of some rows. A value with no live axis is a summary, and is computed from the
twins. In a variable with an axis of groups, so are the elements of the known groups.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from stanflow.derive.distributions import density_of
from stanflow.derive.new_rows.axes import axes, declare, typed
from stanflow.derive.new_rows.liveness import Liveness, counts_in, introduced_by
from stanflow.derive.syntax.build import ONE, Body, at
from stanflow.derive.syntax.flow import (
    Flow,
    all_written,
    bodies,
    header,
    is_check,
    map_bodies,
    outer_writes,
    prune,
    rename,
    written,
)
from stanflow.derive.syntax.scope import INT, Scope, kind_of, plain
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Declaration,
    Expr,
    For,
    ForEach,
    Function,
    If,
    Increment,
    Index,
    Jump,
    Node,
    Program,
    Slice,
    Statement,
    Tilde,
    Type,
    Variable,
)
from stanflow.language.walk import Nodes, children, find, map_children, names, rewrite


@dataclass(frozen=True)
class Lockstep:
    """The rewritten program, and what it needs of the data.

    `copies` names the fitted twin of each data variable whose twin is read. `summarised` are the
    sizes whose groups have values computed from their rows. `learned_from` are the data that have
    no twin but enter the twins' values, and so must not change.
    """

    program: Program
    copies: dict[str, str]
    summarised: frozenset[str]
    learned_from: frozenset[str]


def in_lockstep(
    program: Program,
    rows: str,
    groups: Collection[str] = (),
    *,
    extending: bool = False,
    regrouped: bool = False,
) -> Lockstep:
    """`rows` is the size that counts the rows, and `groups` are those that unseen groups add to.

    With `extending`, the new rows start with the fitted ones. An element such as `y[1]` is then no
    summary, and a count of the rows may size a parameter.
    If `regrouped`, the known groups get other data, so a loop over groups is run for them too.
    """
    program = replace(program, generated_quantities=())
    blocks = (program.transformed_data, program.transformed_parameters, program.model)
    scope = Scope(program)
    writer = _Writer(scope, rows, {size: {size} for size in (rows, *groups)}, [])
    writer.loose = set(scope.parameters)
    writer.extending, writer.regrouped = extending, regrouped
    sizing = counts_in(program.parameters, program.transformed_data)
    counts = counts_in(blocks, blocks)
    writer.counts = counts | sizing if extending else counts - sizing
    data: list[Declaration] = []
    for declaration in program.data:
        if writer.is_live(declaration.name):
            data.append(writer.twin_of(declaration))
        data.append(writer.bounded(declaration))
    copies = dict(writer.twins)
    setup = writer.body(program.transformed_data)
    parameters = tuple(map(writer.bounded, program.parameters))
    transformed, model = writer.body(program.transformed_parameters), writer.body(program.model)
    model = writer.needed(model)
    transformed = writer.needed(transformed, model)
    setup = writer.needed(setup, (parameters, transformed, model))
    read = writer.needed(tuple(data), (setup, parameters, transformed, model))
    given = tuple(each for each in read if isinstance(each, Declaration))
    functions = (*program.functions, *writer.lifted)
    result = Program(functions, given, setup, parameters, transformed, model)
    shared = {d.name for d in program.data} - copies.keys()
    learned_from = _fitted_side(setup + transformed + model, set(writer.twins.values())) & shared
    copies = {name: copy for name, copy in copies.items() if copy in all_written(given)}
    return Lockstep(result, copies, frozenset(writer.summarised), frozenset(learned_from))


def _fitted_side(body: Body, twins: set[str]) -> set[str]:
    """The variables that the twins are computed from, or that a function takes with a twin."""
    calls = (call for call in find(Call, body) if names(call) & twins and not density_of(call))
    inner = [call for call in calls if not any(names(arg) & twins for arg in find(Call, call.args))]
    return Flow(body).sources(*map(Variable, twins), *inner)


class _Writer(Liveness):
    """Rewrites the statements of a program, or of one function, in order.

    `apart` is true inside a loop over new rows, whose twin is written as a separate loop.
    """

    def __init__(
        self, scope: Scope, rows: str, follows: dict[str, set[str]], lifted: list[Function]
    ) -> None:
        super().__init__(scope, rows, follows)
        self.lifted = lifted
        self.twins: dict[str, str] = {}
        self.summarised: set[str] = set()
        self.callers: tuple[str, ...] = ()
        self.apart = self.extending = self.regrouped = False

    # Expressions

    def _fitted(self, value: Expr) -> Expr:
        return rename(value, {n: self.twins[n] for n in names(value) if self._is_twinned(n)})

    def _is_twinned(self, name: str) -> bool:
        return name in self.twins and self.is_live(name)

    def _live[N: Node](self, node: N) -> N:
        """`node` evaluated on the new rows, with its summaries taken from the fitted rows."""
        return rewrite(node, self._summary)

    def _summary(self, node: Node) -> Node | None:
        if isinstance(node, Slice | Type):
            return node
        if not isinstance(node, Expr):
            return None
        if not any(map(self.is_live, names(node))):
            return node
        if self.has_twin(node) and not any(map(density_of, find(Call, node))):
            if self.is_size(node):
                return node
            if not self.along(axes(self.scope, node)) and self._may_summarise(node):
                return self._fitted(node)
        match node:
            case Binary() if self.scope.kind(node) != INT:
                return map_children(node, self._amount)
            case Call("qr_thin_Q", (matrix,)) if self.has_twin(matrix):
                return Binary("/", self._live(matrix), Call("qr_thin_R", (self._fitted(matrix),)))
            case Call() if self.scope.function(node):
                return self._call(node)
        return None

    def _may_summarise(self, value: Expr) -> bool:
        """In an extended series, only a function of a live axis or of its length is a summary."""
        if not self.extending:
            return True
        parts = [part for part in children(value) if isinstance(part, Expr)]
        return not isinstance(value, Index) and any(
            self.changes_with(part) if self.is_size(part) else self.along(axes(self.scope, part))
            for part in parts
        )

    def _amount(self, value: Expr) -> Expr:
        """In arithmetic with reals, as in `x / N`, a size is a summary too."""
        is_summary = self.is_size(value) and self.has_twin(value)
        return self._fitted(value) if is_summary else self._live(value)

    def _increment(self, value: Expr) -> Expr:
        """Rewrite what is added to the target, where a sum over rows is not a summary."""
        is_term = isinstance(value, Call) and (density_of(value) or self.scope.function(value))
        if is_term or self.scope.rank(value):
            return self._live(value)
        return map_children(value, self._increment)

    def _call(self, call: Call) -> Call:
        """Call a copy of a function that summarises its arguments, passing their twins as well."""
        function, live = self.scope.function(call), map_children(call, self._live)
        assert function is not None and function.body is not None
        if function.name in self.callers:
            return live
        scope = Scope(Program(functions=tuple(self.scope.functions)))
        scope.taken = self.scope.taken
        inner = _Writer(scope, self.rows, {}, self.lifted)
        inner.counts = counts_in(function.body, function.body)
        inner.callers = (*self.callers, function.name)
        pairs = list(zip(function.arguments, call.args, strict=True))
        for argument, value in pairs:
            name, sizes = argument.name, axes(self.scope, value)
            if not any(map(self.is_live, names(value))):
                sizes = (ONE,) * len(sizes)
            marks = tuple(Variable(f"<{name} {axis}>") for axis in range(len(sizes)))
            scope.add(Declaration(typed(kind_of(argument.type).base, marks), name))
            along = zip(marks, map(self.changes_with, sizes), strict=True)
            inner.follows |= {mark.name: size_names for mark, size_names in along if size_names}
            if self.is_size(value) and self.changes_with(value):
                inner.follows[name] = self.changes_with(value)
            if not self.has_twin(value) or (density_of(call) and value is call.args[0]):
                inner.loose.add(name)
            elif inner.is_live(name):
                inner.twins[name] = scope.fresh(f"{name}_fitted")
        body = inner.needed(inner.body(function.body))
        twinned = [(a, value) for a, value in pairs if inner.twins.get(a.name) in names(body)]
        if not twinned:
            return live
        added = (replace(a, name=inner.twins[a.name]) for a, _ in twinned)
        arguments = (*function.arguments, *added)
        name = f"new_{function.name}"
        while name in scope.taken:
            name = f"new_{name}"
        scope.taken.add(name)
        self.lifted.append(replace(function, name=name, arguments=arguments, body=body))
        return Call(name, (*live.args, *(self._fitted(value) for _, value in twinned)))

    # Statements

    def body(self, body: Body) -> Body:
        return tuple(new for statement in body for new in self._statement(statement))

    def needed(self, body: Body, later: Nodes = ()) -> Body:
        """`body` without the twins that neither it nor the `later` statements read."""
        twins = set(self.twins.values())
        return prune(body, names(later) & twins, lambda s: not written(s) & twins)

    def twin_of(self, declaration: Declaration) -> Declaration:
        if declaration.name not in self.twins:
            self.twins[declaration.name] = self.scope.fresh(f"{declaration.name}_fitted")
        return rename(replace(declaration, type=plain(declaration.type), value=None), self.twins)

    def bounded(self, declaration: Declaration) -> Declaration:
        ends = ("lower", "upper", "offset", "multiplier")
        given = {end: getattr(declaration.type, end) for end in ends}
        live = {end: value and self._live(value) for end, value in given.items()}
        return replace(declaration, type=replace(declaration.type, **live))

    def _statement(self, statement: Statement) -> Iterator[Statement]:
        declare(self.scope, statement)
        self.forget(introduced_by(statement))
        match statement:
            case Declaration() | Assignment():
                yield from self._store(statement)
            case Increment(_, value) if not self.apart:
                # Drop a constant that was summed over the fitted rows: it belongs to no new row.
                is_constant = names(value) and self.has_twin(value) and not self.changes_with(value)
                if self.extending or not is_constant:
                    yield replace(statement, value=self._increment(value))
            case Tilde(truncation=Slice() as ends):
                yield replace(self._live(statement), truncation=map_children(ends, self._live))
            case _ if bodies(statement):
                yield from self._compound(statement)
            case _:
                yield self._live(statement)

    def _store(self, statement: Declaration | Assignment) -> Iterator[Statement]:
        targets, value = written(statement), statement.value
        name = min(targets)
        if value is None:
            live = None
        elif self.is_count(name):
            live = value
            if sizes := self.changes_with(value):
                self.follows[name] = sizes
        elif self.apart or not self.has_twin(statement) or any(map(self.is_live, targets)):
            live = self._live(value)
        else:
            live = self._fitted(value)
        if not self.has_twin(statement) or (self.apart and self.is_live(name)):
            self.loose |= targets
        bounded = self.bounded(statement) if isinstance(statement, Declaration) else statement
        yield replace(bounded, value=live)  # type: ignore[arg-type]
        twin = self._twin(statement)
        if not self.apart:
            yield from twin
            if value and self.rows in self.changes_with(value):
                yield from self._known_groups(name, of_rows=True)

    def _twin(self, statement: Statement) -> Body:
        """What a statement computes from the data alone, for the fitted rows."""
        match statement:
            case Declaration(_, name, value):
                twin = self.twin_of(statement)
                if value and name not in self.loose:
                    twin = replace(twin, value=rename(value, self.twins))
                return (twin,)
            case Assignment() if not written(statement) & self.loose:
                return (rename(statement, self.twins),)
            case _ if bodies(statement) or isinstance(statement, Jump):
                copied = map_bodies(statement, lambda b: tuple(t for s in b for t in self._twin(s)))
                return (rename(copied, self.twins),)
        return ()

    def _known_groups(self, name: str, *, of_rows: bool) -> Body:
        """Copy the fitted values of a group-level variable into the known groups' elements."""
        along = self.changes_with(Variable(name))
        if not along or self.rows in along or name in self.loose or name in self.follows:
            return ()
        self.summarised |= along if of_rows else set()
        sizes = self.scope.shape_of(name)
        fitted = (Slice(ONE, rename(size, self.twins)) for size in sizes)
        return (Assignment(at(name, fitted), "=", Variable(self.twins[name])),)

    def _compound(self, statement: Statement) -> Iterator[Statement]:
        self.mark_loose(statement)
        if isinstance(statement, If):
            test = statement.condition
            only_checks = all(map(is_check, statement.then + statement.otherwise))
            on_side = self._fitted if self.has_twin(statement) and only_checks else self._live
            statement = replace(statement, condition=on_side(test))
        along = self.along(header(statement))
        if isinstance(statement, ForEach):
            along = self.along(axes(self.scope, statement.container)[:1])
        if not along:
            yield map_bodies(statement, self.body)
        elif self.apart:
            self.loose |= introduced_by(statement) | outer_writes(statement)
            yield map_bodies(statement, self.body)
        elif (
            isinstance(statement, For)
            and self.rows in self.along(find(Variable, statement)) - along
        ):
            fitted = self._fitted(statement.upper)
            self.summarised |= along
            yield map_bodies(replace(statement, upper=fitted), self.body)
            yield from self._apart(replace(statement, lower=Binary("+", fitted, ONE)), twin=False)
        else:
            yield from self._apart(statement, twin=True)

    def _apart(self, statement: Statement, *, twin: bool) -> Iterator[Statement]:
        """A loop over new rows or groups, its twin, and the summaries that the twin gathers."""
        changed, loose = outer_writes(statement), set(self.loose)
        self.follows |= {name: {self.rows} for name in changed if self.is_count(name)}
        self.loose, self.apart = loose | changed | introduced_by(statement), True
        live = map_bodies(statement, self.body)
        self.loose, self.apart = loose, False
        summaries = {name for name in changed - loose if not self.is_live(name)}
        wanted = changed - summaries
        kept = prune((live,), keep=lambda s: not written(s) or bool(written(s) & wanted))
        yield from kept
        yield from self._twin(statement) if twin else ()
        for name in sorted(summaries - all_written(kept)):
            yield Assignment(Variable(name), "=", Variable(self.twins[name]))
        reads_rows = self.rows in self.along(find(Variable, statement))
        for name in sorted(wanted) if reads_rows or summaries or not self.regrouped else ():
            yield from self._known_groups(name, of_rows=self.rows in self.along(header(statement)))
