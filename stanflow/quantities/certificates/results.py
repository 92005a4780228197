"""The results of a fit that have a certificate, and each identity as `explain` words it."""

from enum import StrEnum


class Result(StrEnum):
    TOTALS = "log prior and total log-likelihood"
    LAWS = "distribution of each observation"
    POINTWISE = "pointwise log-likelihood"
    JACOBIAN = "Jacobian of a transformed outcome"
    ORDER = "joint density of the outcomes"
    REPLICATES = "replicates"
    EXPECTED = "expected values"
    MASKED = "program for k-fold and refits"


IDENTITIES = {
    Result.TOTALS: "they add up to the program's log density, also on other outcomes",
    Result.POINTWISE: "each term moves with its own observation",
    Result.REPLICATES: "they are drawn as often as the terms say",
    Result.EXPECTED: "they are the means of the replicates",
    Result.MASKED: "their program lacks just the terms that are left out",
}
