"""Running one example's script, a cell at a time, in a scratch folder."""

import io
import re
import tempfile
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from stanflow.course import references
from stanflow.course.figures import collected
from stanflow.course.tolerance import Check
from stanflow.model import Model
from stanflow.report.figures.drawing.style import Picture, styled

_WIDTH = 100


@dataclass(frozen=True)
class Cell:
    """What follows a line `# %% title`: comments, which are its `text`, then code."""

    title: str
    text: str
    code: str
    printed: str
    pictures: list[Picture]
    programs: dict[str, str]


@dataclass(frozen=True)
class Execution:
    """The cells that ran. After an `error` there are no checks."""

    cells: list[Cell]
    checks: list[Check]
    error: Exception | None = None


def execute(name: str, files: Mapping[str, str]) -> Execution:
    """Run `files[name + ".py"]` beside the other files, then check the variables that it made."""
    cells: list[Cell] = []
    variables: dict[str, Any] = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory(prefix="stanflow-course-") as folder:
        for file, text in files.items():
            Path(folder, file).write_text(text, encoding="utf-8")
        try:
            with chdir(folder), styled():
                for title, text, code in _split(files[f"{name}.py"]):
                    before = _programs(variables)
                    printed, pictures = _run(code, f"{name}.py", variables)
                    new = {k: v for k, v in _programs(variables).items() if k not in before}
                    cells.append(Cell(title, text, code, printed, pictures, new))
                return Execution(cells, references.check(name, SimpleNamespace(**variables)))
        except Exception as error:  # one broken example must not hide the others' results
            return Execution(cells, [], error)


def _split(script: str) -> Iterator[tuple[str, str, str]]:
    opening, *rest = re.split(r"(?m)^# %% (.*)\n", script)
    yield "", "", opening.split('"""', 2)[2].strip()
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        lines = body.splitlines()
        comments = [line[2:] for line in takewhile(lambda line: line.startswith("# "), lines)]
        yield title, " ".join(comments), "\n".join(lines[len(comments) :]).strip()


def _run(code: str, file: str, variables: dict[str, Any]) -> tuple[str, list[Picture]]:
    with (
        redirect_stdout(io.StringIO()) as printed,
        redirect_stderr(io.StringIO()),  # progress bars
        warnings.catch_warnings(record=True) as raised,
        collected() as pictures,
    ):
        exec(compile(code, file, "exec"), variables)
    remarks = dict.fromkeys(f"Warning: {warning.message}" for warning in raised)
    lines = [*remarks, *printed.getvalue().splitlines()]
    return "\n".join(textwrap.fill(line, _WIDTH) for line in lines), pictures


def _programs(variables: Mapping[str, Any]) -> dict[str, str]:
    models = (value for value in variables.values() if isinstance(value, Model))
    return {f"{model.problem.name}.stan": model.code for model in models}
