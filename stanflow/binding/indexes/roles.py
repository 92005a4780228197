"""Finding out whether a program treats an index's groups as exchangeable, ordered, or numbers.

Groups are exchangeable when renumbering them leaves the model as it is. That holds if positions
only ever pick elements and are compared for equality, and no element depends on its neighbour. One
pass follows the positions, and the containers that they pick from, through the program.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from stanflow.binding.data_block import declarations
from stanflow.binding.indexes.loops import loop_carried, visits_pairs
from stanflow.binding.indexes.traits import Length, Role, Traits
from stanflow.binding.operators import COMPARISONS
from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.derive.syntax.build import ONE, ZERO
from stanflow.derive.syntax.flow import all_written, root
from stanflow.derive.syntax.scope import shape
from stanflow.language import tree
from stanflow.language.walk import find, names

# Stan's functions whose result depends on the order within a container, or that count up to a size.
_ALONG = (
    *("cumulative_sum", "tail", "segment", "block", "sub_col", "sub_row", "reverse"),
    *("fft", "inv_fft", "hmm_", "gaussian_dlm_obs", "ode_", "integrate_ode", "dae"),
)
_UP_TO = ("linspaced_", "csr_")
_FILLING = ("rep_", "zeros_", "ones_", "identity_matrix")
_REDUCING = SUMMARIES | {"sum", "prod", "dot_self", "dot_product", "log_sum_exp"}
_LENGTHS = {"size": 0, "num_elements": 0, "dims": 0, "rows": 0, "cols": -1}
_MESSAGES = ("print", "reject", "fatal_error")
_TWO = tree.Literal("2")


@dataclass(frozen=True)
class IndexUse:
    """How a program uses an index.

    `line` is the line that gives it its role. `named` are the positions that the program singles
    out, such as the 2 of `a[2]`. `ordinal` says that the index is an ordered outcome.
    """

    role: Role = Role.EXCHANGEABLE
    line: int = 0
    named: frozenset[tree.Expr] = frozenset()
    ordinal: bool = False

    def why(self) -> str:
        if self.ordinal:
            return f"line {self.line} takes it as an ordered outcome"
        does = "uses it as a number" if self.role == Role.NUMBER else "relies on its order"
        return f"line {self.line} {does}"


def index_use(program: tree.Program, index: str) -> IndexUse:
    """How `program` uses an index, any other index into the same size, and what they pick from."""
    sizes = declarations.indexes(program)
    size = sizes.get(index)
    indexes = [name for name in sizes if sizes[name] == size] if size else [index]
    axis = [tree.Variable(size)] if size else declarations.lengths_picked(program, index)
    return _RoleFinder(program, indexes, axis).read()


def row_use(program: tree.Program, size: str) -> IndexUse:
    """Whether `program` relies on the order of the rows that `size` counts, as a series does."""
    return _RoleFinder(program, (), [tree.Variable(size)]).read()


_Scope = dict[str, Traits]


class _RoleFinder:
    """Walks a program, computing the `Traits` of each expression and the role that they imply.

    `axis` has the expressions that count the groups, and `integers` the variables that can hold a
    position. `shifts` has the distances from a position at which the current iteration has picked
    from each container, with those that span all the groups together under None. `calls` has the
    results of the user's functions. `Role.EXCHANGEABLE` is false, so an integer that is no known
    position fails a test of its `numeric_role`, as a real does.
    """

    def __init__(
        self, program: tree.Program, indexes: Collection[str], axis: Collection[tree.Expr]
    ) -> None:
        self.program, self.indexes, self.axis = program, indexes, tuple(axis)
        self.data = {declaration.name for declaration in program.data}
        self.integers: set[str] = set()
        self.use = IndexUse()
        self.line = 0
        self.generating = False
        self.cuts: set[bool] = set()  # for each partial slice, whether it leaves out the first
        self.calls: dict[tuple[object, ...], Traits] = {}
        self.shifts: dict[str | None, set[int | None]] | None = None

    def read(self) -> IndexUse:
        program, scope = self.program, _Scope()
        self.run((*program.data, *program.transformed_data, *program.parameters), scope)
        self.run((*program.transformed_parameters, tree.Block(program.model)), scope)
        self.generating, self.cuts = True, set()
        self.run(program.generated_quantities, scope)
        return self.use

    def raise_role(self, role: Role | None) -> None:
        """Record that the current line relies on `role`, if that is more than was known."""
        if role is not None and role > self.use.role:
            self.use = replace(self.use, role=role, line=self.line)

    def single_out(self, *positions: tree.Expr) -> None:
        self.use = replace(self.use, named=self.use.named | {*positions})

    def as_numbers(self, exprs: Iterable[tree.Expr | None], scope: _Scope) -> None:
        for expr in filter(None, exprs):
            self.raise_role(self.value(expr, scope).numeric_role)

    def run(self, statements: Iterable[tree.Statement], scope: _Scope) -> None:
        for statement in statements:
            self.line = statement.span.line
            match statement:
                case tree.Declaration():
                    self.declare(statement, scope)
                case tree.Assignment(target, op, value):
                    self.value(target, scope, unordered=True)
                    result = value if op == "=" else tree.Binary(op[:-1], target, value)
                    self.assign(root(target), self.value(result, scope), scope)
                case tree.Tilde(variate, distribution, args, truncation):
                    self.call(f"{distribution}_lpdf", (variate, *args), scope)
                    ends = (truncation.lower, truncation.upper) if truncation else ()
                    self.as_numbers(ends, scope)
                case tree.Increment(_, value):
                    self.as_numbers([value], scope)
                case tree.CallStatement(call) if call.name not in _MESSAGES:
                    self.value(call, scope)
                case tree.Return(tree.Expr() as value):
                    returned = self.value(value, scope)
                    scope["return"] = scope.get("return", returned).join(returned)
                case tree.If(condition, then, otherwise):
                    self.value(condition, scope)
                    self.run((*then, *otherwise), scope)
                case tree.For():
                    self.loop(statement, scope)
                case tree.ForEach(variable, container, body):
                    whole = self.value(container, scope)
                    scope[variable] = replace(whole, axes=whole.axes[1:])
                    if whole.by_group and self.carries_state(variable, body):
                        self.raise_role(Role.ORDERED)
                    self.run(body, scope)
                case tree.While(condition, body):
                    self.value(condition, scope)
                    counters = names(condition) & all_written(body)
                    picking = (name for name in counters if self.picks_groups(name, body, scope))
                    if counter := min(picking, default=None):
                        if self.carries_state(counter, body):
                            self.raise_role(Role.ORDERED)
                        scope[counter] = Traits(numeric_role=self.counter_role)
                    self.iterate(body, scope)
                case tree.Block(body):
                    self.run(body, scope)

    def declare(self, declaration: tree.Declaration, scope: _Scope) -> None:
        name, declared = declaration.name, declaration.type
        axes = tuple(self.length(extent, scope) for extent in shape(declared))
        if "ordered" in declared.name and axes[-1] != Length.OTHER:
            self.raise_role(Role.ORDERED)
        self.as_numbers((declared.lower, declared.upper), scope)
        value = Traits() if declaration.value is None else self.value(declaration.value, scope)
        if declared.name != "int":
            self.integers.discard(name)
            self.raise_role(value.numeric_role)
            scope[name] = Traits(axes)
            return
        self.integers.add(name)
        if name in self.indexes:
            value = Traits(numeric_role=Role.NUMBER)
        elif tree.Variable(name) in self.axis:
            value = Traits(length=Length.WHOLE)
        elif name not in self.data and value.numeric_role is None and value.length == Length.OTHER:
            value = Traits(numeric_role=Role.EXCHANGEABLE)  # It may later hold a position.
        scope[name] = replace(value, axes=axes)

    def assign(self, name: str | None, value: Traits, scope: _Scope) -> None:
        if name is None or name not in self.integers or name not in scope:
            self.raise_role(value.numeric_role)
        elif value.length != Length.OTHER:
            scope[name] = replace(value, axes=scope[name].axes)
        else:
            scope[name] = replace(scope[name].join(value), axes=scope[name].axes)

    def length(self, expr: tree.Expr, scope: _Scope) -> Length:
        return Length.WHOLE if expr in self.axis else self.value(expr, scope).length

    def loop(self, loop: tree.For, scope: _Scope) -> None:
        over_groups = self.length(loop.upper, scope) != Length.OTHER
        if self.indexes and loop.lower in (ONE, _TWO):
            over_groups |= self.picks_groups(loop.variable, loop.body, scope)
        bounds_vary = any(self.value(end, scope).numeric_role for end in (loop.lower, loop.upper))
        if bounds_vary:
            bounds = names((loop.lower, loop.upper)) & scope.keys()
            counters = {n for n in bounds if scope[n].numeric_role and not scope[n].axes}
            ordered = not (counters and (self.generating or visits_pairs(loop, counters)))
        else:
            ordered = over_groups and (
                loop.lower not in (ONE, _TWO) or self.carries_state(loop.variable, loop.body)
            )
        if ordered:
            self.raise_role(Role.ORDERED)
            self.single_out(loop.lower)
        role = self.counter_role if over_groups or bounds_vary else Role.EXCHANGEABLE
        scope[loop.variable] = Traits(numeric_role=role)
        self.iterate(loop.body, scope)

    @property
    def counter_role(self) -> Role:
        """What a program relies on if it computes with the counter of a loop over the groups.

        Without an index, the positions are row numbers, and the counter is the number itself.
        """
        return Role.ORDERED if self.indexes else Role.NUMBER

    def picks_groups(self, counter: str, body: Sequence[tree.Statement], scope: _Scope) -> bool:
        """Whether a loop runs along the groups, though its end may be another size."""
        return any(
            index == tree.Variable(counter) and axis == Length.WHOLE
            for picked in find(tree.Index, body)
            if isinstance(picked.base, tree.Variable) and picked.base.name in scope
            for index, axis in zip(picked.indices, scope[picked.base.name].axes, strict=False)
        )

    def iterate(self, body: Sequence[tree.Statement], scope: _Scope) -> None:
        """Walk one iteration. Two shifts from one position are a lag only within an iteration."""
        outer = self.shifts
        self.shifts = defaultdict(set) if outer is None else outer
        self.run(body, scope)
        self.shifts = outer

    def carries_state(self, counter: str, body: Sequence[tree.Statement]) -> bool:
        # In generated quantities, and in a loop over rows, an integer only says where to write.
        ignored = self.integers if self.generating or not self.indexes else ()
        return bool(loop_carried(counter, body, extremes=not self.generating) - {*ignored})

    def value(self, expr: tree.Expr, scope: _Scope, *, unordered: bool = False) -> Traits:
        """The traits of `expr`.

        `unordered` says that its elements are only summed, or are all treated alike.
        """
        match expr:
            case tree.Variable(name):
                return scope.get(name, Traits())
            case tree.Index(base, indices):
                return self.pick(base, indices, scope, unordered)
            case tree.Call(name, args):
                return self.call(name, args, scope, unordered=unordered)
            case tree.Binary(op, left, right) if op in COMPARISONS:
                self.compare(op, left, right, scope)
            case tree.Binary("&&" | "||", left, right):
                self.joined((left, right), scope)
            case tree.Binary():
                return self.arithmetic(expr, scope)
            case tree.Unary(op, operand):
                value = self.value(operand, scope)
                if op != "!":
                    return replace(value, axes=value.axes[:: -1 if op == "'" else 1], shift=None)
            case tree.Conditional(condition, then, otherwise):
                self.value(condition, scope)
                return self.value(then, scope).join(self.value(otherwise, scope))
            case tree.Collection(_, items):
                value = self.joined(items, scope)
                return replace(value, axes=(Length.OTHER, *value.axes))
            case tree.Projection(base):
                return replace(self.value(base, scope), axes=())
        return Traits()

    def joined(self, exprs: Iterable[tree.Expr], scope: _Scope) -> Traits:
        return reduce(Traits.join, (self.value(expr, scope) for expr in exprs), Traits())

    def arithmetic(self, expr: tree.Binary, scope: _Scope) -> Traits:
        left, right = self.value(expr.left, scope), self.value(expr.right, scope)
        result = replace(left.join(right), shift=None)
        if expr.op == "-" and bool(left.numeric_role) != bool(right.numeric_role):
            self.single_out(expr.right if left.numeric_role else expr.left)
        match expr:
            case tree.Binary("+" | "-" as op, _, tree.Literal(step)) if step.isdigit():
                if expr.left in self.axis:
                    return Traits(length=Length.RELATED)
                if left.shift is not None:
                    return replace(result, shift=left.shift + int(op + step))
            case tree.Binary("*") if left.axes and right.axes:
                return replace(result, axes=left.axes[:-1] + right.axes[1:])
        return result

    def compare(self, op: str, left: tree.Expr, right: tree.Expr, scope: _Scope) -> None:
        a, b = self.value(left, scope), self.value(right, scope)
        for position, other, against in ((a, b, right), (b, a, left)):
            if not position.numeric_role:
                continue
            at_an_end = against in (ZERO, ONE, *self.axis)
            harmless = op in ("==", "!=") or at_an_end or (self.generating and other.numeric_role)
            if not other.numeric_role:
                self.single_out(against)
            if position.shift != 0 or not harmless:
                self.raise_role(Role.ORDERED if other.numeric_role else position.numeric_role)

    def pick(
        self, base: tree.Expr, indices: Sequence[tree.Expr], scope: _Scope, unordered: bool
    ) -> Traits:
        """The traits of `base[indices]`."""
        whole = self.value(base, scope)
        axes = (*whole.axes, *[Length.OTHER] * (len(indices) - len(whole.axes)))
        if isinstance(base, tree.Call) and base.name == "dims":
            return Traits(length=whole.length)
        kept: list[Length] = []
        for index, axis in zip(indices, axes, strict=False):
            if isinstance(index, tree.Slice):
                kept.append(self.slice(index, axis, scope, unordered))
                continue
            position = self.value(index, scope)
            kept += position.axes
            written_aside = unordered and position.shift is not None
            if axis == Length.OTHER:
                looked_up = root(base) in self.data and position.numeric_role == Role.NUMBER
                if position.shift != 0 or looked_up:
                    self.raise_role(position.numeric_role)
            elif position.numeric_role is None:
                self.single_out(index)
            elif axis == Length.WHOLE and position.shift != 0 and not written_aside:
                self.raise_role(Role.ORDERED)
            elif self.shifts is not None and position.numeric_role:
                # `a[j + 1] = raw[j]` only skips a reference. Beside `a[j]` it is a lag.
                shifts = self.shifts[None if axis == Length.WHOLE else root(base)]
                shifts.add(position.shift)
                if len(shifts) > 1:
                    self.raise_role(Role.ORDERED)
        return replace(whole, axes=(*kept, *axes[len(indices) :]))

    def slice(self, part: tree.Slice, axis: Length, scope: _Scope, unordered: bool) -> Length:
        """The length of a slice. Slicing the groups makes them ordered, with two exceptions.

        A slice may take all groups. Where its order does not matter, it may leave out the first or
        last.
        """
        ends = [end for end in (part.lower, part.upper) if end]
        traits = self.joined(ends, scope)
        if axis == Length.OTHER:
            self.raise_role(traits.numeric_role)
            return axis
        self.single_out(*(end for end in ends if not isinstance(end, tree.Literal)))
        upper = axis if part.upper is None else self.length(part.upper, scope)
        if part.lower in (None, ONE) and upper == axis:
            return axis
        self.cuts.add(part.lower == _TWO)
        alone = unordered or (self.generating and len(self.cuts) == 1)
        if not (alone and part.lower in (None, ONE, _TWO) and upper != Length.OTHER):
            self.raise_role(Role.ORDERED)
        return Length.RELATED

    def call(
        self, name: str, args: Sequence[tree.Expr], scope: _Scope, *, unordered: bool = False
    ) -> Traits:
        match name, args:
            case "head", [container, count]:
                return self.pick(container, [tree.Slice(None, count)], scope, unordered)
            case "tail", [container, count] if self.length(count, scope) == Length.RELATED:
                return self.pick(container, [tree.Slice(_TWO, None)], scope, unordered)
            case "row" | "rank", [container, i]:
                return self.pick(container, [i], scope, False)
            case "col", [matrix, j]:
                return self.pick(matrix, [tree.Slice(None, None), j], scope, False)
            case "reduce_sum" | "reduce_sum_static", [tree.Variable(partial), sliced, _, *shared]:
                return self.call(partial, (sliced, ONE, ONE, *shared), scope)
        stem, _, suffix = name.rpartition("_")
        density = suffix in ("lpdf", "lpmf", "lupdf", "lupmf")
        spellings = (f"{stem}_lpdf", f"{stem}_lpmf") if density else (name,)
        definitions = [
            function
            for function in self.program.functions
            if function.name in spellings and function.body and len(function.arguments) == len(args)
        ]
        summed = not definitions and (density or name == "sum")
        values = [self.value(a, scope, unordered=summed and not k) for k, a in enumerate(args)]
        if definitions:
            return reduce(Traits.join, (self.enter(function, values) for function in definitions))
        if density and self.lags(args[0], args[1:], scope):
            self.raise_role(Role.ORDERED)
        sized = zip(args, values, strict=True)
        values = [replace(v, length=Length.WHOLE) if a in self.axis else v for a, v in sized]
        return self.builtin(name, density, values)

    def lags(self, variate: tree.Expr, args: Sequence[tree.Expr], scope: _Scope) -> bool:
        """Whether each element of a shorter vector depends on a full-length unknown: a lag."""
        axes = scope.get(str(root(variate)), Traits()).axes
        counters = {name for name in names(variate) if scope.get(name, Traits()).numeric_role}
        return Length.RELATED in axes and any(
            root(picked) not in self.data
            and Length.WHOLE in scope.get(str(root(picked)), Traits()).axes
            and names(picked.indices) & counters
            for picked in find(tree.Index, args)
        )

    def enter(self, function: tree.Function, values: Sequence[Traits]) -> Traits:
        """The traits of a user function's result. It is walked once for each kind of call."""
        scope: _Scope = {}
        for argument, value in zip(function.arguments, values, strict=True):
            if argument.type.name != "int":
                self.raise_role(value.numeric_role)
            scope[argument.name] = replace(value, shift=0 if value.shift == 0 else None)
        key = (function.span.start, *scope.values())
        if key not in self.calls:
            self.calls[key] = Traits()  # what a recursive call finds
            outside = self.line, self.shifts, self.integers
            self.shifts, self.integers = None, set()
            if any(find(tree.For, function)) or any(find(tree.While, function)):
                self.run(function.body or (), scope)
            else:
                self.iterate(function.body or (), scope)
            self.line, self.shifts, self.integers = outside
            self.calls[key] = scope.get("return", Traits())
        return self.calls[key]

    def builtin(self, name: str, density: bool, values: Sequence[Traits]) -> Traits:
        first = values[0] if values else Traits()
        if name in _LENGTHS:
            return Traits(length=first.axes[_LENGTHS[name]] if first.axes else Length.OTHER)
        if name == "max" and len(values) == 1 and first.numeric_role:
            return Traits(length=Length.WHOLE)
        if density and name.startswith(("categorical", "ordered_")) and first.shift == 0:
            if first.numeric_role and name.startswith("ordered_"):
                self.raise_role(Role.ORDERED)
                self.use = replace(self.use, ordinal=True, line=self.line)
            values = values[1:]
        sizes = tuple(value.length for value in values if value.length != Length.OTHER)
        result = reduce(Traits.join, values, Traits())
        along = name.startswith(_ALONG) and any(value.by_group for value in values)
        if along or (name.startswith(_UP_TO) and sizes):
            self.raise_role(Role.ORDERED)
        self.raise_role(result.numeric_role)
        sorts = name in ("sort_asc", "sort_desc") and first.by_group
        if sorts and self.indexes and not self.generating:
            self.raise_role(Role.ORDERED)  # like an `ordered` vector; after the fit it only ranks
        if name.startswith("append_") and self.generating and self.cuts:
            self.raise_role(Role.ORDERED)  # a slice that is padded again has been shifted
        if name.startswith(_FILLING):
            return Traits((*first.axes, *sizes))
        return Traits(() if density or name in _REDUCING else result.axes)
