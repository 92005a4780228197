"""Finding out whether a program treats an index's groups as exchangeable, ordered, or numbers.

Groups are exchangeable when renumbering them leaves the model as it is, apart from groups that the
program names. One pass follows the positions, and the containers that they pick from, through the
program. Each use must be of a form that is known to treat all groups alike; any other makes them
ordered.

A container with one element more or less than there are groups, as for a reference, lines up with
them at one end. `z[j - 1]`, `a[2:]` and `append_row(0, z)` put the odd element first; `z[j]`,
`a[:J - 1]` and `append_row(z, 0)` put it last. A program that does both pairs neighbours.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from stanflow.binding.data_block import declarations
from stanflow.binding.indexes import loops
from stanflow.binding.indexes.functions import DENSITIES, Axes, product_axes, symmetric_axes
from stanflow.binding.indexes.traits import NEAR_WHOLE, Length, Role, Traits
from stanflow.binding.operators import COMPARISONS
from stanflow.derive.new_rows.axes import UNKNOWN_SIZE, declare, typed
from stanflow.derive.syntax.build import ONE, ZERO, number
from stanflow.derive.syntax.flow import outer_writes, root
from stanflow.derive.syntax.scope import Scope, kind_of, shape
from stanflow.language import tree
from stanflow.language.walk import find, names, substitute

_LENGTHS = {"size": 0, "num_elements": 0, "dims": 0, "rows": 0, "cols": -1}
_MESSAGES = ("print", "reject", "fatal_error")
_SORTING = ("sort_asc", "sort_desc", "sort_indices_asc", "sort_indices_desc")
_TWO = tree.Literal("2")
_VARYING = Traits(numeric_role=Role.EXCHANGEABLE)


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
        does = "uses it as a number" if self.role == Role.NUMBER else "may rely on its order"
        return f"line {self.line} {does}"


def index_use(program: tree.Program, index: str) -> IndexUse:
    """How `program` uses an index, any other index into the same size, and what they pick from."""
    sizes = declarations.indexes(program)
    size = sizes.get(index)
    indexes = [name for name in sizes if sizes[name] == size] if size else [index]
    axis = [tree.Variable(size)] if size else declarations.lengths_picked(program, index)
    whole: dict[tree.Expr, Length] = dict.fromkeys(axis, Length.WHOLE)
    # Beside 7 groups, a size of 6 may be all but a reference, or be unrelated. Either may serve.
    counts = (number(length) for length in whole)
    short: dict[tree.Expr, Length] = {
        tree.Literal(f"{count - 1:.0f}"): Length.SHORT for count in counts if count
    }
    readings = [whole, short | whole] if short else [whole]
    return min((_RoleFinder(program, indexes, r).read() for r in readings), key=lambda u: u.role)


def row_use(program: tree.Program, size: str) -> IndexUse:
    """Whether `program` relies on the order of the rows that `size` counts, as a series does."""
    return _RoleFinder(program, (), {tree.Variable(size): Length.WHOLE}).read()


_Scope = dict[str, Traits]


class _RoleFinder:
    """Walks a program, computing the `Traits` of each expression and the role that they imply.

    `axis` has the expressions that count the groups. `sizes` adds those of other axes that
    positions turn out to pick from; the program is then read again. `odd_ends` has the ends at
    which an odd element has been put, and `calls` the results of the user's functions.
    `Role.EXCHANGEABLE` is false, so an integer that varies but is no position fails a test of its
    `numeric_role`, as a real does.
    """

    def __init__(
        self, program: tree.Program, indexes: Collection[str], sizes: Mapping[tree.Expr, Length]
    ) -> None:
        self.program, self.indexes, self.sizes = program, indexes, dict(sizes)
        self.axis = tuple(size for size in sizes if sizes[size] == Length.WHOLE)
        self.data = {declaration.name for declaration in program.data}
        self.types = Scope(program)
        self.use = IndexUse()
        self.line = 0
        self.generating = False
        self.odd_ends: set[str] = set()
        self.calls: dict[tuple[object, ...], Traits] = {}

    def read(self) -> IndexUse:
        program, scope, known = self.program, _Scope(), len(self.sizes)
        self.run((*program.data, *program.transformed_data, *program.parameters), scope)
        self.run((*program.transformed_parameters, *program.model), scope)
        reported = [scope[name] for name in names(program.generated_quantities) & scope.keys()]
        if not any({Length.SHORT, Length.LONG} & {*value.axes} for value in reported):
            self.odd_ends = set()  # Generated quantities may then choose their own reference.
        self.generating, self.calls = True, {}
        self.run(program.generated_quantities, scope)
        if len(self.sizes) == known:
            return self.use
        return _RoleFinder(program, self.indexes, self.sizes).read()

    def raise_role(self, role: Role | None) -> None:
        """Record that the current line relies on `role`, if that is more than was known."""
        if role is not None and role > self.use.role:
            self.use = replace(self.use, role=role, line=self.line)

    def require(self, symmetric: bool) -> None:
        if not symmetric:
            self.raise_role(Role.ORDERED)

    def put_odd(self, end: str) -> None:
        self.odd_ends.add(end)
        self.require(len(self.odd_ends) == 1)

    def line_up(self, one: Length, other: Length) -> None:
        """Record that two axes are matched from their first elements on."""
        if one != other:
            self.require(one in NEAR_WHOLE and other in NEAR_WHOLE)
            self.put_odd("last")

    def relate(self, value: Traits) -> None:
        """Record that `value` is part of the model, where it may not join two named groups."""
        self.require(self.generating or len(value.named) < 2)

    def single_out(self, *positions: tree.Expr) -> None:
        self.use = replace(self.use, named=self.use.named | {*positions})

    def as_numbers(self, exprs: Iterable[tree.Expr | None], scope: _Scope) -> None:
        for expr in filter(None, exprs):
            value = self.value(expr, scope)
            self.raise_role(value.numeric_role)
            self.relate(value)

    def run(self, statements: Iterable[tree.Statement], scope: _Scope) -> None:
        for statement in statements:
            self.line = statement.span.line
            declare(self.types, statement)
            match statement:
                case tree.Declaration():
                    self.declare(statement, scope)
                case tree.Assignment(target, op, value):
                    result = value if op == "=" else tree.Binary(op[:-1], target, value)
                    if not (loops.is_step(statement) and self.value(target, scope) == self.tally):
                        self.assign(target, self.value(result, scope), scope)
                case tree.Tilde(variate, distribution, args, truncation):
                    density = tree.Call(f"{distribution}_lpdf", (variate, *args))
                    ends = (truncation.lower, truncation.upper) if truncation else ()
                    self.as_numbers((density, *ends), scope)
                case tree.Increment(_, value):
                    self.as_numbers([value], scope)
                case tree.CallStatement(call) if call.name not in _MESSAGES:
                    self.value(call, scope)
                case tree.Return(tree.Expr() as value):
                    returned = self.value(value, scope)
                    scope["return"] = scope.get("return", returned).join(returned)
                case tree.If(condition, then, otherwise):
                    self.relate(self.value(condition, scope))
                    self.run((*then, *otherwise), scope)
                case tree.For():
                    self.loop(statement, scope)
                case tree.ForEach(variable, container, body):
                    whole = self.value(container, scope)
                    axes = whole.axes[1:] if self.types.kind(container).dims else ()
                    scope[variable] = replace(whole, axes=axes)
                    passed = Traits(whole.axes[: len(whole.axes) - len(axes)])
                    self.iterate(variable if passed.by_group else "", body, scope)
                case tree.While() if counting := loops.as_for(statement):
                    self.loop(counting, scope)
                case tree.While(condition, body):
                    self.iterate("", (tree.If(condition, body, span=statement.span),), scope)
                case tree.Block(body):
                    self.run(body, scope)

    def declare(self, declaration: tree.Declaration, scope: _Scope) -> None:
        name, declared = declaration.name, declaration.type
        self.as_numbers((declared.lower, declared.upper), scope)
        scope[name] = self.of_type(declared, scope)
        if name in self.indexes:
            scope[name] = replace(scope[name], numeric_role=Role.NUMBER, along=Length.WHOLE)
        elif tree.Variable(name) in self.sizes:
            scope[name] = Traits(length=self.sizes[tree.Variable(name)])
        elif declaration.value is not None:
            self.assign(tree.Variable(name), self.value(declaration.value, scope), scope)

    def of_type(self, declared: tree.Type, scope: _Scope) -> Traits:
        axes = tuple(self.length(extent, scope) for extent in shape(declared))
        self.require(not ("ordered" in declared.name and axes[-1].of_groups))
        slots = tuple(self.of_type(slot, scope) for slot in declared.slots)
        return Traits(axes, factor=declared.name.startswith("cholesky"), slots=slots)

    def assign(self, target: tree.Expr, value: Traits, scope: _Scope) -> None:
        place, name = self.value(target, scope), str(root(target))
        self.require(place.fits(value))
        held = scope.get(name, Traits())
        if held.by_group:
            self.relate(place.join(value))
            value = replace(value, named=frozenset())
        if self.types.kind(target).base != "int":
            self.raise_role(value.numeric_role)
            value = Traits(named=value.named, factor=value.factor)
        is_size = value.length.of_groups and held.numeric_role is None
        scope[name] = replace(value if is_size else held.join(value), axes=held.axes)

    def length(self, expr: tree.Expr, scope: _Scope) -> Length:
        return self.sizes.get(expr) or self.value(expr, scope).length

    def loop(self, loop: tree.For, scope: _Scope) -> None:
        ends = (loop.lower, loop.upper)
        varying = (name for name in names(ends) & scope.keys() if scope[name].numeric_role)
        counters = {name for name in varying if not scope[name].axes}
        outside, self.odd_ends = self.odd_ends, set()  # A start of `i + 1` only skips a diagonal.
        along, triangular = self.length(loop.upper, scope), self.joined(ends, scope).numeric_role
        self.odd_ends = outside
        if triangular:
            self.require(bool(counters) and (self.generating or loops.visits_pairs(loop, counters)))
            along = Length.WHOLE
        else:
            if not along.of_groups and (along := self.axis_picked(loop, scope)).of_groups:
                self.single_out(loop.upper)
            if along.of_groups and loop.lower not in (ONE, _TWO):
                self.raise_role(Role.ORDERED)
                self.single_out(loop.lower)
        scope[loop.variable] = self.counter(along) if along.of_groups else _VARYING
        self.iterate(loop.variable if along.of_groups else "", loop.body, scope)

    def counter(self, along: Length) -> Traits:
        """A loop's counter. Without an index it counts rows, and is their number itself."""
        return Traits(numeric_role=Role.ORDERED if self.indexes else Role.NUMBER, along=along)

    @property
    def tally(self) -> Traits:
        """An integer that counts a loop's iterations, or some of them, to say where to write."""
        return self.counter(Length.MIXED)

    def axis_picked(self, loop: tree.For, scope: _Scope) -> Length:
        """The groups' axis that a loop runs along, though its end is another size."""
        for picked in find(tree.Index, loop.body):
            if isinstance(picked.base, tree.Variable) and picked.base.name in scope:
                for index, axis in zip(picked.indices, scope[picked.base.name].axes, strict=False):
                    if index == tree.Variable(loop.variable) and axis.of_groups:
                        return axis
        return Length.OTHER

    def iterate(self, counter: str, body: Sequence[tree.Statement], scope: _Scope) -> None:
        """Walk the body of a loop. `counter` is empty unless it runs over the groups."""
        written = outer_writes(body) & scope.keys()
        integers = {name for name in written if self.types.kind(tree.Variable(name)).base == "int"}
        scope |= {name: scope[name].join(_VARYING) for name in integers}
        counts = loops.tallies(body) & integers if counter else set()
        if counter:
            self.require(loops.runs_in_any_order(counter, body, counts, extremes=self.generating))
        outside = {name: scope[name] for name in counts}
        scope |= dict.fromkeys(counts, self.tally)
        self.run(body, scope)
        scope |= outside

    def value(self, expr: tree.Expr, scope: _Scope) -> Traits:
        match expr:
            case tree.Variable(name):
                return scope.get(name, Traits())
            case tree.Index(base, indices):
                return self.pick(base, indices, scope)
            case tree.Call():
                return self.call(expr, scope)
            case tree.Binary(op, left, right) if op in COMPARISONS:
                return self.compare(op, left, right, scope)
            case tree.Binary("&&" | "||", left, right):
                self.joined((left, right), scope)
            case tree.Binary():
                return self.arithmetic(expr, scope)
            case tree.Unary(op, operand):
                value = self.value(operand, scope)
                if op != "!":
                    axes = value.axes[:: -1 if op == "'" else 1]
                    return replace(value, axes=axes, along=Length.OTHER)
            case tree.Conditional(condition, then, otherwise):
                self.value(condition, scope)
                either = [self.value(side, scope) for side in (then, otherwise) if side != ZERO]
                named = max((value.named for value in either), key=len, default=Traits().named)
                return replace(reduce(Traits.join, either or [Traits()]), named=named)
            case tree.Collection("(", items):
                return Traits(slots=tuple(self.value(item, scope) for item in items))
            case tree.Collection(_, items):
                value = self.joined(items, scope)
                return replace(value, axes=(Length.LISTED, *value.axes))
            case tree.Projection(base, slot):
                return (*self.value(base, scope).slots[slot - 1 :], Traits())[0]
        return Traits()

    def joined(self, exprs: Iterable[tree.Expr], scope: _Scope) -> Traits:
        return reduce(Traits.join, (self.value(expr, scope) for expr in exprs), Traits())

    def shaped(self, value: Traits, axes: Axes | None) -> Traits:
        self.require(axes is not None)
        return value if axes is None else replace(value, axes=axes)

    def arithmetic(self, expr: tree.Binary, scope: _Scope) -> Traits:
        left, right = self.value(expr.left, scope), self.value(expr.right, scope)
        result = replace(left.join(right), along=Length.OTHER)
        if expr.op == "-" and bool(left.numeric_role) != bool(right.numeric_role):
            self.single_out(expr.right if left.numeric_role else expr.left)
        if expr.op in ("+", "-") and expr.right == ONE:
            return self.shifted(expr.left, left, int(f"{expr.op}1"))
        if expr.op == "+" and expr.left == ONE:
            return self.shifted(expr.right, right, 1)
        if expr.op in ("*", "/", "\\") and left.axes and right.axes:
            outer = self.types.kind(expr.left).base == "vector"
            return self.shaped(
                result, left.axes + right.axes if outer else product_axes(left, right)
            )
        self.require(left.fits(right))
        return result

    def shifted(self, expr: tree.Expr, value: Traits, step: int) -> Traits:
        """The traits of `expr + step`."""
        if not value.numeric_role:
            return replace(value, length=self.sizes.get(expr, value.length).plus(step))
        self.put_odd("first")
        along = value.along.plus(step)
        return replace(value, along=along if along in NEAR_WHOLE else Length.OTHER)

    def compare(self, op: str, left: tree.Expr, right: tree.Expr, scope: _Scope) -> Traits:
        a, b = self.value(left, scope), self.value(right, scope)
        equality = op in ("==", "!=")
        if a.numeric_role and b.numeric_role:
            self.require(a.along.of_groups and (equality or self.generating))
            self.line_up(a.along, b.along)
        elif a.numeric_role or b.numeric_role:
            position, against = (a, right) if a.numeric_role else (b, left)
            self.single_out(against)
            at_an_end = against in (ZERO, ONE, *self.axis)
            if position.along != Length.WHOLE or not (equality or at_an_end):
                self.raise_role(position.numeric_role)
        return Traits(named=a.named | b.named)

    def pick(self, base: tree.Expr, indices: Sequence[tree.Expr], scope: _Scope) -> Traits:
        """The traits of `base[indices]`."""
        whole = self.value(base, scope)
        axes = (*whole.axes, *[Length.OTHER] * (len(indices) - len(whole.axes)))
        if isinstance(base, tree.Call) and base.name == "dims" and base.args:
            lengths = enumerate(self.value(base.args[0], scope).axes, 1)
            asked = (length for k, length in lengths if indices[0] == tree.Literal(str(k)))
            return Traits(length=next(asked, Length.OTHER))
        kept: list[Length] = []
        for k, (index, axis) in enumerate(zip(indices, axes, strict=False)):
            if isinstance(index, tree.Slice):
                kept.append(self.slice(index, axis, scope))
                continue
            if axis == Length.MIXED and self.is_cell(index, scope):
                continue
            position = self.value(index, scope)
            kept += position.axes
            if position.numeric_role and axis.of_groups:
                self.line_up(position.along, axis)
            elif position.numeric_role:
                self.pick_elsewhere(base, k, axis, position)
            elif axis.of_groups:
                self.single_out(index)
                fixed = position.numeric_role is None and position.length in (Length.OTHER, axis)
                self.require(fixed or self.generating)
                if axis == Length.WHOLE and not position.axes and self.has_named_groups(base):
                    whole = replace(whole, named=whole.named | {index})
        return replace(whole, axes=(*kept, *axes[len(indices) :]))

    def is_cell(self, index: tree.Expr, scope: _Scope) -> bool:
        """Whether an index is like `(j - 1) * K + k`, a cell of a table that is laid out flat."""
        if not (isinstance(index, tree.Binary) and index.op == "+"):
            return False
        for start, within in ((index.left, index.right), (index.right, index.left)):
            match start:
                case tree.Binary("*", tree.Binary("-", run, tree.Literal("1")), size) | tree.Binary(
                    "*", size, tree.Binary("-", run, tree.Literal("1"))
                ):
                    slow, fast = self.value(run, scope), self.value(within, scope)
                    plain = not slow.numeric_role or slow.along == Length.WHOLE
                    return plain and not fast.axes and fast.along == self.length(size, scope)
        return False

    def has_named_groups(self, container: tree.Expr) -> bool:
        """Whether two named elements of `container` are groups that have others beside them.

        A size such as 3 may be shared by chance, so there the index must pick from it too.
        """
        if not any(isinstance(size, tree.Literal) for size in self.axis):
            return bool(self.indexes)
        picks = (pick for pick in find(tree.Index, self.program) if pick.base == container)
        return _TWO not in self.axis and any(names(p.indices) & {*self.indexes} for p in picks)

    def pick_elsewhere(self, base: tree.Expr, k: int, axis: Length, position: Traits) -> None:
        """A position picks from axis `k`, which has another size. That is then followed too."""
        looked_up = root(base) in self.data and position.numeric_role == Role.NUMBER
        declared = (
            self.types.declarations.get(base.name) if isinstance(base, tree.Variable) else None
        )
        size = (*shape(declared.type)[k:], UNKNOWN_SIZE)[0] if declared else UNKNOWN_SIZE
        if looked_up or not position.along.of_groups:
            self.raise_role(position.numeric_role)
        elif size == UNKNOWN_SIZE:
            self.require(axis == Length.LISTED)
        else:
            self.sizes.setdefault(size, position.along)

    def slice(self, part: tree.Slice, axis: Length, scope: _Scope) -> Length:
        """The length of a slice, which may leave out the first of the groups or the last."""
        ends = [end for end in (part.lower, part.upper) if end]
        traits = self.joined(ends, scope)
        if not axis.of_groups:
            self.raise_role(traits.numeric_role)
            return axis
        self.single_out(*(end for end in ends if not isinstance(end, tree.Literal)))
        upper = axis if part.upper is None else self.length(part.upper, scope)
        self.line_up(upper, axis)
        if part.lower in (None, ONE):
            return upper
        self.require(part.lower == _TWO and upper.plus(-1) in NEAR_WHOLE)
        self.put_odd("first")
        return upper.plus(-1)

    def call(self, call: tree.Call, scope: _Scope) -> Traits:
        name, args = call.name, call.args
        match name, args:
            case "head", [container, count]:
                return self.pick(container, [tree.Slice(None, count)], scope)
            case "tail", [container, count] if self.length(count, scope) == Length.SHORT:
                return self.pick(container, [tree.Slice(_TWO, None)], scope)
            case "row" | "rank", [container, i]:
                return self.pick(container, [i], scope)
            case "col", [matrix, j]:
                return self.pick(matrix, [tree.Slice(None, None), j], scope)
            case "transpose", [matrix]:
                return self.value(tree.Unary("'", matrix), scope)
            case "reduce_sum" | "reduce_sum_static", [tree.Variable(partial), sliced, _, *shared]:
                name, args = partial, (sliced, ONE, ONE, *shared)
        stem, _, suffix = name.rpartition("_")
        spellings = (f"{stem}_lpdf", f"{stem}_lpmf") if suffix in DENSITIES else (name,)
        definitions = [
            function if name == call.name else _on_one_slice(function)
            for function in self.program.functions
            if function.name in spellings and function.body and len(function.arguments) == len(args)
        ]
        values = [self.value(arg, scope) for arg in args]
        if definitions:
            fitting = [f for f in definitions if _takes(f, values)] or definitions
            return reduce(Traits.join, (self.enter(function, values) for function in fitting))
        sized = zip(args, values, strict=True)
        values = [replace(v, length=self.sizes.get(arg, v.length)) for arg, v in sized]
        return self.builtin(call, values) if values else Traits()

    def enter(self, function: tree.Function, values: Sequence[Traits]) -> Traits:
        """The traits of a user function's result. It is walked once for each kind of call."""
        scope: _Scope = {}
        outside = self.line, dict(self.types.declarations)
        for argument, value in zip(function.arguments, values, strict=True):
            kind = kind_of(argument.type)
            if kind.base != "int":
                self.raise_role(value.numeric_role)
            self.types.add(tree.Declaration(typed(kind.base, (None,) * kind.rank), argument.name))
            scope[argument.name] = value
        key = (function.span.start, *scope.values())
        if key not in self.calls:
            self.calls[key] = Traits()  # what a recursive call finds
            self.run(function.body or (), scope)
            self.calls[key] = scope.get("return", Traits())
        self.line, self.types.declarations = outside
        return self.calls[key]

    def builtin(self, call: tree.Call, values: Sequence[Traits]) -> Traits:
        name, first = call.name, values[0]
        if name in _LENGTHS:
            return Traits(length=first.axes[_LENGTHS[name]] if first.axes else Length.OTHER)
        if name == "max" and len(values) == 1 and first.numeric_role:
            return Traits(length=first.along)
        categorical = name.startswith(("categorical", "ordered_")) and name.endswith(DENSITIES)
        if categorical and first.along == Length.WHOLE and len(values) > 1:
            if name.startswith("ordered_"):
                self.raise_role(Role.ORDERED)
                self.use = replace(self.use, ordinal=True, line=self.line)
            values = values[1:]
        joined = reduce(Traits.join, values)
        self.raise_role(joined.numeric_role)
        result = Traits(joined.axes, named=joined.named, factor=joined.factor or "cholesky" in name)
        if name.startswith("append_") and len(values) == 2:
            return replace(result, axes=self.appended(call, values))
        if name in _SORTING and (self.generating or not self.indexes):
            # After the fit it only ranks. Before, sorted effects are like an `ordered` vector.
            return Traits((Length.LISTED if self.generating else Length.OTHER,))
        rank, row = self.types.rank(call), self.types.kind(call.args[0]).base == "row_vector"
        axes = symmetric_axes(name, values, row=row)
        if axes is None and not any(v.by_group or (rank and v.length.of_groups) for v in values):
            axes = (Length.OTHER,) * rank
        return self.shaped(result, axes)

    def appended(self, call: tree.Call, parts: Sequence[Traits]) -> Axes:
        """The axes of two containers that are joined end to end."""
        rank = max(1, self.types.rank(call), *(len(part.axes) for part in parts))
        k = rank - 1 if call.name == "append_col" else 0
        lengths: list[Length] = []
        across: list[Traits] = []
        for part in parts:
            axes = list(part.axes)
            lengths.append(axes.pop(k) if len(axes) == rank else Length.LISTED)
            across.append(Traits(tuple(axes)))
        self.require(Traits.fits(*across))
        match [length for length in lengths if length.of_groups]:
            case []:
                length = Length.LISTED if Length.OTHER not in lengths else Length.OTHER
            case [only]:
                self.put_odd("last" if lengths[0] == only else "first")
                by_one = only == Length.SHORT or Length.LISTED in lengths
                length = only.plus(1) if by_one else Length.MIXED
            case _:
                length = Length.MIXED
        others = Traits.join(*across).axes
        return (*others[:k], length, *others[k:])


def _takes(function: tree.Function, values: Sequence[Traits]) -> bool:
    ranks = [kind_of(argument.type).rank for argument in function.arguments]
    return ranks == [len(value.axes) for value in values]


def _on_one_slice(partial: tree.Function) -> tree.Function:
    """The partial sum of `reduce_sum`, as it runs when one slice holds everything."""
    sliced, start, end = (argument.name for argument in partial.arguments[:3])
    return substitute(partial, {start: ONE, end: tree.Call("size", (tree.Variable(sliced),))})
