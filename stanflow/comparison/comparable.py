"""Whether models describe the same observations, and what puts them on one scale."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import NoReturn

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.result import Outcome
from stanflow.dialect import setting
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.problem import Problem
from stanflow.quantities import terms

# Values that were written to a file have lost digits.
_PRECISION = 1e-6
# A straight line through fewer distinct values than this does not show a rescaling.
_DISTINCT = 5
JACOBIAN_REMEDY = (
    "use a transform that is monotone and takes one value at a time, or pass in the "
    "transformed values as data"
)
_PUT_IN_PROGRAM = (
    "Fit both to the same rows of the same column, and write any transform in the program, "
    "as in `log(y) ~ normal(...)`."
)
_WRITE_CENSORING = (
    "Give the events a density and the censored rows a tail, as in "
    "`if (event[n]) t[n] ~ weibull(...); else target += weibull_lccdf(t[n] | ...);`."
)


@dataclass(frozen=True)
class Adjustment:
    """What to add to a model's log densities so that all models' are of the same values.

    `total` goes with the whole likelihood, and includes the Jacobian of a transform written in
    the program. `shared` marks those of the model's observations that all the models describe.
    `pointwise`, over those, is only the part that comes from a transform made in the table, which
    the program cannot know of.
    """

    total: float
    pointwise: Array
    note: str
    shared: Array


@dataclass(frozen=True)
class _Observed:
    """One outcome: `values` has a row for each observation, and the other arrays are flat.

    A `weight` that is not known is NaN.
    """

    outcome: Outcome
    values: Array
    modelled: Array
    censored: Array
    mass: Array
    log_jacobian: Array
    weight: Array

    @property
    def hazards(self) -> Array:
        """The rows whose tail probability has another term beside it, such as a log hazard.

        The two together may be the density of an event.
        """
        return np.asarray((self.censored != 0) & ~self.mass)

    def at(self, kept: Array | slice) -> "_Observed":
        """Some of the observations."""
        return replace(self, **{f.name: getattr(self, f.name)[kept] for f in fields(self)[1:]})


def require_comparable(
    problems: Mapping[str, Problem],
    *,
    pointwise: bool = False,
    earlier_rows: Mapping[str, int] | None = None,
    unequal_lags: bool = False,
    causal: bool = False,
) -> dict[str, Adjustment]:
    """Each model's adjustment, or NotDerivableError saying why they cannot be compared.

    Scores of single observations (`pointwise`) must also agree in unit and in what they
    condition on; whole likelihoods need not, nor need `causal` scores, which are all given the
    past. Each model's `earlier_rows` are not compared. With `unequal_lags`, models that read
    earlier values are compared on the observations that all describe.
    """
    if len(problems) < 2:
        raise StanflowError("a comparison needs at least two fits")
    described = {name: _observed(name, problem) for name, problem in problems.items()}
    for name, rows in (earlier_rows or {}).items():
        described[name] = [_after(rows, problems[name], part) for part in described[name]]
    lagged = [any("likelihood" in o.feeds for o in each.outcomes) for each in problems.values()]
    described, shared = _in_common(described, unequal_lags and (causal or all(lagged)))
    errors = []
    for reference in described:  # if one table holds y and another log(y), y must be the reference
        try:
            return {
                name: Adjustment(*_adjust(reference, name, described, pointwise, causal), mask)
                for name, mask in shared.items()
            }
        except NotDerivableError as error:
            errors.append(error)
    raise errors[0]


def _observed(name: str, problem: Problem) -> list[_Observed]:
    if not problem.outcomes:
        raise NotDerivableError(
            f"cannot compare {name!r}: it has no outcome. "
            f"Name the observed data in {setting('outcomes')}."
        )
    try:
        layouts = terms.layout(problem)
    except NotDerivableError:
        if any(o.transform or o.censored or o.name not in problem.data for o in problem.outcomes):
            raise
        return [_from_data(outcome, problem.data[outcome.name]) for outcome in problem.outcomes]
    return [_from_layout(outcome, layouts[outcome.name]) for outcome in problem.outcomes]


def _after(rows: int, problem: Problem, observed: _Observed) -> _Observed:
    if not rows:
        return observed
    return observed.at(slice(terms.layout(problem)[observed.outcome.name].sites[:rows].size, None))


def _in_common(
    described: dict[str, list[_Observed]], restrict: bool
) -> tuple[dict[str, list[_Observed]], dict[str, Array]]:
    """The observations to compare, and which of each model's own those are."""
    own = {name: [part.modelled for part in parts] for name, parts in described.items()}
    common = own
    if restrict and len({tuple(map(len, masks)) for masks in own.values()}) == 1:
        everywhere = [np.all(masks, axis=0) for masks in zip(*own.values(), strict=True)]
        common = dict.fromkeys(own, everywhere)
        described = {
            n: list(map(_Observed.at, parts, everywhere)) for n, parts in described.items()
        }
    return described, {n: np.concatenate(common[n])[np.concatenate(own[n])] for n in own}


