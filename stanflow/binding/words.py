"""Phrases that the messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


def listing(items: Iterable[object], limit: int = 8) -> str:
    """`a, b, c and 5 more`."""
    shown = [str(item) for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` may be a slip for."""
    folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(name.casefold(), folded, n=1)
    return folded[close[0]] if close else None


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = nearest(name, choices)
    return f" Did you mean {close!r}?" if close is not None else ""


def number(value: float) -> str:
    return f"{value:.12g}"
