"""The faults that an edit may mend.

A check gives one to its finding only if the data suit the remedy. Whether the program does is
decided when the edit is written.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from stanflow.language.tree import Expr

type Term = Literal["square", "cube", "log"]


@dataclass(frozen=True)
class Predictor:
    """A data variable with a value for each observation, or the `column` of one, counted from 0."""

    title: str
    variable: str
    column: int | None = None


@dataclass(frozen=True)
class Groups:
    """An index with a value for each observation, and the variable that counts its groups."""

    title: str
    variable: str
    size: str


@dataclass(frozen=True)
class WrongFamily:
    """The outcome's distribution `lacks` one parameter."""

    outcome: str
    lacks: Literal["dispersion", "tails", "skew", "shape"]


@dataclass(frozen=True)
class CutOff:
    outcome: str
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class MissedCurve:
    outcome: str
    along: Predictor
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class MissedGroups:
    outcome: str
    by: Groups


@dataclass(frozen=True)
class UnevenSpread:
    outcome: str
    by: Predictor | Groups


@dataclass(frozen=True)
class Centred:
    parameter: str
    location: Expr
    scale: Expr


@dataclass(frozen=True)
class PoorPriors:
    """The `blamed` parameters need weak priors, as may others whose priors reach too far.

    `reaches` are the 5% and 95% quantiles of the parameters' absolute values under their priors.
    """

    blamed: tuple[str, ...]
    reaches: Mapping[str, tuple[float, float]] = field(default_factory=dict)


type Misfitting = WrongFamily | CutOff | MissedCurve | MissedGroups | UnevenSpread
type Fault = Misfitting | Centred | PoorPriors


class NoEditError(Exception):
    """The program is not of a form for which the edit is sure."""
