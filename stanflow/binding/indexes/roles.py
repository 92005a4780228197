"""What a program makes of the positions that an index points to.

Groups are exchangeable when renumbering them leaves the model as it is. That holds if positions
only ever pick elements and are compared for equality, and no element is told by its neighbour.
One pass follows the positions, and the containers that they pick from, through the program.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from stanflow.binding.data_block import declarations
from stanflow.binding.data_block.declarations import extents, root
from stanflow.binding.indexes.loops import carried, visits_pairs
from stanflow.binding.indexes.traits import Length, Role, Traits
from stanflow.binding.operators import COMPARISONS
from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.language import tree
from stanflow.language.walk import find, names

# Stan's functions that go by position: along a container, or up to a size.
_ALONG = (
    *("cumulative_sum", "tail", "segment", "block", "sub_col", "sub_row", "reverse"),
    *("fft", "inv_fft", "hmm_", "gaussian_dlm_obs", "ode_", "integrate_ode", "dae"),
)
_UP_TO = ("linspaced_", "csr_")
_FILLING = ("rep_", "zeros_", "ones_", "identity_matrix")
_REDUCING = SUMMARIES | {"sum", "prod", "dot_self", "dot_product", "log_sum_exp"}
_LENGTHS = {"size": 0, "num_elements": 0, "rows": 0, "cols": -1}
_MESSAGES = ("print", "reject", "fatal_error")
_ONE, _TWO = tree.Literal("1"), tree.Literal("2")


@dataclass(frozen=True)
class IndexUse:
    """`line` shows the role. `named` are the positions that the program singles out, as `a[2]`."""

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
    """How `program` uses a data variable, any other index into its size, and what they pick."""
    sizes = declarations.indexes(program)
    size = sizes.get(index)
    indexes = [name for name in sizes if sizes[name] == size] if size else [index]
    axis = [tree.Variable(size)] if size else declarations.lengths_picked(program, index)
    return _Reader(program, indexes, axis).read()


def row_use(program: tree.Program, size: str) -> IndexUse:
    """Whether `program` relies on the order of the rows that `size` counts, as a series does."""
    return _Reader(program, (), [tree.Variable(size)]).read()


_Scope = dict[str, Traits]


class _Reader:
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

    def note(self, role: Role | None) -> None:
        if role is not None and role > self.use.role:
            self.use = replace(self.use, role=role, line=self.line)

    def name(self, position: tree.Expr) -> None:
        self.use = replace(self.use, named=self.use.named | {position})

    def numbers(self, exprs: Iterable[tree.Expr | None], scope: _Scope) -> None:
        for expr in filter(None, exprs):
            self.note(self.value(expr, scope).reveals)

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
                    self.numbers((truncation.lower, truncation.upper) if truncation else (), scope)
                case tree.Increment(_, value):
                    self.numbers([value], scope)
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
                    if whole.by_group and self.carries(variable, body):
                        self.note(Role.ORDERED)
                    self.run(body, scope)
                case tree.While(condition, body):
                    self.value(condition, scope)
                    self.run(body, scope)
                case tree.Block(body):
                    self.run(body, scope)

    def declare(self, declaration: tree.Declaration, scope: _Scope) -> None:
        name, declared = declaration.name, declaration.type
        axes = tuple(self.length(extent, scope) for extent in extents(declared))
        if "ordered" in declared.name and axes[-1] != Length.OTHER:
            self.note(Role.ORDERED)
        self.numbers((declared.lower, declared.upper), scope)
        value = Traits() if declaration.value is None else self.value(declaration.value, scope)
        if declared.name != "int":
            self.integers.discard(name)
            self.note(value.reveals)
            scope[name] = Traits(axes)
            return
        self.integers.add(name)
        if name in self.indexes:
            value = Traits(reveals=Role.NUMBER)
        elif tree.Variable(name) in self.axis:
            value = Traits(length=Length.WHOLE)
        elif name not in self.data and value.reveals is None and value.length == Length.OTHER:
            value = Traits(reveals=Role.EXCHANGEABLE)  # it may come to count positions
        scope[name] = replace(value, axes=axes)

    def assign(self, name: str | None, value: Traits, scope: _Scope) -> None:
        if name is None or name not in self.integers or name not in scope:
            self.note(value.reveals)
        elif value.length != Length.OTHER:
            scope[name] = replace(value, axes=scope[name].axes)
        else:
            scope[name] = replace(scope[name].join(value), axes=scope[name].axes)

    def length(self, expr: tree.Expr, scope: _Scope) -> Length:
        return Length.WHOLE if expr in self.axis else self.value(expr, scope).length

    def loop(self, loop: tree.For, scope: _Scope) -> None:
        over_groups = self.length(loop.upper, scope) != Length.OTHER
        moving = any(self.value(end, scope).reveals for end in (loop.lower, loop.upper))
        if moving:
            bounds = names((loop.lower, loop.upper))
            counters = {n for n in bounds if n in scope and scope[n].reveals and not scope[n].axes}
            ordered = not (counters and (self.generating or visits_pairs(loop, counters)))
        else:
            ordered = over_groups and (
                loop.lower not in (_ONE, _TWO) or self.carries(loop.variable, loop.body)
            )
        if ordered:
            self.note(Role.ORDERED)
            self.name(loop.lower)
        counts = Role.ORDERED if self.indexes else Role.NUMBER  # a row's number is its own value
        along = over_groups or moving
        scope[loop.variable] = Traits(reveals=counts if along else Role.EXCHANGEABLE)
        outer = self.shifts
        self.shifts = defaultdict(set) if outer is None else outer
        self.run(loop.body, scope)
        self.shifts = outer

    def carries(self, counter: str, body: Sequence[tree.Statement]) -> bool:
        # In generated quantities, and along a table's rows, an integer only places what is written.
        ignored = self.integers if self.generating or not self.indexes else ()
        return bool(carried(counter, body, extremes=not self.generating) - {*ignored})

    def value(self, expr: tree.Expr, scope: _Scope, *, unordered: bool = False) -> Traits:
        """`unordered` says that the elements of `expr` are only summed, or each treated alike."""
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
                self.value(left, scope)
                self.value(right, scope)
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
                value = reduce(Traits.join, (self.value(i, scope) for i in items), Traits())
                return replace(value, axes=(Length.OTHER, *value.axes))
            case tree.Projection(base):
                return replace(self.value(base, scope), axes=())
        return Traits()

    def arithmetic(self, expr: tree.Binary, scope: _Scope) -> Traits:
        left, right = self.value(expr.left, scope), self.value(expr.right, scope)
        result = replace(left.join(right), shift=None)
        if expr.op == "-" and bool(left.reveals) != bool(right.reveals):
            self.name(expr.right if left.reveals else expr.left)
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
            if not position.reveals:
                continue
            at_an_end = against in (tree.Literal("0"), _ONE, *self.axis)
            harmless = op in ("==", "!=") or at_an_end or (self.generating and other.reveals)
            if not other.reveals:
                self.name(against)
            if position.shift != 0 or not harmless:
                self.note(Role.ORDERED if other.reveals else position.reveals)

    def pick(
        self, base: tree.Expr, indices: Sequence[tree.Expr], scope: _Scope, unordered: bool
    ) -> Traits:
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
                looked_up = root(base) in self.data and position.reveals == Role.NUMBER
                if position.shift != 0 or looked_up:
                    self.note(position.reveals)
            elif position.reveals is None:
                self.name(index)
            elif axis == Length.WHOLE and position.shift != 0 and not written_aside:
                self.note(Role.ORDERED)
            elif self.shifts is not None and position.reveals:
                # `a[j + 1] = raw[j]` only skips a reference. Beside `a[j]` it is a lag.
                shifts = self.shifts[None if axis == Length.WHOLE else root(base)]
                shifts.add(position.shift)
                if len(shifts) > 1:
                    self.note(Role.ORDERED)
        return replace(whole, axes=(*kept, *axes[len(indices) :]))

    def slice(self, part: tree.Slice, axis: Length, scope: _Scope, unordered: bool) -> Length:
        """All groups may be taken, or, where order is of no account, all but the first or last."""
        ends = [self.value(end, scope) for end in (part.lower, part.upper) if end]
        for end in filter(None, (part.lower, part.upper) if axis != Length.OTHER else ()):
            if not isinstance(end, tree.Literal):
                self.name(end)
        if axis == Length.OTHER:
            self.note(reduce(Traits.join, ends, Traits()).reveals)
            return axis
        upper = axis if part.upper is None else self.length(part.upper, scope)
        if part.lower in (None, _ONE) and upper == axis:
            return axis
        self.cuts.add(part.lower == _TWO)
        alone = unordered or (self.generating and len(self.cuts) == 1)
        if not (alone and part.lower in (None, _ONE, _TWO) and upper != Length.OTHER):
            self.note(Role.ORDERED)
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
                return self.call(partial, (sliced, _ONE, _ONE, *shared), scope)
        stem, _, suffix = name.rpartition("_")
        density = suffix in ("lpdf", "lpmf", "lupdf", "lupmf")
        spellings = (f"{stem}_lpdf", f"{stem}_lpmf") if density else (name,)
        own = [
            function
            for function in self.program.functions
            if function.name in spellings and function.body and len(function.arguments) == len(args)
        ]
        first_alike = not own and (density or name == "sum")
        values = [self.value(a, scope, unordered=first_alike and not k) for k, a in enumerate(args)]
        if own:
            return reduce(Traits.join, (self.enter(function, values) for function in own))
        if density and self.lags(args[0], args[1:], scope):
            self.note(Role.ORDERED)
        sized = zip(args, values, strict=True)
        values = [replace(v, length=Length.WHOLE) if a in self.axis else v for a, v in sized]
        return self.builtin(name, density, values)

    def lags(self, variate: tree.Expr, args: Sequence[tree.Expr], scope: _Scope) -> bool:
        """Whether elements of a shorter vector are each told by an unknown of the full length."""
        own = scope.get(str(root(variate)), Traits()).axes
        counters = {name for name in names(variate) if scope.get(name, Traits()).reveals}
        return Length.RELATED in own and any(
            root(picked) not in self.data
            and Length.WHOLE in scope.get(str(root(picked)), Traits()).axes
            and names(picked.indices) & counters
            for picked in find(tree.Index, args)
        )

    def enter(self, function: tree.Function, values: Sequence[Traits]) -> Traits:
        """What a user's function returns. It is read once for each kind of call."""
        scope: _Scope = {}
        for argument, value in zip(function.arguments, values, strict=True):
            if argument.type.name != "int":
                self.note(value.reveals)
            scope[argument.name] = replace(value, shift=0 if value.shift == 0 else None)
        key = (function.span.start, *scope.values())
        if key not in self.calls:
            self.calls[key] = Traits()  # what a recursive call finds
            outside = self.line, self.shifts, self.integers
            self.shifts, self.integers = None, set()
            self.run(function.body or (), scope)
            self.line, self.shifts, self.integers = outside
            self.calls[key] = scope.get("return", Traits())
        return self.calls[key]

    def builtin(self, name: str, density: bool, values: Sequence[Traits]) -> Traits:
        first = values[0] if values else Traits()
        if name in _LENGTHS:
            return Traits(length=first.axes[_LENGTHS[name]] if first.axes else Length.OTHER)
        if name == "dims":
            return Traits(length=first.axes[0] if first.axes else Length.OTHER)
        if name == "max" and len(values) == 1 and first.reveals:
            return Traits(length=Length.WHOLE)
        if density and name.startswith(("categorical", "ordered_")) and first.shift == 0:
            if first.reveals and name.startswith("ordered_"):
                self.note(Role.ORDERED)
                self.use = replace(self.use, ordinal=True, line=self.line)
            values = values[1:]
        sizes = tuple(value.length for value in values if value.length != Length.OTHER)
        result = reduce(Traits.join, values, Traits())
        along = name.startswith(_ALONG) and any(value.by_group for value in values)
        if along or (name.startswith(_UP_TO) and sizes):
            self.note(Role.ORDERED)
        self.note(result.reveals)
        if name.startswith("append_") and self.generating and self.cuts:
            self.note(Role.ORDERED)  # a slice that is padded again has been shifted
        if name.startswith(_FILLING):
            return Traits((*first.axes, *sizes))
        return Traits(() if density or name in _REDUCING else result.axes)
