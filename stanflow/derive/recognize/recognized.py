"""All that is known of a program, which is all that the emitters read."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

from stanflow.derive.recognize.sites.grouping import Sites
from stanflow.derive.recognize.sites.laws import Opaque
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import OPEN, expr
from stanflow.derive.syntax.elements import bounds_at
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import indices_of, root
from stanflow.derive.syntax.scope import plain, shape
from stanflow.language.tree import Expr, Slice, Variable


@dataclass(frozen=True)
class Flag:
    """`column` holds `event`, or else `censored` where a row gives its tail on one `side`."""

    column: str
    event: int
    censored: int
    side: int = 1


@dataclass(frozen=True)
class Mass:
    """What is known of the total probability of an outcome's laws.

    They add up to one over `support`, for the reason in `vouched`. A `refusal` withholds the
    log-likelihood, and `undrawn` the replicates. The total is `steady` if it is the same at all
    parameters, so that the laws lack no term that depends on them. `has_tails` means that some
    rows give the probability of a tail, and a `flag` may say which. A total that no identity
    reaches is not `is_checked`. `whole` means that it is a sum over whole numbers.
    """

    vouched: str = ""
    support: Slice = OPEN
    refusal: Refusal | None = None
    undrawn: Refusal | None = None
    steady: bool = True
    has_tails: bool = False
    is_checked: bool = True
    whole: bool = False
    flag: Flag | None = None


class Recognized(Observations):
    """`measure/` fills in the rest: the `masses`, `unplaced` if a constant may belong to the
    likelihood, and the outcomes that are `restricting` the parameters through a constraint.
    """

    def __init__(self, flat: Flat, outcomes: Sequence[str], empty: Collection[str] = ()) -> None:
        super().__init__(flat, outcomes, empty)
        self.sites = Sites(self)
        self.masses = dict.fromkeys(self.outcomes, Mass())
        self.unplaced: Refusal | None = None
        self.restricting: set[str] = set()

    @property
    def score_refusal(self) -> Refusal | None:
        """Why the likelihood may lack a constant, or have a law that does not add up to one."""
        refusals = [self.unplaced, *(mass.refusal for mass in self.masses.values())]
        return next(filter(None, refusals), None)

    @property
    def is_scored(self) -> bool:
        """Whether each observation has a term of its own, whose law adds up to one."""
        return not (self.joint or self.score_refusal)

    @property
    def is_understood(self) -> bool:
        """Whether, besides, each law can be drawn from, and no two outcomes are parts of one."""
        sources = (self.flow.sources(Variable(y)) & {*self.scope.data} for y in self.outcomes)
        tables = [name for own in sources for name in own if self.scope.rank_of(name)]
        if len(set(tables)) < len(tables):
            return False
        opaque = (isinstance(s.law, Opaque) for sites in self.sites.of.values() for s in sites)
        return self.is_scored and not (any(opaque) or any(m.undrawn for m in self.masses.values()))

    def uncensored(self) -> "Recognized":
        """The same program with every row an event."""
        return self.given({m.flag.column: m.flag.event for m in self.masses.values() if m.flag})

    def given(self, codes: Mapping[str, int]) -> "Recognized":
        """The same program in which some columns of the data have one value in every row."""
        twin = copy(self)
        twin.masses = dict(self.masses)
        for column, code in codes.items():
            own, program = self.scope.declarations[column], twin.flat.program
            repeat = "rep_array" if own.type.dims else f"rep_{plain(own.type).name}"
            values = expr(f"{repeat}({code}, n)", n=shape(own.type)[0])
            program = replace(program, data=tuple(d for d in program.data if d.name != column))
            setup = (replace(own, type=plain(own.type), value=values), *twin.flat.setup)
            twin.flat = replace(twin.flat, program=program, setup=setup)
        return twin

    def support(self, place: Expr) -> Slice:
        """The values that one element of an outcome can take."""

        return bounds_at(self.scope, self.masses[str(root(place))].support, indices_of(place))
