"""How an example did, in words."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stanflow.course.tolerance import Check, Kind, Remark, Row
from stanflow.findings import Finding, Verdict
from stanflow.wording import listed

COLUMNS = ("quantity", "reference", "ours", "tolerance", "agrees", "source")


@dataclass(frozen=True)
class Outcome:
    """An example's checks, or the error that stopped it, which may be the lack of CmdStan."""

    name: str
    checks: list[Check]
    error: str = ""
    engine_failed: bool = False
    needs_cmdstan: bool = False

    @property
    def misses(self) -> list[Check]:
        """The checks that failed. A rough reference is excused if a sharp one tests its value."""
        tested = {check.quantity for check in self.checks if isinstance(check, Row) and check.sharp}
        return [
            check
            for check in self.checks
            if not (
                check.ok or (isinstance(check, Row) and check.within and check.quantity in tested)
            )
        ]

    @property
    def ok(self) -> bool:
        return bool(self.checks) and not self.misses

    @property
    def finding(self) -> Finding:
        if self.needs_cmdstan:
            return Finding(
                "course", Verdict.NOT_CHECKED, f"It was not run to its end. {self.error}"
            )
        if self.error:
            message = f"It could not run. {self.error}"
        elif self.misses:
            message = f"{len(self.misses)} of its {len(self.checks)} checks failed."
        else:
            message = f"It agrees with {_tally(self.checks)}.{_left_out([self])}"
        return Finding("course", Verdict.PASS if self.ok else Verdict.FAIL, message)


def counted(outcomes: Collection[Outcome]) -> list[Outcome]:
    """The examples that could run with the engines at hand, or all if none could."""
    return [outcome for outcome in outcomes if not outcome.needs_cmdstan] or list(outcomes)


def headline(chosen: Sequence[Outcome]) -> Finding:
    outcomes = counted(chosen)
    if failed := [outcome.name for outcome in outcomes if not outcome.ok]:
        message = f"{len(failed)} of {len(outcomes)} failed: {', '.join(failed)}."
        return Finding("course", Verdict.FAIL, message)
    who = "The example agrees" if len(outcomes) == 1 else f"All {len(outcomes)} examples agree"
    checks = [check for outcome in outcomes for check in outcome.checks]
    message = f"{who} with {_tally(checks)}.{_left_out(outcomes)}"
    if passed_over := len(chosen) - len(outcomes):
        message += f" {passed_over} more {'needs' if passed_over == 1 else 'need'} CmdStan."
    return Finding("course", Verdict.PASS, message)


def cells_of(row: Row) -> list[str]:
    """A row as text, under `COLUMNS`. Our value has as many decimals as the tolerance, or more."""
    tolerance = row.tolerance
    digits = max(1 - math.floor(math.log10(tolerance)), 0) if 0 < tolerance < math.inf else 0
    return [
        row.quantity,
        row.reference,
        f"{row.ours.value:z.{max(digits, min(row.decimals, digits + 1))}f}",
        f"{tolerance:.{digits}f}",
        "yes" if row.ok else "too rough" if row.within else "NO",
        f"{row.source.kind}: {row.source.name}",
    ]


def _left_out(outcomes: Sequence[Outcome]) -> str:
    names = [o.name for o in outcomes for check in o.checks if isinstance(check, Remark)]
    return f" Not reproduced: {len(names)} more, noted in {', '.join(names)}." if names else ""


def _tally(checks: Sequence[Check]) -> str:
    """Count the references by kind, as in "4 published and 9 computed values"."""
    counts = Counter(check.source.kind for check in checks if isinstance(check, Row) and check.ok)
    kinds = listed([f"{counts[kind]} {kind}" for kind in Kind if counts[kind]])
    noun = "value" if counts.total() == 1 else "values"
    return f"{kinds} {noun}"
