"""The files that a run reads, and whether they have changed."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stanflow.cli.job import Job
from stanflow.cli.options import names_a_fit
from stanflow.cli.request import split_inputs
from stanflow.errors import StanflowError
from stanflow.files import checksum, stamp
from stanflow.language.source import include_places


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
        # Unlike the methods of `Path`, these raise no error for a name that no file can have.
        ways = (os.path.abspath, os.path.realpath)
        places = {Path(way(path)) for path in self.stamps for way in ways}
        return {next(filter(os.path.isdir, place.parents), place) for place in places}

    def changes(self, before: "Snapshot") -> list[Path]:
        """The files of the earlier snapshot that now have other content."""
        return [p for p, old in before.checksums.items() if self.checksums.get(p, old) != old]


class Inputs:
    """The program with its includes, the data, and any file of starting values."""

    def __init__(self, job: Job) -> None:
        names = split_inputs(job.request.inputs)[0] or []
        # `inits` may be a number, and no file. A saved fit may be the very one that a run writes.
        if (inits := job.settings.get("inits")) and not names_a_fit(inits):
            names.append(inits)
        self.program = Path(job.request.program).expanduser()
        self._others = [Path(name).expanduser() for name in names]
        if job.request.in_library and not self._others:
            raise StanflowError(
                f"{self.program} is in the library, so there is no file to watch. Make a copy to "
                f"edit with `stanflow models {self.program} -o {self.program}.stan`."
            )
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
            with suppress(OSError, RuntimeError, StanflowError):  # the run says what is wrong
                if path.is_file() and path.resolve() not in seen:
                    seen.add(path.resolve())
                    waiting += include_places(path, self.program)
        stamps |= {path: stamp(path) for path in self._others}
        checksums = dict.fromkeys(stamps, "")
        for path in stamps:
            with suppress(OSError):
                checksums[path] = checksum(path)
        return Snapshot(stamps, checksums)
