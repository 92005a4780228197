"""Which argument of a distribution is its location, and where the data lie on that scale."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import logit

from stanflow.advice.faults import NoEditError, Term
from stanflow.arrays import Array
from stanflow.problem import Problem
from stanflow.quantities.kinds import Kind, laws
from stanflow.quantities.terms import layout
from stanflow.wording import number

type Link = Literal["identity", "log", "logit"]

WEAK = 2.5
"""The scale of a weak prior, in the data's units."""
_LEAST_LOG_UNIT = 0.4
_MOST_CENSORED = 0.25  # beyond this share, the recorded values do not show where the outcome lies


@dataclass(frozen=True)
class Anatomy:
    """The positions of the `location` and the `scale` among a distribution's arguments.

    Effects add up on the `link` scale. The location is already on that scale if it is `linear`.
    """

    location: int
    link: Link = "identity"
    linear: bool = True
    scale: int | None = None


ANATOMY = {
    **dict.fromkeys(
        ("normal", "cauchy", "logistic", "double_exponential", "skew_normal"), Anatomy(0, scale=1)
    ),
    "student_t": Anatomy(1, scale=2),
    "lognormal": Anatomy(0, "log", scale=1),
    "exponential": Anatomy(0, "log", linear=False),
    "weibull": Anatomy(1, "log", linear=False),
    "poisson": Anatomy(0, "log", linear=False),
    "poisson_log": Anatomy(0, "log"),
    "neg_binomial_2": Anatomy(0, "log", linear=False),
    "neg_binomial_2_log": Anatomy(0, "log"),
    "bernoulli": Anatomy(0, "logit", linear=False),
    "bernoulli_logit": Anatomy(0, "logit"),
    "binomial": Anatomy(1, "logit", linear=False),
    "binomial_logit": Anatomy(1, "logit"),
    "beta_proportion": Anatomy(0, "logit", linear=False),
    "ordered_logistic": Anatomy(0, "logit"),
}

UNITLESS = {
    "phi": "lognormal(1, 1.5)",
    "kappa": "lognormal(3, 2)",
    "nu": "gamma(2, 0.1)",
    "shape": "lognormal(0, 1)",
    "skew": "normal(0, 5)",
}
"""Weak priors for the parameters that do not depend on the data's units."""


def anatomy(family: str) -> Anatomy:
    if family not in ANATOMY:
        raise NoEditError
    return ANATOMY[family]


def linked(values: Array, link: Link) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray({"identity": np.asarray, "log": np.log, "logit": logit}[link](values))


def curve_terms(x: Array) -> dict[Term, Array]:
    """The terms that can bend a straight line in `x`."""
    z = (x - x.mean()) / x.std()
    terms: dict[Term, Array] = {"square": z**2, "cube": z**3}
    if x.min() > 0:
        terms["log"] = np.log(x) - np.log(x).mean()
    return terms


def centre_and_unit(problem: Problem, outcome: str, family: str) -> tuple[float, float]:
    """Where the outcome lies on the link scale, and how much it varies there."""
    law, laid, link = laws(problem)[outcome], layout(problem)[outcome], anatomy(family).link
    y = (laid.scaled if law.outcome.transform else laid.observed)[laid.modelled]
    if law.kind == Kind.ORDINAL:
        return 0.0, 1.0
    if (censored := laid.censored[laid.modelled]).any():
        if family in ("exponential", "weibull") and censored.min() >= 0:
            centre = np.log(y.sum() / (np.sum(censored == 0) + 0.5))  # the time for each event
            return float(-centre if family == "exponential" else centre), 1.0
        if np.mean(censored != 0) > _MOST_CENSORED:
            raise NoEditError
    if link == "logit":
        trials = len(y) if law.trials is None else law.trials[laid.modelled].sum()
        return float(logit((y.sum() + 0.5) / (trials + 1))), 1.0
    if link == "log":
        y = y + 0.5 / len(y) * law.outcome.discrete
        logs = linked(np.maximum(y, 0.5) if law.outcome.discrete else y, link)
        centre = logs.mean() if family == "lognormal" else np.log(y.mean())
        centre = -centre if family == "exponential" else centre
        unit = max(float(logs.std()), _LEAST_LOG_UNIT)
    else:
        centre, unit = y.mean(), float(y.std())
    if not 0 < unit < math.inf:
        raise NoEditError
    return float(centre), float(unit)


def rounded(value: float, unit: float | None = None) -> str:
    """A Stan literal, to about a tenth of `unit`, or else to two digits."""
    step = 10.0 ** math.floor(math.log10(abs(unit or value or 1)) - 1)
    text = number(round(value / step) * step, step).replace(",", "")
    return f"{float(text):.12g}" if abs(value) < 2**31 - step else f"{float(text):.12e}"


def shifted(text: str, centre: float, unit: float) -> str:
    """`text` less `centre`, to the digits that matter beside `unit`."""
    shift = rounded(abs(centre), unit)
    return text if shift == "0" else f"({text} {'-' if centre > 0 else '+'} {shift})"
