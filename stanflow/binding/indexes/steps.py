"""Labels that lie on a scale, such as years or dates, as equal steps with the gaps filled."""

import calendar
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from stanflow.binding.table.columns import label
from stanflow.binding.table.dates import read_dates
from stanflow.binding.table.notation import NUMBER

FIRST_YEAR, _LAST_YEAR = 1000, 9999
_MOST_STEPS = 10_000
_MOST_STEPS_PER_LABEL = 20


@dataclass(frozen=True)
class Steps:
    """Where each label lies on an evenly spaced scale.

    `offsets` gives each label's step, and `name` the label of any other step. `first` is the step
    that Stan calls 1. `unit` says what one step is, unless the labels are plain numbers.
    """

    offsets: dict[str, int]
    first: int
    name: Callable[[int], str]
    unit: str = ""

    @property
    def count(self) -> int:
        return max(self.offsets.values()) - self.first + 1

    @property
    def is_even(self) -> bool:
        return len({b - a for a, b in pairwise(sorted(self.offsets.values()))}) < 2

    @property
    def is_plausible(self) -> bool:
        """False for codes such as 202012 and 202101, and for more steps than a table could mean."""
        coded = not self.unit and self.first > _LAST_YEAR and self.count > len(self.offsets)
        most = max(_MOST_STEPS, _MOST_STEPS_PER_LABEL * len(self.offsets))
        return not coded and self.count <= most

    @property
    def may_be_ids(self) -> bool:
        """True for numbers such as 101 and 205, which leave nearly all of their steps empty."""
        return not self.unit and self.count > _MOST_STEPS_PER_LABEL * len(self.offsets)

    def levels(self) -> tuple[str, ...]:
        given = {place: text for text, place in self.offsets.items()}
        return tuple(given.get(k) or self.name(k) for k in range(self.first, max(given) + 1))


def find_steps(labels: Sequence[str], *, distinct: bool = True) -> Steps | None:
    """The one scale that all of `labels` lie on. With `distinct`, each has a step of its own."""
    steps = labels and (_numbered(labels) or _periods(labels) or _dates(labels))
    shared = steps and distinct and len(set(steps.offsets.values())) < len(labels)
    return steps if steps and not shared else None


def _numbered(labels: Sequence[str]) -> Steps | None:
    """Whole numbers, alone or after one word. Steps start at 1, or at the least if it is below 1 or
    a year.
    """
    if all(NUMBER.fullmatch(text) and float(text).is_integer() for text in labels):
        word, offsets = "", {text: int(float(text)) for text in labels}
    elif parts := _parts(r"([^\W\d]+ ?)(\d+)", labels):
        word, offsets = parts[labels[0]][0], {text: int(k) for text, (_, k) in parts.items()}
        if any(prefix != word for prefix, _ in parts.values()):
            return None
    else:
        return None
    least = min(offsets.values())
    return Steps(offsets, 1 if 1 <= least < FIRST_YEAR else least, lambda k: f"{word}{k}")


def _periods(labels: Sequence[str]) -> Steps | None:
    """Months as 2020-01, and quarters as 2020Q1."""
    for pattern, per_year, unit in (
        (r"(\d{4})(-)(0[1-9]|1[0-2])", 12, "a month"),
        (r"(\d{4})([- ]?[Qq])([1-4])", 4, "a quarter"),
    ):
        if parts := _parts(pattern, labels):
            if all(f"{int(year) + 1}"[2:] == k for year, _, k in parts.values()):
                return None  # seasons, as 2010-11
            offsets = {t: int(year) * per_year + int(k) - 1 for t, (year, _, k) in parts.items()}
            _, mark, digits = parts[labels[0]]
            return Steps(offsets, min(offsets.values()), _period(per_year, mark, len(digits)), unit)
    return None


def _period(per_year: int, mark: str, width: int) -> Callable[[int], str]:
    return lambda k: f"{k // per_year}{mark}{k % per_year + 1:0{width}}"


def _parts(pattern: str, labels: Iterable[str]) -> dict[str, tuple[str, ...]] | None:
    matches = {text: re.fullmatch(pattern, text) for text in labels}
    return {t: f.groups() for t, f in matches.items() if f} if all(matches.values()) else None


def _dates(labels: Sequence[str]) -> Steps | None:
    """Dates and times. A step is the longest usual period that passes through them all."""
    times = {}
    for text in labels:
        with suppress(ValueError):
            times[text] = datetime.fromisoformat(text.partition("/")[0])  # a week is start/end
    times |= read_dates([text for text in labels if text not in times]) or {}
    if len(times) < len(labels) or len({time.tzinfo is None for time in times.values()}) > 1:
        return None
    start = min(times.values())
    if len({time.time() for time in times.values()}) > 1:
        tick = timedelta(microseconds=1)
        step = tick * math.gcd(*((time - start) // tick for time in times.values()))
        offsets = {text: (time - start) // (step or tick) for text, time in times.items()}
        return Steps(offsets, 0, lambda k: label(start + k * step), f"{step} (h:mm:ss)")
    at_end = all(time.day == _last_day(time.year, time.month) for time in times.values())
    if at_end or len({time.day for time in times.values()}) == 1:
        months = {t: 12 * (d.year - start.year) + d.month - start.month for t, d in times.items()}

        def later(count: int) -> datetime:
            years, month = divmod(start.month - 1 + count, 12)
            last = _last_day(start.year + years, month + 1)
            return start.replace(
                start.year + years, month + 1, last if at_end else min(start.day, last)
            )

        return _in_periods(months, later, {12: "a year", 3: "a quarter", 1: "a month"})
    days = {text: (time.date() - start.date()).days for text, time in times.items()}
    return _in_periods(days, lambda count: start + timedelta(count), {7: "a week", 1: "a day"})


def _in_periods(
    counts: dict[str, int], later: Callable[[int], datetime], periods: dict[int, str]
) -> Steps:
    step = next(step for step in periods if math.gcd(*counts.values()) % step == 0)
    offsets = {text: count // step for text, count in counts.items()}
    return Steps(offsets, 0, lambda k: label(later(k * step)), periods[step])


def _last_day(year: int, month: int) -> int:
    return calendar.monthrange(year, month)[1]
