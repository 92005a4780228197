"""Telling whether a file has changed, replacing one in a single step, and linking to one."""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote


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


def address(file: Path, place: Path) -> str:
    """The URL of a file from a page in the folder `place`; a relative one, if there is any."""
    file, place = file.resolve(), place.resolve()
    if file.drive != place.drive:
        return file.as_uri()
    return quote(os.fsencode(file.relative_to(place, walk_up=True).as_posix()))
