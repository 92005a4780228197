"""`bs()` and `poly()`: factors that expand one number into several columns, as they do in R.

Formulaic computes the columns. What it learns from the first table is kept as lists of numbers.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.formula.arithmetic import Call, Expression, Keyword, Number, Operation, spell
from stanflow.errors import DataError
from stanflow.findings import warn
from stanflow.wording import exact, listing, plural

type Learned = dict[str, list[float]]

# Each function's arguments after the first. Only the first of them may be given without its name.
ARGUMENTS = {
    "bs": ("df", "knots", "degree", "intercept", "Boundary.knots"),
    "poly": ("degree", "raw"),
}


@dataclass(frozen=True)
class Spline:
    """B-splines of `x`. Without `knots`, the inner ones are equally spaced quantiles."""

    call: Call
    x: Expression
    degree: int
    width: int
    intercept: bool
    knots: list[float] | None
    boundary: list[float] | None

    def learn(self, x: Array) -> Learned:
        """The knots, from one boundary to the other."""
        _require_distinct(self, x)
        low, high = self.boundary or (float(x.min()), float(x.max()))
        inner, inside = self.knots, x[(low <= x) & (x <= high)]
        if not inside.size:
            raise _refusal(self.call, "no value lies within its Boundary.knots.")
        remedy = "Mend the knots, or give wider Boundary.knots."
        if inner is None:
            shares = np.linspace(0, 1, self.width - self.degree - self.intercept + 2)[1:-1]
            inner = np.quantile(inside, shares).tolist()
            remedy = "Too many values are tied for so many quantiles: lower df, or give knots."
        knots = [low, *sorted(inner), high]
        if any(left >= right for left, right in pairwise(knots)):
            raise _refusal(
                self.call,
                f"its knots ({listing(map(exact, inner))}) must differ, and lie strictly between "
                f"{exact(low)} and {exact(high)}. {remedy}",
            )
        return {"knots": knots}

    def columns(self, x: Array, learned: Learned) -> list[Array]:
        """Beyond a boundary knot, the outermost polynomial goes on, with a warning."""
        from formulaic.transforms import basis_spline

        low, *inner, high = learned["knots"]
        if beyond := np.count_nonzero((x < low) | (x > high)):
            warn(
                f"{spell(self.call)} has {plural(int(beyond), 'value')} beyond its boundary knots, "
                f"{low:.6g} and {high:.6g}. The outermost polynomial is continued there, and may "
                "soon be far from anything that the data support."
            )
        basis = basis_spline(
            x,
            knots=inner,
            degree=self.degree,
            include_intercept=self.intercept,
            lower_bound=low,
            upper_bound=high,
            extrapolation="extend",
        )
        return list(basis.values())


@dataclass(frozen=True)
class Polynomial:
    """Polynomials of `x` that are orthonormal on the first table, or else its `raw` powers."""

    call: Call
    x: Expression
    degree: int
    raw: bool

    @property
    def width(self) -> int:
        return self.degree

    def learn(self, x: Array) -> Learned:
        """The coefficients of the three-term recurrence."""
        from formulaic.transforms import poly

        _require_distinct(self, x)
        state: dict[str, dict[int, float]] = {}
        poly(x, self.degree, self.raw, _state=state)
        return {name: [float(v) for _, v in sorted(state[name].items())] for name in state}

    def columns(self, x: Array, learned: Learned) -> list[Array]:
        from formulaic.transforms import poly

        return list(np.asarray(poly(x, self.degree, self.raw, _state=dict(learned))).T)


type Basis = Spline | Polynomial


def read_basis(node: Expression) -> Basis | None:
    """The basis that a factor asks for, with its arguments checked, or None if it is no basis."""
    if not (isinstance(node, Call) and node.function in ARGUMENTS):
        return None
    x, given = _arguments(node)

    def count(name: str, default: int, least: int = 1) -> int:
        value = _number(given[name]) if name in given else default
        if value is None or value % 1 or value < least:
            raise _refusal(node, f"{name} must be a whole number, at least {least}.")
        return int(value)

    def flag(name: str) -> bool:
        if name in given and _number(given[name]) not in (0, 1):
            raise _refusal(node, f"{name} must be TRUE or FALSE.")
        return name in given and bool(_number(given[name]))

    def numbers(name: str) -> list[float] | None:
        if (value := given.get(name)) is None:
            return None
        items = value.arguments if isinstance(value, Call) and value.function == "c" else (value,)
        found = [number for number in map(_number, items) if number is not None]
        if len(found) < len(items):
            raise _refusal(node, f"{name} must be plain numbers, as in {name}=c(10, 20).")
        return sorted(found)

    if node.function == "poly":
        return Polynomial(node, x, count("degree", 1), flag("raw"))
    degree, intercept = count("degree", 3), flag("intercept")
    knots, boundary = numbers("knots"), numbers("Boundary.knots")
    if knots is not None and "df" in given:
        raise _refusal(node, "give df or knots, but not both.")
    if boundary is not None and (len(boundary) != 2 or boundary[0] == boundary[1]):
        raise _refusal(node, "Boundary.knots must be two different numbers.")
    least = degree + intercept
    width = count("df", least + len(knots or ()), least)
    return Spline(node, x, degree, width, intercept, knots, boundary)


def _arguments(call: Call) -> tuple[Expression, dict[str, Expression]]:
    """A call's first argument, and the others by name."""
    names = ARGUMENTS[call.function]
    usage = f"it takes one column or expression, and then any of {listing(names)}, once each."
    if not call.arguments or isinstance(call.arguments[0], Keyword):
        raise _refusal(call, usage)
    given: dict[str, Expression] = {}
    for argument in call.arguments[1:]:
        named = argument if isinstance(argument, Keyword) else Keyword(names[0], argument)
        if named.name not in names or named.name in given:
            raise _refusal(call, f"{usage} Only {names[0]} may go without its name.")
        given[named.name] = named.value
    return call.arguments[0], given


def _number(node: Expression) -> float | None:
    """The value of a finite number with any sign, or None for anything else."""
    match node:
        case Number(value) if np.isfinite(value):
            return value
        case Operation("-" | "+" as sign, (Number(value),)) if np.isfinite(value):
            return -value if sign == "-" else value
    return None


def _require_distinct(basis: Basis, x: Array) -> None:
    if (distinct := len(np.unique(x))) <= basis.degree:
        raise _refusal(
            basis.call,
            f"a curve of degree {basis.degree} needs {basis.degree + 1} different values, but "
            f"{spell(basis.x)} has {distinct}.",
        )


def _refusal(call: Call, reason: str) -> DataError:
    return DataError(f"cannot compute {spell(call)}: {reason}")
