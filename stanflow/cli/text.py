"""What the commands print and write: exit codes, terminal text, CSV and JSON."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import typer

from stanflow.errors import StanflowError

if TYPE_CHECKING:
    import pandas as pd

FAULTS = (StanflowError, OSError, MemoryError)  # these get a message, not a traceback
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.]+")


class Status(IntEnum):
    DONE = 0
    COULD_NOT_RUN = 1
    BAD_INPUT = 2
    FAILED_CHECKS = 3


def exit_with(ok: bool) -> typer.Exit:
    """The exit of a command that has written its outputs."""
    return typer.Exit(int(Status.DONE if ok else Status.FAILED_CHECKS))


def escape_unprintable() -> None:
    """Have a character that the terminal's encoding lacks written as an escape."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def describe_fault(error: Exception) -> str:
    """The message for one of the `FAULTS`."""
    if isinstance(error, MemoryError):
        return "error: out of memory. Ask for fewer draws, or keep fewer variables in the program."
    if isinstance(error, OSError) and error.strerror:
        return f"error: {error.filename or 'cannot go on'}: {error.strerror}."
    return f"error: {error}"


def show(text: object, *, err: bool = False) -> None:
    """Print a result. Control characters are escaped, so that no label can steer the terminal."""
    typer.echo(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text)), err=err)


def remark(text: object) -> None:
    """Print a remark on standard error, apart from the results."""
    show(text, err=True)


def to_csv(table: pd.DataFrame) -> str:
    """Write CSV with unrounded numbers. Text that a spreadsheet would run gets an apostrophe."""

    def inert(cell: Any) -> Any:
        runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if runs else cell

    safe = table.astype(object).map(inert).rename(columns=inert)
    return str(safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))


def to_json(value: Any) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    from stanflow.report.text import json_values

    return json.dumps(json_values(value), indent=2, allow_nan=False) + "\n"
