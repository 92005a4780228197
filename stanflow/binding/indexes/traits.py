"""What can be known of an expression's relation to one set of groups."""

from dataclasses import dataclass
from enum import Enum, IntEnum


class Role(IntEnum):
    """How much of an index's values the program relies on. Each role implies those before it."""

    EXCHANGEABLE = 0
    ORDERED = 1
    NUMBER = 2


class Length(Enum):
    OTHER = "unrelated to the groups"
    WHOLE = "the number of groups"
    RELATED = "computed from that, as J - 1 is"


@dataclass(frozen=True)
class Traits:
    """What is known of an expression.

    A position has the role that `reveals` itself if it is used as a number, and lies `shift` from
    a group's own position; None is a shift that is not known.
    """

    axes: tuple[Length, ...] = ()
    length: Length = Length.OTHER
    reveals: Role | None = None
    shift: int | None = 0

    @property
    def by_group(self) -> bool:
        return any(axis != Length.OTHER for axis in self.axes)

    def join(self, other: "Traits") -> "Traits":
        """A value that may be either, or is made of both element by element."""
        widest = max(self, other, key=lambda value: (len(value.axes), value.by_group))
        roles = [value.reveals for value in (self, other) if value.reveals is not None]
        sized = {self.length, other.length} != {Length.OTHER}
        return Traits(
            widest.axes,
            Length.RELATED if sized and not roles else Length.OTHER,
            max(roles, default=None),
            self.shift if self.shift == other.shift else None,
        )
