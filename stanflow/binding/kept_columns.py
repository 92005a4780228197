"""The columns that a binding keeps, because the Stan data do not show what they held."""

from collections.abc import Iterable

from stanflow.arrays import Array
from stanflow.binding.feeds import Feed
from stanflow.binding.formula import Formula, vocabulary
from stanflow.binding.formula.arithmetic import Name, walk
from stanflow.binding.table.table import Table


def kept_columns(feeds: Iterable[Feed], table: Table) -> dict[str, Array]:
    """The columns behind formulas, and those whose words stand for numbers, such as yes and no.

    A column that the model does not read is never kept, so a saved fit cannot disclose it.
    """
    kept = {}
    for feed in feeds:
        labelled = read_as_labels(feed.formula) if feed.formula else set()
        for name in filter(table.find, feed.reads()):
            column = table.column(name)
            if column.cells.ndim != 1 or feed.levels:
                continue
            if name in labelled or (column.has_text() and column.truths()):
                kept[name] = column.labels().astype(str)
            elif feed.formula and name not in kept:
                kept[name] = column.numbers()
    return kept


def read_as_labels(formula: Formula) -> set[str]:
    """The columns whose cells a formula takes for labels, and not for numbers."""
    names = set()
    for text in {text for term in formula.terms for text in term}:
        factor = vocabulary.read_factor(text)
        if isinstance(factor, Name) and (text in formula.levels or text in formula.truths):
            names.add(factor.name)
        for node in walk(factor):
            if use := vocabulary.categorical(node) or vocabulary.label_test(node):
                names.add(use[0])
    return names
