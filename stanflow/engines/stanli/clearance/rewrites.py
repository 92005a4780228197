"""Rewrites of a program that avoid what stanli gets wrong, does slowly, or does not need."""

import functools
from collections.abc import Container
from dataclasses import replace

from stanflow.derive.syntax.flow import all_written, calls_rng, rename
from stanflow.derive.syntax.scope import Scope, plain, unshifted
from stanflow.engines.rejections import keeping_rejections
from stanflow.engines.stanli.clearance import analysis
from stanflow.engines.stanli.clearance.analysis import scope_of
from stanflow.engines.stanli.interpreter import CannotRunError
from stanflow.language import parse, to_stan, tree
from stanflow.language.tree import Call, Declaration, Node, Program, Tilde, Unary, Variable
from stanflow.language.walk import find, names, rewrite


def without_multipliers(program: Program, parameters: Container[str]) -> Program:
    pairs = zip(program.parameters, unshifted(program.parameters), strict=True)
    chosen = (new if old.name in parameters else old for old, new in pairs)
    return replace(program, parameters=tuple(chosen))


@functools.lru_cache(maxsize=256)
def avoid_faults(code: str) -> str:
    """An equivalent program that avoids four faults of stanli's; `code` itself if it has none."""
    program = parse(code)
    changed = _with_distinct_locals(keeping_rejections(program))
    if "student_t_lccdf" in code:
        changed = rewrite(changed, _by_symmetry)
    if any(tilde.truncation for tilde in find(Tilde, program)):
        functions = tuple(_truncated_singly(f, scope_of(changed, f)) for f in changed.functions)
        blocks = _truncated_singly(replace(changed, functions=()), scope_of(changed))
        changed = replace(blocks, functions=functions)
    return code if changed is program or changed == program else to_stan(changed)


def _with_distinct_locals(program: Program) -> Program:
    """Rename functions' local variables, which stanli can confuse with others of the same name."""
    if not program.functions:
        return program
    taken, functions = all_written(replace(program, functions=())), []
    for number, function in enumerate(program.functions):
        local_names = {declaration.name for declaration in find(Declaration, function)}
        fresh = {name: f"{name}_local_to_{number}" for name in local_names & taken}
        functions.append(rename(function, fresh) if fresh else function)
        taken |= local_names
    return replace(program, functions=tuple(functions))


def _truncated_singly[N: Node](nodes: N, scope: Scope) -> N:
    """Truncate a vector of parameters one element at a time.

    stanli drops the normalising constant of the whole vector if the arguments are scalars.
    """

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Tilde) and node.truncation and scope.rank(node.variate)):
            return None
        if any(scope.declarations.get(name) is analysis.AMBIGUOUS for name in names(node)):
            line = node.span.line
            raise CannotRunError(f"a name in a truncation has several types (line {line})")
        is_data = isinstance(node.variate, Variable) and scope.is_constant(node.variate.name)
        if is_data or any(map(scope.rank, node.args)):
            return None
        element = scope.fresh("element")
        return tree.ForEach(element, node.variate, (replace(node, variate=Variable(element)),))

    return rewrite(nodes, rule)


def _by_symmetry(node: Node) -> Node | None:
    """Replace `student_t_lccdf`, which in stanli may read only each argument's first element."""
    if not (isinstance(node, Call) and node.name == "student_t_lccdf"):
        return None
    y, nu, mu, sigma = (rewrite(argument, _by_symmetry) for argument in node.args)
    return Call("student_t_lcdf", (Unary("-", y), nu, Unary("-", mu), sigma))


def declarations_only(program: Program) -> Program:
    """The parameters, with only the data and the statements that their declarations need."""
    needed, kept = names(program.parameters), list[tree.Statement]()
    for statement in reversed(program.transformed_data):
        if needed & all_written(statement) or (calls_rng(statement) and calls_rng(kept)):
            kept.insert(0, statement)
            needed |= names(statement)
    data: list[Declaration] = []
    for declaration in reversed(program.data):
        if declaration.name in needed:
            data.insert(0, declaration)
            needed |= names(declaration)
    reduced = Program(program.functions, tuple(data), tuple(kept), program.parameters)
    return analysis.without_unused_functions(reduced)


@functools.lru_cache(maxsize=64)
def without_generated(code: str) -> str:
    return to_stan(replace(parse(code), generated_quantities=())) if "generated" in code else code


def without_transforms(code: str) -> str:
    """The program with constrained values as its parameters, since stanli unconstrains slowly.

    Each parameter is copied to a transformed parameter of its own type, which checks its range.
    """
    program = parse(code)
    given, checked = [], []
    for declaration in unshifted(program.parameters):
        name = f"{declaration.name}_as_given"
        given.append(Declaration(plain(declaration.type), name))
        checked.append(replace(declaration, value=Variable(name)))
    transformed = (*checked, *program.transformed_parameters)
    return to_stan(
        replace(program, parameters=tuple(given), transformed_parameters=transformed, model=())
    )
