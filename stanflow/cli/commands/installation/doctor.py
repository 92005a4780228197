"""`stanflow doctor`: say what is wrong with the toolchain."""

from typer import Exit

from stanflow.cli.text import Status, show
from stanflow.findings import Verdict, worst


def doctor() -> None:
    """Say what is wrong with the toolchain, and how to mend it."""
    from stanflow import engines

    findings = engines.doctor()
    for finding in findings:
        show(finding)
    if worst(findings) is Verdict.FAIL:
        raise Exit(Status.COULD_NOT_RUN)
