"""Built programs, kept by content: the source, the flags and the toolchain."""

import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from stanflow import directories
from stanflow.engines.cmdstan import driver
from stanflow.engines.progress import bars
from stanflow.engines.stanli.hosted import validate
from stanflow.engines.toolchain import configuration
from stanflow.engines.toolchain.configuration import Recipe
from stanflow.engines.toolchain.discovery import (
    MOVE_TOOLCHAIN,
    Toolchain,
    digest,
    find,
    locked,
    missing_tool,
)
from stanflow.engines.toolchain.installation import require
from stanflow.engines.workers.pool import cmdstanpy_worker
from stanflow.engines.workers.worker import MOVE_TEMPORARY, Worker, WorkerDiedError, explained
from stanflow.errors import EngineError, ProgramError

MOVE_CACHE = "Set STANFLOW_CACHE to a writable folder with free space."
_EXTENSION = ".exe" if sys.platform == "win32" else ""
_STALE_HEADER = re.compile(r"\bPCH\b|precompiled (header|file)|AST file|error.*\.gch")


def folder() -> Path:
    return directories.cache("models")


def build(code: str, *, progress: bool = False) -> tuple[Path, Toolchain]:
    """The executable of `code`, compiled unless a whole one is in the cache."""
    validate(code)
    toolchain = require()
    executable = _executable(toolchain, code)
    if not _whole(executable):
        with explained(MOVE_CACHE), bars(["Compiling"], show=progress), locked(executable):
            if not _whole(executable):
                _build(toolchain, code, executable)
    return executable, toolchain


def is_built(code: str) -> bool:
    """Whether the cache holds a whole executable of `code`. Nothing is installed to find out."""
    toolchain = find()
    return toolchain is not None and _whole(_executable(toolchain, code))


def _executable(toolchain: Toolchain, code: str) -> Path:
    key = (code, repr(Recipe.of(toolchain, code)), toolchain.identity)
    return folder() / (digest(*(part.encode() for part in key)) + _EXTENSION)


def _whole(executable: Path) -> bool:
    with suppress(OSError):
        recorded = executable.with_suffix(".digest").read_bytes()
        intact = digest(executable.read_bytes()).encode() == recorded
        return intact and os.access(executable, os.X_OK)
    return False


def _build(toolchain: Toolchain, code: str, executable: Path) -> None:
    if missing := missing_tool(toolchain):
        raise EngineError(missing)
    scratch = None if configuration.suits_make(tempfile.gettempdir()) else Path("/tmp")
    with cmdstanpy_worker(scratch) as worker:
        source = worker.folder / "build" / "model.stan"
        try:
            with explained(MOVE_TEMPORARY):
                source.parent.mkdir(exist_ok=True)
                source.write_text(code, encoding="utf-8")
            ended = compile_program(worker, toolchain, source, Recipe.of(toolchain, code))
            if ended.status:
                raise _failure(toolchain, ended.text, executable.with_suffix(".log"))
            built, part = source.with_suffix(_EXTENSION), executable.with_suffix(".part")
            shutil.copy(built, part)
            part.replace(executable)
            executable.with_suffix(".digest").write_text(digest(built.read_bytes()))
        except WorkerDiedError as how:
            raise EngineError(f"the process that builds the program {how}.") from None
        finally:
            shutil.rmtree(source.parent, ignore_errors=True)


def compile_program(
    worker: Worker, toolchain: Toolchain, source: Path, recipe: Recipe
) -> driver.Ended:
    """Build beside `source`. Our own toolchain gets another try where that may mend a failure."""
    ended = _make(worker, toolchain, source, recipe)
    if ended.status and configuration.uses_clang(toolchain) and _STALE_HEADER.search(ended.text):
        configuration.drop_headers(toolchain)
        ended = _make(worker, toolchain, source, recipe)
    if ended.status and recipe.optimise:
        ended = _make(worker, toolchain, source, replace(recipe, optimise=False))
    return ended


def _make(worker: Worker, toolchain: Toolchain, source: Path, recipe: Recipe) -> driver.Ended:
    """Builds take turns whenever make may write inside CmdStan."""
    with ExitStack() as turn:
        if not configuration.uses_clang(toolchain):
            turn.enter_context(locked(folder() / "make"))
        elif not configuration.is_ready(toolchain, recipe):
            turn.enter_context(explained(MOVE_TOOLCHAIN))
            turn.enter_context(locked(toolchain.cmdstan / "make"))
            configuration.configure(toolchain)
            if configuration.is_ready(toolchain, recipe):
                turn.close()
            else:
                turn.enter_context(bars(["Preparing the compiler (once)"]))
        variables = configuration.environment(toolchain) | {"TMPDIR": str(source.parent)}
        worker.call(driver.use_environment, variables)
        return worker.call(driver.compile_program, source, *recipe.options)


def _failure(toolchain: Toolchain, text: str, log: Path) -> Exception:
    """A short diagnosis of a failed build, whose whole output goes to `log`."""
    if found := re.search(r"(Syntax|Semantic) error in .*?(?=\nmake|\Z)", text, re.DOTALL):
        return ProgramError(f"CmdStan {toolchain.version} rejects the program: {found[0].strip()}")
    own = "unset CMDSTAN and run `stanflow setup`"
    if "No space left" in text:
        why = "the disk is full. Free some space, or move TMPDIR and STANFLOW_CACHE."
    elif re.search("Killed|ignal:? (9|Killed)", text):
        why = "the compiler was killed, probably for lack of memory. Close other programs."
    elif _STALE_HEADER.search(text) and not toolchain.prefix:
        why = (
            "CmdStan's precompiled header no longer matches the compiler. "
            f"Run `make clean-all && make build` in {toolchain.cmdstan}."
        )
    elif re.search("Permission denied|Read-only file system", text):
        why = (
            f"{toolchain.cmdstan} cannot be written to. Have its owner run `make build`, or {own}."
        )
    elif re.search("not found|make.*No such file", text) and not toolchain.prefix:
        why = f"the C++ compiler or one of its files is missing. Install it, or {own}."
    else:
        first = re.search(r"^.*\berror\b.*$", text, re.MULTILINE | re.IGNORECASE)
        why = f"{first[0][:300] if first else 'make failed'}. Run `stanflow doctor`."
    with suppress(OSError):
        log.write_text(text, encoding="utf-8")
        why += f"\nThe full output is in {log}."
    return EngineError(f"the toolchain could not build the program: {why}")
