"""Exact updates."""

from typing import Any

from stanflow.course.estimates import describe_exactly
from stanflow.course.references.common import (
    BDA,
    BETA_11_3,
    CLOSED_FORM,
    GAMMA_13_3,
    NOTES,
    SUMMARIES,
    Checks,
    against,
    trusted,
)
from stanflow.course.tolerance import Kind, Source

_BIRTHS = Source(Kind.PUBLISHED, "BDA3, Table 2.1", BDA)
_BIRTHS_QUOTED = Source(
    Kind.PUBLISHED, "BDA3, section 2.4, quoted", "As others quote it; that page was not opened."
)


def hemophilia(v: Any) -> Checks:
    ours = {
        "carrier, after two sons": v.two.probabilities["carrier"],
        "carrier, after three": v.three.probabilities["carrier"],
    }
    yield from NOTES.gives("0.2 0.111", ours)
    yield from CLOSED_FORM.gives("0.200000 0.111111", ours)


def normal_update(v: Any) -> Checks:
    ours = describe_exactly("strong prior", v.strong.posterior, "mean variance")
    ours |= describe_exactly("weak prior", v.weak.posterior, "mean variance")
    yield from CLOSED_FORM.gives("1.500000 0.500000 2.999700 0.999900", ours)


def beta_binomial(v: Any) -> Checks:
    yield trusted(v.fit)
    yield from CLOSED_FORM.gives(BETA_11_3, describe_exactly("exact", v.exact.posterior, SUMMARIES))
    yield from against("Stan", v.fit.posterior["pi"], BETA_11_3, 7)


def gamma_poisson(v: Any) -> Checks:
    yield trusted(v.fit)
    exact = describe_exactly("exact", v.exact.posterior, SUMMARIES)
    yield from CLOSED_FORM.gives(GAMMA_13_3, exact)
    yield from against("Stan", v.fit.posterior["lambda"], GAMMA_13_3, 7)


def births(v: Any) -> Checks:
    ours = describe_exactly("uniform prior", v.posterior, "mean sd median 2.5% 97.5%")
    yield from _BIRTHS.gives("- - 0.446 0.415 0.477", ours)
    yield from _BIRTHS_QUOTED.gives("0.446 0.016 - - -", ours)
    ours["P(theta < 0.485)"] = v.below
    yield from CLOSED_FORM.gives("0.44603 0.01585 - 0.41507 0.47720 0.99283", ours)
    for weight, source, values in (
        (20, _BIRTHS, "0.447 0.416 0.478"),
        (100, _BIRTHS, "0.450 0.420 0.479"),
        (200, _BIRTHS_QUOTED, "0.453 0.424 0.481"),
    ):
        name = f"prior of {weight} births"
        yield from source.gives(
            values, describe_exactly(name, v.informed[weight].posterior, "median 2.5% 97.5%")
        )
    frequentist = {
        "frequentist estimate": v.estimate,
        "its standard error": v.error,
        "Wald interval: lower": v.wald[0],
        "Wald interval: upper": v.wald[1],
    }
    yield from CLOSED_FORM.gives("0.44592 0.01588 0.41480 0.47704", frequentist)
