"""`Recognized`, which holds all that the emitters need to know of a program."""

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
    """A censoring indicator in the data.

    `column` equals `event` in observed rows, and `censored` in rows that add a tail probability.
    `side` is 1 for right censoring and -1 for left censoring.
    """

    column: str
    event: int
    censored: int
    side: int = 1


@dataclass(frozen=True)
class Mass:
    """What is known of the total probability of an outcome's distributions.

    - `vouched`: why they are known to sum or integrate to one over `support`.
    - `refusal`: why the pointwise log-likelihood is withheld.
    - `undrawn`: why the replicates are withheld.
    - `fixed_total`: the total does not change with the parameters, so no term that depends on them
      is missing.
    - `has_tails`: some rows give a tail probability. The `flag`, if any, says which.
    - `is_checked`: false if there was no way to compute the total.
    - `whole`: the total is a sum over integers, not an integral.
    """

    vouched: str = ""
    support: Slice = OPEN
    refusal: Refusal | None = None
    undrawn: Refusal | None = None
    fixed_total: bool = True
    has_tails: bool = False
    is_checked: bool = True
    whole: bool = False
    flag: Flag | None = None


class Recognized(Observations):
    """A program with its observations grouped into `sites`.

    `measure` fills in three attributes. `masses` has each outcome's total probability. `unplaced`
    is set if a constant term may belong to the likelihood. `restricting` are the outcomes that
    limit the parameters through a constraint.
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
        """Whether each observation has its own term, and that term is a normalised density."""
        return not (self.joint or self.score_refusal)

    @property
    def is_understood(self) -> bool:
        """Whether it is scored, each distribution can be drawn from, and no outcomes share data."""
        sources = (self.flow.sources(Variable(y)) & {*self.scope.data} for y in self.outcomes)
        tables = [name for group in sources for name in group if self.scope.rank_of(name)]
        if len(set(tables)) < len(tables):
            return False
        opaque = (isinstance(s.law, Opaque) for sites in self.sites.of.values() for s in sites)
        return self.is_scored and not (any(opaque) or any(m.undrawn for m in self.masses.values()))

    def uncensored(self) -> "Recognized":
        """The same program with its censoring indicators set to say that every row is observed."""
        return self.given({m.flag.column: m.flag.event for m in self.masses.values() if m.flag})

    def given(self, codes: Mapping[str, int]) -> "Recognized":
        """The same program in which some columns of the data have one value in every row."""
        twin = copy(self)
        twin.masses = dict(self.masses)
        for column, code in codes.items():
            declared, program = self.scope.declarations[column], twin.flat.program
            repeat = "rep_array" if declared.type.dims else f"rep_{plain(declared.type).name}"
            values = expr(f"{repeat}({code}, n)", n=shape(declared.type)[0])
            program = replace(program, data=tuple(d for d in program.data if d.name != column))
            setup = (replace(declared, type=plain(declared.type), value=values), *twin.flat.setup)
            twin.flat = replace(twin.flat, program=program, setup=setup)
        return twin

    def support(self, place: Expr) -> Slice:
        """The values that one element of an outcome can take."""

        return bounds_at(self.scope, self.masses[str(root(place))].support, indices_of(place))
