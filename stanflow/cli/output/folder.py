"""An output folder that knows which of its files stanflow wrote, and for which request.

`.stanflow/ledger.json` maps the checksum of each file to the request that made it. The ledger is
written before the files move in, so at no moment does it vouch for a mixture of two runs.
It also lists the sources of each result: the checksums of the fits, or of the program and data,
that it follows from. A result whose sources do not include the folder's fit is set aside.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from stanflow.cli.text import remark, show
from stanflow.errors import StanflowError
from stanflow.files import checksum
from stanflow.storage.versions import FIT, PRIVATE, WAITING_FIT

PREDICTIONS = "predictions.csv"


class Folder:
    """An output folder. Files are first drafted in a hidden one, and then published together."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ledger = path / PRIVATE / "ledger.json"
        self._drafts = path / PRIVATE / "drafts"

    def key_of(self, name: str) -> str | None:
        """The request that the file was written for, if it is still just as it was written."""
        return self._key_of(name, self._read())

    def follows(self, name: str, fit: Path) -> bool:
        """Whether the file is as it was written, and is a result of this fit."""
        ledger = self._read()
        return bool(self._key_of(name, ledger)) and checksum(fit) in ledger["sources"].get(name, ())

    def recall(self, names: Sequence[str], key: str) -> Any:
        """The note that was stored when all these files were published for `key`, or None."""
        ledger = self._read()
        note = ledger["notes"].get(key)
        return note if note and all(self._key_of(n, ledger) == key for n in names) else None

    @contextmanager
    def claim(self, names: Sequence[str]) -> Iterator[None]:
        """Lock the folder against other commands, and check that `names` can be written in it."""
        from filelock import FileLock, Timeout

        with ExitStack() as stack:
            try:
                if not self._ledger.parent.exists():
                    self._refuse_strangers(names)
                self._ledger.parent.mkdir(parents=True, exist_ok=True)
                if self._ledger.parent.is_symlink():
                    raise StanflowError(f"{self._ledger.parent} is a link. Remove it.")
                lock = FileLock(self._ledger.with_name("lock"))
                try:
                    stack.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    remark(f"Waiting for another stanflow command that writes to {self.path}.")
                    stack.enter_context(lock)
                self._refuse_strangers(names)
                shutil.rmtree(self._drafts, ignore_errors=True)
                self._drafts.mkdir()
                stack.callback(shutil.rmtree, self._drafts, ignore_errors=True)
                if not os.access(self.path, os.W_OK):
                    raise PermissionError(0, "Permission denied")
            except OSError as error:
                raise StanflowError(
                    f"cannot write to the folder {self.path}: {error.strerror}. "
                    "Name another with -o."
                ) from error
            yield

    @contextmanager
    def steady(self) -> Iterator[None]:
        """Keep any other process from moving files in, so that one can be killed meanwhile."""
        from filelock import FileLock

        with ExitStack() as stack:
            if self._ledger.parent.is_dir():
                stack.enter_context(FileLock(self._ledger.with_name("moving.lock")))
            yield

    def draft(self, name: str, text: str | None = None) -> Path:
        """Where to write `name` until it is published; `text` is written there."""
        if text is not None:
            with self._writing():
                (self._drafts / name).write_bytes(text.encode(errors="backslashreplace"))
        return self._drafts / name

    def publish(
        self,
        files: Mapping[str, Path],
        key: str = "",
        note: Any = None,
        *,
        sources: Sequence[str] = (),
        model: Callable[[], str] = str,
    ) -> None:
        """Move files in, by name. One that was changed since stanflow wrote it is kept aside.

        `sources` are those of the new files. Where the folder's fit is new, `model` gives the
        checksum of its program and data.
        """
        key = key or secrets.token_hex()
        ledger = self._read()
        outdated = self._update_sources(ledger, files, sources, model)
        changed = []
        for name, file in files.items():
            present = checksum(self.path / name)
            known = ledger["files"].get(name, {})
            kept = {present: known[present]} if present in known else {}
            if not kept and os.path.lexists(self.path / name):
                changed.append(self.path / name)
            ledger["files"][name] = kept | {checksum(file): key}
        alive = {k for known in ledger["files"].values() for k in known.values()}
        ledger["notes"] = {k: n for k, n in ledger["notes"].items() if k in alive} | {key: note}
        draft = self.draft(".ledger", json.dumps(ledger))
        with self._writing(), self.steady():
            for path in changed:
                _keep_aside(path, "changed", "was changed after stanflow wrote it")
            for name in outdated:
                self.retire(name)
            draft.replace(self._ledger)
            try:
                self._move_in(files)
            finally:  # an interrupt between two moves must not leave half of each run
                self._move_in(files)

    def write(self, texts: Mapping[str, str]) -> None:
        """Publish these texts, by name."""
        self.publish({name: self.draft(name, text) for name, text in texts.items()})

    def amend(self, name: str, edit: Callable[[str], str]) -> None:
        """Rewrite a text that is still as stanflow wrote it. It stands for the same request."""
        ledger = self._read()
        if (key := self._key_of(name, ledger)) is None:
            return
        text = (self.path / name).read_bytes().decode()
        if (edited := edit(text)) != text:
            draft = self.draft(name, edited)
            ledger["files"][name][checksum(draft)] = key
            with self._writing():
                self.draft(".ledger", json.dumps(ledger)).replace(self._ledger)
                draft.replace(self.path / name)

    def retire(self, name: str) -> None:
        """Rename a file, if it is there, to show that it is outdated."""
        if os.path.lexists(self.path / name):
            with self._writing():
                _keep_aside(self.path / name, "outdated", f"does not go with the present {FIT}")

    def _update_sources(
        self,
        ledger: dict[str, Any],
        files: Mapping[str, Path],
        sources: Sequence[str],
        model: Callable[[], str],
    ) -> list[str]:
        """Record the sources of `files`; forget and return the results that are outdated."""
        fit = checksum(files.get(FIT, self.path / FIT))
        kept = {name: of for name, of in ledger["sources"].items() if name not in files}
        outdated = [name for name, of in kept.items() if fit and fit not in of]
        if outdated:
            fitted = model()
            outdated = [name for name in outdated if fitted not in kept[name]]
        for name in outdated:
            del kept[name]
            ledger["files"].pop(name, None)
        if sources:
            kept |= {name: sources for name in files if name not in (FIT, WAITING_FIT)}
        # What was put beside this fit, or may stay beside it, stays for as long as the fit does.
        ledger["sources"] = {name: sorted({*of, fit} - {""}) for name, of in kept.items()}
        return outdated

    def _move_in(self, files: Mapping[str, Path]) -> None:
        for name, file in files.items():
            if file.exists():
                file.replace(self.path / name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StanflowError(f"cannot write to {self.path}: {error.strerror}.") from error

    def _refuse_strangers(self, names: Sequence[str]) -> None:
        known = self._read()["files"]
        for name in names:
            if name not in known and os.path.lexists(self.path / name):
                raise StanflowError(
                    f"{self.path / name} exists, and stanflow has no record of writing it. "
                    "Move it away, or name another folder with -o."
                )

    def _key_of(self, name: str, ledger: dict[str, Any]) -> str | None:
        known: dict[str, str] = ledger["files"].get(name, {})
        return known.get(checksum(self.path / name)) if known else None

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            ledger = json.loads(self._ledger.read_bytes())
            files = {name: dict(known) for name, known in ledger["files"].items()}
            # Where no sources are listed, predictions are taken to be those of the fit beside them.
            presumed = {PREDICTIONS: files.get(FIT, ())} if PREDICTIONS in files else {}
            sources = {name: list(of) for name, of in ledger.get("sources", presumed).items()}
            return {"files": files, "notes": dict(ledger["notes"]), "sources": sources}
        return {"files": {}, "notes": {}, "sources": {}}


def _keep_aside(path: Path, mark: str, why: str) -> None:
    places = (path.with_stem(f"{path.stem}.{mark}-{n}") for n in count(1))
    aside = path.rename(next(place for place in places if not os.path.lexists(place)))
    remark(f"{path} {why}, so it is kept as {aside.name}.")


@contextmanager
def outputs(
    target: Path, *names: str, sources: Sequence[str] = ()
) -> Iterator[Callable[..., Path]]:
    """Yield `Folder.draft`. The files `names` move into `target` if the block ends well.

    A `target` with the suffix of one of the names is that one file, and the others are dropped.
    """
    public = {name: name for name in names}
    if (place := place_of(target, *names)) != target:
        same = next(name for name in names if Path(name).suffix == target.suffix)
        target, public = place, {same: target.name}
    folder = Folder(target)
    with folder.claim(list(public.values())):
        if PREDICTIONS in public.values() and checksum(target / FIT) not in ("", *sources):
            raise StanflowError(
                f"{target / FIT} is another fit, and {PREDICTIONS} beside it would pass for its "
                "predictions. Name another folder, or a file such as other.csv, with -o."
            )
        yield folder.draft
        drafts = {final: folder.draft(name) for name, final in public.items()}
        folder.publish(drafts, sources=sources)
    show_paths(target, list(public.values()))


def place_of(target: Path, *names: str) -> Path:
    """The folder that `outputs` writes in."""
    is_file = not target.is_dir() and any(Path(name).suffix == target.suffix for name in names)
    return target.parent if is_file else target


def show_paths(folder: Path, names: Sequence[str]) -> None:
    """Print the path of the first file, which a terminal can open, and the names of the rest."""
    others = f"\nBeside it: {', '.join(names[1:])}" if names[1:] else ""
    show(f"\nWritten: {folder / names[0]}{others}")
