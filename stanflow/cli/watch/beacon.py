"""The file from which the open pages hear of a watch."""

import json
import time
from contextlib import suppress

from stanflow.cli.output.folder import Folder
from stanflow.cli.output.kept import HISTORY_PAGE
from stanflow.cli.output.live import mark_of
from stanflow.files import overwrite, stamp
from stanflow.storage.versions import PRIVATE, REPORT

PAGES = (REPORT, HISTORY_PAGE)
_BEAT_SECONDS = 0.4


class Beacon:
    """Tells the open pages which version of each is on disk, and how the latest run is doing."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder.path
        self._marks: dict[str, tuple[tuple[int, ...], str]] = {}
        self._news: dict[str, object] = {}
        self._due = 0.0

    def send(self, *, running: bool = False, mistake: str = "", ended: bool = False) -> None:
        """Call this often: a page takes a few seconds of silence for the end of the watch."""
        # Windows refuses while a browser reads the file, and the user may remove the folder.
        with suppress(OSError):
            pages = {name: self._mark(name) for name in PAGES if (self._folder / name).is_file()}
            news = {"pages": pages, "running": running, "mistake": mistake, "ended": ended}
            if news != self._news or time.monotonic() > self._due:
                text = f"window.stanflowNews = {json.dumps(news | {'beat': time.time()})};"
                overwrite(self._folder / PRIVATE / "live.js", text)
                self._news, self._due = news, time.monotonic() + _BEAT_SECONDS

    def _mark(self, name: str) -> str:
        path = self._folder / name
        if (now := stamp(path)) != self._marks.get(name, ((), ""))[0]:
            self._marks[name] = now, mark_of(path.read_text(encoding="utf-8", errors="replace"))
        return self._marks[name][1]
