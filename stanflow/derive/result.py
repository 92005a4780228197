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
    """Raised by a pass that cannot go on. The caller keeps its `refusal` as the result."""

    def __init__(self, span: Span, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.refusal = Refusal(span, reason, remedy)


class Reading(Enum):
    """How a term uses an integer: as a code that indexes, as in `p[y]`, or as an amount."""

    CODE = auto()
    AMOUNT = auto()


@dataclass(frozen=True)
class Clause:
    """One density that the program may give an outcome, depending on the data.

    `family` is None for a term written by hand. `built_on` lists the built-in distributions that it
    uses. `of_outcome` is true if its variate is the outcome itself, and false if that is a test or
    a `transform` of it. `readings` says how it uses the outcome, and `ordered` names the ordered
    vectors that it reads.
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

    The attributes hold for any data. `quantities.kinds` narrows them to the `clauses` that the data
    at hand reach.

    - `unit_rank`: how many trailing axes make up one observation, such as 1 for the rows under a
      multivariate density.
    - `transform`: the variate as written, such as `log(y)`, if it is not the variable itself.
    - `feeds`: where else its values are used. "likelihood" is another observation's term, "bound" a
      parameter's bounds or size, "prior" a prior, "trials" its own number of trials, and "scale" a
      transform that standardises it.
    - `censored`: its replicates are not censored as the data are, so the two must not be compared.
    - `regular`: every element has one plain density.
    - `made_of`: the variables that it is computed from, itself included.
    - `joint`: one density describes all of it. Each element's term is then its conditional density
      given the others, and these terms do not add up to the total.
    - `vouched`: why each observation's distribution is known to be normalised.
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

    `parameters` are those it describes. `top_level` is false for group effects, centred or raw.
    """

    span: Span
    text: str
    parameters: tuple[str, ...]
    family: str | None
    top_level: bool


@dataclass(frozen=True)
class HandWritten:
    """The programs that draw an outcome whose density is written by hand; see `probes`.

    If a flag censors some rows, `tails` gives each row's tail probability on that `side`.
    """

    outcome: str
    extents: str
    candidates: str
    tails: str | None = None
    side: int = 1


@dataclass(frozen=True)
class Derivation:
    """The facts about a program, and each derived program as Stan text or as a refusal.

    If `prior_draws` cannot draw every parameter forward, NUTS samples the others with
    `prior_sampled`, and `prior_rest` draws the rest given those. The outcomes in `by_rows` are
    drawn by enumerating each row's values. `unnormalised` says why the likelihood may not be a
    normalised density of the outcomes, which the marginal likelihood needs. `frozen` says why
    data simulated from the prior would still depend on the observed outcomes.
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
    selected: str | Refusal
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
    frozen: Refusal | None = None

    def programs(self) -> dict[str, str | Refusal]:
        """The derived programs by name."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type == str | Refusal}

    def withhold(self, refusal: Refusal) -> "Derivation":
        """The same facts with every program replaced by `refusal`."""
        return replace(self, **dict.fromkeys(self.programs(), refusal))  # type: ignore[arg-type]
