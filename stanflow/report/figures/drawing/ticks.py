"""Ticks that each read rightly by themselves, and that neither collide nor leave the figure.

Matplotlib's own put a factor or an offset in a corner, where it is easily missed or cut off.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis
from matplotlib.ticker import Formatter, MaxNLocator

CHARACTER = 0.068
"""The width in inches of a character of a tick's label."""
_SHORT = 7
_GAP = 0.1
_SUFFIXES = {6: "M", 9: "B"}


def labels(values: Iterable[float]) -> list[str]:
    """Plain numbers, or if those are long, as in 12.5M or 5e−5, with digits to tell them apart."""
    numbers = [float(value) for value in values]
    if not (largest := max(map(abs, numbers), default=0)):
        return ["0"] * len(numbers)
    gaps = np.diff(np.unique(numbers))
    tolerance = 1e-3 * (gaps.min() if len(gaps) else largest)
    plain, power = _in_units(numbers, 0, tolerance), math.floor(math.log10(largest))
    power = power // 3 * 3 if 6 <= power < 12 else power
    if _width(plain) <= _SHORT or -3 <= power < 6:
        return plain
    short = _in_units(numbers, power, tolerance)
    return short if _width(short) < 0.8 * _width(plain) else plain


def label(value: float) -> str:
    """A tick that has no neighbours of its size, as on a logarithmic axis."""
    return labels([value])[0]


def _in_units(numbers: Sequence[float], power: int, tolerance: float) -> list[str]:
    unit = 10.0**power
    decimals = next(
        d
        for d in count()
        if all(abs(round(x / unit, d) - x / unit) <= tolerance / unit for x in numbers)
    )
    suffix = _SUFFIXES.get(power, f"e{power}") if power else ""
    texts = (
        "0" if power and abs(x) <= tolerance else f"{x / unit:z,.{decimals}f}{suffix}"
        for x in numbers
    )
    return [text.replace("-", "−") for text in texts]


def _width(texts: Sequence[str]) -> int:
    return max(map(len, texts), default=0)


class Labels(Formatter):
    """`labels` for an axis."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return label(x)

    def format_ticks(self, values: list[float]) -> list[str]:
        return labels(values)


class Places(MaxNLocator):
    """Round numbers within the axis: along x, only as many as their labels leave room for."""

    def __init__(self, most: int = 5, *, whole: bool = False) -> None:
        super().__init__(most, steps=[1, 2, 5, 10], integer=whole)

    def __call__(self) -> Sequence[float]:
        axis = self.axis
        assert axis is not None
        start, end = axis.get_view_interval()
        low, high = sorted((start, end))
        slack = 1e-9 * (high - low)
        places = [x for x in self.tick_values(low, high) if low - slack <= x <= high + slack]
        if not isinstance(axis, XAxis) or len(places) < 2:
            return places
        figure, box = axis.axes.figure, axis.axes.bbox
        inches = (box.x0 + box.width * (np.array(places) - start) / (end - start)) / figure.dpi
        width = CHARACTER * _width(labels(places))
        inside = (width / 2 <= inches) & (inches + width / 2 <= figure.bbox.x1 / figure.dpi)
        places = [x for x, fits in zip(places, inside, strict=True) if fits] or places
        step = math.ceil((width + _GAP) / abs(inches[1] - inches[0]))
        first = places.index(0) % step if 0 in places else 0
        return places[first::step]


def readable(axes: Axes, most: int = 5) -> None:
    """Give both axes these ticks. Dates, categories and other scales still bring their own."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(Places(most))
        axis.set_major_formatter(Labels())
        axis.isDefault_majloc = axis.isDefault_majfmt = True


def width_of_y(axes: Axes) -> float:
    """The width in inches of the vertical axis's labels."""
    places = list(axes.yaxis.get_majorticklocs())
    return CHARACTER * _width(axes.yaxis.get_major_formatter().format_ticks(places))
