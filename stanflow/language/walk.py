"""Reading and rewriting trees without naming every kind of node."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from stanflow.language.tree import Declaration, Expr, Node, Variable

type Nodes = Node | Iterable[Nodes] | None


def children(node: Node) -> Iterator[Node]:
    """The nodes directly below `node`, in source order."""
    for value in vars(node).values():
        if isinstance(value, Node):
            yield value
        elif isinstance(value, tuple):
            yield from (item for item in value if isinstance(item, Node))


def walk(nodes: Nodes) -> Iterator[Node]:
    """Every node at or below `nodes`, parents first."""
    if isinstance(nodes, Node):
        stack = [nodes]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(list(children(node))))
    elif nodes is not None:
        for item in nodes:
            yield from walk(item)


def find[N: Node](kind: type[N], nodes: Nodes) -> Iterator[N]:
    """Every node of one kind at or below `nodes`."""
    return (node for node in walk(nodes) if isinstance(node, kind))


def names(nodes: Nodes) -> set[str]:
    """The variables that `nodes` mention."""
    return {node.name for node in find(Variable, nodes)}


def declared_by(block: Iterable[Node]) -> dict[str, Declaration]:
    """The top-level variables of a block, by name."""
    return {node.name: node for node in block if isinstance(node, Declaration)}


def map_children[N: Node](node: N, change: Callable[[Any], Node]) -> N:
    """A copy of `node` with `change` applied to each node directly below it."""
    changed: dict[str, Any] = {}
    for key, value in vars(node).items():
        if isinstance(value, Node):
            changed[key] = change(value)
        elif isinstance(value, tuple):
            changed[key] = tuple(change(i) if isinstance(i, Node) else i for i in value)
    return replace(node, **changed) if changed else node


def rewrite[N: Node](node: N, rule: Callable[[Node], Node | None]) -> N:
    """Replace each outermost node for which `rule` returns a replacement."""
    replacement = rule(node)
    if replacement is not None:
        return cast(N, replacement)
    return map_children(node, lambda child: rewrite(child, rule))


def substitute[N: Node](node: N, values: Mapping[str, Expr]) -> N:
    """Replace variables by expressions."""
    return rewrite(node, lambda n: values.get(n.name) if isinstance(n, Variable) else None)


def replaced[N: Node](node: N, old: Expr, new: Expr) -> N:
    """Replace an expression wherever it occurs."""
    return rewrite(node, lambda inner: new if inner == old else None)
