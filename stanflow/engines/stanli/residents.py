"""The objects that stay in stanli's worker between calls. The parent refers to them by number."""

from collections.abc import Callable, Iterable
from typing import Any

_residents: dict[int, Any] = {}


def create(number: int, make: Callable[[], object], released: Iterable[int]) -> None:
    _release(released)
    _residents[number] = make()


def call[T](
    number: int, function: Callable[..., T], arguments: Iterable[object], released: Iterable[int]
) -> T:
    _release(released)
    return function(_residents[number], *arguments)


def _release(numbers: Iterable[int]) -> None:
    for number in numbers:
        _residents.pop(number, None)
