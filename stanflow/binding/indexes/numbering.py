"""Numbering the values of an index, in a way that leaves the program's model as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from stanflow.binding.indexes.roles import IndexUse
from stanflow.binding.indexes.steps import FIRST_YEAR, Steps, find_steps
from stanflow.binding.indexes.traits import Role
from stanflow.binding.table.columns import Column
from stanflow.binding.table.levels import find_levels, label_notes
from stanflow.binding.table.notation import are_numbers
from stanflow.errors import DataError
from stanflow.wording import listing, plural, quoted

_STATE_ORDER = (
    "Give whole numbers from 1, or a pandas Categorical with its categories in order and "
    "ordered=True."
)


@dataclass(frozen=True)
class Numbering:
    """The label of each position, and their count. Without `levels`, values are used unchanged."""

    levels: tuple[str, ...] = ()
    count: int | None = None
    notes: tuple[str, ...] = ()


def number_groups(
    columns: Sequence[Column], use: IndexUse, *, size_open: bool, named: Mapping[str, str]
) -> Numbering:
    """Number the indexes that share a size.

    Numeric values are taken as Stan's own positions, unless `size_open` says that the size is to
    follow from them. `named` maps each position that the program singles out to the data variable
    that gives it, or to "" for a literal.
    """
    numbers = not any(column.has_text() for column in columns)
    ordered = any(column.ordered for column in columns)
    categorical = any(column.categories is not None for column in columns)
    numbers &= not (categorical if use.role == Role.EXCHANGEABLE else ordered)
    if numbers and not size_open:
        return Numbering()
    title, levels = columns[0].title, find_levels(columns)
    if numbers and "-1" in levels and "0" in levels and "-2" not in levels:
        raise DataError(
            f"{title} holds -1 and 0, like zero-based codes in which -1 means missing. "
            "Give the labels themselves and let stanflow number them."
        )
    if use.role == Role.EXCHANGEABLE:
        numbering = _exchangeable(columns, levels)
    elif use.ordinal:
        numbering = _ranked(columns, levels, use)
    elif ordered:
        numbering = _as_stated(columns, levels, use)
    else:
        numbering = _in_steps(title, levels, use)
    if numbers:
        _refuse_moved(title, numbering.levels, named)
    if numbering.levels[:2] == ("0", "1"):
        note = f"In {title}, the values look zero-based; they are kept as labels."
        return replace(numbering, notes=(*numbering.notes, note))
    return numbering


def place_unseen(
    levels: tuple[str, ...], unseen: Sequence[str], column: Column, use: IndexUse
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The fit's labels extended for new rows, and the label that each unseen one stands for.

    No fitted label changes its position.
    """
    if use.role == Role.EXCHANGEABLE:
        return (*levels, *unseen), {}
    steps = find_steps([*levels, *unseen], distinct=False)
    if steps and steps.is_plausible and not (use.role == Role.NUMBER and _are_recoded(levels)):
        fitted_steps = [steps.offsets[name] - steps.first for name in levels]
        if fitted_steps == list(range(len(levels))):
            longer = (*levels, *steps.levels()[len(levels) :])
            return longer, {name: longer[steps.offsets[name] - steps.first] for name in unseen}
    stated = column.categories if column.ordered and column.categories else ()
    if stated[: len(levels)] == levels and not (steps and _is_measured(steps, stated)):
        return stated[: 1 + max(map(stated.index, unseen))], {}
    raise DataError(
        f"{column.title}: cannot place {quoted(unseen)}, since {use.why()}. A new "
        f"value must lie a whole number of steps after the fitted ones, {listing(levels[-3:])}, "
        "or follow them in an ordered Categorical."
    )


def positions(count: int) -> tuple[str, ...]:
    """Stan's own numbers, as labels."""
    return tuple(map(str, range(1, count + 1)))


def _are_recoded(levels: tuple[str, ...]) -> bool:
    """Whether the labels are numbers that differ from their own positions."""
    return are_numbers(levels) and levels != positions(len(levels))


def _is_measured(steps: Steps, levels: Sequence[str]) -> bool:
    """Whether labels are dates or numbers, so that the distances between them have a meaning."""
    return bool(steps.unit) or are_numbers(levels)


def _refuse_moved(title: str, levels: tuple[str, ...], named: Mapping[str, str]) -> None:
    """Refuse a number that the program uses as a position if it is also another group's label.

    A literal in the program counts from 1, so it is never taken for a zero-based label.
    """
    for position, level in enumerate(levels, 1):
        given = named.get(level)
        if given is not None and level != str(position) and (given or float(levels[0]) >= 1):
            raise DataError(
                f"{f'{given} holds' if given else 'the program names'} {level}, which is taken as "
                f"a position, but in {title} the value {level} is at position {position}. Count "
                "both from 1; or give the number of groups, to use the values as they are."
            )


