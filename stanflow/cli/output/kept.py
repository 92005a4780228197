"""Keeping each finished run as a version, and saying what that removes."""

from collections.abc import Sequence
from pathlib import Path

from stanflow.cli.output.folder import Folder
from stanflow.cli.output.live import still
from stanflow.cli.text import remark
from stanflow.errors import StanflowError
from stanflow.files import checksum
from stanflow.storage.versions import FIT, MEGABYTE, REPORT, RESULTS, Store
from stanflow.wording import listed

HISTORY_PAGE = "history.html"


def keep_earlier(folder: Folder, names: Sequence[str]) -> None:
    """Keep the results that are about to be replaced, unless their own run did."""
    store = Store(folder.path)
    if not store.can_keep(_size(folder.path, names)) or is_kept(store):
        return
    key = folder.key_of(RESULTS)
    if key and FIT in (ours := [name for name in names if folder.key_of(name) == key]):
        keep(folder, ours)


def keep(folder: Folder, names: Sequence[str]) -> None:
    """Keep these files of a claimed folder. A failure to do so does not undo the run."""
    store, size = Store(folder.path), _size(folder.path, names)
    try:
        if store.can_keep(size):
            if not is_kept(store):
                files = {name: folder.path / name for name in names}
                if REPORT in files:
                    page = still(files[REPORT].read_bytes().decode())
                    files[REPORT] = folder.draft(REPORT, page)
                store.add(files, folder.draft("version"))
        elif store.limits.versions:
            remark(
                f"This version takes {size / MEGABYTE:,.1f} MB, so it is not kept: the limit is "
                f"{store.limits}. `stanflow history --max-size` raises it."
            )
        prune(store)
    except (OSError, StanflowError) as error:
        remark(f"The history in {store.path} was not brought up to date: {error}")


def is_kept(store: Store) -> bool:
    """Whether the newest version holds the folder's present fit."""
    newest = store.versions()[-1:]
    return any(version.checksums[FIT] == checksum(store.folder / FIT) for version in newest)


def prune(store: Store) -> None:
    for removal in store.prune():
        version = removal.version
        remark(
            f"Removed {store.folder}@{version.number} ({version.size / MEGABYTE:,.1f} MB, of "
            f"{version.time.astimezone():%Y-%m-%d %H:%M}), to stay within {store.limits}."
        )
        if names := [file.name for file in removal.left]:
            remark(f"Left in {version.path}, as not written by stanflow: {listed(names)}.")


def _size(path: Path, names: Sequence[str]) -> int:
    return sum((path / name).stat().st_size for name in names if (path / name).is_file())