def _from_layout(outcome: Outcome, layout: terms.Layout) -> _Observed:
    modelled, censored = np.ravel(layout.modelled), np.ravel(layout.censored)
    values = np.asarray(layout.observed, float).reshape(modelled.size, -1 if modelled.size else 0)
    mass, log_jacobian = np.ravel(layout.mass), np.ravel(layout.log_jacobian)
    several = outcome.weighted & (np.ravel(layout.sites) > 1)  # only the last weight is kept
    weight = np.select([several, modelled], [np.nan, np.ravel(layout.weight)], 0)
    counted = modelled & (weight != 0)
    return _Observed(outcome, values, counted, censored, mass, log_jacobian, weight)


def _from_data(outcome: Outcome, data: Array) -> _Observed:
    values = np.asarray(data, float).reshape(-1, 1)
    zeros = np.zeros(len(values))
    mass = np.full(len(values), outcome.discrete)
    weight = np.full(len(values), np.nan if outcome.weighted else 1)
    return _Observed(outcome, values, zeros == 0, zeros, mass, zeros, weight)


def _adjust(
    reference: str,
    name: str,
    described: Mapping[str, list[_Observed]],
    pointwise: bool,
    causal: bool,
) -> tuple[float, Array, str]:
    """The `total`, `pointwise` and `note` that put the model `name` on the `reference` scale."""

    def refuse(reason: str, remedy: str) -> NoReturn:
        other = f" with {name!r}" if name != reference else ""
        raise NotDerivableError(f"cannot compare {reference!r}{other}: {reason}. {remedy}")

    of_reference, of_model = described[reference], described[name]
    names = [[part.outcome.name for part in parts] for parts in (of_reference, of_model)]
    reordered = names[0] != names[1] and set(names[0]) == set(names[1])
    if len(of_reference) != len(of_model) or reordered:
        refuse(
            f"one describes {', '.join(names[0])} and the other {', '.join(names[1])}",
            "Both must describe the same outcomes, declared in the same order.",
        )
    total, between, notes = 0.0, [], []
    for a, b in zip(of_reference, of_model, strict=True):
        if mismatch := _mismatch(a, b, pointwise):
            refuse(*mismatch)
        lagged = {"likelihood" in part.outcome.feeds for part in (a, b)}
        if pointwise and not causal and len(lagged) > 1:
            refuse(
                "only one of them predicts each value from other observed values",
                "Its score is conditional: compare it with another such model, by "
                f"leave-future-out ({setting('future')}), or by Bayes factor.",
            )
        if (relation := _relation(a, b)) is None:
            refuse(_difference(a.values.ravel(), b.values.ravel()), _PUT_IN_PROGRAM)
        slopes, how = relation
        if how and b.hazards.any():
            refuse(
                "their outcomes are on different scales, and in hazard form it is not known "
                "which rows need a Jacobian",
                _WRITE_CENSORING,
            )
        log_jacobian = b.log_jacobian[b.modelled]
        if not np.isfinite(log_jacobian).all():
            reason = f"{b.outcome.left_side} in {name!r} has no Jacobian that can be derived"
            refuse(reason, f"{JACOBIAN_REMEDY.capitalize()}.")
        if b.outcome.weighted and (how or log_jacobian.any()):
            refuse(f"{name!r} both weights and transforms its outcome", "Drop one of the two.")
        between.append(np.where(b.mass | (b.censored != 0), 0, slopes)[b.modelled])
        total += log_jacobian.sum() + between[-1].sum()
        if log_jacobian.any():
            notes.append(f"{name!r} models `{b.outcome.transform}`")
        if how:
            notes.append(f"the outcome of {name!r} is {how} that of {reference!r}")
    note = f"The Jacobian is included, since {' and '.join(notes)}." if notes else ""
    return float(total), np.concatenate(between), note


