"""A term of the log density: one summand of what a statement adds to the target."""

from dataclasses import dataclass
from enum import StrEnum

from stanflow.derive.distributions import Density, density_of
from stanflow.derive.syntax.build import ONE, ZERO, Body, expr, negate, total
from stanflow.derive.syntax.flow import Path, expand, located, root
from stanflow.derive.tails import Range, log_chance
from stanflow.language.tree import Binary, Call, Expr, Slice, Statement


class Role(StrEnum):
    PRIOR = "prior"
    LIKELIHOOD = "likelihood"


@dataclass(frozen=True, eq=False)
class Term(Statement):
    """`target += weight * value`, or its negative. The span is that of the user's statement.

    - `within`: the variate of the user's density function, if the term comes from its body.
    - `key`: identifies the term. The terms for its elements share the key.
    - `role`: prior or likelihood. A term with no role yet is called loose. `measure.placing`
      decides its role by its value, and falls back on the `presumed` role, if there is one.
    - `share`: the position of a prior's statement among the priors.
    - `owner`: the observation, such as `y[n]`, that a term of the likelihood belongs to.
    - `completes`: the outcome whose distribution needs this term in order to be normalised.
    """

    value: Expr
    negative: bool = False
    weight: Expr | None = None
    truncation: Slice | None = None
    within: Expr | None = None
    key: int = 0
    role: Role | None = None
    presumed: Role | None = None
    share: int | None = None
    owner: Expr | None = None
    completes: str | None = None

    @property
    def call(self) -> Density | None:
        """The call of a log density or log tail probability, if the value is one."""
        return density_of(self.value)

    @property
    def density(self) -> Density | None:
        """The density that this term adds, if it is one."""
        call = self.call
        return call if call and call.kind == "density" and not self.negative else None

    @property
    def tail(self) -> Density | None:
        """The tail probability that this term adds, as a censored observation does."""
        call = self.call
        return call if call and call.kind != "density" and not self.negative else None

    @property
    def chance(self) -> Range | None:
        """The range whose log probability this term adds, however that is spelled."""
        return None if self.negative else log_chance(self.value)

    @property
    def outcome(self) -> str | None:
        """The name of the variable that `owner` is an element of."""
        return root(self.owner) if self.owner else None

    @property
    def is_likelihood(self) -> bool:
        return self.role == Role.LIKELIHOOD

    def amount(self, *, bounded: bool = False) -> Expr:
        """What the term adds to the target, with its sign, weight and truncation.

        A truncated term must be scalar. With `bounded`, it is minus infinity outside its limits.
        """
        value = self.value
        if self.truncation and isinstance(density := value, Call):
            value = total([density, negate(log_mass(density, self.truncation, as_stan=True))])
            if bounded:
                value = expr(
                    "outside ? negative_infinity() : value",
                    outside=outside(density.args[0], self.truncation),
                    value=value,
                )
        if self.weight:
            value = Binary("*", self.weight, value)
        return negate(value) if self.negative else value


def located_terms(body: Body) -> list[tuple[Term, Path]]:
    """Every term with the compound statements around it."""
    return [(s, path) for s, path in located(body) if isinstance(s, Term)]


def without_terms(body: Body) -> Body:
    return expand(body, Term, lambda _: ())


def outside(value: Expr, window: Slice) -> Expr:
    tests = [
        Binary(op, value, end) for op, end in (("<", window.lower), (">", window.upper)) if end
    ]
    return Binary("||", *tests) if len(tests) == 2 else tests[0]


def log_mass(density: Call, window: Slice, *, as_stan: bool = False) -> Expr:
    """The log probability that a density leaves within `window`, both ends included.

    Far out, tails lose digits. Written `as_stan` writes `T[ , ]`, this one loses the same ones.
    """
    family, args = density.name[: -len("_lpdf")], density.args[1:]
    lower, upper = window.lower, window.upper
    if lower is None:
        return Call(f"{family}_lcdf", (upper, *args)) if upper else ZERO
    is_discrete = density.name.endswith("_lpmf")
    if is_discrete and as_stan:
        lower = Binary("-", lower, ONE)
    mass: Expr = Call(f"{family}_lccdf", (lower, *args))
    if upper:
        ends = (Call(f"{family}_lcdf", (end, *args)) for end in (upper, lower))
        mass = Call("log_diff_exp", tuple(ends))
    if is_discrete and not as_stan:
        return Call("log_sum_exp", (Call(density.name, (lower, *args)), mass))
    return mass
