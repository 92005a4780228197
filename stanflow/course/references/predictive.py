"""Posterior predictive checks."""

from typing import Any

from stanflow.course.estimates import Estimate, describe, describe_exactly, linearised, mean
from stanflow.course.references.common import BDA, CLOSED_FORM, RETHINKING, Checks, trusted
from stanflow.course.tolerance import Claim, Kind, Source

_GLOBE = Source(
    Kind.PUBLISHED,
    "Statistical Rethinking, Figure 3.7",
    f"{RETHINKING}, read in a transcription of its text. It prints no probabilities.",
)
_COUNTED = Source(Kind.COMPUTED, "counting", "The exact probability of every possible sequence.")
_SWITCHES = Source(Kind.PUBLISHED, "BDA3, section 6.3", BDA, draws=10_000)
_NEWCOMB = Source(
    Kind.PUBLISHED,
    "BDA3, section 3.2",
    f"{BDA} It gives 10.8 and 28.8 for the exact 10.745 and 28.854, so its rounding is taken "
    "as a whole last digit.",
    last_digit=1,
)
_NEWCOMB_DRAWS = Source(Kind.PUBLISHED, "BDA3, section 3.2, simulated", BDA, draws=1000)
_NEWCOMB_CHECK = Source(Kind.PUBLISHED, "BDA3, section 6.3", BDA, draws=200)
_QUADRATURE = Source(Kind.COMPUTED, "quadrature", "Over the exact posterior.")


def globe_check(v: Any) -> Checks:
    observed = {"longest run": v.runs.observed, "switches": v.changes.observed}
    yield from _GLOBE.gives("3 6", observed)
    ours = {
        "P(run = 3)": mean(v.runs.replicated == 3),
        "P(run ≥ 3)": _upper(v.runs),
        "P(switches = 6)": mean(v.changes.replicated == 6),
        "P(switches ≥ 6)": _upper(v.changes),
    }
    yield from _COUNTED.gives("0.2785 0.8591 0.0761 0.0977", ours)


def switches(v: Any) -> Checks:
    ours = {
        "switches": v.check.observed,
        "P(switches ≥ 3)": _upper(v.check),
        "P(switches ≤ 3)": linearised(v.check.p_lower, v.check.replicated <= 3),
    }
    yield from _SWITCHES.gives("3 0.9838 0.028", ours)
    yield from _COUNTED.gives("- 0.98297 0.02865", ours)


def newcomb(v: Any) -> Checks:
    yield trusted(v.fit)
    yield Claim("Under one replicate in 1,000 has a minimum as low.", v.smallest.p_lower < 0.001)
    exact = describe_exactly("exact mu", v.exact.posterior, "mean 2.5% 97.5%")
    exact |= {"sample sd": v.variance.observed**0.5, "sample variance": v.variance.observed}
    yield from _NEWCOMB.gives("26.2 23.6 28.8 10.8 115.5", exact)
    yield from CLOSED_FORM.gives("26.2121 23.571 28.854 10.7453 115.462", exact)
    drawn = describe("Stan's mu", v.fit.posterior["mu"], "mean 2.5% 97.5%")
    yield from _NEWCOMB_DRAWS.gives("- 23.6 28.9", drawn)
    yield from CLOSED_FORM.gives("26.2121 23.571 28.854", drawn)
    minimum = describe("replicated minimum", v.smallest.replicated, "2.5% median 97.5%")
    yield from _QUADRATURE.gives("-11.9 1.2 9.9", minimum)
    yield from CLOSED_FORM.gives("0.5000", {"p of the variance": _upper(v.variance)})
    yield from _NEWCOMB_CHECK.gives("0.26", {"p of the asymmetry": _upper(v.asymmetry)})


def _upper(check: Any) -> Estimate:
    return linearised(check.p_upper, check.replicated >= check.observed)
