"""The two hierarchical models."""

from typing import Any

from stanflow.course.estimates import describe, describe_exactly, mean
from stanflow.course.references.common import BDA, Checks, distrusted, trusted
from stanflow.course.tolerance import Kind, Remark, Source

_QUANTILES = "2.5% 25% median 75% 97.5%"
_COAGULATION = Source(Kind.PUBLISHED, "BDA3, Table 11.3", BDA, draws=500)
_SCHOOLS = Source(Kind.PUBLISHED, "BDA3, section 5.5", BDA, draws=200)
_POSTERIORDB = Source(
    Kind.PUBLISHED,
    "posteriordb",
    "The Stan developers' reference posterior for the priors Normal(0, 5) and half-Cauchy(0, 5).",
    draws=10_000,
)
_COMPUTED = Source(
    Kind.COMPUTED, "quadrature", "The means integrated out exactly, and the sds on a grid."
)

_SCHOOL_F = Remark(
    "One published value is not reproduced, and is left out of the table: 28, for school F's 97.5% "
    "point. Quadrature gives 18.59, and 200 draws would give 28 or more about once in 200,000 runs "
    "at most, so it may be a misprint or a slip of the transcription."
)

# Each quantity's quantiles: the book's, then the computed ones.
_DIETS = {
    "diet A": ("58.9 60.6 61.3 62.1 63.5", "58.83 60.43 61.24 62.05 63.70"),
    "diet B": ("63.9 65.3 65.9 66.6 67.7", "63.89 65.23 65.89 66.54 67.86"),
    "diet C": ("66.0 67.1 67.8 68.5 69.5", "65.70 67.11 67.78 68.45 69.77"),
    "diet D": ("59.5 60.6 61.1 61.7 62.8", "59.41 60.56 61.13 61.70 62.90"),
    "mu": ("56.9 62.2 63.9 65.5 73.4", "54.77 62.26 64.01 65.76 73.24"),
    "sigma": ("1.8 2.2 2.4 2.6 3.3", "1.81 2.17 2.41 2.70 3.43"),
    "tau": ("2.1 3.6 4.9 7.6 26.6", "1.96 3.49 5.05 7.94 26.97"),
}
_EFFECTS = {
    "school A": ("-2 7 10 16 31", "-2.11 5.98 10.24 15.53 31.62"),
    "school B": ("-5 3 8 12 23", "-4.66 3.98 7.86 11.77 20.66"),
    "school C": ("-11 2 7 11 19", "-11.48 2.03 6.65 10.86 20.46"),
    "school D": ("-7 4 8 11 21", "-5.69 3.66 7.66 11.66 20.86"),
    "school E": ("-9 1 5 10 18", "-8.90 1.36 5.60 9.40 16.47"),
    "school F": ("-7 2 6 10 -", "-8.56 2.26 6.51 10.44 18.59"),
    "school G": ("-1 7 10 15 26", "-1.16 6.11 10.04 14.57 25.97"),
    "school H": ("-6 3 8 13 33", "-7.08 3.88 8.21 12.72 25.58"),
    "mu": ("- - - - -", "-2.09 4.65 7.89 11.16 18.22"),
    "tau": ("- - - - -", "0.24 2.47 5.24 9.13 20.75"),
}


def coagulation(v: Any) -> Checks:
    yield trusted(v.fit)
    yield from _quantiles(v.fit, _DIETS, _COAGULATION)


def eight_schools(v: Any) -> Checks:
    yield trusted(v.fit, "The fit with flat priors")
    yield trusted(v.sceptical_fit, "The sceptical fit")
    yield distrusted(v.funnel_fit, "The centred fit, sampled as written,")
    pooled = describe_exactly("pooled", v.pooled.posterior, "mean variance sd")
    yield from _SCHOOLS.gives("7.7 16.6 4.1", pooled)
    chances = {
        "P(A is better than C)": mean(v.theta[..., 0] > v.theta[..., 2]),
        "P(the best is over 28.4)": mean(v.theta.max(axis=-1) > 28.4),
    }
    yield from _SCHOOLS.gives("0.705 0.110", chances)
    yield from _quantiles(v.fit, _EFFECTS, _SCHOOLS)
    yield _SCHOOL_F
    means = {f"{name}: mean": mean(v.fit.posterior[name]) for name in ("mu", "tau")}
    yield from _COMPUTED.gives("7.932 6.576", means)
    sceptical = _draws(v.sceptical_fit, _EFFECTS)
    yield from _POSTERIORDB.gives(
        "6.151 4.940 3.906 4.796 3.614 4.051 6.317 4.884 4.411 3.602",
        {f"sceptical, {name}: mean": mean(draws) for name, draws in sceptical.items()},
    )


def _quantiles(fit: Any, table: dict[str, tuple[str, str]], book: Source) -> Checks:
    for name, draws in _draws(fit, table).items():
        ours = describe(name, draws, _QUANTILES)
        for source, values in zip((book, _COMPUTED), table[name], strict=True):
            yield from source.gives(values, ours)


def _draws(fit: Any, table: dict[str, tuple[str, str]]) -> dict[str, Any]:
    """The table's first rows are the elements of theta, and the rest are named parameters."""
    posterior = fit.posterior
    return {
        name: posterior[name] if name in posterior else posterior["theta"][..., k]
        for k, name in enumerate(table)
    }
