"""Findings, their verdicts, and the thresholds that the checks and the report share."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import Any

from stanflow.errors import NotDerivableError

RHAT_FAIL = 1.05
RHAT_LIMIT = 1.01
RHAT_SHARE = 0.01
ESS_PER_CHAIN = 100
ESS_TOTAL = 400
EBFMI_LIMIT = 0.3
APPROXIMATION_MEAN_SHIFT = 0.25
APPROXIMATION_SD_CHANGE = 0.2
PRIOR_WIDTH_RATIO = 20.0
PRIOR_OUTER_SHARE = 0.01
PREDICTIVE_TAIL = 0.002
BY_PART_TAIL = 0.01
SERIAL_TAIL = 0.005
FAILED_REPLICATES = 0.05
SENSITIVITY_LIMIT = 0.05
AT_THE_LIMIT = 3.0
SPREAD_BY_PART_TAIL = 2 * PREDICTIVE_TAIL
"""The false-alarm rate of the test for a spread, or a hazard's slope, that differs by part."""
FEW_PARAMETERS = 30
"""With more parameters, predictions follow each row's noise, so rows are not binned by them."""
FEWEST_PSIS_DRAWS = 100
"""The fewest posterior draws that Pareto-smoothed importance sampling is tried on."""
BAND_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
"""The median of the replicates, and the ends of their central 50% and 90% intervals."""

CALIBRATION_FALSE_ALARMS = 0.01
ELPD_NO_DIFFERENCE = 4.0
ELPD_FEW_OBSERVATIONS = 100
BAYES_FACTOR_WORDS = ((3.0, "negligible"), (20.0, "positive"), (150.0, "strong"))
VERIFICATION_TOLERANCE = 1e-8
VERIFICATION_TOLERANCE_WITH_SOLVERS = 1e-3


def pareto_k_limit(draws: int) -> float:
    """The largest Pareto k at which `draws` importance weights serve (Vehtari et al. 2024)."""
    return min(1 - 1 / math.log10(max(draws, 2)), 0.7)


class Verdict(StrEnum):
    """From best to worst. Notes are not alarms, and unknown is never a pass."""

    PASS = "pass"
    NOTE = "note"
    NOT_CHECKED = "not checked"
    WARNING = "warning"
    FAIL = "failure"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Edit:
    """One line of a program, `old`, and the lines that take its place: none, if `new` is empty."""

    file: str
    line: int
    old: str
    new: str


@dataclass(frozen=True)
class Finding:
    """One judgement in words, with its numbers, a next step and the line to blame, if any.

    `brief` is the main clause of a long message, for a headline that joins two findings.
    `edits` are one change to the program, to be made together, which stanc has accepted.
    `size` ranks warnings: it is roughly how many standard errors the data lie from the model.
    """

    check: str
    verdict: Verdict
    message: str
    advice: str = ""
    line: int | None = None
    file: str = ""
    numbers: Mapping[str, Any] = field(default_factory=dict)
    brief: str = field(default="", compare=False, repr=False)
    edits: tuple[Edit, ...] = ()
    size: float = field(default=AT_THE_LIMIT, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The finding as the JSON outputs hold it."""
        hidden = ("brief", "size")
        return {name: value for name, value in asdict(self).items() if name not in hidden}

    def __str__(self) -> str:
        words = f"{self.verdict}: {self.message} {self.advice}".rstrip()
        return "\n".join([words, *diff(self.edits)])


class MendableError(NotDerivableError):
    """A check cannot be made until the program has the edits that `finding` offers."""

    finding: Finding


def diff(edits: Iterable[Edit]) -> list[str]:
    """Edits as text: `-` marks a line that goes, `+` one that comes, and `|` one that stays."""
    lines = []
    for file, of_file in groupby(edits, lambda edit: edit.file):
        lines += [f"In {file}:"] * (file != "<code>")
        for edit in of_file:
            new = edit.new.split("\n") if edit.new else []
            lines += [f"{edit.line:>4} - {edit.old}"] * (edit.old not in new)
            lines += [f"{edit.line:>4} | {n}" if n == edit.old else f"     + {n}" for n in new]
    return lines


def gravest(findings: Iterable[Finding]) -> Finding:
    """The largest of the findings that have the worst verdict; of equals, the first."""
    return max(findings, key=lambda finding: (finding.verdict.severity, finding.size))


def judge_rhat(r_hat: float) -> Verdict:
    """FAIL if the chains disagree, WARNING if they have not quite mixed, NOT_CHECKED for NaN."""
    if math.isnan(r_hat):
        return Verdict.NOT_CHECKED
    if r_hat > RHAT_FAIL:
        return Verdict.FAIL
    return Verdict.WARNING if r_hat > RHAT_LIMIT else Verdict.PASS


def worst(findings: Iterable[Finding]) -> Verdict:
    """The gravest verdict among `findings`; none at all means that nothing was checked."""
    verdicts = (finding.verdict for finding in findings)
    return max(verdicts, key=lambda verdict: verdict.severity, default=Verdict.NOT_CHECKED)


def not_checked(check: str, why: Exception | str) -> Finding:
    """Say why a check could not be made. An error with a refusal also gives its line and remedy."""
    if isinstance(why, MendableError):
        return why.finding
    if not isinstance(why, NotDerivableError) or why.refusal is None:
        return Finding(check, Verdict.NOT_CHECKED, f"Not checked, because {_sentence(str(why))}")
    span, reason, remedy = why.refusal.span, why.refusal.reason, why.refusal.remedy
    subject = "stanflow " if reason.startswith("cannot ") else ""
    message = f"Not checked, because {subject}{_sentence(reason)}"
    advice = f"Line {span.line}: {_sentence(remedy)}" if remedy else f"See line {span.line}."
    return Finding(check, Verdict.NOT_CHECKED, message, advice, span.line, span.file)


def doubts(findings: Iterable[Finding]) -> list[Finding]:
    """The findings that put a result's numbers in doubt."""
    return [finding for finding in findings if finding.verdict.severity > Verdict.NOTE.severity]


def raise_warnings(findings: Iterable[Finding]) -> None:
    """Raise Python's warning for each doubt, since a script may read the numbers alone."""
    for finding in doubts(findings):
        warn(f"{finding.message} {finding.advice}".rstrip())


def warn(message: str) -> None:
    """Raise Python's warning at the line of the user's code that called stanflow."""
    warnings.warn(message, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def _sentence(text: str) -> str:
    text = text.strip()
    return text if not text or text.endswith((".", "?")) else f"{text}."
