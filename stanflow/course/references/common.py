"""What several chapters share."""

from collections.abc import Iterator
from typing import Any

from stanflow.course.estimates import describe
from stanflow.course.tolerance import Check, Claim, Kind, Row, Source

type Checks = Iterator[Check]

CLOSED_FORM = Source(Kind.COMPUTED, "closed form", "From the exact formula.")
BDA = "Gelman et al., Bayesian Data Analysis, third edition, read in a transcription of its text."
RETHINKING = "McElreath, Statistical Rethinking, second edition"
NOTES = Source(Kind.PUBLISHED, "lecture notes", "Printed in the notes of a university course.")

SUMMARIES = "mean sd 2.5% 10% median 90% 97.5%"
BETA_11_3 = "0.78571 0.10595 0.54553 0.64022 0.79955 0.91200 0.94962"
GAMMA_13_3 = "4.33333 1.20185 2.30732 2.88198 4.22274 5.92720 6.98720"


def against(name: str, draws: Any, posterior: str, summaries: int = 2) -> list[Row]:
    """The first few `SUMMARIES` of draws, against those of one of the posteriors above."""
    wanted, exact = (" ".join(text.split()[:summaries]) for text in (SUMMARIES, posterior))
    return CLOSED_FORM.gives(exact, describe(name, draws, wanted))


def trusted(fit: Any, subject: str = "The fit") -> Claim:
    return Claim(f"{subject} passes its diagnosis.", fit.diagnose().ok)


def distrusted(fit: Any, subject: str) -> Claim:
    return Claim(f"{subject} fails its diagnosis, as it should.", not fit.diagnose().ok)


def moments(name: str, density: Any) -> dict[str, float]:
    """The mean and sd of a density over one axis of a grid."""
    (axis,) = density.dims
    centre = float((density * density[axis]).integrate(axis))
    variance = float((density * (density[axis] - centre) ** 2).integrate(axis))
    return {f"{name}: mean": centre, f"{name}: sd": variance**0.5}
