"""Numbering together all the indexes that point into one size, such as home and away teams."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stanflow.binding.data_block import declarations
from stanflow.binding.feeds import Source
from stanflow.binding.indexes.alignment import Keys, is_default, order_of
from stanflow.binding.indexes.numbering import Numbering, number_groups, positions
from stanflow.binding.indexes.roles import IndexUse, index_use
from stanflow.binding.indexes.traits import Role
from stanflow.binding.table.notation import are_numbers
from stanflow.derive.syntax.flow import root
from stanflow.language import tree
from stanflow.language.walk import find


@dataclass(frozen=True)
class SharedIndexes:
    """The indexes that point into one size. `size` is None where the program gives it no name."""

    members: tuple[str, ...]
    size: str | None
    role: Role
    numbering: Numbering


def number_indexes(program: tree.Program, sources: Mapping[str, Source]) -> Iterator[SharedIndexes]:
    sizes = declarations.indexes(program)
    shared: dict[str, list[str]] = {}
    for name in sizes:
        if name in sources:
            shared.setdefault(sizes[name] or name, []).append(name)
    for members in shared.values():
        size, use, numbering = sizes[members[0]], index_use(program, members[0]), Numbering()
        given = [sources[name] for name in members]
        if all(s.column.cells.ndim and not (s.feed.formula or s.feed.columns) for s in given):
            numbering = number_groups(
                [source.column for source in given],
                use,
                size_open=size is not None and not _size_is_fixed(program, size, members, sources),
                named=_named(use, {n: s for n, s in sources.items() if n not in members}),
            )
        yield SharedIndexes(tuple(members), size, use.role, numbering)


def _named(use: IndexUse, others: Mapping[str, Source]) -> dict[str, str]:
    """Each value that the program takes for a position, and the data variable that gives it."""
    named = {literal.text: "" for literal in find(tree.Literal, use.named)}
    for name in sorted({str(root(position)) for position in use.named} & {*others}):
        named |= dict.fromkeys(others[name].column.texts(), name)
    return named


def _size_is_fixed(
    program: tree.Program, size: str, members: list[str], sources: Mapping[str, Source]
) -> bool:
    """Whether a size is given, or must follow from something other than its indexes' values."""
    for declaration in program.data:
        name, axes = declaration.name, declarations.size_names(declaration.type)
        if (source := sources.get(name)) is None:
            continue
        if name == size or (name in members and declarations.may_be_zero(program, declaration)):
            return True
        if size not in axes or not source.column.cells.ndim:
            continue
        if name in members or not source.from_rows:
            keys = source.keys[axes.index(size) :]
            if not (keys and _are_ids(keys[0])):
                return True
        elif size == axes[0] and all(_lists_rows(sources[index], source) for index in members):
            return True
    return False


def _lists_rows(index: Source, rows: Source) -> bool:
    """Whether an index is a list of some of the table's row numbers, such as its holidays.

    One with a value for each row would instead put the rows into groups.
    """
    count = len(rows.column.cells)
    return len(index.column.cells) != count and {*index.column.texts()} <= {*positions(count)}


def _are_ids(keys: Keys) -> bool:
    """Whether labels are numbers such as 1001 and 1007, rather than positions."""
    counting = is_default(keys) or order_of(keys, positions(len(keys)))
    return not counting and are_numbers(keys)
