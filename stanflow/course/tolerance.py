"""A value against its reference, and how far apart they may be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from stanflow.course.estimates import Estimate

STANDARD_ERRORS = 4.5


class Kind(StrEnum):
    """Where a reference comes from. Only a published one is independent of this project."""

    PUBLISHED = "published"
    COMPUTED = "computed"
    INFERRED = "inferred"
    RECALLED = "recalled"


@dataclass(frozen=True)
class Row:
    """Our value beside its `reference`, which is text: its last digit says how it was rounded."""

    quantity: str
    reference: str
    ours: Estimate
    source: "Source"

    @property
    def tolerance(self) -> float:
        """4.5 standard errors, ours and the source's combined, plus the source's rounding."""
        theirs = self.ours.spread / math.sqrt(self.source.draws)
        rounding = self.source.last_digit * 10.0**-self.decimals
        return STANDARD_ERRORS * math.hypot(self.ours.error, theirs) + rounding

    @property
    def decimals(self) -> int:
        return -int(Decimal(self.reference).as_tuple().exponent)

    @property
    def within(self) -> bool:
        return abs(self.ours.value - float(self.reference)) <= self.tolerance < math.inf

    @property
    def sharp(self) -> bool:
        """Whether the tolerance is narrow enough that zero, or a random draw, would fail."""
        size, error = abs(float(self.reference)), STANDARD_ERRORS * self.ours.error
        if self.ours.spread and error >= self.ours.spread / 2:
            return False
        return self.tolerance < size if size else bool(self.ours.spread or not error)

    @property
    def ok(self) -> bool:
        """Whether the values agree, within a tolerance that is sharp enough to mean something."""
        return self.within and self.sharp


@dataclass(frozen=True)
class Claim:
    """Something that the example says, and that is true or false of this run."""

    statement: str
    ok: bool


@dataclass(frozen=True)
class Remark:
    """A reference that exact computation contradicts, so that no run could reproduce it."""

    statement: str
    ok: bool = True


type Check = Row | Claim | Remark


@dataclass(frozen=True)
class Source:
    """`draws` is the size of the simulation behind its values; they are taken as independent.

    Its values are rounded to within `last_digit` units of their last digit.
    """

    kind: Kind
    name: str
    detail: str
    draws: float = math.inf
    last_digit: float = 0.5

    def gives(self, references: str, ours: Mapping[str, Estimate | float]) -> list[Row]:
        """A row for each of `ours`, against `references` in the same order; "-" skips one."""
        pairs = zip(ours.items(), references.split(), strict=True)
        return [
            Row(label, text, value if isinstance(value, Estimate) else Estimate(float(value)), self)
            for (label, value), text in pairs
            if text != "-"
        ]
