"""Grids and the quadratic approximation."""

from dataclasses import replace
from typing import Any

from stanflow.course.estimates import describe, describe_exactly, mean, quantile
from stanflow.course.references.common import (
    BDA,
    CLOSED_FORM,
    RETHINKING,
    Checks,
    distrusted,
    moments,
    trusted,
)
from stanflow.course.tolerance import Claim, Kind, Source

_GLOBE = Source(
    Kind.PUBLISHED,
    "Statistical Rethinking, ch. 3",
    f"{RETHINKING}, read in a transcription of its text.",
    draws=10_000,
)
_GLOBE_QUOTED = Source(
    Kind.PUBLISHED,
    "Statistical Rethinking, ch. 2, quoted",
    f"{RETHINKING}, as others quote it; that page was not opened.",
)
_BIOASSAY = Source(Kind.PUBLISHED, "BDA3, section 3.7", BDA)
_NEWTON = Source(Kind.COMPUTED, "Newton's method", "The mode, and the curvature there.")
_GRID = Source(Kind.COMPUTED, "a grid", "Alpha from -6 to 14, and beta from -10 to 80.")


def globe(v: Any) -> Checks:
    yield trusted(v.fit, "The grid")
    yield Claim("The densest interval reaches the peak at 1.", v.limits["hdi_upper"] > 0.99)
    normal = describe_exactly("quadratic", v.normal, "mean sd 5.5% 94.5%")
    yield from _GLOBE_QUOTED.gives("0.67 0.16 0.42 0.92", normal)
    yield from CLOSED_FORM.gives("0.66667 0.15713 0.41553 0.91780", normal)
    skewed = v.skewed.posterior["p"]
    ours = {
        "P(p < 0.5)": v.below_half,
        "P(0.5 < p < 0.75)": mean((v.p > 0.5) & (v.p < 0.75)),
        **describe("p", v.p, "10% 80% 90% mean sd"),
        **describe("three of three", skewed, "25% 75%"),
        # The densest half of a rising density starts at the median, and has its error.
        "densest 50%: lower": replace(quantile(skewed, 0.5), value=v.limits["hdi_lower"]),
    }
    yield from _GLOBE.gives("0.1718746 0.6059 0.4464 0.7608 0.8118 - - 0.7037 0.9329 0.8408", ours)
    yield from CLOSED_FORM.gives(
        "0.171875 0.60400 0.44827 0.76056 0.81244 0.63636 0.13887 0.7071 0.9306 0.8409", ours
    )


def bioassay(v: Any) -> Checks:
    yield trusted(v.fit, "The grid")
    yield distrusted(v.quadratic, "The quadratic approximation")
    yield Claim("P(beta > 0) is above 0.999, as in the book.", (v.b > 0).mean() > 0.999)
    normal = {
        "alpha: mode": v.mode[0],
        "beta: mode": v.mode[1],
        "alpha: quadratic sd": v.sd[0],
        "beta: quadratic sd": v.sd[1],
        "quadratic correlation": v.correlation[0, 1],
    }
    yield from _BIOASSAY.gives("0.8 7.7 1.0 4.9 -", normal)
    yield from _NEWTON.gives("0.84658 7.74882 1.01909 4.87277 0.71409", normal)
    ours = moments("alpha", v.marginal) | moments("beta", v.joint.integrate("alpha"))
    yield from _GRID.gives("1.315 1.102 11.64 5.77", ours)
    yield from _GRID.gives("-0.276 -0.112 0.103", describe("LD50", v.ld50, "2.5% median 97.5%"))