def _labelled(levels: tuple[str, ...], notes: Sequence[str] = ()) -> Numbering:
    return Numbering(() if levels == positions(len(levels)) else levels, len(levels), tuple(notes))


def _exchangeable(columns: Sequence[Column], levels: tuple[str, ...]) -> Numbering:
    """Number groups whose order does not matter."""
    title = columns[0].title
    if len(columns) > 1 and levels != positions(len(levels)):
        for labelled, coded in permutations(columns, 2):
            labels, codes = set(labelled.labels().flat), set(coded.labels().flat)
            if codes and codes <= set(positions(len(labels))) - labels:
                raise DataError(
                    f"{coded.title} holds positions from 1, but {labelled.title}, which points to "
                    f"the same groups, holds labels such as {min(labels)!r}. Give labels in both."
                )
    return _labelled(levels, label_notes(title, levels))


def _ranked(columns: Sequence[Column], levels: tuple[str, ...], use: IndexUse) -> Numbering:
    """Number an ordinal outcome. Ranks keep their values, so one that no row has still counts."""
    stated = any(column.ordered for column in columns)
    if are_numbers(levels):
        ranks = list(map(float, levels))
        if not stated or (ranks[0] == 1 and ranks == sorted(ranks)):
            return Numbering(count=int(max(ranks, default=0)))
    if not stated:
        for column in columns:
            if column.scale:
                column.numbers()  # This raises if a nonresponse code leaves values missing.
        raise DataError(
            f"{columns[0].title} is an ordered outcome, but its labels "
            f"({quoted(levels)}) do not say their order. {_STATE_ORDER}"
        )
    return _labelled(_stated_order(columns, levels, use))


def _stated_order(
    columns: Sequence[Column], levels: tuple[str, ...], use: IndexUse
) -> tuple[str, ...]:
    for column in columns:
        if column.ordered and column.categories != levels:
            raise DataError(
                f"the categories of {column.title} must list each of {quoted(levels)} "
                f"in one order, since {use.why()}."
            )
    return levels


def _as_stated(columns: Sequence[Column], levels: tuple[str, ...], use: IndexUse) -> Numbering:
    """An ordered Categorical's categories are the steps, unless their own values say otherwise."""
    steps = find_steps(_stated_order(columns, levels, use))
    used_as_numbers = use.role == Role.NUMBER and _are_recoded(levels)
    if used_as_numbers or (steps and not steps.is_even and _is_measured(steps, levels)):
        raise DataError(
            f"{columns[0].title} has the categories {listing(levels)}, and {use.why()}. To keep "
            "their values and distances, give plain numbers or dates. To take them as steps 1, 2, "
            "3 and so on, give `.cat.codes + 1`."
        )
    return _labelled(levels)


def _in_steps(title: str, levels: tuple[str, ...], use: IndexUse) -> Numbering:
    """Number ordered labels, such as years or dates, as equal steps that keep their gaps."""
    if not levels:
        return Numbering(count=0)
    steps = find_steps(levels)
    shown = quoted(levels, 4)
    if steps is None:
        raise DataError(
            f"{title} cannot be numbered: {use.why()}, but its labels ({shown}) do not say their "
            f"order and distance. {_STATE_ORDER} Years and dates such as 2020-01-31 serve too."
        )
    if steps.may_be_ids or not steps.is_plausible:
        raise DataError(
            f"{title} cannot be numbered: {use.why()}, and from its values ({shown}) that would "
            f"take {steps.count:,} steps for {len(levels):,} values. Give dates as 2020-01-31, "
            "or count the steps that you mean from 1. If the values are those steps, give the size."
        )
    if use.role == Role.NUMBER and are_numbers(levels) and steps.first != 1:
        kind = "years" if steps.first >= FIRST_YEAR else "values"
        raise DataError(
            f"{title} picks elements, which count from 1, and {use.why()}, so its {kind} "
            f"({shown}) cannot be kept. Give a column that counts from 1, or declare one "
            "variable for the index and another for the number."
        )
    notes = [f"One step of {title} is {steps.unit}."] if steps.unit else []
    if empty := steps.count - len(levels):
        notes.append(
            f"The gaps in {title} are kept, since {use.why()}: of its {steps.count} steps, "
            f"{plural(empty, 'step')} {'has' if empty == 1 else 'have'} no row."
        )
    return _labelled(steps.levels(), notes)
