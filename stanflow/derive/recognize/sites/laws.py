"""The distribution of one observation, as values that every emitter reads.

A part of a law has a mass, which need not be one: `Weighted` multiplies it, and a `Mixture` adds
those of its components. `measure/` finds out whether the whole adds up to one.
"""

from dataclasses import dataclass

from stanflow.derive.distributions import Density
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import Body
from stanflow.language.tree import Expr, Slice, Statement, Variable

CANDIDATE = Variable("<candidate>")


@dataclass(frozen=True)
class Family:
    """One named density, of the observation or of an invertible function of it."""

    density: Density
    truncation: Slice | None = None


@dataclass(frozen=True)
class Censored:
    """Other data say, row by row, whether a family gives its density or a range's probability."""

    family: Family


@dataclass(frozen=True)
class Weighted:
    log_weight: Expr
    law: "Part"


@dataclass(frozen=True)
class Components:
    """A vector of laws, written out."""

    laws: tuple["Part", ...]


@dataclass(frozen=True)
class Stored:
    """A variable that holds the log densities of one law, or of a vector of them."""

    place: Expr


@dataclass(frozen=True)
class Mixture:
    components: "Part"


@dataclass(frozen=True)
class Steps:
    """A law among statements whose terms are log weights."""

    before: Body
    law: "Composite"
    after: Body


@dataclass(frozen=True)
class Branch:
    """One law or another, by other data or by parameters."""

    test: Expr
    then: "Composite"
    otherwise: "Composite"


@dataclass(frozen=True)
class PointMasses:
    """Point masses, each a value with its log probability's terms, and a law within `window`.

    If it `is_strict`, a mass stands for the values beyond its point only, as under `y > limit`.
    """

    points: tuple[tuple[Expr, Body], ...]
    rest: "Composite"
    window: Slice
    is_strict: bool = False


@dataclass(frozen=True)
class ByHand:
    """Statements whose terms are the log density of a scalar at `CANDIDATE`."""

    statements: Body


@dataclass(frozen=True)
class Row:
    """Terms that together describe a row of bounded whole numbers, whose values can be listed."""


@dataclass(frozen=True)
class Opaque:
    """Not understood well enough to be drawn."""

    refusal: Refusal


type Part = Family | Weighted | Components | Stored | Mixture
type Composite = Part | Steps | Branch | PointMasses
type Law = Composite | Censored | ByHand | Row | Opaque


@dataclass(frozen=True, eq=False)
class Site(Statement):
    """The statements that describe one observation. Its span is that of their first term.

    - `unweighted`: the statements with only this observation's terms, less any shared weight.
    - `variate`: what its densities describe, such as `log(y[n])`.
    - `flagged`: a data column chooses between its terms and others.
    - `by_hand`: the statements to sum or integrate, if the density is the program's own arithmetic.
    - `sets_trials`: its number of trials is computed from the observation.
    """

    owner: Expr
    statements: Body
    unweighted: Body
    law: Law
    variate: Expr
    flagged: bool = False
    by_hand: ByHand | None = None
    sets_trials: bool = False
