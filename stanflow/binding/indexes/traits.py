"""What the search for an index's role knows about each expression of a program."""

from dataclasses import dataclass
from enum import Enum, IntEnum


class Role(IntEnum):
    """How much of an index's values the program relies on. Each role implies those before it."""

    EXCHANGEABLE = 0
    ORDERED = 1
    NUMBER = 2


class Length(Enum):
    """How a length or a size relates to the number of groups."""

    OTHER = "unrelated to the groups"
    WHOLE = "the number of groups"
    RELATED = "computed from the number of groups, as J - 1 is"


@dataclass(frozen=True)
class Traits:
    """How an expression relates to one set of groups.

    `axes` describes the length of each of its axes, and `length` its own value, if it is a size.
    `numeric_role` is set if the value is a position: it is the role that the index takes on if the
    value is used as a number. `shift` is its distance from a group's own position, as the -1 of `j
    - 1`, or None if that is not known.
    """

    axes: tuple[Length, ...] = ()
    length: Length = Length.OTHER
    numeric_role: Role | None = None
    shift: int | None = 0

    @property
    def by_group(self) -> bool:
        return any(axis != Length.OTHER for axis in self.axes)

    def join(self, other: "Traits") -> "Traits":
        """The traits of a value that is either of the two, or combines them element by element."""
        widest = max(self, other, key=lambda value: (len(value.axes), value.by_group))
        roles = [value.numeric_role for value in (self, other) if value.numeric_role is not None]
        sized = {self.length, other.length} != {Length.OTHER}
        return Traits(
            widest.axes,
            Length.RELATED if sized and not roles else Length.OTHER,
            max(roles, default=None),
            self.shift if self.shift == other.shift else None,
        )
