"""Giving a page the script that refreshes it during a watch, and taking that out again."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from stanflow.storage.versions import PRIVATE

if TYPE_CHECKING:
    from filelock import BaseFileLock

# A page escapes the user's text, so that cannot pass for this tag.
_SCRIPT = re.compile(r'<script data-live="(\w+)">.*?</script>\n', re.DOTALL)


def live(page: str) -> str:
    """The page with the script that refreshes it, which carries a checksum of the rest."""
    page = still(page)
    mark = hashlib.sha256(page.encode(errors="backslashreplace")).hexdigest()[:16]
    script = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    body, end, rest = page.rpartition("</body>")
    return f'{body}<script data-live="{mark}">\n{script}</script>\n{end}{rest}'


def still(page: str) -> str:
    """The page as it is written without a watch."""
    return _SCRIPT.sub("", page)


def mark_of(page: str) -> str:
    """The checksum that a live page carries. Any other has none."""
    return found[1] if (found := _SCRIPT.search(page)) else ""


def watch_lock(folder: Path) -> "BaseFileLock":
    """What a watch holds while it lives. Take it, or ask after it, only in a claimed folder."""
    from filelock import FileLock

    return FileLock(folder / PRIVATE / "watch.lock", blocking=False)


def is_watched(folder: Path) -> bool:
    try:
        with watch_lock(folder):
            return False
    except TimeoutError:
        return True
