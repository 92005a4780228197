"""The versions that an output folder keeps, each a copy of one finished run's files.

Version 3 of `out` is named `out@3`, and lies in `out/.stanflow/history/3`. A version appears by one
rename of its folder, and ends by one rename of its manifest, so it is never seen in part. Only
files that still have the checksum in that manifest are ever deleted.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from stanflow.errors import DataError
from stanflow.files import checksum, overwrite
from stanflow.wording import plural

FIT, RESULTS, REPORT = "fit.nc", "results.json", "report.html"
WAITING_FIT = "fit.unreported.nc"
PRIVATE = ".stanflow"
MEGABYTE = 10**6
_HISTORY = "history"
_MANIFEST, _ENDED = "version.json", "removed.json"
_NAME = re.compile(r"(.+)@([0-9]{1,9})", re.DOTALL)
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


@dataclass(frozen=True)
class Limits:
    """How much one folder keeps."""

    versions: int = 50
    megabytes: int = 1000

    def __str__(self) -> str:
        return f"{plural(self.versions, 'version')} and {self.megabytes:,} MB"


@dataclass(frozen=True)
class Version:
    """`checksums` has an entry for each file, and `size` is the bytes of them all."""

    number: int
    path: Path
    time: datetime
    checksums: Mapping[str, str]
    size: int


@dataclass(frozen=True)
class Removal:
    """A version that was removed, and the files in its folder that were not stanflow's."""

    version: Version
    left: tuple[Path, ...]


class Store:
    """The history of one output folder. Whoever changes it must hold that folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / PRIVATE / _HISTORY
        self._index = self.path / "index.json"

    @property
    def limits(self) -> Limits:
        return self._read_index()[0]

    def set_limits(self, limits: Limits) -> None:
        self._write_index(limits, self._read_index()[1])

    def versions(self) -> list[Version]:
        """Oldest first."""
        found = (_read(path / _MANIFEST) for path in self._numbered())
        return [version for version in found if version]

    def can_keep(self, size: int) -> bool:
        limits = self.limits
        return limits.versions > 0 and size <= limits.megabytes * MEGABYTE

    def add(self, files: Mapping[str, Path], draft: Path) -> Version:
        """Copy `files`, by name, into a new version. It is put together in the folder `draft`."""
        limits, last = self._read_index()
        number = 1 + max([last, *(int(path.name) for path in self._numbered())])
        time = datetime.fromtimestamp(files[RESULTS].stat().st_mtime).astimezone()
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        copies = [shutil.copyfile(file, draft / name) for name, file in files.items()]
        checksums = {copy.name: checksum(copy) for copy in copies}
        size = sum(copy.stat().st_size for copy in copies)
        manifest = {"time": time.isoformat(), "checksums": checksums, "size": size}
        (draft / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        self._write_index(limits, number)  # no number is used twice, even if all are removed
        return Version(number, draft.rename(self.path / str(number)), time, checksums, size)

    def prune(self) -> list[Removal]:
        """Remove the oldest versions until the rest are within the limits."""
        limits, kept = self.limits, self.versions()
        while kept and (
            len(kept) > limits.versions or sum(v.size for v in kept) > limits.megabytes * MEGABYTE
        ):
            path = kept.pop(0).path
            (path / _MANIFEST).replace(path / _ENDED)
        ended = (_read(path / _ENDED) for path in self._numbered())  # a kill may have left some
        return [_delete(version) for version in ended if version]

    def _numbered(self) -> list[Path]:
        paths = (path for path in self.path.glob("*") if re.fullmatch("[1-9][0-9]*", path.name))
        return sorted(paths, key=lambda path: int(path.name))

    def _read_index(self) -> tuple[Limits, int]:
        with suppress(*_UNREADABLE):
            index = json.loads(self._index.read_bytes())
            return Limits(int(index["versions"]), int(index["megabytes"])), int(index["last"])
        return Limits(), 0

    def _write_index(self, limits: Limits, last: int) -> None:
        self.path.mkdir(exist_ok=True)
        overwrite(self._index, json.dumps({**asdict(limits), "last": last}))


def locate(name: str | os.PathLike[str]) -> Path:
    """The fit that a name such as `out@3` or an output folder stands for. A file is itself."""
    text = os.fspath(name)
    if os.path.isdir(text):  # noqa: PTH112
        if (waiting := Path(text, WAITING_FIT)).exists():
            raise DataError(
                f"{text} holds a newer fit than {FIT}, whose report is not finished: {waiting}. "
                f"Finish it with `stanflow report {shlex.quote(text)}`, or name the file that "
                "you mean."
            )
        return Path(text, FIT)
    if os.path.lexists(text) or not (match := _NAME.fullmatch(text)):
        return Path(text)
    kept = {version.number: version for version in Store(Path(match[1])).versions()}
    if version := kept.get(int(match[2])):
        return version.path / FIT
    instead = f"Its oldest is {min(kept)} and its newest is {max(kept)}." if kept else ""
    raise DataError(
        f"{match[1]} keeps no version {match[2]}. "
        + (instead or "Versions are kept in the output folder of `stanflow run`.")
    )


def origin(file: Path) -> tuple[Path, int] | None:
    """The output folder and the number of the version that a file belongs to, if any."""
    match file.parts:
        case (*folder, private, history, number, _):
            if (private, history) == (PRIVATE, _HISTORY) and number.isdecimal():
                return Path(*folder), int(number)
    return None


def _read(manifest: Path) -> Version | None:
    """The version that a manifest describes. A link, or what stanflow did not write, is none."""
    path = manifest.parent
    with suppress(*_UNREADABLE):
        record = json.loads(manifest.read_bytes())
        checksums, time = dict(record["checksums"]), datetime.fromisoformat(record["time"])
        if FIT in checksums and not path.is_symlink():
            return Version(int(path.name), path, time, checksums, int(record["size"]))
    return None


def _delete(version: Version) -> Removal:
    for file in list(version.path.iterdir()):
        if file.name in version.checksums and checksum(file) == version.checksums[file.name]:
            file.unlink()
    (version.path / _ENDED).unlink()
    left = tuple(sorted(version.path.iterdir()))
    if not left:
        version.path.rmdir()
    return Removal(version, left)
