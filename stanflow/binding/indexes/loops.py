"""Deciding whether the iterations of a loop could run in any order."""

from collections.abc import Iterator, Sequence

from stanflow.derive.syntax.build import ONE
from stanflow.derive.syntax.flow import declared_in, indices_of, outer_writes, root
from stanflow.derive.syntax.scope import is_size_call
from stanflow.language import tree
from stanflow.language.walk import children, find, names

type Body = Sequence[tree.Statement]

_COMMUTING = {"+": "+", "-": "+", "*": "*", ".*": "*", "/": "*", "./": "*"}
_COMMUTING |= {name: name for name in ("&&", "||", "log_sum_exp", "fmax", "fmin", "max", "min")}


def is_step(statement: tree.Statement) -> bool:
    """Whether a statement adds one to a variable."""
    match statement:
        case tree.Assignment(tree.Variable() as target, op, value):
            return (op, value) in (("+=", ONE), ("=", tree.Binary("+", target, ONE)))
    return False


def tallies(body: Body) -> set[str]:
    """The variables that a loop only counts up by one."""
    others = {root(a.target) for a in find(tree.Assignment, body) if not is_step(a)}
    return outer_writes(body) - others


def as_for(loop: tree.While) -> tree.For | None:
    """A `while` loop that counts up to an end, as a `for` loop."""
    match loop.condition, loop.body:
        case tree.Binary("<=", tree.Variable(name), end), (*body, tree.Assignment() as last):
            if is_step(last) and root(last.target) == name and name not in outer_writes(body):
                return tree.For(name, ONE, end, tuple(body), span=loop.span)
    return None


def runs_in_any_order(counter: str, body: Body, counts: set[str], *, extremes: bool) -> bool:
    """Whether no iteration reads what another has written, or ends the loop.

    An iteration may add to a total, and read its own elements and what it has set itself. The
    caller follows the reads of `counts`. With `extremes`, it may also keep a running maximum.
    """
    changed = outer_writes(body) - counts
    targets = [assignment.target for assignment in find(tree.Assignment, body)]
    shared = {root(target) for target in targets if not _is_own(target, counter)}
    inner = {loop.variable for loop in find(tree.For, body)}
    totals: dict[str | None, str] = {}

    def is_fresh(place: tree.Expr, known: set[tree.Expr]) -> bool:
        name = str(root(place))
        if name not in changed or place in known or _is_own(place, counter):
            return True
        if indices_of(place) and not names(indices_of(place)):  # an element such as `u[2]`
            if name not in shared:
                return True
            if place in targets and tree.Variable(name) not in known & {*targets}:
                return False
        return tree.Variable(name) in known

    def follow(statements: Body, known: set[tree.Expr], nested: bool) -> bool:
        """Whether each read is fresh. `known` gathers the places that are surely set."""
        for statement in statements:
            reads = [part for part in children(statement) if isinstance(part, tree.Expr)]
            if isinstance(statement, tree.Assignment):
                target, (op, added) = statement.target, _accumulated(statement)
                if op and not is_fresh(target, known) and totals.setdefault(root(target), op) != op:
                    return False
                reads = [*indices_of(target), *added]
            elif extremes and _keeps_extreme(statement):
                reads = []
            if not all(is_fresh(place, known) for read in reads for place in _places(read)):
                return False
            match statement:
                case tree.Assignment(target) if not op:
                    known.add(target)
                    if names(indices_of(target)) <= inner:
                        known.add(tree.Variable(str(root(target))))
                case tree.If(_, then, otherwise):
                    one, other = set(known), set(known)
                    if not (follow(then, one, nested) and follow(otherwise, other, nested)):
                        return False
                    known |= one & other
                case tree.For() | tree.ForEach() | tree.While() | tree.Block():
                    in_loop = nested or not isinstance(statement, tree.Block)
                    if not follow(statement.body, known, in_loop):
                        return False
                case tree.Jump("break") if not nested:
                    return False
                case tree.Return(value) if names(value) & (declared_in(body) | {counter}):
                    return False
        return True

    return follow(body, set(), False)


def _is_own(place: tree.Expr, counter: str) -> bool:
    """Whether a place is one iteration's alone, as `mu[n]` is and `mu[g[n]]` is not."""
    return any(counter in names(i) and not any(find(tree.Index, i)) for i in indices_of(place))


def _places(expr: tree.Node) -> Iterator[tree.Expr]:
    """The variables and elements whose values an expression reads."""
    stack = [expr]
    while stack:
        node = stack.pop()
        if isinstance(node, tree.Expr) and root(node):
            yield node
            stack += indices_of(node)
        elif not is_size_call(node):
            stack += children(node)


def _accumulated(assignment: tree.Assignment) -> tuple[str, list[tree.Expr]]:
    """The operation by which an assignment adds to a total, or "", and all else that it reads."""
    target, value = assignment.target, assignment.value
    if assignment.op != "=":
        return _COMMUTING[assignment.op[:-1]], [value]
    operands: list[tree.Expr] = []
    match value:
        case tree.Call(name, args) if name in _COMMUTING and target in args:
            return name, [arg for arg in args if arg != target]
        case tree.Binary("+" | "*" as op, left, right) if right == target:
            return op, [left]
        case tree.Binary(op) if op in _COMMUTING:
            while isinstance(value, tree.Binary) and _COMMUTING.get(value.op) == _COMMUTING[op]:
                operands.append(value.right)
                value = value.left
            if value == target:
                return _COMMUTING[op], operands
    return "", [assignment.value]


def _keeps_extreme(statement: tree.Statement) -> bool:
    """Whether a statement is like `if (a[j] > top) { top = a[j]; best = j; }`."""
    match statement:
        case tree.If(tree.Binary("<" | "<=" | ">" | ">=", left, right), then, ()):
            return any(
                tree.Assignment(a, "=", b) in then for a, b in ((left, right), (right, left))
            )
    return False


def visits_pairs(loop: tree.For, counters: set[str]) -> bool:
    """Whether a triangular loop reads a matrix at each pair of counters, as one for a covariance
    does, and writes to neither one's own element.
    """
    pair = {loop.variable, *counters}
    targets = [assignment.target for assignment in find(tree.Assignment, loop.body)]
    reads = (node for node in find(tree.Index, loop.body) if all(node is not t for t in targets))

    def count(place: tree.Expr) -> int:
        return len({i.name for i in indices_of(place) if isinstance(i, tree.Variable)} & pair)

    return 2 in map(count, reads) and 1 not in map(count, targets)
