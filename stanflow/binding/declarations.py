"""What a program's declarations say about shapes, sizes and indexes."""

from collections.abc import Iterator

from stanflow.language import tree
from stanflow.language.walk import find, names

_SQUARE = {"cov_matrix", "corr_matrix", "cholesky_factor_corr", "cholesky_factor_cov"}


def extents(declared: tree.Type) -> tuple[tree.Expr, ...]:
    """The length of each axis: those of the array, then those of its elements."""
    square = declared.name in _SQUARE and len(declared.sizes) == 1
    return declared.dims + declared.sizes * (2 if square else 1)


def size_names(declared: tree.Type) -> tuple[str | None, ...]:
    """The variable that sizes each axis, where it stands alone."""
    return tuple(e.name if isinstance(e, tree.Variable) else None for e in extents(declared))


def leading_size(declared: tree.Type) -> str | None:
    return next(iter(size_names(declared)), None)


def is_opaque(declared: tree.Type) -> bool:
    """Tuples and complex values go to Stan as they are given."""
    return declared.name == "tuple" or declared.name.startswith("complex")


def sizes(program: tree.Program) -> set[str]:
    """The integer data variables that some declaration takes a size from."""
    used = names(extents(declared) for declared in find(tree.Type, program))
    return used & {d.name for d in program.data if d.type.name == "int" and not d.type.dims}


def indexes(program: tree.Program) -> dict[str, str | None]:
    """Each integer array of the data that picks elements, and the size that it points into.

    The declared upper bound tells, or else the use. The size is None where it has no name.
    """
    known = sizes(program)
    used: dict[str, set[str | None]] = {}
    for name, size in _subscripts(program):
        used.setdefault(name, set()).add(size)
    found: dict[str, str | None] = {}
    for declaration in program.data:
        name, declared = declaration.name, declaration.type
        if declared.name != "int" or not declared.dims:
            continue
        upper = declared.upper.name if isinstance(declared.upper, tree.Variable) else None
        from_one = declared.lower == tree.Literal("1")
        if upper in known and (from_one or name in used):
            found[name] = upper
        elif name in used:
            targets = used[name] & known
            found[name] = targets.pop() if len(targets) == 1 else None
    return found


def _subscripts(program: tree.Program) -> Iterator[tuple[str, str | None]]:
    """`(g, J)` for each `a[g]` or `a[g[n]]` in which that axis of `a` has size `J`."""
    axes = {d.name: size_names(d.type) for d in find(tree.Declaration, program)}
    blocks = (program.transformed_data, program.transformed_parameters, program.model)
    for use in find(tree.Index, (blocks, program.generated_quantities)):
        if isinstance(use.base, tree.Variable):
            for index, size in zip(use.indices, axes.get(use.base.name, ()), strict=False):
                if name := _root(index):
                    yield name, size


def _root(expr: tree.Expr) -> str | None:
    while isinstance(expr, tree.Index):
        expr = expr.base
    return expr.name if isinstance(expr, tree.Variable) else None


def ordinals(program: tree.Program) -> set[str | None]:
    """The outcomes whose codes are ranks, so that their order matters."""
    statements = [(t.distribution, t.variate) for t in find(tree.Tilde, program)]
    statements += [(c.name, c.args[0]) for c in find(tree.Call, program) if c.args]
    return {_root(variate) for name, variate in statements if name.startswith("ordered_")}


def adds_to(program: tree.Program, matrix: str) -> bool:
    """Whether anything is added to a product with `matrix`, as an intercept would be."""
    sums = [node for node in find(tree.Binary, program) if node.op in "+-"]
    glms = [node for node in find(tree.Tilde, program) if "_glm" in node.distribution]
    calls = [node for node in find(tree.Call, program) if "_glm" in node.name]
    return matrix in names((sums, glms, calls))


def may_be_infinite(program: tree.Program, name: str) -> bool:
    """Whether a variable serves as a limit, where infinity means that there is none."""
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
    tests = [b for b in find(tree.Binary, program) if b.op in ("<", "<=", ">", ">=", "==", "!=")]
    tested = [side for test in tests for side in (test.left, test.right)]
    tested += [branch.condition for branch in find(tree.If, program)]
    tested += [choice.condition for choice in find(tree.Conditional, program)]
    return index.name in map(_root, tested)
