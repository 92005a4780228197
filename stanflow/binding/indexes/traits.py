"""What the search for an index's role knows about each expression of a program."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum

from stanflow.language.tree import Expr


class Role(IntEnum):
    """How much of an index's values the program relies on. Each role implies those before it."""

    EXCHANGEABLE = 0
    ORDERED = 1
    NUMBER = 2


class Length(Enum):
    """How a length or a size relates to the number of groups."""

    OTHER = "unrelated to the groups"
    LISTED = "written out element by element, so it fits any axis"
    SHORT = "one less than the number of groups"
    WHOLE = "the number of groups"
    LONG = "one more than the number of groups"
    MIXED = "computed from the groups in any other way, as J * K is"

    @property
    def of_groups(self) -> bool:
        return self not in (Length.OTHER, Length.LISTED)

    def plus(self, step: int) -> "Length":
        if self not in NEAR_WHOLE:
            return self
        return dict(enumerate(NEAR_WHOLE)).get(NEAR_WHOLE.index(self) + step, Length.MIXED)


NEAR_WHOLE = (Length.SHORT, Length.WHOLE, Length.LONG)


def fit_together(lengths: Iterable[Length]) -> bool:
    """Whether axes can be paired element by element, whatever the groups' numbers."""
    return len({*lengths} - {Length.LISTED}) < 2


@dataclass(frozen=True)
class Traits:
    """How an expression relates to one set of groups.

    `axes` describes the length of each of its axes, and `length` its own value, if it is a size.
    `numeric_role` is set if the value is a position: it is the role that the index takes on if the
    value is used as a number. `along` is the axis that a position runs along, `SHORT` for `j - 1`,
    or `OTHER` if it is computed in another way. `named` are the groups, such as the 2 of `a[2]`,
    whose own elements the value is made of. `factor` marks a Cholesky factor, and `slots` are the
    parts of a tuple.
    """

    axes: tuple[Length, ...] = ()
    length: Length = Length.OTHER
    numeric_role: Role | None = None
    along: Length = Length.OTHER
    named: frozenset[Expr] = frozenset()
    factor: bool = False
    slots: tuple["Traits", ...] = ()

    @property
    def by_group(self) -> bool:
        return any(axis.of_groups for axis in self.axes)

    def fits(self, other: "Traits") -> bool:
        return all(map(fit_together, zip(self.axes, other.axes, strict=False)))

    def join(self, other: "Traits") -> "Traits":
        """The traits of a value that is either of the two, or combines them element by element."""
        widest = max(self, other, key=lambda value: (len(value.axes), value.by_group))
        roles = [value.numeric_role for value in (self, other) if value.numeric_role is not None]
        along = {value.along for value in (self, other) if value.numeric_role}
        sized = self.length.of_groups or other.length.of_groups
        return Traits(
            widest.axes,
            Length.MIXED if sized and not roles else Length.OTHER,
            max(roles, default=None),
            along.pop() if len(along) == 1 else Length.OTHER,
            self.named | other.named,
            self.factor or other.factor,
            self.slots or other.slots,
        )
