"""Built programs, kept by content: the source, the flags and the toolchain."""

import os
import re
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

from stanflow import places
from stanflow.engines import compilers
from stanflow.engines.interpreter import validate
from stanflow.engines.processes import Ended, explained, workspace
from stanflow.engines.progress import bars
from stanflow.engines.toolchain import Toolchain, digest, locked, require
from stanflow.errors import EngineError, ProgramError

MOVE_CACHE = "Set STANFLOW_CACHE to a writable folder with free space."


def folder() -> Path:
    return places.cache("models")


def build(code: str, *, progress: bool = False) -> tuple[Path, Toolchain]:
    """The executable of `code`, compiled unless a whole one is in the cache."""
    validate(code)
    toolchain = require()
    key = (code, compilers.recipe(toolchain, code), toolchain.identity)
    executable = folder() / digest(*(part.encode() for part in key))
    if _whole(executable):
        return executable, toolchain
    with explained(MOVE_CACHE), bars(["Compiling"], show=progress), locked(executable):
        if not _whole(executable):
            # make also writes inside a user's CmdStan, so those builds take turns.
            with nullcontext() if compilers.is_fast(toolchain) else locked(folder() / "make"):
                _compile(toolchain, code, executable)
    return executable, toolchain


def _whole(executable: Path) -> bool:
    with suppress(OSError):
        recorded = executable.with_suffix(".digest").read_bytes()
        intact = digest(executable.read_bytes()).encode() == recorded
        return intact and os.access(executable, os.X_OK)
    return False


def _compile(toolchain: Toolchain, code: str, executable: Path) -> None:
    with workspace() as space:
        ended = compilers.compile_model(toolchain, code, space)
        if ended.status:
            raise _failure(toolchain, ended, executable.with_suffix(".log"))
        built, part = space.folder / "model", executable.with_suffix(".part")
        with explained(MOVE_CACHE):
            shutil.copy(built, part)
            part.replace(executable)
            executable.with_suffix(".digest").write_text(digest(built.read_bytes()))


def _failure(toolchain: Toolchain, ended: Ended, log: Path) -> Exception:
    """A short diagnosis of a failed build, whose whole output goes to `log`."""
    text = ended.text
    if found := re.search(r"(Syntax|Semantic) error in .*?(?=\nmake|\Z)", text, re.DOTALL):
        return ProgramError(f"CmdStan {toolchain.version} rejects the program: {found[0].strip()}")
    own = "unset CMDSTAN and run `stanflow setup`"
    if "No space left" in text:
        why = "the disk is full. Free some space, or move TMPDIR and STANFLOW_CACHE."
    elif ended.status < 0 or "Killed" in text:
        why = "the compiler was killed, probably for lack of memory. Close other programs."
    elif compilers.STALE_HEADER.search(text) and not toolchain.prefix:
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
        why = f"{first[0][:300] if first else f'the build {ended.how}'}. Run `stanflow doctor`."
    with suppress(OSError):
        log.write_text(text, encoding="utf-8")
        why += f"\nThe full output is in {log}."
    return EngineError(f"the toolchain could not build the program: {why}")
