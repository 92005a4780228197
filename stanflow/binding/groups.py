"""Deciding which index variables hold labels, and numbering them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stanflow.binding.columns import label
from stanflow.binding.feeds import Source
from stanflow.binding.levels import find_levels
from stanflow.binding.words import listing
from stanflow.errors import DataError


def number_groups(
    members: Mapping[str, Source], size: str | None, *, size_known: bool, ordinal: bool
) -> tuple[dict[str, Source], int | None]:
    """Give levels to the indexes that share a size, and the size that follows from them.

    Text and categoricals are always labels. Numbers are labels only where the size is left open
    and they are not already 1 to J.
    """
    columns = [source.column for source in members.values()]
    if any(not column.cells.ndim for column in columns) or any(
        source.feed.formula or source.feed.columns for source in members.values()
    ):
        return dict(members), None
    text = [c for c in columns if c.categories is None and c.has_text()]
    if text and ordinal:
        raise DataError(
            f"{text[0].title} is an ordered outcome, but its labels "
            f"({listing(map(repr, find_levels(text)))}) do not say their order. Give the ranks "
            "1, 2, 3, ..., or a pandas Categorical with its categories in order."
        )
    if not text and all(column.categories is None for column in columns):
        if size_known or size is None:
            return dict(members), None
        if ordinal:
            return dict(members), int(max(np.max(c.numbers(), initial=0) for c in columns))
    levels = find_levels(columns)
    if not text and "-1" in levels and "0" in levels and "-2" not in levels:
        raise DataError(
            f"{columns[0].title} holds -1 and 0, like zero-based codes in which -1 means "
            "missing. Give the labels themselves and let stanflow number them."
        )
    if levels == tuple(map(label, range(1, len(levels) + 1))):
        return dict(members), len(levels)
    numbered = {
        name: replace(source, feed=replace(source.feed, levels=levels))
        for name, source in members.items()
    }
    return numbered, len(levels)


def order_by_index(name: str, keys: Sequence[str], levels: Sequence[str]) -> list[int] | None:
    """Where each group stands in a pandas index, or None if the index does not name groups."""
    if sorted(keys) == sorted(levels):
        position = {key: i for i, key in enumerate(keys)}
        return [position[level] for level in levels]
    if list(keys) != list(map(str, range(len(keys)))) and set(keys) & set(levels):
        odd = listing(map(repr, sorted(set(keys) ^ set(levels)))) or "its repeats"
        raise DataError(f"the index of {name} must name each group once; look at {odd}.")
    return None
