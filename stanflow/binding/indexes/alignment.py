"""Putting the axes of a pandas or xarray value in the order of the groups or rows they name."""

from collections.abc import Iterable, Sequence

from stanflow.binding.table.notation import are_numbers
from stanflow.errors import DataError
from stanflow.wording import listing, quoted

type Keys = tuple[str, ...]
type Order = list[int]


def is_default(keys: Keys) -> bool:
    """Whether an axis has no labels, or only pandas's own numbers from 0."""
    return keys == tuple(map(str, range(len(keys))))


def order_of(keys: Keys, labels: Sequence[str]) -> Order | None:
    """The position of each of `labels` among `keys`, or None unless one is a permutation of the
    other.
    """
    position = {key: i for i, key in enumerate(keys)}
    if len(position) != len(keys) or len(keys) != len(labels) or position.keys() != set(labels):
        return None
    return [position[name] for name in labels]


def by_groups(what: str, keys: Keys, groups: Sequence[str], *, strict: bool) -> Order | None:
    """The order that follows an index's groups, or None if the axis does not name groups.

    With `strict`, the only labels that need not name groups are the default ones.
    """
    order = order_of(keys, groups)
    if order is None and not is_default(keys) and (strict or set(keys) & set(groups)):
        raise mismatch(what, keys, groups, "group")
    return order


def by_references(
    what: str, keys: Keys, references: Iterable[Keys], *, strict: bool
) -> Order | None:
    """The order that follows the labels of the same rows elsewhere, such as a table's names.

    With `strict`, names on both sides must match even if they have none in common.
    """
    references = list(references)
    if keys in references:
        return None
    for reference in references:
        if (order := order_of(keys, reference)) is not None:
            if not _are_row_numbers(keys):
                return order
            raise DataError(
                f"{what} are the row numbers of the other data in another order, so its values "
                "could go by label or by position. Make it a column of the table, or give "
                "`.to_numpy()` to go by position."
            )
    named = [other for other in references if are_names(other) and are_names(keys)]
    closest = max(named, key=lambda other: len(set(other) & set(keys)), default=None)
    if closest and (strict or set(closest) & set(keys)):
        raise mismatch(what, keys, closest, "row")
    return None


def are_names(keys: Keys) -> bool:
    """Whether labels are words, of which none repeats."""
    return len(set(keys)) == len(keys) and not are_numbers(keys)


def require_plain_order(what: str, groups: Sequence[str]) -> None:
    """Refuse unlabelled values if their groups' natural and alphabetical orders differ.

    Such values are taken in sorted order, so that order must be the same in any tool.
    """
    if list(groups) != sorted(groups) and not are_numbers(groups):
        raise DataError(
            f"{what} has no labels, and its groups can be sorted in two ways: {listing(groups)}; "
            f"or {listing(sorted(groups))}. Give it as a column of the table, or as a pandas "
            "value labelled by group."
        )


def _are_row_numbers(keys: Keys) -> bool:
    return any(set(keys) == set(map(str, range(k, len(keys) + k))) for k in (0, 1))


def mismatch(what: str, keys: Keys, labels: Sequence[str], noun: str) -> DataError:
    """The error for an axis whose `keys` are not the `labels` of its groups or rows."""
    faults = [
        f"{fault} {quoted(sorted(extra), 5)}"
        for fault, extra in (("lack", set(labels) - set(keys)), ("add", set(keys) - set(labels)))
        if extra
    ]
    hint = " Mend the labels, or give `.to_numpy()` to go by position." if noun == "row" else ""
    if noun == "group" and set(keys) > set(labels):
        hint = " To keep groups that have no rows, list them in a pandas Categorical."
    return DataError(
        f"{what} must name each {noun} once, but they {' and '.join(faults) or 'repeat one'}.{hint}"
    )
