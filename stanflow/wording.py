"""Numbers and places as findings put them."""

import math
from collections.abc import Sequence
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


def share(fraction: float) -> str:
    """A percentage that is 0% or 100% only when it is exactly that."""
    percent = 100 * float(fraction)
    if 0 < percent < 0.05:
        return "under 0.1%"
    if 99.95 <= percent < 100:
        return "over 99.9%"
    return f"{percent:.1f}%" if 0 < percent < 3 or 99 < percent < 100 else f"{percent:.0f}%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 4) -> str:
    """`a, b and c`, or the first few and how many more."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def at(span: "Span") -> dict[str, Any]:
    """The `line` and `file` of a finding that blames `span`."""
    return {"line": span.line or None, "file": span.file}
