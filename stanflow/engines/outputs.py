"""The same posterior from a program that writes fewer of its variables.

A transformed parameter that is not wanted becomes a local variable of the model block. A generated
quantity that is not wanted is computed only if a wanted one needs it, and then as a local too.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.flow import all_written, as_locals, is_check, prune, rename, uses_target
from stanflow.derive.syntax.scope import plain
from stanflow.engines.rejections import keeping_rejections
from stanflow.language import Source, parse, to_stan, tree
from stanflow.language.tree import For, ForEach, Node, Program, Statement, Variable
from stanflow.language.walk import declared_by, find, map_children, names, walk


def optional_outputs(program: Program) -> list[str]:
    """The names of the transformed parameters and the generated quantities."""
    return list(declared_by((*program.transformed_parameters, *program.generated_quantities)))


def is_part_of(variable: str, declared: Collection[str]) -> bool:
    """Whether `variable` is one of those `declared`, or a part of one, as `pair.1` is of `pair`."""
    return variable.partition(".")[0] in declared


@lru_cache(maxsize=16)
def without_outputs(source: Source, dropped: tuple[str, ...]) -> Source:
    """The program with as few of the `dropped` variables in its output as its density allows.

    A transformed parameter is still written if it has a constraint, which Stan must check, or if
    its own block still needs it. Each line keeps the origin of its statement.
    """
    if not dropped:
        return source
    program = parse(source)
    outputs = declared_by((*program.transformed_parameters, *program.generated_quantities))
    wanted = outputs.keys() - set(dropped)
    for name in reversed(outputs):
        if name in wanted:
            wanted |= names(outputs[name].type) & outputs.keys()
    staying, moved = _partition(program.transformed_parameters, wanted)
    lean = replace(
        program,
        transformed_parameters=staying,
        model=(*moved, *program.model),
        generated_quantities=_generated(program, moved, wanted),
    )
    return source if lean == program else _printed(keeping_rejections(lean), source)


def _partition(body: Body, wanted: set[str]) -> tuple[Body, Body]:
    """The statements that stay in the transformed parameters, and those that can follow them all.

    A statement cannot move if one that stays uses what it sets, or later changes what it uses.
    """
    declared = declared_by(body)
    fixed = {name for name, d in declared.items() if name in wanted or d.type != plain(d.type)}
    sets = [all_written(statement) & declared.keys() for statement in body]
    uses = [_mentioned(statement) & declared.keys() for statement in body]
    stays = {k for k, statement in enumerate(body) if sets[k] & fixed or _must_stay(statement)}
    waiting = list(stays)
    while waiting:
        j = waiting.pop()
        for k in set(range(len(body))) - stays:
            if sets[k] & uses[j] or (k < j and uses[k] & sets[j]):
                stays.add(k)
                waiting.append(k)
    moved = tuple(statement for k, statement in enumerate(body) if k not in stays)
    return tuple(body[k] for k in sorted(stays)), moved


def _mentioned(node: Node) -> set[str]:
    counters = {loop.variable for loop in walk(node) if isinstance(loop, For | ForEach)}
    return names(node) | all_written(node) | counters


def _must_stay(statement: Statement) -> bool:
    """Whether a statement changes the log density or reads it, so that its place matters."""
    return uses_target(statement) or any(find(tree.Increment, statement))


def _generated(program: Program, moved: Body, wanted: set[str]) -> Body:
    """The block that writes the `wanted` generated quantities alone."""
    written = [d for d in declared_by(program.generated_quantities).values() if d.name in wanted]
    if not written:
        return ()
    own = prune(program.generated_quantities, wanted, is_check)
    body = (*prune(moved, names(own)), *own)
    if body == own and declared_by(body).keys() <= wanted:
        return body
    taken, suffix = _mentioned(program), "_local"
    while any(d.name + suffix in taken for d in written):
        suffix += "_local"
    local = {d.name: d.name + suffix for d in written}
    copies = [
        tree.Assignment(Variable(d.name), "=", Variable(local[d.name]), span=d.span)
        for d in written
    ]
    inner = [_rename_counters(rename(statement, local), local) for statement in as_locals(body)]
    return *(replace(d, value=None) for d in written), tree.Block((*inner, *copies))


def _rename_counters[N: Node](node: N, new: dict[str, str]) -> N:
    node = map_children(node, lambda child: _rename_counters(child, new))
    if isinstance(node, For | ForEach) and node.variable in new:
        return replace(node, variable=new[node.variable])
    return node


def _printed(program: Program, source: Source) -> Source:
    """The text of a program that was made from `source`, whose lines Stan's messages will name."""
    text = to_stan(program)
    printed = zip(find(Statement, parse(text)), find(Statement, program), strict=False)
    places = {
        new.span.line: (old.span.file, old.span.line) for new, old in printed if old.span.line
    }
    origins, place = [], source.origins[0]
    for line in range(1, text.count("\n") + 2):
        origins.append(place := places.get(line, place))
    return Source(text, source.name, tuple(origins))
