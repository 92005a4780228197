"""What deriving yields: facts about a program, derived Stan programs, and refusals."""

from dataclasses import dataclass, fields, replace
from enum import Enum, auto

from stanflow.derive.distributions import FAMILIES
from stanflow.language.tree import Declaration, Span


@dataclass(frozen=True)
class Refusal:
    """Why something is not derived, the line to blame, and the edit that would allow it."""

    span: Span
    reason: str
    remedy: str

    def error(self) -> "RefusedError":
        return RefusedError(self.span, self.reason, self.remedy)


class RefusedError(Exception):
    """Carries a refusal out of the depths of a derivation."""

    def __init__(self, span: Span, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.refusal = Refusal(span, reason, remedy)


class Reading(Enum):
    """A code picks an element, as in `p[y]`; an amount enters arithmetic."""

    CODE = auto()
    AMOUNT = auto()


@dataclass(frozen=True)
class Clause:
    """One density that the program may give an outcome; the data decide whether it does.

    `family` is None for a term written by hand. `built_on` are Stan's own distributions behind it.
    It is a density of the bare outcome if `of_outcome`, and otherwise of a test or a `transform`.
    `readings` are its ways of using the outcome, and `ordered` the ordered vectors that it reads.
    """

    span: Span
    predictors: tuple[str, ...]
    family: str | None = None
    built_on: tuple[str, ...] = ()
    of_outcome: bool = True
    transform: str | None = None
    readings: frozenset[Reading] = frozenset()
    ordered: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """A data variable that the likelihood describes.

    `unit_rank` counts the trailing axes that make up one observation: 1 for rows under a
    multivariate density. `transform` is the variate as written where it is not the bare
    variable, such as `log(y)`. `feeds` says where else its values go: "likelihood" (another
    observation's term), "bound" (a parameter's bounds or size), "prior", and its own "trials" or
    "scale" (a transform that standardises it).
    `censored` means that its replicates are not censored as the data are, so the two must not be
    compared. `regular` means that every element has one plain density. `made_of` are the variables
    that it is computed from, itself included. `joint` means that one density describes all of it.
    Each element's term is then its conditional, given the others, and those do not add up to the
    total.
    `vouched` says why each observation's law adds up to one.

    These hold for the program, whatever its data: `inference.kinds` narrows them to the `clauses`
    that the data reach.
    """

    name: str
    declaration: Declaration
    span: Span
    families: tuple[str, ...]
    discrete: bool
    unit_rank: int = 0
    transform: str | None = None
    predictors: tuple[str, ...] = ()
    feeds: frozenset[str] = frozenset()
    weighted: bool = False
    censored: bool = False
    regular: bool = False
    clauses: tuple[Clause, ...] = ()
    made_of: frozenset[str] = frozenset()
    joint: bool = False
    vouched: str = ""

    @property
    def is_integer(self) -> bool:
        """Whether it is declared as `int`, whatever its density."""
        return self.declaration.type.name == "int"

    @property
    def shares_terms(self) -> bool:
        """Whether a multivariate density describes its elements along with others."""
        ranks = (FAMILIES[name].rank for name in self.families if name in FAMILIES)
        return not self.unit_rank and any(ranks)

    @property
    def is_computed(self) -> bool:
        """Whether `transformed data` makes it from other variables."""
        return bool(self.made_of - {self.name})

    @property
    def left_side(self) -> str:
        """The function of it that the model describes, for a sentence."""
        return f"`{self.transform}`" if self.transform else f"the function of `{self.name}`"


@dataclass(frozen=True)
class Prior:
    """One statement's share of the log prior.

    `parameters` are those it describes, and `depends_on` the other parameters in its arguments.
    `top_level` is false for group effects, centred or raw.
    """

    span: Span
    text: str
    parameters: tuple[str, ...]
    family: str | None
    depends_on: tuple[str, ...]
    top_level: bool


@dataclass(frozen=True)
class HandWritten:
    """The programs through which an outcome's laws written by hand are drawn; see `probes`.

    If a flag censors some rows, `tails` gives each row's tail on that `side`.
    """

    outcome: str
    extents: str
    candidates: str
    tails: str | None = None
    side: int = 1


@dataclass(frozen=True)
class Derivation:
    """Each program is Stan text, or the refusal to derive it.

    Where `prior_draws` cannot draw every parameter forward, NUTS runs `prior_sampled` for those
    that it cannot, and `prior_rest` draws the others from those. Outcomes `by_rows` are drawn
    by listing each row's values. `unnormalised` says why the total
    log-likelihood may not be a density of the outcomes, as the evidence needs.
    """

    outcomes: tuple[Outcome, ...]
    priors: tuple[Prior, ...]
    flat: tuple[str, ...]
    warnings: tuple[Refusal, ...]
    jacobian: str | Refusal
    totals: str | Refusal
    layout: str | Refusal
    in_force: str | Refusal
    pointwise: str | Refusal
    masked: str | Refusal
    replicates: str | Refusal
    expected: str | Refusal
    forward: str | Refusal
    prior_only: str | Refusal
    prior_draws: str | Refusal
    prior_coverage: str | Refusal
    prior_sampled: str | Refusal
    prior_rest: str | Refusal
    prefix: str = ""
    by_hand: tuple[HandWritten, ...] = ()
    by_rows: tuple[str, ...] = ()
    unnormalised: Refusal | None = None

    def programs(self) -> dict[str, str | Refusal]:
        """The derived programs by name."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type == str | Refusal}

    def withhold(self, refusal: Refusal) -> "Derivation":
        """The same facts with every program replaced by `refusal`."""
        return replace(self, **dict.fromkeys(self.programs(), refusal))  # type: ignore[arg-type]