def _mismatch(a: _Observed, b: _Observed, pointwise: bool) -> tuple[str, str] | None:
    """Why the terms of two outcomes cannot be compared, whatever their values, and a remedy."""
    if a.values.size != b.values.size:
        sizes = f"they describe {a.values.size:,} and {b.values.size:,} values"
        if a.outcome.discrete and b.outcome.discrete and a.values.sum() == b.values.sum():
            return f"{sizes}, so one has aggregated the other's counts", (
                "Write both for the same rows: aggregating changes what is predicted."
            )
        return sizes, "Fit both to the same rows; dropping missing values may have changed them."
    if pointwise and a.values.shape != b.values.shape:
        widths = f"{a.values.shape[1]} and {b.values.shape[1]}"
        return f"one left-out observation holds {widths} values", (
            "Write both with the same unit, for example both with a multivariate density."
        )

    def differ(x: Array, y: Array) -> Array:
        return np.asarray(np.repeat(x, a.values.shape[1]) != np.repeat(y, b.values.shape[1]))

    if a.outcome.weighted != b.outcome.weighted:
        return "only one of them weights its likelihood", "Give both the same weights, or none."
    if not a.outcome.weighted and (unshared := differ(a.modelled, b.modelled)).any():
        return f"only one of them has a term for value {unshared.argmax() + 1}", (
            "Give both a term for the same observations, for example by starting both loops there. "
            f"Leave-future-out ({setting('future')}) does not need that."
        )
    if (unequal := differ(a.weight, b.weight)).any():
        verb = "are not known to agree" if np.isnan([*a.weight, *b.weight]).any() else "differ"
        return f"their weights {verb}, first at value {unequal.argmax() + 1}", (
            "Give both the same weights, one for each observation, or none."
        )
    if differ(a.hazards, b.hazards).any():
        return "they do not add a hazard to a tail probability in the same rows", _WRITE_CENSORING
    if differ(a.censored, b.censored).any():
        return "they do not censor the same values", "Censor both alike."
    if differ(a.mass & a.modelled, b.mass & b.modelled).any():
        return "one gives probabilities where the other gives densities", (
            "Use two discrete or two continuous distributions, or round the continuous one with "
            "a difference of its CDF."
        )
    return None


def _relation(a: _Observed, b: _Observed) -> tuple[Array, str] | None:
    """log |db/da| for each of b's observations, and the map from a to b in words."""
    x, y = a.values.ravel(), b.values.ravel()
    if np.allclose(x, y, rtol=1e-12, atol=0, equal_nan=True):
        return np.zeros(len(b.values)), ""
    finite = np.isfinite(np.append(x, y)).all()
    if b.outcome.discrete or len(np.unique(x)) < _DISTINCT or not finite:
        return None
    maps = {"a rescaling of": (x, np.zeros_like(x))}
    if (x > 0).all():
        maps["a logarithm of"] = (np.log(x), -np.log(x))
    for how, (mapped, log_slopes) in maps.items():
        u, v = mapped - mapped.mean(), y - y.mean()
        slope = u @ v / (u @ u)
        turned = slope < 0 and b.censored.any()
        if np.abs(v - slope * u).max() < _PRECISION * np.ptp(y) and not turned:
            return (np.log(abs(slope)) + log_slopes).reshape(b.values.shape).sum(axis=1), how
    return None


def _difference(x: Array, y: Array) -> str:
    if np.array_equal(np.sort(x), np.sort(y)):
        return "their outcomes hold the same values in another order"
    at = int(np.argmax(x != y))
    return f"their outcomes differ, first at value {at + 1} ({x[at]:.13g} and {y[at]:.13g})"
