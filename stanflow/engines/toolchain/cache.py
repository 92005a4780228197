"""Compiling programs, and caching the executables by their source, flags and toolchain."""

import os
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from stanflow import directories
from stanflow.engines.progress import bars
from stanflow.engines.stanli.hosted import validate
from stanflow.engines.toolchain import configuration, discovery, driver, integer_arrays
from stanflow.engines.toolchain.configuration import Recipe
from stanflow.engines.toolchain.discovery import EXTENSION, Toolchain, digest, locked
from stanflow.engines.toolchain.installation import require
from stanflow.engines.workers.pool import cmdstanpy_job
from stanflow.engines.workers.serving import use_environment
from stanflow.engines.workers.worker import MOVE_TEMPORARY, Worker, explained
from stanflow.errors import EngineError, ProgramError

MOVE_CACHE = "Set STANFLOW_CACHE to a writable folder with free space."
_STALE_HEADER = re.compile(r"\bPCH\b|precompiled (header|file)|AST file|error.*\.gch")


def folder() -> Path:
    return directories.cache("models")


def build(code: str, *, progress: bool = False) -> tuple[Path, Toolchain]:
    """The executable of `code`, compiled unless an intact one is in the cache."""
    validate(code)
    toolchain = require()
    executable = _executable(toolchain, code)
    if not _is_intact(executable):
        with explained(MOVE_CACHE), bars(["Compiling"], show=progress), locked(executable):
            if not _is_intact(executable):
                _build(toolchain, code, executable)
    return executable, toolchain


def is_built(code: str) -> bool:
    """Whether the cache holds an intact executable of `code`. Nothing is installed to find out."""
    toolchain = discovery.find()
    return toolchain is not None and _is_intact(_executable(toolchain, code))


def _executable(toolchain: Toolchain, code: str) -> Path:
    suspects = (str(span.start) for span in integer_arrays.suspect_arguments(code))
    key = (code, repr(Recipe.of(toolchain, code)), toolchain.identity, *suspects)
    return folder() / (digest(*(part.encode() for part in key)) + EXTENSION)


def _is_intact(executable: Path) -> bool:
    with suppress(OSError):
        recorded = executable.with_suffix(".digest").read_bytes()
        intact = digest(executable.read_bytes()).encode() == recorded
        return intact and os.access(executable, os.X_OK)
    return False


def _build(toolchain: Toolchain, code: str, executable: Path) -> None:
    if missing := discovery.missing_tool(toolchain):
        raise EngineError(missing)
    with cmdstanpy_job("builds the program", runs_make=True) as (worker, job_folder):
        source = job_folder / "model.stan"
        with explained(MOVE_TEMPORARY):
            source.write_text(integer_arrays.promote(code, toolchain, job_folder), encoding="utf-8")
        if errors := compile_program(worker, toolchain, source, Recipe.of(toolchain, code)):
            raise _failure(toolchain, errors, executable.with_suffix(".log"))
        built, part = source.with_suffix(EXTENSION), executable.with_suffix(".part")
        shutil.copy(built, part)
        part.replace(executable)
        executable.with_suffix(".digest").write_text(digest(built.read_bytes()))


def compile_program(worker: Worker, toolchain: Toolchain, source: Path, recipe: Recipe) -> str:
    """Build beside `source`, and return the output of a failed build, or else "".

    stanflow's own toolchain tries again with a new precompiled header, or without the optimiser.
    """
    errors = _make(worker, toolchain, source, recipe)
    if configuration.uses_clang(toolchain) and _STALE_HEADER.search(errors):
        configuration.drop_headers(toolchain)
        errors = _make(worker, toolchain, source, recipe)
    if errors and recipe.optimise:
        errors = _make(worker, toolchain, source, replace(recipe, optimise=False))
    return errors


def _make(worker: Worker, toolchain: Toolchain, source: Path, recipe: Recipe) -> str:
    """Run make once. Builds hold a lock whenever make may write inside CmdStan's own folder."""
    with ExitStack() as stack:
        if not configuration.uses_clang(toolchain):
            stack.enter_context(locked(folder() / "make"))
        elif not configuration.is_ready(toolchain, recipe):
            stack.enter_context(explained(discovery.MOVE_TOOLCHAIN))
            stack.enter_context(locked(toolchain.cmdstan / "make"))
            configuration.configure(toolchain)
            if configuration.is_ready(toolchain, recipe):
                stack.close()
            else:
                stack.enter_context(bars(["Preparing the compiler (once)"]))
        variables = configuration.environment(toolchain) | {"TMPDIR": str(source.parent)}
        worker.call(use_environment, variables)
        return worker.call(driver.compile_program, source, recipe.optimise, recipe.threads)


def _failure(toolchain: Toolchain, text: str, log: Path) -> Exception:
    """A short diagnosis of a failed build, whose whole output goes to `log`."""
    if match := re.search(r"(Syntax|Semantic) error in .*?(?=\nmake|\Z)", text, re.DOTALL):
        return ProgramError(f"CmdStan {toolchain.version} rejects the program: {match[0].strip()}")
    cmdstan, remedy = toolchain.cmdstan, "unset CMDSTAN and run `stanflow setup`"
    if "No space left" in text:
        why = "the disk is full. Free some space, or move TMPDIR and STANFLOW_CACHE."
    elif re.search("Killed|ignal:? (9|Killed)", text):
        why = "the compiler was killed, probably for lack of memory. Close other programs."
    elif _STALE_HEADER.search(text) and not toolchain.prefix:
        why = (
            "CmdStan's precompiled header no longer matches the compiler. "
            f"Run `make clean-all && make build` in {cmdstan}."
        )
    elif re.search("Permission denied|Read-only file system", text):
        why = f"{cmdstan} cannot be written to. Have its owner run `make build`, or {remedy}."
    elif re.search("not found|make.*No such file", text) and not toolchain.prefix:
        why = f"the C++ compiler or one of its files is missing. Install it, or {remedy}."
    else:
        first = re.search(r"^.*\berror\b.*$", text, re.MULTILINE | re.IGNORECASE)
        why = f"{first[0][:300] if first else 'make failed'}. Run `stanflow doctor`."
    with suppress(OSError):
        log.write_text(text, encoding="utf-8")
        why += f"\nThe full output is in {log}."
    return EngineError(f"the toolchain could not build the program: {why}")
