"""Telling whether a file has changed, and replacing one so that no reader sees half of it."""

import hashlib
from pathlib import Path


def checksum(path: Path) -> str:
    """The SHA-256 of a regular file's content, or an empty string for anything else."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> tuple[int, ...]:
    """Numbers that a write or a rename changes, had without reading. An absent file has none."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def overwrite(path: Path, text: str) -> None:
    """Replace a file of stanflow's own in one step. The caller must be its only writer."""
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
