"""Bayes factors, the mixture and ABC."""

import math
from typing import Any

from stanflow.course.estimates import Estimate, describe
from stanflow.course.references.common import CLOSED_FORM, NOTES, Checks, trusted
from stanflow.course.tolerance import Claim, Kind, Source
from stanflow.findings import APPROXIMATION_MEAN_SHIFT, APPROXIMATION_SD_CHANGE

_DIFFUSE = Source(
    Kind.INFERRED,
    "priors that reproduce 2.83",
    "Lecture notes give 2.83, after Morey (2014), but not the priors. Beta(180, 120) and "
    "Beta(210, 90) were chosen because they give it, so the agreement confirms nothing.",
)
_MIXTOOLS = Source(
    Kind.PUBLISHED,
    "mixtools, rerun",
    "Several authors' output of the R package's maximum-likelihood fit with one sd, cut to the "
    "three decimals to which its EM iterations had converged.",
)
_MIXTURE = Source(Kind.COMPUTED, "quadrature", "All four parameters on a grid.")
_MOMENTS = {
    "w": "0.36156 0.03003",
    "mu1": "54.6103 0.6569",
    "mu2": "80.0791 0.4834",
    "sigma": "5.9339 0.2790",
}


def smoking_ban(v: Any) -> Checks:
    factors = {
        "0.6 against 0.7": v.sharp,
        "about 0.6 against about 0.7": v.diffuse,
        "any share against 0.5": v.null,
    }
    ours = {name: Estimate(f.value, f.value * f.mcse) for name, f in factors.items()}
    yield from NOTES.gives("3.95 - -", ours)
    yield from _DIFFUSE.gives("- 2.83 -", ours)
    yield from CLOSED_FORM.gives("3.95340 2.8267 2.21356", ours)


def mixture_variational(v: Any) -> Checks:
    yield trusted(v.nuts, "NUTS")
    summary, shifts, changes = v.advi.summary(), [], []
    for name, exact in _MOMENTS.items():
        centre, sd = map(float, exact.split())
        shifts.append(abs(summary.loc[name, "mean"] - centre) / sd)
        changes.append(abs(summary.loc[name, "sd"] / sd - 1))
    yield Claim(
        f"ADVI's means are within {APPROXIMATION_MEAN_SHIFT} sd of the computed ones (here "
        f"{max(shifts):.2f}), and its sds within {APPROXIMATION_SD_CHANGE:.0%} "
        f"(here {max(changes):.0%}).",
        max(shifts) < APPROXIMATION_MEAN_SHIFT and max(changes) < APPROXIMATION_SD_CHANGE,
    )
    peak = {f"{name}: peak": value for name, value in zip(_MOMENTS, v.peak, strict=True)}
    yield from _MIXTOOLS.gives("0.361 54.614 80.090 5.869", peak)
    yield from _mixture(v.nuts)


def mixture_gibbs(v: Any) -> Checks:
    yield trusted(v.fit)
    yield from _mixture(v.fit)


def abc_counts(v: Any) -> Checks:
    for tolerance, exact in (
        (0, "4.33333 1.20185 0.04239"),
        (3, "4.04819 1.31681 0.31780"),
        (8, "3.14938 1.58009 0.87606"),
    ):
        fit, name = v.fits[tolerance], f"tolerance {tolerance}"
        draws, kept = fit.posterior["lambda"], fit.info["acceptance_rate"]
        ours = describe(name, draws, "mean sd")
        ours[f"{name}: kept"] = Estimate(kept, kept * math.sqrt((1 - kept) / draws.size))
        yield from CLOSED_FORM.gives(exact, ours)


def _mixture(fit: Any) -> Checks:
    for name, exact in _MOMENTS.items():
        yield from _MIXTURE.gives(exact, describe(name, fit.posterior[name], "mean sd"))
