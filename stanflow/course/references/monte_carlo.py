"""Independent draws."""

from typing import Any

import numpy as np

from stanflow.course.estimates import linearised, mean
from stanflow.course.references.common import BETA_11_3, CLOSED_FORM, Checks, against
from stanflow.course.tolerance import Claim, Kind, Source

_ARITHMETIC = Source(Kind.COMPUTED, "arithmetic", "From twenty draws printed in lecture notes.")


def birthdays(v: Any) -> Checks:
    ours = {f"{children} children": mean(draws) for children, draws in v.shared.items()}
    yield from CLOSED_FORM.gives("0.475695 0.507297", ours)


def twenty_draws(v: Any) -> Checks:
    ours = {"mean": v.mean, "median": v.median, "sd": v.sd}
    yield from _ARITHMETIC.gives("10.280 10.955 2.97390", ours)


def rejection(v: Any) -> Checks:
    yield Claim("The envelope covers the target.", not v.sample.envelope_too_low)
    yield from CLOSED_FORM.gives("0.25979", {"share kept": mean(v.sample.accepted)})
    yield from against("pi", v.sample.draws, BETA_11_3, 7)


def importance(v: Any) -> Checks:
    yield Claim("The first proposal's weights are judged reliable.", v.good.reliable)
    yield Claim("The second proposal's weights are judged unreliable.", not v.poor.reliable)
    pi, weights = v.good.proposed, v.good.weights * len(v.good.weights)
    above = np.average(pi > 0.9, weights=weights)
    ours = {
        "pi: mean": linearised(v.good.mean(), weights * (pi - v.good.mean())),
        "P(pi > 0.9)": linearised(above, weights * ((pi > 0.9) - above)),
    }
    yield from CLOSED_FORM.gives("0.78571 0.13388", ours)
