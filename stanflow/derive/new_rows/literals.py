"""Names for the sizes of rows and groups, where a program writes them as numbers.

    data { vector[8] y; array[8] int g; }       data { int N, N_g; vector[N] y; array[N] int g; }
    parameters { vector[8] a; }                 parameters { vector[N_g] a; }
    for (i in 1:8) y[i] ~ normal(a[g[i]], 8);   for (i in 1:N) y[i] ~ normal(a[g[i]], 8);

Two equal numbers are one size if the program ties them, by a loop, an index or an operation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from stanflow.derive.distributions import density_of
from stanflow.derive.new_rows.axes import Axes, axes, declare, measured, stated_sizes
from stanflow.derive.syntax.build import literal
from stanflow.derive.syntax.flow import all_written, header, located, root
from stanflow.derive.syntax.scope import Scope, is_elementwise, shape
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Declaration,
    Expr,
    For,
    Index,
    Literal,
    Node,
    Program,
    Slice,
    Statement,
    Tilde,
    Type,
    Variable,
)
from stanflow.language.walk import find, map_children, names, rewrite, substitute, walk


@dataclass(frozen=True)
class Named:
    """A program whose literal sizes have become data.

    `sizes` has their values, and `indexes` the size that each index variable points into.
    """

    program: Program
    sizes: dict[str, int]
    indexes: dict[str, str]


def with_named_sizes(program: Program, outcome: str, data: Mapping[str, Any]) -> Named:
    """Name the length of `outcome`, and the sizes that the data index. Other numbers stay."""
    program = replace(program, generated_quantities=())
    marked, numbers, written = _marked(program, _constants(program, data))
    ties = _Ties(marked, numbers)
    given: dict[str, str] = {}
    for first in ties.scope.shape_of(outcome)[:1]:
        if rows := ties.of(first):
            given = dict.fromkeys(ties.like_rows(rows), ties.scope.fresh("N"))
    indexes = {}
    for index, size in ties.indexed.items():
        if (group := ties.of(size)) and group not in given:
            given[group] = ties.scope.fresh(f"N_{index}")
        if group:
            indexes[index] = given[group]
    named = {mark: given.get(str(ties.of(Variable(mark)))) for mark in numbers}
    result = substitute(marked, {m: Variable(n) if n else written[m] for m, n in named.items()})
    sizes = {name: int(numbers[mark].text) for mark, name in given.items()}
    declared = tuple(Declaration(Type("int"), name) for name in sizes)
    return Named(replace(result, data=(*declared, *result.data)), sizes, indexes)


def _constants(program: Program, data: Mapping[str, Any]) -> dict[Expr, Literal]:
    """The integer constants that may count as literals: no data or parameter type uses them."""
    values = {
        d.name: data[d.name] for d in program.data if d.type.name == "int" and not d.type.dims
    }
    changed = all_written(find(Assignment, program.transformed_data))
    for s in program.transformed_data:
        if isinstance(s, Declaration) and isinstance(s.value, Literal) and s.name not in changed:
            values[s.name] = s.value.text
    typed = names(d.type for d in (*program.data, *program.parameters))
    return {Variable(name): literal(v) for name, v in values.items() if name not in typed}


def _marked(
    program: Program, constants: Mapping[Expr, Literal]
) -> tuple[Program, dict[str, Literal], dict[str, Expr]]:
    """Replace each number that may be a size by a placeholder variable, called a mark.

    Returns the program, each mark's value, and the expression that each mark replaced.
    """
    numbers: dict[str, Literal] = {}
    written: dict[str, Expr] = {}

    def mark(size: Expr) -> Expr:
        number = constants.get(size, size)
        if not (isinstance(number, Literal) and number.text.isdigit()):
            return size
        numbers[name := f"<{len(numbers)}>"] = number
        written[name] = size
        return Variable(name)

    def rule(node: Node) -> Node:
        node = map_children(node, lambda child: rewrite(child, rule))
        match node:
            case Type(name, sizes, dims, upper=upper):
                upper = mark(upper) if upper and name == "int" else upper
                sizes, dims = tuple(map(mark, sizes)), tuple(map(mark, dims))
                return replace(node, sizes=sizes, dims=dims, upper=upper)
            case For(upper=upper) | Slice(upper=Expr() as upper):
                return replace(node, upper=mark(upper))
            case Call(_, args):
                stated = list(map(id, stated_sizes(node)))
                return replace(node, args=tuple(mark(a) if id(a) in stated else a for a in args))
        return node

    marked = rewrite(replace(program, functions=()), rule)
    return replace(marked, functions=program.functions), numbers, written


class _Ties:
    """Groups the marks that stand for the same size. `indexed` has the size behind each index."""

    def __init__(self, program: Program, numbers: dict[str, Literal]) -> None:
        self.program, self.numbers, self.scope = program, numbers, Scope(program)
        self.parent = {mark: mark for mark in numbers}
        self.counts: dict[str, Expr] = {}
        self.indexed: dict[str, Expr | None] = {}
        body = (*program.transformed_data, *program.transformed_parameters, *program.model)
        for statement, _ in located(body):
            declare(self.scope, statement)
            self._statement(statement)
            for node in walk(header(statement)):
                self._expression(node)

    def of(self, size: Expr | None) -> str | None:
        """The mark that stands for all that are tied to `size`."""
        if isinstance(size, Call) and len(sizes := measured(self.scope, size)) == 1:
            return self.of(sizes[0])
        if not isinstance(size, Variable) or size.name not in self.parent:
            return None
        mark = size.name
        while self.parent[mark] != mark:
            mark = self.parent[mark]
        return mark

    def like_rows(self, rows: str) -> set[str]:
        """`rows`, and each first axis of the data that is as long and is tied to nothing else."""
        others = {self.of(size) for d in self.program.parameters for size in shape(d.type)}
        others |= {self.of(size) for d in self.program.data for size in shape(d.type)[1:]}
        others |= set(map(self.of, self.indexed.values()))
        first = {self.of(size) for d in self.program.data for size in shape(d.type)[:1]}
        return {rows} | {m for m in first - others if m and self.numbers[m] == self.numbers[rows]}

    def _tie(self, first: Axes, second: Axes) -> None:
        for one, other in zip(map(self.of, first), map(self.of, second), strict=False):
            if one and other and self.numbers[one] == self.numbers[other]:
                self.parent[one] = other

    def _alike(self, *values: Expr) -> None:
        containers = [sizes for value in values if (sizes := axes(self.scope, value))]
        for sizes in containers[1:]:
            self._tie(containers[0], sizes)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case For(name, _, upper):
                self.counts[name] = upper
            case Declaration(_, name, Expr() as value):
                self._alike(Variable(name), value)
            case Assignment(target, _, value):
                self._alike(target, value)
            case Tilde(variate, family, args):
                self._density(family, variate, args)

    def _expression(self, node: Node) -> None:
        scope = self.scope
        match node:
            case Index(base, indices):
                for index, size in zip(indices, axes(scope, base), strict=False):
                    self._index(index, size)
            case Binary("*", left, right) if scope.rank(left) and scope.rank(right):
                if scope.kind(left).base != "vector":
                    self._tie(axes(scope, left)[-1:], axes(scope, right))
            case Binary(_, left, right) | Call("dot_product", (left, right)):
                self._alike(left, right)
            case Call(_, args) if is_elementwise(node):
                self._alike(*args)
            case Call() if density := density_of(node):
                self._density(density.family, density.variate, density.args)

    def _index(self, index: Expr, size: Expr | None) -> None:
        name = root(index)
        if isinstance(index, Slice):
            self._tie((index.upper,), (size,))
        elif isinstance(index, Variable) and index.name in self.counts:
            self._tie((self.counts[index.name],), (size,))
        elif name in self.scope.data and self.scope.rank_of(name):
            upper = self.scope.type_of(name).upper
            self._tie((self.indexed.setdefault(name, size), upper), (size, size))

    def _density(self, family: str, variate: Expr, args: tuple[Expr, ...]) -> None:
        """Tie the variate's size to that of each argument that is vectorised along with it."""
        rank = self.scope.rank
        if family.startswith(("multi", "dirichlet", "categorical")):
            alike = [a for a in args if self.scope.kind(a).dims == self.scope.kind(variate).dims]
            self._alike(variate, *alike)
        elif family.startswith("ordered") or family.endswith("_glm"):
            self._alike(variate, args[0])
        else:
            self._alike(variate, *(a for a in args if rank(a) == rank(variate)))
