"""Finding the distinct labels of a column, and coding them as the integers 1 to J."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.table.columns import MISSING, Column
from stanflow.binding.table.dates import read_dates
from stanflow.binding.table.notation import are_numbers
from stanflow.errors import DataError
from stanflow.wording import quoted, suggestion


def find_levels(columns: Sequence[Column]) -> tuple[str, ...]:
    """The labels of all `columns`: in a categorical's own order, or else sorted."""
    declared = [name for column in columns for name in column.categories or ()]
    present = {name for column in columns for name in column.labels().flat}
    if are_numbers(present):
        rest = sorted(present, key=lambda name: (float(name), name))
    elif days := read_dates(present):
        rest = sorted(present, key=lambda name: (days[name], name))
    else:
        rest = sorted(present, key=_natural)
    return tuple(dict.fromkeys(declared + rest))


def _natural(name: str) -> tuple[list[str], str]:
    """A sort key under which site 2 comes before site 10, and letter case only breaks ties."""
    parts = re.split(r"(\d+)", name.casefold())
    return [part.zfill(30) if part.isdigit() else part for part in parts], name


def encode(column: Column, levels: Sequence[str], advice: str = "") -> Array:
    """The position of each label among `levels`, from 1."""
    codes = {name: code for code, name in enumerate(levels, 1)}
    labels = column.labels()
    result = np.array([codes.get(name, 0) for name in labels.flat], dtype=int).reshape(labels.shape)
    if not result.all():
        index = tuple(np.argwhere(result == 0)[0])
        name = labels[index]
        hint = suggestion(name, levels) or f" Its labels are {quoted(levels)}."
        raise DataError(f"{column.place(index)}: the fit has not seen {name!r}.{hint}{advice}")
    return result


def label_notes(title: str, levels: Sequence[str]) -> list[str]:
    """A note on labels that may have been meant as missing values."""
    suspects = quoted(name for name in levels if name.casefold() in MISSING)
    note = f"In {title}, {suspects} is taken as a label. If it means missing, empty those cells."
    return [note] if suspects else []


def refuse_typos(title: str, levels: Sequence[str], *, known: int = 0) -> None:
    """Refuse labels that may be one label typed in two ways. The first `known` are not checked."""
    spellings = defaultdict(list)
    for name in levels:
        spellings[_simplified(name)].append(name)
    for name in levels[known:]:
        if len(alike := spellings[_simplified(name)]) > 1:
            raise DataError(
                f"in {title}, the labels {quoted(alike)} are spelled almost alike. "
                "If they mean the same, mend the table. If they differ, as AA and Aa may, pass "
                "exact_labels=True (--exact-labels)."
            )


def _simplified(name: str) -> str:
    """A label without its case, spaces, invisible characters and final full stops."""
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
    return "".join(visible.casefold().split()).rstrip(".")


def per_group(
    column: Column, values: Array, codes: Array, groups: Sequence[str], advice: str = ""
) -> Array:
    """One value for each group, from rows that repeat it."""
    present, first = np.unique(codes, return_index=True)
    if not np.array_equal(present, np.arange(1, len(groups) + 1)):
        lacking = [groups[k] for k in np.setdiff1d(range(len(groups)), present - 1)]
        raise DataError(
            f"{column.title} must give a value for each of {len(groups)} groups, but its rows "
            f"lack {quoted(lacking) or 'none, and name others'}. "
            "Give it in bind, as a Series labelled by group."
        )
    result: Array = values[first]
    if len(differs := np.argwhere(result[codes - 1] != values)):
        row = int(differs[0][0])
        raise DataError(
            f"{column.place([row])}: the value differs from an earlier one of group "
            f"{groups[codes[row] - 1]!r}, but the program takes one value per group.{advice}"
        )
    return result
