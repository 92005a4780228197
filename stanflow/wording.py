"""The phrases that messages share: numbers, plurals, lists and spelling suggestions."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stanflow.language.tree import Span


def number(value: float, error: float | None = None) -> str:
    """`value` down to the first digit of its `error`; without one, to three digits.

    Whole digits are never rounded away: -26,270 does not become -26,000.
    """
    value = float(value)
    if not math.isfinite(value):
        return str(value)
    size = math.floor(math.log10(abs(value))) if value else 0
    if error is not None and 0 < error < math.inf:
        last = max(math.floor(math.log10(error)), size - 14)
    else:
        last = min(size, 0) if value.is_integer() and size < 12 else size - 2
    if size >= 12 or (size < -4 and last < -6):
        return f"{value:.{max(size - last, 0)}e}"
    return f"{value:z,.{max(-last, 0)}f}"


def exact(value: float) -> str:
    """A value from the user's data, to twelve significant digits."""
    return f"{value:.12g}"


def share(fraction: float) -> str:
    """A percentage that is 0% or 100% only when it is exactly that."""
    percent = 100 * float(fraction)
    if 0 < percent < 0.05:
        return "under 0.1%"
    if 99.95 <= percent < 100:
        return "over 99.9%"
    return f"{percent:.1f}%" if 0 < percent < 3 or 99 < percent < 100 else f"{percent:.0f}%"


def plural(count: int, noun: str) -> str:
    """`1 row` or `2,500 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object], most: int = 8) -> str:
    """`a, b, c`, or the first `most` items and how many more. It suits lists of values."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def listed(items: Sequence[str], most: int = 4) -> str:
    """`a, b and c`, or the first `most` items and how many more. It suits a sentence."""
    if 1 < len(items) <= most:
        return f"{listing(items[:-1], most)} and {items[-1]}"
    return listing(items, most)


def quoted(items: Iterable[object], most: int = 8) -> str:
    """`'a', 'b', 'c'`: a `listing` of labels or column names."""
    return listing(map(repr, items), most)


def closest(name: str, choices: Iterable[str], most: int = 1) -> list[str]:
    """The choices that `name` may be a misspelling of, best first, ignoring letter case."""
    from difflib import get_close_matches

    folded = {choice.casefold(): choice for choice in choices}
    return [folded[match] for match in get_close_matches(name.casefold(), folded, n=most)]


def suggestion(name: str, choices: Iterable[str]) -> str:
    """` Did you mean 'x'?`, to append to a message; empty if no choice is close."""
    return "".join(f" Did you mean {match!r}?" for match in closest(name, choices))


def at(span: "Span") -> dict[str, Any]:
    """The `line` and `file` of a finding that points to `span`."""
    return {"line": span.line or None, "file": span.file}
