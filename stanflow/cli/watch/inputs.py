"""The files that a run reads, and whether they have changed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stanflow.cli.job import Job
from stanflow.cli.request import split_inputs
from stanflow.errors import StanflowError
from stanflow.files import checksum, stamp
from stanflow.language.limits import COMMENT_OR_STRING, MAX_CHARACTERS

_INCLUDE = re.compile(
    rf"""{COMMENT_OR_STRING} | \#include\s*(?:["<](?P<enclosed>[^">\n]*) | (?P<bare>[^\s"<]+))""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Snapshot:
    """The stamp and the checksum of each file that a run reads, or would if it were there."""

    stamps: dict[Path, tuple[int, ...]]
    checksums: dict[Path, str]

    @property
    def is_stale(self) -> bool:
        return any(stamp(path) != before for path, before in self.stamps.items())

    @property
    def folders(self) -> set[Path]:
        """Where to listen. A file's own events would end when an editor replaces it."""
        places = {place for path in self.stamps for place in (path.absolute(), path.resolve())}
        return {next(filter(Path.is_dir, place.parents), place) for place in places}

    def changes(self, before: "Snapshot") -> list[Path]:
        """The files of the earlier snapshot that now have other content."""
        return [p for p, old in before.checksums.items() if self.checksums.get(p, old) != old]


class Inputs:
    """The program with its includes, the data, and any file of starting values."""

    def __init__(self, job: Job) -> None:
        names = split_inputs(job.request.inputs)[0] or []
        names += filter(None, [job.settings.get("inits")])  # it may be a number, and no file
        self.program = Path(job.request.program).expanduser()
        self._others = [Path(name).expanduser() for name in names]
        for path in self._others if job.request.in_library else (self.program, *self._others):
            if stamp(path) and not path.is_file():
                raise StanflowError(f"cannot watch {path}, which is not a regular file.")

    def snapshot(self) -> Snapshot:
        """Each stamp is taken before its file is read, so that no save goes unseen."""
        stamps: dict[Path, tuple[int, ...]] = {}
        seen: set[Path] = set()
        waiting = [self.program]
        while waiting:
            path = waiting.pop()
            stamps.setdefault(path, stamp(path))
            with suppress(OSError, RuntimeError):  # the run says why a file cannot be read
                if path.is_file() and path.resolve() not in seen:
                    seen.add(path.resolve())
                    waiting += self._includes(path)
        stamps |= {path: stamp(path) for path in self._others}
        checksums = dict.fromkeys(stamps, "")
        for path in stamps:
            with suppress(OSError):
                checksums[path] = checksum(path)
        return Snapshot(stamps, checksums)

    def _includes(self, path: Path) -> Iterator[Path]:
        """Each place where an include may be. `Source` gives none while a program is faulty."""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS)
        for match in _INCLUDE.finditer("" if "\0" in text else text):
            if wanted := match["enclosed"] or match["bare"]:
                yield from (self.program.parent / wanted.lstrip("/"), path.parent / wanted)
