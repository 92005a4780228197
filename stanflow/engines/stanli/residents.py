"""The objects that stay in stanli's worker between calls. The parent refers to them by number."""

from collections.abc import Callable, Iterable
from typing import Any

from stanflow.engines.stanli import fusion

_residents: dict[int, tuple[Any, bool]] = {}


def create(
    number: int,
    make: Callable[[str, str, int], object],
    arguments: tuple[str, str, int],
    fused: bool | None,
    released: Iterable[int],
) -> None:
    """Make an object of a program, its data and a seed. If `fused` is None, a trial decides it."""
    _release(released)
    fused = fusion.is_harmless(*arguments) if fused is None else fused
    fusion.allow(fused)
    _residents[number] = make(*arguments), fused


def call[T](
    number: int, function: Callable[..., T], arguments: Iterable[object], released: Iterable[int]
) -> T:
    _release(released)
    resident, fused = _residents[number]
    fusion.allow(fused)  # a sampler builds its model again for another seed
    return function(resident, *arguments)


def _release(numbers: Iterable[int]) -> None:
    for number in numbers:
        _residents.pop(number, None)
