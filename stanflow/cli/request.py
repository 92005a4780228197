"""A program and its data as typed in the shell, before anything heavy is loaded."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import stanflow
from stanflow import engines, library
from stanflow.errors import StanflowError
from stanflow.files import checksum, stamp

if TYPE_CHECKING:
    from stanflow import Model
    from stanflow.language import Source

_COMPILED_METHODS = ("nuts", "advi", "pathfinder")


def split_inputs(inputs: Sequence[str] | None) -> tuple[list[str] | None, list[str]]:
    """The data files, if any, and the `name=value` arguments."""
    files: list[str] = []
    assignments: list[str] = []
    for text in inputs or ():
        name, equals, _ = text.partition("=")
        is_file = not (equals and name.strip().isidentifier()) or os.path.isfile(text)  # noqa: PTH113
        (files if is_file else assignments).append(text)
    if absent := [file for file in files[1:] if not os.path.exists(os.path.expanduser(file))]:  # noqa: PTH110, PTH111
        raise StanflowError(
            f"{absent[0]!r} would be a further table, but there is no such file. Write a binding "
            "as name=value with no spaces, or put it in quotes."
        )
    if files and re.fullmatch(r"[\d.,]*\d", files[0]) and not Path(files[0]).exists():
        raise StanflowError(f"say which data variable takes {files[0]}, as in NAME={files[0]}.")
    return files or None, assignments


def read_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`name=value` arguments as a mapping."""
    from stanflow.binding import parse_assignment

    values: dict[str, Any] = {}
    for name, value in map(parse_assignment, assignments):
        if name in values:
            raise StanflowError(f"{name} is given twice. Keep one.")
        values[name] = value
    return values


@dataclass(frozen=True)
class Request:
    """A program and its data as they were typed. `options` are those of `options.MODEL`."""

    program: str
    inputs: Sequence[str] | None
    options: dict[str, Any]

    @cached_property
    def _source(self) -> Source:
        return library.resolve(self.program)[0]

    @property
    def in_library(self) -> bool:
        return self.program in library.names() and not Path(self.program).is_file()

    def folder(self, output: Path | None) -> Path:
        """The output folder: the one that was given, or else `out/` and the program's name."""
        return output or Path("out", Path(self.program).stem)

    def model(self) -> Model:
        """Read and check the program and the data, which must hold the outcomes."""
        model = self.design()
        model.problem.binding.require_outcomes()
        return model

    def design(self) -> Model:
        """The same, for a command that needs no outcomes."""
        engines.start_stanli()
        data, assignments = split_inputs(self.inputs)
        options = dict(self.options)
        if "outcomes" in options:
            options["outcomes"] = [name.strip() for name in options["outcomes"].split(",")]
        program = self.program if self.in_library else self._source
        return stanflow.Model(program, data, bind=read_assignments(assignments), **options)

    def stamps(self) -> list[tuple[int, ...]]:
        """What a write to any of the data files changes. A pipe has none."""
        files = (Path(name).expanduser() for name in split_inputs(self.inputs)[0] or ())
        return [stamp(file) for file in files if file.is_file()]

    def key(self, *more: Any) -> str:
        """A checksum of the content of everything that decides the result."""
        source = self._source
        data, assignments = split_inputs(self.inputs)
        # A pipe can be read only once, so what comes from one is never up to date.
        content = [checksum(Path(file)) or secrets.token_hex() for file in data or ()]
        program = source.text, source.origins, self.in_library
        software = installation(), os.environ.get("CMDSTAN", "")
        parts = program, data, content, sorted(assignments), self.options, more, software
        text = json.dumps(parts, sort_keys=True, default=_content)
        return hashlib.sha256(text.encode()).hexdigest()


def _content(setting: Any) -> str:
    """What stands in a key for a setting that JSON cannot hold: a function, or a fit."""
    if callable(setting):
        return str(setting.__name__)
    draws = (variable.values.tobytes() for variable in setting.posterior.data_vars.values())
    return hashlib.sha256(b"".join(draws)).hexdigest()


def start_build(model: Model, *methods: str, settings: dict[str, Any] | None = None) -> None:
    """Let the compiler work while Python imports the rest."""
    if model.problem.engine == "cmdstan" and set(methods) & set(_COMPILED_METHODS):
        from stanflow.inference.keep import first_built

        engines.start_cmdstanpy()
        settings = (settings or {}) | ({} if "nuts" in methods else {"reparameterize": False})
        engines.prepare(first_built(model.problem, settings), model.problem.engine)


@cache
def installation() -> str:
    """A checksum of stanflow's own files: two installs from git may share a version number."""
    from importlib.metadata import version

    folders = (Path(stanflow.__file__).parent, library.data_path("bikes.csv").parent)
    own = sorted(p for f in folders for p in f.rglob("*.*") if "__pycache__" not in p.parts)
    numerics = map(version, ("stanli", "arviz-stats", "numpy"))
    return hashlib.sha256(" ".join([*map(checksum, own), *numerics]).encode()).hexdigest()
