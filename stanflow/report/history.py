"""The versions of a model, each beside the one before: in the terminal and as a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stanflow.files import address
from stanflow.findings import Finding, Verdict
from stanflow.report import terminal
from stanflow.report.analysis import COMPUTATION, FIT, PREDICTION, PRIORS, UNTRUSTED
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Code, Diff, Link, Section, Table
from stanflow.report.text import printable
from stanflow.storage.versions import MEGABYTE, REPORT, Limits, Version
from stanflow.wording import listed, plural

TOPICS = {"computation": COMPUTATION, "priors": PRIORS, "fit": FIT, "prediction": PREDICTION}
_SIGNS = {"kept": " ", "removed": "-", "added": "+"}
_ELPD = (
    "elpd is the log score of left-out data: higher is better. A difference is a version's score "
    "less that of the latest earlier version that has one, with its paired standard error. Where "
    "there is none, the version's section says why."
)


@dataclass(frozen=True)
class Summary:
    """What one version was and found. `data` has a checksum of each variable.

    It is `scored` if its computation and its LOO score can both be trusted.
    """

    program: str
    data: Mapping[str, str]
    settings: Mapping[str, str]
    ok: bool
    verdicts: Mapping[str, Finding]
    estimates: Table
    scored: bool


@dataclass(frozen=True)
class Difference:
    """A version's elpd less that of the version `baseline`, and what `compare` says of the two."""

    baseline: int
    elpd: float
    se: float
    sentence: str
    findings: Sequence[Finding]

    def __str__(self) -> str:
        return f"{self.elpd:+z,.1f} (SE {self.se:,.1f}) against version {self.baseline}"


@dataclass(frozen=True)
class Entry:
    """`summary` is None if the version cannot be read. Where there is no difference, a reason."""

    version: Version
    summary: Summary | None
    difference: Difference | str

    @property
    def sentence(self) -> str:
        """How the version predicts beside an earlier one, or why that cannot be said."""
        if isinstance(self.difference, str):
            return self.difference
        return f"The difference in elpd is {self.difference}."


@dataclass(frozen=True)
class History:
    """The kept versions of `folder`, oldest first."""

    folder: Path
    entries: Sequence[Entry]
    limits: Limits

    def text(self, detailed: int) -> str:
        """The latest `detailed` versions in full, and then a line for each version."""
        shown = self.entries[max(len(self.entries) - detailed, 0) :]
        lines = [line for entry in shown for line in (*self._lines(entry), "")]
        return "\n".join([*lines, terminal.plain(self._overview()), "", self._extent()])

    def html(self, place: Path) -> str:
        """A page, newest first, whose links to the reports hold from the folder `place`."""
        overview = self._overview()
        rows = [
            [self._link(entry, f"@{entry.version.number}", place), *row[1:]]
            for entry, row in zip(self.entries, overview.rows, strict=True)
        ]
        sections = [self._section(entry, place) for entry in reversed(self.entries)]
        blocks: list[Block] = [Table(overview.header, rows[::-1], _ELPD), *sections]
        return html.render(f"History of {self.folder}", blocks, subtitle=self._extent())

    def _extent(self) -> str:
        size = sum(entry.version.size for entry in self.entries) / MEGABYTE
        return (
            f"{plural(len(self.entries), 'version')} in {size:,.1f} MB. "
            f"The limit is {self.limits}, beyond which the oldest are removed."
        )

    def _overview(self) -> Table:
        """The scores themselves are left out, since those of different data would mislead."""
        rows = []
        for entry in self.entries:
            summary, gap = entry.summary, entry.difference
            verdicts = [summary.verdicts[key].verdict if summary else "–" for key in TOPICS]
            numbers = ["–"] * 3
            if isinstance(gap, Difference):
                numbers = [f"{gap.elpd:+z,.1f}", f"{gap.se:,.1f}", str(gap.baseline)]
            rows.append([str(entry.version.number), *numbers, *verdicts])
        return Table(["version", "elpd difference", "SE", "against", *TOPICS], rows)

    def _lines(self, entry: Entry) -> list[str]:
        changes, diff = self._changes(entry)
        lines = [printable(f"{self.folder}@{entry.version.number}, {_time(entry)}")]
        lines += _wrapped(changes)
        for hunk in diff.hunks if diff else ():
            lines += [f"{n:>5} {_SIGNS[change]} {printable(text)}" for change, n, text in hunk]
        if summary := entry.summary:
            for key, finding in summary.verdicts.items():
                lines += _wrapped(finding.message, f"{TOPICS[key]:<16} {finding.verdict:<11}  ")
            lines += [] if summary.ok else [UNTRUSTED]
            lines += [terminal.plain(summary.estimates)] if summary.estimates.rows else []
        lines += _wrapped(entry.sentence)
        if isinstance(entry.difference, Difference):
            for remark in (entry.difference.sentence, *entry.difference.findings):
                lines += _wrapped(str(remark))
        return lines

    def _section(self, entry: Entry, place: Path) -> Section:
        changes, diff = self._changes(entry)
        name = f"{self.folder}@{entry.version.number}"
        blocks: list[Block] = [f"`{name}`, of {_time(entry)}. {changes}"]
        blocks += [diff] if diff else []
        blocks.append(entry.sentence)
        if isinstance(entry.difference, Difference):
            blocks += [entry.difference.sentence, *entry.difference.findings]
        if summary := entry.summary:
            blocks += [
                Finding(key, found.verdict, f"{TOPICS[key]}: {found.message}")
                for key, found in summary.verdicts.items()
            ]
            blocks += [] if summary.ok else [UNTRUSTED]
            blocks += [summary.estimates] if summary.estimates.rows else []
            blocks.append(Section("The whole program", [Code(summary.program)], folded=True))
        if isinstance(link := self._link(entry, "The report of this version", place), Link):
            blocks.append(link)
        failed = None if summary and summary.ok else Verdict.FAIL
        return Section(f"Version {entry.version.number}", blocks, verdict=failed)

    def _changes(self, entry: Entry) -> tuple[str, Diff | None]:
        """What differs from the version before: in words, and the lines of the program."""
        number, after = entry.version.number, entry.summary
        earlier = {e.version.number: e.summary for e in self.entries if e.version.number < number}
        readable = {k: summary for k, summary in earlier.items() if summary}
        if not (after and readable):
            return "", None
        before = readable[previous := max(readable)]
        diff = Diff(before.program, after.program)
        changes = ["the program"] if diff.hunks else []
        if variables := _unequal(before.data, after.data):
            changes.append(f"the data ({listed([f'`{name}`' for name in variables])})")
        changes += [
            f"{name} (from {before.settings.get(name, 'the default')} "
            f"to {after.settings.get(name, 'the default')})"
            for name in _unequal(before.settings, after.settings)
        ]
        if not changes:
            return f"The program and the data are those of version {previous}.", None
        words = f"Changed since version {previous}: {listed(changes, len(changes))}."
        return words, diff if diff.hunks else None

    def _link(self, entry: Entry, text: str, place: Path) -> Link | str:
        report = entry.version.path / REPORT
        return Link(text, address(report, place)) if report.is_file() else text


def _unequal(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def _time(entry: Entry) -> str:
    return f"{entry.version.time.astimezone():%Y-%m-%d %H:%M:%S}"


def _wrapped(text: str, lead: str = "") -> list[str]:
    return terminal.wrap(lead, text.partition("\n")[0]).splitlines()
