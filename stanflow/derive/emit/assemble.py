"""Putting derived statements together as a Stan program that reads as if written by hand."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files

from stanflow.derive.syntax.build import Body, at
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import as_locals, calls, indices_of, map_bodies, prune, root
from stanflow.derive.syntax.scope import unshifted
from stanflow.language import parse, to_stan
from stanflow.language.tree import (
    Assignment,
    Block,
    Call,
    Comment,
    Declaration,
    Expr,
    Function,
    Node,
    Program,
    Statement,
    Variable,
)
from stanflow.language.walk import map_children, rewrite

type Functions = Iterable[Function]

HEADING = "// Derived by stanflow"
OUTPUTS = ("log_prior", "log_lik", "log_weight")
OUTPUT_ENDINGS = (
    *("log_lik", "rep", "scaled", "log_mass", "order", "start", "keep", "kept"),
    *("count", "densities", "censored_side", "log_jacobian", "weight", "in_force", "most"),
)


def choose_prefix(taken: set[str]) -> str:
    """What to put before the names of outputs so that none is a name of the user's."""
    wanted = {*OUTPUTS, *(f"{name}_{ending}" for name in taken for ending in OUTPUT_ENDINGS)}
    prefix = ""
    while any(prefix + name in taken for name in wanted):
        prefix += "sf_"
    return prefix


def output_at(place: Expr, prefix: str, ending: str) -> Expr:
    """The same element of the output that goes with a variable: `y_rep[n]` for `y[n]`."""
    return at(f"{prefix}{root(place)}_{ending}", indices_of(place))


@cache
def _generators() -> dict[str, Function]:
    text = files("stanflow.derive.emit").joinpath("generators.stan").read_text(encoding="utf-8")
    return {function.name: function for function in parse(text).functions}


def helper(name: str, *args: Expr) -> Call:
    """A call of a function of `generators.stan`, under a name that cannot clash with the user's."""
    return Call(f"<{name}>", args)


def mark_helpers[N: Node](node: N) -> N:
    """Rename a template's calls of `generators.stan` in the way that `helper` does."""

    def rule(inner: Node) -> Node | None:
        if isinstance(inner, Call | Function) and inner.name in _generators():
            return map_children(replace(inner, name=f"<{inner.name}>"), mark_helpers)
        return None

    return rewrite(node, rule)


def source_line(statement: Statement) -> Comment:
    return Comment(f"From line {statement.span.line}")


def _declares(body: Body) -> bool:
    return any(isinstance(statement, Declaration) for statement in body)


def block(body: Body) -> Body:
    """Statements whose variables are local."""
    return (Block(as_locals(body)),) if _declares(body) else body


def exposed(flat: Flat, body: Body) -> Body:
    """The transformed parameters as outputs, with any other variable of theirs kept local."""
    declared = [s for s in body if isinstance(s, Declaration)]
    outputs = [s for s in declared if s.name in flat.scope.transformed]
    if len(outputs) == len(declared):
        return body
    inner: list[Statement] = []
    for statement in body:
        if not isinstance(statement, Declaration) or statement.name not in flat.scope.transformed:
            inner.append(statement)
        elif statement.value:
            inner.append(Assignment(Variable(statement.name), "=", statement.value))
    return *(replace(s, value=None) for s in outputs), Block(as_locals(tuple(inner)))


def assemble(flat: Flat, purpose: str, extra: Functions = (), **blocks: Body) -> str:
    """A program with the user's data and parameters, these blocks, and the functions they call."""
    parts = {
        "data": flat.program.data,
        "transformed_data": flat.setup,
        "parameters": unshifted(flat.program.parameters),
        **{name: _tidy(body) for name, body in blocks.items()},
    }
    program = Program(**parts)  # type: ignore[arg-type]
    available, used = [*flat.program.functions, *extra], calls(program)
    if any(name.startswith("<") for name in used):
        available = [*map(mark_helpers, _generators().values()), *available]
    while more := calls(f for f in available if f.name in used) - used:
        used |= more
    program = replace(program, functions=tuple(f for f in available if f.name in used))

    def name_helpers(node: Node) -> Node | None:
        if isinstance(node, Call | Function) and node.name.startswith("<"):
            name = node.name.strip("<>")
            while name in flat.scope.taken:
                name = f"sf_{name}"
            return map_children(replace(node, name=name), lambda n: rewrite(n, name_helpers))
        return None

    return printed(rewrite(program, name_helpers), purpose)


def printed(program: Program, purpose: str) -> str:
    """The text of a derived program, under a comment that says what it is for."""
    return f"{HEADING}: {purpose}.\n{to_stan(program)}"


def computing(
    flat: Flat, purpose: str, outputs: Sequence[Declaration], body: Body, extra: Functions = ()
) -> str:
    """A program that generates `outputs`, by those statements of `body` that they need."""
    needed = prune(body, [output.name for output in outputs])
    return assemble(flat, purpose, extra, generated_quantities=(*outputs, *block(needed)))


def _tidy(body: Body) -> Body:
    """Remove the braces of blocks that declare no variable."""
    result: list[Statement] = []
    for statement in (map_bodies(statement, _tidy) for statement in body):
        if isinstance(statement, Block) and not _declares(statement.body):
            result += statement.body
        else:
            result.append(statement)
    return tuple(result)
