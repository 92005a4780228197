"""All that is known of a program, which is all that the emitters read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stanflow.derive.build import OPEN
from stanflow.derive.elements import select
from stanflow.derive.flat import Flat
from stanflow.derive.flow import indices_of, root
from stanflow.derive.recognize.laws import Opaque
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.sites import Sites
from stanflow.derive.result import Refusal
from stanflow.language.tree import Expr, Slice, Variable
from stanflow.language.walk import map_children


@dataclass(frozen=True)
class Mass:
    """What is known of the total probability of an outcome's laws.

    They add up to one over `support`, for the reason in `vouched`. A `refusal` withholds the
    log-likelihood, and `undrawn` the replicates. The total is `steady` if it is the same at all
    parameters, so that the laws lack no term that depends on them. `has_tails` means that some
    rows give the probability of a tail. A total that no identity reaches is not `is_checked`.
    `whole` means that it is a sum over whole numbers.
    """

    vouched: str = ""
    support: Slice = OPEN
    refusal: Refusal | None = None
    undrawn: Refusal | None = None
    steady: bool = True
    has_tails: bool = False
    is_checked: bool = True
    whole: bool = False


class Recognized(Observations):
    """`measure/` fills in `masses`, and `unplaced` if a constant may belong to the likelihood."""

    def __init__(self, flat: Flat, outcomes: Sequence[str], empty: Collection[str] = ()) -> None:
        super().__init__(flat, outcomes, empty)
        self.sites = Sites(self)
        self.masses = dict.fromkeys(self.outcomes, Mass())
        self.unplaced: Refusal | None = None

    @property
    def is_scored(self) -> bool:
        """Whether each observation has a term of its own, whose law adds up to one."""
        return not (self.joint or self.unplaced or any(m.refusal for m in self.masses.values()))

    @property
    def is_understood(self) -> bool:
        """Whether, besides, each law can be drawn from, and no two outcomes are parts of one."""
        sources = (self.flow.sources(Variable(y)) & {*self.scope.data} for y in self.outcomes)
        tables = [name for own in sources for name in own if self.rank(name)]
        if len(set(tables)) < len(tables):
            return False
        opaque = (isinstance(s.law, Opaque) for sites in self.sites.of.values() for s in sites)
        return self.is_scored and not (any(opaque) or any(m.undrawn for m in self.masses.values()))

    def support(self, place: Expr) -> Slice:
        """The values that one element of an outcome can take."""

        def own(end: Expr) -> Expr:
            return select(self.scope, end, indices_of(place)[: self.scope.rank(end)])

        return map_children(self.masses[str(root(place))].support, own)
