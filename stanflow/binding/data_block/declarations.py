"""What a program's declarations say about shapes, sizes and indexes."""

from collections.abc import Iterator

from stanflow.binding.operators import COMPARISONS
from stanflow.derive.syntax.flow import root
from stanflow.derive.syntax.scope import shape
from stanflow.language import tree
from stanflow.language.walk import find, names


def size_names(declared: tree.Type) -> tuple[str | None, ...]:
    """The variable that sizes each axis, or None where the size is any other expression."""
    return tuple(map(_name, shape(declared)))


def _name(expr: tree.Expr | None) -> str | None:
    return expr.name if isinstance(expr, tree.Variable) else None


def leading_size(declared: tree.Type) -> str | None:
    return next(iter(size_names(declared)), None)


def is_opaque(declared: tree.Type) -> bool:
    """Whether a type is a tuple or complex. Such values go to Stan unchecked, as they are given."""
    return declared.name == "tuple" or declared.name.startswith("complex")


def sizes(program: tree.Program) -> set[str]:
    """The integer data variables that some declaration takes a size from."""
    used = names(shape(declared) for declared in find(tree.Type, program))
    return used & {d.name for d in program.data if d.type.name == "int" and not d.type.dims}


def indexes(program: tree.Program) -> dict[str, str | None]:
    """Each integer array in the data that picks elements or categories, and the size it points
    into.

    The size is the declared upper bound, or else the size of what the array indexes. It is None
    where it has no name.
    """
    size_variables = sizes(program)
    used = {(name, _name(extent)) for name, extent in _subscripts(program)}
    categories = variates(program, ("categorical", "ordered_"))
    index_sizes: dict[str, str | None] = {}
    for declaration in program.data:
        name, declared = declaration.name, declaration.type
        if declared.name != "int" or not declared.dims:
            continue
        upper, targets = _name(declared.upper), {size for index, size in used if index == name}
        if upper in size_variables and (targets or declared.lower == tree.Literal("1")):
            index_sizes[name] = upper
        elif targets or name in categories:
            targets &= size_variables
            index_sizes[name] = targets.pop() if len(targets) == 1 else None
    return index_sizes


def lengths_picked(program: tree.Program, index: str) -> set[tree.Expr]:
    """The declared length of each axis that `index` is used to index."""
    return {extent for name, extent in _subscripts(program) if name == index}


def _subscripts(program: tree.Program) -> Iterator[tuple[str, tree.Expr]]:
    """`(g, J)` for each `a[g]` or `a[g[n]]` in which that axis of `a` has size `J`."""
    axes = {d.name: shape(d.type) for d in find(tree.Declaration, program)}
    blocks = (program.transformed_data, program.transformed_parameters, program.model)
    for use in find(tree.Index, (blocks, program.generated_quantities)):
        if isinstance(use.base, tree.Variable):
            for index, size in zip(use.indices, axes.get(use.base.name, ()), strict=False):
                if name := root(index):
                    yield name, size


def variates(program: tree.Program, families: str | tuple[str, ...] = "") -> set[str]:
    """The variables that are given a distribution whose name starts with one of `families`."""
    statements = [(s.distribution, s.variate) for s in find(tree.Tilde, program)]
    calls = (call for call in find(tree.Call, program) if call.name.endswith(("pdf", "pmf")))
    statements += [(call.name, call.args[0]) for call in calls]
    return {name for family, y in statements if family.startswith(families) and (name := _base(y))}


def _base(variate: tree.Expr) -> str | None:
    """`y` for `y[n]` or `log(y)`."""
    while isinstance(variate, tree.Call) and variate.args:
        variate = variate.args[0]
    return root(variate)


def adds_to(program: tree.Program, matrix: str) -> bool:
    """Whether anything is added to a product with `matrix`, as an intercept would be."""
    sums = [node for node in find(tree.Binary, program) if node.op in "+-"]
    glms = [node for node in find(tree.Tilde, program) if "_glm" in node.distribution]
    calls = [node for node in find(tree.Call, program) if "_glm" in node.name]
    return matrix in names((sums, glms, calls))


def must_be_finite(program: tree.Program, name: str, tabular: bool) -> bool:
    """Whether a variable holds measurements, which cannot be infinite.

    It does if it comes from a table, is an outcome, or is as long as an outcome. A variable that
    the program uses as a limit does not, since infinity there means that there is no limit.
    """
    lengths = {d.name: shape(d.type)[:1] for d in program.data}
    outcomes = variates(program) & lengths.keys()
    like_outcome = lengths[name] and lengths[name] in (lengths[y] for y in outcomes)
    return bool(tabular or name in outcomes or like_outcome) and not _is_limit(program, name)


def _is_limit(program: tree.Program, name: str) -> bool:
    bounds = [(t.lower, t.upper) for t in find(tree.Type, program)]
    truncations = [t.truncation for t in find(tree.Tilde, program)]
    tests = [node for node in find(tree.Binary, program) if node.op in ("<", ">", "==", "!=")]
    calls = [c for c in find(tree.Call, program) if c.name.endswith(("cdf", "is_inf"))]
    return name in names((bounds, truncations, tests, calls))


def may_be_zero(program: tree.Program, index: tree.Declaration) -> bool:
    """Whether an index allows or tests for 0, which then means no group at all."""
    lower = index.type.lower
    if lower is not None:
        return lower != tree.Literal("1")
    tests = [b for b in find(tree.Binary, program) if b.op in COMPARISONS]
    tested = [side for test in tests for side in (test.left, test.right)]
    tested += [branch.condition for branch in find(tree.If, program)]
    tested += [choice.condition for choice in find(tree.Conditional, program)]
    return index.name in map(root, tested)
