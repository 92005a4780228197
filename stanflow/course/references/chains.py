"""Markov chains."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from stanflow.course.estimates import Estimate, describe, linearised, mean
from stanflow.course.references.common import (
    BETA_11_3,
    CLOSED_FORM,
    GAMMA_13_3,
    Checks,
    against,
    distrusted,
    moments,
    trusted,
)
from stanflow.course.tolerance import STANDARD_ERRORS, Claim, Kind, Source

_KRUSCHKE = "Kruschke, Doing Bayesian Data Analysis, second edition"
_ISLANDS = Source(
    Kind.PUBLISHED,
    "Kruschke, ch. 7, quoted",
    f"{_KRUSCHKE}, as A. S. Kurz quotes it: island k has a share of k / 28, here in decimals.",
)
_MATRIX = Source(Kind.COMPUTED, "transition matrix", "From the chain's exact probabilities.")
_KURZ = Source(
    Kind.PUBLISHED,
    "a rerun of Kruschke's Figure 7.4",
    "A. S. Kurz's own output for the same chain: 46,801 of 49,999 jumps.",
    draws=50_000,
)
_FIGURE = Source(
    Kind.RECALLED,
    "Kruschke's Figure 7.4",
    f"{_KRUSCHKE}, from memory; no source that was opened confirms it.",
    draws=50_000,
)
_HOFF = Source(
    Kind.PUBLISHED,
    "Hoff, ch. 6, quoted",
    "Hoff (2009), page 95, as readers quote it and as their reruns repeat it.",
    draws=1000,
)
# By proposal width, the sd of one chain's estimated ESS over 1,000 simulated chains.
ESS_SDS = {0.02: 57, 0.2: 396, 2: 140}
_MIDGES = Source(Kind.COMPUTED, "quadrature", "The precision on a grid.")


def islands(v: Any) -> Checks:
    shares = {f"share of island {k}": mean(v.chain.draws == k) for k in range(1, 8)}
    yield from _ISLANDS.gives("0.03571 0.07143 0.10714 0.14286 0.17857 0.21429 0.25000", shares)
    ours = {"days with a move": mean(v.chain.accepted)}
    for day, reach in ((1, range(3, 6)), (2, range(2, 7))):
        ours |= {f"day {day}: island {k}": mean(v.early[:, day - 1] == k) for k in reach}
    yield from _MATRIX.gives(
        "0.750000  0.375000 0.125000 0.500000  0.125000 0.109375 0.403125 0.112500 0.250000", ours
    )


def proposal_widths(v: Any) -> Checks:
    ours = {}
    for width, fit in v.fits.items():
        pi = fit.posterior["pi"].values[0]
        yield from CLOSED_FORM.gives("0.68182", describe(f"width {width}", pi, "mean"))
        rate = linearised(fit.info["acceptance_rate"], np.diff(pi) != 0)
        size = _effective_size(fit, ESS_SDS[width])
        for label, estimate in (("accepted", rate), ("ESS of the mean", size)):
            # The references are one chain like ours, so they have our error.
            spread = estimate.error * math.sqrt(len(pi))
            ours[f"width {width}: {label}"] = replace(estimate, spread=spread)
    yield from _KURZ.gives("0.936 - - - - -", ours)
    yield from _FIGURE.gives("- 468.9 0.495 11723.9 0.0638 2113.4", ours)
    yield from _MATRIX.gives("0.9360 455 0.4938 11005 0.0616 1912", ours)


def midges(v: Any) -> Checks:
    yield trusted(v.fit)
    ours: dict[str, Estimate] = {}
    for name in ("theta", "precision", "sigma"):
        ours |= describe(name, v.fit.posterior[name], "2.5% median 97.5%")
    yield from _HOFF.gives(
        "1.707282 1.804348 1.901129  17.48020 53.62511 129.20020  0.08797701 0.13655763 0.23918408",
        ours,
    )
    yield from _MIDGES.gives("1.7093 1.8047 1.9003  18.64 57.55 131.19  0.0873 0.1318 0.2316", ours)


def correlated_normal(v: Any) -> Checks:
    ess = v.comparison.table["ess"]
    ordered = ess["hmc"] > ess["gibbs"] > ess["metropolis"]
    yield Claim("A draw is worth most from HMC, then Gibbs, then Metropolis.", ordered)
    ours = moments("marginal", v.marginal) | moments("given b = 1", v.conditional)
    yield from CLOSED_FORM.gives("0.00000 1.00000 0.80000 0.60000", ours)
    for label in ("gibbs", "metropolis", "hmc"):
        a, b = (v.comparison.trees[label]["posterior"][name].values for name in "ab")
        found = describe(f"{label}, a", a, "mean sd") | {f"{label}: covariance": mean(a * b)}
        yield from CLOSED_FORM.gives("0.0000 1.0000 0.8000", found)
        if label == "gibbs":
            lagged = mean(a[:, 1:] * a[:, :-1])
            yield from CLOSED_FORM.gives("0.6400", {"gibbs: covariance at lag 1": lagged})


def unhealthy_chains(v: Any) -> Checks:
    yield trusted(v.fits["healthy"], "The healthy run")
    for name in ("too short", "too narrow", "far starts"):
        yield distrusted(v.fits[name], f"The run “{name}”")
    yield from against("healthy", v.fits["healthy"].posterior["pi"], BETA_11_3)


def burn_in(v: Any) -> Checks:
    everything, burnt, thinned = (fit.summary().loc["lambda"] for fit in v.fits.values())
    bias = everything["mean"] - burnt["mean"]
    yield Claim(
        "Without burn-in the mean is too high.", bias > STANDARD_ERRORS * burnt["mcse_mean"]
    )
    yield Claim("Thinning lowers the ESS.", thinned["ess_bulk"] < burnt["ess_bulk"])
    for name in ("burnt in", "thinned"):
        yield from against(name, v.fits[name].posterior["lambda"], GAMMA_13_3)


def _effective_size(fit: Any, most_error: float) -> Estimate:
    """The ESS of one chain's mean, with the error of a sum of its autocorrelations.

    Summed over M lags either way of N draws, the relative variance is about 2 (2M + 1) / N. That
    overstates it where a slow chain's autocorrelations stay above zero by chance, hence the limit.
    """
    pi, summary = fit.posterior["pi"].values[0], fit.summary().loc["pi"]
    size = (summary["sd"] / summary["mcse_mean"]) ** 2
    lags = np.argmax(array_stats.autocorr(pi) <= 0)
    return Estimate(size, min(size * math.sqrt(2 * (2 * lags + 1) / len(pi)), most_error))
