"""The two bike regressions."""

import math
from typing import Any

import numpy as np
from scipy import stats

from stanflow.course.estimates import Estimate, describe, linearised
from stanflow.course.references.common import Checks, trusted
from stanflow.course.tolerance import Claim, Kind, Source
from stanflow.findings import Verdict

_JIGGLES = 1000
_BOOK = Source(
    Kind.PUBLISHED,
    "Bayes Rules!, ch. 9, quoted",
    "Johnson, Ott and Dogucu (2022), as the R4DS book club quotes them; the book's own table was "
    "not opened.",
    draws=20_000,
)
_RERUN = Source(
    Kind.PUBLISHED,
    "a rerun of ch. 10",
    "The R4DS book club's own output for the same model.",
    draws=20_000,
)
_COMPUTED = Source(
    Kind.COMPUTED,
    "quadrature",
    "The coefficients integrated out exactly, and sigma on a grid.",
)
_PRIOR = Source(Kind.COMPUTED, "the prior", "Moments of the stated priors.")


def bikes(v: Any) -> Checks:
    yield from _workflow(v, "5000.0 1000.0")
    ours = _estimates(v)
    yield from _BOOK.gives(
        "-2194 362 -2656 -1732  82.2 5.15 75.6 88.8  1281 40.7 1231 1336  "
        "3967.76 3843 4095  1500 6482",
        ours,
    )
    yield from _COMPUTED.gives(
        "-2194.5 356.5 -2651.1 -1738.0  82.173 5.088 75.657 88.690  1282.1 40.73 1231.7 1336.0  "
        "3968.4 3841.8 4095.1  1448.1 6488.9",
        ours,
    )
    scores = _accuracy(v) | _cross_validation(v)
    yield from _RERUN.gives("990.4 0.7709 0.438 0.966 -4289.03 2.50", scores)
    yield from _COMPUTED.gives("989.6 0.7699 0.436 0.968 -4289.01 2.48", scores)


def bikes_plain(v: Any) -> Checks:
    yield from _workflow(v, "4914.4 2941.0")
    yield from _COMPUTED.gives(
        "-2177.0 335.7 -2607.0 -1747.1  81.856 4.799 75.709 88.004  1281.9 40.71 1231.5 1335.8  "
        "3962.2 3836.1 4088.3  1442.1 6482.3",
        _estimates(v),
    )


def _workflow(v: Any, average_day: str) -> Checks:
    yield trusted(v.fit)
    verdict = v.report.verdicts["priors"].verdict
    yield Claim("The priors allow the data.", verdict in (Verdict.PASS, Verdict.NOTE))
    rides = v.prior["beta0"] + v.prior["beta1"] * v.bikes["temp_feel"].mean()
    yield from _PRIOR.gives(average_day, describe("prior, average day", rides, "mean sd"))


def _estimates(v: Any) -> dict[str, Estimate]:
    ours: dict[str, Estimate] = {}
    for name in ("beta0", "beta1", "sigma"):
        ours |= describe(name, v.fit.posterior[name], "median sd 10% 90%")
    ours |= describe("average at 75 °F", v.typical, "median 2.5% 97.5%")
    return ours | describe("one day at 75 °F", v.one_day, "2.5% 97.5%")


def _accuracy(v: Any) -> dict[str, Estimate]:
    """Each day's predictive mean, sd and limits are estimates: jiggle them by their own errors.

    The published means are those of replicates. Ours are means of the line, and far less noisy.
    """
    summary, draws = v.fit.summary(), v.fit.posterior["sigma"].size
    beta0, beta1 = (v.fit.posterior[name].values.reshape(-1, 1) for name in ("beta0", "beta1"))
    x, sigma = v.bikes["temp_feel"].values, summary.loc["sigma", "mean"]
    line = beta0.mean() + beta1.mean() * x
    z = (v.bikes["rides"].values - line) / sigma
    noise = np.random.default_rng(1).normal(size=(_JIGGLES, len(z))) / math.sqrt(draws)
    lines = beta0[:_JIGGLES] + beta1[:_JIGGLES] * x
    wobble = (lines - line) / sigma / math.sqrt(summary["ess_bulk"].min())

    def median_error(jiggled: Any) -> float:
        return _rms(np.median(abs(jiggled), axis=1) - np.median(abs(z)))

    def coverage_error(level: float) -> float:
        limit = stats.norm.ppf(level)
        limits = limit + noise * math.sqrt(level * (1 - level)) / stats.norm.pdf(limit)
        return _rms(np.mean(abs(z) <= limits, axis=1) - np.mean(abs(z) <= limit))

    coverage, replicated = [coverage_error(0.75), coverage_error(0.975)], median_error(z + noise)
    scaled = median_error((z + wobble) * (1 + noise / math.sqrt(2)))
    ours = [sigma * median_error(z + wobble), scaled, *coverage]
    theirs = [sigma * replicated, replicated, *coverage]
    return {
        name: Estimate(value, error, other * math.sqrt(draws))
        for (name, value), error, other in zip(
            v.accuracy.loc["Y"].items(), ours, theirs, strict=True
        )
    }


def _rms(values: Any) -> float:
    return math.sqrt(np.mean(values**2))


def _cross_validation(v: Any) -> dict[str, Estimate]:
    """Both are sums over days of the log of a mean over draws."""
    likelihood = np.exp(v.fit.log_likelihood()["Y"].values)
    held_out, fitted = (x @ (1 / x.mean(axis=(0, 1))) for x in (1 / likelihood, likelihood))
    return {
        "elpd_loo": linearised(v.loo.elpd, held_out),
        "p_loo": linearised(v.loo.p, held_out + fitted),
    }
