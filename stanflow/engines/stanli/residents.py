"""The objects that stay in stanli's worker from one call to the next, by number."""

from collections.abc import Callable, Iterable
from typing import Any

_residents: dict[int, Any] = {}


def admit(number: int, make: Callable[[], object], leaving: Iterable[int]) -> None:
    _dismiss(leaving)
    _residents[number] = make()


def call[T](
    number: int, function: Callable[..., T], arguments: Iterable[object], leaving: Iterable[int]
) -> T:
    _dismiss(leaving)
    return function(_residents[number], *arguments)


def _dismiss(numbers: Iterable[int]) -> None:
    for number in numbers:
        _residents.pop(number, None)
